"""Errors, intervals, ensembles, regional means, outliers and new images."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import cloudy, eddies, ocean, rmse
from xeof.filling.pipeline import Pipeline
from xeof.filling.tiles.geometry import Tiling


def covered(estimate, error, truth):
    gaps = error > 0
    return float(((abs(estimate - truth) < 1.96 * error) & gaps).sum() / gaps.sum())


@pytest.fixture(scope="module")
def truth():
    return eddies(72, 16, 20)


@pytest.fixture(scope="module")
def gappy(truth):
    return cloudy(truth)


@pytest.fixture(scope="module")
def result(gappy):
    return gappy.eof.fill(6)


@pytest.fixture(scope="module")
def logged(gappy):
    return np.exp(gappy - 290).assign_attrs(units="mg m-3").eof.dineof(4, transform="log")


@pytest.mark.parametrize("keywords", [None, {}, {"classic": True}])
def test_errors_cover_the_truth(truth, gappy, result, keywords):
    # A few large clouds hold most gaps, so one draw of them moves the share by a point.
    fields = gappy, cloudy(truth, seed=1), cloudy(truth, seed=2)
    fits = [result] if keywords is None else [own.eof.dineof(4, **keywords) for own in fields]
    assert 0.9 < np.mean([covered(fit.filled, fit.error, truth) for fit in fits]) < 0.98


def test_errors_are_zero_at_observations_and_grow_inside_clouds(truth, gappy, result):
    error = result.error
    assert error.where(gappy.notnull()).max() == 0
    assert "observations" in error.attrs["comment"]
    assert error.attrs["units"] == "K"
    deep = result.was_filled.rolling(lat=5, lon=5, center=True).sum() == 25
    zones = deep, result.was_filled & ~deep
    ratios = [
        np.divide(*(rmse(e.where(z), 0) for z in zones)) for e in (error, result.filled - truth)
    ]
    assert ratios[0] == pytest.approx(ratios[1], rel=0.25)
    assert ratios[0] > 1


def test_errors_grow_in_a_variable_region(truth):
    uneven = cloudy((truth - 290) * xr.where(truth["lon"] > 190, 4, 1))
    error = uneven.eof.fill(6).error.where(uneven.isnull())
    assert error[..., -6:].mean() > 2 * error[..., :6].mean()


def test_errors_hold_through_a_long_run_of_missing_images(truth, gappy):
    broken = gappy.copy()
    broken[25:50] = np.nan
    result = broken.eof.fill(6)
    assert covered(result.filled[25:50], result.error[25:50], truth[25:50]) > 0.85
    assert result.error[37].mean() > result.error[25].mean()


def test_intervals(result, logged):
    lower, upper = result.interval(0.95)
    np.testing.assert_allclose(upper - lower, 2 * 1.959964 * result.error, rtol=1e-6, atol=1e-9)
    lower, upper = logged.interval(0.95)
    np.testing.assert_allclose(lower * upper, logged.filled**2)
    assert upper.attrs["units"] == "mg m-3"
    with pytest.raises(ValueError, match=r"interval\(level=0.95\)"):
        result.interval(95)


def test_the_ensemble_agrees_with_the_errors_and_with_propagate(gappy, result):
    ensemble = result.sample(60)
    assert abs(ensemble - gappy).max() == 0
    z = ((ensemble - result.filled) / result.error.where(result.was_filled)).values
    assert np.nanstd(z) == pytest.approx(1, abs=0.05)
    assert np.nanmean(z[..., 1:] * z[..., :-1]) > 0.4
    means = ensemble.weighted(result.weights.fillna(0)).mean(["lat", "lon"])
    for freq, own in ((None, means), ("QS", means.resample(time="QS").mean())):
        ratio = own.std("member") / result.propagate(freq=freq)["error"]
        assert ratio.median() == pytest.approx(1, abs=0.1)
    xr.testing.assert_identical(result.sample(2), ensemble[:2])
    assert not result.sample(1, seed=1).equals(ensemble[:1])


def test_regional_means_hold_where_independent_errors_do_not(truth, result):
    region = (truth["lat"] > 0) & (truth["lon"] < 210)
    band = result.propagate(region)
    real = truth.weighted((result.weights * region).fillna(0)).mean(["lat", "lon"])
    assert covered(band["value"], band["error"], real) > 0.85
    assert covered(band["value"], band["independent_error"], real) < 0.7
    assert "sensor error" in band["error"].attrs["comment"]
    box = result.weights.sel(lat=slice(0, None), lon=slice(None, 210))
    xr.testing.assert_allclose(result.propagate(box), band, rtol=1e-4)


def test_the_mean_under_a_log_is_corrected_for_bias(logged):
    expected = (logged.filled * np.exp(logged.error**2 / 2)).weighted(logged.weights.fillna(0))
    np.testing.assert_allclose(logged.propagate()["value"], expected.mean(["lat", "lon"]))


@pytest.mark.parametrize("weights", [lambda f: f["lat"] > 99, lambda f: f["lat"], lambda f: f])
def test_bad_regions_show_a_valid_call(truth, result, weights):
    with pytest.raises(ValueError, match="as in propagate"):
        result.propagate(weights(truth))


def test_spikes_at_cloud_edges_are_flagged():
    clean = cloudy(ocean(90, 24, 24, noise=0.1, land=False))
    edge = clean.notnull() & clean.isnull().shift(lon=1, fill_value=False)
    spikes = edge & (np.random.default_rng(0).random(clean.shape) < 0.1)
    spiked = clean - 0.5 * spikes
    result = spiked.eof.dineof(6)
    found = result.outliers()["mask"]
    assert found.where(spikes).mean() > 0.9
    assert found.where(clean.notnull() & ~spikes).mean() < 0.01
    xr.testing.assert_equal(result.filled.where(clean.notnull()), spiked)


def test_apply_fills_a_later_period_with_errors_that_hold(truth, gappy):
    new = gappy[:54].eof.fill(6).apply(gappy[54:])
    xr.testing.assert_identical(new["filled"].where(gappy.notnull()).rename("sst"), gappy[54:])
    assert rmse(new["filled"], truth) < 0.5 * rmse(gappy.fillna(gappy.mean("time"))[54:], truth)
    assert covered(new["filled"], new["error"], truth) > 0.85


def test_published_days_never_change(gappy, result):
    batch = result.apply(gappy[10:20])
    xr.testing.assert_allclose(result.apply(gappy[13]), batch.isel(time=3), atol=1e-4, rtol=0)
    flipped = result.apply(gappy[10:20, ::-1].chunk(time=3).transpose("lon", ...))
    xr.testing.assert_allclose(flipped.sortby("lat").transpose(*gappy.dims), batch, atol=1e-4)


def test_apply_to_an_empty_image_and_under_a_mask(truth, gappy, result):
    empty = result.apply(gappy[0] * np.nan)
    assert empty["error"].mean() > 0.7 * truth.std("time").mean()
    south = result.apply(gappy[:3], mask=gappy["lat"] < 20)
    xr.testing.assert_equal(south["filled"][:, 10:], gappy[:3, 10:])
    assert south["error"][:, 10:].count() == 0
    assert south["filled"][:, 2:7].notnull().all()


def test_everything_survives_saving(gappy, result, tmp_path):
    result.to_netcdf(tmp_path / "whole.nc")
    result.to_netcdf(tmp_path / "model.nc", field=False)
    whole, model = (xeof.open_result(tmp_path / name) for name in ("whole.nc", "model.nc"))
    for read in (lambda r: r.error, lambda r: r.sample(1), xeof.FilledResult.propagate):
        xr.testing.assert_identical(read(whole), read(result))
    xr.testing.assert_identical(model.apply(gappy[:2]), result.apply(gappy[:2]))
    assert all(v.ndim < 3 or "time" not in v.dims for v in model.to_dataset().values())
    with pytest.raises(ValueError, match="field=False"):
        model.filled  # noqa: B018


def test_errors_do_not_depend_on_later_changes_to_the_input(gappy, result):
    own = gappy.copy()
    other = own.eof.fill(6)
    own[:] = 0
    xr.testing.assert_allclose(other.error, result.error)


@pytest.mark.parametrize("share", [0.3, 0.5])
def test_errors_hold_in_scattered_gaps_that_are_smaller_than_any_rehearsed(share):
    truth = ocean(80, 20, 20)
    result = truth.where(np.random.default_rng(0).random(truth.shape) > share).eof.dineof()
    assert 0.93 < covered(result.filled, result.error, truth) < 0.97


def test_the_tiles_of_unrelated_cells_leave_no_trace_in_the_errors(gappy, monkeypatch):
    bins = gappy.stack(bin=("lat", "lon")).reset_index("bin")
    whole = bins.eof.dineof(4).error
    on_tiles = Pipeline.on_tiles

    def on_small_tiles(pipeline, *given, **operands):
        return on_tiles(replace(pipeline, tiling=Tiling(unrelated_cells=40)), *given, **operands)

    monkeypatch.setattr(Pipeline, "on_tiles", on_small_tiles)
    cut = bins.eof.dineof(4).error
    xr.testing.assert_allclose(cut, whole, rtol=1e-4)


def test_a_row_or_a_cell_is_a_region(result):
    for place in ({"lat": 5}, {"lat": 5, "lon": 7}):
        expected = result.filled.isel(place).mean(list({"lon"} - set(place)))
        np.testing.assert_allclose(result.propagate(result.weights.isel(place))["value"], expected)


def test_apply_measures_coverage_within_the_mask(gappy):
    open_water = (gappy["lat"] < 30) | (gappy["time"].dt.month > 5)
    result = gappy.eof.dineof(3, mask=open_water, min_coverage=0.5)
    new = result.apply(gappy, open_water)
    xr.testing.assert_equal(new["was_filled"], result.was_filled)
    day = result.apply(gappy[2], open_water.isel(time=2))
    xr.testing.assert_allclose(day, new.isel(time=2), atol=1e-4)


def test_masks_and_weights_by_variable(gappy):
    data = xr.Dataset({"a": gappy[:24], "b": gappy[24:48].assign_coords(time=gappy["time"][:24])})
    result = data.eof.dineof(3)
    xr.testing.assert_allclose(result.propagate(result.weights), result.propagate())
    new = result.apply(data.isel(time=[0, 1]), mask={"a": gappy["lat"] < 20})
    assert new["a_error"][:, 10:].count() == 0
    assert new["b_error"][:, 10:].notnull().all()


def test_apply_holds_on_images_that_the_fit_has_seen():
    truth = eddies(60, 14, 18)
    gappy = truth.where(np.random.default_rng(1).random(truth.shape) > 0.5)
    again = gappy.eof.fill().apply(gappy)
    assert covered(again["filled"], again["error"], truth) > 0.9
