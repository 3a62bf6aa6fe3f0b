"""Space by its labels: an order that storage cannot change, and matching one grid to another."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf

Placing = dict[Hashable, tuple[Hashable, Array]]
"""For each dimension of a grid: its name in other data, and where the grid's labels are there."""
Ties = Mapping[str, Sequence[int]]
"""By dimension: ranks that order the places which its labels do not."""

AXES = ("latitude", "longitude")
LABEL_PRECISION = 5e-7
"""Labels closer than this share of the largest are equal, as after rounding to float32."""


def label_order(
    data: xr.DataArray | xr.Dataset, dim: Hashable, ties: Sequence[int] | None = None
) -> Array:
    """The positions along `dim` in order of its labels, its other coordinates, and any `ties`."""
    last = np.arange(data.sizes[dim]) if ties is None else np.array(ties)
    return np.lexsort([last, *_label_ranks(data, dim)])


def _label_ranks(data: xr.DataArray | xr.Dataset, dim: Hashable) -> list[Array]:
    """By each coordinate along `dim`, with its own last."""
    names = sorted((name for name, c in data.coords.items() if c.dims == (dim,)), key=str)
    names = sorted(names, key=lambda name: name != dim)[::-1]
    return [pd.factorize(_comparable(data.coords[name]), sort=True)[0] for name in names]


def tie_breaks(data: xr.DataArray, dims: Sequence[Hashable], cells: Array, sums: Array) -> Ties:
    """For those `dims` that have the same labels twice, as two stations at one position may.

    Only their values tell them apart. `sums` are checksums of those, at the flattened `cells`.
    """
    found = {}
    for axis, dim in enumerate(dims):
        ranks = _label_ranks(data, dim)
        if ranks and len(np.unique(np.column_stack(ranks), axis=0)) < data.sizes[dim]:
            totals = np.zeros(data.sizes[dim], sums.dtype)
            places = np.unravel_index(cells, [data.sizes[d] for d in dims])[axis]
            np.add.at(totals, places, sums.reshape(len(cells), -1).sum(axis=1))
            found[str(dim)] = np.argsort(np.argsort(totals, kind="stable")).tolist()
    return found


def ordered_dims(data: xr.DataArray, dims: Sequence[Hashable]) -> list[Hashable]:
    """`dims` by name, except that latitude and then longitude come last."""
    return sorted(
        dims, key=lambda d: (cf.is_a("longitude", data[d]), cf.is_a("latitude", data[d]), str(d))
    )


def sites(data: xr.DataArray, dims: Sequence[Hashable], ties: Ties) -> Array:
    """The rank of each cell of the flattened `dims` in the order of sorted labels."""
    rank = xr.Variable((), 0)
    for dim in ordered_dims(data, dims):
        order = label_order(data, dim, ties.get(str(dim)))
        rank = rank * data.sizes[dim] + xr.Variable([dim], np.argsort(order))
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
    """`other` at the labels of `like`, along `dims` (by default all its own). It may have more.

    By default a scalar label of `like`, such as the time of one image, selects from it too.
    """
    lent = [dim for dim in other.dims if dim in like.coords and not like.coords[dim].ndim]
    if lent and dims is None:
        return align(other, like.expand_dims(lent), what).squeeze(lent)
    return place(other, like, what, other.dims if dims is None else dims, exact=False)[0]


def place(
    other: xr.DataArray, like: xr.DataArray, what: str, dims: Sequence[Hashable], exact: bool
) -> tuple[xr.DataArray, Placing]:
    """`other` in the order of `like` along `dims`, and how it got there.

    Labels may be reordered, rounded to float32 or in the other longitude convention, and an axis
    may be "latitude" for "lat". If `exact`, both must have the same cells at the same positions.
    """

    def refuse(fault: str) -> NoReturn:
        raise ValueError(
            f"{what} is on another grid: it {fault}. Put it on the fit's grid first, as with "
            "other.interp_like(result.weights)."
            if exact
            else f"{what} {fault}. Put both on one grid first, as with other.interp_like(da) or "
            "other.reindex_like(da)."
        )

    placing: Placing = {}
    for dim in dims:
        own = dim if dim in other.dims else _namesake(other, like[dim])
        if own is None and exact and like.sizes[dim] == 1:
            own, other = dim, other.expand_dims(dim)
        if own is None or dim not in like.dims:
            shapes = f"{list(other.dims)}, which do not align with {list(like.dims)}"
            refuse(f"has dimensions {shapes}: only one has {dim!r}")
        other = other if own == dim else other.rename({own: dim})
        size, wanted = other.sizes[dim], like.sizes[dim]
        at = _reordering(other, like, dim) if size == wanted else None
        if at is None and not exact and dim in other.indexes and dim in like.indexes:
            at = _positions(other[dim], like[dim])
            if (missing := like[dim].values[at < 0]).size:
                lack = f"it lacks {len(missing)} of its labels, such as {missing[0]}"
                refuse(f"does not align with the field along {dim!r}: {lack}")
        if at is None and (exact or size != wanted):
            fault = "its labels differ" if size == wanted else f"it has {size} values, not {wanted}"
            refuse(f"does not align with the field along {dim!r}: {fault}")
        placing[dim] = own, np.arange(size) if at is None else at
        if at is not None and not np.array_equal(at, np.arange(size)):
            other = other.isel({dim: at})
    for kind in AXES if exact else ():
        have, known = (cf.find(kind, array, dims) for array in (other, like))
        if have is not None and known is not None and not _same_labels(have, known):
            refuse(f"has a {have.name!r} that does not align with the fit's")
    return other, placing


def _reordering(other: xr.DataArray, like: xr.DataArray, dim: Hashable) -> Array | None:
    """The order that gives `other` the labels of `like`, if they are the same ones."""
    index, wanted = other.indexes.get(dim), like.indexes.get(dim)
    if not like.sizes[dim] or (index is not None and index.is_unique and index.equals(wanted)):
        return np.arange(like.sizes[dim])
    shared = [name for name in like.coords if name in other.coords]
    shared = [name for name in shared if like[name].dims == other[name].dims == (dim,)]
    theirs, ours = (label_order(a.drop_vars({*a.coords} - {*shared}), dim) for a in (other, like))
    at = theirs[np.argsort(ours)]
    # Other numbers along the dimension, such as a station's height, may have been revised.
    telling = (n for n in shared if n == dim or like[n].dtype.kind in "OU" or _axes(like[n]))
    return at if all(_same_labels(other[name][at], like[name]) for name in telling) else None


def _axes(coord: xr.DataArray) -> list[str]:
    return [kind for kind in AXES if cf.is_a(kind, coord)]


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


def _namesake(data: xr.DataArray, coord: xr.DataArray) -> Hashable | None:
    """The dimension that is the same axis under another name, as "latitude" is to "lat"."""
    return next((d for d in data.dims for kind in _axes(coord) if cf.is_a(kind, data[d])), None)


def shuffles(positions: Array) -> bool:
    return bool((np.diff(positions) < 0).any())


def _same_labels(have: xr.DataArray, wanted: xr.DataArray) -> bool:
    if have.dtype.kind not in "fiu" or wanted.dtype.kind not in "fiu":
        # Dates of different calendars refuse to be compared.
        calendars = {getattr(own.values.flat[0], "calendar", None) for own in (have, wanted)}
        return len(calendars) == 1 and np.array_equal(have.values, wanted.values)
    difference = (have.variable.astype(np.float64) - wanted.variable).values
    size = float(abs(wanted).max()) * ("f" in have.dtype.kind + wanted.dtype.kind)
    if cf.is_a("longitude", wanted):
        difference, size = (difference + 180) % 360 - 180, 360
    return not (np.abs(difference) > LABEL_PRECISION * size).any()
