import numpy as np
import pytest
import xarray as xr
from distributed import Client

import xeof
from tests.support.fields import cloudy, ocean
from tests.support.noise import SIZES, planted, red_noise, sized, thinned
from tests.support.results import METHODS, fitted, panels, reopened, suited
from xeof.engine import Blocks
from xeof.fields.baseline import Design, Terms
from xeof.significance.bootstrap import draw_rows, pattern_intervals, widened
from xeof.significance.envelope import envelope
from xeof.significance.north import north_errors
from xeof.significance.resampling import Observed
from xeof.significance.spectrum import exact
from xeof.significance.surrogates import Surrogates

QUICK = {"permutations": 19, "resamples": 20}


def lag_one(values):
    return np.nanmean(values[1:] * values[:-1], axis=0) / np.nanmean(values**2, axis=0)


@pytest.mark.parametrize("memory", [0.0, 0.8])
def test_norths_errors_match_the_scatter_of_eigenvalues(memory):
    results = [planted(300, 10, memory, seed)[0].eof.pca(1) for seed in range(60)]
    scatter = np.std([result.variance[0] for result in results])
    assert np.mean([r.north_error[0] for r in results]) == pytest.approx(scatter, rel=0.2)


def test_effective_samples_follow_time_and_not_cells():
    field = planted(2000, 8, 0.8)[0]
    expected = 2000 * (1 - 0.64) / (1 + 0.64)
    assert north_errors(field.eof.pca(1).fit)[1].values[0] == pytest.approx(expected, rel=0.15)
    assert (
        north_errors(field.drop_vars("time").rename(time="member").eof.pca(1, dim="member").fit)[1]
        == 2000
    )


def test_a_travelling_wave_is_a_pair_that_is_not_separated():
    noise = red_noise(200, 24, 0.0)
    phase = np.random.default_rng(0).permutation(200)[:, None] / 200 + np.arange(24) / 24
    field = 0.1 * noise + np.cos(2 * np.pi * phase) + 2 * noise[:, 0]
    for n in (2, 3):
        tests = field.eof.pca(n).significance(permutations=0, resamples=0)
        assert tests.separated.values.tolist() == [True, False, False][:n]


@pytest.mark.parametrize(("times", "gaps"), [(400, 0), (400, 0.5), (1300, 0), (1300, 0.5)])
def test_surrogates_keep_gaps_variance_and_memory_but_no_correlation(times, gaps):
    memory = np.repeat([0.1, 0.9], 10)
    values = thinned(red_noise(times, 20, memory), gaps).values.astype("f4")
    values[:, 1] = values[:, 0]
    values -= np.nanmean(values, axis=0)
    rng = np.random.default_rng(0)
    surrogates = Surrogates.of(values, np.ones(times - 1), Terms(np.zeros(times, int)), rng)
    drawn = surrogates.draw(rng)
    np.testing.assert_array_equal(np.isnan(drawn), np.isnan(values))
    np.testing.assert_allclose(np.nanvar(drawn, axis=0), np.nanvar(values, axis=0), 1e-4)
    by_kind = [lag_one(v).reshape(2, 10).mean(axis=1) for v in (drawn, values)]
    np.testing.assert_allclose(*by_kind, atol=0.05)
    assert abs(np.nanmean(drawn[:, 0] * drawn[:, 1])) < 0.25


@pytest.mark.parametrize(
    ("method", "anomaly", "trials"),
    [("pca", None, 60), ("lseof", None, 40), ("lseof", "month", 25), ("dineof", None, 20)],
)
def test_red_noise_is_seldom_significant(method, anomaly, trials):
    p_values = []
    for seed in range(trials):
        field = thinned(red_noise(60, 40, 0.8, seed), 0 if method == "pca" else 0.5, seed)
        result = getattr(xeof, method)(field, 1, anomaly=anomaly)
        p_values.append(result.significance(permutations=19, resamples=0, seed=seed).p_value[0])
    # Uniform p-values have a mean of 0.525 and a standard deviation of 0.29.
    assert np.mean(p_values) == pytest.approx(0.525, abs=3 * 0.29 / np.sqrt(trials))
    assert np.mean(np.array(p_values) <= 0.05) <= 0.15


@pytest.mark.parametrize(("times", "gaps"), [(100, 0), (100, 0.5), (1300, 0), (1300, 0.5)])
@pytest.mark.parametrize("kind", ["seasonal", "drifting"])
def test_surrogates_keep_changes_of_variance(kind, times, gaps):
    values = thinned(sized(red_noise(times, 120, 0.6), kind), gaps).values.astype("f4")
    values -= np.nanmean(values, axis=0)
    rng = np.random.default_rng(0)
    drawn = Surrogates.of(values, np.ones(times - 1), Terms(np.zeros(times, int)), rng).draw(rng)
    size = SIZES[kind](np.arange(times))
    large = size > np.median(size)
    ratios = [np.nanstd(own[large]) / np.nanstd(own[~large]) for own in (drawn, values)]
    assert ratios[0] == pytest.approx(ratios[1], rel=0.07)


def test_neither_steady_noise_nor_a_mode_is_taken_for_a_change_of_variance():
    for field in (red_noise(200, 50, 0.5), planted(200, 50, 0.0)[0]):
        assert envelope((field - field.mean("time")).values).std() < 0.1


@pytest.mark.parametrize(("method", "gaps"), [("pca", 0), ("lseof", 0.5)])
@pytest.mark.parametrize("kind", ["seasonal", "drifting"])
def test_noise_of_changing_variance_is_seldom_significant(kind, method, gaps):
    p_values = []
    for seed in range(25):
        result = getattr(xeof, method)(thinned(sized(red_noise(72, 40, 0.5, seed), kind), gaps), 1)
        p_values.append(result.significance(permutations=19, resamples=0, seed=seed).p_value[0])
    assert np.mean(p_values) == pytest.approx(0.525, abs=3 * 0.29 / np.sqrt(25))


def test_limits_are_widened_only_for_what_the_bootstrap_misses():
    np.testing.assert_allclose(widened(0.05, 10**6, 1, 0.0, 10**6), [0.025, 0.975], atol=1e-5)
    # The 5th of 199 values has 5 of 200 equal chances below it.
    assert widened(0.05, 199, 1, 0.0, 10**6)[0] == pytest.approx(4 / 198, abs=1e-5)
    assert 0 < widened(0.05, 199, 8, 0.5, 200)[0] < 0.015


@pytest.mark.parametrize("method", METHODS)
def test_planted_modes_are_found(method, tmp_path):
    result = getattr(xeof, method)(thinned(planted(200, 30)[0], 0 if method == "pca" else 0.3), 4)
    tests = reopened(result.significance(**QUICK), tmp_path)
    assert tests.n_significant == 2
    assert "sign flips  2 significant at 5%" in repr(tests)
    low, high = tests.fraction_interval
    assert ((low < result.variance_fraction) & (result.variance_fraction < high)).all()
    assert tests.congruence[1] > 0.95 > tests.congruence[3]
    assert panels(tests) == 2


@pytest.mark.parametrize(("method", "gaps"), [("pca", 0), ("lseof", 0.3)])
def test_intervals_are_as_wide_as_the_errors(method, gaps):
    errors, spreads = [], []
    for seed in range(12):
        field, variance, patterns = planted(200, 20, seed=seed)
        result = getattr(xeof, method)(thinned(field, gaps, seed), 2)
        result = result.orient(xr.DataArray(patterns, dims=("mode", "x")))
        tests = result.significance(alpha=0.32, permutations=0, resamples=40)
        errors.append(
            [
                ((result.variance / variance - 1) ** 2).mean(),
                ((result.patterns - patterns) ** 2).mean(),
            ]
        )
        widths = (tests.variance_interval / variance, tests.pattern_interval)
        spreads.append([((limits.diff("quantile") / 2) ** 2).mean() for limits in widths])
    np.testing.assert_allclose(*np.sqrt(np.mean([spreads, errors], axis=1)), rtol=0.3)


def test_the_bootstrap_equals_refitting_each_resample():
    values = planted(80, 30, 0.0)[0].values
    values -= values.mean(axis=0)
    area, ones = np.linspace(0.5, 1.5, 30), np.ones(79)
    record = Observed.of(
        Blocks.split(values),
        area,
        ones,
        Design([Terms(np.zeros(80, int))], np.zeros(30, int)),
        exact,
    )
    pcs = exact(values, area, ones, 2).pcs
    patterns, draws = values.T @ pcs / 79, draw_rows(80, 4, 21, np.random.default_rng(0))
    resampled = record.bootstrap(values, area, pcs, draws, lambda: None)
    limits, _ = pattern_intervals(record.anomalies, area, patterns, pcs, resampled, [0.1, 0.9])

    weights = xr.DataArray(area, dims="x")
    fits = [
        xr.DataArray(values[rows], dims=("time", "x")).eof.pca(2, weights=weights) for rows in draws
    ]
    np.testing.assert_allclose(resampled.variance, [fit.variance for fit in fits])
    shares = resampled.variance / resampled.total[:, None]
    np.testing.assert_allclose(shares, [fit.variance_fraction for fit in fits])
    maps = [fit.orient(xr.DataArray(patterns, dims=("x", "mode"))).patterns.T for fit in fits]
    low, middle, high = np.quantile(maps, [0.1, 0.5, 0.9], axis=0)
    expected = np.stack([low - middle, high - middle], axis=1) + patterns[:, None]
    np.testing.assert_allclose(limits, expected, atol=1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_the_observed_share_is_what_the_reconstruction_removes(method):
    field, result = fitted(method)
    misfits = [((field - result.reconstruct(n)) ** 2 * result.weights).sum() for n in range(4)]
    tests = result.significance(permutations=0, resamples=0)
    np.testing.assert_allclose(
        tests.observed_variance_fraction, -np.diff(misfits) / float(misfits[0])
    )
    with pytest.raises(AttributeError, match="permutations=199"):
        _ = tests.p_value
    assert panels(tests) == 1


@pytest.mark.parametrize("method", ["pca", "lseof"])
def test_storage_does_not_change_the_tests_but_the_seed_does(method, cluster):
    field, result = fitted(method)
    expected = result.significance(cells=50, **QUICK)
    stored = field.transpose().isel(lat=slice(None, None, -1), time=slice(None, None, -1))
    with Client(cluster):
        tests = getattr(xeof, method)(stored.chunk(time=20), 3).significance(cells=50, **QUICK)
    same = tests.to_dataset().sortby("lat").transpose("quantile", "mode", "lat", "lon")
    xr.testing.assert_allclose(same, expected.to_dataset(), rtol=1e-3, atol=1e-4)
    other = result.significance(cells=50, seed=1, **QUICK)
    assert (other.null_fraction != expected.null_fraction).all()


def test_a_reopened_result_is_tested_on_the_same_data_only(tmp_path):
    field, result = fitted("pca")
    saved = reopened(result, tmp_path)
    xr.testing.assert_allclose(
        saved.significance(field, **QUICK).to_dataset(), result.significance(**QUICK).to_dataset()
    )
    for data, message in ((None, "does not hold its data"), (ocean(seed=1), "not what it was")):
        with pytest.raises(ValueError, match=message):
            saved.significance(data)
    filled = fitted("dineof")[1]
    again = reopened(filled, tmp_path).significance(**QUICK)
    xr.testing.assert_allclose(again.to_dataset(), filled.significance(**QUICK).to_dataset())


@pytest.mark.parametrize("method", METHODS)
def test_awkward_records_give_finite_tests(method):
    field = 1e-9 * suited(method, ocean(96, 6, 7)).assign_coords(quantile=0.5)
    field[:, 4, 4], field[[0, 13, 95]] = 1e-9, np.nan
    if method != "pca":
        field[2:, 3, 3] = np.nan
    winters = field.sel(time=field.time.dt.season == "DJF")
    result = getattr(xeof, method)(winters, 2, anomaly="month", weights=(field.lat > 0) * 1.0)
    tests = result.significance(**QUICK)
    assert np.isfinite(tests.to_dataset().drop_vars("pattern_interval").to_dataarray()).all()
    assert tests.pattern_interval.count() == 2 * result.patterns.count()


def test_the_published_algorithm_is_tested_too():
    result = cloudy(ocean()).eof.dineof(3, classic=True)
    assert result.significance(**QUICK).significant[0]


@pytest.mark.parametrize(
    "options",
    [{"alpha": 5}, {"n": 4}, {"permutations": 5}, {"resamples": 1.5}, {"block": 40}, {"cells": 0}],
)
def test_bad_keywords_are_refused(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}=.* as in significance"):
        fitted("pca")[1].significance(**options)


def test_modes_that_are_not_eigenvectors_of_a_covariance_are_refused():
    with pytest.raises(ValueError, match="Test first"):
        fitted("pca")[1].rotate().significance()
    with pytest.raises(ValueError, match="center=True"):
        ocean().eof.pca(2, center=False).significance()


def test_the_lost_mean_of_very_red_noise_is_not_taken_for_a_change_of_variance():
    values = red_noise(60, 600, 0.9).values.astype("f4")
    values -= values.mean(axis=0)
    assert envelope(values).std() > 0.05
    rng = np.random.default_rng(0)
    assert Surrogates.of(values, np.ones(59), Terms(np.zeros(60, int)), rng).size.std() < 0.02


def test_a_block_must_fit_twice_into_the_samples_that_have_data():
    values = np.random.default_rng(0).standard_normal((40, 6))
    values[10:] = np.nan
    result = xr.DataArray(values, dims=("time", "x")).eof.lseof(1)
    with pytest.raises(ValueError, match="block=1"):
        result.significance(block=10, permutations=0)
