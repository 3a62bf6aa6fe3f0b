"""The curves and the reconstructions of `compare`."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import grid
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import MapGeometry
from xeof.plots.maps import draw_map
from xeof.plots.selection import place_text, positions
from xeof.plots.text import plain_text, units_of, with_units
from xeof.plots.types import Axes


def comparison(compared: xr.Dataset, *, var: Hashable = None, ax: Axes | None = None) -> Axes:
    """Draw each method's error against the number of modes, and mark where it is least.

    `compared` is what `compare` returned. `var` picks a variable of a Dataset, by default all.

    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> comparison(field["observed"].eof.compare(field["truth"], n=8)).get_ylabel()
    'RMSE against the truth'
    """
    from matplotlib.ticker import LogLocator, MaxNLocator

    _need_comparison(compared, "comparison")
    errors = compared["rmse" + ("" if var is None else _suffix(compared, var))]
    ax = one_axes(ax, size=(6, 4))
    for curve in errors.transpose("algorithm", "n"):
        best = int(curve.fillna(np.inf).values.argmin())
        name = plain_text(curve["algorithm"].item()).upper()
        label = f"{name}: {curve.values[best]:.3g} at n = {curve['n'].values[best]}"
        ax.plot(curve["n"], curve, marker="o", markevery=[best], label=label)
    # LSEOF's errors can dwarf the difference between the other two.
    if 0 < errors.min() < errors.max() / 5:
        ax.set_yscale("log")
        steps = (1, 2, 5) if errors.min() > errors.max() / 1000 else (1,)
        ax.yaxis.set_major_locator(LogLocator(subs=steps))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter("")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.set_xlabel("modes")
    name = "RMSE" if var is None else f"RMSE of {plain_text(var)}"
    name += f" against the {plain_text(compared.attrs['scored_against'])}"
    ax.set_ylabel(f"{name} (natural log)" if _is_log(errors) else with_units(name, errors))
    ax.set_title(plain_text(compared.attrs.get("comment", "")), fontsize="medium")
    ax.legend(frameon=False, fontsize="small")
    return ax


def reconstructions(
    compared: xr.Dataset,
    n: int | str | None = None,
    *,
    beside: Mapping[str, xr.DataArray] | None = None,
    var: Hashable = None,
    sel: Mapping[Hashable, Any] | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Draw the field as each method rebuilds it, side by side on one colour scale.

    A field with one space dimension is drawn whole, and any other at one sample.

    Parameters
    ----------
    compared : Dataset
        What `compare` returned.
    n : int or "best", optional
        The number of modes, or each method's best. By default all.
    beside : dict, optional
        Fields to draw first, by title, such as ``{"truth": complete, "observed": cloudy}``.
    var : str, optional
        The variable of a Dataset, by default the first.
    sel : dict, optional
        The labels to draw, such as ``{"time": "2010-01"}``. By default the first sample.
    ax : sequence of Axes, optional
    projection, **style
        As for `draw_map`.

    Examples
    --------
    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()
    >>> compared = field["observed"].eof.compare(field["truth"], n=8)
    >>> axes = reconstructions(compared, 4, beside={"observed": field["observed"]})
    >>> [ax.get_title().split(",")[0] for ax in axes]
    ['observed', 'LSEOF', 'RSEOF', 'DINEOF']
    """
    from matplotlib.colors import LogNorm, Normalize

    _need_comparison(compared, "reconstructions")
    if "scores" not in compared:
        raise ValueError(
            "This comparison was made on a sample of the cells, which gives no maps. Compare a "
            "region or a coarser grid, or allow more cells, as in compare(max_cells=50_000)."
        )
    suffix = _suffix(compared, var)
    counts = _mode_counts(compared["rmse" + suffix], n)
    shapes, scores = compared["shapes" + suffix], compared["scores"]
    at, place = _view(scores, shapes, sel or {})
    factors = compared[["scores", "shapes" + suffix, "baseline" + suffix]]
    factors = factors.isel(at).compute()
    log = _is_log(compared["rmse" + suffix])

    fields = {}
    for title, field in (beside or {}).items():
        field = grid.align(field, _labels(scores, shapes), f"beside[{title!r}]")
        fields[plain_text(title)] = field.isel(at, missing_dims="ignore").compute()
    for algorithm, count in counts.items():
        own = factors.sel(algorithm=algorithm, n=slice(count))
        field = xr.dot(own["scores"], own["shapes" + suffix], dim="n") + own["baseline" + suffix]
        error = compared["rmse" + suffix].sel(algorithm=algorithm, n=count).item()
        title = f"{plain_text(algorithm).upper()}, n = {count}, RMSE {error:.3g}"
        fields[title] = np.exp(field) if log else field

    # The last method is the soundest, so wild values of the others do not set the scale.
    last = [*fields.values()][-1]
    if "norm" not in style:
        low, high = np.nanquantile(last, [0.005, 0.995])
        scale = LogNorm if log else Normalize
        style["norm"] = scale(style.pop("vmin", low), style.pop("vmax", high))
    axes = panels(ax, len(fields), MapGeometry.of(last).shape, projection=projection)
    style.setdefault("label", "" if log else units_of(shapes))
    for axis, (title, field) in zip(axes, fields.items(), strict=True):
        title = f"{place}\n{title}" if place and axis is axes[0] else title
        field = field.broadcast_like(last).transpose(*last.dims)
        draw_map(field, axis, title=title, land=last.isnull(), **style)
    return axes


def _labels(scores: xr.DataArray, shapes: xr.DataArray) -> xr.DataArray:
    """An array with the dimensions and labels of the field."""
    series, space = (each.isel(algorithm=0, n=0, drop=True) for each in (scores, shapes))
    return xr.broadcast(series, space)[0]


def _view(
    scores: xr.DataArray, shapes: xr.DataArray, sel: Mapping[Hashable, Any]
) -> tuple[dict[Hashable, int], str]:
    """The positions along the dimensions that are not drawn, and words that say which."""
    whole, space = _labels(scores, shapes), shapes.isel(algorithm=0, n=0, drop=True).compute()
    at = positions(whole, sel)
    space = space.isel(at, missing_dims="ignore")
    geometry = MapGeometry.of(space)
    samples = [dim for dim in whole.dims if dim not in shapes.dims]
    whole_record = len(geometry.dims) < 2 and geometry.lon is None
    at = dict.fromkeys(samples[:-1] if whole_record else samples, 0) | geometry.layer(space) | at
    return at, place_text(whole, at)


def _mode_counts(errors: xr.DataArray, n: int | str | None) -> dict[str, int]:
    most = int(errors["n"].max())
    if n == "best":
        counts = errors.idxmin("n").values
    elif n is None or n in errors["n"].values.tolist():
        counts = np.full(errors.sizes["algorithm"], n or most)
    else:
        raise ValueError(
            f"n={n!r} must be 'best' or from 1 to {most}, as in reconstructions(compared, 'best')."
        )
    return dict(zip(errors["algorithm"].values.tolist(), map(int, counts), strict=True))


def _suffix(compared: xr.Dataset, var: Hashable) -> str:
    """What follows the names of the members of `var`, by default the first variable."""
    known = [str(name)[5:] for name in compared.data_vars if str(name).startswith("rmse_")]
    if var is None:
        return f"_{known[0]}" if known else ""
    if str(var) not in known:
        choice = f"one of {known}, as in var={known[0]!r}" if known else "left out for a DataArray"
        raise ValueError(f"var={var!r} must be {choice}.")
    return f"_{var}"


def _is_log(errors: xr.DataArray) -> bool:
    return errors.attrs.get("transform") == "log"


def _need_comparison(compared: Any, plot: str) -> None:
    if not (isinstance(compared, xr.Dataset) and "scored_against" in compared.attrs):
        raise TypeError(
            f"{plot} draws the Dataset that compare returns, as in "
            f"xeof.plots.{plot}(da.eof.compare())."
        )
