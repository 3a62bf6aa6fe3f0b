"""The mathematics of MCA and CCA, on the (sample, column) scores of two fields."""

from collections.abc import Sequence
from itertools import product

import numpy as np

from xeof.dynamics.scores import NEGLIGIBLE, principal, ratio
from xeof.engine import Array

FOLDS = 5
SIZES = (1, 2, 3, 4, 5, 6, 8, 10, 12, 15, 20, 25, 30, 40, 50)
"""The numbers of PCs that cross-validation tries."""
SAMPLES_PER_PC = 4
CHANCE = 4.0
"""N r^2 for a correlation that is two standard errors from none."""


def covariance_series(left: Array, right: Array, n: int) -> tuple[Array, Array, float]:
    """Each field's standardized series of MCA, and the total squared covariance.

    They are the projections on the singular vectors of C = X'Y / (N - 1) (Bretherton et al. 1992).
    Cost: O(T^3) for scores, however many cells they stand for.
    """
    divisor = len(left) - 1
    found = principal(left.T @ right / divisor, n)
    # Beyond the rank, a series is rounding, which must not be scaled up.
    real = found.variance > NEGLIGIBLE**2 * found.variance[0]
    series = left @ found.pcs * real, right @ found.vectors * real
    one, other = (ratio(own, np.linalg.norm(own, axis=0)) * np.sqrt(divisor) for own in series)
    return one, other, found.total_variance


def canonical_weights(cross: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """The weights of CCA, from the cross-covariance and the two whitening matrices.

    Canonical correlations are the singular values of the whitened cross-covariance (Hotelling 1936;
    on PCs, Barnett and Preisendorfer 1987). Cost: O(k^3).
    """
    one, _, other = np.linalg.svd(left.T @ cross @ right, full_matrices=False)
    return left @ one, right @ other.T


def supported_sizes(left: Array, right: Array, n: int | None) -> Sequence[int]:
    """How many of each field's standardized PCs give the best correlations on held-out samples.

    The record is cut into five stretches, so that autocorrelation cannot leak. The score is the
    `_skill` of the first `n` modes, or of all, less 1 for each PC.
    """
    options = [_options(pcs, n or 1) for pcs in (left, right)]
    sizes = sorted(product(*options), key=sum)
    if len(sizes) == 1:
        return sizes[0]
    left, right = left[:, : options[0][-1]], right[:, : options[1][-1]]
    moments: list[Array | float] = [0.0] * len(sizes)
    for held in np.array_split(np.arange(len(left)), FOLDS):
        x, y = (np.delete(pcs, held, axis=0) for pcs in (left, right))
        new_x, new_y = left[held] - x.mean(axis=0), right[held] - y.mean(axis=0)
        x, y = x - x.mean(axis=0), y - y.mean(axis=0)
        cross, white_x, white_y = x.T @ y, _whitening(x), _whitening(y)
        for place, (k, m) in enumerate(sizes):
            u, v = canonical_weights(cross[:k, :m], white_x[:k, :k], white_y[:m, :m])
            a, b = new_x[:, :k] @ u[:, :n], new_y[:, :m] @ v[:, :n]
            terms = a * b, a * a, b * b, a[1:] * a[:-1], b[1:] * b[:-1]
            moments[place] += np.array([own.sum(axis=0) for own in terms])
    skill = [_skill(np.asarray(own), len(left)) for own in moments]
    return sizes[int(np.argmax(skill - np.sum(sizes, axis=1)))]


def _skill(moments: Array, size: int) -> float:
    """The sum of N r^2 beyond chance, where N counts independent samples."""
    ab, aa, bb, a_next, b_next = moments
    r, memory = ratio(ab, np.sqrt(aa * bb)), ratio(a_next * b_next, aa * bb).clip(0, 0.9)
    return float(np.maximum(size * (1 - memory) / (1 + memory) * r * np.abs(r) - CHANCE, 0).sum())


def _options(pcs: Array, fewest: int) -> Sequence[int]:
    most = max(fewest, min(pcs.shape[1], len(pcs) // SAMPLES_PER_PC, SIZES[-1]))
    return sorted({fewest, most, *(size for size in SIZES if fewest < size < most)})


def _whitening(series: Array) -> Array:
    """Triangular, so that its leading block whitens the leading columns."""
    gram = series.T @ series
    return np.linalg.inv(np.linalg.cholesky(gram + 1e-9 * len(series) * np.eye(len(gram)))).T
