"""The model behind `dineof`: a low-rank fit to the observed values, with shrunken modes.

Cell i's series is x_i = V u_i. V is orthonormal, and its first column is constant, so that each
cell's mean is estimated along with its modes. With s_k^2 the mean of u_ik^2 over cells and c the
observed fraction, mode k carries the ridge penalty

    w_k = c lambda^2 / (s_k^2 + lambda^2),

which leaves strong modes alone and holds weak ones back. A sweep solves exactly for every u_i
given V, then for V given them. No state outlives a sweep but V and a few k-vectors.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.filling.lowrank.cycles import Seasons
from xeof.linalg.masked import pair_products, solve_ridge, split_gaps, times_packed, triangle

CELL_PENALTY = 2.0
"""Cells have fewer observations than images do, and gain from a stronger penalty."""
SMALLEST_RIDGE = 1e-6
"""Keeps the normal equations solvable in float32."""
LONGEST_MEMORY = 0.98
LEAST_WEATHER = 0.05
"""The least share of a mode's variance that its cycles are taken to leave."""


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
    variable: Array | None = None
    """The `membership`, if there are several variables."""

    def part(self, cells: Array | slice, anomalies: Array | Blocks, area: Array) -> Problem:
        """The same problem for some cells, with these values and areas."""
        return replace(
            self,
            anomalies=anomalies if isinstance(anomalies, Blocks) else Blocks.split(anomalies),
            area=area,
            level=self.level[cells],
            variable=None if self.variable is None else self.variable[cells],
        )

    @cached_property
    def membership(self) -> Array:
        """(cell, variable): 1 where the cell belongs to the variable."""
        if self.variable is None:
            return np.ones((len(self.area), 1), np.float32)
        return self.variable


@dataclass(frozen=True)
class Model:
    """The temporal basis V, the prior on each cell's coefficients, and the two settings."""

    basis: Array
    power: Array
    """s_k^2 for each column of the basis."""
    typical: Array
    """(k, variable): the mean coefficients, towards which a cell with few data is drawn."""
    shrinkage: float
    smoothing: float | None
    """None for no time filter, else how far each mode's persistence is raised towards 1."""
    seasons: Seasons | None = None
    """The cycles that the series are drawn towards, in place of 0."""

    @property
    def rank(self) -> int:
        return self.basis.shape[1] - 1

    def penalty(self, power: Array, coverage: float) -> Array:
        ridge = coverage * self.shrinkage**2 / (power + self.shrinkage**2)
        return np.maximum(ridge, SMALLEST_RIDGE)


def mean_only(problem: Problem, smoothing: float | None) -> Model:
    """The model of rank 0, with no shrinkage yet."""
    n_samples = problem.anomalies.n_samples
    power = n_samples * np.average(problem.level**2, weights=problem.area)
    basis = np.full((n_samples, 1), n_samples**-0.5)
    return Model(
        basis, np.array([power]), np.zeros((1, problem.membership.shape[1])), np.inf, smoothing
    )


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
        typical=np.pad(model.typical, [(0, len(power)), (0, 0)]),
    )


def fit_cells(model: Model, problem: Problem) -> Array:
    """(cell, k) coefficients for the model's basis. Cost: k^2 / 2 multiply-adds per value."""
    return problem.anomalies.map(_fit_block, **_cell_operands(model, problem)).cells[0]


def sweep(model: Model, problem: Problem) -> Model:
    """Refit the cells, then the basis, in one pass. Cost: k^2 multiply-adds per value."""
    return next_model(model, problem, fit_and_sum(model, problem, keep=False).sums)[0]


def fit_and_sum(model: Model, problem: Problem, keep: bool = True) -> Partial:
    """The pass of a sweep: the sums for `next_model`, and if `keep`, the result of `fit_cells`."""
    share = PerCell((problem.area / problem.area.sum()).astype(np.float32))
    return problem.anomalies.map(
        _sweep_block, keep=keep, share=share, **_cell_operands(model, problem)
    )


def next_model(model: Model, problem: Problem, sums: tuple[Array, ...]) -> tuple[Model, Array]:
    """The refitted model, and the matrix that takes the pass's coefficients to its basis."""
    normal, rhs, moments, totals, mean_power = sums
    # In units of each mode's size over cells, the penalty has the same form as for the cells.
    size = np.sqrt(np.diag(moments)[1:] + 1e-12 * model.shrinkage**2)
    first, second = triangle(model.rank)
    mean_terms, normal = normal[1 : model.rank + 1], normal[model.rank + 1 :]
    normal = normal / (size[first] * size[second])[:, None]
    rhs = (rhs[1:] - mean_terms * model.basis[0, 0]) / size[:, None]
    penalty = model.penalty(size**2, problem.coverage)
    coverage, usual = normal[first == second].mean(axis=0), np.zeros((len(rhs), 1))
    if model.seasons is not None:
        model = replace(model, seasons=(seasons := model.seasons.seen(coverage)))
        before = model.basis[:, 1:] * size
        usual = seasons.usual(before).T
        weather = (before.T - usual) ** 2 @ coverage / (before.T**2 @ coverage + 1e-300)
        penalty = penalty / np.clip(weather, LEAST_WEATHER, 1)
        rhs = rhs - times_packed(normal, usual)
    series = solve_ridge(normal, penalty, rhs)
    if model.smoothing is not None:
        memory = persistence(series, coverage)
        memory += model.smoothing * (1 - memory)
        series = solve_in_time(normal, penalty, rhs, memory, problem.steps)
    series += usual

    series = np.hstack([model.basis[:, :1], series.T / size])
    centred = series[:, 1:] - series[:, 1:].mean(axis=0)
    spread, axes = np.linalg.eigh(moments[1:, 1:])
    modes, singular, _ = np.linalg.svd(
        centred @ (axes * np.sqrt(np.maximum(spread, 0))), full_matrices=False
    )
    basis = np.hstack([model.basis[:, :1], modes])
    rotation = np.column_stack(
        [series.T @ basis[:, 0], np.vstack([0 * singular, centred.T @ modes])]
    )
    shares = problem.area @ problem.membership / problem.area.sum()
    typical = rotation.T @ totals / np.maximum(shares, 1e-300)
    typical[0] = 0
    power = np.concatenate([[mean_power], singular**2])
    return replace(model, basis=basis, power=power, typical=typical), rotation


class _Prior(NamedTuple):
    """What all cells share, in float32."""

    basis: Array
    pairs: Array
    ridge: Array
    pull: Array


def _cell_operands(model: Model, problem: Problem) -> dict[str, Any]:
    basis = model.basis.astype(np.float32)
    ridge = CELL_PENALTY * model.penalty(model.power, problem.coverage)
    pull = (ridge[:, None] * model.typical).astype(np.float32)
    return {
        "prior": _Prior(basis, pair_products(basis.T), ridge.astype(np.float32), pull),
        "level": PerCell((problem.level / model.basis[0, 0]).astype(np.float32)),
        "membership": PerCell(problem.membership),
    }


def _solve_cells(
    values: Array, seen: Array, prior: _Prior, level: Array, membership: Array
) -> Array:
    rhs = prior.basis.T @ values + prior.pull @ membership.T
    rhs[0] -= prior.ridge[0] * level
    return solve_ridge(prior.pairs @ seen, prior.ridge, rhs)


def _fit_block(block: Array, prior: _Prior, level: Array, membership: Array) -> Partial:
    return Partial(cells=(_solve_cells(*split_gaps(block), prior, level, membership).T,))


def _sweep_block(
    block: Array, prior: _Prior, level: Array, membership: Array, keep: bool, share: Array
) -> Partial:
    values, seen = split_gaps(block)
    coefficients = _solve_cells(values, seen, prior, level, membership)
    rooted, weighted = coefficients * np.sqrt(share), coefficients * share
    return Partial(
        (
            pair_products(rooted) @ seen.T,
            weighted @ values.T,
            rooted @ rooted.T,
            weighted @ membership,
            (coefficients[0] + level) ** 2 @ share,
        ),
        (coefficients.T,) if keep else (),
    )


def persistence(series: Array, coverage: Array, longest: float = LONGEST_MEMORY) -> Array:
    """Each mode's correlation from one sample to the next, trusting well-observed pairs most.

    If neighbouring samples are hardly ever both observed, it is taken from the first lag that is.
    """
    least = 0.02 * coverage @ coverage
    lag = next((k for k in range(1, len(coverage)) if coverage[k:] @ coverage[:-k] > least), 1)
    trust = coverage[lag:] * coverage[:-lag]
    earlier, later = series[:, :-lag], series[:, lag:]
    correlation = 2 * (earlier * later) @ trust / ((earlier**2 + later**2) @ trust + 1e-300)
    return np.minimum(correlation.clip(0) ** (1 / lag), longest)


def solve_in_time(normal: Array, penalty: Array, rhs: Array, memory: Array, steps: Array) -> Array:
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
