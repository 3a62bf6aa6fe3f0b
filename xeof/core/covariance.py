"""The pairwise covariance of a gappy matrix, known by its products and built in square tiles."""

from collections.abc import Callable

import numpy as np

from xeof.blocks import Array, thread_map
from xeof.blocks.kernels import even_ranges

TILE_CELLS = 512
HELD_ENTRIES = 2**28
"""Tiles are kept until they hold this many float32 entries, and the rest are built at each use."""


class Overlaps:
    """N_jk, the number of samples in which both of two cells are seen, for the tiles j <= k."""

    def __init__(self, seen: Array, keep: bool) -> None:
        """`seen` is (cell, sample). `keep` stores the counts for the next covariance."""
        self.seen = seen.astype(np.float32, copy=False)
        self.ranges = even_ranges(len(seen), -(-len(seen) // TILE_CELLS))
        self._keep = keep
        self._held: dict[tuple[int, int], Array] = {}

    def tile(self, row: int, column: int) -> Array:
        """The counts, with 1 for cells that never meet, whose sum of products is 0 anyway."""
        counts = self._held.get((row, column))
        if counts is None:
            counts = self.seen[self.ranges[row]] @ self.seen[self.ranges[column]].T
            np.maximum(counts, 1, out=counts)
            if self._keep and self.fits(row, HELD_ENTRIES):
                self._held[row, column] = counts.astype(np.min_scalar_type(self.seen.shape[1]))
        return counts

    def fits(self, row: int, entries: int) -> bool:
        """Whether the upper triangle has at most `entries`, down to this row of tiles."""
        stop = self.ranges[row].stop
        return stop * (len(self.seen) - stop / 2) <= entries


class Covariance:
    """C_jk = sum_t Z_jt Z_kt / N_jk, for anomalies Z (cell, sample) that are 0 in the gaps.

    With S cells and T samples, building the upper triangle costs S^2 T multiply-adds, half of
    them for the counts, and a product with b vectors costs S^2 b more.
    """

    def __init__(
        self, values: Array, overlaps: Overlaps, dtype: type, tick: Callable[[], object]
    ) -> None:
        # Scaled, so that squares stay within the range of float32 in any units.
        self._size = max(values.max(), -values.min()) or 1.0
        self._values = np.divide(values, self._size, out=np.empty(values.shape, dtype))
        self._overlaps, self._ranges, self._tick = overlaps, overlaps.ranges, tick
        self._entries = HELD_ENTRIES * 4 // self._values.itemsize
        self._held: dict[tuple[int, int], Array] = {}

    def whole(self) -> Array:
        """The cells x cells matrix."""
        matrix = np.empty((len(self._values),) * 2)

        def write(row: int) -> None:
            for column in range(row, len(self._ranges)):
                tile = self._tile(row, column)
                matrix[self._ranges[row], self._ranges[column]] = tile
                matrix[self._ranges[column], self._ranges[row]] = tile.T

        list(thread_map(write, range(len(self._ranges))))
        self._tick()
        return matrix * self._size**2

    def times(self, vectors: Array) -> Array:
        """C @ vectors, summed in float64 and in a fixed order."""
        vectors = np.ascontiguousarray(vectors, self._values.dtype)
        product = np.zeros(vectors.shape)
        strips = thread_map(lambda row: self._strip(row, vectors), range(len(self._ranges)))
        for cells, (across, down) in zip(self._ranges, strips, strict=True):
            product[cells] += across
            product[cells.stop :] += down[cells.stop :]
        self._tick()
        return product * self._size**2

    def _strip(self, row: int, vectors: Array) -> tuple[Array, Array]:
        """What one row of tiles adds to its own cells, and its mirror image to the later ones."""
        own = vectors[self._ranges[row]]
        across, down = np.zeros(own.shape), np.empty_like(vectors)
        for column, cells in enumerate(self._ranges[row:], row):
            tile = self._tile(row, column)
            across += tile @ vectors[cells]
            np.matmul(tile.T, own, out=down[cells])
        return across, down

    def _tile(self, row: int, column: int) -> Array:
        tile = self._held.get((row, column))
        if tile is None:
            tile = self._values[self._ranges[row]] @ self._values[self._ranges[column]].T
            tile /= self._overlaps.tile(row, column)
            if self._overlaps.fits(row, self._entries):
                self._held[row, column] = tile
        return tile
