"""How a gap filler chose its settings, and what it made of one image."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.fields.layout import Part
from xeof.filling.result import FilledResult
from xeof.modes.result import Result
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import Geometry
from xeof.plots.maps import colour_range, draw_map
from xeof.plots.modes import map_shape, parts_of
from xeof.plots.selection import place_text, positions
from xeof.plots.text import plain_text, units_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def validation(result: FilledResult, *, var: Hashable = None, ax: Axes | None = None) -> Axes:
    """Draw the error at the held-out values of each trial, and mark the one chosen.

    The line joins the best trial at each shrinkage, or at each number of modes for `classic=True`.
    `var` picks a variable of a Dataset, by default the first.

    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["observed"].eof.dineof(classic=True)
    >>> validation(result).get_xlabel()
    'modes'
    """
    from matplotlib.ticker import MaxNLocator

    _need_fill(result, "validation")
    part, report = parts_of(result, var)[0], result.validation
    errors = report["rmse" + part.suffix]
    ax = one_axes(ax, size=(4.5, 3.2))
    shrunk = bool((report["shrinkage"] > 0).all())
    x = report["shrinkage" if shrunk else "n"].values
    order = np.lexsort([errors.values, x])
    best = order[np.unique(x[order], return_index=True)[1]]
    ax.plot(x[best], errors[best], "o-", markersize=4, linewidth=1)
    if len(best) < len(x):
        others = np.delete(x, best), np.delete(errors.values, best)
        ax.plot(*others, ".", color="0.6", zorder=1, label="other ranks and time filters")
    chosen = report.attrs["trial"]
    name = f"chosen: rank {report.attrs['n']}"
    ax.plot(x[chosen], errors[chosen], "ko", markersize=9, markerfacecolor="none", label=name)
    if result.settings["method"] == "fill":
        whole = report.attrs["rmse" + part.suffix]
        ax.axhline(whole, color="C1", linestyle="--", linewidth=1, label="with local analysis")
    if shrunk:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.2g}")
        ax.xaxis.set_inverted(True)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    units = _error_units(part, errors)
    name = f" of {plain_text(part.name)}" if part.suffix else ""
    ax.set_xlabel("shrinkage" if shrunk else "modes")
    ax.set_ylabel(f"holdout RMSE{name}" + (f"\n({units})" if units else ""))
    ax.legend(frameon=False, fontsize="small")
    return ax


def snapshot(
    result: FilledResult,
    time: Any = None,
    *,
    var: Hashable = None,
    sel: dict[Hashable, Any] | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Map one image as it was observed, as it was filled, and the error of the fill.

    Gaps are white and land is grey.

    Parameters
    ----------
    time : label, optional
        A label of the sample dimension, such as ``"2010-01"``. Of several that match, the first
        is drawn. By default, an image with a typical share of gaps.
    var : str, optional
        The variable of a Dataset, by default the first.
    sel : dict, optional
        Labels of other dimensions, such as ``{"depth": 100, "member": 3}``.
    ax : sequence of three Axes, optional
    projection, **style
        As for `draw_map`. `style` is for the first two panels, which share their scale.

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["observed"].rename("sst").eof.dineof(4)
    >>> [ax.get_title().split(",")[0] for ax in snapshot(result)]
    ['observed', 'filled sst', 'standard error']
    """
    from matplotlib.colors import LogNorm, Normalize

    _need_fill(result, "snapshot")
    part, dims = parts_of(result, var)[0], result.layout.samples.dims
    members = {"filled": result.filled, "was_filled": result.was_filled, "error": result.error}
    record = xr.Dataset({k: v[part.name] if part.suffix else v for k, v in members.items()})
    flags = record["was_filled"]
    at = positions(flags, dict(sel or {}) | ({} if time is None else {dims[-1]: time}))
    free = [dim for dim in dims if dim not in at]
    at = dict.fromkeys(dims, 0) | (_typical(flags.isel(at), free) if free else {}) | at
    image = record.isel(at).compute()
    layer = Geometry.of(image["filled"]).layer(image["filled"])
    image, place = image.isel(layer), place_text(flags, at | layer)
    filled = image["filled"]

    axes = panels(ax, 3, map_shape(result, part), projection=projection)
    low, high = colour_range(filled.values)
    if "norm" not in style:
        norm = LogNorm if part.log else Normalize
        style["norm"] = norm(style.pop("vmin", low), style.pop("vmax", high))
    observed = filled.where(~image["was_filled"]).assign_attrs(filled.attrs)
    draw_map(
        observed, axes[0], title=f"observed, {place}".rstrip(", "), land=filled.isnull(), **style
    )
    draw_map(filled, axes[1], title=f"filled {plain_text(part.name or '')}".strip(), **style)
    error = image["error"]
    largest = colour_range(error.values)[1] or 1
    scale: dict[str, Any] = {
        "cmap": "YlOrRd",
        "norm": Normalize(0, largest),
        "label": _error_units(part, error),
    }
    draw_map(error, axes[2], title="standard error", **scale)
    return axes


def _typical(flags: xr.DataArray, dims: list[Hashable]) -> dict[Hashable, int]:
    """The position of the image with the median number of gaps, among those that have any."""
    gaps = flags.sum([dim for dim in flags.dims if dim not in dims]).transpose(*dims).values
    ranked = np.argsort(gaps, axis=None, kind="stable")
    middle = ranked[(np.count_nonzero(gaps == 0) + gaps.size - 1) // 2]
    return dict(zip(dims, map(int, np.unravel_index(middle, gaps.shape)), strict=True))


def _error_units(part: Part, errors: xr.DataArray) -> str:
    return "natural log" if part.log else units_of(errors)


def _need_fill(result: Result, plot: str) -> None:
    if not isinstance(result, FilledResult):
        raise TypeError(
            f"{plot} draws the result of a gap filler, as in xeof.plots.{plot}(da.eof.dineof())."
        )
