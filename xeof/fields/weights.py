"""The area of each cell, as given or as the grid implies."""

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import align, flatten, label_order, unwrapped

EXAMPLE = "as in weights=np.cos(np.deg2rad(da.lat)).clip(0), 'auto' or None"
EVEN_SPACING = 0.01
"""Steps that differ by less than this share are even, and differ only by rounding."""


def cell_areas(data: xr.DataArray, space: dict[Hashable, int], weights: Any) -> tuple[Array, str]:
    """An area for each cell of the flattened `space`, and a phrase that says where it is from."""
    source = "as given"
    if isinstance(weights, str) and weights == "auto":
        areas, source = _automatic(data, list(space))
    elif weights is None or weights is False:
        areas, source = xr.Variable((), 1.0), "none"
    elif isinstance(weights, xr.DataArray):
        if not set(weights.dims) <= set(space):
            raise ValueError(
                f"weights has dimensions {list(weights.dims)}, which do not align with the "
                f"space dimensions {list(space)}. Give one area for each cell, {EXAMPLE}."
            )
        areas = align(weights, data, "weights").variable
    elif np.shape(weights) == tuple(space.values()) and not isinstance(weights, str):
        areas = xr.Variable(list(space), np.asarray(weights))
    else:
        got = repr(weights) if np.ndim(weights) == 0 else f"an array of shape {np.shape(weights)}"
        raise ValueError(
            f"weights is {got}, which does not align with the cells {space}. Give a DataArray of "
            f"areas, {EXAMPLE}."
        )
    if areas.dtype.kind not in "fiub":
        raise TypeError(f"The weights are not numeric ({areas.dtype}). They are areas, {EXAMPLE}.")
    return flatten(areas, space).astype(np.float64), source


def normalized(areas: Array, source: str) -> Array:
    """The areas of the valid cells, checked and scaled to mean 1."""
    if not np.isfinite(areas).all():
        fault = f"missing or infinite at {np.count_nonzero(~np.isfinite(areas))} cells with data"
    elif areas.min() < -1e-6 * np.abs(areas).max():
        fault = f"negative (down to {areas.min():.3g})"
    elif areas.max() <= 0:
        fault = "zero at every cell with data"
    else:
        # The cosine of 90 degrees is slightly negative in float32.
        areas = areas.clip(0)
        return areas / areas.mean()
    raise ValueError(f"The weights ({source}) are {fault}. They are areas, {EXAMPLE}.")


def _automatic(data: xr.DataArray, dims: list[Hashable]) -> tuple[xr.Variable, str]:
    named = re.search(r"area:\s*(\S+)", str({**data.encoding, **data.attrs}.get("cell_measures")))
    area = data.coords.get(named[1]) if named else None
    if area is None or not set(area.dims) <= set(dims):
        area = cf.find("area", data, dims)
    if area is not None:
        return area.variable, f"cell area {area.name!r}"
    lat, lon = cf.find("latitude", data, dims), cf.find("longitude", data, dims)
    if lat is None or not data.size or float(abs(lat).max()) > 90.001:
        return xr.Variable((), 1.0), "none"
    if lon is not None and lat.ndim == 2 and set(lon.dims) == set(lat.dims) and min(lat.shape) > 1:
        return _curvilinear(lat, lon), "curvilinear cell area"
    on_grid = lat.name in dims or (lon is not None and not set(lon.dims) & set(lat.dims))
    if lat.ndim > 1 or not on_grid:
        return xr.Variable((), 1.0), "none"
    degrees = lat.values.astype(np.float64)
    cosine = np.where(np.abs(degrees) < 90, np.cos(np.deg2rad(degrees)), 0)
    areas = xr.Variable(lat.dims, cosine * _widths(degrees))
    if lon is not None and lon.ndim == 1 and lon.dims != lat.dims:
        areas = areas * xr.Variable(lon.dims, _widths(unwrapped(lon.values)))
    return areas, "cos(latitude) x grid spacing"


def _widths(labels: Array) -> Array:
    """The width of each cell along one axis, out to the midpoints between labels."""
    known, position = np.unique(labels, return_inverse=True)
    steps = np.diff(known)
    if not steps.size or not np.ptp(steps) > EVEN_SPACING * steps.mean() + 4e-5:
        return np.ones(len(labels))
    before, after = np.append(steps[0], steps), np.append(steps, steps[-1])
    # A cell at the edge of a cut-out band does not cover the band.
    widths = np.where(
        np.maximum(before, after) > 4 * np.minimum(before, after),
        np.minimum(before, after),
        (before + after) / 2,
    )
    return widths[position]


def _curvilinear(lat: xr.DataArray, lon: xr.DataArray) -> xr.Variable:
    """|dr/di x dr/dj| for the point r(i, j) on the unit sphere, which has no seam or pole."""
    orders = [label_order(lat, dim) for dim in lat.dims]
    north, east = (
        np.deg2rad(c.transpose(*lat.dims).values.astype(np.float64))[np.ix_(*orders)]
        for c in (lat, lon)
    )
    points = np.stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], axis=-1
    )
    areas = np.linalg.norm(np.cross(*np.gradient(points, axis=(0, 1))), axis=-1)
    # Some models leave the coordinates of land out, which spoils the cells beside it.
    areas[np.isnan(areas)] = np.nanmedian(areas)
    return xr.Variable(lat.dims, areas[np.ix_(*map(np.argsort, orders))])
