"""The pairwise covariance of a gappy matrix, known by its products and built in square tiles."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from xeof.engine import Array, thread_map
from xeof.engine.kernels import even_ranges

TILE_CELLS = (256, 1024)
"""Wide tiles multiply fastest, but a small matrix needs enough rows of them for the threads."""
HELD_ENTRIES = 2**28
"""Tiles are kept until they hold this many float32 entries, and the rest are built at each use."""
EXACT_BITS = 24
"""Sums of whole numbers are exact in float32 up to this many bits."""
WORTH_SKIPPING = 0.75
"""Picking out the samples that two tiles share pays if they are a smaller share than this."""


class Overlaps:
    """N_jk, the number of samples in which both of two cells are seen, for the tiles j <= k."""

    def __init__(self, seen: Array, keep: bool) -> None:
        """`seen` is (cell, sample), in float32. `keep` stores counts for the next covariance."""
        width = int(np.clip(len(seen) // 8, *TILE_CELLS))
        self.ranges = even_ranges(len(seen), -(-len(seen) // width))
        self._seen, self._keep = seen, keep
        self._most = int(seen.sum(axis=1, dtype=np.float64).max())
        self._any_seen = [seen[cells].any(axis=0) for cells in self.ranges]
        self._held: dict[int, list[Array]] = {}

    def products(self, own: Array, matrix: Array, row: int) -> Iterator[Array]:
        """`own @ matrix[cells].T` along one row of tiles, for arrays that are 0 in the gaps."""
        for cells, any_seen in zip(self.ranges[row:], self._any_seen[row:], strict=True):
            shared = np.flatnonzero(any_seen & self._any_seen[row])
            if len(shared) < WORTH_SKIPPING * own.shape[1]:
                yield own.take(shared, axis=1) @ matrix[cells].take(shared, axis=1).T
            else:
                yield own @ matrix[cells].T

    def strip(self, row: int) -> Iterable[Array]:
        """One row of tiles. Cells that never meet get 1, since their sum of products is 0."""
        if row in self._held:
            return self._held[row]
        if not (self._keep and self.fits(row, HELD_ENTRIES)):
            return self._count(row)
        self._held[row] = list(self._count(row))
        return self._held[row]

    def fits(self, row: int, entries: int) -> bool:
        """Whether the upper triangle has at most `entries`, down to this row of tiles."""
        stop = self.ranges[row].stop
        return stop * (len(self._seen) - stop / 2) <= entries

    def _count(self, row: int) -> Iterator[Array]:
        """Counts need few bits, so one float carries those of several cells, side by side."""
        own, bits = self._seen[self.ranges[row]], max(1, self._most.bit_length())
        height = -(-len(own) // max(1, EXACT_BITS // bits))
        lanes = [slice(start, start + height) for start in range(0, len(own), height)]
        packed = np.zeros_like(own[:height])
        for number, lane in enumerate(lanes):
            packed[: len(own[lane])] += own[lane] * 2.0 ** (bits * number)
        for product in self.products(packed, self._seen, row):
            sums = product.astype(np.int32)
            counts = np.empty((len(own), sums.shape[1]), np.min_scalar_type(self._most))
            for lane in lanes:
                counts[lane] = (sums & (2**bits - 1))[: len(counts[lane])]
                sums >>= bits
            yield np.maximum(counts, np.ones_like(counts[0]), out=counts)


class PairwiseCovariance:
    """C_jk = sum_t Z_jt Z_kt / N_jk, for anomalies Z (cell, sample) that are 0 in the gaps.

    With S cells and T samples, building the upper triangle costs S^2 T / 2 multiply-adds and
    about half as much again for the counts. A product with b vectors costs S^2 b more.
    """

    def __init__(
        self, values: Array, overlaps: Overlaps, dtype: type, tick: Callable[[], object]
    ) -> None:
        # Scaled, so that squares stay within the range of float32 in any units.
        self._size = max(values.max(), -values.min()) or 1.0
        self._values = np.divide(values, self._size, out=np.empty(values.shape, dtype))
        self._overlaps, self._ranges, self._tick = overlaps, overlaps.ranges, tick
        self._entries = HELD_ENTRIES * 4 // self._values.itemsize
        self._held: dict[int, list[Array]] = {}

    @property
    def is_held(self) -> bool:
        """Whether products after the first find every tile in memory."""
        return self._overlaps.fits(-1, self._entries)

    def whole(self) -> Array:
        """The cells x cells matrix."""
        matrix = np.empty((len(self._values),) * 2)

        def write(row: int) -> None:
            for cells, tile in zip(self._ranges[row:], self._strip(row), strict=True):
                matrix[self._ranges[row], cells] = tile
                matrix[cells, self._ranges[row]] = tile.T

        list(thread_map(write, range(len(self._ranges))))
        self._tick()
        return matrix * self._size**2

    def times(self, vectors: Array) -> Array:
        """C @ vectors, summed in float64 and in a fixed order."""
        width = vectors.shape[1]
        # BLAS works on eight columns at once, and is slower on a ragged five to seven.
        padding = -width % 8 if width % 8 > 4 else 0
        vectors = np.pad(vectors.astype(self._values.dtype, order="C"), ((0, 0), (0, padding)))
        product = np.zeros(vectors.shape)
        strips = thread_map(lambda row: self._strip_times(row, vectors), range(len(self._ranges)))
        for cells, (across, down) in zip(self._ranges, strips, strict=True):
            product[cells] += across
            product[cells.stop :] += down[cells.stop :]
        self._tick()
        return product[:, :width] * self._size**2

    def _strip_times(self, row: int, vectors: Array) -> tuple[Array, Array]:
        """What one row of tiles adds to its own cells, and its mirror image to the later ones."""
        own = vectors[self._ranges[row]]
        across, down = np.zeros(own.shape), np.empty_like(vectors)
        for cells, tile in zip(self._ranges[row:], self._strip(row), strict=True):
            across += tile @ vectors[cells]
            if cells != self._ranges[row]:
                np.matmul(tile.T, own, out=down[cells])
        return across, down

    def _strip(self, row: int) -> Iterable[Array]:
        if row in self._held:
            return self._held[row]
        own, start = self._values[self._ranges[row]], self._ranges[row].start
        sums, counts = self._overlaps.products(own, self._values, row), self._overlaps.strip(row)
        pairs = zip(sums, counts, strict=True)
        if not self._overlaps.fits(row, self._entries):
            return (np.divide(tile, count, out=tile) for tile, count in pairs)
        # One large allocation gets huge pages, which take far fewer faults to fill.
        store = np.empty(len(own) * (len(self._values) - start), own.dtype)
        places = np.split(
            store, [len(own) * (cells.stop - start) for cells in self._ranges[row:-1]]
        )
        self._held[row] = [
            np.divide(tile, count, out=place.reshape(tile.shape))
            for (tile, count), place in zip(pairs, places, strict=True)
        ]
        return self._held[row]
