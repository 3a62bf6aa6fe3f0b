"""Bad input gets an error that names the cause, and ordinary oddities work."""

import warnings

import netCDF4
import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import STEP, gappy, truth

FULL, GAPPY = truth(), gappy()


def with_value(field, value, at=(3, 4, 5)):
    field = field.copy()
    field[at] = value
    return field


@pytest.mark.parametrize("method", [xeof.pca, xeof.dineof])
@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (xr.DataArray(FULL.values, dims=("a", "b", "c")), {}, "No sample dimension.*dim='a'"),
        (FULL.expand_dims(init=FULL.time.values[:2]), {}, "Several.*'init', 'time'"),
        (FULL, {"dim": "depth"}, "must name distinct dimensions"),
        (FULL[:1], {}, "only one time step"),
        (FULL[0], {}, "only one time step"),
        (FULL[:0], {}, "no time step"),
        (FULL[:, :0], {}, "no observed value"),
        (FULL * np.nan, {}, "no observed value"),
        (FULL.where(FULL.time == FULL.time[0]), {}, "Only one time step|no variance"),
        (FULL * 0 + 1, {}, "no variance"),
        (with_value(FULL, np.inf), {}, "infinite"),
        (with_value(FULL, -np.inf).chunk(time=5), {}, "infinite"),
        (FULL.astype(str), {}, "not numeric"),
        (FULL + 1j, {}, "complex"),
        (FULL.values, {}, "DataArray or a Dataset"),
        (FULL, {"n": 24}, "from 1 to 23 modes"),
        (FULL, {"weights": FULL.lat}, "negative"),
        (FULL, {"weights": 0 * FULL.lat}, "zero at every cell"),
        (FULL, {"weights": abs(FULL.lat).where(FULL.lat > 0)}, "missing or infinite"),
        (FULL, {"weights": abs(FULL.lat[1:])}, "does not align"),
        (FULL, {"weights": abs(FULL.lat).assign_coords(lat=FULL.lat + 1)}, "does not align"),
        (FULL, {"weights": FULL}, "do not align"),
        (FULL, {"weights": "coslat"}, "'auto' or None"),
        (FULL, {"weights": FULL.lat.astype(str)}, "not numeric"),
        (FULL - 290, {"transform": "log"}, "zero or less"),
        (FULL, {"transform": "sqrt"}, "'log' or None"),
        (FULL, {"mask": FULL[0]}, "other than 0 and 1"),
        (FULL, {"mask": FULL[0] < 0}, "where mask is True"),
        (FULL, {"mask": "sea"}, "boolean DataArray"),
    ],
)
def test_bad_input_is_refused_with_its_cause(method, data, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        method(data, **options)


ODDITIES = {
    "integers": lambda f: (f.fillna(290) * 10).astype("i2"),
    "booleans": lambda f: f > 290,
    "big-endian": lambda f: f.astype(">f4"),
    "half precision": lambda f: (f - 290).astype("f2"),
    "no coordinates": lambda f: f.drop_vars(["time", "lat", "lon"]),
    "no name": lambda f: f.rename(None).drop_attrs(),
    "constant cell": lambda f: with_value(f, 271.25, (slice(None), 4, 5)),
    "poles": lambda f: f.assign_coords(lat=np.linspace(-90, 90, 8, dtype="f4")),
    "empty image": lambda f: with_value(f, np.nan, 3),
    "repeated labels": lambda f: f.assign_coords(lon=np.repeat(f.lon.values[::2], 2)),
    "unknown label": lambda f: f.assign_coords(lon=f.lon.where(f.lon > 150)),
    "one latitude": lambda f: f[:, 4:5],
    "one point": lambda f: f[:, 4, 5],
    "stacked": lambda f: f.stack(cell=("lat", "lon")),
    "named stations": lambda f: f[:, 4].rename(lon="site").assign_coords(site=list("jihgfedcba")),
    "reference time": lambda f: f.expand_dims(reftime=f.time.values[:1]),
    "read-only": lambda f: f.copy(data=np.broadcast_to(f.values, f.shape)),
}


@pytest.mark.parametrize("oddity", ODDITIES)
def test_oddities_are_ordinary_and_the_input_is_not_modified(oddity):
    field = ODDITIES[oddity](FULL)
    before = field.copy(deep=True)
    rebuilt = field.eof.pca(min(23 - (oddity == "empty image"), field.count().item() // 24))
    assert rebuilt.reconstruct().dims == field.dims
    seen = field.notnull().values
    np.testing.assert_allclose(rebuilt.reconstruct().values[seen], field.values[seen], atol=0.02)
    np.testing.assert_array_equal(field.eof.dineof(1).filled.values[seen], field.values[seen])
    xr.testing.assert_identical(field, before)


def test_a_cell_seen_once_is_filled():
    field = with_value(with_value(GAPPY, np.nan, (slice(None), 4, 5)), 290.5)
    filled = field.eof.dineof(3).filled[:, 4, 5]
    assert filled[3] == 290.5
    assert abs(filled - 290).max() < 5


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [-999, -9999, 999.9, -32768, 1e20, -1e34, -9.99e8, 3.4028235e38])
def test_an_undeclared_fill_value_is_refused_and_the_advice_works(value, dtype):
    field = FULL.astype(dtype).fillna(value)
    with pytest.raises(ValueError, match="undeclared fill value") as caught:
        field.eof.pca(2)
    field.attrs["missing_value"] = float(str(caught.value).split("= ")[1].split(",")[0])
    xr.testing.assert_allclose(field.eof.pca(2).variance, FULL.astype(dtype).eof.pca(2).variance)


def test_a_negative_fill_value_is_found_beside_a_wide_range_of_positive_ones():
    with pytest.raises(ValueError, match="holds -999"):
        (abs(FULL - 290) * 5000).fillna(-999).eof.pca(2)


def test_an_undeclared_fill_value_is_found_through_packing():
    packed = ((FULL - 290) / STEP).fillna(-9999).astype("i2")
    with pytest.raises(ValueError, match="undeclared"):
        packed.assign_attrs(scale_factor=STEP, add_offset=290.0).eof.pca(2)


def test_real_values_that_resemble_fill_values_are_data():
    percent = (50 + 30 * (FULL - 290)).clip(0, 99)
    vouched = with_value(FULL, 999).assign_attrs(valid_max=1000.0)
    for field in (percent, vouched, FULL.astype("f8") * 1e20):
        assert field.eof.pca(2).mean.count() == field[0].count()


def test_a_fill_value_outside_the_valid_range_is_a_gap():
    field = FULL.fillna(-999).assign_attrs(valid_range=np.float32([200, 400]))
    xr.testing.assert_allclose(field.eof.pca(2).patterns, FULL.eof.pca(2).patterns)


def test_other_values_outside_the_valid_range_are_kept_and_counted():
    with pytest.warns(UserWarning, match=f"{int((FULL > 292).sum())} values outside"):
        result = FULL.assign_attrs(valid_max=292.0).eof.pca(2)
    xr.testing.assert_identical(result.variance, FULL.eof.pca(2).variance)
    with warnings.catch_warnings(action="error"):
        (FULL - 290).assign_attrs(valid_min=270.0).eof.pca(2)


def test_a_fill_value_may_be_declared_after_decoding(tmp_path):
    with_value(FULL, -999, (slice(None), 4, 5)).to_netcdf(
        tmp_path / "a.nc", encoding={"sst": {"missing_value": 1e20, "_FillValue": None}}
    )
    field = xr.load_dataarray(tmp_path / "a.nc").assign_attrs(missing_value=-999)
    assert field.eof.pca(2).mean.count() == FULL[0].count() - 1
    assert field.attrs["missing_value"] == -999


def test_a_float32_fill_value_may_be_declared_in_float64(tmp_path):
    FULL.fillna(1e20).to_netcdf(tmp_path / "a.nc")
    with netCDF4.Dataset(tmp_path / "a.nc", "a") as file:
        file["sst"].setncattr("missing_value", 1e20)
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        field = xr.load_dataarray(tmp_path / "a.nc")
    xr.testing.assert_identical(field.eof.pca(2).variance, FULL.eof.pca(2).variance)


def test_packing_to_the_full_range_keeps_the_lowest_value():
    packed = ((FULL - FULL.min()) / (FULL.max() - FULL.min())).fillna(0.5).clip(0.3) * 5e4 - 47767
    field = packed.round().astype("i2").assign_attrs(scale_factor=0.01)
    assert field.min() == -32767
    assert field.eof.pca(2).n == 2
