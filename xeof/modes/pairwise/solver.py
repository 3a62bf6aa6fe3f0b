"""EOFs from the pairwise covariance of a gappy matrix (Taylor et al. 2013, J. Climate 26)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial, single_threaded_blas
from xeof.linalg.eigen import dense_eigenpairs, iterative_eigenpairs
from xeof.linalg.masked import sample_equations, split_gaps
from xeof.linalg.svd import Modes
from xeof.modes.pairwise.covariance import Overlaps, PairwiseCovariance

MOST_CELLS = 65_000
MOST_VALUES = 250_000_000
DENSE_CELLS = 300
SPARE_VECTORS = 6
SPARE_IF_REBUILT = 22
"""Where each product builds the matrix anew, more vectors cost little and save products."""
WIDEST_SINGLE_RANGE = 1000
"""Eigenvalues that differ by a larger factor need float64."""
TOLERANCE: dict[type, float] = {np.float32: 1e-6, np.float64: 1e-12}
"""Of the eigensolver's residuals, as a share of the largest eigenvalue."""
NEGLIGIBLE = 1e-12
"""A smaller share of a sum of squares is rounding."""


class Expansion(NamedTuple):
    """Anomalies as about `scores @ shapes.T`. Unlike `Modes`, it may have negative eigenvalues."""

    eigenvalues: Array
    vectors: Array
    shapes: Array
    """(cell, mode): `vectors` without the weights, and defined also where those are 0."""
    scores: Array


@dataclass(frozen=True)
class Gappy:
    """Anomalies in memory, where every pair of cells can meet."""

    values: Array
    """(cell, sample), and 0 in the gaps."""
    seen: Array
    count: Array
    area: Array
    single: bool = False
    """Whether the data are no more exact than float32, which large products may then use."""
    tick: Callable[[], object] = lambda: None

    @classmethod
    def gather(
        cls, anomalies: Blocks, area: Array, single: bool, tick: Callable[[], object]
    ) -> Gappy:
        values, seen, count = anomalies.map(_by_cell).cells
        return cls(values, seen, count, area, single, tick)

    def trace(self, values: Array) -> float:
        """The trace of the weighted covariance of `values`, which have these gaps."""
        squares = np.einsum("st,st->s", values, values)
        return float(self.area @ (squares / np.maximum(self.count, 1)))

    def modes(self, expansion: Expansion) -> Modes:
        """The positive modes, scaled by T / (T - 1) so that complete data give those of `pca`."""
        present = self.seen.sum(axis=0) > 0
        unbiased = present.sum() / (present.sum() - 1)
        kept = expansion.eigenvalues > 0
        variance = expansion.eigenvalues[kept] * unbiased
        return Modes(
            vectors=expansion.vectors[:, kept],
            patterns=expansion.shapes[:, kept] * np.sqrt(variance),
            pcs=np.where(present[:, None], expansion.scores[:, kept] / np.sqrt(variance), np.nan),
            variance=variance,
            total_variance=self.trace(self.values) * unbiased,
        )


def direct(gappy: Gappy, n: int) -> Expansion:
    """The `n` leading eigenvectors u of the weighted covariance, by signed eigenvalue.

    With W = Z sqrt(a) and M the mask, the score of each is sum_j W_tj u_j / sum_j M_tj u_j^2.
    Cost: O(S^2 T) for S cells and T samples.
    """
    with single_threaded_blas():
        return _Solver(gappy, n, repeated=False).leading(gappy.values)


def recursive(gappy: Gappy, n: int, remaining: float = 0.0) -> tuple[Expansion, float]:
    """Take the first mode of `direct`, subtract it from the observed values, and repeat.

    Also returns the share of the variance that is left. Cost: O(S^2 T) for each mode.
    """
    residual, solver = gappy.values.copy(), _Solver(gappy, 1, repeated=True)
    total, left = gappy.trace(residual), 1.0
    terms: list[tuple[Array, ...]] = []
    with single_threaded_blas():
        while len(terms) < n and left > max(remaining, NEGLIGIBLE):
            term = solver.leading(residual)
            for cells in solver.overlaps.ranges:
                residual[cells] -= term.shapes[cells] * term.scores.T * gappy.seen[cells]
            terms.append(term)
            left = gappy.trace(residual) / total
    return Expansion(*map(np.hstack, zip(*terms, strict=True))), left


def gappy_scores(anomalies: Blocks, area: Array, vectors: Array, deflate: bool = False) -> Array:
    """(sample, mode) scores of anomalies with NaN in the gaps, fitted one mode at a time.

    With `deflate`, each mode is fitted to what the earlier ones left, as in `rseof`. That is
    forward substitution in each sample's normal equations, so it too takes one pass. A sample with
    no observation gets NaN.
    """
    count, projections, normal = sample_equations(anomalies, vectors, area, diagonal=not deflate)
    if deflate:
        n, start = len(projections), 0
        for mode in range(n):
            projections[mode] = _ratio(projections[mode], normal[start])
            projections[mode + 1 :] -= projections[mode] * normal[start + 1 : start + n - mode]
            start += n - mode
    else:
        projections = _ratio(projections, normal)
    return np.where(count > 0, projections, np.nan).T


class _Solver:
    """Finds the leading modes of matrices that share their gaps, each from where the last ended."""

    def __init__(self, gappy: Gappy, n: int, repeated: bool) -> None:
        self.gappy, self.n = gappy, n
        self.overlaps = Overlaps(gappy.seen, keep=repeated)
        self._root = np.sqrt(gappy.area)[:, None]
        self._rng = np.random.default_rng(0)
        self._series = np.empty((gappy.seen.shape[1], 0))

    def leading(self, values: Array) -> Expansion:
        is_small = len(values) <= max(DENSE_CELLS, 20 * self.n)
        eigenvalues, vectors, regression = (self._dense if is_small else self._iterative)(values)
        null = np.abs(eigenvalues) <= NEGLIGIBLE * eigenvalues[0]
        # C sqrt(a) u = lambda u / sqrt(a), and the left side needs no division by a weight.
        shapes = regression / np.where(null, np.inf, eigenvalues)
        scores = _ratio(values.T @ (self._root * vectors), self._coverage(vectors))
        return Expansion(np.where(null, 0, eigenvalues), vectors, shapes, scores)

    def _coverage(self, vectors: Array) -> Array:
        seen = self.gappy.seen
        return np.sum([seen[cells].T @ vectors[cells] ** 2 for cells in self.overlaps.ranges], 0)

    def _dense(self, values: Array) -> tuple[Array, Array, Array]:
        matrix = PairwiseCovariance(values, self.overlaps, np.float64, self.gappy.tick).whole()
        eigenvalues, vectors = dense_eigenpairs(self._root * matrix * self._root.T, self.n)
        return eigenvalues, vectors, matrix @ (self._root * vectors)

    def _iterative(self, values: Array) -> tuple[Array, Array, Array]:
        vectors = np.empty((len(values), 0))
        for dtype in (np.float32, np.float64) if self.gappy.single else (np.float64,):
            covariance = PairwiseCovariance(values, self.overlaps, dtype, self.gappy.tick)
            # A product with one vector is several times faster than with two.
            spare = SPARE_VECTORS * (self.n > 1) if covariance.is_held else SPARE_IF_REBUILT
            start = self._guess(values, self.n + spare)
            start[:, : vectors.shape[1]] = vectors
            eigenvalues, vectors = iterative_eigenpairs(
                self._weighted(covariance), start, self.n, TOLERANCE[dtype]
            )
            if eigenvalues[0] <= WIDEST_SINGLE_RANGE * eigenvalues[-1]:
                break
        return eigenvalues, vectors, covariance.times(self._root * vectors)

    def _weighted(self, covariance: PairwiseCovariance) -> Callable[[Array], Array]:
        return lambda block: self._root * covariance.times(self._root * block)

    def _guess(self, values: Array, width: int) -> Array:
        """Nearly the leading vectors, were N_jk the product of the two cells' own counts.

        That matrix has low rank, so subspace iteration on it costs only O(S T) a vector. It goes
        on from the series of the last solve, less those of the modes found.
        """
        factor = self._root / np.maximum(self.gappy.count, 1)[:, None]
        known = self._series[:, self.n :]
        fresh = self._rng.standard_normal((len(known), width + SPARE_VECTORS))
        series = np.hstack([known, fresh[:, known.shape[1] :]])
        for _ in range(1 if known.size else 2):
            series = np.linalg.qr(values.T @ (factor**2 * (values @ series)))[0]
        maps = factor * (values @ series)
        rotation = np.linalg.eigh(maps.T @ maps)[1][:, ::-1]
        self._series, maps = series @ rotation, maps @ rotation[:, :width]
        # Noise reaches any group of cells that the guess left out and that meets no other.
        guess = self._rng.uniform(-1, 1, (len(values), width)) * (0.01 / np.sqrt(len(values)))
        guess[:, : maps.shape[1]] += maps / np.maximum(np.linalg.norm(maps, axis=0), 1e-300)
        return guess


def _ratio(projection: Array, coverage: Array) -> Array:
    """A mode that vanishes wherever a sample is observed gets a score of 0."""
    return projection / np.where(coverage > NEGLIGIBLE, coverage, np.inf)


def _by_cell(block: Array) -> Partial:
    values, seen = split_gaps(np.ascontiguousarray(block.T, np.float64))
    return Partial(cells=(values, seen.astype(np.float32), seen.sum(axis=1)))
