"""Patterns, PCs and the spectrum of a result."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import xarray as xr

from xeof.fields.cf.variables import vector_pairs
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import MapGeometry, map_shape, region_of
from xeof.plots.maps import colour_range, draw_map
from xeof.plots.selection import place_text, positions
from xeof.plots.subjects import Modal, ModeNumbers, mode_numbers, parts_of
from xeof.plots.text import plain_text, units_of, wrapped
from xeof.plots.timeline import time_axis
from xeof.plots.types import Axes, Figure

MOST_IN_SCREE = 20


def patterns(
    result: Modal,
    modes: ModeNumbers = None,
    *,
    var: Hashable = None,
    sel: dict[Hashable, Any] | None = None,
    arrows: bool | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Map the patterns on a scale symmetric about zero, with their shares of the variance.

    A fit to part of its grid, by `mask`, `region` or `weights`, is cropped to that part.

    Parameters
    ----------
    modes : int or list of int, optional
        The mode numbers, by default the first three.
    var : str, optional
        One variable of a Dataset. By default each mode has a panel for every variable.
    sel : dict, optional
        The layer to draw, such as ``{"depth": 100}``.
    arrows : bool, optional
        Whether to draw the fit's vector, such as `u` and `v`, over each map. By default it is drawn
        over those of its own components.
    ax : Axes or sequence of Axes, optional
        One for each panel.
    projection, **style
        As for `draw_map`, such as ``levels=10`` or ``contours=True``.

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3)
    >>> [ax.get_title()[:5] for ax in patterns(result, [1, 3])]
    ['EOF 1', 'EOF 3']
    """
    layout, eofs = result.fit.layout, result.fit.modes
    numbers, parts = mode_numbers(range(1, eofs.n + 1), modes), parts_of(layout, var)
    every = [
        layout.array(own, "patterns", fresh=True).isel(region_of(weights))
        for own, weights in zip(eofs.patterns, layout.grids, strict=True)
    ]
    fields = {part.name: every[part.number] for part in parts}
    # A variable that lacks a dimension is drawn whole, as long as another has it.
    deepest = max(fields.values(), key=lambda field: len(set(field.dims) & set(sel or {})))
    at, rotation = positions(deepest, sel or {}), eofs.rotation
    maps = [(mode, part) for mode in numbers for part in parts]
    columns = len(parts) if len(parts) > 1 else None
    shape = map_shape(layout.grids[parts[0].number])
    axes = panels(ax, len(maps), shape, columns, projection)
    for panel, (mode, part) in zip(axes, maps, strict=True):
        own = {dim: position for dim, position in at.items() if dim in part.space}
        pattern = fields[part.name].sel(mode=mode).isel(own)
        kind = f"{rotation.method} EOF" if rotation and mode <= rotation.n else "EOF"
        name = f" of {plain_text(part.name)}" if layout.is_dataset else ""
        share = float(eofs.variance_fraction[mode - 1])
        title = f"{kind} {mode}{name} ({share:.1%})\n{place_text(deepest, own)}".strip()
        label = "natural log" if part.log else units_of(pattern)
        look: dict[str, Any] = {"title": wrapped(title, panel), "label": label, "symmetric": True}
        if vector := _vector_over(part, layout, arrows):
            pair = (every[number].sel(mode=mode) for number in vector)
            look["arrows"] = tuple(each.isel(at, missing_dims="ignore") for each in pair)
        draw_map(pattern, panel, **look | style)
    return axes


def _vector_over(part: Part, layout: Layout, arrows: bool | None) -> list[int]:
    """The numbers of the eastward and the northward variable to draw over one's map, if any."""
    pairs = vector_pairs(layout.parts)
    own = next((pair for pair in pairs if part.number in pair), [])
    if arrows and not pairs:
        raise ValueError("arrows needs a fit of a vector, as in ds[['u', 'v']].eof.pca(3).")
    if arrows is None and MapGeometry.of(layout.grids[part.number]).lon is None:
        return []
    return own if arrows is None else (own or pairs[0]) if arrows else []


def regression(
    regressed: xr.Dataset,
    modes: ModeNumbers = 1,
    lags: int | Sequence[int] | None = None,
    *,
    var: Hashable = None,
    sel: dict[Hashable, Any] | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Map the slopes that `Result.regress` returned, stippled where they are `significant`.

    There is a panel for each of `modes` at each of `lags`, by default all, and they share one
    scale. `var` picks a variable, by default the first. Other keywords are those of `patterns`.

    >>> import xeof
    >>> field = xeof.datasets.beckers_rixen()["noisy"]
    >>> [ax.get_title() for ax in regression(field.eof.pca(2).regress(field, lags=[0, 2]))]
    ['PC 1, lag 0', 'PC 1, lag 2']
    """
    held = regressed.data_vars if isinstance(regressed, xr.Dataset) else ()
    suffixes = [str(name)[5:] for name in held if str(name).startswith("slope")]
    suffix = next((own for own in suffixes if var is None or own == f"_{var}"), None)
    if suffix is None:
        raise ValueError(
            "regression draws what regress returned, and var must be one of its variables, as in "
            "xeof.plots.regression(result.regress(da))."
        )
    slope, passed = regressed["slope" + suffix], regressed["significant" + suffix]
    chosen, region = positions(slope, sel or {}), region_of(slope.notnull().any("mode"))
    place, name = place_text(slope, chosen), f"{plain_text(suffix[1:])} on " * bool(suffix)
    slope, passed = (own.isel({**region, **chosen}) for own in (slope, passed))
    lags = slope["lag"].values.tolist() if lags is None and "lag" in slope.dims else lags
    steps = [{}] if lags is None else [positions(slope, {"lag": own}) for own in np.ravel(lags)]
    numbers = mode_numbers(slope["mode"].values.tolist(), modes)
    cuts = [positions(slope, {"mode": mode}) | step for mode in numbers for step in steps]
    maps = [slope.isel(cut) for cut in cuts]
    look: dict[str, Any] = {"symmetric": True}
    if "norm" not in style:
        look["vmax"] = colour_range(np.abs(maps))[1] or 1
    axes = panels(ax, len(maps), MapGeometry.of(maps[0]).shape, projection=projection)
    for panel, cut, own in zip(axes, cuts, maps, strict=True):
        lag = f", lag {own['lag'].item()}" if "lag" in cut else ""
        look["title"] = f"{name}PC {own['mode'].item()}{lag}\n{place}".strip()
        draw_map(own, panel, stipple=passed.isel(cut), **look | style)
    return axes


def side_by_side(results: Mapping[Any, Modal], mode: int) -> Figure:
    """One mode of the first variable of several results, each titled by its label."""
    layout = next(iter(results.values())).fit.layout
    axes = panels(None, len(results), map_shape(layout.grids[0]))
    for panel, (label, result) in zip(axes, results.items(), strict=True):
        patterns(result, mode, var=layout.names[0], ax=panel)
        panel.set_title(f"{plain_text(label)}: {panel.get_title()}")
    return cast(Figure, axes[0].figure)


def pcs(
    result: Modal | xr.DataArray, modes: ModeNumbers = None, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the PCs of `modes`, by default the first three, against time.

    `result` may also be what `project` returned.
    Pooled samples, such as the members of an ensemble, get a line each. `style` is for the lines.

    >>> import xeof
    >>> pcs(xeof.datasets.beckers_rixen()["truth"].eof.pca(3), 2).get_ylabel()
    'PC 2'
    """
    own = result
    if not isinstance(own, xr.DataArray):
        own = own.fit.layout.array(own.fit.modes.pcs, None)
    numbers = mode_numbers(own["mode"].values.tolist(), modes)
    samples = Samples.of(own, [dim for dim in own.dims if dim != "mode"])
    ax = one_axes(ax, size=(7.5, 2.8))
    places = time_axis(ax, samples, own[samples.dims[-1]])
    ax.axhline(0, color="0.6", linewidth=0.6)
    for mode in numbers:
        runs = samples.sort(own.sel(mode=mode)).reshape(-1, len(places)).T
        look: dict[str, Any] = {"color": f"C{mode - 1}", "linewidth": 1.2}
        if runs.size > 1000 or runs.shape[1] > 1:
            look |= {"linewidth": 0.6, "alpha": 0.8}
        if samples.times is None:
            look |= {"linestyle": "", "marker": "o", "markersize": 3}
        elif len(places) < 30 or np.isnan(runs).any():
            look |= {"marker": ".", "markersize": 4}
        ax.plot(places, runs, **_merged(look, style))[0].set_label(f"PC {mode}")
    ax.margins(x=0.01)
    ax.set_ylabel(f"PC {numbers[0]}" if len(numbers) == 1 else "standardized PC")
    if len(numbers) > 1:
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=5, frameon=False, borderpad=0)
    return ax


def scree(result: Modal, n: int = MOST_IN_SCREE, *, ax: Axes | None = None) -> Axes:
    """Draw the share of the variance of the first `n` modes, with North's error bars.

    The bars are one standard error. They hold for eigenvalues, so rotated modes have none.

    >>> import xeof
    >>> scree(xeof.datasets.beckers_rixen()["truth"].eof.pca(5)).get_ylabel()
    'variance (%)'
    """
    from matplotlib.ticker import MaxNLocator

    ax = one_axes(ax, size=(4.5, 3.2))
    eofs, errors = result.fit.modes, result.north_error[:n]
    share, turned = 100 * eofs.variance_fraction.values[:n], eofs.rotation.n if eofs.rotation else 0
    bars = 100 * errors.where(errors["mode"] > turned).values / eofs.total_variance
    ax.errorbar(errors["mode"], share, bars, fmt="o-", markersize=4, linewidth=1, capsize=2.5)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel="mode", ylabel="variance (%)", xlim=(0.5, len(share) + 0.5))
    ax.set_ylim(bottom=min(0, 1.1 * float(share.min())))
    return ax


def _merged(look: dict[str, Any], style: dict[str, Any]) -> dict[str, Any]:
    """The user's `style` on top, even where it says "lw" for "linewidth"."""
    from matplotlib.cbook import normalize_kwargs
    from matplotlib.lines import Line2D

    return look | normalize_kwargs(style, Line2D)
