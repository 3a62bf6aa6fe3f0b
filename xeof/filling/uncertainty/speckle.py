"""Smooth a drawn field inside its gaps, until it is no rougher than the observations.

A fill may be rough itself: each cell's loadings are fitted to that cell's own times, so neighbours
err differently. No added noise can undo that.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array


@dataclass(frozen=True)
class Speckle:
    sweeps: int = 24
    momentum: float = 0.6
    rate: float = 0.07
    """The sweeps are stable below (1 + `momentum`) / 8."""
    pooled: float = 3
    """The tile's bends count as this many of those at any one cell."""
    margin: float = 1.25
    """Gaps may lie where a field is rougher, so their squared bends may be this much larger."""
    fewest: int = 100
    """Fewer observed bends do not say how rough a tile is."""

    def removal(self, values: Array, error: Array, axes: Sequence[int]) -> Array:
        """What to add to the (time, y, x) `values`, whose standard `error` is 0 where observed.

        It is gradient descent on the squared bends, or second differences, along `axes`. It stops
        where those that touch a gap are as large as the same cells show when observed. A value
        whose error is small beside them hardly moves. Cost: 30 operations a sweep and value.
        """
        known, (change, move) = values == values, np.zeros((2, *values.shape), np.float32)
        drawn, values = known & (error > 0), np.where(known, values, 0).astype(np.float32)
        lines = [_Triples(axis, known, drawn) for axis in axes]
        lines = [line for line in lines if line.n_clear.sum() >= self.fewest]
        variance, last = drawn * error**2, np.inf
        for _ in range(self.sweeps if lines else 0):
            descent, usual, excess = np.zeros_like(change), np.zeros_like(change[0]), 0.0
            for line in lines:
                bends = line.bends(values + change)
                size, more = line.compared(bends**2, self.pooled, self.margin)
                for own, weight in zip(line.slices, (-1, 2, -1), strict=True):
                    descent[own] += weight * bends
                # White noise has bends of six times its variance.
                usual[line.slices[1][1:]] += size / (6 * len(lines))
                excess += more
            if excess <= 0:
                return change - move * np.float32(excess / (excess - last))
            share = variance / (variance + usual + np.float32(1e-20))
            move, last = self.momentum * move + self.rate / len(lines) * share * descent, excess
            change += move
        return change


class _Triples:
    """The runs of three cells along one axis. Those that are `clear` are all observed."""

    def __init__(self, axis: int, known: Array, drawn: Array) -> None:
        self.slices = [(slice(None),) * axis + (own,) for own in np.s_[:-2, 1:-1, 2:]]
        self.whole, self.clear = (
            np.logical_and.reduce([flags[own] for own in self.slices]).astype(np.float32)
            for flags in (known, known & ~drawn)
        )
        self.count, self.n_clear = self.whole.sum(axis=0), self.clear.sum(axis=0)

    def bends(self, values: Array) -> Array:
        """Less their mean in time, such as a coast's."""
        before, middle, after = (values[own] for own in self.slices)
        bends = (before - 2 * middle + after) * self.whole
        return bends - bends.sum(axis=0) / np.maximum(self.count, 1) * self.whole

    def compared(self, squares: Array, pooled: float, margin: float) -> tuple[Array, float]:
        """Each cell's mean of the clear `squares`, and how far the others exceed those in all."""
        clear = (squares * self.clear).sum(axis=0)
        usual = clear.sum() / self.n_clear.sum() + 1e-20
        size = (clear + pooled * usual) / (self.n_clear + pooled)
        excess = squares.sum(axis=0) - clear - margin * size * (self.count - self.n_clear)
        # A few rough cells must not hide the speckle of all the others.
        return size, float((excess / (size + usual)).sum(dtype=float))
