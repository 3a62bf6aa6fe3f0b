"""Set up the permutation test and the bootstrap for the observed anomalies of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell, thread_map
from xeof.fields.baseline import Terms
from xeof.filling.holdout import sample_cells
from xeof.linalg.masked import split_gaps
from xeof.linalg.svd import pca
from xeof.significance.bootstrap import Resampled, resample
from xeof.significance.refit import Refit, exact
from xeof.significance.surrogates import Surrogates, less_baseline

TAIL_MODES = 30
"""A complete field is resampled in the space of the tested modes and this many more."""


@dataclass(frozen=True)
class Record:
    """The samples that have observations, and how to refit them."""

    anomalies: Blocks
    area: Array
    steps: Array
    terms: Terms
    refit: Refit
    rows: Array
    """Which of the fit's rows these are."""
    squares: Array
    """The weighted sum of squares of each."""

    @classmethod
    def of(
        cls, anomalies: Blocks, area: Array, steps: Array, terms: Terms, refit: Refit
    ) -> "Record":
        """Drop the empty samples. If no gaps are left, every method is `pca`."""
        count, squares = anomalies.map(_by_row, PerCell(area)).sums
        rows = np.flatnonzero(count)
        if len(rows) < len(count):
            anomalies = replace(anomalies.then(_rows, rows), n_samples=len(rows))
            steps = np.add.reduceat(steps[: rows[-1]], rows[:-1])
        refit = exact if count[rows].min() == len(area) else refit
        return cls(anomalies, area, steps, terms.at(rows), refit, rows, squares[rows])

    def sampled(
        self, count: int, variable: Array, site: Array, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """The anomalies, of order 1, and the areas of about `count` evenly spread cells."""
        each = -(-count // (variable.max() + 1))
        cells = sample_cells(self.area > 0, variable, site, each, rng)
        values, area, own = self.anomalies.take(cells), self.area[cells], variable[cells]
        area = area * np.bincount(variable, self.area)[own] / np.bincount(own, area)[own]
        size = np.sqrt(self.squares.mean() / self.area.sum())
        return (values / size).astype(np.float32), area / area.mean()

    def null(
        self,
        values: Array,
        area: Array,
        n: int,
        count: int,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> tuple[Array, Array]:
        """The shares of variance of the first `n` modes of `values`, and of `count` surrogates."""

        def shares(anomalies: Array) -> Array:
            spectrum = self.refit(anomalies, area, self.steps, n)
            tick()
            return spectrum.variance / spectrum.total

        observed = less_baseline(values, self.terms, self.terms.design())
        if not count:
            return shares(observed), np.empty((0, n))
        surrogates = Surrogates.of(observed, self.steps, self.terms, rng)
        null = thread_map(lambda own: shares(surrogates.draw(own)), rng.spawn(count))
        return shares(observed), np.array(list(null))

    def bootstrap(
        self, values: Array, area: Array, pcs: Array, draws: Array, tick: Callable[[], object]
    ) -> Resampled:
        """Refit draws of rows: of the sampled cells if there are gaps, and else of all cells."""
        left_out = np.zeros(len(values))
        if self.refit is exact:
            divisor = len(values) - 1
            n = min(pcs.shape[1] + TAIL_MODES, divisor, int(np.count_nonzero(self.area)))
            modes = pca(self.anomalies, self.area, n, divisor)
            values, area = modes.pcs * np.sqrt(modes.variance), np.ones(n)
            left_out = np.maximum(self.squares - (values**2).sum(axis=1), 0)
        return resample(self.refit, values, area, self.steps, left_out, pcs, list(draws), tick)


def _by_row(tile: Array, area: Array) -> Partial:
    values, seen = split_gaps(tile)
    return Partial((seen.sum(axis=1), values**2 @ area))


def _rows(tile: Array, rows: Array) -> Array:
    return tile[rows]
