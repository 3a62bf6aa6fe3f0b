"""Complete a small matrix with draws that vary as much as the values that are missing."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xeof.engine import Array
from xeof.fields.baseline import Design
from xeof.filling.lowrank.model import persistence, solve_in_time
from xeof.linalg.eigen import dense_eigenpairs
from xeof.linalg.masked import fill_nan, pair_products, solve_ridge

RANK = 20
WARM_SWEEPS, DRAWS = 3, 3
POOLED_VALUES = 10
"""The noise of all cells together counts as this many values of each cell's own."""
CAUTION = 1.5
"""The penalty on an image's amplitudes, as a multiple of the one that the holdout chose."""
LEAST_VARIANCE = 1e-6
"""Keeps the normal equations solvable in float32."""


@dataclass(frozen=True)
class _Factors:
    """`series @ maps`, with uncorrelated series of mean square 1 and orthogonal maps."""

    series: Array
    maps: Array

    @classmethod
    def leading(cls, matrix: Array, rank: int) -> Self:
        matrix = matrix - matrix.mean(axis=0)
        if len(matrix) > matrix.shape[1]:
            series = np.linalg.qr(matrix @ dense_eigenpairs(matrix.T @ matrix, rank)[1])[0]
        else:
            series = dense_eigenpairs(matrix @ matrix.T, rank)[1]
        return cls.of(series, series.T @ matrix)

    @classmethod
    def of(cls, series: Array, maps: Array) -> Self:
        series, mixing = np.linalg.qr(series - series.mean(axis=0))
        maps, root = mixing @ maps, len(series) ** 0.5
        axes = np.linalg.eigh(maps @ maps.T.astype(np.float64))[1][:, ::-1].astype(np.float32)
        return cls(series @ axes * root, axes.T @ maps / root)


def completions(
    filled: Array,
    seen: Array,
    design: Design,
    steps: Array,
    rank: int,
    shrinkage: float,
    rng: np.random.Generator,
) -> Iterator[Array]:
    """Copies of (sample, cell) anomalies of order 1, with a draw in each gap.

    The model is x_ti = b_i(t) + v_t . u_i + e_ti: a baseline with the terms of `design`, `RANK`
    modes whose series are first-order autoregressions, and white noise of each cell's own size. A
    Gibbs sampler (Salakhutdinov and Mnih 2008) starts from the modes of `filled`, and draws b, u
    and v in turn, each by solving its ridge regression with noise added to the data and the prior.

    Real residuals are alike in neighbouring cells, so an image tells less of v than white noise
    would let it. The fill's holdout has measured that: at its `rank`, S cells with coverage c were
    worth as much as if their noise had the variance S c `shrinkage`^2. That variance, scaled to
    what `RANK` modes leave, is the least that is assumed when v is drawn.

    Cost: `RANK`^2 multiply-adds per value and sweep.
    """
    n_samples, n_cells = filled.shape
    gaps, seen = np.where(seen, 0, np.nan).astype(np.float32), seen.astype(np.float32)
    values, count = filled.astype(np.float32, copy=False), seen.sum(axis=0)
    normal = _normals(rng, values.shape)
    factors = _Factors.leading(values, max(1, min(RANK, n_samples // 2, n_cells // 2)))

    def misfit(fitted: Array) -> Array:
        left = (values - fitted) * seen
        return np.einsum("ts,ts->s", left, left) + LEAST_VARIANCE * count

    left, left_by_fill = (
        misfit(values.mean(axis=0) + factors.series[:, :k] @ factors.maps[:k]).sum()
        for k in (None, rank)
    )
    least = float(CAUTION * shrinkage**2 * count.sum() / n_samples * left / left_by_fill)
    noise = np.full(n_cells, left / count.sum(), np.float32)
    for sweep in range(WARM_SWEEPS + DRAWS):
        noisy, baseline = values + np.sqrt(noise) * normal(), np.zeros(1, np.float32)
        if not design.is_mean.all():
            rest = noisy - factors.series @ factors.maps + gaps
            baseline = design.fitted(rest).astype(np.float32)
        mean, factors = _draw_maps(noisy - baseline, seen, noise, factors, normal())
        baseline = baseline + mean
        assumed = noise * max(1, least / noise.mean())
        noisy = values - baseline + np.sqrt(assumed) * normal()
        series = _draw_series(noisy, seen, assumed, factors, steps, normal())
        fitted = baseline + series @ factors.maps
        squares = misfit(fitted)
        noise = (squares + POOLED_VALUES * squares.sum() / count.sum()) / (count + POOLED_VALUES)
        if sweep >= WARM_SWEEPS:
            yield fill_nan(filled + gaps, (fitted + np.sqrt(noise) * normal()).astype(filled.dtype))
        factors = _Factors.of(series, factors.maps)
        del fitted  # A long record has no room for it beside the next sweep's.


def _normals(rng: np.random.Generator, shape: tuple[int, ...]) -> Callable[[], Array]:
    """Matrices of white noise, cut from one pool: drawing each afresh would double the cost."""
    size = int(np.prod(shape))
    pool = rng.standard_normal(2 * size, np.float32)
    return lambda: pool[rng.integers(size) :][:size].reshape(shape)


def _draw_maps(
    noisy: Array, seen: Array, noise: Array, factors: _Factors, white: Array
) -> tuple[Array, _Factors]:
    """Each cell's mean, and the factors with new maps."""
    basis = np.hstack([np.ones_like(noisy[:, :1]), factors.series])
    prior = np.maximum((factors.maps**2).mean(axis=1), LEAST_VARIANCE)
    ridge = 1 / np.concatenate([[1.0], prior])
    # The prior's noise is projected from the data's space, so a mode's sign cannot change a draw.
    pull = np.sqrt(ridge / len(basis), dtype=np.float32)[:, None] * (basis.T @ white)
    rhs = basis.T @ (noisy * seen) / noise + pull
    solution = solve_ridge(pair_products(basis.T) @ seen / noise, ridge, rhs)
    return solution[0], replace(factors, maps=solution[1:])


def _draw_series(
    noisy: Array, seen: Array, noise: Array, factors: _Factors, steps: Array, white: Array
) -> Array:
    maps, memory = factors.maps, persistence(factors.series.T, np.ones(len(noisy)))
    # Noise whose covariance is the precision of the autoregression.
    pull, link = white @ (maps.T / np.linalg.norm(maps, axis=1)), memory ** steps[:, None]
    pull[1:] /= np.sqrt(1 - link**2)
    pull[:-1] -= link * pull[1:]
    normal = pair_products(maps / np.sqrt(noise)) @ seen.T
    rhs = (maps / noise) @ (noisy * seen).T + pull.T
    return solve_in_time(normal, np.ones(len(maps)), rhs, memory, steps).T.astype(np.float32)
