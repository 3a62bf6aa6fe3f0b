"""Set up the sign-flip test and the bootstrap for the observed anomalies of a fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell, thread_map
from xeof.fields.baseline import Design
from xeof.fields.sampling import sample_areas, sample_cells
from xeof.linalg.masked import pair_products, split_gaps, triangle
from xeof.linalg.svd import leading_modes
from xeof.significance.bootstrap import Resampled, resample
from xeof.significance.spectrum import Refit, exact
from xeof.significance.surrogates import Surrogates, less_baseline

TAIL_MODES = 30
"""A complete field is resampled in the space of the tested modes and this many more."""


@dataclass(frozen=True)
class Observed:
    """The samples that have observations, and how to refit them."""

    anomalies: Blocks
    area: Array
    steps: Array
    design: Design
    refit: Refit
    rows: Array
    """Which of the fit's rows these are."""
    squares: Array
    """The weighted sum of squares of each."""

    @classmethod
    def of(
        cls, anomalies: Blocks, area: Array, steps: Array, design: Design, refit: Refit
    ) -> Observed:
        """Drop the empty samples. If no gaps are left, every method is `pca`."""
        count, squares = anomalies.map(_by_row, area=PerCell(area)).sums
        rows = np.flatnonzero(count)
        if len(rows) < len(count):
            anomalies = replace(anomalies.then(_rows, rows=rows), n_samples=len(rows))
            steps = np.add.reduceat(steps[: rows[-1]], rows[:-1])
        refit = exact if count[rows].min() == len(area) else refit
        return cls(anomalies, area, steps, design.at(rows), refit, rows, squares[rows])

    def sampled(
        self, count: int, variable: Array, site: Array, rng: np.random.Generator
    ) -> tuple[Array, Array, Design]:
        """The anomalies, of order 1, areas and terms of about `count` evenly spread cells."""
        each = -(-count // (variable.max() + 1))
        cells = sample_cells(self.area > 0, variable, site, each, rng)
        values, area = self.anomalies.take(cells), sample_areas(self.area, variable, cells)
        size = np.sqrt(self.squares.mean() / self.area.sum())
        return (values / size).astype(np.float32), area / area.mean(), self.design.of_cells(cells)

    def null(
        self,
        values: Array,
        area: Array,
        design: Design,
        n: int,
        count: int,
        rng: np.random.Generator,
        tick: Callable[[], object],
    ) -> tuple[Array, Array]:
        """The shares of variance of the first `n` modes of `values`, and of `count` surrogates."""

        def shares(anomalies: Array, area: Array) -> Array:
            spectrum = self.refit(anomalies, area, self.steps, n)
            tick()
            return spectrum.variance / spectrum.total

        observed = less_baseline(values, design)
        if not count:
            return shares(observed, area), np.empty((0, n))
        # Cells that lose the same terms share their waves, and stay side by side in a surrogate.
        sets = [(design.choice == number, terms) for number, terms in enumerate(design.terms)]
        makers = [Surrogates.of(observed[:, own], self.steps, terms, rng) for own, terms in sets]
        by_set = area[np.argsort(design.choice, kind="stable")]

        def surrogate(rng: np.random.Generator) -> Array:
            return shares(np.hstack([maker.draw(rng) for maker in makers]), by_set)

        null = thread_map(surrogate, rng.spawn(count))
        return shares(observed, area), np.array(list(null))

    def bootstrap(
        self, values: Array, area: Array, pcs: Array, draws: Array, tick: Callable[[], object]
    ) -> Resampled:
        """Refit draws of rows: of the sampled cells if there are gaps, and else of all cells."""
        left_out = np.zeros(len(values))
        if self.refit is exact:
            divisor = len(values) - 1
            n = min(pcs.shape[1] + TAIL_MODES, divisor, int(np.count_nonzero(self.area)))
            modes = leading_modes(self.anomalies, self.area, n, divisor)
            values, area = modes.pcs * np.sqrt(modes.variance), np.ones(n)
            left_out = np.maximum(self.squares - (values**2).sum(axis=1), 0)
        return resample(self.refit, values, area, self.steps, left_out, pcs, list(draws), tick)


def _by_row(block: Array, area: Array) -> Partial:
    values, seen = split_gaps(block)
    return Partial((seen.sum(axis=1), values**2 @ area))


def _rows(block: Array, rows: Array) -> Array:
    return block[rows]


def explained_at_observed(anomalies: Blocks, area: Array, patterns: Array, pcs: Array) -> Array:
    """The share of the weighted sum of squares of the observed anomalies that each mode removes.

    Modes are subtracted in turn, so the shares add up to that of the whole reconstruction.
    """
    pcs = np.nan_to_num(pcs.astype(np.float64))
    total, products, packed = anomalies.map(
        _squares,
        pcs=pcs,
        pairs=pair_products(pcs.T),
        patterns=PerCell(patterns),
        area=PerCell(area),
    ).sums
    first, second = triangle(pcs.shape[1])
    return (2 * products - np.bincount(second, packed * (2 - (first == second)))) / total


def _squares(block: Array, pcs: Array, pairs: Array, patterns: Array, area: Array) -> Partial:
    values, seen = split_gaps(block)
    return Partial(
        (
            np.einsum("ts,ts->s", values, values) @ area,
            (pcs.T @ values * patterns.T) @ area,
            (pairs @ seen * pair_products(patterns.T)) @ area,
        )
    )
