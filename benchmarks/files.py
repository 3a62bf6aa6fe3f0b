"""`xeof fill` on 1,000 one-day files, against reading them once plus the fill in memory."""

import subprocess
import sys
import tempfile
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, table, timed
from xeof.files import open_files

SHAPE = (1000, 64, 64)


def write_days(field, folder):
    paths = [folder / f"day{step:04}.nc" for step in range(len(field))]
    for step, path in enumerate(paths):
        field[step : step + 1].to_netcdf(path, encoding={field.name: {"zlib": True}})
    return paths


def read_with_netcdf4(paths, name):
    """The values alone: no coordinate is read, decoded or checked."""
    images = []
    for path in paths:
        with netCDF4.Dataset(path) as file:
            images.append(file[name][:].filled(np.nan))
    return np.concatenate(images)


def read_with_xarray(paths):
    with xr.open_mfdataset(paths) as record:
        return record.load()


def fill(field):
    result = xeof.fill(field, progress=False)
    return result.filled, result.error


def main():
    field = cloudy_field(*SHAPE)["observed"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "days")
        folder.mkdir()
        paths = write_days(field, folder)
        command = [sys.executable, "-m", "xeof", "fill", folder, Path(scratch, "out.nc"), "-q"]
        fill(field[:50, :20, :20])
        in_memory = timed(lambda: fill(field), 1)[0]
        by_xarray = timed(lambda: read_with_xarray(paths), 1)[0]
        by_netcdf4 = timed(lambda: read_with_netcdf4(paths, field.name), 1)[0]
        runs = {
            "`xeof fill days out.nc`, with start-up and writing": lambda: subprocess.run(
                command, check=True
            ),
            "`open_files`, then `fill`": lambda: fill(open_files(folder)[field.name]),
        }
        table(
            "Reading {:,} files of {} x {} cells, and filling the field".format(*SHAPE),
            ["Step", "Seconds"],
            [
                ("Read with `xr.open_mfdataset(...).load()`", by_xarray),
                ("Read the values alone with netCDF4", by_netcdf4),
                ("Fill in memory", in_memory),
            ],
        )
        seconds = {name: timed(run, 1)[0] for name, run in runs.items()}
        table(
            "From files to a filled field",
            ["Route", "Seconds", "Over xarray's read + fill", "Over netCDF4's read + fill"],
            [
                (name, own, own / (by_xarray + in_memory), own / (by_netcdf4 + in_memory))
                for name, own in seconds.items()
            ],
        )
