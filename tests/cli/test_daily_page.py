"""The manual's page of a daily service runs as it stands."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.archives import xeof_command
from tests.support.ghrsst import SST

PAGE = Path(__file__).parents[2] / "docs" / "daily.md"
RELAY = """set -eu
xeof() { printf '%s\\t' "$@"; echo; read -r; }
"""
"""The shell hands each command to this process, which saves starting Python thirty times."""


def run_shell(script):
    """The arguments of each command, after it has run."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["bash", "-c", RELAY + script], **pipes) as shell:
        for line in shell.stdout:
            arguments = line.split("\t")[:-1]
            assert xeof_command(*arguments).stderr == ""
            yield arguments
            print(file=shell.stdin, flush=True)
    assert shell.returncode == 0


@pytest.mark.skipif(os.name == "nt" or not shutil.which("bash"), reason="the page needs bash")
def test_a_month_from_two_sensors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(), re.S)
    making, checking = (code for kind, code in blocks if kind == "python")
    exec(making, page := {})
    _, *days = run_shell("".join(code for kind, code in blocks if kind == "bash"))
    exec(checking, page)

    sensors, june, miss = xeof.open_result("model.nc").sensors, page["june"], page["miss"]
    assert list(sensors["sensor"]) == ["NIGHTSAT", "DAYSAT"]
    np.testing.assert_allclose(sensors["bias"], [0, 0.4], atol=0.04)
    np.testing.assert_allclose(sensors["noise"], [0.1, 0.4], rtol=0.1)
    np.testing.assert_array_equal(june.time, page["days"][31:] + np.timedelta64(2, "h"))
    assert miss.notnull().all() and abs(miss.mean()) < 0.03
    # The truth varies by 0.58, and the sensors by 0.1 and 0.4.
    assert np.sqrt((miss**2).mean()) < 0.15
    error = june[f"{SST}_error"]
    assert (abs(miss) < 1.96 * error).mean() > 0.9
    before, empty, after = error.sel(time=slice("2024-06-19", "2024-06-21")).mean(["lat", "lon"])
    assert empty > max(before, after)
    assert (june.attrs["id"], june.attrs["source"]) == ("MY-L4-SST", "NIGHTSAT-L3C, DAYSAT-L3C")

    # On the evening of 11 June, no later file existed.
    published = xr.load_dataset("out/2024-06-11.nc")
    for path in tmp_path.glob("in/*/*.nc"):
        if path.name[:8] > "20240611":
            path.unlink()
    xeof_command(*days[10])
    xr.testing.assert_equal(xr.load_dataset("out/2024-06-11.nc"), published)
