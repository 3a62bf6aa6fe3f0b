"""`apply` with a history, beside a refit up to each day, plain `apply` and persistence."""

import time
from itertools import tee

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, shared, table

RECORDS = {
    "gulf_of_maine_sst": "holdout",
    "monterey_current": "holdout",
    "europe_slp": "wider",
    "ostia_sst": "holdout",
    "oahu_log_chl": "holdout",
    "knmi_rain": "wider",
    "argentina_lst": "wider",
    "aqi36": "wider",
}
LONGEST, WIDEST = 600, 56
"""Records are cut to their last times and their middle cells, to keep the refits short."""
REFITS, HISTORIES = 3, (10, 3, 1, 0)
DAYS = 8
"""Or twice as many, of a field of under 500 cells."""


def cases():
    """The name, the method, the observations and all known values of each."""
    field = cloudy_field(100, WIDEST, WIDEST, seed=3)
    noise = 0.1 * np.random.default_rng(0).standard_normal(field["truth"].shape)
    for method in (xeof.fill, xeof.dineof):
        yield f"synthetic, `{method.__name__}`", method, field["observed"], field["truth"] + noise
    for name, folder in RECORDS.items():
        case = xr.load_dataset(shared(folder, f"{name}.nc"))
        dim, *space = case["observed"].dims
        starts = {d: max(0, (case.sizes[d] - WIDEST) // 2) for d in space}
        case = case.isel({d: slice(s, s + WIDEST) for d, s in starts.items()})
        # The hidden values of aqi36 lie in every third month, and its record ends without them.
        end = np.flatnonzero(case["withheld"].notnull().any(space))[-1] + 1
        case = case.isel({dim: slice(max(0, end - LONGEST), end)})
        yield name, xeof.fill, case["observed"], case["observed"].fillna(case["withheld"])


def cpu_seconds(call, *arguments, **keywords):
    start = time.process_time()
    value = call(*arguments, **keywords)
    return time.process_time() - start, value


def spread(days, count):
    return days[np.unique(np.linspace(0, len(days) - 1, count).round().astype(int))]


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def measured(name, method, observed, truth):
    """A row of each table. The model is fitted to all but the last third, or 100 steps."""
    first = len(observed) - min(len(observed) // 3, 100)
    model, hidden = method(observed[:first]), truth.where(observed.isnull())
    model.apply(observed[first], history=observed)
    counts = hidden.notnull().values.reshape(len(hidden), -1).sum(axis=1)[first:]
    days = spread(
        first + np.flatnonzero(counts > 0.1 * counts.max()), DAYS * (1 + (truth[0].size < 500))
    )

    def applied(day, length, empty=False):
        return model.apply(observed[day].where(not empty), history=observed[:day][day - length :])

    def covered(results, known):
        sizes = [abs(own["filled"] - known[day]) / own["error"] for day, own in results.items()]
        return np.count_nonzero(np.less(sizes, 1.96)) / np.count_nonzero(np.isfinite(sizes))

    errors, seconds = [], []
    for day in spread(days, REFITS + 1)[1:]:
        slow, refit = cpu_seconds(method, observed[: day + 1])
        quick, own = cpu_seconds(applied, day, 10)
        fills = refit.filled[-1], own["filled"], model.apply(observed[day])["filled"]
        errors.append([(filled - hidden[day]).where(fills[1].notnull()) for filled in fills])
        seconds.append((slow, quick))
    refit, helped, alone = map(rms, zip(*errors, strict=True))
    cloudy, empty = (
        [{day: applied(day, min(length, day), blank) for day in days} for length in HISTORIES]
        for blank in (False, True)
    )
    forecast = rms([own["filled"] - truth[day] for day, own in empty[0].items()])
    repeated = rms(
        [applied(day - 1, min(10, day - 1))["filled"].values - truth[day] for day in days]
    )
    slow, quick = np.mean(seconds, axis=0)
    shape = " x ".join(map(str, observed.shape))
    return (
        (name, shape, refit, helped / refit, alone / refit, quick / slow, forecast / repeated),
        (name, *(covered(own, hidden) for own in cloudy), *(covered(own, truth) for own in empty)),
    )


def main():
    accuracy, bands = tee(measured(*case) for case in cases())
    header = ["Record", "Shape", "Refit's RMSE", "With history", "Without", "Time", "Empty image"]
    table("New images", header, (row for row, _ in accuracy))
    header = [f"{kind}, {length}" for kind in ("Cloudy", "Empty") for length in HISTORIES]
    table("Covered, by the days of history", ["Record", *header], (row for _, row in bands))
