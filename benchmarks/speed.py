"""`dineof`, `fill` and `pca` beside their peers on synthetic fields. pyDINEOF takes minutes."""

import warnings
from functools import partial

import numpy as np

import xeof
from benchmarks.common import cloudy_field, peak_bytes, rmse, table, timed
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
    header = ["Field", "Call", "pyDINEOF (s)", "xeof (s)", "Times faster"]
    header += ["RMSE over pyDINEOF's", "Memory over field size"]
    table("Cloudy fields", header, filling_rows())
    header = ["Field", "In", "xeofs (s)", "eofs (s)", "`pca(10)` (s)", "Times faster"]
    table("Complete fields", header, pca_rows())
