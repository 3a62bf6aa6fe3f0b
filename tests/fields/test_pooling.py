import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import cloudy, ocean
from tests.support.results import METHODS, reopened, suited
from xeof.fields.samples import Samples

POOL = ("member", "time")
LONG = ocean(72, 8, 9)


def members(long):
    runs = [long[start : start + 24].assign_coords(time=long.time[:24]) for start in (0, 24, 48)]
    return xr.concat(runs, "member").assign_coords(member=["c", "a", "b"])


@pytest.mark.parametrize("method", ["pca", "lseof", "rseof"])
def test_pooling_equals_laying_the_members_end_to_end(method):
    long, fit = suited(method, LONG), getattr(xeof, method)
    pooled, expected = (
        fit(members(long), 3, dim=POOL, anomaly="month"),
        fit(long, 3, anomaly="month"),
    )
    xr.testing.assert_allclose(pooled.patterns, expected.patterns)
    xr.testing.assert_allclose(pooled.pcs, members(expected.pcs))


@pytest.mark.parametrize("method", METHODS)
def test_a_pooled_result_does_everything_in_any_order(method, tmp_path):
    field, fit = members(suited(method, LONG)), getattr(xeof, method)
    result = fit(field, 3, dim=POOL, detrend=True)
    stored = field.transpose("lat", "time", "lon", "member").sortby("member").chunk(member=1)
    other = reopened(fit(stored, 3, dim=POOL[::-1], detrend=True), tmp_path)
    assert other.reconstruct().dims == stored.dims
    assert abs(other.reconstruct() - result.reconstruct()).max() < 1e-3
    training = getattr(result, "filled", field)
    xr.testing.assert_allclose(result.project(training, "own"), result.pcs)
    xr.testing.assert_allclose(result.project(training.sel(member="a")), result.pcs.sel(member="a"))
    one = result.reconstruct(result.pcs.sel(member="a"))
    xr.testing.assert_allclose(one, result.reconstruct().sel(member="a"))
    assert result.correlation().dims == ("mode", "lat", "lon")
    assert result.significance(permutations=19, resamples=10).significant[0]


def test_nothing_links_the_end_of_one_member_to_the_start_of_the_next():
    assert np.flatnonzero(np.isinf(Samples.of(members(LONG), POOL).steps)).tolist() == [23, 47]
    field = members(cloudy(LONG))
    field[:, [0, -1]] = np.nan
    fills = [
        field.assign_coords(member=list(names)).eof.dineof(4, dim=POOL, validation=held).filled
        for held in [(field.time.dt.month == 6).broadcast_like(field).drop_vars("member")]
        for names in ("abc", "cba")
    ]
    np.testing.assert_allclose(*fills, atol=0.05)
