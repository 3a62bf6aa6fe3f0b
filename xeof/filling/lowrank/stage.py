"""Fit the low-rank model to a loaded field."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.anomalies import (
    Anomalies,
    Removal,
    check_request,
    most_modes,
    remove_baseline,
    terms_of,
)
from xeof.fields.baseline import Baseline, Terms
from xeof.fields.loading import Field
from xeof.filling.lowrank.classic import classic_dineof
from xeof.filling.lowrank.model import Problem
from xeof.filling.lowrank.series import join_terms
from xeof.filling.lowrank.solver import GapFit, Sample, Stopping, dineof, draw_sample
from xeof.filling.support import Support
from xeof.filling.validation import held_points

Limits = tuple[float | None, float | None]
Bounds = Limits | Mapping[Hashable, Limits | None] | None
Validation = str | xr.DataArray | None

MOST_MODES = 64
"""The cap on the rank when the user sets none."""
CLASSIC_MODES = 30
FILL_MODES = 25
"""Kriging does the work of further modes, and more cheaply."""
REPEATS_OF_A_CONSTANT = 4
SEASONAL_MODES = 11
LONGEST_BLANK = 0.2
"""In years. Across a longer time with no observation, only a climatology knows the season."""
STOPPING = {False: (5e-3, 100), True: (1e-3, 300)}
"""The tolerance and the iteration cap, by `classic`."""


@dataclass(frozen=True)
class Request:
    """The keywords that only gap fillers take."""

    n: int | None = None
    classic: bool = False
    bounds: Bounds = None
    validation: Validation = None
    seed: int = 0
    tol: float | None = None
    max_iter: int | None = None
    tick: Callable[[], object] = lambda: None
    support: Support = Support()  # noqa: RUF009  (it is frozen)
    local: bool = False
    """Whether a local analysis follows the EOFs."""

    def stopping(self) -> Stopping:
        tol, max_iter = STOPPING[bool(self.classic)]
        tol = tol if self.tol is None else self.tol
        max_iter = max_iter if self.max_iter is None else self.max_iter
        if not (tol > 0 and max_iter >= 1):
            raise ValueError(
                f"tol={tol} and max_iter={max_iter} must be positive, as in "
                "dineof(tol=1e-3, max_iter=300)."
            )
        return Stopping(tol, max_iter, self.tick)


@dataclass(frozen=True)
class Estimate:
    """A fit that estimates each value as `series @ maps.T`, in the units of the analysis."""

    series: Array
    maps: Array
    n_fixed: int
    """The number of leading terms that are the baseline and not modes."""
    groups: list[int]
    """A number for each variable, which the components of a vector share."""
    units: list[float]
    """The size of each variable's typical anomaly."""
    scale: Array
    """What the anomalies of each cell were divided by."""
    baseline: Baseline
    terms: Terms
    problem: Problem
    held: str | tuple[Array, Array]
    sample: Sample
    fit: GapFit


def estimate_gaps(field: Field, removal: Removal, request: Request) -> Estimate:
    """Fit the low-rank model to the observed values."""
    most = most_modes(field, removal)
    cap = min(
        most, CLASSIC_MODES if request.classic else FILL_MODES if request.local else MOST_MODES
    )
    n = check_request(
        field, cap if request.n is None else request.n, most, "fill" if request.local else "dineof"
    )
    rank, stopping = min(n, field.layout.samples.size - 1), request.stopping()
    held = held_points(field, request.validation, request.classic)
    # A fill needs each cell's level, whatever the user wants the EOFs taken about.
    terms = replace(terms_of(field, removal), center=True, base=None)
    anomalies = remove_baseline(field, removal, terms=terms)
    constant = (anomalies.baseline.spread == 0) & (field.count >= REPEATS_OF_A_CONSTANT)
    constant &= terms.is_mean and not request.classic
    area = np.where(constant, 0, field.area)
    level = _level(anomalies, area) if terms.is_mean else np.zeros(len(area))

    baseline = anomalies.baseline
    if request.classic and terms.is_mean:
        level = _level(anomalies, field.count)
        mean = baseline.coefficients - level[:, None]
        baseline = Baseline(baseline.design, mean, np.hypot(baseline.spread, level))
    size = np.average((baseline.spread / anomalies.scale) ** 2, weights=area * field.count)
    scale = anomalies.scale * np.sqrt(size)
    problem = Problem(
        anomalies=baseline.anomalies(field.values, scale, np.float32),
        area=area,
        level=level / scale,
        coverage=float(np.average(field.count, weights=area)) / field.layout.samples.size,
        steps=field.layout.samples.steps,
        variable=np.eye(len(field.sources), dtype=np.float32)[
            field.layout.per_cell(range(len(field.sources)))
        ],
    )
    rng = np.random.default_rng(request.seed)
    sample = draw_sample(problem, field.grid, field.site, rank, held, rng)
    if request.classic:
        fit = classic_dineof(problem.anomalies, sample, rank, stopping)
    else:
        fit = dineof(problem, sample, field.grid, terms, rank, stopping)
    loadings = fit.coefficients * np.where(constant, 0, scale)[:, None]
    series, maps = join_terms(baseline, fit.basis, loadings)
    # The default model's first column is constant: it refines the mean.
    n_fixed = baseline.design.shape[1] + (not request.classic)
    keys = [cf.vector_key(source.data) for source in field.sources]
    groups = [keys.index(key) for key in keys]
    group = field.layout.per_cell(groups)
    units = [float(np.sqrt(np.mean(scale[group == own] ** 2))) for own in groups]
    return Estimate(
        series, maps, n_fixed, groups, units, scale, baseline, terms, problem, held, sample, fit
    )


def best_estimate(field: Field, removal: Removal, request: Request) -> Estimate:
    """Remove any climatology first, or leave the seasons to the modes: the holdout decides.

    A climatology from a few gappy years takes in whichever anomalies each cell happened to see.
    """
    first, samples = estimate_gaps(field, removal, request), field.layout.samples
    if removal.anomaly is None or request.classic or field.is_complete:
        return first
    times = samples.need_times()
    blanks = np.diff(times[field.per_sample > 0], prepend=times[0], append=times[-1])
    if blanks.max() > LONGEST_BLANK:
        return first
    n = request.n and min(request.n + SEASONAL_MODES, most_modes(field, removal))
    second = estimate_gaps(field, replace(removal, anomaly=None), replace(request, n=n))

    def error(estimate: Estimate) -> float:
        ratio = (estimate.scale / first.scale)[estimate.sample.cells]
        return estimate.fit.chosen.squared_errors @ ratio**2 / np.sum(estimate.sample.holdouts)

    return min(first, second, key=error)


def _level(anomalies: Anomalies, weight: Array) -> Array:
    """How far each cell's mean lies above its variable's."""
    layout, means = anomalies.field.layout, anomalies.baseline.coefficients[:, 0]
    weight = weight + 1e-300
    overall = [np.average(means[part.cells], weights=weight[part.cells]) for part in layout.parts]
    return means - layout.per_cell(overall)
