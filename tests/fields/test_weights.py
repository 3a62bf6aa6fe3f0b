"""The areas that `weights="auto"` finds."""

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import xeof_command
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


def curvilinear(field=FIELD):
    lat, lon = (c.values.copy() for c in xr.broadcast(field.lat, field.lon))
    coords = {"nav_lat": (("y", "x"), lat), "nav_lon": (("y", "x"), lon), "time": field.time}
    return xr.DataArray(field.values.copy(), coords, ("time", "y", "x"), "sst")


@pytest.mark.parametrize("mark", [0, -1, np.nan, 9.96921e36])
def test_placeholders_over_land_do_not_swell_the_coast(mark):
    field = curvilinear()
    field[:, 4:8, 4:8] = np.nan
    field["nav_lat"][4:8, 4:8] = field["nav_lon"][4:8, 4:8] = mark
    ratio = field.eof.pca(1).weights / COSINE.values
    assert ratio.max() < 1.02 * ratio.min()


def test_coordinates_and_weights_may_be_repeated_along_time():
    field = curvilinear()
    repeated = {name: field[name].broadcast_like(field).variable for name in ("nav_lat", "nav_lon")}
    assert_weights(field.assign_coords(repeated), field.eof.pca(1).weights, "curvilinear")
    assert_weights(
        FIELD, COSINE, "as given", weights=(FIELD * 0 + COSINE).where(FIELD.time > FIELD.time[0])
    )


def test_radians_are_degrees():
    radians = {n: np.deg2rad(FIELD[n]).assign_attrs(units="radian") for n in ("lat", "lon")}
    field = FIELD.assign_coords(radians)
    assert_weights(field, COSINE, "cos(latitude)")
    assert (
        field.eof.pca(2).orient({"latitude": 60, "longitude": 225}).patterns[:, -1, -1] > 0
    ).all()


@pytest.mark.parametrize("layout", [lambda field: field, curvilinear])
def test_a_repeated_last_longitude_counts_once(layout):
    globe = FIELD.assign_coords(lon=np.arange(16) * 22.5)
    closed = globe.isel(lon=[*range(16), 0]).assign_coords(lon=np.arange(17) * 22.5)
    wanted = layout(globe).eof.pca(2).variance_fraction
    np.testing.assert_allclose(layout(closed).eof.pca(2).variance_fraction, wanted, rtol=2e-3)


def test_merged_grids_keep_their_own_areas():
    other = FIELD[:, ::2, ::3].rename("pr")
    other = other.assign_coords(lat=other.lat * 0.9 + 1, lon=other.lon + 0.4)
    weights = xr.merge([FIELD, other], join="outer").eof.pca(1).weights
    for own in (FIELD, other):
        ratio = weights[own.name].sel(lat=own.lat, lon=own.lon) / np.cos(np.deg2rad(own.lat))
        np.testing.assert_allclose(ratio, ratio.mean())


def test_layers_count_by_their_thickness():
    field = xr.concat([FIELD] * 4, xr.DataArray([5, 15, 40, 200.0], dims="depth", name="depth"))
    assert_weights(field, np.multiply.outer([10, 17.5, 92.5, 160], COSINE.values), "thickness")
    exact = np.multiply.outer([10, 10, 40, 280], COSINE.values)
    edges = ("depth", "nv"), [[0, 10], [10, 20], [20, 60], [60, 340]]
    bounded = field.assign_coords(depth=field.depth.assign_attrs(bounds="edges")).to_dataset()
    assert_weights(bounded.assign(edges=edges), exact, "thickness")
    assert_weights(field.assign_coords(dz=("depth", [10, 10, 40, 280])), exact, "dz")


def test_bounds_give_the_areas_in_a_dataset_and_in_what_open_files_returns(tmp_path):
    edges = np.array([-90, *np.arange(-50, 60, 10), 90.0])
    lat = ("lat", np.array([-90, *np.arange(-45, 55, 10), 90.0]), {"bounds": "lat_bnds"})
    data = FIELD.assign_coords(lat=lat).to_dataset()
    data["lat_bnds"] = ("lat", "nv"), np.c_[edges[:-1], edges[1:]]
    bands = np.diff(np.sin(np.deg2rad(edges)))[:, None] * np.ones(16)
    assert_weights(data, bands, "latitude")
    data.to_netcdf(tmp_path / "in.nc")
    assert_weights(xeof.open_files(tmp_path)["sst"], bands, "latitude")


def test_the_corners_of_a_mesh_give_its_areas():
    """An octant of the sphere, and the two halves of another."""
    corners = {"lat": [[90, 0, 0]] * 3, "lon": [[0, 0, 90], [0, 90, 135], [0, 135, 180]]}
    data = xr.Dataset({"sst": (("time", "cell"), FIELD.values[:, 0, :3])})
    for name, own in corners.items():
        data[f"{name}_vertices"] = ("cell", "corner"), np.array(own, float)
        data[name] = "cell", np.mean(own, axis=1), {"bounds": f"{name}_vertices"}
    assert_weights(data, [2, 1, 1], "cell area")


def test_metres_are_not_degrees_under_any_name():
    metres = FIELD.assign_coords(lat=-1.9e6 + 6250 * np.arange(12), lon=25.0 * np.arange(16))
    assert_weights(metres, np.ones(COSINE.shape), "none")
    assert xeof.plots.draw_map(metres[0]).get_xlabel() == "lon"


@pytest.mark.parametrize("box", [(), ("--box", 160, 200, 0, 40)])
def test_a_grid_may_come_in_a_file_of_its_own(box, tmp_path):
    field = curvilinear()
    sides = {"e1t": (("t", "j", "i"), COSINE.values[None]), "e2t": ("j", np.arange(1.0, 13))}
    places = {
        n: (("t", "j", "i"), field[f"nav_{k}"].values[None])
        for n, k in (("gphit", "lat"), ("glamt", "lon"))
    }
    xr.Dataset(sides | places).to_netcdf(grid := tmp_path / "mesh_mask.nc")
    field.reset_coords(drop=True).to_netcdf(tmp_path / "in.nc")
    xeof_command("eofs", tmp_path / "in.nc", tmp_path / "out.nc", "--grid", grid, "-n", 1, *box)
    areas = COSINE * np.arange(1.0, 13)[:, None]
    areas = areas.sel(lat=slice(0, 40), lon=slice(160, 200)) if box else areas
    np.testing.assert_allclose(xeof.open_result(tmp_path / "out.nc").weights, areas / areas.mean())
    FIELD[:, :5, :7].to_netcdf(tmp_path / "other.nc")
    with pytest.raises(ValueError, match="no position or area that fits"):
        xeof.open_files(tmp_path / "other.nc", grid=grid)
