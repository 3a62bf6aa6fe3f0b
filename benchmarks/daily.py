"""One day of a service with two sensors, beside starting Python and reading the same files."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, table

SHAPE, FITTED = (92, 256, 256), ("2024-03-01", "2024-03-20")
DAY, FIRST = "2024-03-31", "2024-01-01"
NAMES = ["sst", "sses_bias", "sses_standard_deviation", "quality_level"]
READING = "--var sst --every 1D --bias sses_bias --noise sses_standard_deviation -q --overwrite"
READ = f"""
import sys, netCDF4
for path in sys.argv[1:]:
    with netCDF4.Dataset(path) as file:
        [file[name][:] for name in {NAMES}]
"""


def write_archive(folder):
    truth = cloudy_field(*SHAPE)["truth"].assign_attrs(units="K")
    days = pd.date_range(FIRST, periods=len(truth))
    packed = {"dtype": "i2", "scale_factor": np.float32(0.01), "_FillValue": -32768, "zlib": True}
    for seed, (bias, noise) in enumerate([(0, 0.1), (0.4, 0.4)]):
        clear = ~xeof.datasets.clouds(truth, 0.5, seed=seed)
        error = np.random.default_rng(seed).normal(bias, noise, truth.shape).astype("f4")
        values = truth + error, 0 * truth, 0 * truth + noise, 0 * truth + 5
        record = xr.Dataset(dict(zip(NAMES, values, strict=True))).where(clear)
        record = record.assign_coords(time=days + pd.Timedelta(hours=2 + 11 * seed))
        encoding = dict.fromkeys(NAMES, packed) | {
            NAMES[-1]: {"dtype": "i1", "_FillValue": 0, "zlib": True}
        }
        for step, day in enumerate(days):
            image = record.isel(time=[step]).assign_attrs(platform=f"sensor {seed}")
            image.to_netcdf(folder / f"{day:%Y%m%d}-{seed}.nc", encoding=encoding)


def cpu_seconds(*arguments):
    def used():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    subprocess.run([sys.executable, *map(str, arguments)], check=True)
    return used() - before


def rows(scratch):
    archive, model = scratch / "in", scratch / "model.nc"
    fill = ["-m", "xeof", "fill", archive, scratch / "out.nc", *READING.split()]
    day = [*fill, "--model", model, "--period", DAY, DAY, "--pack"]
    yield "Start Python and import xeof", cpu_seconds("-c", "import xeof.cli")
    month = sorted(archive.glob("202403*"))
    yield "Read a month's files with netCDF4 alone", cpu_seconds("-c", READ, *month)
    fit = "--merge", "--period", *FITTED, "--save-model", model
    yield "Fit to 20 days", cpu_seconds(*fill, *fit)
    yield "One day, with no history", cpu_seconds(*day)
    yield "One day, with the archive as its history", cpu_seconds(*day, "--history", archive)


def main():
    with tempfile.TemporaryDirectory() as scratch:
        (archive := Path(scratch, "in")).mkdir()
        write_archive(archive)
        title = "Two sensors, each with {} daily files of {} x {} cells".format(*SHAPE)
        table(title, ["Run", "CPU seconds"], rows(Path(scratch)))
