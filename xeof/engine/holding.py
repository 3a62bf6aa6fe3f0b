"""Keep the values of a dask array, so that nothing done to its source later can reach them."""

import uuid
import zlib
from collections.abc import Mapping
from functools import partial
from itertools import batched
from typing import Any

import numpy as np

from xeof.engine.blocks import scratch_slabs
from xeof.engine.carrying import Switching
from xeof.engine.chunks import (
    STORES,
    Chunks,
    Region,
    edges_of,
    from_regions,
    grouped,
    is_lazy,
    largest,
    merged,
    passed_through,
    regions_of,
)
from xeof.engine.cluster import count_blocks, fetched
from xeof.engine.kernels import Array
from xeof.engine.resources import cluster_client, fits, place_for
from xeof.engine.scratch import Mosaic, spill
from xeof.engine.transpose import gather, joined, recut

FEWEST_CHUNKS = 8
"""dask runs the many tasks that cut fewer than five chunks anywhere, and so moves whole chunks."""
SPARE_BYTES = 2**28
"""The largest array on a cluster of which the client keeps a copy, for when the cluster closes."""
FETCHED_BYTES = 2**25


def hold(array: Any, n_sample_axes: int | None = None) -> Any:
    """Compute a dask array now and keep it, as a dask array with the same chunks.

    With `n_sample_axes` it is a source, (*sample, *space), and is kept so that `Blocks.load` needs
    no copy of its own.
    """
    if not is_lazy(array) or not array.size:
        return array
    store: Any
    place = place_for(array.nbytes)
    if place == "memory":
        store = gather(array)
        held = _in_memory(store, array.chunks)
    elif place == "scratch":
        slabs = array.chunks if n_sample_axes is None else scratch_slabs(array.shape, n_sample_axes)
        store = spill(array, edges_of(slabs))
        chunks = array.chunks if n_sample_axes is None else merged(array.chunks)
        held = from_regions(store.__getitem__, chunks, array.dtype)
    else:
        store = _OnCluster(cluster_client(), array, is_source=n_sample_axes is not None)
        held = store.array(store.kept.chunks, array.dtype)
    held = recut(held, array.chunks)
    STORES[held.name] = store
    return held


def _in_memory(values: Array, chunks: Chunks) -> Any:
    """`da.from_array`, without its copy."""
    import dask.array as da

    name, places = "xeof-held-" + uuid.uuid4().hex, np.ndindex(*map(len, chunks))
    graph = {(name, *at): values[own] for at, own in zip(places, regions_of(chunks), strict=True)}
    return da.Array(graph, name, chunks, values.dtype)


class _OnCluster(Switching):
    """An array on the workers, with a spare for when they no longer have it.

    That is a copy if the array is small, or else the source. A lost worker's chunks come from the
    source too, so each is checked against what it first held before anything can use it.
    """

    def __init__(self, client: Any, array: Any, is_source: bool) -> None:
        super().__init__("held")
        own = joined(array, grouped(array.chunks, count_blocks(array, FEWEST_CHUNKS)))
        # Under dask's own names, a file that was rewritten and reopened could get these values.
        read = passed_through(own, _with_checksum if is_source else lambda _, chunk: chunk, "read")
        self.kept, self.source = client.persist(read), None
        self.copy: Mosaic | None = None
        if is_source:
            sums = client.persist(passed_through(self.kept, lambda _, pair: pair[1], "checksum"))
            found = fetched(client, _futures(sums).values())
            check = partial(_checked, dict(zip(regions_of(own.chunks), found, strict=True)))
            self.source = passed_through(read, check, "check")
            self.kept = client.persist(passed_through(self.kept, check, "check"))
        self.client, self.futures = client, _futures(self.kept)
        if array.nbytes <= SPARE_BYTES and fits(array.nbytes):
            self.copy, self.source = self._spilled(), None
        else:
            # Errors belong to the call that caused them.
            for future in self.futures.values():
                if future.exception():
                    future.result()

    def _spilled(self) -> Mosaic:
        """A copy in this process's scratch, which comes by way of little of its memory."""
        chunks = self.kept.chunks
        copy = Mosaic(edges_of(chunks), self.kept.dtype)
        count = max(1, FETCHED_BYTES // (largest(chunks) * copy.dtype.itemsize))
        pairs = zip(regions_of(chunks), self.futures.values(), strict=True)
        with copy.filling():
            for batch in batched(pairs, count, strict=False):
                regions, futures = zip(*batch, strict=True)
                for region, values in zip(regions, fetched(self.client, futures), strict=True):
                    copy[region] = values
        return copy

    def spare(self, portable: bool) -> dict[Any, Any]:
        from dask.task_spec import Alias, Task

        keys = {at: (self.name, *at) for at in self.futures}
        if self.source is not None:
            aliases = {key: Alias(key, (self.source.name, *at)) for at, key in keys.items()}
            return dict(self.source.__dask_graph__()) | aliases
        # The values themselves, since a later cluster may be unable to read the file.
        if self.copy is not None:
            values: Any = map(self.copy.__getitem__, regions_of(self.kept.chunks))
        elif portable and self.is_alive():
            values = fetched(self.client, self.futures.values())
        else:
            return {key: Task(key, _lost) for key in keys.values()}
        return self.nodes(dict(zip(keys, values, strict=True)))


def _futures(persisted: Any) -> dict[Any, Any]:
    """By the place of each chunk, in order."""
    layer = persisted.dask.layers[persisted.name]
    return {at: layer[persisted.name, *at] for at in np.ndindex(persisted.numblocks)}


def _with_checksum(_: Region, chunk: Array) -> tuple[Array, int]:
    return chunk, zlib.crc32(np.ascontiguousarray(chunk).view(np.uint8))


def _checked(checksums: Mapping[Any, int], region: Region, pair: tuple[Array, int]) -> Array:
    chunk, checksum = pair
    if checksum != checksums[region]:
        raise ValueError(
            "The data have changed since they were fitted, and the cluster's copy of them is gone. "
            "Restore them, or fit again."
        )
    return chunk


def _lost() -> Array:
    raise ValueError(
        "This fill was too large to leave its cluster, whose client has closed, restarted or been "
        "replaced. Save it before that, as in result.filled.to_zarr('filled.zarr')."
    )
