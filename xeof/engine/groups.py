"""Tiles on dask. A task takes a whole box of them, so that tasks follow threads and not tiles.

The boxes are themselves `Tiles`, whose windows reach as far as those of their members.
"""

import math
import uuid
from dataclasses import dataclass
from itertools import batched, pairwise, product
from typing import Any

import numpy as np

from xeof.engine.carrying import Carried
from xeof.engine.chunks import Chunks, edges_of, grouped, runs_of
from xeof.engine.cluster import FAN_IN
from xeof.engine.evaluation import rechunk
from xeof.engine.kernels import Array, Kernel, Operands, PerCell, PerSample, PerValue, marked
from xeof.engine.resources import count_tasks
from xeof.engine.tiles import Cut, Key, Tiles, Window, run_tile
from xeof.engine.transpose import Sources, assembled, needs_shuffle


def blend_groups(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks) -> Any:
    """The sum of the tiles' tapered results, as a dask array."""
    import dask.array as da

    graph, name, groups = _graph(tiles, kernel, operands, blends=True)
    results = da.Array(graph, name, groups.window_chunks, meta=np.empty((0,) * 4, np.float32))
    stage = _stage(chunks, groups)
    sources = list(map(_out_of_windows, groups.cuts, edges_of(stage), strict=True))
    return rechunk(assembled(results, sources, stage, add=True), chunks)


def total_of_groups(tiles: Tiles, kernel: Kernel, operands: Operands) -> Any:
    """The sum of the tiles' small results."""
    from dask.delayed import Delayed, delayed

    graph, name, groups = _graph(tiles, kernel, operands, blends=False)
    sums = [Delayed((name, *key), graph, layer=name) for key in groups.keys]
    while len(sums) > 1:
        sums = [delayed(sum)(own) for own in batched(sums, FAN_IN, strict=False)]
    return sums[0].compute()


@dataclass(frozen=True)
class _Work:
    """All that the tasks share."""

    tiles: Tiles
    runs: list[list[slice]]
    groups: Tiles
    kernel: Kernel
    operands: Operands
    fields: list[str]
    blends: bool

    def run(self, group: Key, maps: Operands, *fields: Array) -> Any:
        box = self.groups.windows(group)
        shape = [len(window.taper) for window in box]
        out: Any = np.zeros(shape, np.float32) if self.blends else np.float64(0)
        runs = (own[number] for own, number in zip(self.runs, group, strict=True))
        for key in product(*(range(run.start, run.stop) for run in runs)):
            windows = self.tiles.windows(key)
            layer, time, y, x = region = tuple(map(_inside, windows, box, strict=True))
            own = {name: values[layer.start, y, x].copy() for name, values in maps.items()}
            for name, field in zip(self.fields, fields, strict=True):
                own[name] = field[layer.start, time, y, x].copy()
            result = run_tile(self.kernel, windows, self.operands, **own)
            if self.blends:
                out[region] += result
            else:
                out = out + result
        return out


def _graph(
    tiles: Tiles, kernel: Kernel, operands: Operands, blends: bool
) -> tuple[Any, str, Tiles]:
    """A graph with a task for each group, the name of those tasks, and the groups."""
    from dask.highlevelgraph import HighLevelGraph
    from dask.task_spec import Task, TaskRef

    fields, maps = marked(operands, PerValue), marked(operands, PerCell)
    counts = [len(cut.cores) for cut in tiles.cuts]
    nbytes = math.prod(tiles.shape) * (4 + sum(field.itemsize for field in fields.values()))
    runs = runs_of(counts, count_tasks(nbytes, math.prod(counts)))
    groups = Tiles(tuple(map(Cut.joined, tiles.cuts, runs, strict=True)))
    small = {k: v for k, v in operands.items() if type(v) not in (PerCell, PerValue)}

    shared: dict[Any, Any] = {(0,): _Work(tiles, runs, groups, kernel, small, [*fields], blends)}
    # Groups above one another in time share one copy of their maps.
    for layer, _, y, x in (key for key in groups.keys if key[1] == 0):
        box = groups.windows((layer, 0, y, x))
        shared[layer, y, x] = {name: _part(values, box) for name, values in maps.items()}
    sizes = (values.nbytes for values in (maps | marked(operands, PerSample)).values())
    given = Carried("operands", shared, sum(sizes))
    windows = [_in_windows(field, groups) for field in fields.values()]

    name, tasks = "xeof-tiles-" + uuid.uuid4().hex, dict[Any, Any]()
    for key in groups.keys:
        work, own = TaskRef((given.name, 0)), TaskRef((given.name, key[0], *key[2:]))
        parts = (TaskRef((array.name, *key)) for array in windows)
        tasks[name, *key] = Task((name, *key), _Work.run, work, key, own, *parts)
    below = HighLevelGraph.merge(given.layers(), *(array.dask for array in windows))
    needs = {given.name, *(array.name for array in windows)}
    graph = HighLevelGraph({**below.layers, name: tasks}, {**below.dependencies, name: needs})
    return graph, name, groups


def _stage(chunks: Chunks, groups: Tiles) -> Chunks:
    """The chunks by way of which a field goes into the groups' windows, or comes out of them."""
    own = grouped(chunks, len(groups.keys))
    return groups.core_chunks if needs_shuffle(own, groups.core_chunks) else own


def _in_windows(field: Any, groups: Tiles) -> Any:
    """A dask array whose chunks are the field's values in each group's windows."""
    import dask.array as da

    field = da.asarray(field)
    field, sources = rechunk(field, _stage(field.chunks, groups)), []
    for cut, edges in zip(groups.cuts, edges_of(field.chunks), strict=True):
        by_window: list[list[Any]] = [[] for _ in cut.windows]
        for chunk, pieces in enumerate(_out_of_windows(cut, edges)):
            for window, in_window, in_chunk in pieces:
                by_window[window].append((chunk, in_chunk, in_window))
        sources.append(by_window)
    return assembled(field, sources, groups.window_chunks)


def _out_of_windows(cut: Cut, edges: list[int]) -> Sources:
    return [cut.into(slice(*ends)) for ends in pairwise(edges)]


def _inside(window: Window, box: Window) -> slice:
    return slice(window.start - box.start, window.start - box.start + len(window.taper))


def _part(maps: Array, box: tuple[Window, ...]) -> Array:
    """A view, unless the box wraps round."""
    for axis, window in enumerate((box[0], *box[2:])):
        (_, run), *more = window.runs
        maps = maps[*[slice(None)] * axis, window.index if more else run]
    return maps
