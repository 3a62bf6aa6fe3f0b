"""Keep the values of a dask array, so that nothing done to its source later can reach them."""

import uuid
import zlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from xeof.engine.blocks import scratch_slabs
from xeof.engine.chunks import (
    STORES,
    Chunks,
    Region,
    edges_of,
    from_regions,
    gather,
    is_lazy,
    merged,
    passed_through,
    regions_of,
)
from xeof.engine.kernels import Array
from xeof.engine.resources import cluster_client, fits, place_for
from xeof.engine.scratch import PORTABLE, spill
from xeof.engine.transpose import joined

SPARE_BYTES = 2**28
"""The largest array on a cluster of which the client keeps a copy, for when the cluster closes."""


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
        held = _in_memory(store := gather(array), array.chunks)
    elif place == "scratch":
        slabs = array.chunks if n_sample_axes is None else scratch_slabs(array.shape, n_sample_axes)
        store = spill(array, edges_of(slabs))
        chunks = array.chunks if n_sample_axes is None else merged(array.chunks)
        held = from_regions(store.__getitem__, chunks, array.dtype)
    else:
        store = _OnCluster(cluster_client(), array, is_source=n_sample_axes is not None)
        held = store.array()
    held = held.rechunk(array.chunks, threshold=np.inf, method="tasks")
    STORES[held.name] = store
    return held


def _in_memory(values: Array, chunks: Chunks) -> Any:
    """`da.from_array`, without its copy."""
    import dask.array as da

    name, places = "xeof-held-" + uuid.uuid4().hex, np.ndindex(*map(len, chunks))
    graph = {(name, *at): values[own] for at, own in zip(places, regions_of(chunks), strict=True)}
    return da.Array(graph, name, chunks, values.dtype)


class _OnCluster(Mapping[Any, Any]):
    """The graph of an array on the workers, which turns to a spare once their client has closed.

    That is a copy if the array is small, or else the source. A lost worker's chunks come from the
    source too, so each is checked against what it first held.
    """

    def __init__(self, client: Any, array: Any, is_source: bool) -> None:
        own = joined(array, merged(array.chunks))
        self.client, self.name, self.checksums = client, "xeof-held-" + uuid.uuid4().hex, None
        # Under dask's own names, a file that was rewritten and reopened could get these values.
        self.kept = client.persist(passed_through(own, lambda region, chunk: chunk))
        self.spare = array if is_source else None
        if is_source:
            ones = tuple((1,) * len(sizes) for sizes in own.chunks)
            meta = np.empty((0,) * own.ndim, np.uint32)
            found = self.kept.map_blocks(_checksum, chunks=ones, meta=meta).compute().ravel()
            self.checksums = dict(zip(map(str, regions_of(own.chunks)), found, strict=True))
        if array.nbytes <= SPARE_BYTES and fits(array.nbytes):
            self.spare = _in_memory(self.kept.compute(), own.chunks)
        self.graphs: dict[bool, dict[Any, Any]] = {}

    def array(self) -> Any:
        import dask.array as da
        from dask.highlevelgraph import HighLevelGraph

        graph = HighLevelGraph({self.name: self}, {self.name: set()})
        held = da.Array(graph, self.name, self.kept.chunks, self.kept.dtype)
        return passed_through(held, partial(_checked, self.checksums)) if self.checksums else held

    def graph(self, live: bool = True) -> dict[Any, Any]:
        from dask.task_spec import Alias, Task

        live = live and self.client.status == "running" and cluster_client() is self.client
        if live not in self.graphs:
            array = self.kept if live or self.spare is None else self.spare
            array = array.rechunk(self.kept.chunks, threshold=np.inf, method="tasks")
            lost = not live and self.spare is None
            self.graphs[live] = graph = {} if lost else dict(array.__dask_graph__())
            for at in np.ndindex(array.numblocks):
                key = (self.name, *at)
                graph[key] = Task(key, _lost) if lost else Alias(key, (array.name, *at))
        return self.graphs[live]

    def __getitem__(self, key: Any) -> Any:
        return self.graph()[key]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.graph())

    def __len__(self) -> int:
        return len(self.graph())

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        return dict, (self.graph(live=self.spare is None or not PORTABLE.get()),)


def _checksum(chunk: Array) -> Array:
    return np.full((1,) * chunk.ndim, zlib.crc32(np.ascontiguousarray(chunk).data), np.uint32)


def _checked(checksums: Mapping[Any, int], region: Region, chunk: Array) -> Array:
    if _checksum(chunk).item() != checksums[str(region)]:
        raise ValueError(
            "The data have changed since they were fitted, and the cluster's copy of them is gone. "
            "Restore them, or fit again."
        )
    return chunk


def _lost() -> Array:
    raise ValueError(
        "This fill was too large to leave its cluster, whose client has closed. Save it before "
        "that, as in result.filled.to_zarr('filled.zarr')."
    )
