"""`regress`, and how it and `correlation` pair times."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import xeof
from tests.support.fields import cloudy, ocean, seasonal
from tests.support.noise import red_noise, thinned

FIELD = ocean(60, 6, 7)
RESULT = FIELD.eof.pca(2)


def test_slopes_are_those_of_least_squares_on_the_observed_values():
    field = cloudy(ocean(60, 5, 4, seed=3, land=False)).rename(lat="y")
    maps = FIELD.eof.pca(1).regress(field.chunk(time=25, y=2)).sel(mode=1).isel(y=3, lon=1)
    seen = field[:, 3, 1].dropna("time")
    expected = stats.linregress(RESULT.pcs.sel(mode=1, time=seen.time), seen)
    assert_allclose([maps["slope"], maps["r"]], [expected.slope, expected.rvalue])
    assert maps["slope"].attrs["units"] == "K"
    xr.testing.assert_allclose(RESULT.regress(FIELD)["slope"], RESULT.patterns)


@pytest.mark.parametrize("anomaly", ["month", "harmonic"])
def test_under_clouds_neither_the_baseline_nor_other_modes_sway_the_slopes(anomaly):
    result = seasonal(120, trend=1).eof.pca(3, anomaly=anomaly, detrend=True)
    slopes = result.regress(cloudy(result.reconstruct(), 0.4))["slope"]
    xr.testing.assert_allclose(slopes, result.patterns, atol=1e-6)


def test_a_field_that_follows_the_pc_peaks_at_a_positive_lag():
    later = RESULT.reconstruct(1).assign_coords(time=FIELD.indexes["time"].shift(3))
    maps = RESULT.regress(later.to_dataset(name="a"), lags=range(-4, 5)).sel(mode=1)
    assert abs(maps["r_a"]).mean(["lat", "lon"]).idxmax() == 3
    assert_allclose(maps["slope_a"].sel(lag=3), RESULT.patterns.sel(mode=1))
    assert_array_equal(maps["significant_a"].sel(lag=3), FIELD[0].notnull())


def test_no_lag_reaches_across_members():
    members = xr.concat([FIELD, ocean(60, 6, 7, seed=1)], pd.Index(["a", "b"], name="member"))
    result = members.eof.pca(1, dim=("member", "time"))
    expected = xr.corr(result.pcs.shift(time=5), members, ["member", "time"])
    assert_allclose(result.regress(members[::-1], lags=5)["r"][:, 0], expected)


def dates(start, freq, calendar="standard"):
    return xr.date_range(start, periods=60, freq=freq, calendar=calendar)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (dates("2000-01", "MS"), dates("2000-01", "MS") + pd.Timedelta("15D")),
        (dates("2000-01", "MS"), dates("2000-01", "ME", "360_day")),
        (dates("2001-01", "D"), dates("2001-01-01 23:00", "D", "noleap")),
        (dates("1951-01", "YS"), dates("1950-12", "YS-DEC")),
        (dates("1951-01", "YS"), dates("1951-01", "YE")),
        (dates("1951-01", "YS"), dates("1951-01", "YS-JUL")),
        (dates("1951-01", "YS-JUL"), dates("1951-01", "YS")),
        (dates("1951-01", "QS"), dates("1951-01", "QE")),
        (dates("2000-01", "6h"), dates("2000-01-01 01:00", "6h")),
        (np.arange(60), np.arange(60) + 0.1),
    ],
)
def test_times_pair_by_period_and_the_overlap_is_used(ours, theirs):
    result, other = FIELD.assign_coords(time=ours).eof.pca(2), FIELD.assign_coords(time=theirs)
    expected = xr.corr(RESULT.pcs, FIELD[7:50], "time")
    assert_allclose(result.correlation(other[7:50].rename(time="t")), expected)
    assert_allclose(result.regress(other[49:6:-1])["r"], expected)


def test_each_cell_has_the_degrees_of_freedom_of_its_own_memory():
    white, red = (red_noise(400, 101, memory) for memory in (0.0, 0.8))
    freedom = white[:, :1].eof.pca(1).regress(white[:, 1:])["degrees_of_freedom"]
    assert float(freedom.mean()) == pytest.approx(398, rel=0.1)
    mixed = xr.concat([red[:, 1:], white[:, 1:]], "x")
    freedom = red[:, :1].eof.pca(1).regress(mixed)["degrees_of_freedom"].values.reshape(2, -1)
    assert np.median(freedom, axis=1) == pytest.approx([400 * 0.36 / 1.64, 398], rel=0.25)


@pytest.mark.parametrize("missing", [0, 0.5])
def test_unrelated_red_noise_is_seldom_significant(missing):
    # Each of 40 PCs against each of 10 fields is a trial.
    found = []
    pcs = red_noise(300, 40, 0.6, seed=1)
    result = (pcs * 0.8 ** np.arange(40)).eof.pca(40)
    for seed in range(2, 12):
        maps = result.regress(thinned(red_noise(300, 30, 0.6, seed), missing, seed))
        found.append(maps["significant"].any("x"))
    assert 0.02 <= np.mean(found) <= 0.08


def test_significant_follows_the_false_discovery_rate_of_each_map():
    noisy = FIELD + np.random.default_rng(0).standard_normal(FIELD.shape)
    maps = RESULT.regress(noisy, alpha=0.1).stack(cell=["lat", "lon"]).dropna("cell")
    expected = stats.false_discovery_control(maps["p_value"], axis=1) <= 0.1
    assert_array_equal(maps["significant"], expected)
    assert 0 < expected.mean() < 1


def test_constant_and_barely_seen_cells_have_no_slope():
    field = FIELD.copy()
    field[:, 3, 3], field[2:, 4, 4] = 280.1, np.nan
    maps = RESULT.regress(field)
    assert maps["p_value"].count() == maps["slope"].count() == 2 * (FIELD[0].count() - 2)
    assert not maps["significant"][:, 3, 3].any()


def test_what_cannot_be_paired_is_refused_or_pointed_out():
    with pytest.raises(ValueError, match="0 times in common at lag 70"):
        RESULT.regress(FIELD, lags=[0, 70])
    with pytest.raises(ValueError, match=r"regress\(field, lags=\[-3"):
        RESULT.regress(FIELD, lags=0.5)
    with pytest.raises(ValueError, match="Lags need distinct times"):
        samples = FIELD.drop_vars("time").rename(time="sample")
        samples.eof.pca(1, dim="sample").regress(samples, lags=1)
    with pytest.warns(xeof.InputWarning, match="different time steps"):
        RESULT.regress(FIELD[::12])
