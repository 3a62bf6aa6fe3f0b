"""Directions are filled round the circle."""

from functools import cache

import dask
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support.fields import cloudy, eddies
from xeof.cli import main
from xeof.fields.cf.directions import full_turn

SPEED = eddies(36, 10, 12).astype(np.float32).rename("speed")
TRUTH = ((SPEED - 290) * 25 % 360).rename("wind")
TRUTH.attrs = {"standard_name": "wind_from_direction", "units": "degree"}
GAPPY = cloudy(TRUTH)
GAPS = GAPPY.isnull() & TRUTH.notnull()


@cache
def fitted(method="dineof"):
    return getattr(GAPPY.eof, method)(4)


def apart(one, other, turn=360):
    return (one - other + turn / 2) % turn - turn / 2


def rms(values):
    return float(np.sqrt((values.where(GAPS) ** 2).mean()))


@pytest.mark.parametrize("method", ["dineof", "fill"])
def test_values_errors_intervals_and_ensembles(method):
    result = fitted(method)
    filled, error, (lower, upper), drawn = (
        *(result.filled, result.error),
        *(result.interval(), result.sample(8)),
    )
    xr.testing.assert_identical(filled.where(~GAPS), GAPPY)
    xr.testing.assert_equal(result.was_filled, GAPS)
    miss = rms(apart(filled, TRUTH))
    plain = getattr(GAPPY.drop_attrs().eof, method)(4).filled
    assert miss < 15 and miss < rms(apart(plain, TRUTH)) / 4
    assert 0.7 < rms(error) / miss < 1.6 and error.attrs["units"] == "degree"
    assert 0.6 < result.validation.attrs["rmse"] / miss < 1.6
    assert ((TRUTH - lower) % 360 <= (upper - lower) % 360).where(GAPS).mean() > 0.88
    assert_allclose(rms(apart(drawn, filled) / error), 1, atol=0.15)
    assert drawn.dims == ("member", *GAPPY.dims)
    for own in (filled, lower, upper, drawn[0]):
        assert own.min() >= 0 and own.max() < 360 and own.dtype == np.float32
        assert_array_equal(own.where(~GAPS), GAPPY)
    assert "0 to 360 degree: a direction" in repr(result)


@pytest.mark.parametrize(
    ("units", "start", "turn"),
    [("degrees", -180, 360), ("rad", 0, 2 * np.pi), ("rad", -np.pi, 2 * np.pi)],
)
def test_the_convention_is_the_inputs(units, start, turn):
    field = ((GAPPY * (turn / 360) - start) % turn + start).assign_attrs(TRUTH.attrs, units=units)
    result = field.transpose("lon", "time", "lat").eof.dineof(4)
    assert result.filled.dims == ("lon", "time", "lat")
    assert start <= result.filled.min().item() and result.filled.max().item() <= start + turn
    assert abs(apart(result.filled * (360 / turn), fitted().filled)).max() < 0.1
    xr.testing.assert_allclose(
        result.error * (360 / turn), fitted().error, rtol=0.02, check_dim_order=False
    )


def test_bounds_set_the_convention_or_make_plain_numbers():
    assert GAPPY.eof.dineof(4, bounds=(-180, 180)).filled.where(GAPS).min() < 0
    assert "direction, filled" not in repr(GAPPY.eof.dineof(4, bounds=(0, 90)))


@pytest.mark.parametrize(
    ("name", "attrs", "turn"),
    [
        ("a", {"standard_name": "sea_surface_wave_from_direction"}, 360),
        ("a", {"standard_name": "direction_of_sea_ice_velocity", "units": "radian"}, 2 * np.pi),
        ("a", {"units": "Degree true"}, 360),
        ("wdir", {"units": "deg"}, 360),
        ("a", {"long_name": "Mean wave direction", "units": "degrees"}, 360),
        ("a", {"standard_name": "sea_surface_wave_directional_spread", "units": "degree"}, None),
        ("a", {"standard_name": "wind_from_direction standard_error", "units": "degree"}, None),
        ("a", {"standard_name": "solar_zenith_angle", "units": "degree"}, None),
        ("wind_dir_std", {"units": "degree"}, None),
        ("sst", {"units": "degrees"}, None),
        ("wdir", {}, None),
    ],
)
def test_what_is_a_direction(name, attrs, turn):
    assert full_turn(xr.DataArray([1.0], name=name, attrs=attrs)) == turn


def test_codes_and_masks():
    coded = GAPPY.fillna(999).assign_attrs(valid_range=[0.0, 360.0])
    inside = GAPPY["lon"] < 210
    result = coded.eof.dineof(4, mask=inside)
    assert_array_equal(result.was_filled, GAPS & inside)
    assert_array_equal(result.filled.where(~result.was_filled), GAPPY)
    assert rms(apart(result.apply(coded, mask=inside)["filled"], TRUTH)) < 20


def test_the_other_members():
    result = fitted()
    radians = np.deg2rad(TRUTH)
    cos, sin = (f(radians).weighted(result.weights[0].fillna(0)) for f in (np.cos, np.sin))
    expected = np.rad2deg(np.arctan2(sin.mean(["lat", "lon"]), cos.mean(["lat", "lon"])))
    means = result.propagate()
    assert 0.5 < (apart(means["value"], expected) / means["error"]).std() < 1.5
    assert 0 < means["error"].max() < result.error.max()
    assert result.outliers()["score"].dims == result.validation["mask"].dims == GAPPY.dims
    assert list(result.patterns["component"]) == ["cos", "sin"]
    assert rms(apart(result.reconstruct(), TRUTH)) < 20
    assert_allclose(result.project(result.filled)[:, 0], result.pcs[:, 0], atol=0.1)
    assert result.correlation().dims == result.patterns.dims
    assert result.significance(GAPPY, permutations=19, resamples=0).significant[0]
    assert len(xeof.plots.snapshot(result)) == 3


@pytest.mark.parametrize("field", [True, False])
def test_saving_and_applying(field, tmp_path):
    result = fitted("fill")
    result.to_netcdf(tmp_path / "fit.nc", field=field)
    saved = xeof.open_result(tmp_path / "fit.nc")
    assert repr(saved) == repr(result)
    if field:
        xr.testing.assert_identical(saved.filled, result.filled)
        xr.testing.assert_identical(saved.error, result.error)
    applied = saved.apply(GAPPY)
    xr.testing.assert_identical(applied["filled"].where(~GAPS).rename("wind"), GAPPY)
    miss = rms(apart(applied["filled"], TRUTH))
    assert miss < 15 and 0.7 < rms(applied["error"]) / miss < 2
    xr.testing.assert_allclose(saved.apply(GAPPY[3]), applied.isel(time=3), atol=0.01)
    with pytest.raises(ValueError, match="units 'rad'"):
        saved.apply(GAPPY.assign_attrs(units="rad"))


@pytest.mark.parametrize("kind", [xr.Dataset, dict])
def test_beside_another_variable(kind):
    data = kind({"speed": cloudy(SPEED), "wind": GAPPY})
    result = xeof.dineof(data, 4)
    for member in (result.filled, result.error, result.interval()[0], result.was_filled):
        assert member["wind"].dims == member["speed"].dims == GAPPY.dims
        assert "component" not in getattr(member, "dims", ())
    assert rms(apart(result.filled["wind"], TRUTH)) < 15
    assert rms(apart(result.apply(data)["wind"], TRUTH)) < 15
    assert rms(apart(result.sample(1)["wind"], TRUTH)) < 25
    mean = result.filled["speed"].weighted(result.weights["speed"].fillna(0)).mean(["lat", "lon"])
    assert_allclose(result.propagate()["value_speed"], mean, atol=1e-3)


@pytest.mark.parametrize("memory", ["1 GB", "50 kB"])
def test_on_dask(memory):
    with dask.config.set({"xeof.memory": memory}):
        lazy = GAPPY.chunk(time=10)
        result = lazy.eof.fill(4)
        assert result.filled.chunks == result.error.chunks == lazy.chunks
        assert abs(apart(result.filled, fitted("fill").filled)).max() < 0.1
        assert abs(apart(result.sample(1), fitted("fill").sample(1))).max() < 0.5


def test_stations_seasons_and_complete_fields():
    assert rms(apart(GAPPY[:, 5].eof.fill(2).filled, TRUTH[:, 5])) < 30
    assert GAPPY[:, 5, 5].eof.fill().filled.dims == ("time",)
    means = GAPPY.eof.dineof(1, season="JJA").filled
    assert abs(apart(means[0], TRUTH[6].drop_vars("time"))).mean() < 15
    xr.testing.assert_identical(TRUTH.eof.eofs(2).patterns, TRUTH.eof.pca(2).patterns)


def test_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    GAPPY.to_netcdf("in.nc")
    for line in (
        "fill in.nc out.nc -n4 --save-model model.nc --plot out.png",
        "fill in.nc new.nc --model model.nc",
        "eofs in.nc eofs.nc -n2 --plot eofs.png",
        "project in.nc pcs.nc --model eofs.nc",
    ):
        run = CliRunner().invoke(main, [*line.split(), "--traceback"], catch_exceptions=False)
        assert run.exit_code == 0, run.output
    output = xr.load_dataset("out.nc")
    assert_allclose(output["wind"], fitted("fill").filled, atol=1e-3)
    assert_allclose(output["wind_error"], fitted("fill").error, atol=1e-3)
    assert rms(apart(xr.load_dataset("new.nc")["wind"], TRUTH)) < 15
