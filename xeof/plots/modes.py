"""Patterns, PCs and the spectrum of a result."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.samples import Samples
from xeof.plots.axes import one_axes, panels
from xeof.plots.geometry import MapGeometry
from xeof.plots.maps import draw_map
from xeof.plots.selection import place_text, positions
from xeof.plots.subjects import Modal, ModeNumbers, mode_numbers, parts_of
from xeof.plots.text import plain_text, units_of
from xeof.plots.timeline import time_axis
from xeof.plots.types import Axes

MOST_IN_SCREE = 20


def patterns(
    result: Modal,
    modes: ModeNumbers = None,
    *,
    var: Hashable = None,
    sel: dict[Hashable, Any] | None = None,
    ax: Any = None,
    projection: Any = None,
    **style: Any,
) -> list[Axes]:
    """Map the patterns on a scale symmetric about zero, with their shares of the variance.

    Parameters
    ----------
    modes : int or list of int, optional
        The mode numbers, by default the first three.
    var : str, optional
        One variable of a Dataset. By default each mode has a panel for every variable.
    sel : dict, optional
        The layer to draw, such as ``{"depth": 100}``.
    ax : Axes or sequence of Axes, optional
        One for each panel.
    projection, **style
        As for `draw_map`.

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(3)
    >>> [ax.get_title()[:5] for ax in patterns(result, [1, 3])]
    ['EOF 1', 'EOF 3']
    """
    layout, eofs = result.fit.layout, result.fit.modes
    numbers, parts = mode_numbers(range(1, eofs.n + 1), modes), parts_of(layout, var)
    fields = {p.name: layout.array(eofs.patterns[p.number], "patterns", fresh=True) for p in parts}
    # A variable that lacks a dimension is drawn whole, as long as another has it.
    deepest = max(fields.values(), key=lambda field: len(set(field.dims) & set(sel or {})))
    at, rotation = positions(deepest, sel or {}), eofs.rotation
    maps = [(mode, part) for mode in numbers for part in parts]
    columns = len(parts) if len(parts) > 1 else None
    shape = MapGeometry.of(layout.grids[parts[0].number]).shape
    axes = panels(ax, len(maps), shape, columns, projection)
    for panel, (mode, part) in zip(axes, maps, strict=True):
        own = {dim: position for dim, position in at.items() if dim in part.space}
        pattern = fields[part.name].sel(mode=mode).isel(own)
        kind = f"{rotation.method} EOF" if rotation and mode <= rotation.n else "EOF"
        name = f" of {plain_text(part.name)}" if layout.is_dataset else ""
        share = float(eofs.variance_fraction[mode - 1])
        title = f"{kind} {mode}{name} ({share:.1%})\n{place_text(deepest, own)}".strip()
        label = "natural log" if part.log else units_of(pattern)
        look: dict[str, Any] = {"title": title, "label": label, "symmetric": True}
        draw_map(pattern, panel, **look | style)
    return axes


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
