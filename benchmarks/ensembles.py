"""What the correlation of errors gives: the look of an ensemble, and the means of large grids."""

import numpy as np

import xeof
from benchmarks import gap_cases
from benchmarks.common import cloudy_field, rmse, table
from benchmarks.gaps import misses, score
from benchmarks.peers import HOLDOUT
from benchmarks.synthetic import clouds, smooth_noise

FILLERS = (xeof.dineof, xeof.fill)
MEMBERS = 8


def looks(filler, observed, truth):
    """The step inside gaps and across their edges, and the spread, each over what it should be."""
    result, x = filler(observed), observed.dims[-1]
    members, gaps = result.sample(MEMBERS), result.was_filled
    drawn, real = members.diff(x), truth.diff(x)
    hidden = gaps.rolling({x: 2}).sum().isel({x: slice(1, None)}).where(real.notnull())
    inside, across = (
        rmse(drawn.where(hidden == count), 0) / rmse(real.where(hidden == count), 0)
        for count in (2, 1)
    )
    known = gaps & truth.notnull()
    spread = rmse(members.std("member", ddof=1).where(known), 0) * (1 + 1 / MEMBERS) ** 0.5
    return inside, across, spread / rmse(members.mean("member").where(known), truth)


def look_rows():
    for name in HOLDOUT:
        case = gap_cases.field(name)
        yield name, *(value for filler in FILLERS for value in looks(filler, *case))


def large_fields():
    rng, shape = np.random.default_rng(0), (60, 250, 250)
    waves = cloudy_field(*shape)
    noisy = waves["observed"].fillna(waves["truth"] + 0.1 * rng.standard_normal(shape))
    yield "The field of `speed`", waves["observed"], noisy
    for name, widths in (
        ("Eddies of 3 cells", (3,)),
        ("Eddies of 10 cells", (10,)),
        ("Eddies of 2, 8 and 30 cells", (2, 8, 30)),
    ):
        values = sum(smooth_noise(rng, shape, (1, width, width)) for width in widths)
        truth = noisy.copy(data=values + 0.1 * rng.standard_normal(shape))
        yield name, truth.where(~clouds(rng, *shape, 0.5)), truth


def mean_rows():
    for name, observed, truth in large_fields():
        row = [name]
        for result in (filler(observed) for filler in FILLERS):
            band = result.propagate()
            real = truth.astype(float).weighted(result.weights.fillna(0)).mean(truth.dims[1:])
            row += score(*misses(band["value"], band["error"], real, band["error"] > 0))[:2]
        yield row


def main():
    def columns(*names):
        return [f"`{filler.__name__}`: {name}" for filler in FILLERS for name in names]

    table("Ensembles", ["Record", *columns("step inside", "at edges", "spread")], look_rows())
    table("Means of 60 x 250 x 250", ["Field", *columns("covered", "width")], mean_rows())
