"""The model behind `dineof`: a low-rank fit to the observed values, with shrunken modes.

Cell i's series is x_i = V u_i. V is orthonormal, and its first column is constant, so that each
cell's mean is estimated along with its modes. With s_k^2 the mean of u_ik^2 over cells and c the
observed fraction, mode k carries the ridge penalty

    w_k = c lambda^2 / (s_k^2 + lambda^2),

which leaves strong modes alone and holds weak ones back. A sweep solves exactly for every u_i
given V, then for V given them. No state outlives a sweep but V and a few k-vectors.
"""

from dataclasses import dataclass, replace

import numpy as np

from xeof.blocks import Array, Blocks, Partial, PerCell
from xeof.core.linalg import pair_products, solve_ridge, split_gaps, triangle

CELL_PENALTY = 2.0
"""Cells have fewer observations than images do, and gain from a stronger penalty."""
SMALLEST_RIDGE = 1e-6
"""Keeps the normal equations solvable in float32."""
LONGEST_MEMORY = 0.98


@dataclass(frozen=True)
class Problem:
    """Anomalies with NaN for gaps, in float32, and what is known of their cells and samples."""

    anomalies: Blocks
    area: Array
    level: Array
    """How far the mean removed from each cell lies above that of all cells."""
    coverage: float
    steps: Array
    """The time from each sample to the next, in typical steps. Infinite where there is no order."""


@dataclass(frozen=True)
class Model:
    """The temporal basis V, the prior on each cell's coefficients, and the two settings."""

    basis: Array
    power: Array
    """s_k^2 for each column of the basis."""
    typical: Array
    """The mean of the coefficients over cells. A cell with few data is drawn towards it."""
    shrinkage: float
    smoothing: float | None
    """None for no time filter, else how far each mode's persistence is raised towards 1."""

    @property
    def rank(self) -> int:
        return self.basis.shape[1] - 1

    def penalty(self, power: Array, coverage: float) -> Array:
        ridge = coverage * self.shrinkage**2 / (power + self.shrinkage**2)
        return np.maximum(ridge, SMALLEST_RIDGE)

    def truncated(self, rank: int) -> "Model":
        keep = slice(rank + 1)
        return replace(
            self, basis=self.basis[:, keep], power=self.power[keep], typical=self.typical[keep]
        )


def mean_only(problem: Problem, smoothing: float | None) -> Model:
    """The model of rank 0, with no shrinkage yet."""
    n_samples = problem.anomalies.n_samples
    power = n_samples * np.average(problem.level**2, weights=problem.area)
    basis = np.full((n_samples, 1), n_samples**-0.5)
    return Model(basis, np.array([power]), np.zeros(1), np.inf, smoothing)


def add_modes(model: Model, residuals: Array, problem: Problem, rank: int) -> Model:
    """Extend the basis to `rank` by the leading directions of the zero-filled residuals.

    Two steps of subspace iteration from a fixed random start are enough for a first guess.
    """
    weighted = split_gaps(residuals)[0] * np.sqrt(problem.area / problem.area.sum(), dtype="f4")
    basis, known = model.basis, model.rank + 1
    fresh = np.random.default_rng(rank).standard_normal((len(basis), rank - model.rank))
    for _ in range(2):
        fresh = weighted @ (weighted.T @ fresh.astype(np.float32))
        fresh = np.linalg.qr(np.hstack([basis, fresh]))[0][:, known:]
    loadings = (weighted.T @ fresh.astype(np.float32)).astype(np.float64) / problem.coverage
    rotation, power, _ = np.linalg.svd(loadings.T @ loadings)
    return replace(
        model,
        basis=np.hstack([basis, fresh @ rotation]),
        power=np.concatenate([model.power, power]),
        typical=np.concatenate([model.typical, np.zeros(len(power))]),
    )


def fit_cells(model: Model, problem: Problem) -> Array:
    """(cell, k) coefficients for the model's basis. Cost: k^2 / 2 multiply-adds per value."""
    return problem.anomalies.map(_fit_tile, *_cell_operands(model, problem)).cells[0]


def sweep(model: Model, problem: Problem) -> Model:
    """Refit the cells, then the basis, in one pass. Cost: k^2 multiply-adds per value."""
    return _refit_basis(model, problem, *_pass(model, problem, False).sums)


def sweep_with_cells(model: Model, problem: Problem) -> tuple[Model, Array]:
    """`sweep`, and the `fit_cells` of the model as it came, in the same pass."""
    sums, (coefficients,) = _pass(model, problem, True)
    return _refit_basis(model, problem, *sums), coefficients


def _pass(model: Model, problem: Problem, keep: bool) -> Partial:
    share = PerCell((problem.area / problem.area.sum()).astype(np.float32))
    return problem.anomalies.map(_sweep_tile, keep, *_cell_operands(model, problem), share)


def _refit_basis(model: Model, problem: Problem, *sums: Array) -> Model:
    normal, rhs, moments, typical, mean_power = sums

    # In units of each mode's size over cells, the penalty has the same form as for the cells.
    size = np.sqrt(np.diag(moments)[1:] + 1e-12 * model.shrinkage**2)
    first, second = triangle(model.rank)
    mean_terms, normal = normal[1 : model.rank + 1], normal[model.rank + 1 :]
    normal /= (size[first] * size[second])[:, None]
    rhs = (rhs[1:] - mean_terms * model.basis[0, 0]) / size[:, None]
    penalty = model.penalty(size**2, problem.coverage)
    series = solve_ridge(normal, penalty, rhs)
    if model.smoothing is not None:
        memory = persistence(series, normal[first == second].mean(axis=0))
        memory += model.smoothing * (1 - memory)
        series = _solve_in_time(normal, penalty, rhs, memory, problem.steps)

    series = series.T / size
    series -= series.mean(axis=0)
    spread, axes = np.linalg.eigh(moments[1:, 1:])
    basis, singular, _ = np.linalg.svd(
        series @ (axes * np.sqrt(np.maximum(spread, 0))), full_matrices=False
    )
    return replace(
        model,
        basis=np.hstack([model.basis[:, :1], basis]),
        power=np.concatenate([[mean_power], singular**2]),
        typical=np.concatenate([[0], basis.T @ (series @ typical[1:])]),
    )


def _cell_operands(model: Model, problem: Problem) -> tuple[Array, Array, Array, Array, PerCell]:
    basis = model.basis.astype(np.float32)
    ridge = CELL_PENALTY * model.penalty(model.power, problem.coverage)
    level = (problem.level / model.basis[0, 0]).astype(np.float32)
    pull = (ridge * model.typical).astype(np.float32)
    return basis, pair_products(basis.T), ridge.astype(np.float32), pull, PerCell(level)


def _solve_cells(
    values: Array, seen: Array, basis: Array, pairs: Array, ridge: Array, pull: Array, level: Array
) -> Array:
    rhs = basis.T @ values + pull[:, None]
    rhs[0] -= ridge[0] * level
    return solve_ridge(pairs @ seen, ridge, rhs)


def _fit_tile(tile: Array, *operands: Array) -> Partial:
    return Partial(cells=(_solve_cells(*split_gaps(tile), *operands).T,))


def _sweep_tile(tile: Array, keep: bool, *operands: Array) -> Partial:
    *cell_operands, share = operands
    level = cell_operands[-1]
    values, seen = split_gaps(tile)
    coefficients = _solve_cells(values, seen, *cell_operands)
    rooted, weighted = coefficients * np.sqrt(share), coefficients * share
    return Partial(
        (
            pair_products(rooted) @ seen.T,
            weighted @ values.T,
            rooted @ rooted.T,
            weighted.sum(axis=1),
            (coefficients[0] + level) ** 2 @ share,
        ),
        (coefficients.T,) if keep else (),
    )


def persistence(series: Array, coverage: Array) -> Array:
    """Each mode's correlation from one sample to the next, trusting well-observed pairs most."""
    trust = coverage[1:] * coverage[:-1]
    earlier, later = series[:, :-1], series[:, 1:]
    correlation = 2 * (earlier * later) @ trust / ((earlier**2 + later**2) @ trust + 1e-300)
    return np.clip(correlation, 0, LONGEST_MEMORY)


def _solve_in_time(normal: Array, penalty: Array, rhs: Array, memory: Array, steps: Array) -> Array:
    """The (k, T) series under a first-order autoregressive prior on each mode.

    With r = memory ** step, a mode v costs w (v_1^2 + sum (v_t+1 - r v_t)^2 / (1 - r^2)). What an
    image shows clearly is kept, and what its clouds hide comes from its neighbours: a Kalman
    smoother, solved as one banded system. Cost: O(T k^3).
    """
    from scipy.linalg import solveh_banded

    rank, n_samples = rhs.shape
    link = memory ** steps[:, None]
    stiffness = penalty / (1 - link**2)
    first, second = triangle(rank)
    bands = np.zeros((n_samples, rank, rank + 1))
    bands[:, first, second - first] = normal.T
    # The jitter covers the float32 rounding of the normal matrices.
    bands[:, :, 0] = bands[:, :, 0] * (1 + 1e-6 * rank) + penalty
    bands[1:, :, 0] += stiffness - penalty
    bands[:-1, :, 0] += stiffness - penalty
    bands[:-1, :, rank] = -stiffness * link
    solution = solveh_banded(
        bands.reshape(-1, rank + 1).T,
        rhs.T.ravel(),
        lower=True,
        overwrite_ab=True,
        check_finite=False,
    )
    return solution.reshape(n_samples, rank).T
