"""A run that fails says why in one line, and leaves every file as it was."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import xeof
from tests.support.archives import gappy, xeof_command
from xeof.cli import commands, job

FIELD = gappy()


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def untouched(tmp_path, monkeypatch):
    """A folder of inputs and an earlier output, which the test must not change."""
    monkeypatch.chdir(tmp_path)
    FIELD[:12].to_netcdf("a.nc")
    FIELD[12:].to_netcdf("b.nc")
    FIELD[11:].to_netcdf("overlap.nc")
    FIELD[12:, 1:].to_netcdf("grid.nc")
    FIELD[:1].to_netcdf("one.nc")
    (FIELD - 290).to_netcdf("anomaly.nc")
    FIELD.to_zarr("in.zarr", consolidated=False)
    FIELD.to_netcdf("cut3.nc", format="NETCDF3_CLASSIC")
    FIELD.to_netcdf("cut4.nc")
    for name in ("cut3.nc", "cut4.nc"):
        os.truncate(name, Path(name).stat().st_size - 100)
    Path("text.nc").write_text("time,sst\n" + "1,2\n" * 200)
    Path("empty.nc").touch()
    Path("out.nc").write_text("earlier")
    Path("link.nc").symlink_to("a.nc")
    Path("hard.nc").hardlink_to("a.nc")
    Path("folder").mkdir()
    before = contents(tmp_path)
    yield tmp_path
    assert contents(tmp_path) == before


MISTAKES = {
    "fill cut3.nc out.nc": "cut3.nc is truncated",
    "fill b.nc cut4.nc out.nc": "cut4.nc is truncated",
    "fill text.nc out.nc": "text.nc is not NetCDF",
    "fill empty.nc out.nc": "empty.nc is not NetCDF",
    "fill sst_*.nc out.nc": "No file matches sst_*.nc",
    "fill absent.nc out.nc": "absent.nc does not exist",
    "fill folder out.nc": "holds no NetCDF file",
    "fill a.nc grid.nc out.nc": "different grids",
    "fill a.nc overlap.nc out.nc": "repeated: it is in both a.nc and overlap.nc",
    "eofs one.nc out.nc": "only one time step",
    "fill one.nc out.nc --save-model m.nc": "no effect on one image",
    "fill a.nc": "Give an input and an output",
    "fill a.nc a.nc": "is an input",
    "fill a.nc link.nc": "is an input",
    "fill a.nc hard.nc": "is an input",
    "fill in.zarr in.zarr/out.nc": "is an input",
    "fill a.nc b.nc --mask b.nc#sst": "is an input",
    "fill a.nc one.nc b.nc": "looks like one more input",
    "fill a.nc folder": "is a folder",
    "fill a.nc nowhere/out.nc": "nowhere does not exist",
    "fill a.nc out.nc --plot out.nc": "two outputs",
    "fill a.nc out.nc --plot out.doc": "must end in one of",
    "fill a.nc out.nc --var chl": "It holds ['sst']",
    "fill a.nc out.nc --var sst,lat": "--var lat is not a field",
    "fill a.nc out.nc --log-var chl": "not among the variables",
    "fill a.nc out.nc --mask sea": "neither a file nor one of the variables",
    "fill a.nc out.nc --mask b.nc": "must hold 1 where",
    "fill a.nc out.nc --mask text.nc": "text.nc is not NetCDF",
    "fill a.nc out.nc --dim depth": "For example: --dim time",
    "fill a.nc out.nc -n 40": "-n 40 is out of range",
    "fill a.nc out.nc -n many": "not a valid integer",
    "fill a.nc out.nc --bounds 3 1": "as in --bounds -1.8 inf",
    "fill a.nc out.nc --box 0 10 0 10": "as in --box -10 30 35 60",
    "fill a.nc out.nc --period 1990 1991": "--period 1990 1991 holds no sample",
    "fill a.nc out.nc --colour": "No such option",
    "fill anomaly.nc out.nc --log": "as in --valid-range 1e-30 1e30",
    "fill a.nc out.nc --model b.nc --log": "--log has no effect with --model",
    "fill a.nc b.nc --model b.nc": "is an input",
    "fill a.nc out.nc --save-model a.nc": "is an input",
    "fill a.nc out.nc --max-gap soon": "'soon' is not like 5 or 10D",
    "fill a.nc out.nc --every often": "must be a step such as --every 1D",
    "fill a.nc out.nc --every 1s": "Give a longer step",
    "fill a.nc out.nc --every 1Y": "in one step",
    "fill a.nc out.nc --every 1M --period 2000 soon": "must give two dates",
    "fill a.nc out.nc --merge": "--merge finds one sensor only",
    "fill a.nc out.nc --merge orbit": "neither a dimension nor a global attribute of a.nc",
    "fill a.nc b.nc --merge out.nc": "--merge takes no file",
    "fill a.nc out.nc --bias sses_bias": "No file has a variable 'sses_bias'",
    "fill a.nc out.nc --var sst --bias sst": "must be another variable",
    "fill a.nc out.nc --noise -1": "a positive number",
    "fill a.nc out.nc --var sst --carry sst": "is written in any case",
    "fill a.nc out.nc --attr title": "must be NAME=VALUE",
    "fill a.nc out.nc --attr chl:units=1": "names none of the output's fields",
    "fill a.nc out.nc --attr sst:scale_factor=2": "would change how the values are read",
    "fill a.nc out.nc --attr file_quality_level=good": "must give a number",
    "fill b.nc a.nc --history a.nc": "is an input",
    "fill b.nc out.nc --history nowhere/*.nc": "No file matches",
    "fill b.nc a.nc --background a.nc#sst": "is an input",
    "eofs a.nc out.nc --method pca": "as in --method dineof",
    "eofs a.nc out.nc --method pca --seed 0": "--seed has no effect on pca",
    "project a.nc out.nc --model b.nc": "not a saved xeof result",
    "project a.nc out.nc --model text.nc": "text.nc",
    "project a.nc out.nc --model absent.nc": "absent.nc does not exist",
}


def test_mistakes(untouched):
    for line, cause in MISTAKES.items():
        assert cause in xeof_command(*line.split(), "--overwrite", status=1).stderr, line


def test_an_output_that_exists_is_refused_before_anything_is_read(untouched, monkeypatch):
    monkeypatch.delattr(job, "read_input")
    assert "--overwrite" in xeof_command("fill", "a.nc", "out.nc", status=1).stderr


def test_an_unquoted_history_is_not_met_with_advice_to_overwrite_it(untouched):
    run = xeof_command("fill", "a.nc", "new.nc", "--history", "a.nc", "one.nc", "b.nc", status=1)
    assert "quote any pattern" in run.stderr


def test_a_scheduler_that_is_not_there_is_named(untouched, monkeypatch):
    monkeypatch.setattr(job, "CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*closed.getsockname())
        run = xeof_command("fill", "a.nc", "new.nc", "--scheduler", address, status=1)
    assert address in run.stderr


def test_a_missing_extra_is_named(untouched, monkeypatch):
    monkeypatch.setitem(sys.modules, "zarr", None)
    for paths in (("in.zarr", "new.nc"), ("a.nc", "new.zarr")):
        assert "zarr" in xeof_command("fill", *paths, status=1).stderr


def test_a_traceback_can_be_asked_for(untouched):
    with pytest.raises(OSError, match="not NetCDF"):
        commands.main(["fill", "text.nc", "new.nc", "--traceback"])


def run_process(prelude):
    script = f"{prelude}\nfrom xeof.cli import main\nmain()"
    arguments = ["eofs", "a.nc", "out.nc", "--overwrite", "-n", "1", "-q"]
    environment = os.environ | {"PYTHONPATH": str(Path(xeof.__file__).parents[1])}
    return subprocess.run(
        [sys.executable, "-B", "-c", script, *arguments],
        capture_output=True,
        text=True,
        env=environment,
    )


posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")


@posix
def test_a_full_disk(untouched):
    run = run_process("import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))")
    assert run.returncode == 1
    assert re.fullmatch(r"Error: Cannot write out.nc .* MB free, may be full .*\n", run.stderr)


SIGNAL_WHILE_WRITING = """
import signal, xarray
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
xarray.backends.common.ArrayWriter.sync = lambda *_, **__: signal.raise_signal(signal.{})
"""


@posix
@pytest.mark.parametrize(
    ("name", "word"),
    [("SIGINT", "Interrupted"), ("SIGTERM", "Terminated"), ("SIGHUP", "Terminated")],
)
def test_an_interruption_while_writing(untouched, name, word):
    run = run_process(SIGNAL_WHILE_WRITING.format(name))
    assert run.returncode == 128 + getattr(signal, name)
    assert run.stderr == f"Error: {word}. No file was left half written.\n"


@posix
def test_a_kill_while_writing_leaves_only_a_hidden_folder(untouched):
    assert run_process(SIGNAL_WHILE_WRITING.format("SIGKILL")).returncode == -signal.SIGKILL
    (partial,) = untouched.glob(".xeof-*/out.nc")
    partial.unlink()
    partial.parent.rmdir()
