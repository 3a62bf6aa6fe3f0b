"""The mask and cloud-index files of Fortran DINEOF."""

import numpy as np
import pytest
import xarray as xr

from tests.support.archives import gappy, write_gher, xeof_command
from xeof.files import read_clouds, read_gher, read_mask

FIELD = gappy()
SEA = (FIELD.notnull().any("time") & (FIELD.lon < 215)).drop_attrs(deep=False)
HELD = FIELD.notnull() & SEA & (np.random.default_rng(0).random(FIELD.shape) < 0.1)


def cloud_index(held, first=1):
    """(sea cell, image) pairs, counted as Fortran does: latitude within longitude, from 1."""
    cells = [(y, x) for x in range(10) for y in range(8) if SEA[y, x]]
    return np.array([(cells.index((y, x)) + first, t + 1) for t, y, x in np.argwhere(held.values)])


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(("width", "per_record"), [(4, None), (8, 7), (4, 80), (4, 5000)])
def test_gher_files_of_any_layout_are_read(tmp_path, order, width, per_record):
    path = write_gher(tmp_path / "sst.gher", FIELD.values, order, width, per_record)
    np.testing.assert_array_equal(read_gher(path), FIELD)


def test_a_truncated_gher_file_is_refused(tmp_path):
    path = write_gher(tmp_path / "sst.gher", FIELD.values)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(ValueError, match="truncated"):
        read_gher(path)


def test_masks_are_matched_by_label_by_name_or_by_position(tmp_path):
    numbers = SEA.astype("f4").rename("mask")
    write_gher(tmp_path / "gher", numbers.values[None])
    numbers.sortby("lat", ascending=False).T.to_netcdf(tmp_path / "labels")
    numbers.T.drop_vars(["lat", "lon"]).to_netcdf(tmp_path / "names")
    xr.Dataset({"sea": (("j", "i"), SEA.values * 1), "depth": ("j", range(8))}).to_netcdf(
        tmp_path / "position"
    )
    for name in ("gher", "labels", "names", "position#sea"):
        assert (read_mask(tmp_path / name, FIELD) == SEA).sum() == SEA.size
    with pytest.raises(ValueError, match=r"Name one of \['sea', 'depth'\]"):
        read_mask(tmp_path / "position", FIELD)
    with pytest.raises(ValueError, match="does not align"):
        read_mask(tmp_path / "gher", FIELD[:, 1:])


def test_cloud_indices_count_the_sea_cells_of_the_mask(tmp_path):
    index = cloud_index(HELD)
    write_gher(tmp_path / "clouds.index", index.T[None])
    xr.Dataset({"clouds_index": (("index", "nbpoints"), index.T)}).to_netcdf(tmp_path / "c.nc")
    for name in ("clouds.index", "c.nc", "c.nc#clouds_index"):
        xr.testing.assert_equal(read_clouds(tmp_path / name, FIELD, SEA), HELD)
    with pytest.raises(ValueError, match="Give the mask that it was made with"):
        read_clouds(tmp_path / "c.nc", FIELD, SEA & (FIELD.lat > 0))
    with pytest.raises(ValueError, match="images 1 to 24, but the field has 20"):
        read_clouds(tmp_path / "c.nc", FIELD[:20], SEA)


def test_the_count_runs_on_through_several_variables(tmp_path):
    path = write_gher(tmp_path / "clouds", cloud_index(HELD, first=1 + int(SEA.sum())).T[None])
    held = read_clouds(path, xr.Dataset({"v": FIELD, "u": FIELD}), SEA)
    assert not held["v"].any()
    xr.testing.assert_equal(held["u"], HELD)


def test_the_command_line_validates_on_those_points(tmp_path):
    FIELD.to_netcdf(tmp_path / "sst.nc")
    mask = write_gher(tmp_path / "sst.mask", SEA.values[None] * 1.0)
    clouds = write_gher(tmp_path / "clouds.index", cloud_index(HELD).T[None])
    paths = tmp_path / "sst.nc", tmp_path / "out.nc"
    run = xeof_command("eofs", *paths, "-n", 3, "--mask", mask, "--clouds", clouds)
    expected = FIELD.eof.dineof(3, mask=SEA, validation=HELD).validation.attrs["rmse"]
    assert f"RMSE {expected:.4g} K at {int(HELD.sum())} held-out" in run.stdout


def test_a_mask_without_labels_goes_with_a_box(tmp_path):
    FIELD.to_netcdf(tmp_path / "sst.nc")
    mask = write_gher(tmp_path / "sst.mask", SEA.values[None] * 1.0)
    paths = tmp_path / "sst.nc", tmp_path / "out.nc"
    xeof_command("eofs", *paths, "-n", 2, "--mask", mask, "--box", 180, 230, 0, 90)
    expected = SEA.sel(lon=slice(180, None), lat=slice(0, None))
    np.testing.assert_array_equal(xr.load_dataset(paths[1])["mean"].notnull(), expected)
