"""The speed of `dineof` beside pyDINEOF's, on the seven real records."""

from functools import partial

import numpy as np

from benchmarks.common import holdout_cases, table, timed
from benchmarks.peers import pydineof
from benchmarks.speed import by_dineof


def record_rows():
    times = []
    for name, observed, _ in holdout_cases():
        theirs = timed(partial(pydineof, observed, 30), repeats=1)[0]
        times.append((theirs, timed(partial(by_dineof, observed))[0]))
        yield name, *times[-1], np.divide(*times[-1])
    total = np.sum(times, axis=0)
    yield "Total", *total, np.divide(*total)


def main():
    header = ["Record", "pyDINEOF (s)", "`dineof()` (s)", "Times faster"]
    table("Real records", header, record_rows())
