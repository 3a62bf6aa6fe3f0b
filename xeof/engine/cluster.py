"""Blocks on the workers of a dask.distributed cluster."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from operator import itemgetter
from typing import Any

from xeof.engine.chunks import STORES, slab_chunks
from xeof.engine.kernels import Array, Partial, Program, combine, run_program
from xeof.engine.transpose import transposed

BLOCK_VALUES = (2**22, 2**25)
BLOCKS_PER_THREAD = 4
FEWEST_BLOCKS = 4
FAN_IN = 8
GRAPH_BYTES = 2**23
"""The most per-cell operands that travel in a graph, which the scheduler has to hold."""


def load(
    client: Any, read: Callable[..., Any], fields: Sequence[Any], n_sample_axes: int
) -> tuple[Any, Any]:
    """Futures of the first of what `read(*slabs)` returns, and the values of the second."""
    import dask.array as da
    from dask.core import flatten
    from dask.task_spec import TaskRef

    threads = max(2, sum(client.nthreads().values()))
    size, (least, most) = fields[0].size, BLOCK_VALUES
    values = min(max(least, size // (BLOCKS_PER_THREAD * threads)), most, size // FEWEST_BLOCKS)
    chunks = slab_chunks(fields[0].shape, n_sample_axes, values)
    graph: dict[Any, Any] = {}
    slabs = []
    for field in fields:
        array = da.asarray(field)
        array = transposed(getattr(STORES.get(array.name), "kept", array), chunks)
        graph.update(array.__dask_optimize__(array.__dask_graph__(), array.__dask_keys__()))
        slabs.append(flatten(array.__dask_keys__()))
    add = _adder(graph)
    loaded = [add("load", read, *map(TaskRef, own)) for own in zip(*slabs, strict=True)]
    blocks = [add("block", itemgetter(0), own).key for own in loaded]
    reports = [add("report", itemgetter(1), own).key for own in loaded]
    # Computed, never scattered: the scheduler can rebuild what a lost worker held.
    blocks, reports = client.get(graph, [blocks, reports], sync=False)
    return blocks, client.gather(reports)


def run(client: Any, program: Program, blocks: Sequence[Any], per_cell: Sequence[Any]) -> Partial:
    """Run a program on each block with its own operands, in one round trip."""
    operands = list(map(_Opaque, per_cell))
    if sum(getattr(array, "nbytes", 0) for own in per_cell for array in own) > GRAPH_BYTES:
        try:
            return _reduce(client, program, blocks, _scatter(client, blocks, operands))
        except CancelledError, OSError:
            pass  # A worker was lost with what it was sent. What is in the graph cannot be lost.
    return _reduce(client, program, blocks, operands)


class _Opaque:
    """Hides a value from dask, which would otherwise search it for tasks and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _adder(graph: dict[Any, Any]) -> Callable[..., Any]:
    """A function that adds a task to the graph, and returns a reference to its result."""
    from dask.task_spec import Task

    token = uuid.uuid4().hex

    def add(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        key = (f"xeof-{name}-{token}", len(graph))
        graph[key] = Task(key, function, *arguments)
        return graph[key].ref()

    return add


def _scatter(client: Any, blocks: Sequence[Any], operands: Sequence[_Opaque]) -> list[Any]:
    """Send each operand to a worker that holds its block, one worker's at a time."""
    holders = client.who_has([block for block in blocks if hasattr(block, "key")])
    by_worker = defaultdict(list)
    for number, block in enumerate(blocks):
        by_worker[next(iter(holders.get(getattr(block, "key", None), ())), None)].append(number)
    sent: dict[int, Any] = {}
    for worker, numbers in by_worker.items():
        own = [operands[number] for number in numbers]
        sent.update(zip(numbers, client.scatter(own, workers=worker, hash=False), strict=True))
    return [sent[number] for number in range(len(blocks))]


def _reduce(
    client: Any, program: Program, blocks: Sequence[Any], operands: Sequence[Any]
) -> Partial:
    """Sums go up a tree. Per-cell results come back a few blocks at a time, and meet only here."""
    graph: dict[Any, Any] = {}
    add = _adder(graph)

    def fewer(results: list[Any]) -> list[Any]:
        starts = range(0, len(results), FAN_IN)
        return [add("combine", _combine, *results[at : at + FAN_IN]) for at in starts]

    shared = add("program", _Opaque, program)
    results = [add("pass", _run, shared, *job) for job in zip(blocks, operands, strict=True)]
    if len(results) <= FAN_IN:
        return combine(client.get(graph, [own.key for own in results]))
    groups = fewer(results)
    cells = [add("cells", itemgetter(1), own).key for own in groups]
    sums = [add("sums", _only_sums, own) for own in groups]
    while len(sums) > 1:
        sums = fewer(sums)
    total, *cells = client.get(graph, [sums[0].key, *cells], sync=False)
    found = combine(Partial(cells=own.result()) for own in cells)
    return Partial(total.result().sums, found.cells)


def _run(program: _Opaque, block: Array, per_cell: _Opaque) -> Partial:
    return run_program(block, program.value, per_cell.value)


def _combine(*partials: Partial) -> Partial:
    return combine(partials)


def _only_sums(partial: Partial) -> Partial:
    return Partial(partial.sums)
