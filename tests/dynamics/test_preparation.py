"""Seasons, regions and units mean the same to every method."""

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import cloudy, ocean, rmse

FIELD = ocean(120, 6, 8, land=False)
DAILY = FIELD.resample(time="D").ffill().sel(time=slice("2005"))


def test_winters_pair_whether_stamped_in_december_or_january():
    december = FIELD.resample(time="QS-DEC").mean()[::4][1:-1]
    january = FIELD.eof.pca(4, season="DJF").reconstruct()
    assert december.eof.mca(january, 1).pc_correlation > 0.99


def test_coupling_different_time_steps_is_pointed_out():
    with pytest.warns(xeof.InputWarning, match="different time steps"):
        FIELD.eof.mca(FIELD.resample(time="QS").mean(), 1)


def test_a_region_leaves_the_fill_alone():
    gappy = cloudy(FIELD[:48])
    regional = gappy.eof.dineof(3, region=(150, 180, -90, 90))
    assert rmse(regional.filled, gappy.eof.dineof(3).filled) < 1e-6


def test_each_field_of_a_dict_is_averaged_over_its_own_steps():
    monthly = FIELD.sel(time=slice("2005"))
    mixed = xeof.pca({"a": DAILY, "b": monthly}, 2, season="DJF")
    even = xeof.pca({"a": monthly, "b": monthly}, 2, season="DJF")
    np.testing.assert_allclose(mixed.pcs, even.pcs, atol=1e-6)


def test_only_the_ends_of_a_record_cut_a_season():
    whole = DAILY.eof.pca(1, season="DJF").pcs.time
    xr.testing.assert_equal(
        DAILY.drop_sel(time="2004-02-29").eof.pca(1, season="DJF").pcs.time, whole
    )
    padded = DAILY.where(DAILY.time > np.datetime64("2001-01-15"))
    xr.testing.assert_equal(padded.eof.pca(1, season="DJF").pcs.time, whole[1:])


def test_a_fill_of_a_dict_says_that_it_leaves_times_out():
    with pytest.warns(xeof.InputWarning, match="'a' has others"):
        xeof.dineof({"a": FIELD[:30], "b": FIELD[6:30]}, 1)


def test_an_uncentred_fit_in_kelvin_projects_celsius():
    result = FIELD.eof.pca(2, center=False)
    celsius = (FIELD - 273.15).assign_attrs(units="degC")
    np.testing.assert_allclose(result.project(celsius), result.pcs, atol=1e-6)
