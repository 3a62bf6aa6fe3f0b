"""Pose the low-rank problem of a loaded field, and solve it by one of two algorithms."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array, Partial, PerCell
from xeof.fields.anomalies import Anomalies, Removals, design_of
from xeof.fields.baseline import Baseline, Design
from xeof.fields.loading import Field
from xeof.filling.holdout import Clouds, Holdout, RandomPoints
from xeof.filling.lowrank.classic import FortranPoints, classic_dineof
from xeof.filling.lowrank.cycles import Cycles, Seasons
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import Factors
from xeof.filling.lowrank.solver import GapFit, Sample, Stopping, dineof, draw_sample
from xeof.modes.fit import most_modes

REPEATS_OF_A_CONSTANT, REPEATS_OF_A_COMMON_VALUE = 4, 40
"""A cell is constant once it has shown one value so often. Dry days are common, and prove less."""
SEASONAL_MODES = 11
FEWEST_PER_TERM = 1.5
"""A climatology from fewer observations of a cell is those observations, and leaves no anomaly."""
LONGEST_BLANK = 0.2
"""In years. A longer time with no observation may be a season that a climatology never sees."""
logger = logging.getLogger(__name__)


class Algorithm:
    """xeof's own: shrunken modes about each cell's mean, with a filter in time."""

    tol, max_iter = 5e-3, 100
    default: Holdout = Clouds()
    random: Holdout = RandomPoints()
    """The holdouts for `validation=None` and for `validation="random"`."""
    constant_terms = 1
    """Its first series is constant, and refines the mean."""
    tries_seasons_as_modes = True

    def pose(self, anomalies: Anomalies) -> tuple[Baseline, Array, Array]:
        """The baseline, each cell's level above its variable's, and which cells are left out."""
        field, baseline = anomalies.field, anomalies.baseline
        constant = _constant(anomalies)
        return baseline, _level(anomalies, np.where(constant, 0, field.area)), constant

    def solve(
        self, problem: Problem, sample: Sample, anomalies: Anomalies, rank: int, stopping: Stopping
    ) -> GapFit:
        field, samples = anomalies.field, anomalies.field.layout.samples
        seasons = Seasons.of(Cycles.possible(samples), samples, field.per_sample)
        return dineof(problem, sample, field.grid, anomalies.design, seasons, rank, stopping)


class Published(Algorithm):
    """That of Beckers and Rixen (2003), about one mean for the whole field."""

    tol, max_iter = 1e-3, 300
    default = random = FortranPoints()
    constant_terms = 0
    tries_seasons_as_modes = False

    def pose(self, anomalies: Anomalies) -> tuple[Baseline, Array, Array]:
        baseline, design = anomalies.baseline, anomalies.design
        level, coefficients = _level(anomalies, anomalies.field.count), baseline.coefficients.copy()
        coefficients[np.arange(len(level)), design.starts[design.choice]] -= level
        baseline = Baseline(baseline.design, coefficients, np.hypot(baseline.spread, level))
        return baseline, level, np.zeros(len(level), bool)

    def solve(
        self, problem: Problem, sample: Sample, anomalies: Anomalies, rank: int, stopping: Stopping
    ) -> GapFit:
        return classic_dineof(problem.anomalies, sample, rank, stopping)


@dataclass(frozen=True)
class Request:
    """What the stage is asked for."""

    algorithm: Algorithm
    removals: Removals
    rank: int
    """The most modes."""
    is_stated: bool
    """Whether the user set that, and so meant modes beyond any climatology."""
    holdout: Holdout
    seed: int
    stopping: Stopping


@dataclass(frozen=True)
class Solution:
    """A fit, and all that led to it."""

    factors: Factors
    removals: Removals
    units: tuple[float, ...]
    scale: Array
    """What the anomalies of each cell were divided by."""
    baseline: Baseline
    design: Design
    problem: Problem
    sample: Sample
    fit: GapFit


def best_solution(field: Field, request: Request) -> Solution:
    """Remove any climatology first, or leave the seasons to the modes: the holdout decides.

    A climatology from a few gappy years takes in whichever anomalies each cell happened to see.
    """
    removals = request.removals
    seasonal = any(own.anomaly for own in removals)
    if not (seasonal and request.algorithm.tries_seasons_as_modes) or field.is_complete:
        return _solve(field, request)
    rank = min(request.rank + SEASONAL_MODES * request.is_stated, most_modes(field, removals))
    unseasoned = tuple(replace(own, anomaly=None) for own in removals)
    second = _solve(field, replace(request, removals=unseasoned, rank=rank))
    times = field.layout.samples.need_times()
    blanks = np.diff(times[field.per_sample > 0], prepend=times[0], append=times[-1])
    n_terms = max(own.span().shape[1] for own in design_of(field.layout, removals).terms)
    is_sparse = np.median(field.count) < FEWEST_PER_TERM * n_terms
    if is_sparse or (blanks.max() > LONGEST_BLANK and second.factors.cycles.annual):
        return second
    first = _solve(field, request)

    def error(solution: Solution) -> float:
        ratio = (solution.scale / first.scale)[solution.sample.cells]
        return solution.fit.chosen.squared_errors @ ratio**2 / np.sum(solution.sample.holdouts)

    logger.info("held-out variance: %g with a climatology, %g without", error(first), error(second))
    return min(first, second, key=error)


def _solve(field: Field, request: Request) -> Solution:
    layout, algorithm = field.layout, request.algorithm
    # A fill needs each cell's level, whatever the user wants the EOFs taken about.
    removals = tuple(
        replace(own.unfiltered, center=True, base_period=None) for own in request.removals
    )
    anomalies = Anomalies.of(field, removals)
    baseline, level, constant = algorithm.pose(anomalies)
    area = np.where(constant, 0, field.area)
    size = np.average((baseline.spread / anomalies.scale) ** 2, weights=area * field.count)
    scale = anomalies.scale * np.sqrt(size)
    problem = Problem(
        anomalies=baseline.anomalies(field.values, scale, np.float32),
        area=area,
        level=level / scale,
        coverage=float(np.average(field.count, weights=area)) / layout.samples.size,
        steps=layout.samples.steps,
        variable=np.eye(len(layout.parts), dtype=np.float32)[
            layout.per_cell(range(len(layout.parts)))
        ],
    )
    rank = min(request.rank, layout.samples.size - 1)
    sample = draw_sample(problem, field.grid, field.site, rank, request.holdout, request.seed)
    fit = algorithm.solve(problem, sample, anomalies, rank, request.stopping)
    factors = Factors.of(
        baseline,
        fit.basis,
        fit.coefficients,
        np.where(constant, 0, scale),
        algorithm.constant_terms,
        fit.seasons,
        field.per_sample,
        layout.dtype,
    )
    group = layout.per_cell(field.groups)
    units = tuple(float(np.sqrt(np.mean(scale[group == own] ** 2))) for own in field.groups)
    return Solution(
        factors, removals, units, scale, baseline, anomalies.design, problem, sample, fit
    )


def _constant(anomalies: Anomalies) -> Array:
    """The cells whose observations are all equal, and too many for that to be chance."""
    field, baseline, design = anomalies.field, anomalies.baseline, anomalies.design
    varies = baseline.spread > 0
    constant = ~varies & design.is_mean & (field.count >= REPEATS_OF_A_CONSTANT)
    if (unsure := constant & (field.count < REPEATS_OF_A_COMMON_VALUE)).any():
        means = baseline.coefficients[np.arange(len(varies)), design.starts[design.choice]]
        values, which = np.unique(means[unsure], return_inverse=True)
        (counts,) = field.values.map(_count_equal, values=values, cells=PerCell(varies)).sums
        constant[unsure] = counts[which] == 0
    return constant


def _count_equal(block: Array, values: Array, cells: Array) -> Partial:
    """How often those `cells` hold each of the sorted `values`."""
    own = block[:, cells]
    found = np.searchsorted(values, own[np.isin(own, values)])
    return Partial((np.bincount(found, minlength=len(values)),))


def _level(anomalies: Anomalies, weight: Array) -> Array:
    """How far each cell's mean lies above its variable's. 0 under a climatology or a trend."""
    layout, design, weight = anomalies.field.layout, anomalies.design, weight + 1e-300
    means = anomalies.baseline.coefficients[np.arange(len(weight)), design.starts[design.choice]]
    overall = [np.average(means[part.cells], weights=weight[part.cells]) for part in layout.parts]
    return (means - layout.per_cell(overall)) * design.is_mean
