"""Small fields with known structure."""

from pathlib import Path

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

import xeof

DATA = Path(__file__).parents[1] / "data"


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


def seasonal(times=72, calendar="standard", freq="MS", trend=0.0):
    field = ocean(times, 8, 9)
    time = xr.date_range("2000-01-01", periods=times, freq=freq, calendar=calendar)
    field = field.assign_coords(time=time)
    cycle = 6 * np.cos(2 * np.pi * field.time.dt.dayofyear / 365 + field.lat / 40)
    line = trend * xr.DataArray(np.arange(times) / 12, dims="time") * field.lon / 200
    return field.copy(data=(field + cycle + line).values)


def by_hand(field, season="month", period=slice(None)):
    climatology = field.sel(time=period).groupby(f"time.{season}").mean()
    return (field.groupby(f"time.{season}") - climatology).drop_vars(season), climatology


def westward(field):
    return field.assign_coords(lon=(field.lon + 180) % 360 - 180).sortby("lon")


VARIANTS = {
    "same": lambda f: f,
    "transposed": lambda f: f.transpose("lon", "time", "lat"),
    "reversed": lambda f: f.isel(lat=slice(None, None, -1), time=slice(None, None, -1)),
    "westward": westward,
    "float32 labels": lambda f: f.assign_coords(lat=f.lat.astype("f4")),
    "renamed": lambda f: westward(f).rename(lat="latitude", lon="longitude"),
    "dask": lambda f: westward(f).chunk(time=7, lon=5),
    "one image": lambda f: f.isel(time=3),
    "one image without a time": lambda f: f.isel(time=3, drop=True),
    "members": lambda f: f.expand_dims(member=["b", "a"], axis=2),
}
