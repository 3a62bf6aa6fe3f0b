"""Dates in every form give the months, periods and trends of plain ones."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xeof
from tests.support.archives import write_level3, xeof_command
from tests.support.fields import seasonal
from tests.support.results import reopened

FIELD = seasonal(48)
OPTIONS = {"anomaly": "month", "base_period": ("2001", "2002")}
PLAIN = FIELD.eof.pca(2, **OPTIONS)
BARE = FIELD.drop_vars("time")


def text(form):
    return FIELD.time.dt.strftime(form).values


def labelled(values, **attrs):
    return FIELD.assign_coords(time=("time", values, attrs))


def end_stamped(field=FIELD):
    edges = xr.date_range("2000", periods=49, freq="MS", calendar="noleap", use_cftime=True)
    data = field.assign_coords(time=("time", edges[1:], {"bounds": "time_bnds"})).to_dataset()
    data["time"].encoding["units"] = "days since 2000-01-01"
    return data.assign(time_bnds=(("time", "nv"), np.c_[edges[:-1], edges[1:]]))


YEAR, MONTH = FIELD.time.dt.year.values, FIELD.time.dt.month.values
FORMS = {
    "WRF": BARE.to_dataset().assign(Times=("time", text("%Y-%m-%d_%H:%M:%S").astype("S19"))),
    "text": labelled(text("%Y-%m").astype(str)),
    "YYYYMM": labelled(text("%Y%m").astype(int)),
    "YYYYMMDDHH": labelled(text("%Y%m%d06").astype(np.int64)),
    "YYYYDDD": labelled(text("%Y%j").astype(int)),
    "cdo": labelled(text("%Y%m%d").astype(float) + 0.5, units="day as %Y%m%d.%f"),
    "decimal years": labelled((YEAR + (MONTH - 1) / 12).round(3)),
    "FMS": labelled(
        15 + 30.0 * np.arange(48), units="days since 2000-01-01", calendar="THIRTY_DAY_MONTHS"
    ),
    "a date beside a count": labelled(np.arange(48))
    .to_dataset()
    .assign(date=("time", text("%Y%m%d").astype(int))),
    "columns": BARE.to_dataset().assign(year=("time", YEAR), month=("time", MONTH)),
    "bounds": end_stamped(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_climatology(form, tmp_path):
    data = FORMS[form] if isinstance(FORMS[form], xr.Dataset) else FORMS[form].to_dataset()
    result = reopened(data.eof.pca(2, **OPTIONS), tmp_path)
    xr.testing.assert_allclose(result.climatology["sst"], PLAIN.climatology)
    np.testing.assert_allclose(result.project(data), PLAIN.pcs, atol=1e-9)
    np.testing.assert_allclose(result.reconstruct(result.project(data))["sst"], PLAIN.reconstruct())
    data.isel(time=slice(30, None)).to_netcdf(tmp_path / "a.nc")
    data.isel(time=slice(30)).to_netcdf(tmp_path / "b.nc")
    record = xeof.open_files([tmp_path / "a.nc", tmp_path / "b.nc"], period=("2001", "2002"))
    np.testing.assert_array_equal(record["sst"], FIELD[12:36])
    found = record["sst"].eof.pca(2, anomaly="month").climatology
    xr.testing.assert_allclose(found, PLAIN.climatology)


def test_a_multiindex_of_years_and_months_is_dated():
    index = pd.MultiIndex.from_arrays([YEAR, MONTH], names=["year", "month"])
    stacked = BARE.rename(time="z").assign_coords(xr.Coordinates.from_pandas_multiindex(index, "z"))
    np.testing.assert_allclose(stacked.eof.pca(2, **OPTIONS).pcs, PLAIN.pcs, atol=1e-9)


def test_stacked_members_are_pooled_members():
    both = xr.concat([FIELD, FIELD[::-1].assign_coords(time=FIELD.time)], "member")
    pooled = both.eof.pca(2, dim=("member", "time"), **OPTIONS)
    stacked = both.stack(sample=("time", "member")).eof.pca(2, **OPTIONS)
    xr.testing.assert_allclose(stacked.north_error, pooled.north_error)


def test_years_have_a_base_period_and_a_trend_per_year():
    field = BARE.rename(time="year").assign_coords(year=1961 + np.arange(48))
    mean = field.eof.pca(2, base_period=(1961, 1990)).mean
    xr.testing.assert_allclose(mean, field[:30].mean("year"))
    slope = field.polyfit("year", 1)["polyfit_coefficients"].sel(degree=1, drop=True)
    xr.testing.assert_allclose(field.eof.pca(2, detrend=True).trend, slope)


def test_a_count_of_steps_is_not_a_date():
    with pytest.raises(ValueError, match="needs a date"):
        labelled(200001 + np.arange(48)).eof.pca(2, anomaly="month")


def test_an_array_that_has_lost_its_bounds_says_so():
    with pytest.warns(xeof.InputWarning, match="bounds"):
        end_stamped()["sst"].eof.pca(2, anomaly="month")


def test_one_end_stamped_image_is_filled_with_its_own_month():
    model = end_stamped().eof.pca(2, anomaly="month")
    image = end_stamped(FIELD.where(FIELD.lon > 170)).isel(time=5)
    plain = FIELD.eof.pca(2, anomaly="month").apply(FIELD.where(FIELD.lon > 170)[5])
    np.testing.assert_allclose(model.apply(image)["sst"], plain["filled"])


def test_maps_that_start_before_midnight_keep_their_month(tmp_path):
    folder = write_level3(FIELD[:24], tmp_path, early="3h")
    record = xeof.open_files(folder, "sst", period=("2001", "2001"))
    assert record["time"].dt.strftime("%Y%m%d").values.tolist() == text("%Y%m%d")[12:24].tolist()


def test_era5t_is_part_of_the_record(tmp_path):
    late = FIELD[40:]
    early = late.time < late.time[4]
    split = xr.concat([late.where(early), late.where(~early)], pd.Index([1, 5], name="expver"))
    xr.testing.assert_allclose(split.eof.pca(2).pcs, late.eof.pca(2).pcs)
    FIELD[:40].to_netcdf(tmp_path / "a.nc")
    split.transpose("time", ...).to_netcdf(tmp_path / "b.nc")
    xeof_command("eofs", tmp_path, tmp_path / "out.zarr", "-n", 2)
    xr.testing.assert_allclose(xeof.open_result(tmp_path / "out.zarr").pcs, FIELD.eof.pca(2).pcs)


def test_a_coarser_date_does_not_replace_the_time():
    counted = labelled(np.arange(48.0))
    trend = counted.assign_coords(year=("time", YEAR)).eof.pca(2, detrend=True).trend
    xr.testing.assert_equal(trend, counted.eof.pca(2, detrend=True).trend)


def test_the_coverage_of_a_whole_year_does_not_date_one_step():
    attrs = {"time_coverage_start": "2000-01-01", "time_coverage_end": "2000-12-31"}
    april = FIELD[3:4].to_dataset().assign_attrs(attrs)
    np.testing.assert_allclose(PLAIN.project(april), PLAIN.pcs[3:4])


def test_six_hourly_means_stamped_at_their_end_keep_their_day(tmp_path):
    edges = xr.date_range("2000-01-01", periods=49, freq="6h").values
    data = labelled(edges[1:], bounds="edges").to_dataset()
    data["time"].encoding["units"] = "hours since 2000-01-01"
    data.assign(edges=(("time", "nv"), np.c_[edges[:-1], edges[1:]])).to_netcdf(tmp_path / "in.nc")
    record = xeof.open_files(tmp_path, period=("2000-01-02", "2000-01-02"))
    assert record["time"].dt.hour.values.tolist() == [6, 12, 18, 0]
