"""The series of a fitted model: their scaling, and their values in new images."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine import Array, Blocks
from xeof.fields.baseline import Baseline
from xeof.filling.lowrank.cycles import Cycles, Seasons
from xeof.linalg.masked import Equations, sample_equations, solve_ridge

LEADING_MODES = 16
"""Those whose posterior variance is followed. The rest count among the residuals."""


@dataclass(frozen=True, eq=False)
class Factors:
    """A fit that estimates each value as `series @ maps.T`."""

    series: Array
    maps: Array
    n_fixed: int
    """The number of leading terms that are the baseline and not modes. The cycles end them."""
    cycles: Cycles
    variances: Array
    """Of each mode's series, about its cycles."""

    @classmethod
    def of(
        cls,
        baseline: Baseline,
        basis: Array,
        coefficients: Array,
        scale: Array,
        n_constant: int,
        seasons: Seasons | None,
        coverage: Array,
        dtype: DTypeLike = np.float64,
    ) -> Factors:
        """Join the baseline, the first `n_constant` series of the basis, any cycles and the modes.

        The anomalies are `basis @ coefficients.T * scale`. A mode's series has mean square 1 before
        its cycles are taken out of it.
        """
        root, cycles = len(basis) ** 0.5, Cycles()
        constant, modes = np.hsplit(basis * root, [n_constant])
        # Each term's map as a sum of the coefficients, so that one product makes them all.
        level, patterns = np.vsplit(np.eye(basis.shape[1]) / root, [n_constant])
        series, mixing = [baseline.design, constant], [level]
        if seasons is not None:
            seasons = seasons.seen(coverage)
            amplitudes, covariance = seasons.fit(modes)
            modes = modes - amplitudes[0] - seasons.waves @ amplitudes[1:]
            series = [*series, seasons.waves]
            mixing = [level + amplitudes[:1] @ patterns / constant[0], amplitudes[1:] @ patterns]
            cycles = replace(seasons.cycles, covariance=covariance[:LEADING_MODES])
        mixed, n_base = np.vstack([*mixing, patterns]), baseline.design.shape[1]
        maps = np.empty((n_base + len(mixed), len(scale)), dtype)
        maps[:n_base] = baseline.coefficients.T
        np.matmul(mixed.astype(coefficients.dtype), coefficients.T, out=maps[n_base:])
        maps[n_base:] *= scale.astype(dtype)
        variances = np.maximum(coverage @ modes**2 / max(coverage.sum(), 1e-300), 1e-6)
        n_fixed = sum(own.shape[1] for own in series)
        return cls(np.hstack([*series, modes]), maps.T, n_fixed, cycles, variances)


def image_series(
    values: Blocks, fixed: Array, maps: Array, weight: Array, prior: Array, noises: Array
) -> list[Array]:
    """For each noise v, the `fixed` series followed by those of the modes, image by image.

    With L the modes' maps, D their series' `prior` variances, and r an image's observed departures
    from the baseline, the amplitudes are (L' W L + v D^-1)^-1 L' W r. Cost: k^2 / 2 per value.
    """
    _, rhs, normal = image_equations(values, fixed, maps, weight)
    solutions = (solve_ridge(normal, noise / prior, rhs) for noise in noises)
    return [np.hstack([fixed, solution.T]) for solution in solutions]


def image_equations(values: Blocks, fixed: Array, maps: Array, weight: Array) -> Equations:
    """Those of the modes, in what the `fixed` series leave of each image."""
    n_fixed, ones = fixed.shape[1], np.ones(len(maps))
    departures = Baseline(fixed, maps[:, :n_fixed], ones).anomalies(values, ones)
    return sample_equations(departures, maps[:, n_fixed:] * np.sqrt(weight)[:, None], weight)
