"""Curves for tests and benchmarks: the Canadian weather, and gaps in runs."""

from pathlib import Path

import numpy as np
import xarray as xr

WEATHER = xr.load_dataset(Path(__file__).parents[2] / "data" / "canadian_weather.nc")
TEMPERATURE = WEATHER["temperature"]


def with_runs_removed(curves, seed=0, share=0.4, longest=60):
    """(curve, point) data with `share` of each curve removed, in runs of 1 to `longest` points."""
    rng = np.random.default_rng(seed)
    (count, size), points = curves.shape, np.arange(curves.shape[1])
    hidden = np.zeros(curves.shape, bool)
    while (left := round(share * size) - hidden.sum(axis=1)).any():
        start = rng.integers(size, size=(count, 1))
        stop = start + np.minimum(rng.integers(1, longest + 1, count), left)[:, None]
        hidden |= (points >= start) & (points < stop)
    return curves.where(~hidden)


def cycles(along, count=30, noise=0.05, trend=0.0, seed=0):
    """Curves that go once round a cycle over the evenly spaced labels `along`."""
    rng = np.random.default_rng(seed)
    turn = np.arange(along.size) / along.size
    shapes = [1 + 0 * turn, np.cos(2 * np.pi * turn), np.sin(4 * np.pi * turn)]
    values = (rng.standard_normal((count, 3)) * [2, 1, 0.3] + [10, 4, 0]) @ shapes + trend * turn
    values += noise * rng.standard_normal(values.shape)
    return xr.DataArray(values, {along.name: along}, ("site", along.name), "y", {"units": "K"})


def labels(name, values, **attrs):
    return xr.DataArray(values, dims=name, name=name, attrs=attrs)
