"""`dineof`, `fill` and `pca` beside their peers. pyDINEOF takes most of the ten minutes."""

import warnings
from functools import partial

import numpy as np

import xeof
from benchmarks.common import cloudy_field, holdout_cases, peak_bytes, rmse, table, timed
from benchmarks.peers import pydineof

FIELDS = ((365, 200, 200, 0), (120, 250, 160, 2), (500, 60, 80, 3))
COMPLETE = ((500, 150, 200), (100, 400, 500), (4000, 30, 40))


def by_dineof(observed, n=None):
    return xeof.dineof(observed, n).filled


def by_fill(observed):
    result = xeof.fill(observed)
    return result.filled, result.error


def filling_rows():
    for *shape, seed in FIELDS:
        field = cloudy_field(*shape, seed)
        observed, truth = field["observed"], field["truth"].where(field["observed"].isnull())
        theirs, filled = timed(partial(pydineof, observed, 20), repeats=1)
        their_error = rmse(filled, truth)
        for name, call in (
            ("`dineof(20)`", lambda o: [by_dineof(o, 20)]),
            ("`fill()`, `error`", by_fill),
        ):
            ours, (filled, *_) = timed(partial(call, observed))
            memory = peak_bytes(partial(call, observed)) / observed.nbytes
            size = f"{' x '.join(map(str, shape))}, seed {seed}"
            yield size, name, theirs, ours, theirs / ours, rmse(filled, truth) / their_error, memory


def record_rows():
    times = []
    for name, observed, _ in holdout_cases():
        theirs = timed(partial(pydineof, observed, 30), repeats=1)[0]
        times.append((theirs, timed(partial(by_dineof, observed))[0]))
        yield name, *times[-1], np.divide(*times[-1])
    total = np.sum(times, axis=0)
    yield "Total", *total, np.divide(*total)


def by_xeofs(field):
    from xeofs.single import EOF

    model = EOF(n_modes=10, use_coslat=True, random_state=0).fit(field, "time")
    return model.components().compute(), model.scores().compute()


def by_eofs(field):
    from eofs.xarray import Eof

    solver = Eof(field, weights=np.sqrt(np.cos(np.deg2rad(field["lat"].values)))[:, None])
    return solver.eofs(neofs=10).compute(), solver.pcs(npcs=10).compute()


def pca_rows():
    for shape in COMPLETE:
        field = cloudy_field(*shape)["truth"]
        field = field + 0.1 * np.random.default_rng(0).standard_normal(shape, dtype="f4")
        # These chunks suit the peers, whose SVD needs one dimension whole.
        lazy = field.chunk({"lat": shape[1] // 5} if shape[0] < field[0].size else {"time": 2000})
        for where, data in (("memory", field), ("dask", lazy)):
            with warnings.catch_warnings(action="ignore"):
                peers = [timed(partial(peer, data), 1)[0] for peer in (by_xeofs, by_eofs)]
            ours = timed(partial(xeof.pca, data, 10))[0]
            yield " x ".join(map(str, shape)), where, *peers, ours, min(peers) / ours


def main():
    header = ["Field", "Call", "pyDINEOF (s)", "xeof (s)", "Times faster", "RMSE ratio", "Memory"]
    table("Cloudy fields", header, filling_rows())
    header = ["Record", "pyDINEOF (s)", "`dineof()` (s)", "Times faster"]
    table("Real records", header, record_rows())
    header = ["Field", "In", "xeofs (s)", "eofs (s)", "`pca(10)` (s)", "Times faster"]
    table("Complete fields", header, pca_rows())
