"""Space by its labels: an order that storage cannot change, and matching one grid to another."""

import math
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf

LABEL_PRECISION = 5e-7
"""Labels closer than this share of the largest are equal, as after rounding to float32."""


def label_order(data: xr.DataArray | xr.Dataset, dim: Hashable) -> Array:
    """The positions along `dim` in order of its labels, or of its other coordinates."""
    names = sorted((name for name, c in data.coords.items() if c.dims == (dim,)), key=str)
    keys = [np.arange(data.sizes[dim])]
    for name in sorted(names, key=lambda name: name != dim)[::-1]:
        labels = _comparable(data.coords[name])
        keys.append(pd.factorize(labels, sort=True)[0])
    return np.lexsort(keys)


def ordered_dims(data: xr.DataArray, dims: Sequence[Hashable]) -> list[Hashable]:
    """`dims` by name, except that latitude and then longitude come last."""
    return sorted(
        dims, key=lambda d: (cf.is_a("longitude", data[d]), cf.is_a("latitude", data[d]), str(d))
    )


def sites(data: xr.DataArray, dims: Sequence[Hashable]) -> Array:
    """The rank of each cell of the flattened `dims` in the order of sorted labels."""
    rank = xr.Variable((), 0)
    for dim in ordered_dims(data, dims):
        rank = rank * data.sizes[dim] + xr.Variable(dim, np.argsort(label_order(data, dim)))
    return rank.transpose(*dims).values.ravel()


def unwrapped(longitudes: Array) -> Array:
    """Longitudes that rise without a jump, from the far side of their widest gap."""
    east = np.asarray(longitudes, np.float64) % 360
    known = np.unique(east)
    gaps = np.diff(known, prepend=known[-1] - 360)
    start = known[np.argmax(gaps > 0.9 * gaps.max())]
    return np.where(east < start, east + 360, east)


def align(
    other: xr.DataArray, like: xr.DataArray, what: str, dims: Sequence[Hashable] | None = None
) -> xr.DataArray:
    """`other` with the labels of `like`, in its order, along `dims` (by default all of its own).

    Labels may be reordered, rounded to float32 or in the other longitude convention.
    """
    advice = "Put both on one grid first, as with other.interp_like(da) or other.reindex_like(da)."
    for dim in other.dims if dims is None else dims:
        if dim not in like.dims or dim not in other.dims:
            raise ValueError(
                f"{what} has dimensions {list(other.dims)}, which do not align with "
                f"{list(like.dims)}: only one has {dim!r}. {advice}"
            )
        if dim in other.indexes and dim in like.indexes:
            if other.indexes[dim].equals(like.indexes[dim]):
                continue
            positions = _positions(other[dim], like[dim])
            if (positions < 0).any():
                missing = like[dim].values[positions < 0]
                raise ValueError(
                    f"{what} does not align with the field along {dim!r}: it lacks "
                    f"{len(missing)} of its labels, such as {missing[0]}. {advice}"
                )
            other = other.isel({dim: positions})
        elif other.sizes[dim] != like.sizes[dim]:
            raise ValueError(
                f"{what} does not align with the field along {dim!r}: it has {other.sizes[dim]} "
                f"values, not {like.sizes[dim]}. {advice}"
            )
    return other


def flatten(values: xr.Variable, sizes: dict[Hashable, int]) -> Array:
    """`values` repeated along the dimensions that it lacks, as one value for each cell."""
    return values.set_dims(sizes).values.reshape(math.prod(sizes.values()))


def _comparable(coord: xr.DataArray) -> Array:
    if coord.dtype.kind in "fiu" and cf.is_a("longitude", coord):
        return np.round(coord.values.astype(np.float64), 6) % 360
    return coord.values


def _positions(have: xr.DataArray, wanted: xr.DataArray) -> Array:
    """Where each wanted label is among those at hand, or -1."""
    if have.dtype.kind not in "fiu" or wanted.dtype.kind not in "fiu":
        index = have.to_index()
        first = np.flatnonzero(~index.duplicated())
        return np.append(first, -1)[index[first].get_indexer(wanted.to_index())]
    labels, targets = have.values.astype(np.float64), wanted.values.astype(np.float64)
    tolerance = (
        LABEL_PRECISION * np.abs(targets).max() * ("f" in have.dtype.kind + wanted.dtype.kind)
    )
    turns: tuple[int, ...] = (0,)
    if cf.is_a("longitude", wanted):
        turns, tolerance = (0, 360, -360), LABEL_PRECISION * 360
    known, first = np.unique(labels, return_index=True)
    positions = np.full(len(targets), -1)
    for turn in turns:
        nearest = pd.Index(known + turn).get_indexer(targets, "nearest", tolerance=tolerance)
        positions = np.where(positions < 0, np.append(first, -1)[nearest], positions)
    return positions
