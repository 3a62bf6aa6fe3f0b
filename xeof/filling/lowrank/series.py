"""The series of a fitted model: their scaling, their values in new images, and their doubt."""

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.fields.baseline import Baseline
from xeof.filling.lowrank.model import persistence
from xeof.linalg.masked import pair_products, solve_ridge, split_gaps

CLEAR_IMAGE = 200.0
"""What a complete image tells of a mode, against the 1 that its prior does."""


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
    loadings = maps[:, n_fixed:]
    normal, rhs = values.map(
        _normal_equations, fixed, *map(PerCell, (maps[:, :n_fixed], loadings, weight))
    ).sums
    solutions = (solve_ridge(normal, np.full(len(rhs), noise), rhs) for noise in noises)
    return [np.hstack([fixed, solution.T]) for solution in solutions]


def doubts(series: Array, coverage: Array, steps: Array | None) -> Array:
    """(row, mode): the share of each mode's variance that the images leave unknown.

    A scalar Kalman smoother for each mode, as a first-order autoregression. It tends to 1 deep in
    a run of empty images. `steps` is None if images are unrelated.
    """
    information = np.broadcast_to(CLEAR_IMAGE * coverage[:, None], series.shape)
    if steps is None:
        return 1 / (1 + information)
    links = persistence(series.T, coverage) ** (2 * steps[:, None])
    precision = information - 1
    for order in (slice(None), slice(None, None, -1)):
        predicted = np.ones(series.shape)
        for row, (link, gained) in enumerate(zip(links[order], information[order], strict=False)):
            predicted[row + 1] = 1 - link * (1 - 1 / (1 / predicted[row] + gained))
        precision += 1 / predicted[order]
    return 1 / precision


def _normal_equations(
    tile: Array, fixed: Array, baseline: Array, loadings: Array, weight: Array
) -> Partial:
    departures, seen = split_gaps(tile - fixed @ baseline.T)
    rooted = loadings.T * np.sqrt(weight)
    return Partial((pair_products(rooted) @ seen.T, (loadings.T * weight) @ departures.T))
