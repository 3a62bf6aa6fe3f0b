"""`xeof fill` writes a file that is fit to deliver, with an image for every day."""

import shlex
import shutil

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xeof
from tests.support.archives import gappy, with_metadata, write_days, xeof_command
from tests.support.ghrsst import SST, sea, write_sensor
from xeof.files import read_input
from xeof.files.delivering.packing import packings

TRUTH = sea()
READING = ("--var", SST, "--bias", "sses_bias")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture(scope="module")
def days(tmp_path_factory):
    return write_sensor(TRUTH, tmp_path_factory.mktemp("days"), absent=[4, 13])


@pytest.fixture(scope="module")
def fitted(days, tmp_path_factory):
    """The summary, the output and the model of a fit to the first twelve days."""
    output, model = (tmp_path_factory.mktemp("fit") / name for name in ("out.nc", "model.nc"))
    options = [
        "-n",
        "3",
        "--every",
        "1D",
        "--period",
        "2024-06-01",
        "2024-06-12",
        "--pack",
        "--box",
        "150",
        "225",
        "0",
        "60",
    ]
    options += ["--carry", "quality_level", "--carry", "sses_standard_deviation"]
    options += ["--attr", "id=007", "--attr", "license=", "--attr", f"{SST}:comment=a=b"]
    run = xeof_command("fill", days, output, *READING, *options, "--save-model", model)
    return run.stdout, output, model


def daily(days, model, day, *options, output="day.nc", status=0):
    period = ("--period", day, day, "--every", "1D", "--box", 150, 225, 0, 60)
    return xeof_command("fill", days, output, "--model", model, *period, *options, status=status)


def test_the_attributes_are_the_outputs_own(fitted):
    attrs = xr.load_dataset(fitted[1]).attrs
    gone = {"processing_level", "creator_name", "gds_version_id", "file_quality_level", "license"}
    assert not gone & set(attrs)
    assert (attrs["id"], attrs["source"], attrs["platform"]) == ("007", "A-L3C", "A")
    assert len(attrs["uuid"]) == 36 and attrs["history"].startswith(attrs["date_created"])
    assert attrs["time_coverage_start"] == "2024-06-01T00:00:00Z"
    assert attrs["time_coverage_end"] == "2024-06-12T23:59:59Z"
    assert attrs["time_coverage_resolution"] == "P1D"
    assert attrs["geospatial_lat_min"] == TRUTH.lat.sel(lat=slice(0, None)).min()
    assert xr.load_dataset(fitted[1])[SST].attrs["comment"] == "a=b"


def test_a_period_has_its_own_coverage(days):
    def coverage(path, *period):
        attrs = read_input(path, var=[SST], period=period).record.attrs
        return attrs["time_coverage_start"], attrs["time_coverage_end"]

    expected = "2024-06-02T00:00:00Z", "2024-06-03T23:59:59Z"
    assert coverage(days, "2024-06-02", "2024-06-03") == expected
    xeof.open_files(days, SST).to_netcdf("all.nc")
    expected = "2024-06-02T12:00:00Z", "2024-06-03T12:00:00Z"
    assert coverage("all.nc", "2024-06-02", "2024-06-03") == expected


def test_packed_observations_less_their_bias_and_carried_variables_are_exact(days, fitted):
    (first,) = days.glob("20240601*")
    with netCDF4.Dataset(fitted[1]) as output, netCDF4.Dataset(first) as source:
        for file in (output, source):
            file.set_auto_maskandscale(False)
        rows = source["lat"][:] >= 0
        good = source["quality_level"][0, rows] == 5
        np.testing.assert_array_equal(output[SST][0][good], source[SST][0, rows][good] - 20)
        assert output[SST].dtype == output[f"{SST}_error"].dtype == "i2"
        for name in ("quality_level", "sses_standard_deviation"):
            assert output[name].dtype == "i1"
            np.testing.assert_array_equal(output[name][0], source[name][0, rows])
            assert (output[name][4] == output[name]._FillValue).all()
        assert output["quality_level"].flag_meanings == source["quality_level"].flag_meanings


@given(
    low=st.floats(-1e6, 1e6),
    width=st.floats(0, 1e7) | st.floats(0, 1),
    stored=st.sampled_from([{}, {"dtype": "i1", "scale_factor": np.float32(0.1)}]),
)
def test_packing_holds_every_value(low, width, stored):
    values = np.append(low + width * np.linspace(0, 1, 9) ** 9, np.nan)
    output = xr.Dataset({"v": ("x", values), "v_error": ("x", values - low)})
    record = output.copy()
    record["v"].encoding = stored
    encoding = packings(output, record, ["v"])
    back = xr.load_dataset(output.to_netcdf(encoding=encoding), engine="netcdf4")
    for name, own in encoding.items():
        np.testing.assert_allclose(back[name], output[name], 2e-7, 0.501 * own["scale_factor"])
    if stored:
        assert encoding["v"]["scale_factor"] == stored["scale_factor"]


def test_packing_keeps_the_small_values_of_a_skewed_field():
    output = xr.Dataset({"chl": ("x", np.geomspace(0.01, 100, 50))})
    stored = output.to_netcdf(encoding=packings(output, output, ["chl"]))
    xr.testing.assert_allclose(xr.load_dataset(stored, engine="netcdf4"), output, rtol=0.01)


def test_a_day_with_no_file_is_filled_or_counted(days, fitted):
    output = xr.load_dataset(fitted[1])
    np.testing.assert_array_equal(output.time, TRUTH.time[:12] + np.timedelta64(12, "h"))
    truth = TRUTH.sel(lat=output.lat)
    assert (output[f"{SST}_was_filled"][4] == 1).all()
    assert np.std(output[SST][4].values - truth[4].values) < 0.5 * truth.std("time").mean()
    assert "no image on 1 of 12 days" in fitted[0]
    run = xeof_command("fill", days, "out.nc", *READING, "-n", 1, "--box", 150, 180, 30, 60)
    assert "2 of the 16 days are missing from IN. Fill them with --every 1D." in run.stdout


def axis(start, freq, periods=14, calendar="standard", jitter=0):
    times = xr.date_range(start, periods=periods, freq=freq, calendar=calendar).values
    moves = np.random.default_rng(0).integers(-jitter, jitter + 1, periods)
    return times, times + moves.astype("m8[s]") if jitter else times


EIGHT_DAYS = np.hstack([xr.date_range(f"{y}-01-01", f"{y}-12-31", freq="8D") for y in (2021, 2022)])
AXES = {
    "noleap": ("1D", *axis("2000-02-25T12", "D", calendar="noleap")),
    "360 days": ("1D", *axis("2000-02-25", "D", calendar="360_day")),
    "jitter about midnight": ("1D", *axis("2000-02-25", "D", jitter=300)),
    "jitter about noon": ("1D", *axis("2000-02-25T12", "D", jitter=7200)),
    "hours": ("6h", *axis("2000-02-25T03", "6h")),
    "first of the month": ("1M", *axis("1999-10-01", "MS")),
    "last of the month": ("1M", *axis("1999-10-31", "ME", calendar="noleap")),
    "eight days from 1 January": ("8D", EIGHT_DAYS[42:56], EIGHT_DAYS[42:56]),
}


@pytest.mark.parametrize(("every", "exact", "stamps"), AXES.values(), ids=list(AXES))
def test_missing_steps_get_their_times_in_any_calendar(every, exact, stamps):
    field = gappy(times=14).assign_coords(time=stamps)
    absent = np.isin(np.arange(14), [3, 4, 9])
    field[~absent].to_netcdf("in.nc")
    data = read_input("in.nc", every=every).data
    xr.testing.assert_equal(data[~absent], field[~absent])
    assert data[absent].isnull().all()
    assert abs(data.time.values[absent] - exact[absent]).max() <= abs(stamps - exact).max()
    for at in (3, 5):
        when = str(exact[at])[: 13 if every == "6h" else 10]
        found = read_input("in.nc", every=every, period=(when, when))
        start, end = (found.record.attrs[f"time_coverage_{own}"] for own in ("start", "end"))
        assert start == end == found.data.time.dt.strftime("%Y-%m-%dT%H:%M:%SZ").item()
    (note,) = read_input("in.nc").notes
    assert str(note).startswith("3 of the 14") and note.advice[0].value == every


def test_new_steps_have_bounds_and_the_last_mask():
    field = gappy(times=8).assign_coords(time=xr.date_range("2000-01-01", periods=8))
    record = with_metadata(field).drop_vars("count")
    record["open"] = field.dims, np.zeros(field.shape, "i1") + (field.lat > 0).values[:, None]
    record.drop_isel(time=3).to_netcdf("in.nc")
    xeof_command("fill", "in.nc", "out.nc", "-n", 1, "--every", "1D", "--mask", "open")
    output = xr.load_dataset("out.nc")
    xr.testing.assert_equal(output["time_bnds"], record["time_bnds"])
    xr.testing.assert_equal(output["sst"][3].notnull(), record["open"][3] == 1)


@pytest.mark.parametrize("day", ["2024-06-14", "2024-06-15", "2024-06-18"])
def test_a_model_fills_a_day_from_its_history_with_or_without_a_file(days, fitted, day):
    daily(days, fitted[2], day, "--history", days, "--pack")
    record = xeof.open_files(days, [SST, "sses_bias"], box=(150, 225, 0, 60))
    record = record[SST] - record["sses_bias"].values
    new = record.reindex(time=[np.datetime64(f"{day}T12", "ns")])
    wanted = xeof.open_result(fitted[2]).apply(new, history=record)
    output = xr.load_dataset("day.nc")
    np.testing.assert_array_equal(output.time, new.time)
    np.testing.assert_allclose(output[SST], wanted["filled"], rtol=0, atol=0.0051)
    np.testing.assert_allclose(output[f"{SST}_error"], wanted["error"], rtol=0, atol=0.00051)
    assert output.attrs["time_coverage_start"] == f"{day}T00:00:00Z"


def test_a_day_that_fails_or_is_run_twice_damages_nothing(folder, days, fitted):
    (folder / "out").mkdir()
    options = {"output": "out/16.nc"}
    daily(days, fitted[2], "2024-06-15", output="out/15.nc")
    daily(days, fitted[2], "2024-06-16", "--history", "out", **options)
    first, stored = xr.load_dataset("out/16.nc"), (folder / "out/16.nc").read_bytes()
    assert "--overwrite" in daily(days, fitted[2], "2024-06-16", **options, status=1).stderr
    (folder / "half.nc").write_bytes(next(days.iterdir()).read_bytes()[:5000])
    again = ("--history", "out", "--overwrite")
    assert (
        "half.nc" in daily("half.nc", fitted[2], "2024-06-16", *again, **options, status=1).stderr
    )
    assert (folder / "out/16.nc").read_bytes() == stored
    daily(days, fitted[2], "2024-06-16", *again, **options)
    xr.testing.assert_equal(xr.load_dataset("out/16.nc"), first)
    assert sorted(path.name for path in (folder / "out").iterdir()) == ["15.nc", "16.nc"]
    # The estimates in an earlier output are not taken for observations.
    daily(days, fitted[2], "2024-06-16", "--history", next(days.glob("20240615*")))
    xr.testing.assert_allclose(xr.load_dataset("day.nc"), first)


@pytest.mark.filterwarnings("default:.*does not need it")
def test_a_damaged_file_stops_only_the_days_that_need_it(folder, days, fitted):
    archive = shutil.copytree(days, folder / "archive")
    daily(archive, fitted[2], "2024-06-15", "--history", archive, output="sound.nc")
    for day in ("20240301", "20240616"):
        (archive / f"{day}120000-A.nc").write_bytes(min(days.iterdir()).read_bytes()[:5000])
    assert "20240301" in daily(archive, fitted[2], "2024-06-15", "--history", archive).stderr
    xr.testing.assert_equal(xr.load_dataset("day.nc"), xr.load_dataset("sound.nc"))

    def error(day, *options):
        run = daily(archive, fitted[2], day, *options, output="no.nc", status=1)
        return run.stderr

    (archive / "20240301120000-A.nc").unlink()
    assert "20240616120000-A.nc is truncated" in error("2024-06-16")
    (archive / "20240616120000-A.nc").rename(archive / "undated.nc")
    assert "undated.nc is truncated" in error("2024-06-15")


def test_outputs_among_observed_files_are_no_history(days, fitted):
    mixed = ("--history", days / "20240615*", "--history", fitted[1])
    assert "is an output, and" in daily(days, fitted[2], "2024-06-16", *mixed, status=1).stderr


def test_a_day_owes_nothing_to_the_files_beside_it(folder, days, fitted):
    for path in days.glob("2024061[356]*"):
        xr.load_dataset(path).assign_attrs(history=f"made on {path.name[6:8]}").to_netcdf(path.name)
    for day, inherited in (("2024-06-14", []), ("2024-06-15", ["made on 15"])):
        daily("2024*.nc", fitted[2], day, "--overwrite")
        assert xr.load_dataset("day.nc").attrs["history"].splitlines()[1:] == inherited
    absent = ("--model", fitted[2], "--period", "2024-06-14", "2024-06-14")
    assert "--every 1D" in xeof_command("fill", days, "no.nc", *absent, status=1).stderr


def test_a_fit_with_history_writes_only_its_input(days):
    today = next(days.glob("20240615*"))
    options = ("--var", SST, "-n", 2, "--every", "1D", "--box", 150, 200, 20, 60)
    xeof_command("fill", today, "out.nc", "--history", days, *options)
    record = xeof.open_files(days, SST, box=(150, 200, 20, 60))[SST]
    wanted = xeof.fill(record.reindex(time=TRUTH.time[:15] + np.timedelta64(12, "h")), 2).filled
    xr.testing.assert_allclose(xr.load_dataset("out.nc")[SST], wanted[-1:])


def test_a_record_too_large_for_memory_is_delivered_alike(days, fitted, monkeypatch):
    monkeypatch.setitem(dask.config.config, "xeof", {"memory": "60kB"})
    command = shlex.split(xr.load_dataset(fitted[1]).attrs["history"])
    xeof_command("fill", days, "lazy.nc", *command[5 : command.index("--save-model")])
    xr.testing.assert_allclose(xr.load_dataset("lazy.nc"), xr.load_dataset(fitted[1]), atol=0.0101)


def test_a_noise_in_the_fields_units_is_relative_under_a_log(days):
    options = ("--var", SST, "-n", 2, "--log", "--noise", "sses_standard_deviation")
    xeof_command("fill", days, "out.nc", *options)
    record = xeof.open_files(days, SST)[SST]
    wanted = xeof.fill(record, 2, transform="log", noise=(0.1 / record).drop_attrs())
    found = xr.load_dataset("out.nc")[SST]
    np.testing.assert_allclose(found, wanted.filled, rtol=0, atol=0.01)
    assert abs(found - record).max() < 0.3


def test_one_image_needs_no_date():
    image = gappy()[0].drop_vars("time")
    image.to_netcdf("in.nc")
    xeof_command("fill", "in.nc", "out.nc", "--plot", "out.png")
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["sst"], xeof.fill(image).filled)
    xeof_command("eofs", gappy().to_netcdf("record.nc") or "record.nc", "model.nc", "-n", 2)
    xeof_command("fill", "in.nc", "new.nc", "--model", "model.nc", "--plot", "new.png")
    wanted = xeof.open_result("model.nc").apply(image)["filled"]
    xr.testing.assert_allclose(xr.load_dataset("new.nc")["sst"], wanted)


def test_a_background_and_a_noise_reach_the_fit_and_its_model(folder, days):
    coarse = TRUTH.coarsen(lat=2, lon=2).mean().assign_attrs(units="degC") - 273.15
    analysis = xr.Dataset({"analysed_sst": coarse, "ice": (0 * coarse).assign_attrs(units="1")})
    write_days(analysis, folder / "analysis")
    helpers = ("--background", "analysis", "--noise", 0.05)
    options = ("--var", SST, "-n", 2, "--period", "2024-06-01", "2024-06-12")
    xeof_command("fill", days, "out.nc", *options, *helpers, "--save-model", "m.nc")
    today, record = next(days.glob("20240615*")), xeof.open_files(days, SST)[SST]
    xeof_command("fill", today, "day.nc", "--model", "m.nc", "--history", days, *helpers)
    keywords = {"background": coarse.rename("analysed_sst"), "noise": 0.05}
    wanted = xeof.fill(record[:11], 2, **keywords)
    xr.testing.assert_allclose(xr.load_dataset("out.nc")[SST], wanted.filled)
    new = wanted.apply(record[[-2]], history=record, **keywords)
    xr.testing.assert_allclose(xr.load_dataset("day.nc")[SST], new["filled"])
    early = ("--model", "m.nc", "--background", "analysis/day[0-3].nc")
    assert "misses 2024-06-15" in xeof_command("fill", today, "no.nc", *early, status=1).stderr
