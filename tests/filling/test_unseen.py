"""Cells that were never observed, and one image alone."""

from functools import cache

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support import weather
from tests.support.archives import xeof_command
from tests.support.fields import cloudy, eddies, rmse
from tests.support.results import reopened
from xeof.filling.kriging.covariance import fit_covariance
from xeof.filling.kriging.solver import Schedule, krige

TRUTH = eddies(24, 30, 40, cells=3)
SEA = TRUTH[0].notnull().drop_vars("time")
HOLES = SEA & (weather.smooth(np.random.default_rng(0), SEA.shape, 1.5) > 1)
OBSERVED = cloudy(TRUTH).where(~HOLES)
IMAGE = weather.labelled(290 + weather.smooth(np.random.default_rng(1), (1, 70, 90), (0, 4, 4)))
CLOUDY = cloudy(IMAGE + np.float32(0.02) * weather.smooth(np.random.default_rng(2), IMAGE.shape, 0))


@cache
def extended():
    return xeof.fill(OBSERVED, 4, domain=SEA)


def covered(filled, error, truth):
    return float((abs(filled - truth) <= 1.96 * error).sum() / truth.count())


def test_the_domain_is_filled_and_nothing_else_changes():
    result, plain, truth = extended(), xeof.fill(OBSERVED, 4), TRUTH.where(HOLES)
    assert plain.filled.where(HOLES).isnull().all()
    assert (result.filled.notnull() == SEA).all() and (result.error.notnull() == SEA).all()
    for name in ("filled", "error"):
        xr.testing.assert_allclose(getattr(result, name).where(~HOLES), getattr(plain, name))
    xr.testing.assert_allclose(result.patterns, plain.patterns)
    assert rmse(result.filled, truth) < 0.3 * truth.std()
    assert 0.9 < covered(result.filled, result.error, truth) < 0.995
    assert (result.sample(2).notnull() == SEA).all() and "cells never observed" in repr(result)


def test_true_is_every_cell_that_the_mask_lets_in():
    north = (OBSERVED.lat > 0).broadcast_like(SEA)
    filled = xeof.fill(OBSERVED, 4, domain=True, mask=north).filled
    assert filled.where(north, 0).notnull().all()
    xr.testing.assert_equal(filled.where(~north), OBSERVED.where(~north))


def test_a_saved_model_fills_its_domain_in_new_images(tmp_path):
    applied = reopened(extended().without_field(), tmp_path).apply(OBSERVED[:6])
    truth = TRUTH[:6].where(HOLES)
    assert (applied["filled"].notnull() == SEA).all() and applied["was_filled"].where(HOLES).all()
    assert rmse(applied["filled"], truth) < 0.5 * truth.std()
    assert (applied["error"].where(HOLES, 1) > 0).all()


def test_a_dataset_on_dask_under_a_log():
    data = xr.Dataset({"sst": OBSERVED, "chl": np.exp(OBSERVED - 290)})
    given = {"domain": {"chl": SEA}, "transform": {"chl": "log"}}
    lazy, eager = (xeof.fill(own, 3, **given) for own in (data.chunk(time=8, lat=11), data))
    assert lazy.filled["chl"].chunks and lazy.filled["sst"].where(HOLES).isnull().all()
    xr.testing.assert_allclose(lazy.filled, eager.filled, rtol=1e-2)
    assert rmse(np.log(eager.filled["chl"]) + 290, TRUTH.where(HOLES)) < 0.3 * TRUTH.std()
    applied = lazy.apply(data.isel(time=[3, 9]).chunk(time=1))["chl"]
    assert applied.chunks
    assert rmse(np.log(applied) + 290, TRUTH.where(HOLES)) < 0.5 * TRUTH.std()


def test_a_station_that_never_reported_is_placed_by_its_position():
    filled = xeof.fill(
        weather.as_bins(OBSERVED.where(SEA, 0)).where(lambda own: own > 0), 4, domain=True
    )
    assert filled.filled.notnull().all()
    with pytest.raises(ValueError, match="need neighbours"):
        xeof.fill(xr.DataArray(OBSERVED[:, 0].values, dims=("time", "station")), 2, domain=True)


@pytest.mark.parametrize("domain", [OBSERVED.notnull(), "nothing", 3])
def test_a_domain_that_is_no_map_is_refused(domain):
    with pytest.raises((ValueError, TypeError), match=r"domain=ds\['sea'\] == 1"):
        xeof.fill(OBSERVED, domain=domain)


def test_one_image(tmp_path):
    result, truth = xeof.fill(CLOUDY), IMAGE.where(CLOUDY.isnull())
    assert isinstance(result, xeof.FilledImage) and result.filled.dtype == CLOUDY.dtype
    xr.testing.assert_equal(result.filled.where(~result.was_filled), CLOUDY)
    assert rmse(result.filled, truth) < 0.75 * truth.std()
    back = reopened(result, tmp_path)
    for name in ("filled", "was_filled", "error"):
        xr.testing.assert_identical(getattr(back, name), getattr(result, name))
    assert repr(back) == repr(result) and len(back.plot().axes) >= 3


def test_the_band_of_one_image_holds_on_average():
    """An image has a few large holes, so one alone says little."""
    images = [cloudy(IMAGE, 0.3, seed) for seed in range(6)]
    pairs = ((xeof.fill(own), IMAGE.where(own.isnull())) for own in images)
    assert 0.9 < np.mean([covered(own.filled, own.error, truth) for own, truth in pairs]) < 0.98


@pytest.mark.parametrize("image", [CLOUDY[0], CLOUDY[0].drop_vars("time")], ids=["dated", "bare"])
def test_a_map_with_no_time_axis_comes_back_with_none(image):
    result = xeof.fill(image.T)
    assert (
        result.filled.dims == ("lon", "lat") and result.filled.coords.keys() == image.coords.keys()
    )
    np.testing.assert_allclose(result.filled.T, xeof.fill(CLOUDY).filled[0], atol=1e-3)


def test_the_mask_of_one_image_says_which_gaps_to_fill():
    west = (CLOUDY.lon < 4).broadcast_like(CLOUDY[0].drop_vars("time"))
    result = xeof.fill(CLOUDY, mask=west)
    assert (result.was_filled == (CLOUDY.isnull() & west)).all()
    assert not xeof.fill(IMAGE).was_filled.any() and not xeof.fill(IMAGE).error.any()


def test_diagonal_features_are_kriged_along_their_length(monkeypatch):
    y, x = np.indices((60, 80))
    streaks = weather.smooth(np.random.default_rng(0), (60, 140), (12, 1.5))[y, x - y + 60]
    truth = weather.labelled(streaks[None])
    observed = cloudy(truth)
    turned = rmse(xeof.fill(observed).filled, truth)
    monkeypatch.setattr("xeof.filling.unseen.shear.ALONG", 0)
    assert turned < 0.8 * rmse(xeof.fill(observed).filled, truth)


def test_one_image_of_directions():
    truth = (30 * (IMAGE - 290) % 360).assign_attrs(standard_name="wind_from_direction")
    result = xeof.fill(truth.where(CLOUDY.notnull()))
    assert rmse((result.filled - truth + 180) % 360, 180) < 15
    assert result.error.dims == result.interval()[0].dims == truth.dims


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    xr.Dataset({"sst": OBSERVED, "sea": SEA.astype("i1")}).to_netcdf("in.nc")
    xeof_command("fill", "in.nc", "sea.nc", "-n", 4, "--domain", "sea")
    xr.testing.assert_allclose(xr.load_dataset("sea.nc")["sst"], extended().filled, atol=1e-3)
    xeof_command("fill", "in.nc", "all.nc", "-n", 4, "--domain")
    assert xr.load_dataset("all.nc")["sst_error"].notnull().all()
    for number, image in enumerate([CLOUDY, CLOUDY[0]]):
        image.to_netcdf(f"one{number}.nc")
        xeof_command("fill", f"one{number}.nc", f"out{number}.nc", "--plot", f"{number}.png")
        assert xr.load_dataset(f"out{number}.nc")["sst"].notnull().all()


@pytest.mark.parametrize("iterations", [30, 110, 600])
def test_kriging_of_a_smooth_field_does_not_diverge_in_large_holes(iterations):
    values = cloudy(IMAGE, 0.3, seed=2).values - 290
    positions, seen = (None, np.arange(70.0), np.arange(90.0)), np.isfinite(values).astype("f4")
    covariance = fit_covariance([(values, positions)])
    found = krige(np.nan_to_num(values), seen, positions, covariance, Schedule(iterations))
    assert np.std((found + 290 - IMAGE.values)[seen == 0]) < 0.6 * IMAGE.std()


def test_each_level_keeps_its_own_mean_and_size_and_an_unseen_one_stays_empty():
    depth = {"depth": [0.0, 200, 1000, 2000]}
    mean, size = (xr.DataArray(own, depth) for own in ([25, 15, 8, 4], [1, 0.5, np.nan, 0.05]))
    truth = (TRUTH[:10] - 290) * size + mean
    hole = (abs(truth.lat - 20) < 20) & (abs(truth.lon - 190) < 15)
    result = xeof.fill(truth.where(OBSERVED[:10].notnull() & ~hole), 3, domain=SEA)
    misses = (result.filled - truth).where(hole)
    relative = misses / size
    assert abs(relative.sel(depth=[200, 2000]) - relative.sel(depth=0)).max() < 0.2
    errors = (result.error.where(hole).mean(["time", "lat", "lon"]) / size).dropna("depth")
    assert errors.max() < 1.5 * errors.min() and result.filled.sel(depth=1000).isnull().all()


def test_means_count_the_domain_and_max_gap_spares_it():
    result = extended()
    mean = result.filled.weighted(np.cos(np.deg2rad(TRUTH.lat))).mean(["lat", "lon"])
    np.testing.assert_allclose(result.propagate()["value"], mean, atol=2e-3)
    assert (result.propagate(HOLES)["error"] > 0).all()
    assert xeof.fill(OBSERVED, 4, domain=SEA, max_gap=2).filled.where(HOLES, 0).notnull().all()


def test_few_stations_are_enough_and_too_few_cells_are_refused():
    observed = weather.stations(60, 12).where(lambda own: own.station > 0)
    assert xeof.fill(observed, 2, domain=True).filled.notnull().all()
    with pytest.raises(ValueError, match="at least 8 others that were, and there are 1"):
        xeof.fill(IMAGE.where((IMAGE.lat == 30) & (IMAGE.lon == 0)))


def test_an_image_with_no_gap_is_copied():
    image = IMAGE.copy()
    result = xeof.fill(image)
    image[:] = 0
    xr.testing.assert_equal(result.filled, IMAGE)


@pytest.mark.parametrize("times", [1, 16])
@pytest.mark.parametrize("mean", [lambda x: 5 * x, lambda x: 3 * np.tanh(3 * (x - 3.5))])
def test_a_steep_mean_costs_little(times, mean):
    eddy = 0.3 * weather.labelled(
        weather.smooth(np.random.default_rng(0), (times, 40, 48), (1, 2, 2))
    )
    hole = (abs(eddy.lat - 31.95) < 0.8) & (abs(eddy.lon - 1.3) < 0.75)
    flat, steep = (
        rmse(xeof.fill(own.where(~hole), domain=True).filled, own.where(hole))
        for own in (eddy, eddy + mean(eddy.lon))
    )
    assert steep < 2 * flat


def test_a_new_image_may_disprove_the_sign_in_the_domain_too():
    result = xeof.fill(OBSERVED - 280, 3, domain=SEA)
    assert result.fit.pipeline.bounds[0][0] == 0
    assert result.apply(TRUTH[:2].where(~HOLES) - 300)["filled"].where(HOLES).max() < 0
