"""Inputs, timing and tables for all benchmarks."""

import os
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import xarray as xr

from benchmarks.peers import HOLDOUT
from benchmarks.synthetic import cloudy_field as cloudy_field


def shared(*parts):
    """The path of a real record. If it is absent, the run fails and says what to set."""
    folder = Path(os.environ.get("XEOF_TEST_DATA", Path(__file__).parents[2] / "shared"))
    path = folder.joinpath(*parts)
    if not path.exists():
        sys.exit(
            f"This benchmark needs a real record, and {path} does not exist. "
            f"Set XEOF_TEST_DATA to the folder that holds {Path(*parts)}."
        )
    return path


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
    paths = {name: shared("holdout", f"{name}.nc") for name in HOLDOUT}
    for name, path in paths.items():
        data = xr.load_dataset(path)
        yield name, data["observed"], data["withheld"]


def geometric_mean(values):
    return float(np.exp(np.log(values).mean()))
