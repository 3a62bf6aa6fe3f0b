"""Change a dask array's chunks in few tasks, on a cluster above all."""

import math
import uuid
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np

from xeof.engine.chunks import (
    STORES,
    Chunks,
    Region,
    cluster_graph,
    edges_of,
    is_lazy,
    largest,
    merged,
    visit,
)
from xeof.engine.kernels import Array

Sources = Sequence[Sequence[tuple[int, slice, slice]]]
"""For each chunk along an axis, its pieces: which chunk, where in that, and where it goes."""

FEW_PIECES, MOST_PIECES = 64, 20_000
SMALL_CHUNK = 2**18
"""In values. dask takes longer to schedule a smaller one than to make it."""


def transposed(array: Any, chunks: Chunks) -> Any:
    """`array.rechunk(chunks)`, with small chunks joined before they are cut.

    A piece costs the scheduler a millisecond. dask's peer-to-peer shuffle has no task for each, but
    goes through the workers' disks and starts again when one is lost, so it is kept for the largest
    arrays.
    """
    if _count_cuts(array.chunks, chunks) > FEW_PIECES:
        array = joined(array, merged(array.chunks, largest(chunks)))
    if needs_shuffle(array.chunks, chunks):
        return array.rechunk(chunks, method="p2p")
    return recut(array, chunks)


def gather(array: Any) -> Array:
    """Compute an array into this process's memory, with no second copy if its tasks run here."""
    if not is_lazy(array):
        return array
    if isinstance(held := STORES.get(array.name), np.ndarray):
        return held

    import dask
    from dask.base import get_scheduler

    if get_scheduler() not in (None, dask.get, dask.threaded.get):
        return np.asarray(array)
    out = np.empty(array.shape, array.dtype)
    visit(joined(array, merged(array.chunks, SMALL_CHUNK)), out.__setitem__)
    return out


def coarsened(array: Any) -> Any:
    """An array whose chunks, if it has any, are large enough to be worth their tasks."""
    return recut(array, merged(array.chunks, SMALL_CHUNK)) if is_lazy(array) else array


def needs_shuffle(before: Chunks, after: Chunks) -> bool:
    return _count_cuts(before, after) > MOST_PIECES


def _count_cuts(before: Chunks, after: Chunks) -> int:
    """The pieces, unless chunks are only split: no other way then takes fewer tasks."""
    pairs = zip(edges_of(before), edges_of(after), strict=True)
    pieces = math.prod(len({*one, *other}) - 1 for one, other in pairs)
    return pieces if pieces > math.prod(map(len, after)) else 0


def recut(array: Any, chunks: Chunks) -> Any:
    """`array.rechunk(chunks)` in one stage, with one task for a chunk that lies within another."""
    if array.chunks == chunks:
        return array
    pairs = zip(edges_of(array.chunks), edges_of(chunks), strict=True)
    sources = [[list(_within(old, *ends)) for ends in pairwise(new)] for old, new in pairs]
    return assembled(array, sources, chunks)


def _within(edges: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    for number in range(bisect_right(edges, start) - 1, bisect_right(edges, stop - 1)):
        first = edges[number]
        low, high = max(start, first), min(stop, edges[number + 1])
        if low < high:
            yield number, slice(low - first, high - first), slice(low - start, high - start)


def pieces_of(by_axis: Iterable[Any]) -> list[tuple[tuple[int, ...], Region, Region]]:
    """The boxes that pieces along each axis make."""
    boxes: Any = (tuple(zip(*piece, strict=True)) for piece in product(*by_axis))
    return list(boxes)


def assembled(array: Any, sources: Sequence[Sources], chunks: Chunks, add: bool = False) -> Any:
    """A dask array made of pieces of another's chunks. If they overlap, `add` them up.

    A piece is cut where its chunk lies, so that only what is needed travels.
    """
    import dask.array as da
    from dask.array.chunk import getitem
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    token = uuid.uuid4().hex
    name, layer = f"xeof-chunk-{token}", dict[Any, Any]()
    places = np.ndindex(*map(len, chunks))
    for at, shape, by_axis in zip(places, product(*chunks), product(*sources), strict=True):
        key, pieces, parts = (name, *at), pieces_of(by_axis), []
        for source, region, _ in pieces:
            part = TaskRef((array.name, *source))
            sizes = (own[number] for own, number in zip(array.chunks, source, strict=True))
            if len(pieces) == 1 or region != tuple(slice(0, size) for size in sizes):
                cut = key if len(pieces) == 1 else (f"xeof-piece-{token}", len(layer))
                layer[cut], part = Task(cut, getitem, part, region), TaskRef(cut)
            parts.append(part)
        if len(pieces) != 1:
            targets = [target for *_, target in pieces]
            layer[key] = Task(key, _assemble, shape, array.dtype, targets, add, *parts)
    return da.Array(HighLevelGraph.from_collections(name, layer, [array]), name, chunks, meta=array)


def _assemble(
    shape: tuple[int, ...], dtype: np.dtype, targets: Sequence[Region], add: bool, *parts: Array
) -> Array:
    out = (np.zeros if add else np.empty)(shape, dtype)
    for target, part in zip(targets, parts, strict=True):
        if add:
            out[target] += part
        else:
            out[target] = part
    return out


def joined(array: Any, chunks: Chunks) -> Any:
    """The array in `chunks`, which are runs of its own. One task reads and joins each run."""
    import dask.array as da
    from dask.task_spec import Task, TaskRef

    if chunks == array.chunks or not all(map(all, array.chunks)):
        return array
    graph = cluster_graph(array)
    runs = [
        [range(*np.searchsorted(own, new[at : at + 2])) for at in range(len(new) - 1)]
        for own, new in zip(edges_of(array.chunks), edges_of(chunks), strict=True)
    ]
    name, reads = "join-" + uuid.uuid4().hex, False
    for index, run in zip(np.ndindex(*map(len, runs)), product(*runs), strict=True):
        keys = [(array.name, *at) for at in product(*run)]
        join = Task((name + "-inner", *index), _join, tuple(map(len, run)), *map(TaskRef, keys))
        readers = [task for key in keys for task in _reader(graph, key)]
        graph[name, *index] = Task.fuse(*readers, join, key=(name, *index))
        reads = reads or bool(readers)
    # A graph that stays in layers can outlive the cluster that holds its first.
    if not reads:
        return recut(array, chunks)
    return da.Array(graph, name, chunks, meta=array)


def _reader(graph: Mapping[Any, Any], key: Any) -> Iterator[Any]:
    """The tasks that make a chunk, if they need no other result and so can run anywhere."""
    from dask.task_spec import Alias, DataNode, Task

    first = graph.get(key)
    last = graph.get(first.target) if isinstance(first, Alias) else first
    if isinstance(last, Task | DataNode) and all(
        isinstance(graph.get(needed), DataNode) for needed in last.dependencies
    ):
        yield from (first,) if first is last else (first, last)


def _join(counts: tuple[int, ...], *chunks: Any) -> Any:
    nested = np.fromiter(chunks, object, len(chunks)).reshape(counts)
    return np.block(nested.tolist())
