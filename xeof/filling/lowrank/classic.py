"""DINEOF as published by Beckers and Rixen (2003)."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.filling.holdout import Holdout, RandomPoints
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.search import Trial
from xeof.filling.lowrank.solver import GapFit, Sample, Stopping
from xeof.linalg.masked import split_gaps

SPARE_VECTORS = 4
RISES_TO_STOP = 3
REFIT_ITERATIONS = 20


class FortranPoints(Holdout):
    """As many as Fortran DINEOF takes: min(1% of the matrix + 40, 3% of it), gaps included.

    They are drawn from all cells, as far as those fit in memory, and leave half the observations.
    """

    least_values = 2**24

    def draw(
        self, seen: Array, cells: Array, site: Array, count: int, rng: np.random.Generator
    ) -> list[Array]:
        wanted = min(0.01 * seen.size + 40, 0.03 * seen.size)
        return RandomPoints(min(wanted / seen.sum(), 0.5)).draw(seen, cells, site, count, rng)


@dataclass(frozen=True)
class _State:
    """The gaps hold `basis @ coefficients.T`, and `subspace` tracks the leading left vectors."""

    basis: Array
    coefficients: Array
    subspace: Array

    @classmethod
    def empty(cls, anomalies: Blocks) -> _State:
        none = np.zeros((anomalies.n_samples, 0), np.float32)
        return cls(none, np.zeros((anomalies.n_cells, 0), np.float32), none)

    def operands(self, prefix: str = "") -> dict[str, Any]:
        return {f"{prefix}basis": self.basis, f"{prefix}coefficients": PerCell(self.coefficients)}


def classic_dineof(anomalies: Blocks, sample: Sample, max_rank: int, stopping: Stopping) -> GapFit:
    """Replace the gaps by the rank-k SVD until they settle, for k = 1, 2, ...

    `anomalies` are departures from one global mean, and the gaps start at 0. Modes are added until
    the error at the held-out points has risen three times running. The best k is then solved
    again with those points restored. In place of a full SVD, each iteration takes one
    warm-started step of subspace iteration, at O(T S k).
    """
    from scipy.sparse import csr_array

    rows, columns = np.nonzero(sample.holdouts[0])
    cells, truth = sample.cells[columns], sample.anomalies[rows, columns]
    n_samples, n_cells = anomalies.n_samples, anomalies.n_cells
    held = csr_array((np.ones(len(rows), dtype=bool), (cells, rows)), shape=(n_cells, n_samples))
    training = anomalies.then(_hide, held=PerCell(held))

    rng = np.random.default_rng(0)
    state = best = _State.empty(anomalies)
    trials: list[Trial] = []
    for rank in range(1, max_rank + 1):
        state, _ = _iterate(training, _widen(training, state, rank, rng), rank, stopping)
        errors = np.einsum("pk,pk->p", state.basis[rows], state.coefficients[cells]) - truth
        trials.append(Trial(rank, 0.0, None, np.bincount(columns, errors**2, len(sample.cells))))
        chosen = min(trials, key=lambda trial: trial.error)
        if chosen.rank == rank:
            best = state
        rises = np.diff([trial.error for trial in trials[-RISES_TO_STOP - 1 :]]) > 0
        if rises.sum() == RISES_TO_STOP:
            break
    state, change = _iterate(anomalies, best, chosen.rank, stopping)
    converged, refit = stopping.check(change), partial(_refit, chosen.rank, stopping.tol)
    return GapFit(state.basis, state.coefficients, trials, chosen, converged, chosen.rank, refit)


def _refit(rank: int, tol: float, _sampled: Problem, problem: Problem) -> tuple[Array, Array]:
    rng, stopping = np.random.default_rng(0), Stopping(tol, REFIT_ITERATIONS, lambda: None)
    state = _State.empty(problem.anomalies)
    for modes in range(1, rank + 1):
        state = _widen(problem.anomalies, state, modes, rng)
        state, _ = _iterate(problem.anomalies, state, modes, stopping)
    return state.basis, state.coefficients


def _widen(anomalies: Blocks, state: _State, rank: int, rng: np.random.Generator) -> _State:
    """Make room for one more mode, and let the subspace find it before the gaps change."""
    n_samples, width = state.subspace.shape
    wanted = min(rank + SPARE_VECTORS, n_samples)
    subspace = np.hstack([state.subspace, rng.standard_normal((n_samples, wanted - width))])
    for _ in range(3):
        subspace = _orthonormal(subspace)
        subspace = anomalies.map(_pass, subspace=subspace, **state.operands()).sums[0]
    return _State(state.basis, state.coefficients, _orthonormal(subspace))


def _iterate(
    anomalies: Blocks, state: _State, rank: int, stopping: Stopping
) -> tuple[_State, float]:
    """Iterate until the RMS change in the gaps is under the tolerance."""
    earlier, change = None, np.inf
    for _ in range(stopping.max_iter):
        before: Any = {} if earlier is None else earlier.operands("earlier_")
        (image, gram, moved, gaps), (projections,) = anomalies.map(
            _pass, subspace=state.subspace, **state.operands(), **before
        )
        stopping.tick()
        if earlier is not None:
            change = float(np.sqrt(moved / max(gaps, 1)))
            if change <= stopping.tol:
                break
        leading = np.linalg.eigh(gram)[1][:, ::-1][:, :rank].astype(np.float32)
        earlier = state
        state = _State(state.subspace @ leading, projections @ leading, _orthonormal(image))
    return state, change


def _orthonormal(vectors: Array) -> Array:
    return np.linalg.qr(vectors)[0].astype(np.float32)


def _hide(block: Array, held: Any) -> Array:
    training = block.copy()
    training[held.indices, np.repeat(np.arange(held.shape[0]), np.diff(held.indptr))] = np.nan
    return training


def _pass(
    block: Array,
    basis: Array,
    coefficients: Array,
    subspace: Array,
    earlier_basis: Array | None = None,
    earlier_coefficients: Array | None = None,
) -> Partial:
    values, seen = split_gaps(block)
    gaps = 1 - seen
    guess = basis @ coefficients.T
    guess *= gaps
    moved = 0.0
    if earlier_basis is not None and earlier_coefficients is not None:
        step = earlier_basis @ earlier_coefficients.T
        step *= gaps
        step -= guess
        moved = float(np.vdot(step, step))
    values += guess
    projections = values.T @ subspace
    sums = (values @ projections, projections.T @ projections, moved, np.vdot(gaps, gaps))
    return Partial(sums, (projections,))
