"""Fit the stages of a recipe to a loaded field, fill it, and take the EOFs of what that gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xeof.engine import Array, single_threaded_blas
from xeof.fields.anomalies import Anomalies, removals_of
from xeof.fields.labels import Maps
from xeof.fields.loading import Field
from xeof.filling.adjusting.adjustments import Adjustment, blocks_of, guesses_of
from xeof.filling.calibration import Calibration
from xeof.filling.combining.inputs import Inputs
from xeof.filling.combining.training import Trained
from xeof.filling.fit import FilledField, FilledFit, observed_of
from xeof.filling.flow.stage import Flow
from xeof.filling.holdout import Clouds
from xeof.filling.kriging.coasts import Coasts
from xeof.filling.kriging.levels import Levels
from xeof.filling.kriging.regions import Regions
from xeof.filling.kriging.stage import Kriging
from xeof.filling.lagged.stage import MOST_SERIES, Lagged
from xeof.filling.lowrank.fitting import Algorithm, Published, Request
from xeof.filling.lowrank.method import Filling
from xeof.filling.lowrank.solver import Stopping
from xeof.filling.lowrank.stage import limits_of
from xeof.filling.lowrank.variances import Gains
from xeof.filling.refining.patterns import LocalPatterns
from xeof.filling.refining.scales import Rescaling
from xeof.filling.stages import Stage
from xeof.filling.support import Support, supported, warn_if_no_gap_is_left
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.unseen.extension import Extension, Extensions, extended, with_their_errors
from xeof.filling.unseen.holes import unseen_cells
from xeof.filling.validation import Report, for_all_gaps, holdout_of, scores_of
from xeof.keywords import FillKeywords, HoldoutKeywords, by_variable
from xeof.modes.fit import count_modes, fit_of, modes_holding
from xeof.parameters import is_share, one_seed
from xeof.progress import progress_bar
from xeof.records import Later


@dataclass(frozen=True)
class Recipe:
    """A gap filler: the algorithm of its low-rank stage, and the local stages that follow."""

    name: str
    algorithm: Algorithm
    most_modes: int
    """The cap on the rank when the user sets none."""
    stages: Sequence[type[Stage]] = ()

    def request(
        self, field: Field, n: float | None, keywords: HoldoutKeywords, tick: Callable[[], object]
    ) -> Request:
        """What the low-rank stage is asked for."""
        removals, algorithm = removals_of(field.layout, keywords), self.algorithm
        rank = count_modes(field, removals, n, self.most_modes, self.name.split()[-1])
        holdout = holdout_of(field, keywords["validation"], algorithm)
        tol, max_iter = keywords["tol"] or algorithm.tol, keywords["max_iter"] or algorithm.max_iter
        stopping, seed = Stopping(tol, max_iter, tick), one_seed(keywords["seed"])
        return Request(algorithm, removals, rank, n is not None, holdout, seed, stopping)


DINEOF = Recipe("dineof", Algorithm(), 64)
CLASSIC = Recipe("classic dineof", Published(), 30)
STAGES = Kriging, Regions, Coasts, Flow, Lagged, Levels, LocalPatterns, Rescaling
FILL = Recipe("fill", Algorithm(), 25, STAGES)
"""Kriging does the work of further modes, and more cheaply."""
TILING = Tiling()
LONG_RECORD = 500
"""In samples. Its measured covariances say more of a few stations than their positions do."""


def fill_gaps(
    field: Field,
    n: float | None,
    recipe: Recipe,
    keywords: FillKeywords,
    domain: Any = None,
    inputs: Inputs | None = None,
) -> FilledFit:
    """The whole of `dineof` and `fill`. The models of the errors are left until they are read."""
    with progress_bar(keywords["progress"], recipe.name) as bar, single_threaded_blas():
        return _fill_gaps(field, n, recipe, keywords, domain, inputs or Inputs(), bar.update)


def _fill_gaps(
    field: Field,
    n: float | None,
    recipe: Recipe,
    keywords: FillKeywords,
    domain: Any,
    inputs: Inputs,
    tick: Callable[[], object],
) -> FilledFit:
    layout, names = field.layout, field.layout.names
    bounds = tuple(map(limits_of, layout.parts))
    coverages = by_variable(keywords["min_coverage"], "min_coverage", names)
    gaps = by_variable(keywords["max_gap"], "max_gap", names)
    supports = list(map(partial(Support.of, layout.samples), coverages, gaps, strict=True))
    request = recipe.request(field.everywhere, None if is_share(n) else n, keywords, tick)
    warn_if_no_gap_is_left(field)
    unseen = unseen_cells(field, domain)
    supports = [replace(own, exempt=cells) for own, cells in zip(supports, unseen, strict=True)]

    tiling = TILING
    if layout.samples.size >= LONG_RECORD:
        tiling = replace(tiling, fewest_places=MOST_SERIES + 1)
    train = partial(Trained.of, request=request, kinds=recipe.stages, tiling=tiling)
    trained, adjustments, combined = inputs.trained(field, train, unseen, request.seed)
    inner, pipeline, solution = trained.field, trained.pipeline, trained.solution
    report = Report.of(layout, solution)
    if recipe.stages:
        scores = scores_of(trained.errors, pipeline.lowrank.units)
        report = replace(report, scores=Later.known(scores))
    tick()

    complete = pipeline.predict(inner, reused=True)
    extensions = tuple(
        None
        if cells is None
        else Extension.fit(layout, part, cells, own, source.observed.notnull())
        for part, source, cells, own in zip(
            layout.parts, field.sources, unseen, complete, strict=True
        )
    )
    whole = extended(extensions, layout, complete, pipeline.bounds)
    filled, flags = departures, _ = supported(inner, whole, supports)
    if inner is field:
        matrix = pipeline.matrix(field, complete)
    else:
        field = replace(field, sources=tuple(own.estimated for own in adjustments))
        complete = tuple(map(Adjustment.completed, adjustments, whole, strict=True))
        filled, flags = supported(field, complete, supports)
        matrix = blocks_of(layout, complete)
    sample, name = solution.sample, "whether the value was in the first holdout"
    held_out = layout.flags(sample.holdouts[0], sample.cells, name)
    tick()

    anomalies = Anomalies.of(field, request.removals, matrix)
    guess = guesses_of(layout, adjustments)
    gains = Gains() if recipe is CLASSIC else Gains.of(anomalies, solution, request.seed, guess)
    n = modes_holding(n, anomalies, gains.applied) if n and is_share(n) else n
    n, chosen = (
        int(min(n or solution.fit.n_strong, np.count_nonzero(field.area))),
        solution.fit.chosen,
    )
    rehearsal, missed = trained.rehearsal, trained.errors
    del trained, solution  # Their maps would lie beside the EOFs, at the peak of memory.
    modes, each = gains.recorded(anomalies.modes(n, is_exact=False))
    method = Filling(
        recipe.name, chosen.rank, float(report.shrinkage[report.trial]), chosen.smoothing, each
    )
    fit, seen = fit_of(anomalies, modes, method), [field.coverage(part) for part in layout.parts]
    observed = partial(observed_of, departures, flags, fit.analysis_mask)
    calibration = Calibration(rehearsal, field.groups, pipeline, inner.layout, observed, missed)
    if isinstance(request.holdout, Clouds):
        limited = any(own.min_coverage or own.clock for own in supports) or any(
            mask is not None for mask in fit.analysis_mask
        )
        pooled = partial(for_all_gaps, report.scores.value, calibration, flags if limited else None)
        report = replace(report, scores=Later(pooled))
    error = partial(_errors, calibration, extensions, departures, flags, seen)
    if combined is not None:
        error = partial(combined.errors, error, adjustments)
    attrs = {"long_name": "share of the cells that was observed", "units": "1"}
    return fit.extended(
        FilledFit,
        input=None,
        pipeline=replace(pipeline, bounds=bounds),
        combined=combined,
        extensions=extensions,
        validation=report,
        min_coverage=tuple(support.min_coverage for support in supports),
        observed_fraction=tuple(layout.series(own, [], attrs) for own in seen),
        error_correlation=Later(calibration.correlation),
        single_images=Later(calibration.single_images),
        field=FilledField(
            filled, flags, held_out, Later(error), () if inner is field else departures
        ),
    )


def _errors(
    calibration: Calibration, extensions: Extensions, filled: Maps, flags: Maps, seen: list[Array]
) -> Maps:
    errors = calibration.standard_errors(flags, seen)
    return with_their_errors(extensions, calibration.layout, filled, flags, errors)
