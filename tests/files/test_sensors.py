"""However the files of several sensors come, they are stacked into the same record."""

import shutil

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import xeof_command
from tests.support.ghrsst import SST, sea, write_sensor
from xeof.files import read_input

TRUTH = sea(6)
MERGED = ("--var", SST, "--merge")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Sensor A passes by night, B by day, and each lacks a day."""
    a = write_sensor(TRUTH, tmp_path_factory.mktemp("a"), "A", 13, absent=[0])
    return a, write_sensor(TRUTH, tmp_path_factory.mktemp("b"), "B", 1, seed=1, absent=[3])


@pytest.fixture(scope="module")
def expected(folders):
    fields = [xeof.open_files(own, SST)[SST] for own in folders]
    days = [own.assign_coords(time=own.time.dt.floor("D")).reindex_like(TRUTH) for own in fields]
    return np.stack(days, axis=1)


def rewritten(source, target, change):
    target.mkdir(exist_ok=True)
    for path in source.iterdir():
        change(xr.load_dataset(path)).to_netcdf(target / path.name)
    return target


def anonymous(image):
    return image.drop_attrs(deep=False)


def test_files_are_told_apart_by_their_attributes(folders, expected):
    for paths in (folders, [path for own in folders for path in own.iterdir()]):
        found = read_input(paths, var=[SST], merge="sensor")
        np.testing.assert_array_equal(found.data, expected)
    assert list(found.data["sensor"]) == ["A", "B"] and found.merge == "sensor"
    np.testing.assert_array_equal(found.data.time, TRUTH.time + np.timedelta64(13, "h"))
    assert [str(note) for note in found.notes] == [f"{s} has no image on 1 of 6 days" for s in "AB"]
    attrs = found.record.attrs
    assert (attrs["platform"], attrs["time_coverage_end"]) == ("A, B", "2024-06-06T23:59:59Z")
    by_id = read_input(folders, var=[SST], merge="id")
    assert list(by_id.data["id"]) == ["A-L3C", "B-L3C"]


def test_or_else_by_their_patterns_whatever_their_layout(folders, expected, tmp_path):
    a = rewritten(folders[0], tmp_path / "a", lambda own: anonymous(own[[SST, "quality_level"]]))
    b = rewritten(
        folders[1],
        tmp_path / "b",
        lambda own: (
            anonymous(own[[SST, "quality_level"]])
            .rename({SST: "sst", "lat": "latitude"})
            .sortby("latitude", ascending=False)
        ),
    )
    np.testing.assert_array_equal(read_input([a, b], merge="sensor").data, expected)


def test_day_and_night_passes_in_one_folder_are_two_sensors(folders, expected, tmp_path):
    for own in folders[::-1]:
        rewritten(own, tmp_path, lambda image: image.assign_attrs(platform="A"))
    found = read_input(tmp_path, var=[SST], merge="sensor")
    # Near the date line, 13:00 is night.
    assert list(found.data["sensor"]) == ["A 13:00", "A 01:00"]
    np.testing.assert_array_equal(found.data, expected)
    one = read_input(next(tmp_path.glob("2024060201*")), like=found, fewest=1).data
    assert one.time == found.data.time[1] and one[0, 0].isnull().all()
    np.testing.assert_array_equal(one[0, 1], expected[1, 1])


def test_sensors_may_be_a_dimension_or_variables(folders, expected, tmp_path):
    both = TRUTH.expand_dims(platform=["x", "y"], axis=1).copy(data=expected)
    both.to_netcdf(tmp_path / "dim.nc")
    both.to_dataset("platform").to_netcdf(tmp_path / "variables.nc")
    assert read_input(tmp_path / "dim.nc", merge="sensor").merge == "platform"
    found = read_input(tmp_path / "variables.nc", var=["x,y"], merge="variable")
    assert (found.names, list(found.data["variable"])) == (["x"], ["x", "y"])
    np.testing.assert_array_equal(found.data, expected)


def test_granules_of_one_pass_are_averaged(folders, expected, tmp_path):
    write_sensor(TRUTH + 1, tmp_path, "A", 14, absent=[0])
    found = read_input([*folders, tmp_path], var=[SST], merge="sensor", noise=["sses_bias"])
    np.testing.assert_allclose(found.data, expected + np.array([0.5, 0])[:, None, None], atol=0.01)
    assert found.noise()[SST].dims == found.data.dims
    np.testing.assert_allclose(found.noise()[SST].max(["lat", "lon"])[1], 0.2, rtol=1e-6)


def test_a_sensor_of_a_model_may_have_no_file(folders, tmp_path):
    model, output = tmp_path / "model.nc", tmp_path / "out.nc"
    record = read_input(folders, var=[SST], merge="sensor").data
    (fit := xeof.dineof(record, 1, merge="sensor")).to_netcdf(model)
    run = xeof_command("fill", *(own / "20240604*" for own in folders), output, "--model", model)
    assert "The other sensors are used" in run.stderr and "B has no image" in run.stdout
    xr.testing.assert_allclose(xr.load_dataset(output)[SST], fit.apply(record[[3]])["filled"])
    stranger = write_sensor(TRUTH[:1], tmp_path / "c", "C")
    run = xeof_command("fill", stranger, tmp_path / "no.nc", "--model", model, status=1)
    assert "of the sensor 'C', and the model knows only ['A', 'B']" in run.stderr
    # The option swallows the first sensor's folder.
    swallowed = ("--merge", "a", folders[1], tmp_path / "no.nc", "--model", model)
    assert "merges by 'sensor'" in xeof_command("fill", *swallowed, status=1).stderr


def test_an_id_that_names_each_file_names_no_sensor(folders, expected, tmp_path):
    def granule(image):
        return anonymous(image).assign_attrs(id=image.attrs["uuid"])

    paths = [rewritten(own, tmp_path / own.name, granule) for own in folders]
    found = read_input(paths, var=[SST], merge="sensor").data
    assert list(found["sensor"]) == ["input 1", "input 2"]
    np.testing.assert_array_equal(found, expected)


def test_a_damaged_file_of_another_day_stops_no_merge(folders, expected, tmp_path):
    paths = [shutil.copytree(own, tmp_path / own.name) for own in folders]
    min(paths[0].iterdir()).write_bytes(b"")
    with pytest.warns(xeof.InputWarning, match="20240602.*does not need it"):
        found = read_input(paths, var=[SST], merge="sensor", period=("2024-06-03", "2024-06-06"))
    np.testing.assert_array_equal(found.data, expected[2:])


def test_one_day_of_two_sensors_needs_no_model(tmp_path):
    """The denoiser converges on so small an image long before its last iteration."""
    truth = sea()
    a = write_sensor(truth, tmp_path / "a", "A", 2, absent=range(14))
    b = write_sensor(truth, tmp_path / "b", "B", 13, 0.4, 0.4, 1, absent=range(14))
    xeof_command("fill", min(a.iterdir()), min(b.iterdir()), tmp_path / "out.nc", *MERGED)
    miss = xr.load_dataset(tmp_path / "out.nc")[SST].values[0] - 0.2 - truth[14]
    assert abs(miss).max() < 1.5


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda own: own.isel(lat=slice(1, None)), "The sensor B does not align"),
        (lambda own: own.assign({SST: own[SST].assign_attrs(units="degC")}), "in degC for B"),
        (lambda own: own.convert_calendar("noleap"), "calendars differ"),
    ],
)
def test_sensors_that_cannot_be_stacked_are_named(folders, tmp_path, change, cause):
    with pytest.raises(ValueError, match=cause):
        read_input([folders[0], rewritten(folders[1], tmp_path, change)], var=[SST], merge="sensor")
