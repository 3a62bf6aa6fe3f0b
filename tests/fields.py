"""Small fields with known structure."""

from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xeof

DATA = Path(__file__).parent / "data"


def ocean(times=48, ny=12, nx=16, modes=4, noise=0.05, seed=0, land=True):
    """A complete monthly field near 290 K: a few smooth modes, noise and a corner of land."""
    rng = np.random.default_rng(seed)
    patterns = gaussian_filter(rng.standard_normal((modes, ny, nx)), (0, 2, 2), mode="wrap")
    series = gaussian_filter(rng.standard_normal((times, modes)), (1.5, 0))
    series = series / series.std(axis=0) / (1 + np.arange(modes))
    values = 290 + np.tensordot(series, patterns / patterns.std(), 1)
    values += noise * rng.standard_normal(values.shape)
    if land:
        values[:, :2, :3] = np.nan
    coords = {
        "time": xr.date_range("2000-01-01", periods=times, freq="MS"),
        "lat": ("lat", np.linspace(-20, 60, ny), {"units": "degrees_north"}),
        "lon": ("lon", np.linspace(150, 225, nx), {"units": "degrees_east"}),
    }
    attrs = {"units": "K", "long_name": "sea surface temperature"}
    return xr.DataArray(values, coords, ("time", "lat", "lon"), "sst", attrs)


def eddies(times=24, ny=20, nx=28, seed=0, steps=1.0, cells=2.0):
    """Modes plus small eddies, which no few EOFs can carry."""
    field = ocean(times, ny, nx, seed=seed)
    noise = np.random.default_rng(seed).standard_normal(field.shape)
    small = gaussian_filter(noise, (steps, cells, cells), mode="wrap")
    return field.copy(data=field.values + 0.5 * small / small.std())


def cloudy(field, cover=0.4, seed=0):
    return field.where(~xeof.datasets.clouds(field, cover, seed=seed))


def rmse(estimate, truth):
    return float(np.sqrt(((estimate - truth) ** 2).mean()))
