"""The observations that are hidden from a fit, so that it can be scored on them.

All draws follow the order of sorted labels, so they do not depend on how the field is stored.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from xeof.engine import Array

CLOUD_SHARE = 0.12
RANDOM_SHARE = 0.05
FEWEST_POINTS = 30
STILL_SHOWN = 0.08


class Holdout(ABC):
    """A way to choose them."""

    least_values = 0
    """How many values the sample of cells must have, if the field does."""

    @abstractmethod
    def draw(
        self, seen: Array, cells: Array, site: Array, count: int, rng: Generator
    ) -> list[Array]:
        """Up to `count` masks like `seen`, which has the field's columns `cells`, at `site`."""

    def points(self, n_cells: int) -> Array:
        """How many values of each cell must be held out."""
        return np.zeros(n_cells, np.intp)


@dataclass(frozen=True)
class RandomPoints(Holdout):
    """A share of the observations at random, but never the last one of a cell."""

    share: float = RANDOM_SHARE

    def draw(
        self, seen: Array, cells: Array, site: Array, count: int, rng: Generator
    ) -> list[Array]:
        sites, column = np.unique(site, return_inverse=True)
        draw = rng.random((len(seen), len(sites)), dtype=np.float32)[:, column]
        draw[~seen] = -1
        spare = seen & (draw < draw.max(axis=0))
        draws = draw[spare]
        if not draws.size:
            return [spare]
        wanted = max(self.share * seen.sum(), min(FEWEST_POINTS, 0.1 * seen.sum()))
        last = min(int(wanted), draws.size - 1)
        return [spare & (draw <= np.partition(draws, last)[last])]


@dataclass(frozen=True, eq=False)
class GivenPoints(Holdout):
    """The user's own, at these places of the field's matrix."""

    rows: Array
    columns: Array

    def draw(
        self, seen: Array, cells: Array, site: Array, count: int, rng: Generator
    ) -> list[Array]:
        position = np.full(max(cells.max(), self.columns.max(initial=0)) + 1, len(cells))
        position[cells] = np.arange(len(cells))
        held = np.zeros((len(seen), len(cells) + 1), dtype=bool)
        held[self.rows, position[self.columns]] = True
        held = held[:, :-1] & seen
        return [held & (seen & ~held).any(axis=0)]

    def points(self, n_cells: int) -> Array:
        return np.bincount(self.columns, minlength=n_cells)


class Clouds(Holdout):
    """The gaps of some images, laid over others.

    Single pixels are easy to guess from their neighbours, and would favour too many modes. The
    holdouts take turns through the images. Random points stand in where the gaps are too few.

    Two swaths may hide all of an image between them, which is far harder than any real gap. So an
    image is passed over unless it still shows `STILL_SHOWN` of what its donor does.
    """

    def draw(
        self, seen: Array, cells: Array, site: Array, count: int, rng: Generator
    ) -> list[Array]:
        n_samples, shown = len(seen), seen.sum(axis=1)
        wanted = CLOUD_SHARE * shown.sum()
        queue = rng.permutation(n_samples)
        holdouts = []
        for _ in range(count):
            donors = (queue + rng.integers(1, n_samples, n_samples)) % n_samples
            hidden = seen[queue] & ~seen[donors]
            hidden[shown[queue] - hidden.sum(axis=1) < STILL_SHOWN * shown[donors]] = False
            used = int(np.searchsorted(np.cumsum(hidden.sum(axis=1)), wanted)) + 1
            held = np.zeros_like(seen)
            held[queue[:used]] = hidden[:used]
            queue = np.roll(queue, -used)
            held &= (seen & ~held).any(axis=0)
            if held.sum() < max(wanted / 10, FEWEST_POINTS):
                held |= RandomPoints().draw(seen & ~held, cells, site, 1, rng)[0]
            holdouts.append(held)
        return holdouts


def need_some(held: Array) -> Array:
    """`held`, unless it leaves nothing to score on."""
    if not held.any():
        raise ValueError(
            "validation holds out no observed value, or only every observation of a cell. It must "
            "be True at some observed values, or else use validation='clouds'."
        )
    return held


def clouds_over_all(seen: Array, site: Array, rows: Array, rng: Generator) -> Array:
    """A holdout for each of the images `rows`, from the gaps of another."""
    donors = (rows + rng.integers(1, len(seen), len(rows))) % len(seen)
    held = seen[rows] & ~seen[donors]
    if held.sum() < FEWEST_POINTS:
        sites, column = np.unique(site, return_inverse=True)
        held |= seen[rows] & (rng.random((len(rows), len(sites))) < CLOUD_SHARE)[:, column]
    return held


def runs(size: int, at_end: bool, rng: Generator) -> Array:
    """Which of `size` images to hide whole: a fifth of them in one run, and some single ones.

    A run at the end of the record stands for a later period.
    """
    hidden = np.zeros(size, dtype=bool)
    hidden[rng.choice(size, size // 10, replace=False)] = True
    length = max(1, size // 5)
    start = size - length if at_end else rng.integers(max(1, size - 2 * length))
    hidden[start : start + length] = True
    return hidden
