"""Pose the low-rank problem of a loaded field, and solve it by one of two algorithms."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from xeof.engine import Array
from xeof.fields.anomalies import Anomalies, Removals
from xeof.fields.baseline import Baseline, Design
from xeof.fields.loading import Field
from xeof.filling.holdout import Clouds, Holdout, RandomPoints
from xeof.filling.lowrank.classic import FortranPoints, classic_dineof
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import join_terms
from xeof.filling.lowrank.solver import GapFit, Sample, Stopping, dineof, draw_sample
from xeof.modes.fit import most_modes

REPEATS_OF_A_CONSTANT = 4
SEASONAL_MODES = 11
LONGEST_BLANK = 0.2
"""In years. Across a longer time with no observation, only a climatology knows the season."""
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
        constant = (baseline.spread == 0) & (field.count >= REPEATS_OF_A_CONSTANT)
        constant &= anomalies.design.is_mean
        return baseline, _level(anomalies, np.where(constant, 0, field.area)), constant

    def solve(
        self, problem: Problem, sample: Sample, anomalies: Anomalies, rank: int, stopping: Stopping
    ) -> GapFit:
        return dineof(problem, sample, anomalies.field.grid, anomalies.design, rank, stopping)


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
    """A fit that estimates each value as `series @ maps.T`, and all that led to it."""

    series: Array
    maps: Array
    n_fixed: int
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
    first, removals = _solve(field, request), request.removals
    seasonal = any(own.anomaly for own in removals)
    if not (seasonal and request.algorithm.tries_seasons_as_modes) or field.is_complete:
        return first
    times = field.layout.samples.need_times()
    blanks = np.diff(times[field.per_sample > 0], prepend=times[0], append=times[-1])
    if blanks.max() > LONGEST_BLANK:
        return first
    rank = min(request.rank + SEASONAL_MODES * request.is_stated, most_modes(field, removals))
    unseasoned = tuple(replace(own, anomaly=None) for own in removals)
    second = _solve(field, replace(request, removals=unseasoned, rank=rank))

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
    loadings = fit.coefficients * np.where(constant, 0, scale)[:, None]
    series, maps = join_terms(baseline, fit.basis, loadings)
    n_fixed, design = baseline.design.shape[1] + algorithm.constant_terms, anomalies.design
    group = layout.per_cell(field.groups)
    units = tuple(float(np.sqrt(np.mean(scale[group == own] ** 2))) for own in field.groups)
    return Solution(
        series, maps, n_fixed, removals, units, scale, baseline, design, problem, sample, fit
    )


def _level(anomalies: Anomalies, weight: Array) -> Array:
    """How far each cell's mean lies above its variable's. 0 under a climatology or a trend."""
    layout, design, weight = anomalies.field.layout, anomalies.design, weight + 1e-300
    means = anomalies.baseline.coefficients[np.arange(len(weight)), design.starts[design.choice]]
    overall = [np.average(means[part.cells], weights=weight[part.cells]) for part in layout.parts]
    return (means - layout.per_cell(overall)) * design.is_mean
