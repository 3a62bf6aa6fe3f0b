"""RMSE at the withheld values of seven real records, beside Fortran DINEOF's."""

import numpy as np

import xeof
from benchmarks.common import geometric_mean, holdout_cases, rmse, table
from benchmarks.peers import HOLDOUT


def rows():
    ratios = []
    for name, observed, withheld in holdout_cases():
        unfiltered, best, simple = HOLDOUT[name]
        fills = xeof.dineof(observed), xeof.fill(observed), xeof.dineof(observed, classic=True)
        errors = np.array([rmse(result.filled, withheld) for result in fills])
        ratios.append([simple, *errors / [best, best, unfiltered]])
        yield name, " x ".join(map(str, observed.shape)), str(best), *ratios[-1]
    yield "Geometric mean", "", "", *map(geometric_mean, np.transpose(ratios))
    yield "Median", "", "", *np.median(ratios, axis=0)


def main():
    header = ["Record", "Shape", "Fortran's best RMSE", "Best simple method", "`dineof()`"]
    header += ["`fill()`", "`classic=True` over unfiltered Fortran"]
    table("RMSE as a ratio to Fortran's best", header, rows())
