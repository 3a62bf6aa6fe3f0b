"""Run a gap filler on a loaded field, and label what comes back."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, PerCell, hold, single_threaded_blas
from xeof.fields.anomalies import Removal, label_modes, remove_baseline
from xeof.fields.loading import Field, for_variable, load_blocks
from xeof.filling.lattice import Lattice
from xeof.filling.lowrank.stage import Estimate, Request, best_estimate
from xeof.filling.patches import gather_study, users_cases
from xeof.filling.pipeline import Filler, keep_unfilled, masked
from xeof.filling.result import FilledResult, model_variables
from xeof.filling.uncertainty.calibration import Calibration
from xeof.filling.validation import report
from xeof.linalg.masked import fill_nan
from xeof.linalg.svd import pca


@single_threaded_blas()
def fill_gaps(field: Field, removal: Removal, request: Request) -> FilledResult:
    """Fit the model, fill the gaps with it, and take the EOFs of the filled field."""
    layout, samples = field.layout, field.layout.samples
    names = [part.name for part in layout.parts]
    pairs = list(zip(layout.parts, field.sources, strict=True))
    limits = [
        _limits(for_variable(request.bounds, "bounds", source.data, names), part.log)
        for part, source in pairs
    ]
    request.support.check(samples)
    estimate = best_estimate(field, removal, request)
    variables, validation = report(field, estimate.sample, estimate.fit, estimate.scale)
    lattices = [Lattice.of(source.data, part, samples) for part, source in pairs]
    study, cells = gather_study(field, estimate, lattices, request.seed)
    calibration = Calibration(study, estimate.groups, request.local)
    if request.local:
        scores = calibration.tune(users_cases(study, cells, estimate.held))
        for part, score in zip(layout.parts, scores, strict=True):
            keys = [name + part.suffix for name in ("rmse", "eof_rmse", "points")]
            validation |= dict(zip(keys, score, strict=True))
        request.tick()

    complete = []
    for number, (part, source) in enumerate(pairs):
        filler = Filler(
            lattices[number],
            estimate.series,
            estimate.maps,
            estimate.n_fixed,
            estimate.units[number],
            limits[number],
        )
        given = source.data.variable
        observed = masked(given, source.mask)
        correction = filler.correction(observed, calibration["stages"][number])
        if correction is not None:
            # The EOFs below need it now, and the lazy fill will need it again.
            correction = correction.copy(data=hold(correction.data))
        complete.append(filler.filled(observed, correction))
        coverage = source.per_sample / _cells_by_sample(field, number)
        allowed = request.support.where(observed, part, samples, coverage)
        filled, flags = keep_unfilled(complete[-1], given, source.mask, allowed)
        attrs = {"long_name": "share of the cells that was observed", "units": "1"}
        own = {
            "filled": filled,
            "was_filled": flags,
            "observed_fraction": layout.series(coverage, [], attrs),
        }
        if source.mask is not None:
            own["analysis_mask"] = xr.Variable(
                source.mask.dims, source.mask.data, {"long_name": "whether the value was analysed"}
            )
        variables |= {name + part.suffix: variable for name, variable in own.items()}
        request.tick()

    if request.local:
        logs = (part.log for part in layout.parts)
        loaded = (load_blocks(own, samples, log) for own, log in zip(complete, logs, strict=True))
        values = Blocks.join([blocks for blocks, _ in loaded])
    else:
        values = _filled_view(field, estimate, limits)
    anomalies = remove_baseline(field, removal, values)
    n = estimate.fit.n_strong if request.n is None else request.n
    modes = pca(anomalies.blocks, field.area, n, samples.size - 1)
    method = "fill" if request.local else "classic dineof" if request.classic else "dineof"
    state, settings = label_modes(anomalies, modes, method)
    weight = estimate.problem.area / estimate.problem.area.sum() / estimate.scale**2
    variables |= model_variables(layout, estimate.series, estimate.maps, weight)
    settings |= {
        "validation": validation,
        "bounds": limits,
        "seed": request.seed,
        "min_coverage": request.support.min_coverage,
        "n_fixed": estimate.n_fixed,
        "model_anomaly": removal.anomaly if estimate.terms.n_seasons > 1 else None,
        "units": estimate.units,
        "calibration": calibration,
    }
    return FilledResult(state.assign(variables), settings, layout)


def _cells_by_sample(field: Field, number: int) -> Array:
    """How many of a variable's cells each row could have shown, which a moving mask changes."""
    part, mask, samples = (
        field.layout.parts[number],
        field.sources[number].mask,
        field.layout.samples,
    )
    if mask is None or not set(mask.dims) & set(samples.dims):
        return np.array(len(part.valid))
    valid = xr.Variable(list(part.space), part.scatter(np.ones(part.cells.stop, bool), False, bool))
    count = (
        (mask & valid)
        .sum(list(part.space))
        .set_dims(dict(zip(samples.dims, samples.shape, strict=True)))
    )
    return np.maximum(samples.sort(xr.DataArray(count)), 1)


def _filled_view(field: Field, estimate: Estimate, limits: list[Any]) -> Blocks:
    """The field's blocks with their gaps filled on the fly, so the source is not read again."""
    layout, ends = field.layout, None
    own = np.array(limits, dtype=np.float64)
    if np.isfinite(own).any():
        logs = [part.log for part in layout.parts]
        with np.errstate(divide="ignore"):
            own[logs] = np.log(own[logs].clip(0))
        own = np.where(np.isnan(own), [-np.inf, np.inf], own)
        ends = PerCell(own[layout.per_cell(range(len(own)))])
    series, maps = (array.astype(layout.dtype) for array in (estimate.series, estimate.maps))
    return field.values.then(_fill_tile, series, PerCell(maps), ends)


def _limits(bounds: Any, log: bool) -> list[float | None]:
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
    return [None if np.isinf(end) else end for end in (low, high)]


def _fill_tile(tile: Array, series: Array, maps: Array, ends: Array | None) -> Array:
    guess = series @ maps.T
    return fill_nan(tile, guess if ends is None else guess.clip(*ends.T.astype(guess.dtype)))
