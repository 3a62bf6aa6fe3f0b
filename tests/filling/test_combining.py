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
    assert "sensor microwave  bias +0." in " ".join(repr(merged).split()).replace(" bias", "  bias")


def test_a_saved_model_matches_sensors_by_label(truth, sensors, merged, tmp_path):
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
