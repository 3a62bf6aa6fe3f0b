"""Estimates keep to the values that are possible."""

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support.fields import cloudy, ocean
from xeof.cli import main

ANOMALY = (ocean(36, 8, 10) - 290).astype(np.float32).rename("ice").assign_attrs(units="1")
ICE = ANOMALY.clip(0, 1)
GAPPY = cloudy(ICE)


def limits(result):
    return next(line for line in repr(result).splitlines() if "limits" in line).split(None, 1)[1]


@pytest.mark.parametrize("method", ["dineof", "fill"])
def test_every_estimate_keeps_to_a_packed_range(method, tmp_path):
    declared = GAPPY.assign_attrs(valid_range=np.array([0, 100], "i1"))
    packing = {"dtype": "i1", "scale_factor": np.float32(0.01), "_FillValue": -128}
    declared.to_netcdf(tmp_path / "ice.nc", encoding={"ice": packing})
    ice = xr.load_dataarray(tmp_path / "ice.nc")
    getattr(ice.eof, method)(3).to_netcdf(tmp_path / "fit.nc")
    result = xeof.open_result(tmp_path / "fit.nc")
    assert limits(result) == "at least 0 and at most 1, as declared"
    for own in (result.filled, result.sample(2), result.apply(ice)["filled"]):
        assert (own.min(), own.max(), own.dtype) == (0, 1, np.float32)
    assert (result.interval()[0].min(), result.interval()[1].max()) == (0, 1)


@pytest.mark.parametrize(
    ("field", "keywords", "ends", "text"),
    [
        (GAPPY, {}, (0, None), "at least 0, by the sign of the observations"),
        (-GAPPY, {}, (None, 0), "at most 0, by the sign of the observations"),
        (GAPPY - 0.5, {}, (None, None), "none"),
        (GAPPY, {"bounds": (None, None)}, (None, None), "none"),
        (GAPPY, {"bounds": (None, 0.9)}, (None, 0.9), "at most 0.9, as given"),
        (
            (GAPPY - 0.5).assign_attrs(valid_min=-0.5, valid_max=-0.49),
            {},
            (-0.5, None),
            "at least -0.5, as declared",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*outside its valid range")
def test_which_limits_hold(field, keywords, ends, text):
    result = field.eof.dineof(3, **keywords)
    free = field.eof.dineof(3, bounds=(None, None)).filled
    assert free.min() < field.min() and free.max() > field.max()
    assert limits(result) == text
    expected = free if ends == (None, None) else field.fillna(free.clip(*ends))
    assert_allclose(result.filled, expected, atol=1e-6)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("method", ["pca", "dineof"])
def test_a_new_image_that_passes_an_inferred_limit_is_not_held_to_it(method, lazy):
    model = getattr(ICE.eof, method)(3)
    new = xr.concat([GAPPY[:18], cloudy(ANOMALY - 0.3)[18:]], "time")
    applied = model.apply(new.chunk(time=7) if lazy else new)
    estimates = applied["filled"].where(applied["was_filled"])
    assert estimates[:18].min() == 0 and estimates[18:].min() < -0.05
    assert_array_equal(applied["filled"].where(new.notnull()), new)
    assert_array_equal(applied["filled"].isnull(), ICE.isnull())


def test_bounds_hold_whatever_new_images_show():
    applied = GAPPY.eof.dineof(3, bounds=(0, None)).apply(cloudy(ANOMALY - 0.3))
    assert applied["filled"].where(applied["was_filled"]).min() == 0


def test_each_variable_and_the_means_of_seasons_have_their_limits():
    data = xr.Dataset({"ice": GAPPY.assign_attrs(valid_max=1.0), "other": GAPPY})
    result = data.eof.dineof(1, season="JJA", bounds={"other": (None, None)})
    assert result.fit.pipeline.bounds == ((0, 1), (None, None))


def test_the_command_line_can_lift_the_limits(tmp_path):
    GAPPY.to_netcdf(tmp_path / "in.nc")
    for name, options in (("held", []), ("free", ["--bounds", "-inf", "inf"])):
        paths = [f"{tmp_path}/in.nc", f"{tmp_path}/{name}.nc"]
        assert CliRunner().invoke(main, ["fill", *paths, "-n3", *options]).exit_code == 0
        assert (xr.load_dataset(paths[1])["ice"].min() < 0) == (name == "free")
