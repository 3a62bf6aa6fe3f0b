"""The chunks of dask arrays: their places, their sizes, and ways in and out of them."""

import math
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from itertools import accumulate, pairwise, product
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.kernels import Array, even_ranges
from xeof.engine.resources import fits, local_threads

Chunks = tuple[tuple[int, ...], ...]
Region = tuple[slice, ...]

CHUNK_VALUES = 2**22
STORES: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""By the name of an array that `hold` gave, where its values lie, so that none is copied twice."""
FOR_CLUSTER = ContextVar("for_cluster", default=False)
"""Whether the graph that is being put together is bound for a cluster."""


def is_lazy(array: Any) -> bool:
    """Whether an array is dask's, by its collection protocol. Importing dask to ask is slow."""
    return hasattr(array, "__dask_graph__")


def cluster_graph(array: Any) -> dict[Any, Any]:
    """The tasks of a dask array, as its cluster would get them."""
    with FOR_CLUSTER.set(True):
        return dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))


def edges_of(chunks: Chunks) -> list[list[int]]:
    return [list(accumulate(sizes, initial=0)) for sizes in chunks]


def regions_of(chunks: Chunks) -> Iterator[Region]:
    return product(*([slice(*ends) for ends in pairwise(own)] for own in edges_of(chunks)))


def largest(chunks: Chunks) -> int:
    return math.prod(map(max, chunks))


def merged(chunks: Chunks, values: int | None = None) -> Chunks:
    """Neighbouring chunks joined, from the last axis to the first, up to about `values` each."""
    joined = list(chunks)
    for axis in reversed(range(len(chunks))):
        sizes = chunks[axis]
        most = max(1, (values or CHUNK_VALUES) // max(1, largest(tuple(joined))))
        groups = even_ranges(len(sizes), -(-len(sizes) // most))
        joined[axis] = tuple(sum(sizes[group]) for group in groups)
    return tuple(joined)


def runs_of(lengths: Sequence[int], count: int) -> list[list[slice]]:
    """The ranges along each axis that cut a grid into about `count` boxes, first axes first."""
    runs = []
    for length in lengths:
        runs.append(even_ranges(length, min(length, count)))
        count = -(-count // length)
    return runs


def grouped(chunks: Chunks, count: int) -> Chunks:
    """Neighbouring chunks joined, so that about `count` are left."""
    pairs = zip(chunks, runs_of(list(map(len, chunks)), count), strict=True)
    return tuple(tuple(sum(sizes[run]) for run in runs) for sizes, runs in pairs)


def streaming_chunks(shape: Sequence[int], itemsize: int, stored: Sequence[int]) -> Any:
    """Whole multiples of a file's chunks, or None if its array may simply be loaded."""
    size = math.prod(shape)
    # Small arrays are spared the import of dask.
    if size <= CHUNK_VALUES or fits(size * itemsize):
        return None
    chunks = list(map(min, stored, shape, strict=True))
    for axis in reversed(range(len(shape))):
        chunks[axis] = min(shape[axis], chunks[axis] * max(1, CHUNK_VALUES // math.prod(chunks)))
    return chunks


def slab_chunks(shape: tuple[int, ...], n_sample_axes: int, values: int) -> Chunks:
    """Chunks that span all samples and are contiguous ranges of the flattened cells."""
    width = max(1, values // math.prod(shape[:n_sample_axes]))
    chunks: list[tuple[int, ...]] = [(size,) for size in shape]
    for axis in range(n_sample_axes, len(shape)):
        rows = max(1, width // math.prod(shape[axis + 1 :]))
        ranges = even_ranges(shape[axis], -(-shape[axis] // rows))
        chunks[axis] = tuple(part.stop - part.start for part in ranges)
    return tuple(chunks)


class _AtRegion:
    """Calls a function with a chunk's place. dask neither hashes it nor looks inside."""

    def __init__(self, function: Callable[..., Any], chunks: Chunks) -> None:
        self.function, self.edges, self.token = function, edges_of(chunks), uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self.token

    def __call__(self, *chunk: Array, block_id: tuple[int, ...] = ()) -> Array:
        region = tuple(slice(*own[i : i + 2]) for own, i in zip(self.edges, block_id, strict=True))
        found = self.function(region, *chunk)
        return np.empty((0,) * len(region)) if found is None else found


def from_regions(read: Callable[[Region], Array], chunks: Chunks, dtype: DTypeLike) -> Any:
    """A dask array whose chunks are `read(region)`."""
    import dask.array as da

    meta = np.empty((0,) * len(chunks), dtype)
    return da.map_blocks(_AtRegion(read, chunks), chunks=chunks, dtype=meta.dtype, meta=meta)


def passed_through(array: Any, step: Callable[[Region, Any], Any], label: str = "step") -> Any:
    """A dask array, under a new name, whose chunks are `step(region, chunk)`.

    A scheduler expects tasks of one `label` to take equally long, and moves data for slow ones.
    """
    work = _AtRegion(step, array.chunks)
    return array.map_blocks(work, token=f"xeof-{label}", dtype=array.dtype, meta=array._meta)


def visit(array: Any, write: Callable[[Region, Array], None]) -> None:
    """Compute a dask array here, handing each chunk to `write` and keeping none."""
    from dask.base import get_scheduler
    from dask.threaded import ContextAwareThreadPoolExecutor, get

    nothing = tuple((0,) * len(sizes) for sizes in array.chunks)
    meta = np.empty((0,) * array.ndim)
    done = array.map_blocks(_AtRegion(write, array.chunks), chunks=nothing, dtype=float, meta=meta)
    threads = local_threads(largest(array.chunks) * array.itemsize)
    # A signal that comes as dask's own pool starts a thread leaves Python waiting for it at exit.
    with ContextAwareThreadPoolExecutor(threads) as pool:
        done.compute(num_workers=threads, pool=pool if get_scheduler() in (None, get) else None)
