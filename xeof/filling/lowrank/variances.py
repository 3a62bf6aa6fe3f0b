"""The variances that the EOFs would have if the field had no gaps.

A fill is a best estimate, so it varies less than the truth: it has no noise, and its weak modes
are shrunk. On a sample of the cells the gaps are drawn instead, and each draw is analysed as the
fill is. The ratios of their eigenvalues to the fill's, on those cells, then serve for all cells.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xeof.engine import Array, Blocks, thread_map
from xeof.fields.anomalies import Anomalies, filtered
from xeof.fields.loading import Field
from xeof.fields.sampling import sample_areas, sample_cells
from xeof.filling.lowrank.drawing import completions
from xeof.filling.lowrank.fitting import Solution
from xeof.linalg.svd import Modes
from xeof.modes.least_squares import NEGLIGIBLE

CELLS, FEWEST_CELLS = 400, 100
"""How many are sampled in all, and at least for each variable and on each side of a `region`."""
MOST_VALUES = 2**21
"""A long record has fewer cells sampled, which its many samples make up for."""


@dataclass(frozen=True)
class Gains:
    """What the variance of each mode of a fill, and that of all, are multiplied by."""

    modes: Array | None = None
    """Later modes have the last. None leaves the variances as they are."""
    total: float = 1.0

    @classmethod
    def of(
        cls, anomalies: Anomalies, solution: Solution, seed: int, guess: Blocks | None = None
    ) -> Self:
        """From the anomalies of the filled field. The modes may be of departures from a `guess`.

        Cost: picking the cells out of the field and of its fill. The rest is done on the sample.
        """
        field, rng = anomalies.field, np.random.default_rng(seed)
        varies, n_samples = solution.problem.area > 0, field.layout.samples.size
        if not (varies & (field.count < n_samples) & (field.area > 0)).any():
            return cls()
        sample = _Sample.of(anomalies, varies, rng)
        cells, factors, chosen = sample.cells, solution.factors, solution.fit.chosen
        filled, seen = anomalies.values.take(cells), ~np.isnan(field.values.take(cells))
        # With the cycles in it, a draw in a long gap returns to the season and not to the mean.
        fixed = slice(factors.n_fixed)
        baseline = factors.series[:, fixed] @ factors.maps[cells, fixed].T
        if guess is not None:
            baseline = baseline + guess.take(cells)
        scale = solution.scale[cells]
        draws = completions(
            ((filled - baseline) / scale).astype(np.float32),
            seen,
            solution.design.of_cells(cells),
            solution.problem.steps,
            chosen.rank,
            chosen.shrinkage / np.sqrt(n_samples),
            rng,
        )
        own = sample.weighted(filled)
        drawn = (sample.scaled_like(sample.weighted(baseline + x * scale), own) for x in draws)
        before, *each = thread_map(_eigenvalues, [_gram(own), *map(_gram, drawn)])
        after = np.mean(each, axis=0)
        gains = (after + NEGLIGIBLE * before[0]) / (before + NEGLIGIBLE * before[0])
        # The last eigenvalues of a sample say nothing of those of the whole.
        is_whole = len(cells) == np.count_nonzero(varies)
        known = own.shape[1] if is_whole else max(1, own.shape[1] // 2)
        return cls(gains[: min(known, n_samples - 1)], float(after.sum() / before.sum()))

    def applied(self, modes: Modes) -> Modes:
        """The same modes with the complete field's variances, in order and within their total."""
        if self.modes is None:
            return modes
        gains = self.modes[np.minimum(np.arange(len(modes.variance)), len(self.modes) - 1)]
        variance = np.minimum.accumulate(modes.variance * gains)
        total = self.total * modes.total_variance
        variance = np.minimum(variance, np.maximum(total - variance.cumsum() + variance, 0))
        return replace(modes, variance=variance, total_variance=total)

    def recorded(self, modes: Modes) -> tuple[Modes, tuple[float, ...]]:
        """The fill's own modes with the complete field's total, and `Filling.gains`."""
        complete = self.applied(modes)
        gains = complete.variance / np.where(modes.variance > 0, modes.variance, np.inf)
        return replace(complete, variance=modes.variance), tuple(gains.tolist())


@dataclass(frozen=True)
class _Sample:
    """Some cells, and what `pca` would do to their values."""

    anomalies: Anomalies
    cells: Array
    area: Array
    whole_area: Array

    @classmethod
    def of(cls, anomalies: Anomalies, usable: Array, rng: np.random.Generator) -> Self:
        field = anomalies.field
        # Cells outside a region tell of its gaps, and count towards a global mean.
        stratum = 2 * field.layout.per_cell(field.layout.name_ranks) + (field.area == 0)
        total = min(CELLS, MOST_VALUES // field.layout.samples.size)
        count = max(FEWEST_CELLS, total // len(field.layout.parts))
        cells = sample_cells(usable, stratum, field.site, count, rng)
        whole = field.everywhere.area * usable
        inside = cells[field.area[cells] > 0]
        area = np.zeros(len(usable))
        area[inside] = sample_areas(field.area * usable, stratum, inside)
        return cls(anomalies, cells, area[cells], sample_areas(whole, stratum, cells))

    def weighted(self, values: Array) -> Array:
        """The anomalies of the cells that have weight, over their scale and times its root."""
        anomalies, cells, inside = self.anomalies, self.cells, self.area > 0
        blocks = Blocks.split(values - anomalies.design.of_cells(cells).fitted(values))
        layout = anomalies.field.layout
        blocks = filtered(blocks, layout, anomalies.removals, self.whole_area, cells)
        return (
            blocks.take(np.flatnonzero(inside))
            * (np.sqrt(self.area) / anomalies.scale[cells])[inside]
        )

    def scaled_like(self, drawn: Array, filled: Array) -> Array:
        """Whatever is divided by its own spread, a variable or a cell, keeps its variance."""
        field, standardize = self.anomalies.field, [r.standardize for r in self.anomalies.removals]
        if not any(field.groups) and not any(standardize):
            return drawn
        label = _scale_labels(field, standardize)[self.cells[self.area > 0]]
        label = np.unique(label, return_inverse=True)[1]
        wanted, found = (np.bincount(label, (own**2).sum(axis=0)) for own in (filled, drawn))
        return drawn * np.sqrt(wanted / np.maximum(found, 1e-300))[label]


def _scale_labels(field: Field, standardize: list[bool]) -> Array:
    """A number for each cell, which those with one divisor share."""
    place = (field.site + 1) * field.layout.per_cell(standardize)
    return place * len(field.groups) + field.layout.per_cell(field.groups)


def _gram(matrix: Array) -> Array:
    return matrix.T @ matrix if len(matrix) > matrix.shape[1] else matrix @ matrix.T


def _eigenvalues(gram: Array) -> Array:
    return np.maximum(np.linalg.eigvalsh(gram)[::-1], 0)
