"""Put scattered places on a grid, one to a node, so that stations and bins have neighbours."""

import math
from functools import lru_cache

import numpy as np

from xeof.engine import Array
from xeof.fields.grid import unwrapped

SPACING = 1.5
"""Of the nodes, in typical distances from a place to its nearest neighbour."""


def raster(lat: Array, lon: Array, most_nodes: float) -> Array:
    """(y, x): the number of the place at each node, or -1. There are at most `most_nodes` a place.

    Places that were a grid get that grid back. Where more crowd together than there are nodes,
    some move aside, and keep their order.
    """
    return _raster(np.stack([lat, unwrapped(lon)], dtype=np.float64).tobytes(), most_nodes)


@lru_cache(2)
def _raster(degrees: bytes, most_nodes: float) -> Array:
    places = np.frombuffer(degrees).reshape(2, -1)
    places, count = places - places.min(axis=1, keepdims=True), places.shape[1]
    middle = np.median(np.frombuffer(degrees)[:count])
    places = places / _spacing(places, max(math.cos(math.radians(middle)), 0.1))[:, None]
    while np.prod(np.rint(places.max(axis=1)) + 1) > most_nodes * count:
        places /= 1.05
    shape = np.rint(places.max(axis=1)).astype(int) + 1
    while shape.prod() < count:
        places, shape = places * ((shape + 1) / shape)[:, None], shape + 1
    nodes = np.full(shape, -1)
    nodes[*np.rint(places).astype(int).clip(0, shape[:, None] - 1)] = np.arange(count)
    if np.count_nonzero(nodes >= 0) < count:
        nodes[:] = -1
        nodes[*_apart(places, shape)] = np.arange(count)
    return nodes


def _spacing(places: Array, cosine: float) -> Array:
    """In degrees of latitude and longitude: of the rows if there are rows, as bins have."""
    from scipy.spatial import KDTree

    down, across = np.diff(places[:, np.lexsort(places[::-1])], axis=1)
    within = across[(down == 0) & (across > 0)]
    if len(within) > 0.75 * places.shape[1] and down.any():
        return np.array([_typical(down[down > 0]), _typical(within)])
    flat = np.unique(places.T * [1, cosine], axis=0)
    nearest = np.median(KDTree(flat).query(flat, 2)[0][:, 1]) if len(flat) > 1 else 1
    return SPACING * nearest / np.array([1, cosine])


def _typical(steps: Array) -> float:
    """The mean of the short steps, which rounding of the positions does not sway."""
    short = np.quantile(steps, 0.25, method="lower")
    return float(steps[abs(steps - short) <= 0.02 * short].mean())


def _apart(places: Array, shape: Array) -> Array:
    """(2, place): distinct nodes. Each box is halved, and what one half cannot hold overflows.

    Cost: one sort for each halving.
    """
    count = places.shape[1]
    low, size = np.zeros((2, count), int), np.repeat(shape[:, None], count, axis=1)
    every = np.arange(count)
    while size.max() > 1:
        axis, box = size.argmax(axis=0), low[0] * shape[1] + low[1]
        order = np.lexsort([places[axis, every], box])
        _, first, which, total = np.unique(box[order], True, True, True)
        axis, half = axis[order], size[axis[order], order] // 2
        length, breadth = size[axis, order], size[1 - axis, order]
        below = np.bincount(which, places[axis, order] < low[axis, order] + half - 0.5)[which]
        kept = np.clip(below, total[which] - (length - half) * breadth, half * breadth)
        upper = every - first[which] >= kept
        low[axis, order] += half * upper
        size[axis, order] = np.where(upper, length - half, half)
    return low
