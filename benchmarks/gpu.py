"""One GPU beside all the CPU cores of its machine. It needs CuPy."""

import os
from functools import partial

import numpy as np
from scipy.ndimage import gaussian_filter

import xeof
from benchmarks.common import cloudy_field, holdout_cases, rmse, table, timed
from xeof.engine.device import cupy

SHAPES = ((365, 1000, 1000), (200, 300, 400))


def blur(values, sigma, mode):
    """SciPy's `gaussian_filter`, which would take minutes, as products on the GPU."""
    values = cupy().asarray(values)
    for axis, width in enumerate(np.broadcast_to(sigma, values.ndim)):
        matrix = gaussian_filter(np.eye(values.shape[axis], dtype="f4"), (width, 0), mode=mode)
        values = np.moveaxis(np.tensordot(cupy().asarray(matrix), values, (1, axis)), 0, axis)
    return values.get()


def finished(call):
    """A GPU works on after the call has returned."""
    found = call()
    cupy().cuda.Device().synchronize()
    return found


def on_gpu(call, field):
    """With the transfer of the field."""
    return finished(lambda: call(field.copy(deep=False, data=cupy().asarray(field.values))))


def compared(field, call, member, repeats):
    """The times on the CPU and on the GPU, what the way back adds, and the largest difference."""

    def read(data):
        return (result := call(data)), getattr(result, member)

    read(field[:, :60, :60])
    gpu, (theirs, found) = timed(partial(on_gpu, read, field), repeats + 1)
    cpu, (ours, expected) = timed(partial(read, field), repeats)
    return figures(cpu, gpu, found, expected, field), ours, theirs


def figures(cpu, gpu, found, expected, field):
    back, found = timed(found.as_numpy, 1)
    difference = float(abs(found - expected).max() / field[::8].std())
    return cpu, gpu, cpu / gpu, cpu / (gpu + back), difference


def speed_rows(shapes=SHAPES):
    for seed, shape in enumerate(shapes):
        fields, size = cloudy_field(*shape, seed, blur), " x ".join(map(str, shape))
        field = fields["observed"]
        yield size, "`dineof(20)`", *compared(field, partial(xeof.dineof, n=20), "filled", 2)[0]
        row, ours, theirs = compared(field, xeof.fill, "filled", 1)
        yield size, "`fill()`", *row
        on_gpu(lambda part: xeof.fill(part).error, field[:40, :60, :60])
        gpu, found = timed(partial(finished, partial(getattr, theirs, "error")), 1)
        cpu, expected = timed(partial(getattr, ours, "error"), 1)
        yield size, "Then `error`", *figures(cpu, gpu, found, expected, field)
        del ours, theirs, found, expected
        yield (
            size,
            "`pca(10)`",
            *compared(fields["truth"], partial(xeof.pca, n=10), "patterns", 2)[0],
        )


def accuracy_row(name, observed, withheld):
    row = [name]
    for method in (xeof.dineof, xeof.fill):
        expected, found = method(observed).filled, on_gpu(method, observed).filled.as_numpy()
        row += [f"{rmse(found, withheld) / rmse(expected, withheld):.5f}"]
        row += [float(abs(found - expected).max() / observed.std())]
    return row


def main():
    card = cupy().cuda.runtime.getDeviceProperties(0)["name"].decode()
    difference = "Largest difference over the standard deviation"
    header = [
        "Field",
        "Call",
        "CPU (s)",
        "GPU (s)",
        "Times faster",
        "With the way back",
        difference,
    ]
    table(f"{card} beside {os.cpu_count()} cores", header, speed_rows())
    header = ["Record", "`dineof` RMSE over the CPU's", difference, "`fill`", difference]
    table("Real records", header, (accuracy_row(*case) for case in holdout_cases()))
