"""Helper fields, several sensors and noisy observations."""

import numpy as np
import pytest
import xarray as xr
from scipy.ndimage import gaussian_filter

import xeof

NOISES, BIAS = np.array([0.05, 0.4]), 0.5


def rmse(estimate, truth):
    return float(((estimate - truth) ** 2).mean() ** 0.5)


def eddies(seed, shape=(50, 20, 24)):
    rng = np.random.default_rng(seed)
    each = (gaussian_filter(rng.standard_normal(shape), s) for s in ((3, 5, 5), (1.5, 2, 2)))
    values = sum(size * own / own.std() for own, size in zip(each, (1, 0.4), strict=True))
    coords = {
        "time": xr.date_range("2020-01-01", periods=shape[0]),
        "lat": 40 + 0.25 * np.arange(shape[1]),
        "lon": -3 + 0.25 * np.arange(shape[2]),
    }
    return xr.DataArray(values.astype("f4") + 15, coords, name="sst", attrs={"units": "degC"})


def seen(truth, noise, seed):
    noisy = truth + noise * np.random.default_rng(seed).standard_normal(truth.shape, "f4")
    return noisy.where(~xeof.datasets.clouds(truth, 0.5, seed=seed)).astype("f4").rename("sst")


@pytest.fixture(scope="module")
def truth():
    return eddies(0)


@pytest.fixture(scope="module")
def observed(truth):
    return seen(truth, 0.05, 1).where(~truth["time"].isin(truth["time"][20:25]))


@pytest.fixture(scope="module")
def helper(truth):
    return truth.coarsen(lat=4, lon=4).mean().rename("model")


@pytest.fixture(scope="module")
def helped(observed, helper):
    return observed[:40].eof.fill(background=helper)


@pytest.fixture(scope="module")
def sensors(truth):
    each = [seen(truth, NOISES[0], 2), seen(truth + BIAS, NOISES[1], 3)]
    return xr.concat(each, "sensor").assign_coords(sensor=["infrared", "microwave"])


@pytest.fixture(scope="module")
def merged(sensors):
    return sensors[:, :40].eof.fill(merge="sensor")


def test_a_helper_does_better_than_subtracting_it(truth, observed, helper, helped):
    fine = helper.interp_like(truth, kwargs={"fill_value": None})
    by_hand = (observed - fine)[:40].eof.fill().filled + fine
    for days in (slice(20), slice(20, 25)):
        gaps = truth[days].where(observed.isnull())
        assert rmse(helped.filled, gaps) < rmse(by_hand, gaps)
    xr.testing.assert_equal(helped.filled.where(~helped.was_filled), observed[:40])
    inside = (abs(helped.filled - truth) < 1.96 * helped.error).where(helped.was_filled)
    assert inside.mean() > 0.9
    assert "less error under clouds" in repr(helped)


def test_the_modes_are_those_of_the_filled_field(helped, merged):
    for result in (helped, merged):
        expected = result.filled.eof.pca(2).vectors
        np.testing.assert_allclose(result.vectors[:2], expected, atol=1e-4)


def test_a_saved_model_applies_its_helper(truth, observed, helper, helped, tmp_path):
    helped.to_netcdf(tmp_path / "model.nc", field=False)
    model = xeof.open_result(tmp_path / "model.nc")
    found = model.apply(observed[40:], background=helper, history=observed)
    xr.testing.assert_allclose(
        found, helped.apply(observed[40:], background=helper, history=observed)
    )
    assert rmse(found["filled"], truth.where(found["was_filled"])) < 0.15
    xr.testing.assert_equal(
        found["filled"].where(~found["was_filled"]), observed[40:].rename("filled")
    )
    day = model.apply(observed[45], background=helper[:46], history=observed[:45])
    xr.testing.assert_allclose(day, found.isel(time=5), atol=1e-4)
    alone = model.apply(observed[45], background=helper[45])
    assert rmse(alone["filled"], truth[45]) < 0.15
    with pytest.raises(ValueError, match=r"\['model'\].*background=helper"):
        model.apply(observed[45])
    with pytest.raises(ValueError, match="units 'K'"):
        model.apply(observed[45], background=helper.assign_attrs(units="K"))


def test_sensors_are_merged_better_than_by_hand(truth, sensors, merged):
    first, second = sensors[:, :40].drop_vars("sensor")
    by_hand = first.fillna(second - (second - first).mean()).eof.fill().filled
    for where in (True, merged.was_filled):
        assert rmse(merged.filled, truth.where(where)) < 0.9 * rmse(by_hand, truth.where(where))
    np.testing.assert_allclose(merged.sensors["bias"], [0, BIAS], rtol=0.1)
    np.testing.assert_allclose(merged.sensors["noise"], NOISES, rtol=0.1)
    assert rmse(merged.filled, truth.where(first.notnull())) < 0.8 * NOISES[0]
    assert merged.error.min() > 0
    for where in (merged.was_filled, ~merged.was_filled):
        assert 0.9 < (abs(merged.filled - truth) < 1.96 * merged.error).where(where).mean() < 0.995
    assert f"bias +{merged.sensors['bias'][1].item():.3g} degC" in repr(merged)


def test_a_saved_model_matches_sensors_by_label(truth, sensors, tmp_path):
    merged = sensors[:, :40].eof.dineof(12, merge="sensor")
    merged.to_netcdf(tmp_path / "model.nc")
    model, new = xeof.open_result(tmp_path / "model.nc"), sensors[:, 40:]
    xr.testing.assert_identical(model.sensors, merged.sensors)
    found = model.apply(new, history=sensors)
    xr.testing.assert_allclose(found, merged.apply(new[::-1], history=sensors), atol=1e-4)
    xr.testing.assert_allclose(
        found.isel(time=5), model.apply(new[:, 5], history=sensors), atol=1e-3
    )
    assert (abs(found["filled"] - truth) < 1.96 * found["error"]).mean() > 0.9
    absent = model.apply(new.where(new["sensor"] == "microwave"))
    xr.testing.assert_allclose(absent, model.apply(new.sel(sensor="microwave")))
    assert abs((absent["filled"] - truth).mean()) < BIAS / 5
    with pytest.raises(ValueError, match="knows the sensors"):
        model.apply(new.assign_coords(sensor=["infrared", "radar"]))
    with pytest.raises(ValueError, match="expand_dims"):
        model.apply(truth[40:])


def small(data):
    return data.isel(time=slice(30), lat=slice(12), lon=slice(12), missing_dims="ignore")


def test_pure_noise_is_left_out(observed, helper):
    noise = helper.copy(data=np.random.default_rng(5).standard_normal(helper.shape))
    result = small(observed).eof.dineof(background=noise)
    xr.testing.assert_identical(result.filled, small(observed).eof.dineof().filled)
    assert "no gain" in repr(result)
    assert result.apply(small(observed)[3])["filled"].notnull().all()


def earlier_fill(observed):
    return observed.eof.fill().filled


def weighted_mean(observed):
    each = (observed - 15).fillna(0).values, observed.notnull().values.astype(float)
    total, weight = (gaussian_filter(own, 1.5) for own in each)
    return observed.copy(data=15 + total / (weight + 1e-3))


def updated_daily(observed):
    days = [np.full(observed.shape[1:], 15.0)]
    for image in observed.values:
        each = np.nan_to_num(image - days[-1]), np.isfinite(image).astype(float)
        total, weight = (gaussian_filter(own, 1.5) for own in each)
        days.append(days[-1] + total / (weight + 0.1))
    return observed.copy(data=days[1:])


@pytest.mark.parametrize("analyse", [earlier_fill, weighted_mean, updated_daily])
def test_an_analysis_of_the_same_observations_is_left_out(observed, analyse):
    field = observed[:40]
    result = field.eof.dineof(4, background=analyse(field).coarsen(lat=2, lon=2).mean())
    plain = field.eof.dineof(4)
    xr.testing.assert_identical(result.filled, plain.filled)
    xr.testing.assert_identical(result.error, plain.error)
    assert "sst: seems made from these observations, so not used" in repr(result)


def test_an_independent_helper_is_kept_beside_an_analysis(observed, helper, tmp_path):
    field = observed[:40].chunk(time=15)
    both = {"analysis": weighted_mean(observed[:40]), "model": helper}
    result = field.eof.dineof(4, background=both)
    expected = field.eof.dineof(4, background=helper)
    np.testing.assert_allclose(result.filled, expected.filled, atol=0.05)
    result.to_netcdf(tmp_path / "model.nc", field=False)
    model = xeof.open_result(tmp_path / "model.nc")
    assert "analysis: seems made from these observations, so its changes are not used" in repr(
        model
    )
    assert "less error under clouds" in repr(model)
    assert model.apply(observed[45], background=helper)["filled"].notnull().all()


def test_gaps_that_follow_the_field_do_not_make_a_helper_dependent(truth):
    frozen = truth.clip(min=14.5)
    field = seen(frozen, 0.05, 1).where(frozen > 14.5)
    result = field.eof.dineof(4, background=frozen.coarsen(lat=2, lon=2).mean())
    assert "less error under clouds" in repr(result)


def test_a_helpers_units_and_storage_do_not_matter(observed, helper):
    field = small(observed)
    expected = field.eof.dineof(4, background=helper)
    other = (1e4 - 300 * helper.astype("f8")).assign_coords(lon=helper["lon"] % 360).sortby("lon")
    lazy = field.isel(lat=slice(None, None, -1)).T.chunk(time=7, lon=5)
    found = lazy.eof.dineof(4, background={"pressure": other.chunk(time=9)})
    assert found.filled.chunks == lazy.chunks
    for name in ("filled", "error"):
        own = getattr(found, name).T.sortby("lat")
        np.testing.assert_allclose(own, getattr(expected, name), atol=2e-3)
    new = found.apply(lazy[..., :2], background=other)["filled"].T.sortby("lat")
    np.testing.assert_allclose(
        new, expected.apply(field[:2], background=helper)["filled"], atol=2e-3
    )


def test_limits_masks_and_logs_hold(truth, observed, helper):
    rain, mask = (small(observed) - 15).clip(0), small(truth)["lon"] < -0.6
    result = rain.eof.dineof(4, background=helper, mask=mask)
    assert result.filled.where(result.was_filled).min() == 0
    xr.testing.assert_equal(result.filled.where(~mask), rain.where(~mask))
    new = result.apply(rain[:8], mask, background=helper)
    assert new["filled"].min() == 0
    assert not new["was_filled"].where(~mask, False).any()
    logged = np.exp(small(observed) - 15).eof.dineof(4, background=np.exp(helper), transform="log")
    plain = (small(observed) - 15).eof.dineof(4, background=helper)
    np.testing.assert_allclose(np.log(logged.filled), plain.filled, atol=2e-3)
    np.testing.assert_allclose(logged.outliers()["score"], plain.outliers()["score"], atol=0.05)


def test_a_static_map_helps_cells_that_are_never_seen(truth, observed):
    relief = (
        small(truth)[0]
        .drop_vars("time")
        .copy(data=np.random.default_rng(0).normal(0, 200, (12, 12)))
    )
    field = (small(observed) - 0.0065 * relief).where(truth["lon"] != -2)
    result, unseen = field.eof.fill(background=relief, domain=True), {"lon": -2}
    assert rmse(result.filled.sel(unseen), (truth - 0.0065 * relief).sel(unseen)) < 0.3
    assert result.apply(field[0])["filled"].notnull().all()


def test_one_image_takes_a_helper(truth, observed, helper):
    helped, alone = (observed[5].eof.fill(background=own).filled for own in (helper, None))
    assert rmse(helped, truth[5]) < 0.7 * rmse(alone, truth[5])


def test_each_cell_is_regressed_on_the_pcs_of_a_remote_helper(tmp_path):
    rng = np.random.default_rng(0)
    series, maps = rng.standard_normal((400, 3)), rng.standard_normal((2, 3, 12))
    coords = {"time": xr.date_range("2000", periods=400), "station": list("abcdefghijkl")}
    truth, helper = (xr.DataArray(series @ own, coords) for own in maps)
    observed = (truth + 0.1 * rng.standard_normal(truth.shape)).where(rng.random(truth.shape) < 0.6)
    observed[300:340] = np.nan
    result = observed.eof.dineof(background=helper.isel(station=slice(None, None, -1)))
    assert rmse(result.filled[300:340], truth) < 0.05
    result.to_netcdf(tmp_path / "model.nc", field=False)
    new = xeof.open_result(tmp_path / "model.nc").apply(observed[310:320], background=helper)
    assert rmse(new["filled"], truth) < 0.05


def test_a_dataset_names_its_noise(truth, helper, tmp_path):
    truth, rng = small(truth), np.random.default_rng(0)
    spread = truth.copy(data=rng.choice(np.float32([0.05, 0.5]), truth.shape))
    data = xr.Dataset(
        {"sst": seen(truth, spread, 4), "spread": spread, "other": seen(truth, 0.1, 5)}
    )
    result = data.eof.dineof(4, noise={"sst": "spread"}, background=helper)
    assert list(result.filled) == ["sst", "other"]
    assert result.sensors is None
    assert rmse(result.filled["sst"].where(data["sst"].notnull()), truth) < 0.08
    xr.testing.assert_equal(result.filled["other"].where(data["other"].notnull()), data["other"])
    result.to_netcdf(tmp_path / "model.nc")
    model, today = xeof.open_result(tmp_path / "model.nc"), data.isel(time=-1)
    new = model.apply(today, history=data, background=helper, noise={"sst": "spread"})
    assert rmse(new["sst"].where(today["sst"].notnull()), truth[-1]) < 0.1
    assert new["sst_error"].min() > 0


def test_lazy_sensors_give_the_same(sensors):
    expected = small(sensors).eof.dineof(4, merge="sensor")
    lazy = small(sensors).transpose("lon", "sensor", ...).chunk(sensor=1, time=11)
    found = lazy.eof.dineof(4, merge="sensor")
    xr.testing.assert_allclose(found.sensors, expected.sensors)
    for name in ("filled", "error"):
        own = getattr(found, name).transpose("time", "lat", "lon")
        np.testing.assert_allclose(own, getattr(expected, name), atol=2e-3)
    assert found.apply(lazy.isel(time=[-1]), history=lazy)["error"].min() > 0


def test_a_bias_does_not_make_rain_negative(sensors):
    result = (small(sensors) - 15).clip(0).eof.dineof(2, merge="sensor")
    assert result.filled.min() == 0


def test_sensors_that_never_overlap_are_compared_across_days(sensors):
    odd = xr.DataArray(np.arange(50) % 2 == 1, dims="time")
    apart = sensors.where(odd == (sensors["sensor"] == "infrared"))
    found = apart.eof.dineof(2, merge="sensor").sensors
    np.testing.assert_allclose(found["bias"], [0, BIAS], rtol=0.1)
    np.testing.assert_allclose(found["noise"], NOISES, rtol=0.1)


def test_a_tiny_overlap_does_not_decide_the_bias(sensors):
    both = sensors.notnull().all("sensor")
    high = both & (sensors[1] - sensors[0] > BIAS - NOISES[1])
    some = high & (high.values.cumsum().reshape(high.shape) <= 12)
    apart = sensors.where(~both | some | (sensors["sensor"] == "infrared"))
    assert abs((apart[1] - apart[0]).mean() - BIAS) > 0.1 * BIAS
    found = apart.eof.dineof(2, merge="sensor").sensors
    np.testing.assert_allclose(found["bias"], [0, BIAS], rtol=0.05)


def test_a_sensor_that_the_fit_never_saw_is_not_offered_anothers_label(sensors):
    model = small(sensors).where(sensors["sensor"] == "infrared").eof.dineof(2, merge="sensor")
    with pytest.raises(ValueError, match=r"no data of 'microwave'.*fit again with it\.$"):
        model.apply(small(sensors)[:, 0])


def test_sensors_of_one_label_are_refused(sensors):
    with pytest.raises(ValueError, match="its own label"):
        sensors.assign_coords(sensor=["VIIRS", "VIIRS"]).eof.fill(merge="sensor")


def test_noise_in_the_fields_units_is_not_taken_for_that_of_its_log(observed):
    field = observed.assign_attrs(units="mg m-3")
    with pytest.raises(ValueError, match="natural-log units"):
        field.eof.fill(transform="log", noise=(0.1 * field).assign_attrs(units="mg m-3"))


@pytest.mark.parametrize("scale", [1, -40])
def test_a_helper_that_repeats_the_observations_fills_the_gaps(truth, scale):
    field = small(seen(truth, 0, 1))
    with pytest.warns(UserWarning, match="repeats the observations"):
        result = field.eof.dineof(3, background=scale * truth)
    np.testing.assert_allclose(result.filled, small(truth), atol=0.01)
    assert result.error.max() < 0.01


def test_one_image_takes_its_day_of_a_moving_mask(observed, helper, helped):
    moving = observed["lon"] > -2 + observed["time"].dt.day % 3
    batch = helped.apply(observed[44:47], moving, history=observed, background=helper)
    alone = helped.apply(observed[45], moving, history=observed, background=helper)
    xr.testing.assert_allclose(alone, batch.isel(time=1), atol=2e-4)


def test_an_error_says_if_it_is_the_history_that_a_helper_misses(observed, helper, helped):
    with pytest.raises(ValueError, match=r"(?s)misses 2020-01-16 to 2020-02-14.*the history"):
        helped.apply(observed[45], history=observed, background=helper[45:])


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"merge": "platform"}, "must name the dimension of the sensors"),
        ({"merge": "time"}, "must name the dimension of the sensors"),
        ({"noise": -1}, "a standard error from 0 up"),
        ({"noise": "sses"}, "the name of a variable"),
        ({"noise": xr.DataArray([0.1, -0.1], dims="sensor")}, "negative"),
        ({"merge": "sensor", "season": "JF"}, "Take the seasons afterwards"),
        ({"merge": "sensor", "mask": xr.DataArray([1, 0], dims="sensor")}, "the merged field"),
        ({"background": "model.nc"}, "must be a DataArray"),
    ],
)
def test_bad_keywords_are_explained(sensors, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sensors.eof.fill(**keywords)


def test_the_band_widens_when_new_images_vary_more(truth, sensors):
    model = small(15 + (sensors - 15) / 3).eof.dineof(
        4, merge="sensor", noise=xr.DataArray(NOISES / 3, dims="sensor")
    )
    new = small(sensors[1:, 30:]) - 2 * BIAS / 3
    found = model.apply(new, noise=NOISES[1])
    inside = abs(found["filled"] - truth) < 1.96 * found["error"]
    assert inside.where(~found["was_filled"]).mean() > 0.9
