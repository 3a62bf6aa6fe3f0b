"""Run a kernel on each tile, and blend the results with weights that sum to 1, leaving no seam.

A kernel is `kernel(windows, **operands)`, with one `Window` for each of the four axes. `PerSample`
operands are (time, ...), `PerCell` ones (layer, y, x, ...) and `PerValue` ones (layer, time, y, x).
The kernel gets its own part of each, without the axis of layers.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from xeof.engine.chunks import Chunks, Region, edges_of, from_regions, is_lazy
from xeof.engine.device import is_portable, on_device, to_device, to_host
from xeof.engine.evaluation import rechunk
from xeof.engine.kernels import Array, Kernel, Operands, PerCell, PerSample, PerValue, marked
from xeof.engine.resources import local_threads, place_for
from xeof.engine.scratch import Mosaic, spill
from xeof.engine.stacks import blend_stacks
from xeof.engine.threads import single_threaded_blas, thread_map
from xeof.engine.tiles import Cut, Key, Tiles, Window, taper

Piece = tuple[Key, Region, Region]
"""Which array a piece comes from, where it lies in that, and where it goes."""

COPIES_OF_A_TILE = 3
"""How much more memory a tile's kernel takes than a block's, for the same values."""


def blend(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks | None = None) -> Any:
    """The blended float32 results: on dask with `chunks`, by default those of a lazy operand.

    If they are too large for memory, the work is done now and they are read from scratch. If a
    field is on a GPU, so are they.
    """
    if any(map(on_device, marked(operands, PerValue).values())):
        if is_portable(kernel):
            return blend_stacks(tiles, kernel, operands)
        return to_device(blend(tiles, kernel, to_host(operands)))
    kernel, chunks = partial(_tapered, kernel), chunks or _chunks(operands)
    if chunks is not None:
        lazily = _blend_in_scratch if _spills(tiles, operands) else _blend_on_dask
        return lazily(tiles, kernel, operands, chunks)
    out = np.zeros(tiles.shape, np.float32)
    for key, result in zip(tiles.keys, _run(tiles, kernel, operands, lazy=False), strict=True):
        for in_window, on_axes in tiles.runs(key):
            out[on_axes] += result[in_window]
    return out


def total(tiles: Tiles, kernel: Kernel, operands: Operands) -> Any:
    """The sum of the kernel's small results, in a fixed order."""
    lazy = _chunks(operands) is not None
    if not lazy or _spills(tiles, operands):
        return sum(_run(tiles, kernel, operands, lazy))
    from dask import delayed

    return delayed(sum)(_defer(tiles, kernel, operands)).compute()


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
    values = math.prod(max(len(own.taper) for own in cut.windows) for cut in tiles.cuts)
    threads = local_threads(COPIES_OF_A_TILE * values * _itemsize(operands)) if lazy else None

    def run(key: Key) -> Any:
        windows = tiles.windows(key)
        own = [np.empty(_shape(windows), source.dtype) for source in sources]
        for tile, source in zip(own, sources, strict=True):
            for in_window, on_axes in tiles.runs(key):
                tile[in_window] = source[on_axes]
        return _bound(kernel, windows, operands)(_maps(operands, windows), *own)

    return thread_map(run, tiles.keys, threads)


def _blend_in_scratch(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks) -> Any:
    """Store the tiles' results end to end along each axis, and add them up when read."""
    starts = [[0, *accumulate(len(own.taper) for own in cut.windows)] for cut in tiles.cuts]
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


def _blend_on_dask(tiles: Tiles, kernel: Kernel, operands: Operands, chunks: Chunks) -> Any:
    import dask.array as da
    from dask import delayed

    by_key = dict(zip(tiles.keys, _defer(tiles, kernel, operands), strict=True))
    by_axis = [[cut.into(core) for core in cut.cores] for cut in tiles.cuts]
    cores = np.empty([len(cut.cores) for cut in tiles.cuts], dtype=object)
    for key, shape in zip(tiles.keys, product(*tiles.core_chunks), strict=True):
        pieces = _pieces(own[number] for own, number in zip(by_axis, key, strict=True))
        summed = delayed(partial(_assemble, shape, pieces))(*(by_key[k] for k, *_ in pieces))
        cores[key] = da.from_delayed(summed, shape, np.float32)
    return rechunk(da.block(cores.tolist()), chunks)


def _defer(tiles: Tiles, kernel: Kernel, operands: Operands) -> list[Any]:
    """The promise of the kernel's result on each tile."""
    import dask.array as da
    from dask import delayed

    defer, fields = partial(delayed, traverse=False), marked(operands, PerValue).values()
    # Optimising now would tie the graph to the cluster that holds the fields.
    cores = [rechunk(da.asarray(own), tiles.core_chunks).to_delayed(False) for own in fields]
    # Tiles above one another in time share one copy of their maps.
    shared = {key: defer(_maps(operands, tiles.windows(key))) for key in tiles.keys if key[1] == 0}

    def run(key: Key) -> Any:
        windows = tiles.windows(key)
        pieces = _pieces(map(Cut.into_window, tiles.cuts, key, strict=True))
        assemble = defer(partial(_assemble, _shape(windows), pieces))
        own = [assemble(*(field[other] for other, *_ in pieces)) for field in cores]
        return defer(_bound(kernel, windows, operands))(shared[key[0], 0, *key[2:]], *own)

    return list(map(run, tiles.keys))


def _maps(operands: Operands, windows: Sequence[Window]) -> dict[str, Array]:
    layer, _, y, x = windows
    cells = np.ix_(y.index, x.index)
    return {name: maps[layer.start][cells] for name, maps in marked(operands, PerCell).items()}


def _bound(kernel: Kernel, windows: Sequence[Window], operands: Operands) -> Kernel:
    """The kernel with its small operands. It still takes the tile's maps and fields."""
    small = {k: v for k, v in operands.items() if type(v) not in (PerCell, PerValue)}
    small |= {k: series[windows[1].index] for k, series in marked(operands, PerSample).items()}
    return partial(_call, partial(kernel, windows, **small), list(marked(operands, PerValue)))


def _call(kernel: Kernel, names: Sequence[str], maps: Operands, *fields: Array) -> Any:
    with single_threaded_blas():
        return kernel(**maps, **{name: f[0] for name, f in zip(names, fields, strict=True)})


def _tapered(kernel: Kernel, windows: Sequence[Window], **operands: Any) -> Array:
    return (kernel(windows, **operands) * taper(windows))[None]


def _pieces(by_axis: Iterable[Any]) -> list[Piece]:
    boxes: Any = (tuple(zip(*piece, strict=True)) for piece in product(*by_axis))
    return list(boxes)


def _assemble(shape: tuple[int, ...], pieces: Sequence[Piece], *arrays: Array) -> Array:
    out = np.zeros(shape, arrays[0].dtype)
    for array, (_, source, target) in zip(arrays, pieces, strict=True):
        out[target] += array[source]
    return out


def _add_up(mosaic: Mosaic, by_axis: Sequence[Any], region: Region) -> Array:
    out: Array = np.zeros([part.stop - part.start for part in region], mosaic.dtype)
    own = (axis[part.start, part.stop] for axis, part in zip(by_axis, region, strict=True))
    for _, source, target in _pieces(own):
        out[target] += mosaic[source]
    return out


def _shape(windows: Sequence[Window]) -> tuple[int, ...]:
    return tuple(len(window.taper) for window in windows)
