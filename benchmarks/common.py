"""Inputs, timing and tables for all benchmarks."""

import os
import runpy
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.peers import HOLDOUT


def shared(*parts):
    """A path in the folder of real records. Exits, saying why, where that is absent."""
    folder = Path(os.environ.get("XEOF_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not folder.is_dir():
        print(f"Skipped: no real records at {folder}. Set XEOF_TEST_DATA to their folder.")
        sys.exit(0)
    return folder.joinpath(*parts)


def cloudy_field(times, ny, nx, seed=0):
    """A Dataset of `observed`, half hidden under clouds, and the noise-free `truth`."""
    return runpy.run_path(shared("tools", "cloudy_field.py"))["cloudy_field"](times, ny, nx, seed)


def timed(call, repeats=3):
    """The shortest of several runs in seconds, and what the last one returned."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        value = call()
        seconds.append(time.perf_counter() - start)
    return min(seconds), value


def peak_bytes(call):
    """The most memory that a call holds at once, as traced by Python and NumPy."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def rmse(estimate, truth):
    return float(np.sqrt(((estimate - truth) ** 2).mean()))


def table(title, header, rows):
    """Print a Markdown table, a row at a time as `rows` yields them."""
    print(f"\n### {title}\n\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)


def holdout_cases():
    """The name, the observations and the withheld values of each real record."""
    for name in HOLDOUT:
        data = xr.load_dataset(shared("holdout", f"{name}.nc"))
        yield name, data["observed"], data["withheld"]


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
