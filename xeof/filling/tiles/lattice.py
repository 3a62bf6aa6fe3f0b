"""A variable as a (layer, time, y, x) array in the order of its labels, for work on tiles."""

import math
import re
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import Ties, label_order, ordered_dims, unwrapped
from xeof.fields.layout import Layout, Part
from xeof.fields.samples import Samples
from xeof.filling.tiles.geometry import Geometry, Tiling
from xeof.filling.tiles.raster import raster

SCATTERED = re.compile(r"n?_?(bin|point|cell|node|site|location|loc|feature|variable)s?", re.I)
"""Dimensions that list places, whose neighbours in the list need not be near them."""


@dataclass(frozen=True)
class Lattice:
    part: Part
    samples: Samples
    orders: dict[Hashable, Array]
    """The order along each space dimension. The last one or two span an image."""
    geometry: Geometry
    nodes: Array | None = None
    """If the last lists scattered places: which of them each (y, x) holds, or -1."""

    @classmethod
    def of(cls, layout: Layout, part: Part, tiling: Tiling) -> Lattice:
        data, samples = layout.grids[part.number], layout.samples
        dims = ordered_dims(data, list(part.space))
        lat, lon = cf.degrees(data, dims)
        horizontal = {dim for coord in (lat, lon) if coord is not None for dim in coord.dims}
        axes = {dim: _axis(data, dim, lat, lon, tiling.even_within, part.ties) for dim in dims}
        around = [dim for dim in dims if lon is not None and _closes(lon, dim, axes[dim][0])]
        dims.sort(
            key=lambda d: (d in around, d in horizontal, axes[d][1] is not None, part.space[d] > 1)
        )
        sizes = [1, 1, *(part.space[dim] for dim in dims)]
        steps = [None, None, *(axes[dim][1] for dim in dims)]
        shape = (math.prod(sizes[:-2]), 1, *sizes[-2:])
        periodic = bool(around) and steps[-1] is not None
        geometry = Geometry(shape, (None, *steps[-2:]), periodic, tiling)
        orders, nodes = {dim: axes[dim][0] for dim in dims}, None
        if lat is not None and lon is not None and _lists(lat, lon, tiling):
            orders[lat.dims[0]] = order = orders.pop(lat.dims[0])
            nodes = raster(lat.values[order], lon.values[order], tiling.most_nodes)
            even = (np.ones(size) if size > 1 else None for size in nodes.shape)
            shape = (math.prod(sizes) // lat.size, 1, *nodes.shape)
            geometry = Geometry(shape, (None, *even), False, tiling)
        return cls(part, samples, orders, geometry.with_times(samples.size, samples.steps), nodes)

    def maps(self, maps: xr.Variable) -> Array:
        """A variable along the space dimensions as (layer, y, x, ...).

        A node that holds no place gets NaN, -1 or False.
        """
        values = maps.transpose(*self.orders, ...).isel(self._indexers(self.orders)).values
        layers, _, ny, nx = self.geometry.shape
        terms = values.shape[len(self.orders) :]
        if self.nodes is None:
            return values.reshape(layers, ny, nx, *terms)
        values = values.reshape(layers, self.nodes.max() + 1, *terms)[:, self.nodes]
        values[:, self.nodes < 0] = {"f": np.nan, "b": False}.get(values.dtype.kind, -1)
        return values

    def field(self, variable: xr.Variable, empty: float = 0) -> Any:
        """The values of a (*sample, *space) variable, on dask if they were."""
        layers, times, ny, nx = self.geometry.shape
        ordered = variable.isel(self._indexers(self.orders))
        values = ordered.transpose(*self.samples.dims, *self.orders).data
        if self.nodes is not None:
            values = values.reshape(times, layers, -1)[:, :, self.nodes.ravel().clip(0)]
            held = self.nodes.ravel() >= 0
            values = np.where(held, values, values.dtype.type(empty))
        values = values.reshape(times, layers, ny, nx)[_indexer(self.samples.order)]
        return values.transpose(1, 0, 2, 3)

    def variable(self, values: Any) -> xr.Variable:
        """The inverse of `field`, in the input's order of dimensions and with its chunks."""
        values = values.transpose(1, 0, 2, 3)[_indexer(np.argsort(self.samples.order))]
        if self.nodes is not None:
            at = np.argsort(self.nodes, axis=None)[np.count_nonzero(self.nodes < 0) :]
            values = values.reshape(*values.shape[:2], -1)[:, :, at]
        values = values.reshape((*self.samples.shape, *map(len, self.orders.values())))
        variable = xr.Variable((*self.samples.dims, *self.orders), values)
        back = {dim: np.argsort(order) for dim, order in self.orders.items()}
        variable = variable.isel(self._indexers(back)).transpose(*self.part.dims)
        lazy = variable.chunks is not None and self.part.chunks
        return variable.chunk(self.part.chunks or {}) if lazy else variable

    @staticmethod
    def _indexers(orders: dict[Hashable, Array]) -> dict[Hashable, Any]:
        return {dim: _indexer(order) for dim, order in orders.items()}


def _lists(lat: xr.DataArray, lon: xr.DataArray, tiling: Tiling) -> bool:
    """Whether they give the places of one list, and enough of them to be worth a grid."""
    listed = lat.ndim == 1 and lat.dims == lon.dims and tiling.fewest_places <= lat.size
    return listed and bool(np.isfinite(lat.values + lon.values).all())


def _indexer(order: Array) -> slice | Array:
    """A slice where one will do, since it copies nothing."""
    steps = np.diff(order)
    return (
        slice(None) if (steps > 0).all() else slice(None, None, -1) if (steps < 0).all() else order
    )


def _axis(
    data: xr.DataArray,
    dim: Hashable,
    lat: xr.DataArray | None,
    lon: xr.DataArray | None,
    even: float,
    ties: Ties,
) -> tuple[Array, Array | None]:
    """The order along a dimension, and the steps if it has neighbours, the last being 1."""
    order = label_order(data, dim, ties.get(str(dim)))
    labels = data[dim].values if data[dim].ndim == 1 else order
    own = [coord for coord in (lat, lon) if coord is not None and coord.dims == (dim,)]
    listed = len(own) == 2 or SCATTERED.fullmatch(str(dim)) or cf.UNORDERED.fullmatch(str(dim))
    if listed or len(order) == 1 or labels.dtype.kind not in "fiu":
        return order, None
    if own:
        labels = own[0].values
    if not np.isfinite(labels).all():
        return order, None
    labels = unwrapped(labels) if own and own[0] is lon else labels.astype(np.float64)
    order = order[np.argsort(labels[order], kind="stable")]
    steps = np.diff(labels[order])
    if not steps.any():
        return order, None
    steps = np.maximum(steps / np.median(steps[steps > 0]), even)
    return order, np.append(np.where(np.abs(steps - 1) < even, 1, steps.round(2)), 1)


def _closes(lon: xr.DataArray, dim: Hashable, order: Array) -> bool:
    """Whether the longitudes go once round the Earth along `dim`, and back to their start."""
    if dim not in lon.dims or len(order) < 4:
        return False
    ring = lon.isel({d: lon.sizes[d] // 2 for d in lon.dims if d != dim}).values[order]
    steps = (np.diff(ring, append=ring[0]) + 180) % 360 - 180
    return bool(abs(steps.sum()) > 359 and abs(steps[-1]) <= 1.5 * np.median(np.abs(steps)))
