"""Run the tests of significance on a result, and label what comes back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from xeof.engine import Array, single_threaded_blas
from xeof.fields.anomalies import sorted_cells
from xeof.fields.layout import describe
from xeof.modes.observations import is_filled, observed_anomalies
from xeof.modes.pearson import explained_at_observed
from xeof.significance import bootstrap
from xeof.significance.north import effective_samples, north_errors, persistence
from xeof.significance.refit import Filling, Pairwise, Refit, exact
from xeof.significance.resampling import Record
from xeof.significance.result import Significance

if TYPE_CHECKING:
    from xeof.modes.result import Result

MOST_MODES = 10
FEWEST_SAMPLES = 5
FEWEST_RESAMPLES = 10
CELLS = {"complete": 1000, "lseof": 300, "rseof": 150, "filled": 400}
"""How many cells are refitted by default, which makes each method take a few seconds."""


@dataclass(frozen=True)
class Tests:
    """The keywords of `Result.significance`."""

    n: int | None
    alpha: float
    permutations: int
    resamples: int
    block: int | None
    cells: int | None
    seed: int

    def check(self, result: Result) -> None:
        if not (isinstance(self.alpha, Real) and 0 < self.alpha < 0.5):
            raise ValueError(
                f"alpha={self.alpha!r} must be between 0 and 0.5, as in significance(alpha=0.05)."
            )
        ranges = {
            "n": (1, result.n, None),
            "permutations": (int(np.ceil(1 / self.alpha - 1e-9)) - 1, None, 0),
            "resamples": (FEWEST_RESAMPLES, None, 0),
            "block": (1, max(1, result.layout.samples.size // 2), None),
            "cells": (2, None, None),
        }
        for keyword, (low, high, unset) in ranges.items():
            value = getattr(self, keyword)
            whole = isinstance(value, Integral) and not isinstance(value, bool)
            if value != unset and not (whole and low <= value <= (high or value)):
                allowed = f"from {low} to {high}" if high else f"of at least {low}"
                raise ValueError(
                    f"{keyword}={value!r} must be {unset} or a whole number {allowed}, as in "
                    f"significance({keyword}={high or 10 * low})."
                )


def assess(result: Result, data: Any, tests: Tests, tick: Callable[[], object]) -> Significance:
    """`Result.significance`."""
    tests.check(result)
    _check_modes(result)
    layout, n = result.layout, int(tests.n or min(result.n, MOST_MODES))
    area = layout.columns(result.state, "cell_weight")
    scale = layout.columns(result.state, "cell_scale")[:, None]
    patterns = layout.columns(result.state, "patterns")[:, :n] / scale
    terms = layout.samples.terms(result.settings["anomaly"], None, result.settings["trend_origin"])
    anomalies = observed_anomalies(result, data, "significance")
    record = Record.of(anomalies, area, layout.samples.steps, terms, _refit(result))
    if len(record.rows) < FEWEST_SAMPLES:
        raise ValueError(
            f"Only {len(record.rows)} samples have data, and the tests need {FEWEST_SAMPLES}. Fit "
            "a longer record."
        )
    pcs = np.nan_to_num(layout.samples.sort(result.pcs)[record.rows, :n].astype(np.float64))
    cell_rng, null_rng, block_rng = np.random.default_rng(tests.seed).spawn(3)
    kind = "filled" if is_filled(result) else result.settings["method"]
    count = tests.cells or CELLS["complete" if record.refit is exact else kind]
    variable = layout.per_cell(np.argsort(np.argsort([str(part.name) for part in layout.parts])))
    values, own_area = record.sampled(count, variable, sorted_cells(layout, result.state), cell_rng)

    with single_threaded_blas():
        tested, null = record.null(values, own_area, n + 1, tests.permutations, null_rng, tick)
        variables = _north(result, n, tested)
        observed = explained_at_observed(record.anomalies, area, patterns, pcs)
        variables["observed_variance_fraction"] = _by_mode(
            observed, "share of variance of observed values"
        )
        if tests.permutations:
            variables |= _permutation(tested[:n], null[:, :n], tests.alpha)
        memory = np.abs(persistence(pcs, record.steps)[0]).max()
        block = int(tests.block or bootstrap.block_length(memory, len(pcs)))
        quantiles = [tests.alpha / 2, 1 - tests.alpha / 2]
        if tests.resamples:
            draws = bootstrap.draw_rows(len(pcs), block, tests.resamples, block_rng)
            resampled = record.bootstrap(values, own_area, pcs, draws, tick)
            limits, cosines = bootstrap.pattern_intervals(
                record.anomalies, area, patterns, pcs, resampled, quantiles
            )
            variables |= _intervals(result, resampled, limits * scale[:, None], cosines, quantiles)

    labels = result.state.coords.to_dataset().isel(mode=slice(n))
    labels = labels.drop_vars("quantile", errors="ignore")
    dims = {dim for variable in variables.values() for dim in variable.dims}
    state = xr.Dataset(variables, labels.drop_dims(set(labels.dims) - dims).coords)
    if tests.resamples:
        state = state.assign_coords(quantile=quantiles)
    settings = vars(tests) | {
        "n": n,
        "block": block,
        "cells": len(own_area),
        "method": result.settings["method"],
        "gappy": record.refit is not exact,
        "variables": [[part.name, part.suffix] for part in layout.parts],
    }
    return Significance(state, settings)


def _check_modes(result: Result) -> None:
    if "rotation" in result.settings:
        raise ValueError(
            "The tests are of eigenvalues, which rotated modes do not have. Test first and rotate "
            "the modes that pass, as in result.rotate(n=result.significance().n_significant)."
        )
    level = np.nanmean(result.layout.samples.sort(result.pcs)[:, 0])
    if not result.settings["center"] and abs(level) > 0.9:
        raise ValueError(
            "Mode 1 is the mean of the field, and the tests are of variance about the mean. Fit "
            "with center=True."
        )


def _refit(result: Result) -> Refit:
    if not is_filled(result):
        return Pairwise(recursive=result.settings["method"] == "rseof")
    chosen = result.settings["validation"]
    smoothing = None if chosen["time_filter"] < 0 else chosen["time_filter"]
    return Filling(chosen["n"], chosen["shrinkage"], smoothing)


def _by_mode(values: Array, long_name: str, units: str | None = "1") -> xr.Variable:
    return xr.Variable("mode", values, describe(long_name, units))


def _north(result: Result, n: int, tested: Array) -> dict[str, xr.Variable]:
    errors = north_errors(result)
    variance, error = result.variance.values, errors.values
    if n == result.n:
        # The result stops short of the next eigenvalue, so that comes from the sampled cells.
        ratio = tested[n] / max(tested[n - 1], 1e-300)
        variance, error = (np.append(values, values[-1] * ratio) for values in (variance, error))
    clear = (np.abs(np.diff(variance)) > error[:-1] + error[1:])[:n]
    kept = (result.variance, result.variance_fraction, effective_samples(result), errors)
    name = "whether the eigenvalue is clear of its neighbours by North's rule"
    return {str(member.name): member.variable[:n] for member in kept} | {
        "separated": _by_mode(clear & np.append(True, clear[:-1]), name, None)
    }


def _permutation(tested: Array, null: Array, alpha: float) -> dict[str, xr.Variable]:
    # Shares are single precision, and a tie must count against the mode.
    p_value = (1 + (null >= tested - 1e-6).sum(axis=0)) / (1 + len(null))
    threshold = np.sort(null, axis=0)[-int(alpha * (1 + len(null)) + 1e-9)]
    passed = np.logical_and.accumulate(p_value <= alpha)
    return {
        "p_value": _by_mode(p_value, "chance of as large a share from unrelated cells"),
        "significant": _by_mode(passed, "whether this and all earlier modes pass", None),
        "tested_fraction": _by_mode(tested, "share of variance when refitted like a surrogate"),
        "null_fraction": _by_mode(threshold, "critical share of variance of the surrogates"),
    }


def _intervals(
    result: Result,
    resampled: bootstrap.Resampled,
    limits: Array,
    cosines: Array,
    quantiles: list[float],
) -> dict[str, xr.Variable]:
    dims, n = ["quantile", "mode"], cosines.shape[1]
    shares = resampled.variance / resampled.total[:, None]
    variance = bootstrap.ratio_interval(result.variance.values[:n], resampled.variance, quantiles)
    # As odds, a share cannot be stretched past 1.
    own = result.variance_fraction.values[:n].astype(np.float64)
    odds = bootstrap.ratio_interval(_odds(own), _odds(shares), quantiles)
    units = result.variance.attrs.get("units")
    name = "limits of the EOF pattern of {}"
    return {
        "variance_interval": xr.Variable(
            dims, variance, describe("limits of variance", "{}", units)
        ),
        "fraction_interval": xr.Variable(dims, odds / (1 + odds), describe("limits of share", "1")),
        "congruence": _by_mode(np.median(cosines, axis=0), "median cosine with resampled patterns"),
        **result.layout.maps("pattern_interval", limits, dims, name, "{}"),
    }


def _odds(share: Array) -> Array:
    return share / np.maximum(1 - share, 1e-12)
