"""Change a dask array's chunks on a cluster, in few tasks."""

import math
import uuid
from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import numpy as np

from xeof.engine.chunks import Chunks, edges_of, largest, merged

FEW_PIECES, MOST_PIECES = 400, 20_000


def transposed(array: Any, chunks: Chunks) -> Any:
    """`array.rechunk(chunks)`, with small chunks joined before they are cut.

    A piece costs the scheduler a millisecond. dask's peer-to-peer shuffle has no task for each, but
    goes through the workers' disks and starts again when one is lost, so it is kept for the largest
    arrays.
    """
    if _count_pieces(array.chunks, chunks) > FEW_PIECES:
        array = joined(array, merged(array.chunks, largest(chunks)))
    if _count_pieces(array.chunks, chunks) > MOST_PIECES:
        return array.rechunk(chunks, method="p2p")
    # The threshold keeps dask from planning stages, each of which would move all the data.
    return array.rechunk(chunks, threshold=MOST_PIECES, method="tasks")


def _count_pieces(before: Chunks, after: Chunks) -> int:
    pairs = zip(edges_of(before), edges_of(after), strict=True)
    return math.prod(len({*one, *other}) - 1 for one, other in pairs)


def joined(array: Any, chunks: Chunks) -> Any:
    """The array in `chunks`, which are runs of its own. One task reads and joins each run."""
    import dask.array as da
    from dask.task_spec import Task, TaskRef

    if chunks == array.chunks or not all(map(all, array.chunks)):
        return array
    graph = dict(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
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
        return array.rechunk(chunks, threshold=MOST_PIECES, method="tasks")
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
