"""A saved result comes back as it was."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import gappy, truth
from xeof.files import replacing

FULL = truth()
ATTRS = {"flag": True, "none": None, "nested": {"a": [1]}, "a/b": 1, "a b": "é", "empty": ""}
FORMS = {
    "plain": FULL,
    "unnamed": xr.DataArray(FULL.values, dims=("time", "y", "x")),
    "360 days": FULL.convert_calendar("360_day", align_on="date"),
    "nanoseconds": FULL.assign_coords(time=FULL.time.astype("M8[ns]") + np.timedelta64(1, "ns")),
    "months since": FULL.assign_coords(
        time=("time", range(24), {"units": "months since 1958-1-1"})
    ),
    "lead times": FULL.assign_coords(time=np.arange(24).astype("m8[h]").astype("m8[s]")),
    "days as numbers": FULL.assign_coords(time=("time", range(24), {"units": "days"})),
    "stacked": FULL.stack(cell=("lat", "lon")),
    "stations": FULL[:, 4].rename(lon="site").assign_coords(site=list("abcdefghié")),
    "odd attributes": FULL.assign_attrs(ATTRS).assign_coords(lat=FULL.lat.assign_attrs(ATTRS)),
    "odd coordinates": FULL.assign_coords(wet=FULL.lat > 0, run="r1", day=FULL.time[0].values),
    "spaces in names": FULL.rename("sea temp").assign_coords({"row number": ("lat", range(8))}),
    "dataset": xr.Dataset({"u": FULL, "line": FULL[:, 4].drop_vars("lat")}, attrs=ATTRS),
    "dask": FULL.chunk(time=5),
}


def reopened(result, folder, **options):
    result.to_netcdf(folder / "result.nc")
    return xeof.open_result(folder / "result.nc", **options)


def assert_same(one, other):
    assert type(one) is type(other)
    assert repr(one) == repr(other)
    xr.testing.assert_identical(one.to_dataset(), other.to_dataset())
    xr.testing.assert_identical(one.reconstruct(), other.reconstruct())
    saved = other.to_dataset()
    for name, variable in one.to_dataset().variables.items():
        assert variable.dtype == saved[name].dtype or variable.dtype.kind in "UO", name


@pytest.mark.parametrize("form", FORMS)
def test_a_round_trip_loses_nothing(form, tmp_path):
    result = FORMS[form].eof.pca(3)
    assert_same(result, reopened(result, tmp_path))


@pytest.mark.parametrize("chunks", [None, {}])
def test_a_fill_survives_with_its_validation(tmp_path, chunks):
    result = gappy().eof.dineof(2, transform="log", anomaly="month", bounds=(None, 300))
    back = reopened(result, tmp_path, chunks=chunks)
    assert_same(result, back)
    xr.testing.assert_identical(result.validation, back.validation)
    assert (back.filled.chunks is None) == (chunks is None)


def test_a_result_can_be_saved_over_the_file_it_came_from(tmp_path):
    result = FULL.eof.pca(2)
    assert_same(result, reopened(reopened(result, tmp_path), tmp_path))


def test_packing_and_limits_of_the_input_do_not_reach_the_file(tmp_path):
    packing = {"dtype": "i2", "scale_factor": 2**-7, "add_offset": 290, "_FillValue": -1000}
    field = gappy().assign_attrs(valid_max=np.int16(1000))
    field.to_netcdf(tmp_path / "in.nc", encoding={"sst": packing})
    xr.load_dataarray(tmp_path / "in.nc").eof.dineof(2, bounds=(900, None)).to_netcdf(
        tmp_path / "r"
    )
    with netCDF4.Dataset(tmp_path / "r") as file:
        assert file["filled"][:].max() == 900


def test_other_files_and_later_formats_are_refused(tmp_path):
    FULL.to_netcdf(tmp_path / "field.nc")
    with pytest.raises(ValueError, match="not a saved xeof result"):
        xeof.open_result(tmp_path / "field.nc")
    FULL.eof.pca(2).to_dataset().assign_attrs(xeof_format_version=99).to_netcdf(tmp_path / "r.nc")
    with pytest.raises(ValueError, match="format version 99"):
        xeof.open_result(tmp_path / "r.nc")


def test_a_result_that_lost_variables_is_refused(tmp_path):
    FULL.eof.pca(2).to_dataset().drop_vars("cell_weight").to_netcdf(tmp_path / "r.nc")
    with pytest.raises(ValueError, match="cell_weight"):
        xeof.open_result(tmp_path / "r.nc")


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out.nc").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), replacing(tmp_path / "out.nc") as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_folder_is_never_replaced(tmp_path):
    with pytest.raises(FileExistsError, match="is a folder"):
        FULL.eof.pca(2).to_netcdf(tmp_path)


def test_a_result_does_not_replace_the_store_that_it_came_from(tmp_path):
    field = xeof.datasets.beckers_rixen()["observed"]
    field.to_zarr(store := tmp_path / "in.zarr")
    with pytest.raises(FileExistsError, match="folder"):
        xr.open_zarr(store)["observed"].eof.dineof(2).to_netcdf(store)
    xr.testing.assert_equal(xr.open_zarr(store)["observed"], field)
