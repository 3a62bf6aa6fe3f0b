"""Whether the error bars hold for every kind of gap, on every field, for both fillers."""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

import xeof
from benchmarks import gap_cases
from benchmarks.common import geometric_mean, table


class Score(NamedTuple):
    covered: float
    width: float
    """The RMS of the predicted errors, over that of the real ones."""
    crps: float
    """Over the least that one width for all values could score, picked with hindsight."""
    rmse: float


def crps(miss, error):
    """The mean continuous ranked probability score of normal distributions."""
    z = miss / error
    return np.mean(error * (z * (2 * norm.cdf(z) - 1) + 2 * norm.pdf(z) - np.pi**-0.5))


def score(miss, error):
    rmse, error = np.sqrt(np.mean(miss**2)), np.maximum(error, 1e-12)
    some = slice(None, None, 1 + len(miss) // 20_000)
    flat = min(crps(miss[some], rmse * share) for share in np.geomspace(0.05, 1.5, 24))
    width = np.sqrt(np.mean(error**2)) / rmse
    return Score(
        np.mean(abs(miss) <= 1.96 * error), width, crps(miss[some], error[some]) / flat, rmse
    )


def misses(filled, error, truth, where):
    miss = (filled - truth).where(where).transpose(*truth.dims).values
    return miss[miss == miss].astype(float), error.transpose(*truth.dims).values[miss == miss]


def under_clouds(filler, observed, truth, complete):
    result = filler(observed)
    yield "Clouds", misses(result.filled, result.error, truth, result.was_filled)
    if not complete:
        return
    y, x = (gap_cases.place(truth, axis) for axis in (-2, -1))
    boxes = [
        (np.floor(y * count) == row) & (np.floor(x * count) == column)
        for count in (1, 2, 3)
        for row, column in np.ndindex(count, count)
    ]
    step = (truth["time"][-1] - truth["time"][0]).values / 12 / np.timedelta64(1, "m")
    kinds = {"Means of boxes": (boxes, None), "Means of periods": (boxes, f"{step:.0f}min")}
    if truth.ndim > 3:
        spots = np.random.default_rng(0).random((12, 2))
        columns = [(abs(y - a) < 0.05) & (abs(x - b) < 0.05) for a, b in spots]
        kinds["Means of columns"] = columns, None
    for kind, (regions, freq) in kinds.items():
        found = []
        for region in (own for own in regions if (result.weights * own).sum() > 0):
            band = result.propagate(region, freq)
            real = truth.astype(float).weighted((result.weights * region).fillna(0))
            real = real.mean(truth.dims[1:])
            real = real.resample(time=freq).mean() if freq else real
            found.append(misses(band["value"], band["error"], real, band["error"] > 0))
        yield kind, np.concatenate(found, axis=1)


def under_gaps(filler, observed, truth, gaps):
    if masks := gaps(observed):
        result = filler(observed.where(~reduce(np.logical_or, masks.values())))
        filled, error, flags = result.filled, result.error, result.was_filled
        for kind, mask in masks.items():
            yield kind, misses(filled, error, truth, mask & flags)


def applied(filler, observed, truth):
    later = len(observed) * 3 // 4
    model, new = filler(observed[:later]), observed[later:]
    half = gap_cases.place(observed, -1) < 0.5
    for kind, given, where in (
        ("`apply`", new, True),
        ("`apply`, half hidden", new.where(~half), half),
    ):
        out = model.apply(given)
        yield kind, misses(out["filled"], out["error"], truth[later:], out["was_filled"] & where)


def scores(filler, name):
    """The score of each kind of gap that the field can have."""
    observed, truth = gap_cases.field(name)
    runs = [under_clouds(filler, observed, truth, gap_cases.is_complete(name))]
    runs += [under_gaps(filler, observed, truth, gaps) for gaps in gap_cases.GAPS]
    for run in (*runs, applied(filler, observed, truth)):
        yield from ((kind, score(*found)) for kind, found in run if len(found[0]) >= 30)


def summary(by_field):
    covered = {name: own.covered for name, own in by_field.items()}
    least = min(covered, key=covered.get)
    _, widths, skills, _ = np.transpose(list(by_field.values()))
    mean = float(np.mean(list(covered.values())))
    worst = f"{covered[least]:.3f} ({least})"
    return len(by_field), mean, worst, geometric_mean(widths), geometric_mean(skills)


def main():
    for filler in (xeof.dineof, xeof.fill):
        found = defaultdict(dict)
        for name in gap_cases.NAMES:
            for kind, own in scores(filler, name):
                found[kind][name] = own
        header = ["Gap", "Fields", "Covered", "Least covered", "Width", "CRPS"]
        table(filler.__name__, header, ((kind, *summary(own)) for kind, own in found.items()))
