"""Files of every format version keep opening, and keep giving the answers that they gave."""

import numpy as np
import xarray as xr

import xeof
from tests.fields import DATA


def test_a_fill_of_version_1():
    result = xeof.open_result(DATA / "format_1_fill.nc")
    expected = xr.load_dataset(DATA / "format_1_expected.nc")
    assert result.filled.sizes == {"time": 16, "lat": 8, "lon": 10}
    xr.testing.assert_allclose(result.patterns, result.filled.eof.pca(2).patterns, atol=1e-4)
    applied = result.apply(expected["new"])
    xr.testing.assert_allclose(applied, expected[list(applied)], rtol=0, atol=1e-3)
    np.testing.assert_allclose(result.propagate()["error"], expected["mean_error"], rtol=1e-3)
