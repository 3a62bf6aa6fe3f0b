"""Choose the shrinkage, the time filter and the rank on held-out values."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xeof.blocks import Array, thread_map
from xeof.core.lowrank import Model, Problem, add_modes, fit_cells, mean_only, sweep

FIRST_RANK = 24
FIRST_SMOOTHING = 0.3
OTHER_SMOOTHINGS = (0.0, None)
SWEEPS = 2
HALVINGS = 14
TIE = 0.003
"""Errors closer than this share are a tie, which the simpler model wins."""
GROWTH_GAIN = 0.01
"""More modes are slow, so they must lower the error by this share."""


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
class Fold:
    """The sampled cells with one holdout hidden."""

    problem: Problem
    training: Array
    rows: Array
    cells: Array
    truth: Array

    def reconstruct(self, model: Model) -> Array:
        return model.basis.astype(np.float32) @ fit_cells(model, self.problem).T

    def squared_errors(self, model: Model) -> Array:
        errors = self.reconstruct(model)[self.rows, self.cells] - self.truth
        return np.bincount(self.cells, errors**2, self.training.shape[1])

    def errors_by_rank(self, model: Model) -> Array:
        """The sum of squared errors with 1, 2, ... of the model's modes."""
        coefficients = fit_cells(model, self.problem)
        errors = -self.truth
        totals = []
        for series, loadings in zip(model.basis.T.astype("f4"), coefficients.T, strict=True):
            errors = errors + series[self.rows] * loadings[self.cells]
            totals.append(float(errors @ errors))
        return np.array(totals[1:])

    def grown(self, model: Model, rank: int) -> Model:
        residuals = self.training - self.reconstruct(model) if model.rank else self.training
        return add_modes(model, residuals, self.problem, rank)


@dataclass(frozen=True)
class Candidate:
    """One model for each fold, all with the same settings, and their pooled score."""

    models: Sequence[Model]
    trial: Trial

    def beats(self, other: "Candidate", margin: float = TIE) -> bool:
        return self.trial.error < (1 - margin) * other.trial.error


class Search:
    """A descent through one setting at a time, each fit starting from the best so far."""

    def __init__(self, folds: Sequence[Fold], tick: Callable[[], object]) -> None:
        self.folds = folds
        self.tick = tick
        self.trials: list[Trial] = []

    def run(self, max_rank: int) -> Candidate:
        ordered = bool(np.isfinite(self.folds[0].problem.steps).any())
        smoothing = FIRST_SMOOTHING if ordered else None
        models = [mean_only(fold.problem, smoothing) for fold in self.folds]
        models = self._grow(models, min(max_rank, FIRST_RANK))
        largest = max(np.sqrt(models[0].power[1]), 1e-3)
        best = self._relax(self._try(models, shrinkage=largest / 2))
        if ordered:
            best = self._choose_smoothing(best)
        while best.trial.rank < max_rank:
            larger = self._try(self._grow(best.models, min(max_rank, 2 * best.trial.rank)))
            if not larger.beats(best, GROWTH_GAIN):
                break
            best = self._relax(larger)
        return self._prune(best)

    def _each(self, work: Callable[[Fold, Model], Any], models: Sequence[Model]) -> list[Any]:
        pairs = list(zip(self.folds, models, strict=True))
        return list(thread_map(lambda pair: work(*pair), pairs))

    def _grow(self, models: Sequence[Model], rank: int) -> list[Model]:
        return self._each(lambda fold, model: fold.grown(model, rank), models)

    def _try(self, models: Sequence[Model], **settings: Any) -> Candidate:
        def fit(fold: Fold, model: Model) -> tuple[Model, Array]:
            model = replace(model, **settings)
            for _ in range(SWEEPS):
                model = sweep(model, fold.problem)
            return model, fold.squared_errors(model)

        models, errors = zip(*self._each(fit, models), strict=True)
        first = models[0]
        self.trials.append(Trial(first.rank, first.shrinkage, first.smoothing, np.sum(errors, 0)))
        self.tick()
        return Candidate(models, self.trials[-1])

    def _relax(self, best: Candidate) -> Candidate:
        """Halve the shrinkage until the error stops falling."""
        for _ in range(HALVINGS):
            looser = self._try(best.models, shrinkage=best.trial.shrinkage / 2)
            if not looser.beats(best):
                break
            best = looser
        return best

    def _choose_smoothing(self, start: Candidate) -> Candidate:
        # The present filter runs again, so that no rival wins by its extra sweeps alone.
        best = self._try(start.models)
        for smoothing in OTHER_SMOOTHINGS:
            weaker = self._try(start.models, smoothing=smoothing)
            if best.beats(weaker):
                break
            best = weaker
        return best

    def _prune(self, best: Candidate) -> Candidate:
        """Drop the trailing modes that do not lower the error."""
        errors = np.sqrt(sum(self._each(Fold.errors_by_rank, best.models)))
        rank = 1 + int(np.argmax(errors <= (1 + TIE) * errors.min()))
        if rank == best.trial.rank:
            return best
        smaller = self._try([model.truncated(rank) for model in best.models])
        return best if best.beats(smaller, 2 * TIE) else smaller
