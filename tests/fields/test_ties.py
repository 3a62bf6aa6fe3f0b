"""Places that no label tells apart are ordered by their values."""

import numpy as np
import xarray as xr

import xeof
from tests.support import weather
from tests.support.fields import cloudy, eddies
from tests.support.results import reopened


def test_stations_at_one_position_may_be_stored_in_any_order(tmp_path):
    stations = weather.as_bins(cloudy(eddies(20, 8, 9))).rename(bin="station")
    stations = stations.assign_coords(lat=stations["lat"] // 30, lon=stations["lon"] // 30)
    order = np.random.default_rng(0).permutation(stations.sizes["station"])
    result, shuffled = xeof.fill(stations, 3), xeof.fill(stations[:, order].chunk(station=20), 3)
    xr.testing.assert_allclose(shuffled.filled, result.filled[:, order], rtol=0, atol=2e-3)
    xr.testing.assert_allclose(shuffled.error, result.error[:, order], rtol=0, atol=2e-3)
    back = reopened(result, tmp_path)
    xr.testing.assert_allclose(back.apply(stations[:2]), result.apply(stations[:2]))
