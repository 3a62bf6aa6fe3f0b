"""The areas that `weights="auto"` finds."""

import numpy as np
import pytest
import xarray as xr

from tests.support.fields import ocean

FIELD = ocean(times=6, land=False)
COSINE = np.cos(np.deg2rad(FIELD.lat)) * xr.ones_like(FIELD.lon)


def assert_weights(data, expected, source, rtol=1e-9, **options):
    weights = data.eof.pca(1, **options).weights
    weights = weights["sst"] if isinstance(weights, xr.Dataset) else weights
    assert source in weights.attrs["comment"]
    np.testing.assert_allclose(weights, np.asarray(expected) / np.mean(np.asarray(expected)), rtol)


def test_a_regular_grid_gets_the_cosine():
    assert_weights(FIELD, COSINE, "cos(latitude)")
    assert_weights(FIELD, np.ones(COSINE.shape), "none", weights=None)


def test_uneven_rows_get_the_areas_of_their_bands():
    edges = 70 * np.linspace(0.4, 1, 13) ** 2
    field = FIELD.assign_coords(lat=(edges[1:] + edges[:-1]) / 2)
    bands = np.diff(np.sin(np.deg2rad(edges)))[:, None] * np.ones(16)
    assert_weights(field, bands, "grid spacing", rtol=0.06)


def test_a_seam_in_the_longitudes_is_not_a_wide_cell():
    assert_weights(FIELD.assign_coords(lon=(FIELD.lon + 180) % 360 - 180), COSINE, "cos")


def test_the_poles_weigh_nothing_and_still_have_patterns():
    result = FIELD.assign_coords(lat=np.linspace(-90, 90, 12, dtype="f4")).eof.pca(2)
    assert (result.weights[[0, -1]] == 0).all()
    assert (abs(result.patterns[:, [0, -1]]) > 0).all()


def test_a_curvilinear_grid_gets_its_areas():
    lat, lon = (c.values for c in xr.broadcast(FIELD.lat, (FIELD.lon + 180) % 360 - 180))
    coords = {"nav_lat": (("y", "x"), lat), "nav_lon": (("x", "y"), lon.T)}
    field = xr.DataArray(FIELD.values, coords, ("time", "y", "x"), "sst")
    assert_weights(field, COSINE, "curvilinear", rtol=0.12)
    assert_weights(field.reset_coords(), field.eof.pca(1).weights, "curvilinear")


@pytest.mark.parametrize("name", ["areacello", "cell_area", "dxdy"])
def test_a_cell_area_comes_first(name):
    area = (1 + abs(FIELD[0] - 290)).drop_vars("time").drop_attrs()
    dataset = xr.Dataset({"sst": FIELD.assign_attrs(cell_measures=f"area: {name}"), name: area})
    assert_weights(dataset, area, name)


def test_weights_may_name_a_coordinate():
    area = FIELD[0].drop_vars("time").drop_attrs()
    assert_weights(FIELD.assign_coords(mine=area), area, "as given", weights="mine")


def test_stations_and_projected_axes_get_none():
    stations = FIELD.stack(station=("lat", "lon"), create_index=False)
    assert_weights(stations, np.ones(192), "none")
    metres = FIELD.assign_coords(lat=FIELD.lat.assign_attrs(units="km"))
    assert_weights(metres, np.ones(COSINE.shape), "none")


def test_given_weights_are_matched_by_label():
    other = COSINE.assign_coords(lat=COSINE.lat.astype("f4"), lon=COSINE.lon - 360)
    assert_weights(FIELD, COSINE, "as given", weights=other.T[::-1, ::-1])
