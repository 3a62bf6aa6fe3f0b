"""Projection and rotation on a real record of pressure: tables of docs/analysis.md."""

import numpy as np
import xarray as xr

import xeof
from benchmarks.analysis import beside_xeofs, complete_variances
from benchmarks.common import holdout_cases, rmse, shared, table
from tests.support.noise import thinned

COMPLETE = ("ostia_sst", "uk_t2m")


def projection(slp):
    result = slp.eof.pca(10, anomaly="month")
    root = np.sqrt(result.weights)
    design = (result.patterns * root).values.reshape(result.n, -1).T
    for name, gappy in (
        ("50% at random", thinned(slp)),
        ("50% under clouds", slp.where(~xeof.datasets.clouds(slp, 0.5))),
        ("90% under clouds", slp.where(~xeof.datasets.clouds(slp, 0.9))),
    ):
        pcs = result.project(gappy).values
        kept = np.isfinite(pcs[:, 0])
        pcs, truth = pcs[kept], result.pcs.values[kept]
        rows = ((gappy - result.mean) * root).values.reshape(len(kept), -1)[kept]
        plain = [np.linalg.lstsq(design[row == row], row[row == row])[0] for row in rows]
        zeros = np.linalg.lstsq(design, np.nan_to_num(rows).T)[0].T
        slope = np.polyfit(truth[:, 0], pcs[:, 0], 1)[0]
        yield name, f"{slope:.3f}", *(rmse(np.array(found), truth) for found in (pcs, plain, zeros))


def main():
    records = {name: seen.fillna(held) for name, seen, held in holdout_cases() if name in COMPLETE}
    ostia, uk = records["ostia_sst"][:, ::2, ::2], records["uk_t2m"][::3]
    complete_variances(
        ("`ostia_sst`", ostia, {}),
        ('`ostia_sst`, `anomaly="month"`', ostia, {"anomaly": "month"}),
        ("`uk_t2m`", uk, {}),
        ("`uk_t2m`, detrended and standardized", uk, {"detrend": True, "standardize": True}),
    )
    slp = xr.load_dataset(shared("reference", "hadslp.nc"))["slp"]
    table(
        "Ten PCs of HadSLP2 anomalies from part of the cells",
        ["missing", "slope of PC 1", "RMSE", "plain pseudoinverse", "zero-filling"],
        projection(slp),
    )
    beside_xeofs(slp)
