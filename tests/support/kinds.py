"""One small result of every kind. The files in `data/format_*` were saved from these."""

import warnings
from functools import cache

import xarray as xr

import xeof
from tests.support.fields import DATA
from tests.support.members import QUICK, answers

SEASONAL = {"anomaly": "month", "base_period": ("2000", "2001"), "detrend": True}
LIMITED = {"transform": {"chl": "log"}, "bounds": {"sst": (288, None)}, "min_coverage": 0.3}


@cache
def inputs():
    """38 months of 7 x 9 eddies: `whole`, a cloudy `sst` and `chl`, a `cycle` and a `mask`."""
    return xr.load_dataset(DATA / "format_1" / "inputs.nc")


def mask():
    return inputs()["mask"].isel(time=slice(36))


def periodic(cycle):
    with warnings.catch_warnings(action="ignore", category=xeof.InputWarning):
        return cycle.eof.fpca(3, dim="month", period=12)


def halves(data):
    """Two fields whose grids have the same names and other labels."""
    return data.isel(lat=slice(4)), data.isel(lat=slice(4, None), lon=slice(1, None))


KINDS = {
    "pca": ("whole", lambda d: d.eof.pca(3, standardize=True, **SEASONAL)),
    "rotated": ("whole", lambda d: d.eof.pca(3).rotate("promax", n=2)),
    "lseof": ("sst", lambda d: d.eof.lseof(3, mask=mask())),
    "rseof": ("sst", lambda d: d.eof.rseof(3)),
    "dineof": ("sst", lambda d: d.eof.dineof(3, anomaly="month", detrend=True)),
    "classic": ("sst", lambda d: d.eof.dineof(3, classic=True)),
    "fill": ("sst", lambda d: d.eof.fill(3)),
    "dataset": ("sst chl", lambda d: d.eof.fill(3, mask=mask(), **LIMITED)),
    "model": ("sst", lambda d: d.eof.fill(3).without_field()),
    "domain": ("sst", lambda d: d.eof.fill(3, domain=True)),
    "image": ("sst", lambda d: d.isel(time=[3]).eof.fill()),
    "fpca": ("cycle", lambda d: d.eof.fpca(3, dim="month", basis="bspline", n_basis=7)),
    "rotated_fpca": ("cycle", lambda d: periodic(d).rotate()),
    "fanova": ("cycle", lambda d: d.eof.fanova(d.lat > 20, dim="month", permutations=39)),
    "mca": ("sst chl", lambda d: xeof.mca(*halves(d), 3, permutations=19)),
    "cca": ("whole", lambda d: xeof.cca(*halves(d), 2, n_pcs=4, permutations=19, detrend=True)),
    "side": ("whole", lambda d: xeof.mca(d, halves(d)[1], 2).left),
    "hilbert": ("whole", lambda d: d.eof.hilbert(2, standardize=True)),
    "extended": ("whole", lambda d: d.eof.extended(2, lags=4)),
    "pop": ("sst", lambda d: d.eof.pop(4)),
    "significance": ("sst chl", lambda d: d.eof.dineof(3).significance(**QUICK)),
}
"""By name: the variables that are analysed, and how."""


def data_of(kind):
    """Copies of what is fitted, and of two later images."""
    names = KINDS[kind][0].split()
    data = inputs()[names if len(names) > 1 else names[0]]
    parts = slice(36), slice(36, None)
    return [data.isel(time=part, missing_dims="ignore").copy(deep=True) for part in parts]


def fit(kind, data):
    return KINDS[kind][1](data)


@cache
def result_of(kind):
    return fit(kind, data_of(kind)[0])


@cache
def answers_of(kind):
    return answers(result_of(kind), *data_of(kind))
