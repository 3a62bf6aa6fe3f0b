"""The generated fields and the bundled files."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.fields import DATA, ocean, rmse
from xeof.datasets import beckers_rixen, clouds

BUNDLED = Path(__file__).parents[1] / "data"


def test_beckers_rixen_is_the_reference_field():
    reference, field = xr.load_dataset(DATA / "beckers_rixen.nc"), beckers_rixen()
    for name in ("truth", "time", "x"):
        assert_allclose(field[name], reference[name], atol=1e-13)
    assert field["observed"].count() == reference["observed"].count() == 2500
    noise, expected = (rmse(each["noisy"], each["truth"]) for each in (field, reference))
    assert noise == pytest.approx(expected, rel=0.05)


def test_beckers_rixen_follows_its_arguments():
    field = beckers_rixen(noise=0.3, gaps=0.2, seed=1)
    assert 0.29 < abs(field["noisy"] / field["truth"] - 1).max() <= 0.3
    assert field["observed"].count() == 4000
    assert_array_equal(field["observed"].fillna(field["noisy"]), field["noisy"])
    assert field.identical(beckers_rixen(0.3, 0.2, 1))
    assert not field.equals(beckers_rixen(0.3, 0.2, 2))


@pytest.mark.parametrize("cover", [0, 0.1, 0.9, 1])
def test_clouds_cover_their_share(cover):
    assert clouds(ocean(), cover).sum() == round(cover * ocean().size)


def test_clouds_are_patches_that_change_with_time():
    cover = clouds(ocean(40, 40, 50).transpose("lon", "time", "lat"))
    assert (cover == cover.roll(lon=1)).mean() > 0.85
    assert (cover == cover.roll(time=1)).mean() < 0.6
    assert cover.mean(["lat", "lon"]).std() > 0.05


@pytest.mark.parametrize("shape", [(30,), (30, 1), (30, 2), (1, 8, 8)])
def test_clouds_on_the_smallest_fields(shape):
    field = xr.DataArray(np.zeros(shape), dims=("time", "y", "x")[: len(shape)])
    assert clouds(field).sum() == field.size / 2


@pytest.mark.parametrize(
    "call", [lambda: clouds(ocean(), 40), lambda: beckers_rixen(gaps=-0.1)], ids=["cover", "gaps"]
)
def test_a_share_outside_0_to_1_is_refused(call):
    with pytest.raises(ValueError, match="share from 0 to 1"):
        call()


def test_the_bundled_field_is_the_complete_one_under_labelled_clouds():
    cloudy, complete = (xr.load_dataset(BUNDLED / f"ostia_{k}.nc") for k in ("cloudy", "complete"))
    assert list(cloudy.data_vars) == ["sst"]
    assert "generated" in cloudy.title
    assert "Open Government Licence" in cloudy.license
    assert_array_equal(cloudy["sst"].fillna(complete["sst"]), complete["sst"])
    assert cloudy["sst"].count() / complete["sst"].count() == pytest.approx(0.6, abs=0.01)
