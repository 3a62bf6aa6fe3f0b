"""Blocks on the workers of a dask.distributed cluster."""

import sys
import uuid
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from itertools import batched
from operator import itemgetter
from typing import Any

import numpy as np

from xeof.engine.chunks import STORES, cluster_graph, runs_of
from xeof.engine.kernels import Array, Partial, Program, combine, run_program
from xeof.engine.resources import count_tasks
from xeof.engine.transpose import transposed

SMALLEST_BLOCK = 2**22
"""In values, where that leaves the fewest blocks."""
FEWEST_BLOCKS = 4
FAN_IN = 8
GRAPH_BYTES = 2**21
"""The largest per-cell operand that travels in a graph, which the scheduler has to hold."""
SCATTERS, SCATTER_SECONDS = 2, 1
"""How often larger ones are sent, and how long that waits for a worker that is gone or paused."""

Sent = dict[int, list[Any]]
"""By the `id` of a per-cell operand, the future of each block's part of it."""


@dataclass(frozen=True)
class Pass:
    client: Any
    program: Program
    blocks: Sequence[Any]
    cells: Sequence[slice]
    """Those of each block."""
    per_cell: Sequence[Any]


def count_blocks(array: Any, fewest: int = FEWEST_BLOCKS) -> int:
    return count_tasks(array.nbytes, max(fewest, array.size // SMALLEST_BLOCK))


def load(
    client: Any, read: Callable[..., Any], fields: Sequence[Any], n_sample_axes: int
) -> tuple[Any, Any]:
    """Futures of the first of what `read(*slabs)` returns, and the values of the second."""
    import dask.array as da
    from dask.core import flatten
    from dask.task_spec import TaskRef

    samples, space = fields[0].shape[:n_sample_axes], fields[0].shape[n_sample_axes:]
    runs = runs_of(space, count_blocks(fields[0]))
    chunks = (*((n,) for n in samples), *(tuple(r.stop - r.start for r in own) for own in runs))
    graph: dict[Any, Any] = {}
    slabs = []
    for field in fields:
        array = da.asarray(field)
        store: Any = STORES.get(array.name)
        array = transposed(
            store.kept if hasattr(store, "kept") and store.is_live() else array, chunks
        )
        graph.update(cluster_graph(array))
        slabs.append(flatten(array.__dask_keys__()))
    add = _adder(graph)
    loaded = [add("load", read, *map(TaskRef, own)) for own in zip(*slabs, strict=True)]
    blocks = [add("block", itemgetter(0), own).key for own in loaded]
    reports = [add("report", itemgetter(1), own).key for own in loaded]
    # Computed, never scattered: the scheduler can rebuild what a lost worker held.
    blocks, reports = client.get(graph, [blocks, reports], sync=False)
    return blocks, fetched(client, reports)


def uploaded(client: Any, values: Sequence[Any]) -> list[Any]:
    """Futures of values that no lost worker can take with it, since the scheduler keeps them."""
    import dask
    from dask.task_spec import DataNode

    name = "xeof-sent-" + uuid.uuid4().hex
    graph = {(name, number): DataNode((name, number), own) for number, own in enumerate(values)}
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return list(client.get(graph, list(graph), sync=False))


def placed(client: Any, parts: Sequence[Any]) -> tuple[Any, ...]:
    """Blocks as futures. Those in memory would otherwise travel with every pass."""
    return tuple(uploaded(client, [p])[0] if isinstance(p, np.ndarray) else p for p in parts)


def fetched(client: Any, futures: Iterable[Any]) -> list[Any]:
    return list(client.gather(list(futures), direct=_is_direct(client)))


def _is_direct(client: Any) -> bool | None:
    """True where the scheduler is in this process, which can therefore reach the workers."""
    from distributed import Scheduler

    return isinstance(getattr(client.cluster, "scheduler", None), Scheduler) or None


def run(job: Pass, sent: Sent, lasting: int) -> Partial:
    """Run a program on each block, in one round trip.

    The first `lasting` operands stay on the workers for as long as they live here.
    """
    large = {id(own): own for own in job.per_cell if getattr(own, "nbytes", 0) > GRAPH_BYTES}
    for _ in range(SCATTERS if large else 0):
        try:
            new = _scatter(job, {key: own for key, own in large.items() if key not in sent})
        except OSError, KeyError:  # The worker left before it was sent them.
            continue
        for own in job.per_cell[:lasting]:
            if id(own) in new and isinstance(own, np.ndarray):
                sent[id(own)] = new[id(own)]
                weakref.finalize(own, sent.pop, id(own), None)
        try:
            return _reduce(job, sent | new)
        except CancelledError as error:  # It left with them.
            error.__traceback__ = None  # The client keeps the error, which would keep the blocks.
            sent.clear()
    return _reduce(job, {})  # What is in the graph cannot be lost.


class _Opaque:
    """Hides a value from dask, which would otherwise search it for tasks and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return int(getattr(self.value, "nbytes", 0))


def _adder(graph: dict[Any, Any]) -> Callable[..., Any]:
    """A function that adds a task to the graph, and returns a reference to its result."""
    from dask.task_spec import Task

    token = uuid.uuid4().hex

    def add(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        key = (f"xeof-{name}-{token}", len(graph))
        graph[key] = Task(key, function, *arguments)
        return graph[key].ref()

    return add


def _scatter(job: Pass, operands: dict[int, Any]) -> Sent:
    """Send each block's part of the operands to a worker that holds it, one worker at a time."""
    if not operands:
        return {}
    client, by_worker = job.client, defaultdict(list)
    holders = client.who_has(job.blocks)
    for number, block in enumerate(job.blocks):
        by_worker[next(iter(holders.get(block.key, ())), None)].append(number)
    options = {"hash": False, "timeout": SCATTER_SECONDS, "direct": _is_direct(client)}
    sent: dict[Any, Any] = {}
    for worker, numbers in by_worker.items():
        places = [(key, number) for key in operands for number in numbers]
        parts = [_Opaque(operands[key][job.cells[number]]) for key, number in places]
        sent.update(zip(places, client.scatter(parts, workers=worker, **options), strict=True))
    return {key: [sent[key, number] for number in range(len(job.blocks))] for key in operands}


def _reduce(job: Pass, sent: Sent) -> Partial:
    """Sums go up a tree. Per-cell results come back a few blocks at a time, and meet only here."""
    graph: dict[Any, Any] = {}
    add, client = _adder(graph), job.client

    def fewer(results: list[Any]) -> list[Any]:
        return [add("combine", _combine, *own) for own in batched(results, FAN_IN, strict=False)]

    def get(tasks: list[Any]) -> list[Any]:
        return fetched(client, client.get(graph, [own.key for own in tasks], sync=False))

    shared, results = add("program", _Opaque, job.program), []
    for number, (block, cells) in enumerate(zip(job.blocks, job.cells, strict=True)):
        parts = (sent[id(o)][number] if id(o) in sent else _Opaque(o[cells]) for o in job.per_cell)
        results.append(add("pass", _run, shared, block, *parts))
    if len(results) <= FAN_IN:
        return combine(get(results))
    groups = fewer(results)
    by_cell = [add("cells", itemgetter(1), own) for own in groups]
    sums = [add("sums", _only_sums, own) for own in groups]
    while len(sums) > 1:
        sums = fewer(sums)
    total, *found = get([*sums, *by_cell])
    return Partial(total.sums, combine(Partial(cells=own) for own in found).cells)


def _run(program: _Opaque, block: Array, *per_cell: _Opaque) -> Partial:
    return run_program(block, program.value, [own.value for own in per_cell])


def _combine(*partials: Partial) -> Partial:
    return combine(partials)


def _only_sums(partial: Partial) -> Partial:
    return Partial(partial.sums)
