"""EOF gap filling: tune on a sample of cells, then fit them all."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from xeof.engine import Array, Blocks, Partial
from xeof.engine.resources import affordable
from xeof.fields.baseline import Design
from xeof.fields.sampling import sample_areas, sample_cells
from xeof.filling.holdout import Holdout, need_some
from xeof.filling.lowrank.cycles import Seasons
from xeof.filling.lowrank.model import Model, Problem, fit_and_sum, fit_cells, next_model, sweep
from xeof.filling.lowrank.search import Fold, Search, Trial, first_shrinkage
from xeof.linalg.masked import split_gaps
from xeof.messages import Advice, warn_unconverged

SAMPLE_VALUES = 2**19
OBSERVED_PER_IMAGE = (750, 1500)
"""The least and the most. A long record needs fewer, since its many images inform the settings."""
OBSERVED_PER_MODE = 25
SMALLEST_MISFIT = 3e-3
WIDER = 3
"""The last sweeps have this many times the largest sample. All cells would gain 0.1% or so."""
SETTLED, MOST_WIDE_SWEEPS = 0.07, 4
"""The RMS angle, in radians, by which the last of them may turn the modes."""
MOST_FOLDS = 4
MOST_HELD_CELLS = 8
"""A holdout that the user gives may enlarge the sample by this factor."""


@dataclass(frozen=True)
class Sample:
    """The cells that settings are chosen on, in memory, and the holdouts among their values."""

    cells: Array
    anomalies: Array
    holdouts: list[Array]
    wider: Array
    """The cells of a larger sample, which the basis is last fitted to."""


@dataclass(frozen=True)
class GapFit:
    """A low-rank estimate `basis @ coefficients.T` of the anomalies, and how it was chosen."""

    basis: Array
    coefficients: Array
    trials: list[Trial]
    chosen: Trial
    converged: bool
    n_strong: int
    """The number of modes that survive shrinkage."""
    refit: Callable[[Problem, Problem], tuple[Array, Array]]
    """With the chosen settings: a basis from some cells, and the coefficients of some others."""
    seasons: Seasons | None = None


@dataclass(frozen=True)
class Stopping:
    tol: float
    max_iter: int
    tick: Callable[[], object]

    def check(self, change: float) -> bool:
        """Whether the last iteration converged. Warns if not."""
        if change > self.tol:
            more = Advice("max_iter", 4 * self.max_iter)
            warn_unconverged("dineof", change, self.tol, "Allow more iterations, with ", more, ".")
        return bool(change <= self.tol)


def draw_sample(
    problem: Problem, grid: Array, site: Array, max_rank: int, holdout: Holdout, seed: int
) -> Sample:
    """Sample enough cells that an average image keeps many observations for each mode."""
    rng = np.random.default_rng(seed)
    n_samples, usable = problem.anomalies.n_samples, problem.area > 0
    least, most = (
        int(max(observed, OBSERVED_PER_MODE * max_rank) / problem.coverage)
        for observed in OBSERVED_PER_IMAGE
    )
    is_large = np.bincount(grid[usable]).max() > most
    count = int(np.clip(SAMPLE_VALUES // n_samples, least, most)) if is_large else most
    count = affordable(max(count, holdout.least_values // n_samples), n_samples)
    cells = sample_cells(usable, grid, site, count, rng)
    if (has_held := holdout.points(len(site)) > 0).any():
        extra = sample_cells(has_held, grid, site, MOST_HELD_CELLS * count, rng)
        cells = np.concatenate([cells, extra[~np.isin(extra, cells)]])
    anomalies = problem.anomalies.take(cells)
    # A small record holds few clouds, so one holdout would be a noisy judge.
    n_folds = int(np.clip(SAMPLE_VALUES // anomalies.size, 1, MOST_FOLDS))
    holdouts = holdout.draw(~np.isnan(anomalies), cells, site[cells], n_folds, rng)
    need_some(holdouts[0])
    wider = sample_cells(usable, grid, site, WIDER * most, rng)
    return Sample(cells, anomalies, holdouts, wider)


def dineof(
    problem: Problem,
    sample: Sample,
    grid: Array,
    design: Design,
    seasons: Seasons,
    max_rank: int,
    stopping: Stopping,
) -> GapFit:
    """Fit the model of `model.py` with the settings that predict the holdouts best.

    The search and the iteration to convergence run on the sample. The basis is then refitted to
    a wider sample, and all cells are solved for their own coefficients.
    """
    area = sample_areas(problem.area, grid, sample.cells)
    sampled = problem.part(sample.cells, sample.anomalies, area)
    design = design.of_cells(sample.cells)
    search = Search(
        [_hide(sample.anomalies, held, sampled, design) for held in sample.holdouts], stopping.tick
    )
    best = search.run(max_rank)
    model = best.models[0]
    seasons = seasons.seen((~np.isnan(search.folds[0].training)).mean(axis=1))
    seasons = seasons.chosen(model.basis[:, 1:] * np.sqrt(model.power[1:]))
    model = replace(model, seasons=seasons if seasons.cycles.size else None)
    model, change = _converge(model, sampled, sample.anomalies, stopping)
    if len(sample.cells) < np.count_nonzero(problem.area):
        model = _settle(model, _widened(problem, sample, grid, model.rank), stopping)
    coefficients = fit_cells(model, problem)
    converged, refit = stopping.check(change), partial(_refit, model)
    n_strong = max(1, int(np.sum(model.power[1:] > model.shrinkage**2)))
    return GapFit(
        model.basis,
        coefficients,
        search.trials,
        best.trial,
        converged,
        n_strong,
        refit,
        model.seasons,
    )


def _hide(anomalies: Array, held: Array, problem: Problem, design: Design) -> Fold:
    training = np.where(held, np.float32(np.nan), anomalies)
    if not design.is_mean.all():
        # A climatology or trend that had seen the held-out values would flatter the score.
        correction = design.fitted(training).astype(np.float32)
        training, anomalies = training - correction, anomalies - correction
    rows = np.flatnonzero(held.any(axis=1))
    places = np.flatnonzero(held[rows])
    problem = replace(problem, anomalies=Blocks.split(training))
    return Fold(
        problem, training, rows, places, places % held.shape[1], anomalies[rows].take(places)
    )


def _widened(problem: Problem, sample: Sample, grid: Array, rank: int) -> Problem:
    """The problem at the wider sample, with areas that make its sums unbiased for the field's.

    Any cell that is seen in an image with few observations is added, and stands for itself alone.
    So those images lose none of them.
    """
    area, most = np.zeros(len(grid)), np.count_nonzero(problem.area) / 2
    if len(sample.wider) > most:
        return problem
    area[sample.wider] = sample_areas(problem.area, grid, sample.wider)
    expected = (sample.anomalies == sample.anomalies).mean(axis=1) * len(sample.wider)
    if (poor := np.flatnonzero(expected < OBSERVED_PER_MODE * rank)).size:
        (is_needed,) = problem.anomalies.map(_is_seen, rows=poor).cells
        area[is_needed] = problem.area[is_needed]
    if len(cells := np.flatnonzero(area)) > most:
        return problem
    if affordable(len(cells), problem.anomalies.n_samples) < len(cells):
        return replace(problem, area=area)
    return problem.part(cells, problem.anomalies.take(cells), area[cells])


def _is_seen(block: Array, rows: Array) -> Partial:
    return Partial(cells=(~np.isnan(block[rows]).all(axis=0),))


def _converge(
    model: Model, problem: Problem, anomalies: Array, stopping: Stopping
) -> tuple[Model, float]:
    """Sweep until the RMS misfit to the observations changes by a share under the tolerance.

    The fitted values are no guide: modes of equal size trade places without end, and to no gain.
    """
    values, seen = split_gaps(anomalies)
    previous, count = np.inf, seen.sum()
    for _ in range(stopping.max_iter):
        basis = model.basis.astype(np.float32)
        sums, (coefficients,) = fit_and_sum(model, problem)
        model = next_model(model, problem, sums)[0]
        misfits = basis @ coefficients.T
        misfits *= seen
        misfits -= values
        misfit = float(np.sqrt(np.vdot(misfits, misfits) / count))
        change, previous = abs(previous - misfit) / max(misfit, SMALLEST_MISFIT), misfit
        stopping.tick()
        if change <= stopping.tol:
            break
    return model, change


def _settle(model: Model, problem: Problem, stopping: Stopping) -> Model:
    """Sweep more cells until that hardly turns the modes. Only heavy noise takes more than one."""
    for _ in range(min(MOST_WIDE_SWEEPS, stopping.max_iter)):
        before, model = model.basis, sweep(model, problem)
        stopping.tick()
        turned = 1 - np.sum((before.T @ model.basis[:, 1:]) ** 2, axis=0)
        if turned @ model.power[1:] <= SETTLED**2 * model.power[1:].sum():
            break
    return model


def _refit(model: Model, sampled: Problem, problem: Problem) -> tuple[Array, Array]:
    """A strongly shrunk sweep forgets the detail that `model` had seen, and the next refits it."""
    strong = np.sqrt(max(first_shrinkage(model), model.shrinkage) * model.shrinkage)
    for shrinkage in (strong, model.shrinkage):
        model = sweep(replace(model, shrinkage=shrinkage), sampled)
    return model.basis, fit_cells(model, problem)
