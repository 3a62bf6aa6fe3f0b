"""A small matrix that stands in for a field, and the way back from series to maps."""

import numpy as np

from xeof.engine import Array, Blocks, Partial
from xeof.linalg.svd import GATHER_VALUES, Modes, gram_of, gram_times, leading_modes

EXACT_SIZE = 4000
SKETCH_SIZE, SKETCH_PASSES = 500, 4
NEGLIGIBLE = 1e-12
"""A smaller share of the first mode's variance is rounding."""


def scores_of(weighted: Blocks, n: int) -> Array:
    """Z with Z Z' = W W', and at least `n` columns: the weighted field W in another basis.

    Whatever is linear in time and orthogonal in space has the same answer for Z as for W. With T
    samples and S cells, Z is W itself if S is small, and else the pivoted Cholesky factor of W W',
    at O(T^2 S). If both are large, Z holds W's part in a leading subspace, found by subspace
    iteration (Halko et al. 2011) at O(T S) for each direction and pass.
    """
    n_samples, n_cells = weighted.n_samples, weighted.n_cells
    if n_cells <= min(n_samples, EXACT_SIZE) and n_cells * n_samples <= GATHER_VALUES:
        scores = weighted.take(np.arange(n_cells))
    elif n_samples <= EXACT_SIZE:
        scores = _factor(weighted.map(gram_of).sums[0])
    else:
        size = min(max(SKETCH_SIZE, 2 * n), n_samples, n_cells)
        image = np.random.default_rng(0).standard_normal((n_samples, size))
        for _ in range(SKETCH_PASSES):
            space = np.linalg.qr(image)[0]
            image = weighted.map(gram_times, vectors=space).sums[0]
        scores = space @ _factor(space.T @ image)
    return np.pad(scores, [(0, 0), (0, max(0, n - scores.shape[1]))])


def principal(matrix: Array, n: int, divisor: int = 1) -> Modes:
    """The leading terms of the SVD of a matrix in memory."""
    n = min(n, *matrix.shape)
    return leading_modes(Blocks.split(matrix), np.ones(matrix.shape[1]), n, divisor)


def rank_of(variance: Array) -> int:
    """How many modes are more than rounding."""
    return int(np.count_nonzero(variance > NEGLIGIBLE * variance.max()))


def products(anomalies: Blocks, series: Array) -> tuple[Array, Array]:
    """X' A as (cell, ...), and each cell's sum of squares. The (sample, ...) A may be complex."""
    flat = np.ascontiguousarray(series).reshape(len(series), -1)
    found, squares = anomalies.map(_products, series=flat.view(np.float64)).cells
    return np.ascontiguousarray(found).view(series.dtype).reshape(-1, *series.shape[1:]), squares


def ratio(top: Array, bottom: Array) -> Array:
    """`top / bottom`, and 0 for a mode with no variance."""
    return top / np.where(bottom != 0, bottom, np.inf)


def modes_of(patterns: Array, pcs: Array, area: Array, total: float) -> Modes:
    """Modes from (cell, ..., mode) patterns. The variance is the pattern's weighted square."""
    weighted = (patterns.T * np.sqrt(area)).T
    flat = weighted.reshape(-1, weighted.shape[-1])
    variance = np.einsum("sk,sk->k", flat, flat.conj()).real
    weighted *= ratio(np.ones(1), np.sqrt(variance))
    return Modes(weighted, patterns, pcs, variance, total)


def phases_of(vectors: Array, site: Array) -> Array:
    """The factors that make each (cell, ..., mode) vector's largest entry real and positive.

    Ties, of which a plane wave is full, go to the cell of lowest `site`.
    """
    phases = np.ones(vectors.shape[-1], vectors.dtype)
    for mode, vector in enumerate(np.moveaxis(vectors, -1, 0)):
        size = np.abs(vector)
        ties = np.nonzero(size >= (1 - 1e-6) * size.max())
        phases[mode] = np.sign(vector[ties][site[ties[0]].argmin()]).conj() or 1
    return phases


def _factor(gram: Array) -> Array:
    from scipy.linalg.lapack import dpstrf

    lower, pivots, rank, _ = dpstrf(gram, lower=True)
    return np.tril(lower[:, :rank])[np.argsort(pivots)]


def _products(block: Array, series: Array) -> Partial:
    return Partial(cells=(block.T @ series, np.einsum("ts,ts->s", block, block)))
