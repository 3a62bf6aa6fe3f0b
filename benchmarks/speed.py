"""`dineof`, `fill` and `pca` beside their peers on synthetic fields. pyDINEOF takes minutes.

`python -m benchmarks.speed` gives the table of `pca` alone.
"""

import warnings
from functools import partial

import numpy as np

import xeof
from benchmarks.common import cloudy_field, peak_bytes, rmse, table, timed
from benchmarks.peers import pydineof

FIELDS = ((365, 160, 190, 5), (120, 250, 160, 2), (500, 60, 80, 3))
COMPLETE = [((500, 150, 200), 0.1), ((5000, 36, 48), 0.1), ((100, 400, 500), 0.1)]
COMPLETE += [((1500, 60, 80), 100), ((5000, 36, 48), 100)]
"""A shape, and the size of the noise. That of 100 buries the signal, and leaves a flat spectrum."""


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
    for shape, noise in COMPLETE:
        field = cloudy_field(*shape)["truth"]
        field = field + noise * np.random.default_rng(0).standard_normal(shape, dtype="f4")
        exact = xeof.pca(field.astype(np.float64), 10).patterns
        # These chunks suit the peers, whose SVD needs one dimension whole.
        lazy = field.chunk({"lat": shape[1] // 5} if shape[0] < field[0].size else {"time": 2000})
        for where, data in (("memory", field), ("dask", lazy))[: 2 if noise < 1 else 1]:
            with warnings.catch_warnings(action="ignore"):
                by_eofs(data[:12])
                peers = timed(partial(by_xeofs, data))[0], timed(partial(by_eofs, data), 1)[0]
            ours, result = timed(partial(xeof.pca, data, 10))
            space = ["lat", "lon"]
            error = float((abs(result.patterns - exact).max(space) / abs(exact).max(space)).max())
            name = " x ".join(map(str, shape)) + ", noise" * (noise > 1)
            yield name, where, *peers, ours, min(peers) / ours, f"{error:.0e}"


def complete_fields():
    header = ["Field", "In", "xeofs (s)", "eofs (s)", "`pca(10)` (s)", "Times faster", "Rounding"]
    table("Complete fields", header, pca_rows())


def main():
    header = ["Field", "Call", "pyDINEOF (s)", "xeof (s)", "Times faster"]
    header += ["RMSE over pyDINEOF's", "Memory over field size"]
    table("Cloudy fields", header, filling_rows())
    complete_fields()


if __name__ == "__main__":
    complete_fields()
