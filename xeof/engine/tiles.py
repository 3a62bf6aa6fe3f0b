"""Overlapping (time, y, x) tiles of a (layer, time, y, x) array, and their shares of a blend."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from xeof.engine.chunks import Chunks, Region
from xeof.engine.kernels import Array, Kernel, Operands, PerCell, PerSample, PerValue, even_ranges
from xeof.engine.threads import single_threaded_blas

Key = tuple[int, ...]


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
    def of(cls, size: int, longest: int, overlap: int = 0, periodic: bool = False) -> Cut:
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

    def joined(self, runs: Sequence[slice]) -> Cut:
        """One core and one window, with no taper, for each run of these."""
        cores, windows = [], []
        for run in runs:
            first, last = self.windows[run.start], self.windows[run.stop - 1]
            cores.append(slice(self.cores[run.start].start, self.cores[run.stop - 1].stop))
            flat = np.ones(last.start + len(last.taper) - first.start, np.float32)
            windows.append(Window(first.start, flat, first.size))
        return Cut(cores, windows)

    def into(self, cells: slice) -> list[tuple[int, slice, slice]]:
        """The pieces of windows that add up to a range of the axis."""
        return [(n, *at) for n, window in enumerate(self.windows) for at in window.overlaps(cells)]


@dataclass(frozen=True)
class Tiles:
    """They depend on the shape alone, so threads and dask give the same answer."""

    cuts: tuple[Cut, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(cut.cores[-1].stop for cut in self.cuts)

    @property
    def keys(self) -> list[Key]:
        return list(product(*(range(len(cut.cores)) for cut in self.cuts)))

    def windows(self, key: Key) -> tuple[Window, ...]:
        return tuple(cut.windows[number] for cut, number in zip(self.cuts, key, strict=True))

    @property
    def core_chunks(self) -> Chunks:
        return tuple(tuple(core.stop - core.start for core in cut.cores) for cut in self.cuts)

    @property
    def window_chunks(self) -> Chunks:
        """Those of the windows laid end to end."""
        return tuple(tuple(len(window.taper) for window in cut.windows) for cut in self.cuts)

    def runs(self, key: Key) -> Iterator[tuple[Region, ...]]:
        """The boxes that a tile is made of, as regions of the tile and of the field."""
        for run in product(*(window.runs for window in self.windows(key))):
            yield tuple(zip(*run, strict=True))


def taper(windows: Sequence[Window]) -> Array:
    """A tile's share of the blend at each (time, y, x)."""
    _, time, y, x = (window.taper for window in windows)
    return time[:, None, None] * np.outer(y, x)


def run_tile(kernel: Kernel, windows: Sequence[Window], operands: Operands, /, **own: Array) -> Any:
    """The kernel's result, given the tile's `own` part of each map and field."""
    for name, operand in operands.items():
        if type(operand) not in (PerCell, PerValue):
            own[name] = operand.values[windows[1].index] if type(operand) is PerSample else operand
    with single_threaded_blas():
        return kernel(windows, **own)
