"""Every method, member and interface on awkward shapes, and how cost grows with size."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, peak_bytes, table, timed

LARGEST_PAIRWISE = 11_000


def noisy(*shape):
    """A complete field, and where it is observed."""
    field = cloudy_field(*shape, seed=7)
    noise = 0.1 * np.random.default_rng(0).standard_normal(shape, dtype="f4")
    return (field["truth"] + noise).astype("f4").rename("sst"), field["observed"].notnull()


def shapes():
    yield "tiny", *noisy(12, 4, 5)
    yield "long and thin", *noisy(20_000, 20, 25)
    full, seen = noisy(10, 500, 500)
    axes = {"lat": np.linspace(-40, 40, 2000), "lon": np.linspace(0, 80, 2000)}
    wide = {dim: np.arange(2000) % 500 for dim in axes}
    yield "short and wide", *(a.isel(wide).assign_coords(axes) for a in (full, seen))
    full, seen = noisy(200, 100, 100)
    yield "95% missing", full, xeof.datasets.clouds(full, 0.05)
    yield "float64", full.astype(float), seen
    layers = [
        xr.concat([a[t : t + 50] for t in range(0, 200, 50)], "depth", join="override")
        for a in (full, seen)
    ]
    yield "4-D", *(a.transpose("time", ...) for a in layers)
    full, seen = noisy(200, 200, 200)
    yield "90% land", full.where((full["lat"] + full["lon"]) < 34.5), seen


def once(call):
    return timed(call, repeats=1)


def command(*words):
    script = "from xeof.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, *map(str, words), "--quiet"], check=True)


def on_dask(method, field):
    result = method(field.chunk(time=max(1, len(field) // 100)), 5)
    return result.filled.compute() if hasattr(result, "filled") else result


def measure(name, full, seen):
    """A row of the table of methods, and one of the table of members."""
    gappy = full.where(seen)
    times = [once(partial(xeof.pca, full, 5))[0], once(partial(xeof.dineof, gappy, 5))[0]]
    seconds, result = once(partial(xeof.fill, gappy, 5))
    small = int(full[0].count()) <= LARGEST_PAIRWISE
    times += [seconds, once(partial(xeof.lseof, gappy, 2))[0] if small else "-"]
    times += [once(partial(xeof.rseof, gappy, 2))[0] if small else "-"]
    times += [once(partial(on_dask, *job))[0] for job in ((xeof.pca, full), (xeof.dineof, gappy))]
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "in.nc")
        gappy.to_netcdf(source)
        times.append(once(partial(command, "fill", source, Path(folder, "out.nc"), "-n", 5))[0])
        members = [
            lambda: result.error,
            result.reconstruct,
            partial(result.project, gappy),
            result.rotate,
            result.propagate,
            partial(result.sample, 1),
            result.outliers,
            partial(result.apply, gappy[:1]),
            partial(result.to_netcdf, Path(folder, "fit.nc")),
        ]
        member_times = [once(member)[0] for member in members]
    return [name, " x ".join(map(str, full.shape)), *times], [name, *member_times]


def growth_rows():
    methods = {"`dineof(20)`": partial(xeof.dineof, n=20), "`fill()`": xeof.fill}
    for what, *sizes in (
        ("cells", (100, 100, 100), (100, 316, 317)),
        ("time steps", (100, 100, 100), (1000, 100, 100)),
    ):
        fields = [cloudy_field(*size)["observed"] for size in sizes]
        for name, method in methods.items():
            calls = [partial(method, field) for field in fields]
            seconds, memory = [timed(c, 2)[0] for c in calls], [peak_bytes(c) for c in calls]
            yield name, what, seconds[1] / seconds[0], memory[1] / memory[0]


def import_rows():
    for name in ("xarray", "xeof"):
        run = partial(subprocess.run, [sys.executable, "-c", f"import {name}"], check=True)
        yield f"`import {name}`", timed(run)[0]


def main():
    xeof.fill(xeof.datasets.beckers_rixen()["observed"])  # Loads SciPy.
    members = []

    def method_rows():
        for shape in shapes():
            methods, own = measure(*shape)
            members.append(own)
            yield methods

    header = ["Field", "Shape", "`pca`", "`dineof`", "`fill`", "`lseof`", "`rseof`"]
    header += ["`pca`, dask", "`dineof`, dask", "`xeof fill`"]
    table("Methods, in seconds", header, method_rows())
    names = "error reconstruct project rotate propagate sample outliers apply to_netcdf"
    table("Members, in seconds", ["Field", *(f"`{n}`" for n in names.split())], members)
    table("Ten times the data", ["Call", "Of", "Times the time", "Times the memory"], growth_rows())
    table("Start-up", ["Statement", "Seconds"], import_rows())
