"""The figures of functional PCA and ANOVA."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.labels import Maps
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.plots.geometry import is_vertical, points_down
from xeof.plots.maps import draw_map
from xeof.plots.subjects import ModeNumbers, mode_numbers, page_title
from xeof.plots.text import name_of, plain_text, units_of, with_units
from xeof.plots.timeline import time_axis
from xeof.plots.types import Axes, Figure
from xeof.records import ModalFit

LEADING = 4
MOST_IN_LEGEND = 12
VISIBLE_SHARE = 0.05
"""A pattern is magnified until it spans this share of the range of the mean."""


def fpca_summary(fit: ModalFit, coord: xr.DataArray, means: Maps, modes: ModeNumbers) -> Figure:
    """The mean plus and minus a multiple of each pattern, with a map of its PC where there is one.

    `modes` are by default the first four. The multiple is one standard deviation of the scores,
    or more where that would not show.
    """
    from xeof.plots.page import new_page

    layout, numbers = fit.layout, mode_numbers(range(1, fit.modes.n + 1), modes, LEADING)
    pcs, space = layout.array(fit.modes.pcs, "pcs"), list(layout.parts[0].space)
    mapped = all(cf.find(kind, pcs, space) is not None for kind in ("latitude", "longitude"))
    width = len(layout.parts) + mapped
    columns = width if width > 1 else min(2, len(numbers))
    rows = -(-len(numbers) * width // columns)
    figure = new_page(4.8 * columns, 2.6 * rows + 0.4)
    panels = (figure.add_subplot(rows, columns, index + 1) for index in range(rows * columns))
    for mode in numbers:
        for part, mean, patterns in zip(layout.parts, means, fit.modes.patterns, strict=True):
            ax, pattern = _Along(next(panels), coord, _value_label(part)), patterns[mode - 1]
            needed = (
                VISIBLE_SHARE * float(mean.max() - mean.min()) / (float(abs(pattern).max()) or 1)
            )
            multiple = next((m for m in (1, 2, 5, 10, 20, 50) if m >= needed), 100)
            ax.line(mean, color="0.2", label="mean")
            ax.line(mean + multiple * pattern, color="C3", label=f"+{multiple} SD")
            ax.line(mean - multiple * pattern, color="C0", linestyle="--", label=f"-{multiple} SD")
            share = float(fit.modes.variance_fraction[mode - 1])
            ax.axes.set_title(f"Harmonic {mode} ({share:.1%})")
            ax.axes.legend(frameon=False, fontsize="small")
        if mapped:
            draw_map(pcs.sel(mode=mode), next(panels), title=f"PC {mode}", symmetric=True)
    figure.suptitle(page_title(layout, layout.parts, "fpca"))
    return figure


def fanova_summary(
    layout: Layout,
    coord: xr.DataArray,
    curves: Mapping[str, Maps],
    groups: xr.DataArray,
    critical: float,
    p_value: float,
) -> Figure:
    """The effects with their 95% bands, each group's curve against the mean, and F."""
    from xeof.plots.page import new_page

    figure = new_page(12, 3.4 * len(layout.parts) + 0.6)
    grid = figure.subplots(len(layout.parts), 3, squeeze=False)
    labels = groups.values
    for part, (left, middle, right) in zip(layout.parts, grid, strict=True):
        own = {name: each[part.number] for name, each in curves.items()}
        lower, upper = own["lower"], own["upper"]
        effects, fitted = (_Along(ax, coord, _value_label(part)) for ax in (left, middle))
        effects.level(0, color="0.6", linewidth=0.6)
        for index in range(len(labels)):
            effects.band(lower[index], upper[index], color=f"C{index}", alpha=0.2, linewidth=0)
            effects.line(own["effects"][index], color=f"C{index}")
            fitted.line(own["fitted"][index], color=f"C{index}")
        fitted.line(own["mean"], color="0.1", linestyle="--")
        ratio = _Along(right, coord, "F")
        ratio.line(own["f"], color="0.2")
        if np.isfinite(critical):
            ratio.level(critical, color="C3", linestyle=":", label="5% limit of the maximum")
            right.legend(frameon=False, fontsize="small")
        left.set_title("Effects, with 95% bands")
        middle.set_title("Groups and their mean")
        right.set_title("F" if np.isnan(p_value) else f"F (p = {p_value:.3g})")
    if len(labels) <= MOST_IN_LEGEND:
        names = [*map(plain_text, labels), "mean"]
        figure.legend(grid[0, 1].lines, names, loc="outside lower center", ncols=7, frameon=False)
    figure.suptitle(page_title(layout, layout.parts, f"fanova by {groups.name}"))
    return figure


class _Along:
    """Axes for curves: time runs across, and depth runs down."""

    def __init__(self, ax: Axes, coord: xr.DataArray, label: str) -> None:
        self.axes = ax
        self.upright, self.order = is_vertical(coord), np.argsort(coord.values, kind="stable")
        along, across = (ax.yaxis, ax.xaxis) if self.upright else (ax.xaxis, ax.yaxis)
        if cf.holds_dates(coord):
            self.places = time_axis(ax, Samples.of(coord, coord.dims), coord)
        elif coord.dtype.kind == "m":
            self.places = coord.values[self.order] / np.timedelta64(1, "h")
            along.set_label_text(f"{name_of(coord)} (hours)")
        else:
            self.places = coord.values[self.order]
            along.set_label_text(with_units(name_of(coord), coord))
        across.set_label_text(label)
        (ax.set_ymargin if self.upright else ax.set_xmargin)(0)
        if self.upright and points_down(coord):
            ax.invert_yaxis()
            ax.autoscale(axis="y")

    def line(self, curve: xr.Variable, **style: Any) -> None:
        points = self.places, curve.values[self.order]
        self.axes.plot(*(points[::-1] if self.upright else points), **style)

    def band(self, lower: xr.Variable, upper: xr.Variable, **style: Any) -> None:
        fill = self.axes.fill_betweenx if self.upright else self.axes.fill_between
        fill(self.places, lower.values[self.order], upper.values[self.order], **style)

    def level(self, value: float, **style: Any) -> None:
        (self.axes.axvline if self.upright else self.axes.axhline)(value, **style)


def _value_label(part: Part) -> str:
    units = "natural log" if part.log else units_of(xr.DataArray(attrs=part.attrs))
    name = "" if part.name is None else plain_text(part.name)
    return f"{name} ({units})" if name and units else name or units
