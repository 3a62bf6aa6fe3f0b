"""The series of a fitted model: their scaling, and their values in new images."""

import numpy as np

from xeof.engine import Array, Blocks
from xeof.fields.baseline import Baseline
from xeof.linalg.masked import sample_equations, solve_ridge


def join_terms(baseline: Baseline, basis: Array, loadings: Array) -> tuple[Array, Array]:
    """The series and maps of the baseline and then of the modes, whose series get mean square 1."""
    root = len(basis) ** 0.5
    series = np.hstack([baseline.design, basis * root])
    return series, np.hstack([baseline.coefficients, loadings / root])


def image_series(
    values: Blocks, fixed: Array, maps: Array, weight: Array, noises: Array
) -> list[Array]:
    """For each noise v, the `fixed` series followed by those of the modes, image by image.

    With L the modes' maps, and r an image's observed departures from the
    baseline, the amplitudes are (L' W L + v I)^-1 L' W r. Cost: k^2 / 2 per value.
    """
    n_fixed = fixed.shape[1]
    ones = np.ones(len(maps))
    departures = Baseline(fixed, maps[:, :n_fixed], ones).anomalies(values, ones)
    _, rhs, normal = sample_equations(
        departures, maps[:, n_fixed:] * np.sqrt(weight)[:, None], weight
    )
    solutions = (solve_ridge(normal, np.full(len(rhs), noise), rhs) for noise in noises)
    return [np.hstack([fixed, solution.T]) for solution in solutions]
