"""Nothing that is done to a source after the fit changes the result, or loses observations."""

import gc
import pickle
from contextlib import nullcontext

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support.fields import cloudy, eddies
from xeof.engine import holding

COMPLETE = eddies(20, 12, 14).astype(np.float32)
GAPPY = cloudy(COMPLETE)
pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def client():
    return distributed.Client(n_workers=1, processes=False, dashboard_address=None)


PLACES = {
    "memory": nullcontext,
    "scratch": lambda: dask.config.set({"xeof.memory": "50 kB"}),
    "cluster": client,
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("method", ["dineof", "fill"])
def test_a_fill_may_be_written_over_its_store(method, place):
    inside = (GAPPY["lon"] < 210) | (GAPPY["time.month"] < 6)
    depth = 100 + GAPPY["lat"] * GAPPY["lon"]
    field = GAPPY.assign_coords(depth=depth).transpose("lat", "time", "lon")
    field.to_dataset().assign(inside=inside).chunk(time=5).to_zarr("in.zarr")
    expected = getattr(field.eof, method)(3, mask=inside, transform="log").filled
    with PLACES[place]():
        stored = xr.open_zarr("in.zarr")
        result = getattr(stored["sst"].eof, method)(3, mask=stored["inside"], transform="log")
        assert result.filled.chunks == stored["sst"].chunks
        result.filled.to_zarr("in.zarr", mode="w")
    written = xr.load_dataset("in.zarr")["sst"]
    assert_array_equal(written.where(field.notnull()), field)
    xr.testing.assert_allclose(written, expected, atol=2e-3)


@pytest.mark.parametrize("method", ["pca", "dineof"])
def test_applied_images_may_be_written_over_their_store(method):
    model = getattr(COMPLETE.eof, method)(3)
    GAPPY.to_zarr("new.zarr")
    model.apply(xr.open_zarr("new.zarr")["sst"]).to_zarr("new.zarr", mode="w")
    xr.testing.assert_allclose(xr.load_dataset("new.zarr"), model.apply(GAPPY), atol=1e-3)


def test_a_fill_ignores_what_its_file_holds_later():
    GAPPY.assign_coords(depth=("lat", np.arange(12.0))).to_netcdf("in.nc")
    with xr.open_dataarray("in.nc", chunks={"time": 5}) as stored:
        result = stored.eof.dineof(3)
    (GAPPY + 5).assign_coords(depth=("lat", np.zeros(12))).to_netcdf("in.nc")
    expected = GAPPY.eof.dineof(3)
    assert_allclose(result.filled, expected.filled, atol=1e-3)
    assert_allclose(result.error, expected.error, atol=1e-3)
    assert_array_equal(result.filled["depth"], np.arange(12))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("edit", [np.negative, np.flip, lambda v: np.nextafter(v, 0)])
def test_an_edit_of_one_cell_is_noticed(edit, dtype):
    field = (COMPLETE - 290).astype(dtype)
    result = field.eof.pca(2)
    field.values[:2, 5, 5] = edit(field.values[:2, 5, 5])
    with pytest.raises(ValueError, match="changed since they were fitted"):
        result.correlation()


def test_a_variable_that_is_replaced_leaves_the_result_alone():
    data = COMPLETE.to_dataset()
    result = data.eof.pca(2)
    before = result.correlation()
    data["sst"] = -data["sst"]
    xr.testing.assert_identical(result.correlation(), before)


@pytest.mark.parametrize(
    "fit",
    [
        lambda: xr.open_dataarray("b.nc").eof.pca(2),
        lambda: (xr.open_mfdataset("?.nc")["sst"] - 273).eof.dineof(2),
        lambda: xr.open_dataarray("b.nc").eof.pca(2, by="lat"),
        lambda: COMPLETE[10:].eof.mca(xr.open_dataarray("b.nc"), 2),
    ],
)
def test_no_result_is_saved_over_its_data(fit):
    whole = COMPLETE.fillna(290)
    whole[:10].to_netcdf("a.nc")
    whole[10:].to_netcdf("b.nc")
    with pytest.raises(FileExistsError, match="data are in it"):
        fit().to_netcdf("b.nc")
    assert_array_equal(xr.load_dataarray("b.nc"), whole[10:])


def test_a_result_that_is_still_in_its_file():
    fitted = GAPPY.eof.dineof(3)
    fitted.to_netcdf("fit.nc")
    xeof.open_result("fit.nc").to_netcdf("fit.nc")
    lazy = xeof.open_result("fit.nc", chunks={})
    with pytest.raises(FileExistsError, match="data are in it"):
        lazy.to_netcdf("fit.nc", field=False)
    assert_array_equal(lazy.filled, fitted.filled)
    (GAPPY + 5).eof.dineof(3).to_netcdf("fit.nc")
    with pytest.raises(ValueError, match="changed since it was opened"):
        lazy.filled.compute()


@pytest.mark.parametrize("errors_first", [False, True])
def test_a_fill_outlives_its_client(errors_first):
    with client():
        result = GAPPY.chunk(time=5).eof.fill(3)
        if errors_first:
            result.error.compute()
    result.to_netcdf("fit.nc")
    saved, expected = xeof.open_result("fit.nc"), GAPPY.eof.fill(3)
    assert_allclose(saved.filled, expected.filled, atol=2e-3)
    assert_allclose(saved.error, expected.error, atol=2e-3)


def test_a_large_field_is_read_again_and_checked_once_its_client_has_closed(monkeypatch):
    monkeypatch.setattr(holding, "SPARE_BYTES", 0)
    GAPPY.chunk(time=5).to_zarr("in.zarr")
    with client():
        stored = xr.open_zarr("in.zarr")["sst"]
        result, kriged = stored.eof.dineof(3), stored.eof.fill(3)
    assert_allclose(result.filled, GAPPY.eof.dineof(3).filled, atol=1e-3)
    with pytest.raises(ValueError, match="too large to leave its cluster"):
        kriged.filled.compute()
    (GAPPY + 1).to_zarr("in.zarr", mode="r+")
    with pytest.raises(ValueError, match="changed since they were fitted"):
        result.filled.compute()


@pytest.mark.parametrize("place", PLACES)
def test_a_pickle_needs_nothing_else(place):
    with PLACES[place]():
        pickled = pickle.dumps(GAPPY.chunk(time=5).eof.fill(3))
    gc.collect()
    result, expected = pickle.loads(pickled), GAPPY.eof.fill(3)
    assert_allclose(result.filled, expected.filled, atol=2e-3)
    assert_allclose(result.error, expected.error, atol=2e-3)
