"""LSEOF, RSEOF and `compare`: the published errors, speed beside NumPy and SciPy, and memory."""

import time
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.sparse.linalg import eigsh

import xeof
from benchmarks.common import cloudy_field, peak_bytes, table, timed

MODES = 10
BECKERS_RIXEN = Path(__file__).parents[1] / "tests" / "data" / "beckers_rixen.nc"


def plain(observed, recursive, keep_counts):
    """The vectors from a float64 covariance and `eigsh`, in place where NumPy allows."""
    values = observed.values.reshape(len(observed), -1).astype(np.float64)
    seen = np.isfinite(values).astype(np.float64)
    anomalies = np.nan_to_num(values - np.nanmean(values, axis=0))
    covariance, counts = np.empty((2, values.shape[1], values.shape[1]))
    found = []
    for _ in range(MODES if recursive else 1):
        if not (found and keep_counts):
            np.maximum(np.matmul(seen.T, seen, out=counts), 1, out=counts)
        np.matmul(anomalies.T, anomalies, out=covariance)
        covariance /= counts
        vectors = eigsh(covariance, 1 if recursive else MODES, which="LA")[1][:, ::-1]
        first = vectors[:, 0]
        anomalies -= seen * np.outer(anomalies @ first / np.maximum(seen @ first**2, 1e-12), first)
        found.append(vectors)
    return np.hstack(found)


def errors():
    field = xr.load_dataset(BECKERS_RIXEN)
    rmse = xeof.compare(field["observed"], field["truth"])["rmse"]
    for name in rmse["algorithm"].values:
        own = rmse.sel(algorithm=name).values
        theirs = field["lseof_eigen_rmse" if name == "lseof" else f"{name}_rmse"].values
        best = (f"{curve.min():.3f} ({curve.argmin() + 1})" for curve in (own, theirs))
        yield name, *best, f"{own[-1]:.3f}", f"{theirs[-1]:.3f}"


def speeds():
    observed = cloudy_field(365, 100, 100)["observed"]
    baselines = {
        xeof.lseof: {"covariance and eigsh": False},
        xeof.rseof: {"the same for each mode": False, "the same, keeping the counts": True},
    }
    for method, own in baselines.items():
        recursive = method is xeof.rseof
        repeats = 1 if recursive else 3
        ours, result = timed(partial(method, observed, MODES, weights=None), repeats)
        on_dask, _ = timed(partial(method, observed.chunk(time=30), MODES, weights=None), repeats)
        vectors = result.vectors.values.reshape(MODES, -1).T
        for name, keep_counts in own.items():
            theirs, expected = timed(partial(plain, observed, recursive, keep_counts), repeats)
            apart = np.linalg.norm(
                vectors - expected * np.sign((vectors * expected).sum(0)), axis=0
            )
            yield method.__name__, ours, on_dask, name, theirs, theirs / ours, f"{apart.max():.0e}"


def large():
    observed = cloudy_field(365, 250, 200)["observed"]
    start = time.perf_counter()
    peak = peak_bytes(lambda: xeof.lseof(observed, MODES))
    yield (
        "365 x 250 x 200",
        time.perf_counter() - start,
        peak / 1e9,
        observed[0].size ** 2 * 8 / 1e9,
    )


def main():
    header = ["Method", "Best (modes)", "sinkr's best", "All 50 modes", "sinkr's, all 50"]
    table("RMSE on the Beckers-Rixen field", header, errors())
    header = ["Method", "xeof (s)", "On dask (s)", "Baseline", "Baseline (s)"]
    header += ["Times faster", "Vectors differ by"]
    table("Ten modes of 365 x 100 x 100, half cloudy", header, speeds())
    header = ["Field", "Seconds", "Peak memory, GB", "The whole float64 matrix, GB"]
    table("Ten LSEOF modes of a large field", header, large())
