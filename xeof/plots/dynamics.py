"""Coupled and propagating modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.layout import Layout
from xeof.fields.samples import Samples
from xeof.plots.axes import one_axes
from xeof.plots.geometry import MapGeometry
from xeof.plots.maps import colour_range, draw_map
from xeof.plots.modes import pcs
from xeof.plots.subjects import ModeNumbers, mode_numbers, page_title
from xeof.plots.text import plain_text, units_of
from xeof.plots.types import Axes, Figure

MOST_LAGS = 4
SERIES_WIDTH = 4.4
FAINT = 0.1
"""The phase is left out where the amplitude is under this share of the greatest."""
PHASE_STYLE = {"cmap": "twilight_shifted", "vmin": -180, "vmax": 180, "label": "degrees"}


def phase_diagram(
    result: Any, modes: ModeNumbers = None, *, ax: Axes | None = None, **style: Any
) -> Axes:
    """Draw the path of two PCs against each other. An oscillation goes round in circles.

    Parameters
    ----------
    result : a result with `pcs`, or DataArray
        PCs along `mode`, such as `result.pcs.sel(time="2010")` or what `project` returned.
    modes : two mode numbers, or one complex mode
        By default the first two, or the real and imaginary parts of the first complex one.
    **style
        For the dots, which are coloured from the first sample to the last.

    Examples
    --------
    >>> import xeof
    >>> phase_diagram(xeof.datasets.travelling_wave()["truth"].eof.pca(2)).get_ylabel()
    'PC 2'
    """
    from matplotlib.patches import Circle

    own = result if isinstance(result, xr.DataArray) else result.pcs
    count = 1 if own.dtype.kind == "c" else 2
    numbers = mode_numbers(own["mode"].values.tolist(), modes, count)
    if len(numbers) != count:
        raise ValueError(
            "A phase diagram needs two real modes or one complex mode, as in modes=[1, 2]."
        )
    samples = Samples.of(own, [dim for dim in own.dims if dim != "mode"])
    values = samples.sort(own.sel(mode=numbers))
    x, y = values.T if count == 2 else (values[:, 0].real, values[:, 0].imag)
    parts = [f"{part} part of PC {numbers[0]}" for part in ("real", "imaginary")]
    names = [f"PC {number}" for number in numbers] if count == 2 else parts

    ax, length = one_axes(ax, size=(4.8, 4)), samples.shape[-1]
    breaks = np.flatnonzero(np.isinf(samples.steps)) + 1
    ax.plot(np.insert(x, breaks, np.nan), np.insert(y, breaks, np.nan), color="0.7", linewidth=0.6)
    look: dict[str, Any] = {"c": np.arange(len(x)) % length, "s": 10, "zorder": 2}
    look |= {} if "c" in style else {"vmax": length - 1}
    dots = ax.scatter(x, y, **look | style)
    ax.add_patch(Circle((0, 0), 1, fill=False, color="0.3", linewidth=0.6, linestyle="--"))
    for line in (ax.axhline, ax.axvline):
        line(0, color="0.6", linewidth=0.6, zorder=0)
    limit = 1.08 * max(1, np.nanmax(np.abs([x, y])))
    ax.set(xlim=(-limit, limit), ylim=(-limit, limit), xlabel=names[0], ylabel=names[1], aspect=1)
    if "c" not in style:
        bar = ax.figure.colorbar(dots, cax=ax.inset_axes((1.03, 0, 0.04, 1)))
        labels = own[samples.dims[-1]].values[samples.order[[0, length - 1]] % length]
        ends = labels if samples.dates is None else samples.dates.values[[0, length - 1]]
        bar.set_ticks([0, length - 1], labels=[plain_text(str(end)[:10]) for end in ends])
    return ax


def coupled_summary(result: Any) -> Figure:
    """Each leading mode's two patterns, and their PCs together."""
    sides, numbers = (result.left, result.right), mode_numbers(range(1, result.n + 1), None)
    figure, rows = _page([side.fit.layout for side in sides], len(numbers), result.method)
    for (*panels, series), mode in zip(rows, numbers, strict=True):
        for side, panel, name, colour in zip(sides, panels, ("left", "right"), "03", strict=True):
            _pattern(side, mode, panel, f"{name} {mode}")
            pcs(side.pcs, mode, ax=series, color=f"C{colour}")
        labelled = [line for line in series.lines if not str(line.get_label()).startswith("_")]
        series.legend(labelled, ["left", "right"], ncols=2, frameon=False, fontsize="small")
        share = float(result.squared_covariance_fraction[mode - 1])
        correlation = float(result.pc_correlation[mode - 1])
        series.set_title(f"{share:.1%} of squared covariance, r = {correlation:.2f}")
    return figure


def side_summary(side: Any) -> Figure:
    """One of two coupled fields."""
    numbers = mode_numbers(range(1, side.n + 1), None)
    figure, rows = _page([side.fit.layout], len(numbers), side.method)
    for (panel, series), mode in zip(rows, numbers, strict=True):
        _pattern(side, mode, panel, f"mode {mode}")
        pcs(side.pcs, mode, ax=series)
    return figure


def complex_summary(result: Any) -> Figure:
    """Each leading mode's amplitude and phase, and its PC inside its envelope."""
    numbers = mode_numbers(range(1, result.n + 1), None)
    figure, rows = _page([result.fit.layout] * 2, len(numbers), result.method)
    amplitudes, phases = _first(result.amplitude), _first(result.phase) * (180 / np.pi)
    for (left, middle, series), mode in zip(rows, numbers, strict=True):
        size = amplitudes.sel(mode=mode)
        draw_map(size, left, title=f"amplitude {mode} ({_share(result, mode)})", vmin=0)
        phase = phases.sel(mode=mode).where(size >= FAINT * colour_range(size.values)[1])
        look: dict[str, Any] = {"title": f"phase {mode}", "land": size.isnull(), **PHASE_STYLE}
        draw_map(phase, middle, **look)
        pcs(result.pc_amplitude, mode, ax=series, color="0.6")
        pcs(result.pcs.real, mode, ax=series)
        series.set_title(_timing(result, mode))
    return figure


def extended_summary(result: Any) -> Figure:
    """The two leading modes down the page by lag, beside their PCs and their phase diagram."""
    numbers = mode_numbers(range(1, result.n + 1), None, 2)
    patterns = _first(result.patterns)
    lags = np.unique(np.linspace(0, patterns.sizes["lag"] - 1, MOST_LAGS).round().astype(int))
    figure, rows = _page([result.fit.layout] * len(numbers), max(len(lags), 3), result.method)
    for column, mode in enumerate(numbers):
        own = patterns.sel(mode=mode)
        limit = colour_range(np.abs(own.values))[1] or 1
        for row, lag in zip(rows, lags, strict=False):
            title = f"mode {mode} ({_share(result, mode)}), lag {int(own['lag'][lag])}"
            draw_map(own.isel(lag=lag), row[column], title=title, symmetric=True, vmax=limit)
    pcs(result.pcs, numbers, ax=rows[0, -1])
    cells = rows[0, -1].get_gridspec()
    for unused in [*rows[1:, -1], *rows[len(lags) :, :-1].ravel()]:
        unused.remove()
    if len(numbers) == 2:
        phase_diagram(result, ax=figure.add_subplot(cells[1:, -1])).set_title(_timing(result, 1))
    return figure


def _page(columns: Sequence[Layout], count: int, method: str) -> tuple[Figure, Any]:
    """`count` rows, each with a map on the first grid of each layout, and then a series."""
    from xeof.plots.page import new_page

    shapes = [MapGeometry.of(layout.grids[0]).shape for layout in columns]
    widths = [min(4.8, 2.0 / shape + 1.5) for shape in shapes]
    height = max(1.1, *((width - 1.5) * shape for width, shape in zip(widths, shapes, strict=True)))
    figure = new_page(sum(widths) + SERIES_WIDTH, count * (height + 0.8) + 0.4)
    ratios = [width - 1.2 for width in [*widths, SERIES_WIDTH + 0.4]]
    names = dict.fromkeys(page_title(layout, layout.parts[:1], "") for layout in columns)
    figure.suptitle(": ".join(filter(None, [" and ".join(filter(None, names)), method])))
    return figure, figure.subplots(count, len(ratios), width_ratios=ratios, squeeze=False)


def _first(maps: xr.DataArray | xr.Dataset) -> xr.DataArray:
    return maps if isinstance(maps, xr.DataArray) else next(iter(maps.data_vars.values()))


def _share(result: Any, mode: int) -> str:
    return f"{float(result.variance_fraction[mode - 1]):.1%}"


def _pattern(side: Any, mode: int, ax: Axes, name: str) -> None:
    title = f"{name} ({_share(side, mode)} of variance)"
    draw_map(_first(side.patterns).sel(mode=mode), ax, title=title, symmetric=True)


def _timing(result: Any, mode: int) -> str:
    names = {"period": "period", "damping_time": "damping"}
    times = {text: getattr(result, name) for name, text in names.items() if hasattr(result, name)}
    texts = (f"{text} {own.values[mode - 1]:.4g} {units_of(own)}" for text, own in times.items())
    return ", ".join(text.strip() for text in texts)
