"""Run a kernel on overlapping (time, y, x) tiles of a (layer, time, y, x) array.

The tiles depend on the shape alone, so threads and dask give the same answer. Their results are
blended with weights that sum to 1, which leaves no seam.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from xeof.blocks.kernels import Array, Kernel, even_ranges
from xeof.blocks.threads import single_threaded_blas, thread_map

Key = tuple[int, ...]
Region = tuple[slice, ...]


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

    def overlaps(self, window: int, core: int) -> Iterator[tuple[slice, slice]]:
        """The parts that a window and a core share, as slices of each."""
        own, cells = self.windows[window], self.cores[core]
        for start in (own.start - own.size, own.start, own.start + own.size):
            low, high = max(start, cells.start), min(start + len(own.taper), cells.stop)
            if low < high:
                yield slice(low - start, high - start), slice(low - cells.start, high - cells.start)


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
        """The blended float32 results, as a dask array if any field is one."""
        results = self._run(partial(_tapered, kernel), series, maps, fields)
        if not _lazy(fields):
            out = np.zeros(self.shape, np.float32)
            for key, result in zip(self.keys, results, strict=True):
                for core, in_window, in_core in self._pieces(key, of_window=True):
                    out[self._core(core)][in_core] += result[in_window]
            return out

        import dask.array as da
        from dask import delayed

        by_key = dict(zip(self.keys, results, strict=True))
        chunks = np.empty([len(cut.cores) for cut in self.cuts], dtype=object)
        for key in self.keys:
            shape = tuple(part.stop - part.start for part in self._core(key))
            others, inner, outer = zip(*self._pieces(key, of_window=False), strict=True)
            total = delayed(partial(_assemble, shape, inner, outer))(*map(by_key.get, others))
            chunks[key] = da.from_delayed(total, shape, np.float32)
        return da.block(chunks.tolist())

    def total(self, kernel: Kernel, series: Array, maps: Array, *fields: Any) -> Any:
        """The sum of the kernel's small results, in a fixed order."""
        results = self._run(kernel, series, maps, fields)
        if not _lazy(fields):
            return sum(results)
        from dask import delayed

        return delayed(sum)(list(results)).compute()

    def _core(self, key: Key) -> Region:
        return tuple(cut.cores[number] for cut, number in zip(self.cuts, key, strict=True))

    def _pieces(self, key: Key, of_window: bool) -> Iterator[tuple[Key, Region, Region]]:
        """What the window or the core `key` shares with its counterparts: where in each."""
        by_axis = []
        for cut, own in zip(self.cuts, key, strict=True):
            near = sorted({(own + step) % len(cut.cores) for step in (-1, 0, 1)})
            pairs = ((other, (own, other) if of_window else (other, own)) for other in near)
            by_axis.append([(other, *at) for other, pair in pairs for at in cut.overlaps(*pair)])
        for piece in product(*by_axis):
            other, in_window, in_core = zip(*piece, strict=True)
            yield other, in_window, in_core

    def _run(self, kernel: Kernel, series: Array, maps: Array, fields: Sequence[Any]) -> Any:
        """The kernel's result on each tile in turn, or the promise of it."""
        defer: Callable[[Any], Any]
        cores: list[Any]
        if _lazy(fields):
            import dask.array as da
            from dask import delayed

            defer = partial(delayed, traverse=False)
            chunks = tuple(tuple(c.stop - c.start for c in cut.cores) for cut in self.cuts)
            cores = [da.asarray(field).rechunk(chunks).to_delayed() for field in fields]
        else:
            defer = _at_once
            cores = [{key: field[self._core(key)] for key in self.keys} for field in fields]

        # Tiles above one another in time share one copy of their maps.
        shared = {}
        for key in self.keys:
            if key[1] == 0:
                layer, _, y, x = (window.index for window in self.windows(key))
                shared[key[0], key[2], key[3]] = defer(maps[layer[0]][np.ix_(y, x)])

        def run(key: Key) -> Any:
            windows = self.windows(key)
            others, inner, outer = zip(*self._pieces(key, of_window=True), strict=True)
            assemble = partial(_assemble, tuple(len(w.taper) for w in windows), outer, inner)
            tiles = [defer(assemble)(*(field[other] for other in others)) for field in cores]
            call = partial(_call, kernel, windows, series[windows[1].index])
            return defer(call)(shared[key[0], key[2], key[3]], *tiles)

        return map(run, self.keys) if _lazy(fields) else thread_map(run, self.keys)


def taper(windows: Sequence[Window]) -> Array:
    """A tile's share of the blend at each (time, y, x)."""
    _, time, y, x = (window.taper for window in windows)
    return time[:, None, None] * np.outer(y, x)


def _at_once(value: Any) -> Any:
    return value


def _lazy(fields: Sequence[Any]) -> bool:
    return not all(isinstance(field, np.ndarray) for field in fields)


def _assemble(
    shape: tuple[int, ...], sources: Sequence[Region], targets: Sequence[Region], *arrays: Array
) -> Array:
    out = np.zeros(shape, arrays[0].dtype)
    for array, source, target in zip(arrays, sources, targets, strict=True):
        out[target] += array[source]
    return out


def _call(kernel: Kernel, windows: Any, series: Array, maps: Array, *tiles: Array) -> Any:
    with single_threaded_blas():
        return kernel(windows, series, maps, *(tile[0] for tile in tiles))


def _tapered(kernel: Kernel, windows: Sequence[Window], *operands: Array) -> Array:
    return (kernel(windows, *operands) * taper(windows))[None]
