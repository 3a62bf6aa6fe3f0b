"""Cut a record to a box and a period, by its coordinates alone."""

import math
import uuid
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.samples import Samples
from xeof.messages import Advice, InputError, Option

Box = tuple[float, float, float, float]
CHUNK_BYTES = 2**25
MARGIN = 4e-5
"""In degrees: keeps a label on the edge of the box that float32 has rounded outwards."""


def cells_in(box: Box, header: xr.Dataset, space: Sequence[Hashable]) -> dict[Hashable, Array]:
    """The positions to keep along each dimension. A curvilinear grid keeps whole rows."""
    example = Advice("box", (-10, 30, 35, 60)), " for west, east, south and north."
    if len(box) != 4 or not box[2] <= box[3]:
        raise InputError(
            Option("box", box), " must have its south below its north, as in ", *example
        )
    west, _, south, north = box
    lat, lon = cf.degrees(header, space)
    if lat is None or lon is None:
        raise ValueError(f"A box needs a latitude and a longitude, and {list(space)} lack them.")
    eastward = (lon.variable.astype(np.float64) - west + MARGIN) % 360
    inside = (eastward <= _width(box)) & (
        abs(lat.variable - (south + north) / 2) <= (north - south) / 2 + MARGIN
    )
    if not inside.any():
        raise InputError(
            Option("box", box),
            f" holds no cell: the grid runs from {float(lon.min()):g} to "
            f"{float(lon.max()):g} east and from {float(lat.min()):g} to {float(lat.max()):g} "
            f"north. Give one that overlaps it, as in ",
            *example,
        )
    kept = {dim: np.flatnonzero(inside.any(set(inside.dims) - {dim})) for dim in inside.dims}
    if lon.ndim > 1:
        return {dim: np.arange(own[0], own[-1] + 1) for dim, own in kept.items()}
    (dim,) = lon.dims
    if lat.dims != lon.dims and (np.diff(kept[dim]) > 1).any():
        kept[dim] = kept[dim][np.argsort(eastward.values[kept[dim]])]
    return kept


def without_seam(record: xr.Dataset, box: Box) -> xr.Dataset:
    """Where the box crosses the ends of a longitude axis, its labels count on from `west`."""
    for dim, axis in record.indexes.items():
        monotonic = axis.is_monotonic_increasing or axis.is_monotonic_decreasing
        if cf.is_a("longitude", record[dim]) and not (monotonic and np.ptp(axis) <= _width(box)):
            lon = record[dim].variable
            turns = 360 * ((lon - box[0] + MARGIN) // 360)
            attrs = {k: v for k, v in lon.attrs.items() if k not in cf.STALE_ATTRS}
            record = record.assign_coords({dim: (dim, (lon - turns).values, attrs)})
            if (name := attrs.get("bounds")) in record:
                edges = record[name].variable
                record[name] = edges.copy(data=(edges - turns).data)
    return record


def within(period: Any, record: xr.Dataset, dim: Hashable) -> Array:
    """The positions of the samples from the start of the period to its end, both included."""
    samples = Samples.of(record, [dim])
    return np.sort(samples.order[samples.within(period, "period")])


def _width(box: Box) -> float:
    return (360 if box[1] - box[0] >= 360 else (box[1] - box[0]) % 360) + 2 * MARGIN


def cut(variable: xr.Variable, cells: Mapping[Hashable, Array], lazy: bool) -> xr.Variable:
    """Read the range that spans the cells, since files are slow to read at scattered positions."""
    cells = {dim: own for dim, own in cells.items() if dim in variable.dims}
    if cells:
        variable = variable.isel({d: slice(own.min(), own.max() + 1) for d, own in cells.items()})
    if lazy:
        name = f"read-{uuid.uuid4().hex}"
        variable = variable.chunk(_chunks(variable), from_array_kwargs={"name": name})
    else:
        variable.load()
    scattered = {dim: own - own.min() for dim, own in cells.items() if (np.diff(own) != 1).any()}
    return variable.isel(scattered) if scattered else variable


def _chunks(variable: xr.Variable) -> dict[Hashable, int]:
    """Whole multiples of the chunks on disk, grown from the last dimension to the first."""
    stored = variable.encoding.get("preferred_chunks", {})
    chunks = {dim: max(1, min(stored.get(dim, 1), size)) for dim, size in variable.sizes.items()}
    for dim in variable.dims[::-1]:
        room = CHUNK_BYTES // (max(4, variable.dtype.itemsize) * math.prod(chunks.values()))
        chunks[dim] = max(1, min(variable.sizes[dim], chunks[dim] * max(1, room)))
    return chunks
