"""Contours, stipples and arrows, each of a field on a grid of its own."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.plots.geometry import MapGeometry
from xeof.plots.text import units_of
from xeof.plots.types import Axes

LINES = 10
DOT_SPACING, ARROW_SPACING = 0.06, 0.2
"""In inches. A finer grid is thinned."""


@dataclass(frozen=True)
class Points:
    """Values with their places on an axes, as arrays of one shape, in order along any grid."""

    x: Array
    y: Array
    values: list[Array]
    placing: dict[str, Any]

    @classmethod
    def of(cls, ax: Axes, *fields: xr.DataArray) -> Points:
        geometry, placing = MapGeometry.of(fields[0]), {}
        layer = geometry.layer(fields[0])
        fields = tuple(own.isel(layer).transpose(*geometry.dims) for own in fields)
        x, y = geometry.lon, geometry.lat
        if x is None or y is None:
            if fields[0].ndim != 2:
                raise ValueError("Contours and arrows need a map, and this field is only a line.")
            y, x = (_numbers(fields[0][dim]) for dim in geometry.dims)
        elif hasattr(ax, "projection"):
            from cartopy.crs import PlateCarree

            placing["transform"] = PlateCarree()
        elif ax.has_data():
            # The map may be in the other convention, or have its seam elsewhere.
            west = np.mean(ax.dataLim.intervalx) - 180
            x = x.copy(data=(x.values - west) % 360 + west)
        order = {c.dims[0]: np.argsort(c.values) for c in (x, y) if c.ndim == 1}
        east, north, *values = (
            own.set_dims(dict(fields[0].sizes)).isel(order).values.astype(np.float64)
            for own in (x, y, *(field.variable for field in fields))
        )
        return cls(east, north, values, placing)

    @property
    def is_grid(self) -> bool:
        """Whether neighbours in the arrays are neighbours on the page, as contours need."""
        if self.x.ndim != 2 or not np.isfinite(self.x + self.y).all():
            return False
        jumps = (np.abs(np.diff(self.x, axis=axis)).max() for axis in (0, 1))
        return bool(max(jumps) < 180)

    def thinned(self, ax: Axes, inches: float) -> list[Array]:
        """x, y and the values, at about that spacing on the page."""
        arrays = [self.x, self.y, *self.values]
        room = [size / ax.figure.dpi / inches for size in (ax.bbox.height, ax.bbox.width)]
        if self.x.ndim != 2:
            return [own.ravel()[:: int(np.ceil(own.size / np.prod(room)))] for own in arrays]
        strides = (int(np.ceil(size / most)) for size, most in zip(self.x.shape, room, strict=True))
        at = tuple(slice(stride // 2, None, stride) for stride in strides)
        return [own[at].ravel() for own in arrays]


def contour_lines(ax: Axes, field: xr.DataArray, levels: Any = None) -> None:
    """Black lines, dashed below zero."""
    points = Points.of(ax, field)
    if not points.is_grid:
        raise ValueError("Contour lines need an unbroken grid. Use colours, as in levels=10.")
    levels = levels_between(np.nanmin(field), np.nanmax(field), LINES) if levels is None else levels
    lines = ax.contour(
        points.x, points.y, *points.values, levels, colors="k", linewidths=0.6, **points.placing
    )
    ax.clabel(lines, list(lines.levels)[::2], fontsize=7, fmt="%g")


def stipple(ax: Axes, flags: xr.DataArray) -> None:
    """A dot on the cells that are True."""
    points = Points.of(ax, flags)
    x, y, marked = points.thinned(ax, DOT_SPACING)
    size = 1.5 if points.x.ndim == 2 else 4
    ax.scatter(x[marked == 1], y[marked == 1], size, "k", linewidths=0, **points.placing)


def arrows(ax: Axes, east: xr.DataArray, north: xr.DataArray) -> None:
    """Arrows that point the true way whatever the map's shape, and a key to their length."""
    points = Points.of(ax, east, north)
    x, y, u, v = points.thinned(ax, ARROW_SPACING)
    speed = np.hypot(u, v)
    if not (shown := np.isfinite(x + y) & (speed > 0)).any():
        return
    key = float(f"{np.quantile(speed[shown], 0.95):.1g}")
    look: Any = {"units": "inches", "width": 0.01, "scale": key / ARROW_SPACING, "pivot": "middle"}
    ax.quiver(x[shown], y[shown], u[shown], v[shown], **look, **points.placing)
    _key(ax, f"{key:g} {units_of(east)}".rstrip())


def _key(ax: Axes, text: str) -> None:
    """An arrow of the standard length in a corner. matplotlib's own key has no background."""
    box = {"facecolor": "w", "edgecolor": "0.5", "linewidth": 0.5, "pad": 2}
    near: Any = {"textcoords": "offset points", "fontsize": 8, "va": "bottom", "zorder": 5}
    label = ax.annotate(" " * 7 + text, (0, 0), (4, 4), xycoords="axes fraction", bbox=box, **near)
    arrow = {"arrowstyle": "<|-", "color": "k", "shrinkA": 0, "shrinkB": 0, "mutation_scale": 6}
    ax.annotate("", (0, 0.5), (72 * ARROW_SPACING, 0), xycoords=label, arrowprops=arrow, **near)


def levels_between(low: float, high: float, count: int) -> Array:
    """At most about `count` even steps at round numbers, which span the range."""
    from matplotlib.ticker import MaxNLocator

    return np.asarray(MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]).tick_values(low, high))


def _numbers(coord: xr.DataArray) -> xr.Variable:
    values = coord.values if coord.dtype.kind in "fiu" else np.arange(coord.size)
    return xr.Variable(coord.dims, values)
