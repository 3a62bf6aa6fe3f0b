"""Files as their producers wrote them, through the accessor and the command line."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import xeof_command

pytestmark = pytest.mark.filterwarnings(
    "ignore::xeof.ConvergenceWarning", "ignore:.*outside its valid range"
)
COMPLETE = {
    "cru_packed_missing_value": "tem",
    "era_packed_4d_desc_lat": "u",
    "hgt_months_since": "HGT",
    "ipsl_tos_360_day": "tos",
}
GAPPY = {
    "ahccd_stations_noleap": "--var tasmax --period 1950 1951",
    "alboranSST_small": "--mask mask --box -5 -3 35 37",
    "hfradar_monterey_hourly": "--var u --var v --period 2017-01-20 2017-01-21",
    "modis_chl_ne_pacific_daily_bins": "--log --box -128 -127 48 49",
}


def eigenvalues(values, areas):
    """By the textbook, from netCDF4's own decoding."""
    values = np.ma.filled(values.astype("f8"), np.nan).reshape(len(values), -1)
    sea = ~np.isnan(values[0])
    anomalies = (values - values.mean(axis=0))[:, sea] * np.sqrt(areas[sea] / areas[sea].mean())
    return np.linalg.svd(anomalies, compute_uv=False)[:3] ** 2 / (len(values) - 1)


@pytest.mark.parametrize(("file", "name"), COMPLETE.items())
def test_complete_fields_give_the_textbook_eigenvalues(shared, tmp_path, file, name):
    path = shared / "files" / f"{file}.nc"
    with netCDF4.Dataset(path) as source:
        values, lat = source[name][:], source[source[name].dimensions[-2]][:].astype("f8")
    areas = np.broadcast_to(np.cos(np.deg2rad(lat))[:, None], values.shape[1:]).ravel()
    xeof_command("eofs", path, tmp_path / "out.nc", "--var", name, "-n", 3)
    field = xr.load_dataset(path, decode_times="months" not in file)[name]
    for result in (field.eof.pca(3), xeof.open_result(tmp_path / "out.nc")):
        np.testing.assert_allclose(result.variance, eigenvalues(values, areas), rtol=1e-4)
        xr.testing.assert_identical(result.pcs["time"].variable, field["time"].variable)


def test_real_values_above_the_valid_range_are_kept_and_counted(shared, tmp_path):
    path = shared / "files" / "regcm_curvilinear_valid_range.nc"
    field = xr.load_dataset(path)["pre"]
    with pytest.warns(UserWarning, match="53 values outside"):
        result = field.eof.pca(3, weights=None)
    np.testing.assert_allclose(result.variance, eigenvalues(field.values, np.ones(3658)), 1e-4)
    xeof_command("fill", path, tmp_path / "out.nc", "-n", 2)
    with netCDF4.Dataset(tmp_path / "out.nc") as output:
        assert (output["pre"][:] > 500).sum() == 53


@pytest.mark.parametrize(("file", "hints"), GAPPY.items())
def test_gappy_fields_are_filled_and_observations_kept(shared, tmp_path, file, hints):
    path = shared / "files" / f"{file}.nc"
    xeof_command("fill", path, tmp_path / "out.nc", "-n", 2, *hints.split())
    output, source = xr.load_dataset(tmp_path / "out.nc"), xr.load_dataset(path)
    if "bin" in source.dims:
        inside = (abs(source.lon + 127.5) <= 0.5) & (abs(source.lat - 48.5) <= 0.5)
        source = source.isel(bin=inside)
    source = source.sel(output.indexes)
    for name in set(output) & set(source):
        given, filled, flags = source[name], output[name], output[f"{name}_was_filled"] == 1
        xr.testing.assert_equal(filled.where(~flags), given)
        analysed = given.notnull().any("time") & (source.get("mask", 1) == 1)
        assert (filled.notnull() | ~analysed).all()
        assert given.min() - given.std() < filled.where(flags).median() < given.max()


def test_one_time_step_is_a_clear_error(shared, tmp_path):
    path = shared / "files" / "oisst_singleton_zlev_packed.nc"
    assert "only one time step" in xeof_command("eofs", path, tmp_path / "o.nc", status=1).stderr
    with pytest.raises(ValueError, match="only one time step"):
        xr.load_dataset(path)["sst"].eof.dineof()
