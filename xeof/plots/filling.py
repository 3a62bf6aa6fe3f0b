"""How a gap filler chose its settings, and what it made of one image."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.cf import sample_candidates
from xeof.fields.labels import applied_members
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import MapGeometry
from xeof.plots.maps import colour_range, draw_map
from xeof.plots.selection import place_text, positions
from xeof.plots.subjects import Filled, is_filled, parts_of
from xeof.plots.text import plain_text, units_of, wrapped
from xeof.plots.types import Axes


def validation(result: Filled, *, var: Hashable = None, ax: Axes | None = None) -> Axes:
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
    if not hasattr(type(result), "validation"):
        raise TypeError("One image has no trials. Draw it, as in xeof.plots.snapshot(result).")
    layout, report = result.fit.layout, result.validation
    part = parts_of(layout, var)[0]
    errors = report[layout.joined("rmse", part.number)]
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
    if layout.joined("eof_rmse", part.number) in report.attrs:
        whole = report.attrs[layout.joined("rmse", part.number)]
        ax.axhline(whole, color="C1", linestyle="--", linewidth=1, label="with local analysis")
    if shrunk:
        ax.set_xscale("log", base=2)
        ax.xaxis.set_major_formatter("{x:.2g}")
        ax.xaxis.set_inverted(True)
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    units = "natural log" if part.log else units_of(errors)
    name = f" of {plain_text(part.name)}" if layout.is_dataset else ""
    ax.set_xlabel("shrinkage" if shrunk else "modes")
    ax.set_ylabel(f"holdout RMSE{name}" + (f"\n({units})" if units else ""))
    ax.legend(frameon=False, fontsize="small")
    return ax


def snapshot(
    result: Filled | xr.Dataset,
    time: Any = None,
    *,
    var: Hashable = None,
    sel: dict[Hashable, Any] | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Map one image as it was observed, as it was filled, and the error of the fill.

    Gaps are white and land is grey. `result` may also be what `apply` returned.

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
    from dask import compute
    from matplotlib.colors import LogNorm, Normalize

    if isinstance(result, xr.Dataset):
        name, members = applied_members(result, var)
        dims, log = tuple(sample_candidates(result)), False
    else:
        _need_fill(result, "snapshot")
        part, dims = parts_of(result.fit.layout, var)[0], result.fit.layout.samples.dims
        name, log, members = part.name, part.log, result.fit.fields(part.name)
    flags = members["was_filled"]
    at = positions(flags, dict(sel or {}) | ({} if time is None else {dims[-1]: time}))
    free = [dim for dim in dims if dim not in at]
    at = dict.fromkeys(dims, 0) | (_typical(flags.isel(at), free) if free else {}) | at
    computed = compute(*(member.isel(at) for member in members.values()))
    geometry = MapGeometry.of(computed[0])
    layer = geometry.layer(computed[0])
    filled, was_filled, *errors = (member.isel(layer) for member in computed)
    place = place_text(flags, at | layer, always=dims[-1:])

    axes = panels(ax, 2 + len(errors), geometry.shape, projection=projection)
    low, high = colour_range(filled.values)
    if "norm" not in style:
        norm = LogNorm if log else Normalize
        style["norm"] = norm(style.pop("vmin", low), style.pop("vmax", high))
    observed = filled.where(was_filled == 0).assign_attrs(filled.attrs)
    title = wrapped(f"observed, {place}".rstrip(", "), axes[0])
    draw_map(observed, axes[0], title=title, land=filled.isnull(), **style)
    title = wrapped(f"filled {plain_text(name or '')}".strip(), axes[1])
    draw_map(filled, axes[1], title=title, **style)
    for error in errors:
        scale: dict[str, Any] = {
            "cmap": "YlOrRd",
            "norm": Normalize(0, colour_range(error.values)[1] or 1),
        }
        label = "natural log" if log else units_of(error)
        draw_map(error, axes[2], title="standard error", label=label, **scale)
    return axes


def _typical(flags: xr.DataArray, dims: list[Hashable]) -> dict[Hashable, int]:
    """The position of the image with the median number of gaps, among those that have any."""
    gaps = flags.sum([dim for dim in flags.dims if dim not in dims]).transpose(*dims).values
    ranked = np.argsort(gaps, axis=None, kind="stable")
    middle = ranked[(np.count_nonzero(gaps == 0) + gaps.size - 1) // 2]
    return dict(zip(dims, map(int, np.unravel_index(middle, gaps.shape)), strict=True))


def _need_fill(result: Any, plot: str) -> None:
    if not is_filled(result):
        raise TypeError(
            f"{plot} draws the result of a gap filler, as in xeof.plots.{plot}(da.eof.dineof())."
        )
