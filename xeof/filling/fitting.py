"""Fit the stages of a recipe to a loaded field, fill it, and take the EOFs of what that gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from xeof.engine import single_threaded_blas
from xeof.fields.anomalies import Anomalies, Removals
from xeof.fields.layout import Part
from xeof.fields.loading import Field
from xeof.filling.fit import FilledField, FilledFit
from xeof.filling.kriging.stage import Kriging
from xeof.filling.lowrank.fitting import Algorithm, Published, Request
from xeof.filling.lowrank.method import Filling
from xeof.filling.lowrank.stage import Limits, LowRank
from xeof.filling.pipeline import Pipeline
from xeof.filling.rehearsal import Rehearsal
from xeof.filling.stages import Stage, fit_stages
from xeof.filling.support import Support, supported
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.uncertainty.calibration import Calibration
from xeof.filling.validation import Report, holdout_of, scores_of
from xeof.linalg.svd import leading_modes
from xeof.messages import Advice, InputError, Option
from xeof.modes.fit import count_modes, fit_of
from xeof.parameters import by_variable
from xeof.records import Later


@dataclass(frozen=True)
class Recipe:
    """A gap filler: the algorithm of its low-rank stage, and the local stages that follow."""

    name: str
    algorithm: Algorithm
    most_modes: int
    """The cap on the rank when the user sets none."""
    stages: Sequence[type[Stage]] = ()


DINEOF = Recipe("dineof", Algorithm(), 64)
CLASSIC = Recipe("classic dineof", Published(), 30)
FILL = Recipe("fill", Algorithm(), 25, [Kriging])
"""Kriging does the work of further modes, and more cheaply."""
TILING = Tiling()


@dataclass(frozen=True)
class Options:
    """The keywords that only gap fillers take."""

    n: int | None = None
    validation: Any = None
    seed: int = 0
    tol: float | None = None
    max_iter: int | None = None
    bounds: Any = None
    min_coverage: Any = 0.0
    max_gap: Any = None

    def request(
        self, field: Field, removals: Removals, recipe: Recipe, tick: Callable[[], object]
    ) -> Request:
        rank = count_modes(field, removals, self.n, recipe.most_modes, recipe.name.split()[-1])
        holdout = holdout_of(field, self.validation, recipe.algorithm)
        stated, seed = self.n is not None, int(self.seed)
        return Request(recipe.algorithm, rank, stated, holdout, seed, self.tol, self.max_iter, tick)


@single_threaded_blas()
def fill_gaps(
    field: Field, removals: Removals, recipe: Recipe, options: Options, tick: Callable[[], object]
) -> FilledFit:
    """The whole of `dineof` and `fill`. The models of the errors are left until they are read."""
    layout, names = field.layout, field.layout.names
    bounds = tuple(map(_limits, layout.parts, by_variable(options.bounds, "bounds", names)))
    coverages = by_variable(options.min_coverage, "min_coverage", names, 0.0)
    gaps = by_variable(options.max_gap, "max_gap", names)
    supports = list(map(partial(Support.of, layout.samples), coverages, gaps))
    request = options.request(field, removals, recipe, tick)

    lowrank, solution = LowRank.fit(field, removals, request)
    report, rehearsal = Report.of(layout, solution), Rehearsal.of(field, solution, request, TILING)
    cases = rehearsal.under(request.holdout) if recipe.stages else []
    stages, errors = fit_stages(recipe.stages, cases, field.groups)
    if recipe.stages:
        report = replace(report, scores=scores_of(errors, lowrank.units))
    tick()

    pipeline = Pipeline(lowrank, stages, bounds, TILING)
    complete = pipeline.predict(field, reused=True)
    filled, flags = supported(field, complete, supports)
    sample, name = solution.sample, "whether the value was in the first holdout"
    fields = FilledField(filled, flags, layout.flags(sample.holdouts[0], sample.cells, name))
    tick()

    anomalies = Anomalies.of(field, removals, pipeline.matrix(field, complete))
    n, chosen = int(options.n or solution.fit.n_strong), solution.fit.chosen
    modes = leading_modes(anomalies.blocks, field.area, n, layout.samples.size - 1)
    method = Filling(
        recipe.name, chosen.rank, float(report.shrinkage[report.trial]), chosen.smoothing
    )
    calibration = Calibration(rehearsal, field.groups, stages, errors)
    variance = Later(calibration.variance)
    attrs = {"long_name": "share of the cells that was observed", "units": "1"}
    fit = fit_of(anomalies, modes, method).extended(
        FilledFit,
        input=None,
        pipeline=pipeline,
        validation=report,
        seed=request.seed,
        min_coverage=tuple(support.min_coverage for support in supports),
        observed_fraction=tuple(layout.series(field.coverage(p), [], attrs) for p in layout.parts),
        error_variance=variance,
        error_correlation=Later(partial(calibration.correlation, variance)),
        single_images=Later(calibration.single_images),
        field=fields,
    )
    return replace(fit, field=replace(fields, error=Later(fit.errors)))


def _limits(part: Part, bounds: Any) -> Limits:
    ends = (None, None) if bounds is None else bounds
    low, high = (None if end is None or np.isinf(end) else float(end) for end in ends)
    if part.log and high is not None and high <= 0:
        fault = " leaves no value that has a log. Allow some, as in "
        raise InputError(Option("bounds", bounds), fault, Advice("bounds", (0.01, 100)), ".")
    return low, high
