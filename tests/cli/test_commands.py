"""The commands, on files that the tests write."""

import json
import shutil
import subprocess

import dask
import netCDF4
import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given
from hypothesis import strategies as st

import xeof
from tests.support.archives import (
    Form,
    gappy,
    truth,
    with_metadata,
    write_days,
    write_level3,
    xeof_command,
)
from tests.support.fields import seasonal
from xeof.files import Input

FIELD, FULL = gappy(), truth()
FORMS = st.builds(
    Form,
    format=st.sampled_from(["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"]),
    gaps=st.sampled_from(
        ["_FillValue", "missing_value", "default", "flag_values", "valid_range", "quality"]
    ),
    dates=st.sampled_from(["standard", "GREGORIAN_PROLEPTIC", "digits"]),
    names=st.sampled_from(
        [("time", "lat", "lon"), ("TIME", "Latitude", "Longitude"), ("valid_time", "y", "a")]
    ),
    pieces=st.sampled_from([1, 3]),
)
PACKED_APART = dict.fromkeys(
    ["north_first", "west_first", "time_last", "shuffled", "grouped", "radians"], False
) | dict(packed=True, pieces=3, format="NETCDF4", dates="standard", names=("time", "lat", "lon"))


@pytest.fixture(scope="module")
def expected():
    return xeof.fill(FIELD, 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FIELD.to_netcdf("sst.nc")
    FULL.to_netcdf("full.nc")
    return tmp_path


def test_fill_writes_what_python_gives_and_prints_its_error(expected, folder):
    run = xeof_command("fill", "sst.nc", "out.nc", "-n", 3, "--plot", "out.png")
    output = xr.load_dataset("out.nc")
    xr.testing.assert_equal(output["sst"], expected.filled)
    xr.testing.assert_equal(output["sst_error"], expected.error)
    xr.testing.assert_equal(output["sst_was_filled"] == 1, expected.was_filled)
    assert f"RMSE {expected.validation.attrs['rmse']:.4g} K" in run.stdout
    assert run.stderr == ""
    assert (folder / "out.png").read_bytes().startswith(b"\x89PNG")


@given(form=FORMS)
@example(form=Form(**PACKED_APART, gaps="flag_values"))
@example(form=Form(**PACKED_APART, gaps="valid_range"))
def test_every_form_of_a_file_gives_one_answer(form, expected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("form")
    paths = form.write(FIELD, folder)
    xeof_command("fill", *paths, folder / "out.nc", "-n", 3)
    answers = [xr.load_dataset(folder / "out.nc")["sst"]]
    if form.pieces == 1:
        group = "data" if form.in_a_group else None
        data = xr.load_dataset(paths[0], group=group, decode_times=form.dates == "standard")
        answers.append(xeof.fill(data, 3).filled["sst"])
    for answer in answers:
        answer = form.undo(answer)
        if answer.time.dtype.kind == "M":
            xr.testing.assert_equal(answer.time, FIELD.time)
        np.testing.assert_allclose(answer, expected.filled, rtol=0, atol=2e-4)
        np.testing.assert_allclose(answer.lon, FIELD.lon)


def test_a_folder_of_level3_maps_needs_no_hints(expected, folder):
    xeof_command("fill", write_level3(FIELD, folder / "l3"), "out.nc", "-n", 3)
    output = xr.load_dataset("out.nc")
    xr.testing.assert_allclose(output["sst"], expected.filled)
    assert output.attrs["instrument"] == "MODIS"


@pytest.mark.parametrize(
    ("source", "method", "ran"),
    [
        ("full.nc", None, "pca"),
        ("sst.nc", None, "dineof"),
        ("sst.nc", "classic", "dineof"),
        ("sst.nc", "lseof", "lseof"),
        ("sst.nc", "rseof", "rseof"),
    ],
)
def test_eofs_chooses_its_method_and_saves_a_result(source, method, ran):
    xeof_command("eofs", source, "out.nc", "-n", 3, *(["--method", method] if method else []))
    options = {"classic": True} if method == "classic" else {}
    wanted = getattr(xeof, ran)(xr.load_dataarray(source), 3, **options)
    result = xeof.open_result("out.nc")
    assert result.heading == wanted.heading
    xr.testing.assert_allclose(result.patterns, wanted.patterns)


def test_options_reach_the_analysis():
    (FULL[0] > 289.5).astype("i1").drop_vars("time").rename("sea").to_netcdf("sea.nc")
    xeof_command(
        *("eofs", "full.nc", "out.nc", "-n", 2, "--log", "--anomaly", "month", "--detrend"),
        *("--standardize", "--no-weights", "--mask", "sea.nc", "--box", 160, 300, -5, 90),
        *("--base-period", "2000", "2001-06", "--period", "2000-02", "2005"),
    )
    cut = FULL.sel(lon=slice(160, None), lat=slice(-5, None))
    options = {"transform": "log", "anomaly": "month", "detrend": True, "standardize": True}
    wanted = cut[1:].eof.pca(
        2, weights=None, mask=cut[0] > 289.5, base_period=("2000", "2001-06"), **options
    )
    xr.testing.assert_allclose(xeof.open_result("out.nc").patterns, wanted.patterns)


def test_several_variables_are_filled_together():
    both = xr.Dataset({"sst": FIELD, "chl": np.exp(gappy(seed=1) - 290).drop_attrs(deep=False)})
    both.assign(ice=(FULL < 289).astype("i1")).to_netcdf("both.nc")
    run = xeof_command("fill", "both.nc", "out.nc", status=2)
    assert "sst, chl, ice. Choose with --var" in run.stderr
    xeof_command("fill", "both.nc", "out.nc", "-n", 2, "--var", "sst,chl", "--log-var", "chl")
    wanted = xeof.fill(both, 2, transform={"chl": "log"}).filled
    xr.testing.assert_allclose(xr.load_dataset("out.nc")[["sst", "chl"]], wanted)


def test_a_mask_may_vary_in_time():
    open_water = (FULL > 289.5).astype("i1")
    xr.Dataset({"sst": FIELD, "open": open_water}).to_netcdf("ice.nc")
    open_water[::-1].rename("open").to_netcdf("mask.nc")
    for mask in ("open", "mask.nc"):
        xeof_command(
            "fill", "ice.nc", "out.nc", "-n", 2, "--var", "sst", "--mask", mask, "--overwrite"
        )
        filled = xr.load_dataset("out.nc")["sst_was_filled"] == 1
        assert not (filled & (open_water == 0)).any()
        assert filled.sum() > 0.9 * (FIELD.isnull() & (open_water == 1)).sum()


def test_a_sample_dimension_may_be_named_or_pooled():
    members = xr.concat([FULL, truth(seed=1)], "run").rename(time="step").drop_vars("step")
    members.to_netcdf("runs.nc")
    assert "as in --dim run" in xeof_command("eofs", "runs.nc", "out.nc", status=1).stderr
    xeof_command("eofs", "runs.nc", "out.nc", "-n", 2, "--dim", "run", "--dim", "step")
    wanted = members.eof.pca(2, dim=("run", "step"))
    xr.testing.assert_allclose(xeof.open_result("out.nc").pcs, wanted.pcs)


@pytest.mark.parametrize("advice", [("--missing-value", -999), ("--valid-range", 200, 400)])
def test_an_undeclared_fill_value_can_be_declared(expected, advice):
    FIELD.fillna(-999).to_netcdf("raw.nc")
    assert "--missing-value -999" in xeof_command("fill", "raw.nc", "out.nc", status=1).stderr
    xeof_command("fill", "raw.nc", "out.nc", "-n", 3, *advice)
    xr.testing.assert_equal(xr.load_dataset("out.nc")["sst"], expected.filled)


@pytest.mark.parametrize("lazy", [False, True])
def test_zarr_goes_in_and_out(expected, monkeypatch, lazy):
    monkeypatch.setitem(dask.config.config, "xeof", {"memory": "60kB" if lazy else "1GB"})
    FIELD[:7].to_zarr("a.zarr", consolidated=False)
    packing = {"dtype": "i2", "scale_factor": np.float32(2**-7), "add_offset": np.float32(290)}
    FIELD[7:].to_dataset().to_zarr(
        "b.zarr", zarr_format=2, encoding={"sst": packing | {"_FillValue": -999}}
    )
    for command in ("fill", "eofs"):
        run = xeof_command(command, "[ab].zarr", "out.zarr", "-n", 3, "--overwrite")
        assert run.stderr == ""
        if command == "fill":
            xr.testing.assert_allclose(xr.open_zarr("out.zarr")["sst"], expected.filled)
    wanted = FIELD.eof.dineof(3).patterns
    xr.testing.assert_allclose(xeof.open_result("out.zarr").patterns, wanted, atol=1e-4)


@pytest.fixture
def reads(folder, monkeypatch):
    """The folder "days" counts as large, and each read of one of its fields is listed."""
    monkeypatch.setitem(dask.config.config, "xeof", {"memory": "60kB"})
    write_days(FIELD, folder / "days")
    wrapper, seen = xr.backends.netCDF4_.NetCDF4ArrayWrapper, []
    read = wrapper._getitem

    def counted(array, key):
        seen.extend([key] * (array.variable_name == "sst"))
        return read(array, key)

    monkeypatch.setattr(wrapper, "_getitem", counted)
    return seen


def test_eofs_reads_a_large_record_once(reads):
    xeof_command("eofs", "days", "out.nc", "-n", 3)
    assert len(reads) == 24


def test_a_large_fill_is_written_in_one_pass(expected, reads, monkeypatch):
    write = Input.write
    monkeypatch.setattr(Input, "write", lambda *given, **own: reads.clear() or write(*given, **own))
    xeof_command("fill", "days", "out.nc", "-n", 3)
    assert len(reads) <= 24
    output = xr.load_dataset("out.nc")
    xr.testing.assert_allclose(output["sst"], expected.filled)
    xr.testing.assert_allclose(output["sst_error"], expected.error, atol=1e-4)


def test_a_cluster_gives_the_same_fill(expected, cluster):
    xeof_command("fill", "sst.nc", "out.nc", "-n", 3, "--scheduler", cluster.scheduler_address)
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["sst"], expected.filled)


def test_compare_prints_and_saves_the_errors(folder):
    run = xeof_command("compare", "sst.nc", "-n", 4)
    assert f"{FIELD.eof.compare(n=4)['rmse'].sel(algorithm='rseof').min():.4g}" in run.stdout
    xeof_command("compare", "sst.nc", "out.nc", "-n", 4, "--truth", "full.nc", "--plot", "c.svg")
    wanted = FIELD.eof.compare(FULL, n=4)["rmse"]
    xr.testing.assert_allclose(xr.load_dataset("out.nc")["rmse"], wanted)
    assert "RSEOF" in (folder / "c.svg").read_text()


def test_project_gives_the_pcs_of_new_data(folder):
    xeof_command("eofs", "full.nc", "model.nc", "-n", 3)
    wanted = FULL.eof.pca(3).project(FIELD)
    xeof_command("project", "sst.nc", "pcs.nc", "--model", "model.nc", "--plot", "pcs.png")
    xr.testing.assert_allclose(xr.load_dataset("pcs.nc")["pcs"], wanted)
    write_level3(FIELD[5:6], folder / "today")
    xeof_command("project", "today", "one.nc", "--model", "model.nc")
    xr.testing.assert_allclose(xr.load_dataset("one.nc")["pcs"], wanted[5:6], atol=1e-5)


@pytest.mark.parametrize("names", [["sst"], ["sst", "other"]])
def test_a_saved_fit_fills_new_images(folder, names):
    record = xr.Dataset({"sst": FIELD, "other": gappy(seed=1)})[names]
    record.isel(time=slice(20)).to_netcdf("old.nc")
    record.isel(time=[22]).sortby("lat", ascending=False).to_netcdf("new.nc")
    xeof_command(
        "fill", "old.nc", "out.nc", "-n", 3, "--var", ",".join(names), "--save-model", "m.nc"
    )
    xeof_command("fill", "new.nc", "today.nc", "--model", "m.nc", "--plot", "today.png")
    wanted = xeof.fill(record.isel(time=slice(20)), 3).apply(xr.load_dataset("new.nc"))
    output = xr.load_dataset("today.nc")
    assert set(output) == set(wanted)
    for name in output:
        xr.testing.assert_allclose(output[name], wanted[name].astype(output[name].dtype), atol=1e-4)


@pytest.mark.parametrize("source", ["full.nc", "sst.nc"])
def test_the_output_of_eofs_is_a_model_and_a_mask_limits_its_fill(source):
    xeof_command("eofs", source, "model.nc", "-n", 4)
    north = (FIELD.lat > 0).drop_attrs()
    new = xr.Dataset({"sst": FIELD, "north": north.astype("i1")}).sortby("lon", ascending=False)
    new.to_netcdf("new.nc")
    xeof_command("fill", "new.nc", "out.nc", "--model", "model.nc", "--mask", "north")
    output = xr.load_dataset("out.nc").sortby("lon")
    flags = output["sst_was_filled"] == 1
    xr.testing.assert_equal(flags, FIELD.isnull() & FULL.notnull() & north)
    xr.testing.assert_equal(output["sst"].where(~flags), FIELD)
    assert output["sst"].attrs["units"] == "K"
    assert ("sst_error" in output) == (source == "sst.nc")
    assert (output["sst"] - FULL).where(flags).std() < 0.4 * FULL.std("time").mean()


def test_images_and_gaps_with_too_little_support_stay_unfilled():
    xeof_command("fill", "sst.nc", "out.nc", "-n", 2, "--min-coverage", 0.6, "--max-gap", 1)
    wanted = xeof.fill(FIELD, 2, min_coverage=0.6, max_gap=1).filled
    xr.testing.assert_equal(xr.load_dataset("out.nc")["sst"], wanted)


def test_quiet_prints_nothing():
    assert xeof_command("eofs", "full.nc", "out.nc", "-q").output == ""


def test_time_can_be_stored_first():
    FIELD.transpose(..., "time").to_netcdf("last.nc")
    for flags, first in (((), "lat"), (("--for-cdo",), "time")):
        xeof_command("fill", "last.nc", "out.nc", "-n", 1, "--overwrite", *flags)
        assert xr.load_dataset("out.nc")["sst"].dims[0] == first


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """Each command's output for an input with full metadata."""
    folder = tmp_path_factory.mktemp("outputs")
    packing = {"dtype": "i2", "scale_factor": 2**-7, "add_offset": 290, "_FillValue": -32767}
    with_metadata(FIELD).to_netcdf(folder / "in.nc", encoding={"sst": packing})
    paths = {name: folder / f"{name}.nc" for name in ("fill", "eofs", "compare", "project")}
    for name, path in paths.items():
        more = ("--model", paths["eofs"]) if name == "project" else ("-n", 2)
        xeof_command(name, folder / "in.nc", path, *more)
    return paths


@pytest.mark.parametrize(("command", "name"), [("fill", "sst"), ("eofs", "patterns")])
def test_the_output_keeps_the_metadata_of_the_input(outputs, command, name):
    source, output = with_metadata(FIELD), xr.load_dataset(outputs[command])
    for kept in ("time", "lat", "lon", "time_bnds", "lat_bnds", "lon_bnds", "crs"):
        xr.testing.assert_identical(output[kept], source[kept])
    with netCDF4.Dataset(outputs[command]) as file:
        assert (file["time"].units, file["time"].calendar) == ("days since 2000-01-01", "noleap")
        assert (file.title, file.getncattr("a-b")) == ("A test", "c")
        assert file.Conventions == "CF-1.8, ACDD-1.3"
        newest, oldest = file.history.split("\n")
        assert f"xeof {command}" in newest and oldest == "made"
        variable = file[name]
        assert variable.grid_mapping == "crs" and variable.filters()["zlib"]
        assert variable.dtype.kind == "f"
        assert not {"valid_max", "scale_factor"} & set(variable.ncattrs())


def run_tool(name, *arguments):
    if shutil.which(name) is None:
        pytest.skip(f"{name} is not installed")
    return subprocess.run([name, *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize("tool", [("ncdump",), ("cdo", "sinfo")])
def test_other_programs_open_the_outputs(outputs, tool):
    for path in outputs.values():
        run = run_tool(*tool, path)
        assert run.returncode == 0, run.stderr


def test_the_ioos_checker_finds_no_error(outputs, folder):
    options = ("-t", "cf:1.8", "-t", "cf:1.11", "-f", "json_new", "-o", "report.json")
    run_tool("compliance-checker", *options, *outputs.values())
    with (folder / "report.json").open() as stream:
        reports = [report for file in json.load(stream).values() for report in file.values()]
    assert len(reports) == 8
    assert [m for r in reports for check in r["high_priorities"] for m in check["msgs"]] == []


def test_eofs_prepares_the_field_and_project_repeats_it():
    field = seasonal(120).assign_attrs(units="K")
    edges = np.column_stack([field.time, field.time + np.timedelta64(28, "D")])
    record = field.to_dataset().assign(time_bnds=(("time", "nv"), edges))
    record["time"].attrs["bounds"] = "time_bnds"
    record.to_netcdf("long.nc", encoding={"time": {"units": "days since 2000-01-01"}})
    options = "--season JJA --band 3 inf --remove-global-mean --region -170 -140 0 50 -n 0.9"
    xeof_command("eofs", "long.nc", "eofs.nc", *options.split())
    keywords = {"band": (3, None), "remove_global_mean": True, "region": (190, 220, 0, 50)}
    expected = field.eof.pca(0.9, season="JJA", **keywords).pcs
    np.testing.assert_allclose(xeof.open_result("eofs.nc").pcs, expected, atol=1e-6)
    xeof_command("project", "long.nc", "pcs.nc", "--model", "eofs.nc")
    np.testing.assert_allclose(xr.load_dataset("pcs.nc")["pcs"], expected, atol=1e-6)


def test_eofs_by_a_dimension_opens_as_a_group():
    xr.concat([FULL, 2 * FULL], "model").assign_coords(model=["a", "b"]).to_netcdf("runs.nc")
    xeof_command("eofs", "runs.nc", "eofs.nc", "--by", "model", "-n", 2)
    fits = xeof.open_result("eofs.nc")
    np.testing.assert_allclose(fits["b"].variance, 4 * fits["a"].variance, rtol=1e-5)
    np.testing.assert_array_equal(xr.load_dataset("eofs.nc")["patterns"], fits.patterns)
