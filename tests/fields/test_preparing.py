"""Seasons, harmonics, filters, regions, shares of variance and dicts of fields."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import signal

import xeof
from tests.support.fields import by_hand, cloudy, ocean, seasonal, westward
from tests.support.noise import red_noise
from tests.support.results import reopened, suited

FIELD = seasonal(120)
BOX = (170, 210, 0, 50)


def winters(field):
    days = field.time.dt.days_in_month
    sums, total = (own.resample(time="QS-DEC").sum(skipna=False) for own in (field * days, days))
    return (sums / total)[4:-1:4]


def whole(result):
    """All that was analysed, given every mode."""
    return result.reconstruct() - result.mean


@pytest.mark.parametrize("lazy", [False, True])
def test_a_season_is_the_mean_of_its_days_and_only_whole_ones_count(lazy):
    result = (FIELD.chunk(time=50) if lazy else FIELD).eof.pca(8, season="DJF")
    assert result.pcs.time.dt.year.values.tolist() == list(range(2001, 2010))
    assert_allclose(result.reconstruct(), winters(FIELD))
    assert bool(result.reconstruct().chunks) == lazy
    assert_allclose(result.project(winters(FIELD)), result.pcs, atol=1e-6)
    assert_allclose(result.regress(FIELD)["slope"], result.patterns, atol=1e-9)


def test_a_season_of_days_must_be_covered_to_its_ends():
    field = seasonal(1500, "noleap", "D")[151 : 3 * 365 + 273]
    means = field.sel(time=field.time.dt.month.isin([6, 7, 8, 9])).groupby("time.year").mean()
    assert_allclose(field.eof.pca(season="JJAS").reconstruct(), means)
    assert field[1:].eof.pca(season="JJAS").pcs.sizes["time"] == 3
    assert field[:-1].eof.pca(season="JJAS").pcs.sizes["time"] == 3


def test_a_season_under_a_log_is_geometric_whatever_the_new_data_are_named():
    result = np.exp(FIELD - 290).eof.pca(2, season="DJF", transform="log")
    assert_allclose(result.patterns, FIELD.eof.pca(2, season="DJF").patterns)
    assert_allclose(result.project(np.exp(FIELD - 290).rename("chl")), result.pcs)


def test_a_clouded_month_does_not_alias_the_seasonal_cycle():
    field = FIELD.copy(data=FIELD.groupby("time.month").mean().values[FIELD.time.dt.month - 1])
    field = field + (field.time.dt.year % 2) * 1e-3
    gappy = field.where(field.time != field.time[14])
    expected = field.eof.pca(1, season="MAM").reconstruct()
    assert_allclose(gappy.eof.pca(1, season="MAM").reconstruct(), expected, atol=1e-3)


def test_a_harmonic_climatology_is_a_joint_fit_to_each_cells_observations():
    field = cloudy(seasonal(800, "noleap", "D", trend=0.01))
    result = field.eof.lseof(1, anomaly="harmonic", detrend=True)
    angles = 2 * np.pi / 365 * np.outer(np.arange(800), [1, 2, 3])
    design = np.column_stack([np.ones(800), np.arange(800), np.cos(angles), np.sin(angles)])
    seen = field[:, 4, 4].notnull().values
    expected = design @ np.linalg.lstsq(design[seen], field.values[seen, 4, 4])[0]
    assert_allclose(result.mean[:, 4, 4], expected, atol=1e-6)
    assert result.climatology.sizes["dayofyear"] == 365


def test_harmonics_do_not_swing_through_a_season_that_a_cell_never_shows():
    field = seasonal(730, "noleap", "D")
    field[field.time.dt.month > 4, 4, 4] = np.nan
    assert abs(field.eof.lseof(1, anomaly="harmonic").climatology[:, 4, 4] - 290).max() < 15


@pytest.mark.parametrize(
    ("band", "edges", "kind"),
    [(("20D", "60D"), [60, 20], "both"), ((30, None), 30, "low"), ((None, 30), 30, "high")],
)
def test_a_band_is_butterworths_filter_run_both_ways(band, edges, kind):
    field = red_noise(900, 3, 0.5).assign_coords(time=xr.date_range("2000", periods=900))
    expected = (field - field.mean("time")).values
    stages = zip(edges, ["high", "low"], strict=True) if kind == "both" else [(edges, kind)]
    for period, side in stages:
        sections = signal.butter(4, 2 / period, side, output="sos")
        expected = signal.sosfiltfilt(sections, expected, axis=0)
    assert_allclose(whole(field.eof.pca(3, band=band))[200:-200], expected[200:-200], atol=0.02)


def test_a_band_keeps_members_apart_and_bridges_absent_steps():
    wave = np.sin(np.arange(300) / 5)[:, None] + xr.zeros_like(red_noise(300, 1, 0.0))
    members = xr.concat([wave + 5, wave - 5], pd.Index([1, 2], name="member"))
    result = members.drop_isel(time=[100, 151]).eof.pca(1, dim=("member", "time"), band=(8, 100))
    assert abs(whole(result) - whole(wave.eof.pca(1, band=(8, 100)))).max() < 0.01
    assert_allclose(result.pcs[0], result.pcs[1], atol=1e-6)


def test_the_global_mean_is_of_all_cells_and_the_modes_are_of_the_region():
    result = westward(FIELD).eof.pca(3, anomaly="month", remove_global_mean=True, region=BOX)
    anomalies = by_hand(FIELD)[0]
    anomalies = anomalies - anomalies.weighted(np.cos(np.deg2rad(FIELD.lat))).mean(["lat", "lon"])
    expected = anomalies.sel(lon=slice(*BOX[:2]), lat=slice(*BOX[2:])).eof.pca(3)
    assert_allclose(result.pcs, expected.pcs, atol=1e-8)
    assert_allclose(result.variance_fraction, expected.variance_fraction)
    assert result.patterns.count() == 3 * FIELD[0].count()


def test_standardizing_follows_the_filters():
    result = ocean(40, 3, 4, land=False).eof.pca(12, band=(3, 12), standardize=True)
    assert float(result.variance.sum()) == pytest.approx(12)


@pytest.mark.parametrize("method", ["pca", "lseof", "dineof"])
def test_project_repeats_the_preparation_even_when_reopened(method, tmp_path):
    field = suited(method, seasonal(240, trend=0.2)[:, 2:, 3:])
    keywords = {"season": "NDJFM", "band": (None, 8), "remove_global_mean": True, "detrend": True}
    result = reopened(getattr(xeof, method)(field, 2, **keywords, region=BOX), tmp_path)
    given = result.filled if method == "dineof" else field
    assert_allclose(result.project(given), result.pcs, atol=1e-3)
    assert_allclose(result.project(given + 3, center="own"), result.pcs, atol=1e-3)
    assert "means of NDJFM" in repr(result) and "mean of each image" in repr(result)


def test_a_gap_filler_filters_what_it_has_filled():
    gappy = cloudy(ocean(48, 6, 7))
    result = gappy.eof.dineof(3, band=(4, 20), remove_global_mean=True)
    xr.testing.assert_allclose(result.filled, gappy.eof.dineof(3).filled)
    expected = result.filled.eof.pca(3, band=(4, 20), remove_global_mean=True)
    xr.testing.assert_allclose(result.patterns, expected.patterns, atol=1e-5)


@pytest.mark.parametrize("method", ["pca", "lseof", "dineof"])
def test_a_share_gives_the_fewest_modes_that_hold_it(method):
    held = getattr(xeof, method)(suited(method, ocean()), 0.9).variance_fraction.cumsum().values
    assert held[-2] < 0.9 <= held[-1]


def test_a_share_may_need_many_modes():
    held = red_noise(80, 60, 0.0).eof.pca(0.99).variance_fraction.cumsum().values
    assert len(held) > 32 and held[-2] < 0.99 <= held[-1]


def test_a_dict_keeps_each_fields_own_grid_and_uses_their_common_periods(tmp_path):
    sst, slp = ocean(), ocean(40, 5, 9, seed=1).assign_coords(level=500)
    fields = {"sst": sst, "slp": slp.assign_coords(time=slp.time + pd.Timedelta("14D"))}
    mask = {"slp": slp.lat < 50}
    result = reopened(xeof.pca(fields, 3, mask=mask), tmp_path)
    renamed = slp.rename(lat="latitude", lon="longitude")
    both = xr.Dataset({"sst": sst[:40], "slp": renamed.where(renamed.latitude < 50)})
    expected = both.eof.pca(3)
    assert_allclose(result.patterns["slp"], expected.patterns["slp"])
    xr.testing.assert_equal(result.patterns["slp"].lat, slp.lat)
    assert result.patterns["sst"].dims == result.patterns["slp"].dims == ("mode", "lat", "lon")
    new = {"slp": westward(slp)[:, ::-1], "sst": sst}
    assert_allclose(result.project(new), result.pcs, atol=1e-9)
    assert_allclose(result.regress(fields)["slope_sst"], result.patterns["sst"])
    assert_allclose(result.match(result)["congruence"], 1)
    xr.testing.assert_equal(result.orient(result).pcs, result.pcs)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: FIELD.eof.pca(season="DFJ"), r"pca\(season='DJF'\)"),
        (lambda: FIELD[:10].eof.pca(season="DJF"), "no whole season"),
        (lambda: FIELD.eof.pca(season="DJF").project(FIELD[3:9]), "no whole season"),
        (lambda: FIELD.eof.pca(band=("100D", "20D")), r"as in band=\(3, 60\)"),
        (lambda: FIELD.eof.pca(band=("soon", None)), "shorter and then a longer"),
        (lambda: FIELD.eof.pca(band=("2D", "10D")), "which the record can show"),
        (lambda: FIELD.assign_coords(time=np.arange(120) ** 2).eof.pca(band=(3, 9)), "evenly"),
        (lambda: FIELD.eof.pca(band=(3, 9)).project(FIELD[0]), "series of evenly spaced"),
        (lambda: FIELD.eof.pca(band=(3, 9)).apply(FIELD), "cannot fill"),
        (lambda: FIELD.eof.pca(region=(0, 20, 0, 50)), "holds no cell"),
        (lambda: FIELD.eof.pca(1.5), "share of the variance below 1"),
        (lambda: xeof.pca({"a": FIELD[:20], "b": FIELD[40:]}), "no time in common"),
        (lambda: xeof.pca({"a": FIELD.values}), "a DataArray under each name"),
    ],
)
def test_bad_preparation_is_refused(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()
