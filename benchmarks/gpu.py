"""One GPU beside all the CPU cores of its machine. It needs CuPy."""

import os
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

import xeof
from benchmarks.common import cloudy_field, holdout_cases, rmse, table, timed
from xeof.engine.device import cupy

SHAPES = ((365, 1000, 1000), (120, 700, 1500), (365, 200, 200))
CALLS = {
    "`pca(10)`": lambda field: xeof.pca(field, 10).patterns,
    "`dineof(20)`": lambda field: xeof.dineof(field, 20).filled,
    "`fill()`": lambda field: xeof.fill(field).filled,
    "`fill()`, `error`": lambda field: xeof.fill(field).error,
}


def blur(values, sigma, mode):
    """SciPy's `gaussian_filter`, which would take minutes, as products on the GPU."""
    values = cupy().asarray(values)
    for axis, width in enumerate(np.broadcast_to(sigma, values.ndim)):
        matrix = gaussian_filter(np.eye(values.shape[axis], dtype="f4"), (width, 0), mode=mode)
        values = np.moveaxis(np.tensordot(cupy().asarray(matrix), values, (1, axis)), 0, axis)
    return values.get()


def on_gpu(call, field):
    """With the transfer of the field, and until the GPU has finished."""
    found = call(field.copy(deep=False, data=cupy().asarray(field.values)))
    cupy().cuda.Device().synchronize()
    return found


def largest_difference(found, expected, field):
    return float(abs(found.as_numpy() - expected).max() / field[::8].std())


def speed_rows(shapes=SHAPES):
    for seed, shape in enumerate(shapes):
        fields = cloudy_field(*shape, seed, blur)
        for name, call in CALLS.items():
            field = fields["truth" if "pca" in name else "observed"]
            call(field[:, :100, :100])
            cpu, expected = timed(partial(call, field), 2)
            gpu, found = timed(partial(on_gpu, call, field))
            back = timed(found.as_numpy)[0]
            difference = largest_difference(found, expected, field)
            size = " x ".join(map(str, shape))
            yield size, name, cpu, gpu, cpu / gpu, cpu / (gpu + back), difference


def accuracy_rows():
    for name, observed, withheld in holdout_cases():
        row = []
        for method in (xeof.dineof, xeof.fill):
            expected, found = method(observed).filled, on_gpu(method, observed).filled.as_numpy()
            row += [f"{rmse(found, withheld) / rmse(expected, withheld):.5f}"]
            row += [float(abs(found - expected).max() / observed.std())]
        yield name, *row


def main():
    card = cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    difference = "Largest difference over the standard deviation"
    header = ["Field", "Call", "CPU (s)", "GPU (s)", "Times faster", "With the way back", difference]
    table(f"{card} beside {os.cpu_count()} cores", header, speed_rows())
    header = ["Record", "`dineof` RMSE over the CPU's", difference, "`fill`", difference]
    table("Real records", header, accuracy_rows())
