"""Whether the error bars hold: at values, in missing images, in later periods and for means."""

import numpy as np

import xeof
from benchmarks.common import holdout_cases, table

COMPLETE = {"ostia_sst": "QS", "uk_t2m": "D"}


def pairs(estimate, error, truth):
    missed = np.abs((estimate - truth).values)
    known = np.isfinite(missed) & (error.values > 0)
    return missed[known], error.values[known]


def coverage(estimate, error, truth):
    missed, error = pairs(estimate, error, truth)
    return float(np.mean(missed < 1.96 * error))


def sharpness(estimate, error, truth):
    """The RMSE of the fifth with the largest predicted errors, over that of the smallest."""
    missed, error = pairs(estimate, error, truth)
    fifths = np.array_split(missed[np.argsort(error)] ** 2, 5)
    return float(np.sqrt(fifths[-1].mean() / fifths[0].mean()))


def hidden_images(observed, rows):
    gappy = observed.copy()
    gappy[rows] = np.nan
    result = xeof.fill(gappy)
    return coverage(result.filled[rows], result.error[rows], observed[rows])


def value_rows(results):
    found = []
    for name, observed, withheld in holdout_cases():
        size, plain = len(observed), xeof.dineof(observed)
        results[name] = result = xeof.fill(observed)
        later = size * 3 // 4
        new = xeof.fill(observed[:later]).apply(observed[later:])
        found.append(
            [
                coverage(plain.filled, plain.error, withheld),
                coverage(result.filled, result.error, withheld),
                sharpness(result.filled, result.error, withheld),
                hidden_images(observed, slice(2, None, 7)),
                hidden_images(observed, slice(size * 2 // 5, size * 3 // 5)),
                coverage(new["filled"], new["error"], withheld[later:]),
            ]
        )
        yield name, *found[-1]
    yield "Mean", *np.mean(found, axis=0)


def regions(field):
    """The whole field, its quarters and its ninths."""
    _, rows, columns = (field[dim].copy(data=np.arange(n)) / n for dim, n in field.sizes.items())
    for count in (1, 2, 3):
        for y, x in np.ndindex(count, count):
            yield (np.floor(rows * count) == y) & (np.floor(columns * count) == x)


def mean_rows(results):
    for name, observed, withheld in holdout_cases():
        if name not in COMPLETE:
            continue
        result, truth = results[name], observed.fillna(withheld).astype(float)
        for freq in (None, COMPLETE[name]):
            hits = []
            for region in regions(truth):
                band = result.propagate(region, freq)
                real = truth.weighted((result.weights * region).fillna(0)).mean(truth.dims[1:])
                real = real.resample(time=freq).mean() if freq else real
                missed, gappy = abs(band["value"] - real), band["error"] > 0
                hits.append(
                    [(missed < 1.96 * band[k])[gappy] for k in ("error", "independent_error")]
                )
            yield name, freq or "each step", *np.concatenate(hits, axis=1).mean(axis=1)


def main():
    results = {}
    header = ["Record", "`dineof`", "`fill`", "Top over bottom fifth", "Every 7th image hidden"]
    header += ["A run of a fifth hidden", "`apply` on the last quarter"]
    table("Share of withheld values within 1.96 errors", header, value_rows(results))
    header = ["Record", "Mean over", "`error`", "`independent_error`"]
    table("Share of regional means within 1.96 errors", header, mean_rows(results))
