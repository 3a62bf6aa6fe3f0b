"""File to file under a cap on memory, on Linux.

Each run is told of the cap by `ulimit -m` alone, and is killed if its resident memory passes it.
`python -m benchmarks.out_of_core full` runs on more than 2^31 values, and needs 60 GB of disk.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.common import rmse, table

QUICK = (365, 160, 160), 0.1, 1.0, "100 MB"
FULL = (3653, 768, 768), 0.0, 3.0, ""
"""A shape, the size of the eddies, a cap in GB, and `xeof.memory` if it is set.

Eddies make `fill` krige at length, which on the full field would take two cores an hour.
"""
MODES, NOISE = 12, 0.2

DINEOF = """
import xarray as xr, xeof
xr.open_dataset("sst.nc")["sst"].eof.dineof().filled.to_netcdf("dineof.nc")
"""
PCA = """
import xarray as xr, xeof
xr.open_zarr("fill.zarr")["sst"].eof.pca(10, weights=None).to_netcdf("pca.nc")
"""


class Ocean:
    """Twelve smooth modes, small eddies and noise, half under clouds. An image is cheap to make."""

    def __init__(self, shape, eddies=0.0):
        rng, (times, ny, nx) = np.random.default_rng(0), shape

        def smooth(shape, sigma):
            values = gaussian_filter(rng.standard_normal(shape, "f4"), sigma, mode="wrap")
            return (values - values.mean()) / values.std()

        self.shape = shape
        self.series = np.stack([smooth(times, 8) / (1 + k) for k in range(MODES)], axis=1)
        self.maps = np.stack([smooth((ny, nx), 20).ravel() for _ in range(MODES)])
        self.depth = smooth((2 * ny, 2 * nx), 15)
        self.eddies = eddies * smooth((2 * ny, 2 * nx), 4)
        self.shifts = rng.integers(0, (ny, nx), (times, 2))

    def window(self, values, day):
        (y, x), (_, ny, nx) = self.shifts[day], self.shape
        return values[y : y + ny, x : x + nx]

    def truth(self, day):
        modes = (self.series[day] @ self.maps).reshape(self.shape[1:])
        return 15 + modes + self.window(self.eddies, day - 1)

    def observed(self, day):
        noise = NOISE * np.random.default_rng(day).standard_normal(self.shape[1:], "f4")
        return np.where(self.window(self.depth, day) > 0, np.nan, self.truth(day) + noise)

    def write(self, path):
        times, ny, nx = self.shape
        coords = {
            "time": xr.date_range("2010-01-01", periods=times),
            "lat": ("lat", np.linspace(30, 40, ny), {"units": "degrees_north"}),
            "lon": ("lon", np.linspace(0, 10, nx), {"units": "degrees_east"}),
        }
        xr.Dataset(coords=coords).to_netcdf(path)
        with netCDF4.Dataset(path, "a") as file:
            variable = file.createVariable(
                "sst", "f4", list(coords), fill_value=np.nan, chunksizes=(1, ny, nx)
            )
            for day in range(times):
                variable[day] = self.observed(day)


def capped(arguments, folder, cap, memory):
    """Run Python in `folder`. Returns wall and CPU seconds, and peak memory and scratch in GB."""
    scratch, root = folder / "scratch", Path(__file__).parents[1]
    scratch.mkdir(exist_ok=True)
    settings = {"DASK_TEMPORARY_DIRECTORY": str(scratch), "DASK_XEOF__MEMORY": memory}
    start, most = time.perf_counter(), 0
    child = subprocess.Popen(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | settings | {"PYTHONPATH": str(root)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_RSS, (int(cap * 1e9),) * 2),
    )
    peak, used = 0, os.times()
    while child.poll() is None:
        try:
            most = max(most, sum(path.stat().st_size for path in scratch.iterdir()))
            status = Path(f"/proc/{child.pid}/status").read_text()
            peak = int(status.split("VmHWM:")[1].split()[0]) * 1024
        except OSError, IndexError:  # A file, or the child, has just gone.
            pass
        if peak > cap * 1e9:
            child.kill()
        time.sleep(0.1)
    assert child.returncode == 0, f"{arguments} failed at {peak / 1e9:.2f} GB"
    assert not list(scratch.iterdir()), "scratch files were left behind"
    cpu = sum(os.times()[2:4]) - sum(used[2:4])
    return round(time.perf_counter() - start), round(cpu), peak / 1e9, most / 1e9


def checked(ocean, path):
    """How the gaps of 40 images, the last among them, were filled."""
    days = np.linspace(0, ocean.shape[0] - 1, 40).astype(int)
    observed, truth = (np.stack(list(map(f, days))) for f in (ocean.observed, ocean.truth))
    gaps = np.isnan(observed)
    with xr.open_dataset(path) as output:
        found = output.isel(time=days).load()
    filled = found["sst"].values
    assert np.allclose(filled[~gaps], observed[~gaps], rtol=0, atol=1e-5)
    text = f"RMSE {rmse(filled[gaps], truth[gaps]):.4f} in the gaps"
    if "sst_error" in found:
        text += f", mean `error` {found['sst_error'].values[gaps].mean():.3f}"
    return text


def eigen_residual(source, result):
    """How far the modes are from eigenpairs of the covariance C, by plain dask."""
    modes, field = xr.load_dataset(result), xr.open_zarr(source)["sst"].data
    anomalies = field.reshape(len(field), -1) - modes["mean"].values.ravel().astype("f8")
    vectors, variance = modes["vectors"].values.reshape(10, -1).T, modes["variance"].values
    images = (anomalies.T @ (anomalies @ vectors).compute()).compute() / (len(field) - 1)
    return (np.linalg.norm(images - vectors * variance, axis=0) / variance).max()


def rows(ocean, folder, *limits):
    cost = capped(["-c", DINEOF], folder, *limits)
    yield "`dineof()`, NetCDF to NetCDF", *cost, checked(ocean, folder / "dineof.nc")
    (folder / "dineof.nc").unlink()
    cost = capped(["-m", "xeof", "fill", "sst.nc", "fill.zarr", "--quiet"], folder, *limits)
    yield "`xeof fill`, NetCDF to Zarr", *cost, checked(ocean, folder / "fill.zarr")
    cost = capped(["-c", PCA], folder, *limits)
    error = eigen_residual(folder / "fill.zarr", folder / "pca.nc")
    yield "`pca(10)` of that, Zarr to NetCDF", *cost, f"Cv - λv is at most {error:.0e} λ"


def main(size=QUICK):
    shape, eddies, cap, memory = size
    title = f"{' x '.join(map(str, shape))} ({4e-9 * np.prod(shape):.2f} GB) under {cap:g} GB"
    title += ", with eddies" * bool(eddies)
    header = ["Run", "Seconds", "CPU seconds", "Peak GB", "Scratch GB", "Answer"]
    with tempfile.TemporaryDirectory() as folder:
        ocean = Ocean(shape, eddies)
        ocean.write(Path(folder) / "sst.nc")
        table(title, header, rows(ocean, Path(folder), cap, memory))


if __name__ == "__main__":
    main({"full": FULL, "quick": QUICK}[sys.argv[1]])
