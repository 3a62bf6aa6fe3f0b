"""Many files as one record."""

import os

import dask
import numpy as np
import pytest
import xarray as xr

from tests.support.archives import gappy, with_metadata, write_days, write_level3, xeof_command
from xeof.files import cutting, open_files

FIELD = gappy()


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    return write_days(FIELD, tmp_path_factory.mktemp("days"))


@pytest.fixture
def halves(tmp_path):
    """Writes the first half of the field, and a second half that the test has changed."""

    def write(change, **options):
        FIELD[:12].to_netcdf(tmp_path / "a.nc")
        change(FIELD[12:]).to_netcdf(tmp_path / "b.nc", **options)
        return tmp_path

    return write


@pytest.mark.parametrize("lazy", [False, True])
def test_a_folder_a_pattern_and_a_list_give_the_record_in_order_of_time(days, lazy):
    for paths in (days, f"{days}/day*.nc", sorted(days.iterdir(), reverse=True)):
        record = open_files(paths, lazy=lazy)
        assert (record["sst"].chunks is not None) == lazy
        xr.testing.assert_identical(record["sst"], FIELD)


@pytest.mark.parametrize("lazy", [False, True])
def test_level3_maps_are_dated_by_their_attributes(tmp_path, lazy):
    record = open_files(write_level3(FIELD, tmp_path), lazy=lazy)
    assert list(record) == ["sst", "qual_sst"]
    xr.testing.assert_equal(record["sst"], FIELD)
    assert record.attrs == {
        "instrument": "MODIS",
        "time_coverage_start": "2000-01-01T00:00:00.000Z",
        "time_coverage_end": "2001-12-01T23:00:00.000Z",
    }
    assert list(record.fillna(290).eof.pca(2).patterns) == ["sst"]


def test_each_file_may_count_time_from_its_own_date(tmp_path):
    hourly = with_metadata(FIELD.assign_coords(time=xr.date_range("2000", periods=24, freq="5h")))
    for step in range(0, 24, 8):
        origin = {"units": f"minutes since 2000-01-0{1 + step // 8}", "calendar": "noleap"}
        part = hourly.isel(time=slice(step, step + 8))
        part.to_netcdf(tmp_path / f"{step}.nc", encoding={"time": origin, "time_bnds": origin})
    record = open_files(tmp_path)
    for name in ("sst", "time_bnds"):
        xr.testing.assert_equal(record[name], hourly[name])


def test_a_scalar_time_dates_a_file(tmp_path):
    for step in range(3):
        FIELD[step].to_netcdf(tmp_path / f"{-step}.nc")
    xr.testing.assert_identical(open_files(tmp_path)["sst"], FIELD[:3])


def test_files_without_times_are_joined_in_order_of_their_numbers(tmp_path):
    bare = FIELD.drop_vars("time")
    xr.testing.assert_identical(open_files(write_days(bare, tmp_path))["sst"], bare)


def test_an_axis_without_labels_is_dated_by_the_attributes(tmp_path):
    for step in range(3):
        image = FIELD[step : step + 1].drop_vars("time").to_dataset()
        image.assign_attrs(time_coverage_start=f"20000{step + 1}01T000000Z").to_netcdf(
            tmp_path / f"{9 - step}.nc"
        )
    xr.testing.assert_equal(open_files(tmp_path)["sst"], FIELD[:3])


def test_variables_in_files_of_their_own_are_put_side_by_side(tmp_path):
    write_level3(FIELD[:4], tmp_path)
    write_level3(FIELD[1:5].rename("other"), tmp_path)
    record = open_files(tmp_path, ["sst", "other"])
    xr.testing.assert_equal(record["sst"][:4], FIELD[:4])
    xr.testing.assert_equal(record["other"][1:], FIELD[1:5])
    assert record["sst"][4].isnull().all()


def test_a_record_too_large_for_memory_is_lazy(days, tmp_path, monkeypatch):
    monkeypatch.setitem(dask.config.config, "xeof", {"memory": "40kB"})
    monkeypatch.setattr(cutting, "CHUNK_BYTES", 2000)
    FIELD.to_netcdf(tmp_path / "one.nc")
    assert open_files(days)["sst"].chunks == ((1,) * 24, (8,), (10,))
    assert open_files(tmp_path)["sst"].chunks == ((6,) * 4, (8,), (10,))
    assert open_files(days, period=("2000", "2000"))["sst"].chunks is None


@pytest.mark.parametrize("lazy", [False, True])
def test_a_box_and_a_period_cut_the_record(days, lazy):
    record = open_files(days, box=(170, -160, 0, 40), period=("2000-03", "2001"), lazy=lazy)
    expected = FIELD.sel(lon=slice(170, 200), lat=slice(0, 40), time=slice("2000-03", "2001"))
    xr.testing.assert_identical(record["sst"], expected)


@pytest.mark.parametrize("lazy", [False, True])
def test_a_box_may_cross_the_ends_of_the_longitudes(tmp_path, lazy):
    whole = with_metadata(FIELD.assign_coords(lon=FIELD.lon.copy(data=np.arange(0.0, 360, 36))))
    whole.to_netcdf(tmp_path / "globe.nc")
    record = open_files(tmp_path, box=(-80, 40, -90, 90), lazy=lazy)
    assert record["lon"].values.tolist() == [-72, -36, 0, 36]
    assert record["lon_bnds"].values[0].tolist() == [-76, -68]
    np.testing.assert_array_equal(record["sst"], FIELD[..., [8, 9, 0, 1]])


def test_a_box_cuts_stations_and_curvilinear_grids(tmp_path):
    lat, lon = (c.values for c in xr.broadcast(FIELD.lat, FIELD.lon))
    coords = {"time": FIELD.time, "lat": (("y", "x"), lat), "lon": (("y", "x"), lon)}
    curved = xr.DataArray(FIELD.values, coords, ("time", "y", "x"), "sst")
    curved.to_netcdf(tmp_path / "curved.nc")
    curved.stack(station=("y", "x"), create_index=False).to_netcdf(tmp_path / "stations.nc")
    expected = FIELD.sel(lon=slice(170, 200), lat=slice(0, 40)).values
    for name, shape in (("curved", expected.shape), ("stations", (24, -1))):
        record = open_files(tmp_path / f"{name}.nc", box=(170, 200, 0, 40))
        np.testing.assert_array_equal(record["sst"], expected.reshape(shape))


def test_labels_rounded_to_float32_are_the_same_grid(halves):
    folder = halves(lambda b: b.assign_coords(lat=b.lat.astype("f4")))
    xr.testing.assert_identical(open_files(folder)["sst"], FIELD)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: b[:, 1:], "different grids"),
        (lambda b: b.assign_coords(lon=b.lon + 0.01), "different grids: their 'lon' differs"),
        (lambda b: b.rename(lon="x"), "different grids"),
        (lambda b: FIELD[11:], "2000-12-01.* is repeated: it is in both .*a.nc and .*b.nc"),
        (lambda b: b.assign_attrs(units="degC"), "'sst' is in 'degC' in one and in 'K'"),
        (lambda b: b.convert_calendar("noleap"), "noleap calendar"),
        (lambda b: b.to_dataset().assign(ice=b), r"variables=\['sst'\]"),
    ],
)
def test_files_that_do_not_belong_together_are_refused(halves, change, message):
    with pytest.raises(ValueError, match=message):
        open_files(halves(change))


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT"])
@pytest.mark.parametrize("lost", [4, 2000])
def test_a_truncated_file_is_named(halves, kind, lost):
    folder = halves(lambda b: b, format=kind, engine="netcdf4")
    os.truncate(folder / "b.nc", (folder / "b.nc").stat().st_size - lost)
    with pytest.raises(OSError, match=r"b\.nc is truncated"):
        open_files(folder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "chl"}, r"no field among \['chl'\]. It holds \['sst'\]"),
        ({"variables": ["sst", "chl"]}, "No file has a variable 'chl'"),
        ({"box": (0, 10, 0, 10)}, "holds no cell: the grid runs from 150 to 222"),
        ({"box": (150, 200, 10, 0)}, "south below its north"),
        ({"period": ("1990", "1991")}, "holds no sample"),
        ({"period": ("yesterday", "never")}, "must give two dates"),
        ({"dim": "depth"}, "must name distinct dimensions"),
    ],
)
def test_a_request_for_what_is_not_there_says_what_is(days, options, message):
    with pytest.raises(ValueError, match=message):
        open_files(days, **options)


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_groups_are_read(tmp_path, suffix):
    tree = {"/": FIELD.coords.to_dataset(), "/data/day": FIELD.drop_vars(FIELD.coords).to_dataset()}

    def written(name):
        path = tmp_path / (name + suffix)
        getattr(xr.DataTree.from_dict(tree), "to_zarr" if suffix == ".zarr" else "to_netcdf")(path)
        return path

    path = written("one")
    for name in (None, "sst", "data/day/sst", "/data/day/sst"):
        xr.testing.assert_equal(open_files(path, name)["sst"], FIELD)
    tree["/data/night"] = tree["/data/day"] - 1
    path = written("two")
    xr.testing.assert_equal(open_files(path, "data/night/sst")["sst"], FIELD - 1)
    for name in (None, "sst"):
        with pytest.raises(ValueError, match="data/day/sst"):
            open_files(path, name)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("lost", [["sst"], ["sst", "ice"]])
@pytest.mark.parametrize("day", [0, 3])
def test_a_file_that_lacks_a_field_is_a_gap_in_it(tmp_path, lazy, lost, day):
    both = FIELD[:5].to_dataset().assign(ice=FIELD[:5] * 2, crs=0)
    for step in range(5):
        both.isel(time=[step]).drop_vars(lost * (step == day)).to_netcdf(tmp_path / f"{step}.nc")
    for names in (None, ["sst", "ice"], ["sst"]):
        record = open_files(tmp_path, names, lazy=lazy)
        for name in names or ["sst", "ice"]:
            present = (both.time != both.time[day]) | (name not in lost)
            xr.testing.assert_equal(record[name], both[name].where(present))


def test_files_may_overlap_outside_the_period(halves):
    record = open_files(halves(lambda b: FIELD[11:]), period=("2001", "2001"))
    xr.testing.assert_identical(record["sst"], FIELD[12:])


def test_arrays_among_a_zarr_stores_attributes_reach_the_output(tmp_path):
    lambert = {"grid_mapping_name": "lambert_conformal_conic", "standard_parallel": [30.0, 60.0]}
    data = FIELD.assign_attrs(grid_mapping="crs").to_dataset().assign(crs=((), 0, lambert))
    data.to_zarr(tmp_path / "in.zarr")
    xeof_command("fill", tmp_path / "in.zarr", tmp_path / "out.nc", "-n", 1)
    assert xr.load_dataset(tmp_path / "out.nc")["crs"].standard_parallel.tolist() == [30, 60]


@pytest.mark.parametrize("indexed", [False, True])
def test_ragged_stations_are_unpacked(tmp_path, indexed):
    table = FIELD[:, 4].drop_vars(["lat", "lon"]).rename(lon="station")
    station, row = np.nonzero(table.notnull().values.T)
    link = ("station", np.bincount(station), {"sample_dimension": "obs"})
    if indexed:
        row, station = np.nonzero(table.notnull().values)
        link = ("obs", station, {"instance_dimension": "station"})
    values = {"sst": ("obs", table.values[row, station]), "link": link}
    coords = {"time": ("obs", table.time.values[row]), "lon": ("station", FIELD.lon.values)}
    ragged = xr.Dataset(values, coords)
    ragged.to_netcdf(tmp_path / "in.nc")
    table = table.assign_coords(lon=coords["lon"]).dropna("time", how="all")
    xr.testing.assert_equal(open_files(tmp_path)["sst"], table)
    xr.testing.assert_allclose(ragged.eof.lseof(2).pcs, table.eof.lseof(2).pcs)
    with pytest.raises(ValueError, match="ragged"):
        ragged["sst"].eof.dineof()
    with pytest.raises(ValueError, match="ragged file that has several values"):
        ragged.assign_coords(time=("obs", table.time.values[row // 2])).eof.dineof()


def test_a_lazy_record_can_be_written_while_it_is_read(days, tmp_path):
    """Readers and writers that take their locks in different orders would wait for ever."""
    with dask.config.set(num_workers=8):
        for number in range(5):
            open_files(days, lazy=True).to_netcdf(tmp_path / f"{number}.nc")
    xr.testing.assert_equal(xr.load_dataarray(tmp_path / "4.nc"), FIELD)


def test_a_scale_may_be_a_whole_number(tmp_path):
    field = (100 * gappy()).round()
    packing = {"dtype": "i2", "scale_factor": np.int16(1), "_FillValue": -32768}
    field.to_netcdf(tmp_path / "in.nc", encoding={"sst": packing})
    xr.testing.assert_equal(open_files(tmp_path)["sst"], field)
