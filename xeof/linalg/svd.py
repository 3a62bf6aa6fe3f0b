"""Exact EOFs of a complete matrix."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.linalg.eigen import dense_eigenpairs, lanczos

DENSE_SIZE = 1500
GATHER_VALUES = 2**26
SPARE_VECTORS = 10
ROWS_PER_STEP, FEWEST_STEPS = 80, 6
"""So many rows of a Gram matrix cost a step of Lanczos, and few spectra take fewer steps."""
TOLERANCES = {"float64": (1e-12, 0), "float32": (1e-12, 1e-6)}
"""Of a residual: by the largest eigenvalue, and by its own."""


class Rounded(NamedTuple):
    """Anomalies in float32, whose products are twice as fast."""

    blocks: Blocks
    total_variance: float
    """Which sums in float32 would not give exactly."""
    narrowest_gap: float
    """Between variances, over the largest. Modes mix by about 2e-9 over their gap."""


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


def signs_of(vectors: Array, site: Array) -> Array:
    """They make each vector's largest entry positive. Ties go to the cell of lowest `site`."""
    signs, tie = np.ones(vectors.shape[1], np.int8), 1e-5 if vectors.dtype == np.float32 else 1e-9
    for mode, vector in enumerate(vectors.T):
        size = np.abs(vector)
        largest = np.flatnonzero(size >= (1 - tie) * size.max())
        signs[mode] = np.copysign(1, vector[largest[site[largest].argmin()]])
    return signs


def leading_modes(
    anomalies: Blocks, area: Array, n: int, divisor: int, rounded: Rounded | None = None
) -> Modes:
    """The leading `n` terms of the SVD of W = X sqrt(a).

    With T samples and S cells, the left vectors Q come from the Gram matrix of the shorter side, at
    O(T S min(T, S)), or from block Lanczos, at O(T S n) a step. Patterns are the regression X' Q. A
    last SVD of the S x n matrix W' Q restores the accuracy that squaring costs the small modes.
    Products are in float64, unless the `rounded` anomalies show modes that lie well apart.
    """
    if rounded and n < min(anomalies.n_samples, anomalies.n_cells):
        blocks, squares, left = _left_vectors(rounded.blocks, np.sqrt(area, dtype=np.float32), n)
        if -np.diff(squares).max() > rounded.narrowest_gap * squares[0]:
            return _modes(blocks, area, left, divisor, rounded.total_variance)
        del blocks
    blocks, _, left = _left_vectors(anomalies, np.sqrt(area), n)
    return _modes(blocks, area, left, divisor)


def _modes(
    anomalies: Blocks, area: Array, left: Array, divisor: int, total: float | None = None
) -> Modes:
    """In float32 if the `total` variance is known."""
    dtype = np.float64 if total is None else np.float32
    root = np.sqrt(area, dtype=dtype)
    (gram, squares), (regression,) = anomalies.map(
        _regress, series=left.T.astype(dtype, order="C"), root=PerCell(root), adds=total is None
    )
    if is_deficient := np.diag(gram).min() <= 1e-10 * np.diag(gram).max():
        # Modes with no variance: only the full algorithm keeps their vectors orthogonal.
        vectors, singular, right = np.linalg.svd(regression * root[:, None], full_matrices=False)
    else:
        _, singular, right = np.linalg.svd(np.linalg.cholesky(gram).T)
    # Stored mode by mode, which is how the maps are read from here on.
    patterns = ((right / np.sqrt(divisor)).astype(dtype) @ regression.T).T
    if not is_deficient:
        vectors = np.multiply(patterns, root[:, None], out=regression)
        vectors *= (np.sqrt(divisor) / singular).astype(dtype)
    return Modes(
        vectors=vectors,
        patterns=patterns,
        pcs=left @ right.T * np.sqrt(divisor),
        variance=singular**2 / divisor,
        total_variance=float(squares) / divisor if total is None else total,
    )


def _left_vectors(anomalies: Blocks, root: Array, n: int) -> tuple[Blocks, Array, Array]:
    """The anomalies, which may by now be stored, `n + 1` squared singular values and `n` vectors.

    Products are in the precision of `root`.
    """
    n_samples, n_cells, dtype = anomalies.n_samples, anomalies.n_cells, root.dtype
    is_small = n_cells <= DENSE_SIZE and n_cells * n_samples <= GATHER_VALUES
    if n_cells < n_samples and (is_small or anomalies.has_room(dtype)):
        matrix, weight = anomalies.whole(dtype), root[:, None]
        turned = Blocks.split(matrix.T)
        squares, right = _eigenpairs(
            turned,
            lambda: weight * turned.map(gram_of).sums[0] * root,
            lambda q: weight * turned.map(gram_times, vectors=weight * q).sums[0],
            dtype,
            n,
        )
        (left,) = turned.map(_project, vectors=(weight * right).astype(dtype)).cells
        return Blocks.split(matrix), squares, np.linalg.qr(left.astype(np.float64))[0]
    if _steps_through(anomalies, n) and anomalies.has_room(dtype):
        anomalies = Blocks.split(anomalies.whole(dtype))
    return anomalies, *_eigenpairs(
        anomalies,
        lambda: anomalies.then(_weigh, root=PerCell(root)).map(gram_of).sums[0],
        lambda q: anomalies.map(gram_times, vectors=q, area=PerCell(root**2)).sums[0],
        dtype,
        n,
    )


def _eigenpairs(
    blocks: Blocks,
    gram: Callable[[], Array],
    multiply: Callable[[Array], Array],
    dtype: np.dtype,
    n: int,
) -> tuple[Array, Array]:
    """Of the blocks' Gram matrix. Lanczos is tried for as long as it is the cheaper way."""
    size, tolerances = blocks.n_samples, TOLERANCES[dtype.name]
    start = np.random.default_rng(0).standard_normal((size, n + SPARE_VECTORS))
    budget = _steps_through(blocks, n) if size <= max(DENSE_SIZE, 20 * n) else None
    found = lanczos(lambda q: multiply(q.astype(dtype, order="F")), start, n, *tolerances, budget)
    if not found:
        matrix = gram()
        # A flat spectrum that has used up one budget would use up the other.
        found = lanczos(matrix.__matmul__, start, n, *tolerances, 0 if budget else _steps(size, n))
    squares, vectors = found or dense_eigenpairs(matrix, min(size, n + 1))
    return squares[: n + 1], vectors[:, :n]


def _steps(size: int, n: int) -> int:
    steps = size // max(ROWS_PER_STEP, 4 * (n + SPARE_VECTORS))
    return steps * (steps >= FEWEST_STEPS)


def _steps_through(blocks: Blocks, n: int) -> int:
    """A pass through a disk or a cluster costs more than its products, and one in memory a copy."""
    steps = _steps(blocks.n_samples, n)
    return steps * (blocks.in_memory and steps >= 1.5 * FEWEST_STEPS)


def _weigh(block: Array, root: Array) -> Array:
    return block * root


def gram_of(block: Array) -> Partial:
    return Partial((block @ block.T,))


def gram_times(block: Array, vectors: Array, area: Array | float = 1) -> Partial:
    return Partial((block @ (vectors.T @ block * area).T,))


def _project(block: Array, vectors: Array) -> Partial:
    return Partial(cells=(block.T @ vectors,))


def _regress(block: Array, series: Array, root: Array, adds: bool) -> Partial:
    block = block.astype(series.dtype, copy=False)
    regression = series @ block
    weighted = (regression * root).astype(np.float64, copy=False)
    squares = np.einsum("ts,ts->s", block, block) @ root**2 if adds else 0
    return Partial((weighted @ weighted.T, squares), (regression.T,))
