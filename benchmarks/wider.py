"""`fill` on nine real records of other kinds, four of them with published scores."""

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import shared, table, timed

PUBLISHED = {
    "heaton_lst": "SPDE, 1.53",
    "stfit_landsat": "STFIT, 78.1",
    "gerber_ndvi": "Gapfill, 0.060",
    "aqi36": "PriSTI, 9.03",
    **dict.fromkeys(
        ["knmi_rain", "europe_slp", "agulhas_current", "argentina_lst", "alps_soil_moisture"], ""
    ),
}
EVERY_CELL = ("heaton_lst", "gerber_ndvi")
"""Some of their withheld values lie in cells that are never observed."""


def trials(case):
    """The observations of each fit, and the values that it is scored on."""
    if "masks" not in case:
        yield case["observed"], case["withheld"]
        return
    truth, masks, targets = case["observed"].fillna(case["withheld"]), case["masks"], case["target"]
    for turn in range(len(masks)):
        hidden = np.zeros(truth.shape, bool)
        hidden[targets.values] = masks.values[(np.arange(len(targets)) + turn) % len(masks)] > 0
        yield truth.where(~hidden), truth.where(hidden)


def row(name):
    case, scores, inside, seconds = xr.load_dataset(shared("wider", f"{name}.nc")), [], [], []
    for observed, withheld in trials(case):
        taken, result = timed(lambda o=observed: xeof.fill(o, domain=name in EVERY_CELL), 1)
        miss = abs(result.filled - withheld)
        if "masks" in case:
            scores += list((miss[case["target"].values] ** 2).mean(["y", "x"]).values ** 0.5)
        else:
            scores.append(float(miss.mean() if name == "aqi36" else (miss**2).mean() ** 0.5))
        inside.append([int((miss <= 1.96 * result.error).sum()), int(miss.count())])
        seconds.append(taken)
    stages = result.fit.pipeline.stages[0] if hasattr(result.fit, "pipeline") else []
    kept = ", ".join(f"{stage.kind} {stage.gain:.0%}" for stage in stages if stage.is_kept)
    shape, covered = " x ".join(map(str, observed.shape)), np.divide(*np.sum(inside, axis=0))
    return name, shape, PUBLISHED[name], f"{np.mean(scores):.4g}", covered, np.mean(seconds), kept


def main():
    header = ["Record", "Shape", "Best published", "`fill`", "Covered", "Seconds", "Stages kept"]
    table("Records of other kinds", header, map(row, PUBLISHED))
