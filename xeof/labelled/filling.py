"""Run a gap filler on a loaded field, and label what comes back."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xeof.blocks import Array, Blocks, PerCell
from xeof.core.baseline import Baseline
from xeof.core.classic import classic_dineof
from xeof.core.dineof import GapFit, Sample, Stopping, dineof, draw_sample
from xeof.core.linalg import fill_nan
from xeof.core.lowrank import Problem
from xeof.core.pca import pca
from xeof.labelled.analysis import (
    Anomalies,
    Removal,
    check_request,
    label_modes,
    most_modes,
    remove_baseline,
    terms_of,
)
from xeof.labelled.field import Field, for_variable
from xeof.labelled.filled import FilledResult
from xeof.labelled.validation import held_points, report

Limits = tuple[float | None, float | None]
Bounds = Limits | Mapping[Hashable, Limits | None] | None
Validation = str | xr.DataArray | None

MOST_MODES = 64
"""The cap on the rank when the user sets none."""
CLASSIC_MODES = 30
REPEATS_OF_A_CONSTANT = 4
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
    scale: Array
    """What the anomalies of each cell were divided by."""
    sample: Sample
    fit: GapFit


def fill_gaps(field: Field, removal: Removal, request: Request) -> FilledResult:
    """Fit the low-rank model, fill the gaps with it, and take the EOFs of the filled field."""
    layout = field.layout
    names = [part.name for part in layout.parts]
    limits = [
        _limits(for_variable(request.bounds, "bounds", source.data, names), part.log)
        for part, source in zip(layout.parts, field.sources, strict=True)
    ]
    estimate = estimate_gaps(field, removal, request)
    state, settings = _modes_of_filled(field, removal, request, estimate, limits)
    series = layout.samples.unsort(estimate.series)
    for part, source, limit in zip(layout.parts, field.sources, limits, strict=True):
        given = source.data.variable
        operands = (layout.samples.dims, series.astype(part.dtype), part.scatter(estimate.maps))
        filled = part.field(partial(_fill_output, limit, part.log), *operands, given)
        if source.mask is not None:
            filled = filled.where(source.mask, given)
        filled.attrs = dict(part.attrs)
        flags = filled.notnull() & given.isnull()
        flags.attrs = {"long_name": "whether the value was filled"}
        state["filled" + part.suffix], state["was_filled" + part.suffix] = filled, flags
    variables, settings["validation"] = report(field, estimate.sample, estimate.fit, estimate.scale)
    settings["bounds"] = [[None if np.isinf(end) else end for end in limit] for limit in limits]
    settings["seed"] = request.seed
    return FilledResult(state.assign(variables), settings, layout)


def estimate_gaps(field: Field, removal: Removal, request: Request) -> Estimate:
    """Fit the low-rank model to the observed values."""
    most = most_modes(field, removal)
    cap = min(most, CLASSIC_MODES if request.classic else MOST_MODES)
    n = check_request(field, cap if request.n is None else request.n, most, "dineof")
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
    )
    rng = np.random.default_rng(request.seed)
    sample = draw_sample(problem, field.grid, field.site, rank, held, rng)
    if request.classic:
        fit = classic_dineof(problem.anomalies, sample, rank, stopping)
    else:
        fit = dineof(problem, sample, field.grid, terms, rank, stopping)
    loadings = fit.coefficients * np.where(constant, 0, scale)[:, None]
    series = np.hstack([baseline.design, fit.basis])
    return Estimate(series, np.hstack([baseline.coefficients, loadings]), scale, sample, fit)


def _level(anomalies: Anomalies, weight: Array) -> Array:
    """How far each cell's mean lies above its variable's."""
    layout, means = anomalies.field.layout, anomalies.baseline.coefficients[:, 0]
    weight = weight + 1e-300
    overall = [np.average(means[part.cells], weights=weight[part.cells]) for part in layout.parts]
    return means - layout.per_cell(overall)


def _modes_of_filled(
    field: Field, removal: Removal, request: Request, estimate: Estimate, limits: list[Any]
) -> tuple[xr.Dataset, dict[str, Any]]:
    layout = field.layout
    ends = None
    if np.isfinite(limits).any():
        with np.errstate(divide="ignore"):
            own = [
                np.log(np.maximum(limit, 0)) if part.log else limit
                for part, limit in zip(layout.parts, limits, strict=True)
            ]
        ends = PerCell(np.array(own)[layout.per_cell(range(len(own)))])
    series, maps = (array.astype(layout.dtype) for array in (estimate.series, estimate.maps))
    filled: Blocks = field.values.then(_fill_tile, series, PerCell(maps), ends)
    anomalies = remove_baseline(field, removal, filled)
    n = estimate.fit.chosen.rank if request.n is None else request.n
    modes = pca(anomalies.blocks, field.area, n, layout.samples.size - 1)
    return label_modes(anomalies, modes, "classic dineof" if request.classic else "dineof")


def _limits(bounds: Any, log: bool) -> tuple[float, float]:
    try:
        low, high = (None, None) if bounds is None else bounds
        low, high = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        low = high = np.nan
    if not low < high or (log and high <= 0):
        raise ValueError(
            f"bounds={bounds!r} must be a lower and a higher limit, as in bounds=(0, 100) or "
            "bounds=(-1.8, None)."
        )
    return low, high


def _fill_tile(tile: Array, series: Array, maps: Array, ends: Array | None) -> Array:
    guess = series @ maps.T
    return fill_nan(tile, guess if ends is None else guess.clip(*ends.T.astype(guess.dtype)))


def _fill_output(limits: Any, log: bool, series: Array, maps: Array, given: Array) -> Array:
    guess = series @ maps.T
    if log:
        np.exp(guess, out=guess)
    return fill_nan(given, guess.clip(*limits) if np.isfinite(limits).any() else guess)
