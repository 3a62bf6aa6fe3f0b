"""Gaps that are harder than clouds, and holdouts that resemble them."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from xeof.engine import Array

LONG = 4
"""A run of gaps is long if it has this many times the length of an ordinary one."""
NEARLY_EMPTY, SCARCE = 0.03, 1 / 3
"""An image or a cell with under these shares of the typical one's observations is hard to fill."""
FEW = 16
"""Scarce cells with fewer observations are rehearsed apart, or a coast would outnumber them."""
LEAST_SHARE = 0.02
"""Long runs that hold under this share of the gaps are the tail of ordinary clouds."""
MOST_HIDDEN, THINNED_SHARE, FEWEST_THINNED = 0.5, 0.08, 8


@dataclass(frozen=True)
class HardGaps:
    """Which gaps of a (row, cell) matrix lie in long runs or empty images, or at scarce cells."""

    seen: Array
    long: Array
    scarce: Array
    """(2, cell): those with under `FEW` observations, and the others."""

    @classmethod
    def of(cls, seen: Array) -> HardGaps:
        count, per_row = seen.sum(axis=0), seen.sum(axis=1)
        scarce = count < SCARCE * np.median(count)
        gaps = ~seen & ~scarce
        lengths = _run_lengths(gaps)
        long = lengths >= LONG * _ordinary_run(gaps, lengths, gaps[:, ~scarce].mean())
        long &= long.sum() > LEAST_SHARE * gaps.sum()
        empty = per_row < NEARLY_EMPTY * (per_row @ per_row.astype(float)) / per_row.sum()
        return cls(seen, long | (gaps & empty[:, None]), scarce & [count < FEW, count >= FEW])

    def widened(self, forward: bool, rng: Generator) -> Array:
        """The observations that the long gaps would cover if each were half as long again.

        They lie as deep in a gap as the real ones do, and a gap that recurs still recurs. Those of
        a cell that is mostly dark grow less, so that it keeps half its other times.
        """
        order = slice(None, None, 1 if forward else -1)
        long, row = self.long[order], np.arange(len(self.seen), dtype=np.int32)[:, None]
        dark = long.mean(axis=0, dtype=np.float32)
        rate = (1 - dark) / np.maximum(dark, 1 - dark) / 2
        growth = np.ceil(_run_lengths(long).astype(np.float32) * rate - 1e-3).astype(np.int32)
        reach = np.maximum.accumulate(np.where(long, row + growth, -1))
        held = self.seen & (row <= reach)[order]
        if (share := held.sum() / self.seen.sum()) > MOST_HIDDEN:
            held &= rng.random((len(held), 1)) < MOST_HIDDEN / 2 / share
        return held & (self.seen & ~held).any(axis=0)

    def thinned(self, like: Array, site: Array, rng: Generator) -> Array:
        """What some well-seen cells would lose if they had the gaps of the cells `like`."""
        held, donors = np.zeros_like(self.seen), np.flatnonzero(like)
        if not donors.size:
            return held
        sites, column = np.unique(site, return_inverse=True)
        share = np.clip(FEWEST_THINNED / len(sites), THINNED_SHARE, 0.2)
        luck, choice = rng.random((2, len(sites)))[:, column]
        donors = donors[np.argsort(site[donors], kind="stable")]
        for cell in np.flatnonzero((luck < share) & ~self.scarce.any(axis=0)):
            given = np.flatnonzero(self.seen[:, donors[int(choice[cell] * len(donors))]])
            own = np.flatnonzero(self.seen[:, cell])
            # The next observation stands in for one that the cell itself lacks.
            held[own, cell] = True
            held[own[np.searchsorted(own, given).clip(max=len(own) - 1)], cell] = False
        return held


def one_side(places: Array, n_rows: int, rng: Generator) -> Array:
    """(row, cell): 30% to 95% of each image, from one side. `places` are (cell, 2), from 0 to 1."""
    sides = np.vstack([places.T, 1 - places.T])
    sides = sides[np.ptp(sides, axis=1) > 0] if np.ptp(places, axis=0).any() else sides
    return sides[rng.integers(len(sides), size=n_rows)] < rng.uniform(0.3, 0.95, (n_rows, 1))


def _ordinary_run(gaps: Array, lengths: Array, share: float) -> float:
    """The median length of the runs, unless that is far more than gaps at random times would give.

    Rehearsed clouds fall at random times, and so say nothing of outages that all last long.
    """
    starts = gaps & np.diff(gaps, axis=0, prepend=False)
    median = float(np.median(lengths[starts])) if starts.any() else 1
    by_chance = round(np.log(0.5) / np.log(np.clip(share, 0.5, 0.999)))
    return median if median <= 2 * by_chance else by_chance


def _run_lengths(flags: Array) -> Array:
    """The length of the run along axis 0 that each True lies in, and 0 at each False."""
    # Column after column, with a False between them, so that all the runs are those of one line.
    line = np.zeros((flags.shape[1], len(flags) + 1), bool)
    line[:, 1:] = flags.T
    starts = np.flatnonzero(np.diff(line.ravel(), prepend=True))
    lengths = np.diff(starts, append=line.size)
    own = lengths.astype(np.int32)
    own[::2] = 0
    return np.repeat(own, lengths).reshape(line.shape)[:, 1:].T
