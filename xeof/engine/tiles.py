"""Run a kernel on overlapping (time, y, x) tiles of a (layer, time, y, x) array.

The tiles depend on the shape alone, so threads and dask give the same answer. Their results are
blended with weights that sum to 1, which leaves no seam.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise, product
from typing import Any

import numpy as np

from xeof.engine.chunks import Chunks, Region, edges_of, from_regions
from xeof.engine.evaluation import rechunk
from xeof.engine.kernels import Array, Kernel, even_ranges
from xeof.engine.resources import local_threads, must_spill
from xeof.engine.scratch import Mosaic, spill
from xeof.engine.threads import single_threaded_blas, thread_map

Key = tuple[int, ...]
Piece = tuple[Key, Region, Region]
"""Which array a piece comes from, where it lies in that, and where it goes."""

COPIES_OF_A_TILE = 3
"""How much more memory a tile's kernel takes than a block's, for the same values."""


@dataclass(frozen=True)
class Window:
    """A range along one axis. On a periodic axis it may pass either end."""

    start: int
    taper: Array
    size: int
    """The length of the whole axis."""

    @property
    def index(self) -> Array:
        return np.arange(self.start, self.start + len(self.taper)) % self.size

    def overlaps(self, cells: slice) -> Iterator[tuple[slice, slice]]:
        """The parts shared with a range of the axis, as slices of the window and of the range."""
        for start in (self.start - self.size, self.start, self.start + self.size):
            low, high = max(start, cells.start), min(start + len(self.taper), cells.stop)
            if low < high:
                yield slice(low - start, high - start), slice(low - cells.start, high - cells.start)

    @property
    def runs(self) -> list[tuple[slice, slice]]:
        """One range, or more if it wraps round, as slices of the window and of the axis."""
        return list(self.overlaps(slice(0, self.size)))


@dataclass(frozen=True)
class Cut:
    """One axis as cores that do not overlap, and a window around each."""

    cores: list[slice]
    windows: list[Window]

    @classmethod
    def of(cls, size: int, longest: int, overlap: int = 0, periodic: bool = False) -> "Cut":
        span = size if periodic else max(size - overlap, 1)
        cores = even_ranges(size, -(-span // (longest - overlap)))
        halo = min(overlap, size // len(cores)) // 2
        rise = np.sin(np.pi / 2 * (np.arange(2 * halo) + 0.5) / max(2 * halo, 1)) ** 2
        windows = []
        for core in cores:
            before = halo * (periodic or core.start > 0)
            after = halo * (periodic or core.stop < size)
            taper = np.ones(core.stop - core.start + before + after, np.float32)
            taper[: 2 * before] = rise[: 2 * before]
            taper[len(taper) - 2 * after :] = 1 - rise[: 2 * after]
            windows.append(Window(core.start - before, taper, size))
        return cls(cores, windows)

    def into_window(self, window: int) -> list[tuple[int, slice, slice]]:
        """The pieces of cores that make up a window."""
        near = sorted({(window + step) % len(self.cores) for step in (-1, 0, 1)})
        own = self.windows[window]
        return [(n, source, to) for n in near for to, source in own.overlaps(self.cores[n])]

    def into(self, cells: slice) -> list[tuple[int, slice, slice]]:
        """The pieces of windows that add up to a range of the axis."""
        return [(n, *at) for n, window in enumerate(self.windows) for at in window.overlaps(cells)]


@dataclass(frozen=True)
class Tiles:
    """A kernel is `kernel(windows, series, maps, *fields)`, each cut to one tile.

    `series` is (time, p), `maps` is (layer, y, x, q) and each field is (layer, time, y, x). The
    kernel sees one layer, without that axis. `windows` has one `Window` for each of the four axes.
    """

    cuts: tuple[Cut, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(cut.cores[-1].stop for cut in self.cuts)

    @property
    def keys(self) -> list[Key]:
        return list(product(*(range(len(cut.cores)) for cut in self.cuts)))

    def windows(self, key: Key) -> tuple[Window, ...]:
        return tuple(cut.windows[number] for cut, number in zip(self.cuts, key, strict=True))

    def blend(self, kernel: Kernel, series: Array, maps: Array, *fields: Any) -> Any:
        """The blended float32 results, chunked like the first field that is a dask array.

        If that is too large for memory, the work is done now and the result is read from scratch.
        """
        kernel, lazy = partial(_tapered, kernel), _first_lazy(fields)
        if lazy is None:
            out = np.zeros(self.shape, np.float32)
            results = self._run(kernel, series, maps, fields)
            for key, result in zip(self.keys, results, strict=True):
                for in_window, on_axes in self._runs(key):
                    out[on_axes] += result[in_window]
            return out
        if must_spill(lazy):
            return self._blend_in_scratch(kernel, series, maps, fields, lazy.chunks)

        import dask.array as da
        from dask import delayed

        by_key = dict(zip(self.keys, self._defer(kernel, series, maps, fields), strict=True))
        by_axis = [[cut.into(core) for core in cut.cores] for cut in self.cuts]
        cores = np.empty([len(cut.cores) for cut in self.cuts], dtype=object)
        for key, shape in zip(self.keys, product(*self._core_chunks), strict=True):
            pieces = _pieces(own[number] for own, number in zip(by_axis, key, strict=True))
            total = delayed(partial(_assemble, shape, pieces))(*(by_key[k] for k, *_ in pieces))
            cores[key] = da.from_delayed(total, shape, np.float32)
        return rechunk(da.block(cores.tolist()), lazy.chunks)

    def total(self, kernel: Kernel, series: Array, maps: Array, *fields: Any) -> Any:
        """The sum of the kernel's small results, in a fixed order."""
        lazy = _first_lazy(fields)
        if lazy is None or must_spill(lazy):
            return sum(self._run(kernel, series, maps, fields))
        from dask import delayed

        return delayed(sum)(self._defer(kernel, series, maps, fields)).compute()

    @property
    def _core_chunks(self) -> Chunks:
        return tuple(tuple(core.stop - core.start for core in cut.cores) for cut in self.cuts)

    def _runs(self, key: Key) -> Iterator[tuple[Region, ...]]:
        """The boxes that a tile is made of, as regions of the tile and of the field."""
        for run in product(*(window.runs for window in self.windows(key))):
            yield tuple(zip(*run, strict=True))

    def _run(
        self, kernel: Kernel, series: Array, maps: Array, fields: Sequence[Any]
    ) -> Iterator[Any]:
        """The kernel's result on each tile in turn. Dask arrays are first written to scratch."""
        ends = [
            [end for window in cut.windows for _, at in window.runs for end in (at.start, at.stop)]
            for cut in self.cuts
        ]
        sources = [f if isinstance(f, np.ndarray) else spill(f, ends) for f in fields]
        threads = None
        if (lazy := _first_lazy(fields)) is not None:
            values = math.prod(max(len(own.taper) for own in cut.windows) for cut in self.cuts)
            threads = local_threads(COPIES_OF_A_TILE * values * lazy.itemsize)

        def run(key: Key) -> Any:
            windows = self.windows(key)
            tiles = [np.empty(_shape(windows), source.dtype) for source in sources]
            for (tile, source), (in_window, on_axes) in product(
                zip(tiles, sources, strict=True), self._runs(key)
            ):
                tile[in_window] = source[on_axes]
            return _call(kernel, windows, series[windows[1].index], _cut(maps, windows), *tiles)

        return thread_map(run, self.keys, threads)

    def _blend_in_scratch(
        self, kernel: Kernel, series: Array, maps: Array, fields: Sequence[Any], chunks: Chunks
    ) -> Any:
        """Store the tiles' results end to end along each axis, and add them up when read."""
        starts = [[0, *accumulate(len(own.taper) for own in cut.windows)] for cut in self.cuts]
        by_axis = [
            {
                (low, high): [
                    (number, slice(first[number] + at.start, first[number] + at.stop), to)
                    for number, at, to in cut.into(slice(low, high))
                ]
                for low, high in pairwise(edges)
            }
            for cut, first, edges in zip(self.cuts, starts, edges_of(chunks), strict=True)
        ]
        mosaic = Mosaic(
            [[at.stop for own in axis.values() for _, at, _ in own] for axis in by_axis], np.float32
        )
        with mosaic.filling():
            for key, result in zip(self.keys, self._run(kernel, series, maps, fields), strict=True):
                region = tuple(slice(*own[n : n + 2]) for own, n in zip(starts, key, strict=True))
                mosaic[region] = result
        return from_regions(partial(_add_up, mosaic, by_axis), chunks, np.float32)

    def _defer(
        self, kernel: Kernel, series: Array, maps: Array, fields: Sequence[Any]
    ) -> list[Any]:
        """The promise of the kernel's result on each tile."""
        import dask.array as da
        from dask import delayed

        defer = partial(delayed, traverse=False)
        cores = [rechunk(da.asarray(field), self._core_chunks).to_delayed() for field in fields]
        # Tiles above one another in time share one copy of their maps.
        shared = {key: defer(_cut(maps, self.windows(key))) for key in self.keys if key[1] == 0}

        def run(key: Key) -> Any:
            windows = self.windows(key)
            pieces = _pieces(map(Cut.into_window, self.cuts, key))
            assemble = defer(partial(_assemble, _shape(windows), pieces))
            tiles = [assemble(*(field[other] for other, *_ in pieces)) for field in cores]
            call = partial(_call, kernel, windows, series[windows[1].index])
            return defer(call)(shared[key[0], 0, *key[2:]], *tiles)

        return list(map(run, self.keys))


def taper(windows: Sequence[Window]) -> Array:
    """A tile's share of the blend at each (time, y, x)."""
    _, time, y, x = (window.taper for window in windows)
    return time[:, None, None] * np.outer(y, x)


def _first_lazy(fields: Sequence[Any]) -> Any:
    return next((field for field in fields if not isinstance(field, np.ndarray)), None)


def _shape(windows: Sequence[Window]) -> tuple[int, ...]:
    return tuple(len(window.taper) for window in windows)


def _cut(maps: Array, windows: Sequence[Window]) -> Array:
    layer, _, y, x = windows
    return maps[layer.start][np.ix_(y.index, x.index)]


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


def _call(kernel: Kernel, windows: Any, series: Array, maps: Array, *tiles: Array) -> Any:
    with single_threaded_blas():
        return kernel(windows, series, maps, *(tile[0] for tile in tiles))


def _tapered(kernel: Kernel, windows: Sequence[Window], *operands: Array) -> Array:
    return (kernel(windows, *operands) * taper(windows))[None]
