"""Run a kernel on each tile, and blend the results with weights that sum to 1, leaving no seam.

A kernel is `kernel(windows, **operands)`, with one `Window` for each of the four axes. `PerSample`
operands are (time, ...), `PerCell` ones (layer, y, x, ...) and `PerValue` ones (layer, time, y, x).
The kernel gets its own part of each, without the axis of layers.
"""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from xeof.engine.chunks import Chunks, Region, edges_of, from_regions, is_lazy, largest
from xeof.engine.groups import blend_groups, total_of_groups
from xeof.engine.kernels import Array, Kernel, Operands, PerCell, PerValue, marked
from xeof.engine.resources import local_threads, place_for
from xeof.engine.scratch import Mosaic, spill
from xeof.engine.threads import thread_map
from xeof.engine.tiles import Key, Tiles, Window, run_tile, taper
from xeof.engine.transpose import pieces_of

COPIES_OF_A_TILE = 3
"""How much more memory a tile's kernel takes than a block's, for the same values."""


def blend(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks | None = None) -> Any:
    """The blended float32 results: on dask with `chunks`, by default those of a lazy operand.

    If they are too large for memory, the work is done now and they are read from scratch.
    """
    kernel, chunks = partial(_tapered, kernel), chunks or _chunks(operands)
    if chunks is not None:
        lazily = _blend_in_scratch if _spills(tiles, operands) else blend_groups
        return lazily(tiles, kernel, operands, chunks)
    out = np.zeros(tiles.shape, np.float32)
    for key, result in zip(tiles.keys, _run(tiles, kernel, operands, lazy=False), strict=True):
        for in_window, on_axes in tiles.runs(key):
            out[on_axes] += result[in_window]
    return out


def total(tiles: Tiles, kernel: Kernel, operands: Operands) -> Any:
    """The sum of the kernel's small results, in float64 and in a fixed order."""
    lazy = _chunks(operands) is not None
    if not lazy or _spills(tiles, operands):
        return sum(_run(tiles, kernel, operands, lazy), np.float64(0))
    return total_of_groups(tiles, kernel, operands)


def _chunks(operands: Operands) -> Chunks | None:
    return next((f.chunks for f in marked(operands, PerValue).values() if is_lazy(f)), None)


def _itemsize(operands: Operands) -> int:
    return max([4, *(field.itemsize for field in marked(operands, PerValue).values())])


def _spills(tiles: Tiles, operands: Operands) -> bool:
    return place_for(math.prod(tiles.shape) * _itemsize(operands)) == "scratch"


def _run(tiles: Tiles, kernel: Kernel, operands: Operands, lazy: bool) -> Iterator[Any]:
    """The kernel's result on each tile in turn. Dask arrays are first written to scratch."""
    ends = [
        [end for window in cut.windows for _, at in window.runs for end in (at.start, at.stop)]
        for cut in tiles.cuts
    ]
    fields = marked(operands, PerValue)
    sources = [spill(field, ends) if is_lazy(field) else field for field in fields.values()]
    task_bytes = COPIES_OF_A_TILE * largest(tiles.window_chunks) * _itemsize(operands)
    threads = local_threads(task_bytes) if lazy else None

    def run(key: Key) -> Any:
        layer, _, y, x = windows = tiles.windows(key)
        cells, shape = np.ix_(y.index, x.index), [len(window.taper) for window in windows]
        own = {name: maps[layer.start][cells] for name, maps in marked(operands, PerCell).items()}
        for name, source in zip(fields, sources, strict=True):
            tile = np.empty(shape, source.dtype)
            for in_window, on_axes in tiles.runs(key):
                tile[in_window] = source[on_axes]
            own[name] = tile[0]
        return run_tile(kernel, windows, operands, **own)

    return thread_map(run, tiles.keys, threads)


def _blend_in_scratch(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks) -> Any:
    """Store the tiles' results end to end along each axis, and add them up when read."""
    starts = edges_of(tiles.window_chunks)
    by_axis = [
        {
            (low, high): [
                (number, slice(first[number] + at.start, first[number] + at.stop), to)
                for number, at, to in cut.into(slice(low, high))
            ]
            for low, high in pairwise(edges)
        }
        for cut, first, edges in zip(tiles.cuts, starts, edges_of(chunks), strict=True)
    ]
    mosaic = Mosaic(
        [[at.stop for own in axis.values() for _, at, _ in own] for axis in by_axis], np.float32
    )
    with mosaic.filling():
        for key, result in zip(tiles.keys, _run(tiles, kernel, operands, lazy=True), strict=True):
            region = tuple(slice(*own[n : n + 2]) for own, n in zip(starts, key, strict=True))
            mosaic[region] = result
    return from_regions(partial(_add_up, mosaic, by_axis), chunks, np.float32)


def _tapered(kernel: Kernel, windows: Sequence[Window], **operands: Any) -> Array:
    return (kernel(windows, **operands) * taper(windows))[None]


def _add_up(mosaic: Mosaic, by_axis: Sequence[Any], region: Region) -> Array:
    out: Array = np.zeros([part.stop - part.start for part in region], mosaic.dtype)
    own = (axis[part.start, part.stop] for axis, part in zip(by_axis, region, strict=True))
    for _, source, target in pieces_of(own):
        out[target] += mosaic[source]
    return out
