"""Exact EOFs of a complete matrix."""

from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.linalg.eigen import dense_eigenpairs, iterative_eigenpairs

DENSE_SIZE = 1500
GATHER_VALUES = 2**26
SPARE_VECTORS = 10


@dataclass(frozen=True)
class Modes:
    """EOFs of anomalies X with area weights a, so that X is about `pcs @ patterns.T`."""

    vectors: Array
    """(cell, mode): unit eigenvectors of the covariance of X sqrt(a)."""
    patterns: Array
    """(cell, mode): in the units of X, and defined also where a is 0."""
    pcs: Array
    """(sample, mode): the scores over the square root of the variance."""
    variance: Array
    total_variance: float

    def leading(self, n: int) -> Modes:
        own = (self.vectors, self.patterns, self.pcs, self.variance)
        vectors, patterns, pcs, variance = (array[..., :n] for array in own)
        return Modes(vectors, patterns, pcs, variance, self.total_variance)

    def with_signs(self, site: Array) -> Modes:
        """Make each vector's largest entry positive. Ties go to the cell of lowest `site`."""
        signs = np.ones(len(self.variance))
        for mode, vector in enumerate(self.vectors.T):
            size = np.abs(vector)
            largest = np.flatnonzero(size >= (1 - 1e-9) * size.max())
            signs[mode] = np.copysign(1, vector[largest[site[largest].argmin()]])
        return replace(
            self, vectors=self.vectors * signs, patterns=self.patterns * signs, pcs=self.pcs * signs
        )


def leading_modes(anomalies: Blocks, area: Array, n: int, divisor: int) -> Modes:
    """The leading `n` terms of the SVD of W = X sqrt(a), in float64.

    With T samples and S cells, the left vectors Q come from W W' if T is small, at O(T^2 S), from
    W' W if S is, at O(T S^2), and else from block Lanczos, at O(T S n) a step. Patterns are the
    regression X' Q. A last SVD of the S x n matrix W' Q restores the accuracy that squaring
    costs the small modes.
    """
    root = np.sqrt(area)
    left = _left_vectors(anomalies.then(_weigh, root=PerCell(root)), n)
    (total,), (regression,) = anomalies.map(_regress, left=left, area=PerCell(area))
    vectors, singular, rotation = _thin_svd(regression * root[:, None])
    return Modes(
        vectors=vectors,
        patterns=regression @ (rotation / np.sqrt(divisor)),
        pcs=left @ rotation * np.sqrt(divisor),
        variance=singular**2 / divisor,
        total_variance=float(total) / divisor,
    )


def _left_vectors(weighted: Blocks, n: int) -> Array:
    n_samples, n_cells = weighted.n_samples, weighted.n_cells
    if n_cells < n_samples and n_cells <= DENSE_SIZE and n_cells * n_samples <= GATHER_VALUES:
        matrix = weighted.take(np.arange(n_cells))
        return np.linalg.qr(matrix @ dense_eigenpairs(matrix.T @ matrix, n)[1])[0]
    if n_samples <= max(DENSE_SIZE, 20 * n):
        return dense_eigenpairs(weighted.map(gram_of).sums[0], n)[1]
    start = np.random.default_rng(0).standard_normal((n_samples, n + SPARE_VECTORS))
    return iterative_eigenpairs(
        lambda q: weighted.map(gram_times, vectors=q).sums[0], start, n, 1e-12
    )[1]


def _thin_svd(tall: Array) -> tuple[Array, Array, Array]:
    """U, s and V of a matrix whose columns are already nearly orthogonal."""
    gram = tall.T @ tall
    if np.diag(gram).min() <= 1e-10 * np.diag(gram).max():
        # Modes with no variance: only the full algorithm keeps their vectors orthogonal.
        left, singular, right = np.linalg.svd(tall, full_matrices=False)
        return left, singular, right.T
    _, singular, right = np.linalg.svd(np.linalg.cholesky(gram).T)
    # Stored mode by mode, which is how the vectors are read from here on.
    return (right / singular[:, None] @ tall.T).T, singular, right.T


def _weigh(block: Array, root: Array) -> Array:
    return block * root


def gram_of(block: Array) -> Partial:
    return Partial((block @ block.T,))


def gram_times(block: Array, vectors: Array) -> Partial:
    return Partial((block @ (block.T @ vectors),))


def _regress(block: Array, left: Array, area: Array) -> Partial:
    block = block.astype(np.float64, copy=False)
    return Partial((np.einsum("ts,ts->s", block, block) @ area,), (block.T @ left,))
