"""Choose the shrinkage, the time filter and the rank on held-out values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xeof.engine import Array, Partial, thread_map
from xeof.filling.lowrank.model import Model, Problem, add_modes, fit_and_sum, mean_only, next_model

FIRST_RANK, GROWTH = 16, 1.6
FIRST_SMOOTHING = 0.3
OTHER_SMOOTHINGS = (0.0, None)
FIRST_SHRINKAGE, RELAXATION, MOST_STEPS = 0.25, 0.7, 40
EARLY, PATIENCE = 0.3, 6
TIE = 0.003
"""Errors closer than this share are a tie, which the simpler model wins."""
LATE, LATE_GAIN = 0.05, 0.01
"""Far down, a step must gain more: any sweep gains a little, and too weak a shrinkage does harm."""
GROWTH_GAIN = 0.005
"""More modes are tried while the last third of them lowers the error by this share."""


def first_shrinkage(model: Model) -> float:
    """Where the descent starts: strong enough to hold back all but the largest modes."""
    return FIRST_SHRINKAGE * max(float(np.sqrt(model.power[1])), 1e-3)


@dataclass(frozen=True)
class Trial:
    """One setting that was scored."""

    rank: int
    shrinkage: float
    smoothing: float | None
    squared_errors: Array
    """The sum over the held-out values of each sampled cell."""

    @property
    def error(self) -> float:
        return float(np.sqrt(self.squared_errors.sum()))


@dataclass(frozen=True)
class Swept:
    """A model of one fold after a sweep, with what that sweep found."""

    model: Model
    coefficients: Array
    before: Model
    found: Partial


@dataclass(frozen=True)
class Fold:
    """The sampled cells with one holdout hidden."""

    problem: Problem
    training: Array
    rows: Array
    """Those that have hidden values."""
    held: Array
    """The flat positions of those values, in those rows alone."""
    cells: Array
    truth: Array

    def solve(self, model: Model, found: Partial | None = None) -> Swept:
        """One sweep. If its pass is given, only the basis is refitted."""
        found = found or fit_and_sum(model, self.problem)
        refitted, rotation = next_model(model, self.problem, found.sums)
        return Swept(refitted, found.cells[0] @ rotation.astype(np.float32), model, found)

    def reconstruct(self, fit: Swept, rank: int, rows: Array | slice = slice(None)) -> Array:
        kept = slice(rank + 1)
        return fit.model.basis[rows, kept].astype(np.float32) @ fit.coefficients[:, kept].T

    def squared_errors(self, fit: Swept, rank: int) -> Array:
        """For each cell, with the leading `rank` modes."""
        errors = self.reconstruct(fit, rank, self.rows).take(self.held) - self.truth
        return np.bincount(self.cells, errors**2, self.training.shape[1])

    def grown(self, fit: Swept, rank: int) -> Model:
        residuals = self.training - self.reconstruct(fit, fit.model.rank)
        return add_modes(fit.model, residuals, self.problem, rank)


@dataclass(frozen=True)
class Candidate:
    """One fit for each fold, all with the same settings, and their pooled score."""

    fits: Sequence[Swept]
    trial: Trial

    @property
    def models(self) -> list[Model]:
        return [fit.model for fit in self.fits]

    def beats(self, other: Candidate, margin: float = TIE) -> bool:
        return self.trial.error < (1 - margin) * other.trial.error


class Search:
    """A descent in the shrinkage, one sweep a step, with modes added as they come into play."""

    def __init__(self, folds: Sequence[Fold], tick: Callable[[], object]) -> None:
        self.folds = folds
        self.tick = tick
        self.trials: list[Trial] = []

    def run(self, max_rank: int) -> Candidate:
        ordered = bool(np.isfinite(self.folds[0].problem.steps).any())
        smoothing, rank = FIRST_SMOOTHING if ordered else None, min(max_rank, FIRST_RANK)
        starts = [mean_only(fold.problem, smoothing) for fold in self.folds]
        models = self._each(lambda f, model: add_modes(model, f.training, f.problem, rank), starts)
        first = first_shrinkage(models[0])
        best = self._sweep(models, first)
        for _ in range(MOST_STEPS):
            tried = self._step(best, max_rank)
            if not tried.beats(best) and best.trial.shrinkage > EARLY * first:
                tried = self._persist(best, tried)
            if not tried.beats(best, LATE_GAIN if best.trial.shrinkage < LATE * first else TIE):
                break
            best = tried
        if best.trial.shrinkage > EARLY * first:
            best = self._tighten(best)
        return self._choose_smoothing(best) if ordered else best

    def _each(self, work: Callable[[Fold, Any], Any], items: Sequence[Any]) -> list[Any]:
        pairs = list(zip(self.folds, items, strict=True))
        return list(thread_map(lambda pair: work(*pair), pairs))

    def _score(self, fits: Sequence[Swept], rank: int | None = None) -> Candidate:
        model = fits[0].model
        rank = model.rank if rank is None else rank
        errors = [
            fold.squared_errors(fit, rank) for fold, fit in zip(self.folds, fits, strict=True)
        ]
        return Candidate(fits, Trial(rank, model.shrinkage, model.smoothing, np.sum(errors, 0)))

    def _record(self, candidate: Candidate) -> Candidate:
        self.trials.append(candidate.trial)
        self.tick()
        return candidate

    def _sweep(self, models: Sequence[Model], shrinkage: float) -> Candidate:
        models = [replace(model, shrinkage=shrinkage) for model in models]
        return self._record(self._score(self._each(Fold.solve, models)))

    def _step(self, best: Candidate, max_rank: int) -> Candidate:
        """Less shrinkage if that helps, or else more modes if they may."""
        rank, shrinkage, models = best.trial.rank, best.trial.shrinkage, best.models
        grow = rank < max_rank and best.beats(
            self._score(best.fits, int(rank / GROWTH)), GROWTH_GAIN
        )
        if grow:
            larger = min(max_rank, int(GROWTH * rank))
            models = self._each(lambda fold, fit: fold.grown(fit, larger), best.fits)
        for factor in (RELAXATION, 1) if grow else (RELAXATION,):
            candidate = self._sweep(models, factor * shrinkage)
            if candidate.beats(best):
                break
        return candidate

    def _persist(self, best: Candidate, failed: Candidate) -> Candidate:
        """Under heavy cloud the first steps gain nothing, so a flat start is not yet the end."""
        is_first_step = failed.trial.rank == best.trial.rank
        candidate = failed if is_first_step else best
        for _ in range(PATIENCE - is_first_step):
            candidate = self._sweep(candidate.models, RELAXATION * candidate.trial.shrinkage)
            if candidate.beats(best):
                break
        return candidate

    def _tighten(self, best: Candidate) -> Candidate:
        """Where noise is most of the field, even the first shrinkage may be too weak."""
        for _ in range(PATIENCE):
            candidate = self._sweep(best.models, 2 * best.trial.shrinkage)
            if not candidate.beats(best):
                break
            best = candidate
        return best

    def _choose_smoothing(self, best: Candidate) -> Candidate:
        """The filter acts on the basis alone, so the last pass serves for every choice."""
        for smoothing in OTHER_SMOOTHINGS:
            redone = [(replace(fit.before, smoothing=smoothing), fit.found) for fit in best.fits]
            weaker = self._record(self._score(self._each(lambda f, r: f.solve(*r), redone)))
            if best.beats(weaker, 0):
                break
            best = weaker
        return best
