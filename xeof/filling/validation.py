"""The holdout, from the user's keyword to the record of how well it was predicted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.labels import Maps, unused
from xeof.fields.layout import Layout
from xeof.fields.loading import Field, boolean
from xeof.filling.calibration import Calibration
from xeof.filling.holdout import Clouds, GivenPoints, Holdout
from xeof.filling.lowrank.fitting import Algorithm, Solution
from xeof.filling.stages import HeldTile
from xeof.keywords import by_variable
from xeof.records import Later

NO_FILTER = -1.0
SAME = 1.05
"""Scores within this factor are as good as equal."""


def holdout_of(field: Field, validation: Any, algorithm: Algorithm) -> Holdout:
    """What the keyword `validation` stands for."""
    if validation is None or isinstance(validation, str):
        return {None: algorithm.default, "random": algorithm.random, "clouds": Clouds()}[validation]
    layout, samples, points = field.layout, field.layout.samples, []
    if isinstance(validation, xr.Dataset):
        validation = {name: validation[name] for name in layout.names if name in validation}
    given = by_variable(validation, "validation", layout.names)
    for part, source, own in zip(layout.parts, field.sources, given, strict=True):
        own = xr.DataArray(False) if own is None else own
        flags = boolean(own, source.data, "validation").set_dims(samples.sizes | part.space).data
        rows, places = np.divmod(np.asarray(np.flatnonzero(flags)), flags.size // samples.size)
        cells = part.scatter(np.arange(part.cells.stop), -1, np.intp).ravel()[places]
        points.append(np.stack([np.argsort(samples.order)[rows], cells])[:, cells >= 0])
    return GivenPoints(*np.hstack(points))


@dataclass(frozen=True)
class Score:
    """How well one variable's held-out values were predicted."""

    rmse: float
    """Over the gaps that are filled, as far as rehearsals can tell."""
    points: int
    eof_rmse: float | None = None
    """That of the low-rank stage alone, if others follow it."""
    holdout_rmse: float | None = None
    """That at the `points` alone, if some gaps are harder than the holdout's."""


@dataclass(frozen=True, eq=False)
class Report:
    """The settings and the error of each trial of the low-rank stage, and the final scores."""

    n: xr.Variable
    shrinkage: xr.Variable
    time_filter: xr.Variable
    rmse: Maps
    trial: int
    """The one that was chosen."""
    holdouts: int
    converged: bool
    scores: Later[tuple[Score, ...]]

    @classmethod
    def of(cls, layout: Layout, solution: Solution) -> Report:
        sample, trials, dim = solution.sample, solution.fit.trials, unused("trial", layout.taken)
        chosen = [trial is solution.fit.chosen for trial in trials].index(True)
        squares = np.array([t.squared_errors for t in trials]) * solution.scale[sample.cells] ** 2
        counts = np.sum([held.sum(axis=0) for held in sample.holdouts], axis=0)
        errors, scores = [], []
        for part in layout.parts:
            own = (sample.cells >= part.cells.start) & (sample.cells < part.cells.stop)
            points = int(counts[own].sum())
            rmse = np.sqrt(squares[:, own].sum(axis=1) / (points or np.nan))
            errors.append(
                xr.Variable(dim, rmse, part.described("RMS error of {} at the held-out values"))
            )
            scores.append(Score(float(rmse[chosen]), points))

        def tried(values: Sequence[float], long_name: str) -> xr.Variable:
            return xr.Variable(dim, values, {"long_name": long_name})

        return cls(
            n=tried([trial.rank for trial in trials], "rank of the fill"),
            shrinkage=tried(
                [trial.shrinkage / np.sqrt(layout.samples.size) for trial in trials],
                "size of a mode that is held back by half, in standard deviations",
            ),
            time_filter=tried(
                [NO_FILTER if trial.smoothing is None else trial.smoothing for trial in trials],
                "how far the persistence of each mode is raised towards 1, or -1 for no filter",
            ),
            rmse=tuple(errors),
            trial=chosen,
            holdouts=len(sample.holdouts),
            converged=solution.fit.converged,
            scores=Later.known(tuple(scores)),
        )

    def labelled(self, layout: Layout, held_out: Maps | None) -> xr.Dataset:
        """`FilledResult.validation`."""
        tried = {"n": self.n, "shrinkage": self.shrinkage, "time_filter": self.time_filter}
        attrs: dict[str, Any] = {name: own.values[self.trial].item() for name, own in tried.items()}
        attrs |= {"trial": self.trial, "holdouts": self.holdouts, "converged": int(self.converged)}
        for number, score in enumerate(self.scores.value):
            attrs |= {layout.joined(k, number): v for k, v in vars(score).items() if v is not None}
        table = layout.table({**tried, "rmse": self.rmse, "mask": held_out or ()})
        return table.set_coords(list(tried)).assign_attrs(attrs)


def scores_of(errors: Mapping[HeldTile, Array], units: Sequence[float]) -> tuple[Score, ...]:
    """Each variable's RMSE with the local stages, whose `errors` these are, and without."""
    scores = []
    for variable, unit in enumerate(units):
        own = [(left, case.truth) for case, left in errors.items() if case.variable == variable]
        count = sum(len(left) for left, _ in own)
        squares = np.array([sum(float(pair[at] @ pair[at]) for pair in own) for at in (0, 1)])
        with_stages, without = (unit * np.sqrt(squares / (count or np.nan))).tolist()
        scores.append(Score(with_stages, count, without))
    return tuple(scores)


def for_all_gaps(
    scores: Sequence[Score], calibration: Calibration, was_filled: Maps | None
) -> tuple[Score, ...]:
    """Scores under clouds, pooled with those in long gaps and at scarce cells by their shares.

    `was_filled` is needed only if some gaps are left open.
    """
    rehearsal, pooled = calibration.rehearsal, []
    hard, sampled = rehearsal.hard_gaps, rehearsal.cells[: rehearsal.n_sampled]
    if not (hard.long.any() or hard.scarce.any()):
        return tuple(scores)
    rehearsed = [
        scores_of(calibration.left(folds, calibration.pipeline.stages), rehearsal.units)
        for folds in (rehearsal.long_gaps, *rehearsal.scarce_cells)
    ]
    for part, score in zip(calibration.layout.parts, scores, strict=True):
        own = np.flatnonzero((sampled >= part.cells.start) & (sampled < part.cells.stop))
        gaps = ~rehearsal.seen[:, own]
        if was_filled is not None:
            places = np.unravel_index(
                part.valid[sampled[own] - part.start], [*part.space.values()] or [1]
            )
            cell = unused("cell", calibration.layout.taken)
            points = {
                dim: xr.Variable(cell, at) for dim, at in zip(part.space, places, strict=False)
            }
            gaps = calibration.layout.samples.sort(was_filled[part.number].isel(points)).reshape(
                gaps.shape
            )
        square = score.rmse**2
        for kind, found in zip((hard.long[:, own], *hard.scarce[:, own]), rehearsed, strict=True):
            if found[part.number].points:
                # A rehearsal that finds them easier than clouds has only met calmer cells.
                share = np.sum(gaps & kind) / max(gaps.sum(), 1)
                square += share * max(found[part.number].rmse ** 2 - score.rmse**2, 0)
        differs = square > (SAME * score.rmse) ** 2
        pooled.append(
            replace(score, rmse=float(square**0.5), holdout_rmse=score.rmse) if differs else score
        )
    return tuple(pooled)
