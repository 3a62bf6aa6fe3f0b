"""One map of any geometry: a grid, stations, a section, a profile or a single value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view

from xeof.engine import Array
from xeof.fields import cf
from xeof.parameters import Rule, whole
from xeof.plots.axes import panels
from xeof.plots.geometry import (
    MapGeometry,
    corners,
    corners_on_globe,
    is_vertical,
    points_down,
    without_jump,
)
from xeof.plots.overlays import marks
from xeof.plots.selection import place_text
from xeof.plots.text import name_of, plain_text, units_of, with_units, wrapped
from xeof.plots.types import Axes

LAND = "0.72"
OFF_SCALE = 0.002
"""The share of cells that may lie beyond each end of a colour scale."""
INCHES_PER_LABEL = 0.6
MOST_NAMES = 40
MOST_OUTLINED = 500
LEVELS = Rule(
    "a number of steps from 2 to 250, or rising values",
    lambda v: (
        whole(2, 250, example=10).accepts(v)
        or (np.ndim(v) == 1 and len(v) > 1 and (np.diff(v) > 0).all())
    ),
    10,
)


def draw_map(
    da: xr.DataArray,
    ax: Axes | None = None,
    *,
    title: str | None = None,
    label: str | None = None,
    symmetric: bool = False,
    colorbar: bool = True,
    land: xr.DataArray | None = None,
    levels: int | Sequence[float] | None = None,
    contours: bool | xr.DataArray = False,
    stipple: xr.DataArray | None = None,
    arrows: tuple[xr.DataArray, xr.DataArray] | None = None,
    projection: Any = None,
    **style: Any,
) -> Axes:
    """Draw values over space, in the way that their coordinates call for, and return the axes.

    Grids and sections are coloured cells, stations and bins are dots, and a single dimension is a
    line, or bars if it holds names. Of further dimensions, such as depth, one layer is drawn and
    named in the title: the first of those with the most values.

    Parameters
    ----------
    title, label : str, optional
        Of the panel and of the colour scale, by default the name and the units. They are drawn
        as given, so pass users' text through `plain_text`.
    symmetric : bool
        Use a diverging scale about zero.
    land : DataArray, optional
        True where missing values are grey. Others are then white. By default all are grey.
    levels : int or list of float, optional
        Colour in steps: about this many, or between these values. A grid gets filled contours.
    contours : bool or DataArray
        Add labelled contour lines: of this field, at any `levels`, or of another on any grid.
    stipple : DataArray, optional
        Dot the cells where it is True. Along a line, those values are marked.
    arrows : (DataArray, DataArray), optional
        The eastward and northward components of a vector, on any grid.
    projection : cartopy.crs.Projection, optional
        For a new figure. An `ax` that has a projection works too.
    **style
        For matplotlib's coloured cells or dots, such as `cmap`, `vmin`, `vmax` or `norm`.

    Examples
    --------
    >>> import xeof
    >>> result = xeof.datasets.beckers_rixen()["truth"].eof.pca(2)
    >>> draw_map(result.patterns.sel(mode=1), title="EOF 1", symmetric=True).get_title()
    'EOF 1'
    """
    da = da.compute()
    geometry = MapGeometry.of(da)
    layer = geometry.layer(da)
    (ax,) = panels(ax, 1, geometry.shape, projection=projection)
    title = wrapped(name_of(da), ax) if title is None else title
    ax.set_title(f"{title}\n{place_text(da, layer)}".strip())
    label = units_of(da) if label is None else label
    grey = da.isnull() if land is None else da.isnull() & land
    da, grey = (array.isel(layer).transpose(*geometry.dims) for array in (da, grey))
    if stipple is not None:
        stipple = stipple.isel(layer, missing_dims="ignore")
    if geometry.lon is None and da.ndim < 2:
        _draw_line(da, ax, label, symmetric, stipple)
        return ax

    from matplotlib.colors import ListedColormap

    values = da.values.astype(np.float64)
    paint = _painter(da, geometry, ax)
    paint(np.where(da.isnull(), grey, np.nan), cmap=ListedColormap(["w", LAND]), vmin=0, vmax=1)
    if symmetric and "norm" not in style:
        limit = style.get("vmax", colour_range(np.abs(values))[1] or 1)
        style = {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit} | style
    if levels is None:
        colours = paint(values, **style)
    else:
        colours, levels = _in_steps(da, ax, paint, levels, style)
    with _same_view(ax):
        if isinstance(contours, xr.DataArray):
            marks.contour_lines(ax, contours)
        elif contours:
            marks.contour_lines(ax, da, levels)
        if stipple is not None:
            marks.stipple(ax, stipple)
        if arrows is not None:
            marks.arrows(ax, *(own.isel(layer, missing_dims="ignore") for own in arrows))
    if colorbar:
        ends = (colours.norm.vmin, colours.norm.vmax) if levels is None else levels
        # An inset stays as tall as the map, whatever shape that takes.
        bar = ax.inset_axes((1.025, 0, 0.03, 1))
        ax.figure.colorbar(colours, cax=bar, label=label, extend=_beyond(values, ends))
    return ax


def colour_range(values: Array) -> tuple[float, float]:
    """Limits that a few wild cells of a large map cannot stretch. A small map fits in whole."""
    known = values[np.isfinite(values)]
    if not known.size:
        return 1, 1
    low = np.quantile(known, OFF_SCALE, method="lower")
    return float(low), float(np.quantile(known, 1 - OFF_SCALE, method="higher"))


def _beyond(values: Array, scale: Any) -> Any:
    """Which ends of a scale the values pass."""
    low, high = (values < scale[0]).any(), (values > scale[-1]).any()
    return ("neither", "min", "max", "both")[low + 2 * high]


def _in_steps(da: xr.DataArray, ax: Axes, paint: Any, levels: Any, style: Any) -> tuple[Any, Any]:
    """Filled contours, or cells in steps of colour where there is no grid, and their levels."""
    from matplotlib import colormaps
    from matplotlib.colors import BoundaryNorm

    style, values = dict(style), da.values.astype(np.float64)
    (low, high), norm = colour_range(values), style.pop("norm", None)
    low, high = (low, high) if norm is None or not norm.scaled() else (norm.vmin, norm.vmax)
    low, high = style.pop("vmin", low), style.pop("vmax", high)
    LEVELS.check("levels", levels, "draw_map", before="da, ")
    levels = np.asarray(levels) if np.ndim(levels) else marks.levels_between(low, high, levels)
    extend, points = _beyond(values, levels), marks.Points.of(ax, da)
    cmap = colormaps.get_cmap(style.pop("cmap", None))
    # Both ends are always counted, so that the middle colour stays in the middle.
    style |= {"cmap": cmap, "norm": BoundaryNorm(levels, cmap.N, extend="both")}
    # Contours stop at the middles of the outermost cells, so the cells show beyond them.
    cells = paint(values, **style)
    if points.is_grid and np.isfinite(values).any():
        with _same_view(ax):
            filled = points.x, points.y, *points.values, levels
            ax.contourf(*filled, extend=extend, **style, **points.placing)
    return cells, levels


@contextmanager
def _same_view(ax: Axes) -> Iterator[None]:
    """What is drawn within leaves the limits of the axes alone."""
    count, limits = len(ax.collections), {"xlim": ax.get_xlim(), "ylim": ax.get_ylim()}
    yield
    if len(ax.collections) > count:
        ax.set(**limits)


def _painter(da: xr.DataArray, geometry: MapGeometry, ax: Axes) -> Any:
    """Label the axes, and return a function that colours the cells by an array like `da`."""
    placing: dict[str, Any] = {}
    if geometry.lon is None or geometry.lat is None:
        y, x = (
            xr.Variable([dim], _label_axis(da[dim], axis))
            for dim, axis in zip(da.dims, (ax.yaxis, ax.xaxis), strict=True)
        )
    else:
        x, y = geometry.lon, geometry.lat
        if hasattr(ax, "projection"):
            from cartopy.crs import PlateCarree

            placing["transform"] = PlateCarree()
        else:
            _label_degrees(ax, x, y, geometry.shape)
    east, north = (coord.set_dims(dict(da.sizes)).values for coord in (x, y))

    order: Any = ...
    torn: Any = False
    if da.ndim != 2 or not np.isfinite(east + north).all():
        return _dot_painter(ax, east.ravel(), north.ravel(), placing)
    if x.ndim == y.ndim == 1:
        rows, columns = np.argsort(y.values), np.argsort(x.values)
        edges, order = [corners(x.values[columns]), corners(y.values[rows])], np.ix_(rows, columns)
        if geometry.lat is not None:
            edges[1] = edges[1].clip(-90, 90)
    else:
        edges = corners_on_globe(east, north)
        # A cell with corners at both ends of the map would smear across it. Cartopy splits those.
        if not placing:
            torn = np.ptp(sliding_window_view(edges[0], (2, 2)), axis=(2, 3)) > 180
    return lambda values, **style: ax.pcolormesh(
        *edges, np.where(torn, np.nan, values[order]), **{"rasterized": True, **placing, **style}
    )


def _dot_painter(ax: Axes, east: Array, north: Array, placing: dict[str, Any]) -> Any:
    if len(east) <= MOST_OUTLINED:
        size = min(70, 4000 / len(east))
        placing |= {"s": size, "edgecolors": "0.2", "linewidths": 0.5}
        ax.margins(0.1)
    else:
        # Squares that would about tile the panel.
        area = ax.bbox.width * ax.bbox.height * (72 / ax.figure.dpi) ** 2
        size = max(1, 1.5 * area / len(east))
        placing |= {"s": size, "marker": "s", "linewidths": 0, "rasterized": True}
        ax.margins(0)

    def paint(values: Array, **style: Any) -> Any:
        shown = np.isfinite(values.ravel() + east + north)
        return ax.scatter(east[shown], north[shown], c=values.ravel()[shown], **(placing | style))

    return paint


def _draw_line(
    da: xr.DataArray, ax: Axes, label: str, symmetric: bool, marked: xr.DataArray | None
) -> None:
    if not da.ndim:
        da = da.expand_dims({" ": [""]})
    coord = da[da.dims[0]]
    upright = is_vertical(coord)
    along, across = (ax.yaxis, ax.xaxis) if upright else (ax.xaxis, ax.yaxis)
    places = _label_axis(coord, along)
    order = np.argsort(places)
    places, values = places[order], da.values[order]
    if _has_names(coord):
        (ax.barh if upright else ax.bar)(places, values)
    else:
        points = (values, places) if upright else (places, values)
        # Markers keep a value between two gaps from vanishing.
        ax.plot(*points, marker="." if len(values) < 30 or np.isnan(values).any() else "")
    if marked is not None:
        at = np.ravel(marked)[order].astype(bool)
        ax.plot(*(places[at], values[at])[:: -1 if upright else 1], "k.")
    across.set_label_text(label)
    if symmetric:
        (ax.axvline if upright else ax.axhline)(0, color="0.6", linewidth=0.6, zorder=0)


def _has_names(coord: xr.DataArray) -> bool:
    return coord.dtype.kind not in "fiu"


def _label_axis(coord: xr.DataArray, axis: Any) -> Array:
    """Label an axis by a coordinate, and return where its values lie."""
    axis.set_label_text(with_units(name_of(coord), coord))
    if axis.axis_name == "y" and is_vertical(coord):
        axis.set_inverted(points_down(coord))
        axis.axes.autoscale(axis="y")
    if not _has_names(coord):
        return without_jump(coord.values) if cf.is_a("longitude", coord) else coord.values
    places, step = np.arange(coord.size), -(-coord.size // MOST_NAMES)
    slant = {"rotation": 90} if axis.axis_name == "x" and coord.size > 5 else {}
    axis.set_ticks(places[::step], [plain_text(name) for name in coord.values[::step]], **slant)
    return places


def _label_degrees(ax: Axes, x: xr.Variable, y: xr.Variable, shape: float) -> None:
    from matplotlib.ticker import MaxNLocator

    def degrees(sides: str, value: float, _: int) -> str:
        value = round((value + 180) % 360 - 180, 6)
        return f"{abs(value):g}°" + ("" if value in (0, -180) else sides[int(value < 0)])

    ax.set_box_aspect(shape)
    inches = min(ax.bbox.width, ax.bbox.height / shape) / ax.figure.dpi
    across = int(np.clip(inches / INCHES_PER_LABEL, 3, 8))
    for axis, sides, ticks, coord in ((ax.xaxis, "EW", across, x), (ax.yaxis, "NS", 4, y)):
        wide = coord.max() - coord.min() > 60
        steps = [1, 3, 6, 9, 10] if wide else [1, 2, 5, 10]
        axis.set_major_locator(MaxNLocator(ticks, steps=steps))
        axis.set_major_formatter(partial(degrees, sides))
