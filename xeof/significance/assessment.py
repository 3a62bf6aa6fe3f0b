"""Run the tests of significance on a fit, and label what comes back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import xarray as xr

from xeof.engine import Array, Blocks, single_threaded_blas
from xeof.fields.anomalies import Removed, design_of
from xeof.fields.labels import Labels, describe, numbering, refuse_taken
from xeof.parameters import whole
from xeof.records import ModalFit
from xeof.significance.bootstrap import (
    Resampled,
    block_length,
    draw_rows,
    pattern_intervals,
    ratio_interval,
    widened,
)
from xeof.significance.fit import Bootstrap, SignFlips, SignificanceFit
from xeof.significance.north import north_errors, persistence
from xeof.significance.resampling import Observed, explained_at_observed
from xeof.significance.spectrum import Spectrum, exact

MOST_MODES = 10
FEWEST_SAMPLES = 5
FEWEST_RESAMPLES = 10
COMPLETE_CELLS = 1000
"""How many cells are refitted by default if there are no gaps, when every method is `pca`."""


class Refittable(Protocol):
    """A method, as the tests see it."""

    @property
    def name(self) -> str: ...
    @property
    def tested_cells(self) -> int: ...
    def refit(self, anomalies: Array, area: Array, steps: Array, n: int) -> Spectrum: ...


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

    def check(self, fit: ModalFit, removed: Removed) -> None:
        """Raise unless these tests suit this fit. A count of 0 or None is always allowed."""
        samples, fewest = fit.layout.samples, int(np.ceil(1 / self.alpha - 1e-9)) - 1
        for keyword, rule in {
            "n": whole(1, fit.modes.n, example=fit.modes.n),
            "permutations": whole(fewest, example=10 * fewest),
            "resamples": whole(FEWEST_RESAMPLES, example=200),
            "block": whole(1, max(1, samples.size // 2), example=1),
        }.items():
            if value := getattr(self, keyword):
                rule.check(keyword, value, "significance")
        refuse_taken(["quantile"], [dim for part in fit.layout.parts for dim in part.space])
        if fit.modes.rotation:
            raise ValueError(
                "The tests are of eigenvalues, which rotated modes do not have. Test first and "
                "rotate the modes that pass, as in "
                "result.rotate(n=result.significance().n_significant)."
            )
        level = np.nanmean(samples.sort(fit.modes.pcs)[:, 0])
        if not all(removal.center for removal in removed.removals) and abs(level) > 0.9:
            raise ValueError(
                "Mode 1 is the mean of the field, and the tests are of variance about the mean. "
                "Fit with center=True."
            )


def assess(
    fit: ModalFit,
    removed: Removed,
    anomalies: Blocks,
    method: Refittable,
    tests: Tests,
    tick: Callable[[], object],
) -> SignificanceFit:
    """Test the modes of a fit, whose observed `anomalies` these are."""
    layout, n = fit.layout, int(tests.n or min(fit.modes.n, MOST_MODES))
    area, scale = layout.columns(layout.weights), layout.columns(removed.cell_scale)[:, None]
    patterns = layout.columns(fit.modes.patterns)[:, :n] / scale
    design = design_of(layout, [removal.plain for removal in removed.removals])
    record = Observed.of(anomalies, area, layout.samples.steps, design, method.refit)
    if len(record.rows) < FEWEST_SAMPLES:
        raise ValueError(
            f"Only {len(record.rows)} samples have data, and the tests need {FEWEST_SAMPLES}. Fit "
            "a longer record."
        )
    pcs = np.nan_to_num(layout.samples.sort(fit.modes.pcs)[record.rows, :n].astype(np.float64))
    cell_rng, null_rng, block_rng = np.random.default_rng(tests.seed).spawn(3)
    count = tests.cells or (COMPLETE_CELLS if record.refit is exact else method.tested_cells)
    variable = layout.per_cell(layout.name_ranks)
    values, own_area, design = record.sampled(count, variable, layout.sorted_cells(), cell_rng)
    labels, bootstrap = layout.with_coords(numbering("mode", n), layout.samples.dims), None

    with single_threaded_blas():
        tested, null = record.null(
            values, own_area, design, n + 1, tests.permutations, null_rng, tick
        )
        observed = explained_at_observed(record.anomalies, area, patterns, pcs)
        if tests.resamples:
            memory = np.abs(persistence(pcs, record.steps)[0]).max()
            block = int(tests.block or block_length(memory, len(pcs)))
            # Only now is it known how many samples have data.
            whole(1, len(pcs) // 2, example=1).check("block", block, "significance")
            quantiles = widened(tests.alpha, tests.resamples, block, memory, len(pcs))
            draws = draw_rows(len(pcs), block, tests.resamples, block_rng)
            resampled = record.bootstrap(values, own_area, pcs, draws, tick)
            limits, cosines = pattern_intervals(
                record.anomalies, area, patterns, pcs, resampled, quantiles
            )
            bootstrap = _intervals(
                fit, block, resampled, limits * scale[:, None], cosines, quantiles
            )
            labels = labels.with_coords({"quantile": [tests.alpha / 2, 1 - tests.alpha / 2]})
    errors, effective = north_errors(fit)
    return SignificanceFit(
        layout=Labels(labels.coords, labels.names, labels.attrs),
        method=method.name,
        alpha=float(tests.alpha),
        cells=len(own_area),
        gappy=record.refit is not exact,
        variance=fit.modes.variance[:n],
        variance_fraction=fit.modes.variance_fraction[:n],
        observed_variance_fraction=_by_mode(observed, "share of variance of observed values"),
        effective_samples=effective[:n],
        north_error=errors[:n],
        separated=_separated(fit.modes.variance.values, errors.values, tested),
        sign_flips=_sign_flips(tested[:n], null[:, :n], tests.alpha) if len(null) else None,
        bootstrap=bootstrap,
    )


def _by_mode(values: Array, long_name: str, units: str | None = "1") -> xr.Variable:
    return xr.Variable("mode", values, describe(long_name, units))


def _separated(variance: Array, error: Array, tested: Array) -> xr.Variable:
    n = len(tested) - 1
    if n == len(variance):
        # The result stops short of the next eigenvalue, so that comes from the sampled cells.
        ratio = tested[n] / max(tested[n - 1], 1e-300)
        variance, error = (np.append(values, values[-1] * ratio) for values in (variance, error))
    clear = (np.abs(np.diff(variance)) > error[:-1] + error[1:])[:n]
    name = "whether the eigenvalue is clear of its neighbours by North's rule"
    return _by_mode(clear & np.append(True, clear[:-1]), name, None)


def _sign_flips(tested: Array, null: Array, alpha: float) -> SignFlips:
    # Shares are single precision, and a tie must count against the mode.
    p_value = (1 + (null >= tested - 1e-6).sum(axis=0)) / (1 + len(null))
    threshold = np.sort(null, axis=0)[-int(alpha * (1 + len(null)) + 1e-9)]
    passed = np.logical_and.accumulate(p_value <= alpha)
    return SignFlips(
        count=len(null),
        p_value=_by_mode(p_value, "chance of as large a share from unrelated cells"),
        significant=_by_mode(passed, "whether this and all earlier modes pass", None),
        tested_fraction=_by_mode(tested, "share of variance when refitted like a surrogate"),
        null_fraction=_by_mode(threshold, "critical share of variance of the surrogates"),
    )


def _intervals(
    fit: ModalFit,
    block: int,
    resampled: Resampled,
    limits: Array,
    cosines: Array,
    quantiles: list[float],
) -> Bootstrap:
    dims, n, modes = ["quantile", "mode"], cosines.shape[1], fit.modes
    shares = resampled.variance / resampled.total[:, None]
    variance = ratio_interval(modes.variance.values[:n], resampled.variance, quantiles)
    # As odds, a share cannot be stretched past 1.
    own = modes.variance_fraction.values[:n].astype(np.float64)
    odds = ratio_interval(_odds(own), _odds(shares), quantiles)
    attrs = describe("limits of variance", "{}", modes.variance.attrs.get("units"))
    return Bootstrap(
        count=len(cosines),
        block=block,
        variance_interval=xr.Variable(dims, variance, attrs),
        fraction_interval=xr.Variable(dims, odds / (1 + odds), describe("limits of share", "1")),
        congruence=_by_mode(np.median(cosines, axis=0), "median cosine with resampled patterns"),
        pattern_interval=fit.layout.maps(limits, dims, "limits of the EOF pattern of {}"),
    )


def _odds(share: Array) -> Array:
    return share / np.maximum(1 - share, 1e-12)
