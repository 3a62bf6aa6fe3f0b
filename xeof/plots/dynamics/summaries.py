"""The one-page summaries of coupled and propagating modes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.layout import Layout
from xeof.plots.dynamics.phases import phase_diagram
from xeof.plots.geometry import MapGeometry
from xeof.plots.maps import colour_range, draw_map
from xeof.plots.modes import pcs
from xeof.plots.subjects import mode_numbers, page_title
from xeof.plots.text import units_of
from xeof.plots.types import Axes, Figure

MOST_LAGS = 4
SERIES_WIDTH = 4.4
FAINT = 0.1
"""The phase is left out where the amplitude is under this share of the greatest."""
PHASE_STYLE = {"cmap": "twilight_shifted", "vmin": -180, "vmax": 180, "label": "degrees"}


def coupled_summary(result: Any) -> Figure:
    """Each leading mode's two patterns, and their PCs together."""
    sides, numbers = (result.left, result.right), mode_numbers(range(1, result.n + 1), None)
    figure, rows = _page([side.fit.layout for side in sides], len(numbers), result.method)
    for (*panels, series), mode in zip(rows, numbers, strict=True):
        for side, panel, name, colour in zip(sides, panels, ("left", "right"), "03", strict=True):
            _pattern(side, mode, panel, f"{name} {mode}")
            pcs(side.pcs, mode, ax=series, color=f"C{colour}")
        labelled = [line for line in series.lines if not str(line.get_label()).startswith("_")]
        series.margins(y=0.25)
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
