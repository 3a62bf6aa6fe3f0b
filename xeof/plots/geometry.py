"""Where the cells of a map lie on the page."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf, grid

PRESSURES = ("pa", "hpa", "mbar", "millibar", "millibars", "dbar")
SHAPES = (0.2, 1.5)
"""The least and the most height of a map over its width. Beyond them it is stretched."""
CROPPED = 0.8
"""A map is cut to a region that covers at most this share of a dimension."""


@dataclass(frozen=True)
class MapGeometry:
    """The dimensions that a map shows, and their place on the globe if they have one."""

    dims: tuple[Hashable, ...]
    lon: xr.Variable | None = None
    lat: xr.Variable | None = None

    @classmethod
    def of(cls, data: xr.DataArray) -> MapGeometry:
        dims = [dim for dim in data.dims if data.sizes[dim] > 1]
        lat, lon = cf.degrees(data, dims)
        if lon is None or lat is None:
            return cls(tuple(sorted(dims[-2:], key=lambda dim: not is_vertical(data[dim]))))
        east = lon.variable.copy(data=without_jump(lon.values))
        return cls(tuple(dict.fromkeys(lat.dims + lon.dims)), east, lat.variable)

    @property
    def shape(self) -> float:
        """The height over the width that keeps distances true at the middle latitude."""
        if self.lon is None or self.lat is None:
            return 0.6
        south, north = float(self.lat.min()), float(self.lat.max())
        width = float(self.lon.max() - self.lon.min()) * np.cos(np.deg2rad((south + north) / 2))
        return float(np.clip((north - south) / max(width, 1e-9), *SHAPES))

    def layer(self, data: xr.DataArray) -> dict[Hashable, int]:
        """The position along all other dimensions: the first of those with the most values."""
        count = data.count(self.dims)
        best = np.unravel_index(count.values.argmax(), count.shape)
        return dict(zip(count.dims, map(int, best), strict=True))


def region_of(weights: xr.DataArray) -> dict[Hashable, Array]:
    """The positions along each dimension of a map that just cover the cells with any weight.

    A dimension is left whole if little would go, so that a global map stays one.
    """
    geometry, region = MapGeometry.of(weights), {}
    if not (weights > 0).any():
        return {}
    for dim in geometry.dims if len(geometry.dims) == 2 or geometry.lon is not None else ():
        used = (weights > 0).any(set(weights.dims) - {dim}).values
        if len(geometry.dims) == 1:
            return {dim: np.flatnonzero(used)} if 1 < used.sum() <= CROPPED * len(used) else {}
        order, lon = grid.label_order(weights, dim), geometry.lon
        if lon is not None and lon.dims == (dim,):
            order = np.argsort(lon.values)
            if np.ptp(lon.values) + 1.5 * np.diff(lon.values[order]).max() > 360:
                # Round the globe, the region starts after the longest run of empty columns.
                kept = np.flatnonzero(used[order])
                order = np.roll(order, -kept[np.diff(kept, prepend=kept[-1] - len(used)).argmax()])
        first, last = np.flatnonzero(used[order])[[0, -1]]
        if 1 < last + 1 - first <= CROPPED * len(used):
            region[dim] = order[first : last + 1]
    return region


def map_shape(weights: xr.DataArray) -> float:
    """The `shape` of a map of the region that has any weight."""
    return MapGeometry.of(weights.isel(region_of(weights))).shape


def is_vertical(coord: xr.DataArray) -> bool:
    """Whether a coordinate is a depth, a height or a pressure."""
    return cf.is_a("vertical", coord)


def points_down(coord: xr.DataArray) -> bool:
    """Whether larger values of a vertical coordinate lie lower."""
    by_nature = (
        str(coord.name).lower() in ("depth", "plev", "pressure")
        or str(coord.attrs.get("units", "")).lower() in PRESSURES
    )
    return str(coord.attrs.get("positive", "down" if by_nature else "up")).lower() == "down"


def corners(centres: Array) -> Array:
    """The edges of cells along every axis, half way between their centres."""
    edges = np.pad(centres.astype(np.float64), 1, mode="reflect", reflect_type="odd")
    for axis in range(edges.ndim):
        edges = (np.delete(edges, 0, axis) + np.delete(edges, -1, axis)) / 2
    return edges


def corners_on_globe(east: Array, north: Array) -> list[Array]:
    """The `corners` of a curvilinear grid, taken on the sphere, which has no seam or pole."""
    lon, lat = np.deg2rad(east), np.deg2rad(north)
    x, y, z = map(corners, (np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)))
    west = (east.min() + east.max()) / 2 - 180
    longitudes = (np.rad2deg(np.arctan2(y, x)) - west) % 360 + west
    return [longitudes, np.rad2deg(np.arctan2(z, np.hypot(x, y)))]


def without_jump(longitudes: Array) -> Array:
    """The user's own longitudes, unless their seam cuts through the region."""
    known = np.isfinite(longitudes)
    east = longitudes.astype(np.float64)
    joined = grid.unwrapped(east[known])
    if np.ptp(joined) < 0.9 * np.ptp(east[known]):
        east[known] = joined - 360 * (joined.min() >= 180)
    return east
