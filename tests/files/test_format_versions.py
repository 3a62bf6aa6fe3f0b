"""Files of every format version keep opening, and keep giving the answers that they gave."""

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import DATA
from tests.support.members import answers, arrays

FOLDER = DATA / "format_1"
with np.load(FOLDER / "answers.npz") as archive:
    EXPECTED = dict(archive)
KINDS = [key.removesuffix(":repr") for key in EXPECTED if key.endswith(":repr")]
every_kind = pytest.mark.parametrize("kind", KINDS)


def assert_answers_as_it_did(result, kind):
    names = str(EXPECTED[f"{kind}:variables"]).split()
    data = xr.load_dataset(FOLDER / "inputs.nc")[names if len(names) > 1 else names[0]]
    fitted, later = (
        data.isel(time=part, missing_dims="ignore") for part in (slice(36), slice(36, None))
    )
    found = dict(arrays(answers(result, fitted, later), kind))
    expected = {key: values for key, values in EXPECTED.items() if key.startswith(f"{kind}/")}
    assert len(expected) > 10
    for key, values in expected.items():
        assert found[key].dtype == values.dtype, key
        size = np.nanstd(values) or 1
        # Resamples are refitted by a few sweeps in float32, which magnify rounding.
        share = 2e-2 if key.endswith("/significance") else 1e-3
        np.testing.assert_allclose(found[key], values, rtol=1e-5, atol=share * size, err_msg=key)
    assert repr(result) == EXPECTED[f"{kind}:repr"]


@every_kind
def test_version_1_gives_the_answers_that_it_gave(kind):
    assert_answers_as_it_did(xeof.open_result(FOLDER / f"{kind}.nc"), kind)


@every_kind
def test_version_1_loses_no_variable_when_it_is_saved_again(kind, tmp_path):
    xeof.open_result(FOLDER / f"{kind}.nc").to_netcdf(tmp_path / "again.nc")
    before, after = xr.load_dataset(FOLDER / f"{kind}.nc"), xr.load_dataset(tmp_path / "again.nc")
    for name in before.variables:
        xr.testing.assert_identical(after[name], before[name])
    assert_answers_as_it_did(xeof.open_result(tmp_path / "again.nc"), kind)


def test_a_fill_of_version_1():
    result = xeof.open_result(FOLDER / "small_fill.nc")
    expected = xr.load_dataset(FOLDER / "small_fill_answers.nc")
    assert result.filled.sizes == {"time": 16, "lat": 8, "lon": 10}
    xr.testing.assert_allclose(result.patterns, result.filled.eof.pca(2).patterns, atol=1e-4)
    applied = result.apply(expected["new"])
    xr.testing.assert_allclose(applied, expected[list(applied)], rtol=0, atol=1e-3)
    np.testing.assert_allclose(result.propagate()["error"], expected["mean_error"], rtol=1e-3)
