"""Fields whose hidden values are known, and the kinds of gap that are laid over them."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import binary_dilation

from benchmarks.common import shared
from benchmarks.peers import HOLDOUT
from benchmarks.synthetic import clouds, smooth_noise

WIDER = (
    *("agulhas_current", "alps_soil_moisture", "aqi36", "argentina_lst", "europe_slp"),
    *("gerber_ndvi", "knmi_rain", "stfit_landsat"),
)
COMPLETE = ("ostia_sst", "uk_t2m", "agulhas_current", "europe_slp", "knmi_rain")
MOST_VALUES = 600_000


def real(name):
    """The observations and the truth, in the central box of at most `MOST_VALUES`."""
    case = xr.load_dataset(shared("holdout" if name in HOLDOUT else "wider", f"{name}.nc"))
    observed = case["observed"]
    share = min(1, MOST_VALUES / observed.size) ** (1 / (observed.ndim - 1))
    ends = {dim: round(size * (1 - share) / 2) for dim, size in list(observed.sizes.items())[1:]}
    box = {dim: slice(end, -end or None) for dim, end in ends.items()}
    return observed[box], observed.fillna(case["withheld"])[box]


def _under_clouds(values, freq, rng):
    nt, *levels, ny, nx = values.shape
    coords = {"time": pd.date_range("2020", periods=nt, freq=freq)}
    coords |= {"depth": 5.0 * np.arange(levels[0])} if levels else {}
    coords |= {"lat": np.linspace(30, 40, ny), "lon": np.linspace(0, 10, nx)}
    truth = xr.DataArray(values, coords, list(coords))
    hidden = xr.DataArray(clouds(rng, nt, ny, nx, 0.4), dims=("time", "lat", "lon"))
    return truth.where(~hidden), truth


def seasons(seed=0):
    """Five years of weather on a cycle that is not a sine, and grows and lags to the north."""
    rng, shape = np.random.default_rng(seed), (365, 24, 24)
    y = np.linspace(0, 1, 24)[:, None]
    angle = 2 * np.pi * (np.arange(365)[:, None, None] / 73 - 0.55 - 0.1 * y)
    cycle = 15 - 8 * y + (2 + 4 * y) * (np.cos(angle) + 0.2 * np.cos(2 * angle + 1))
    weather = 0.6 * smooth_noise(rng, shape, (1.2, 3, 3)) + 0.3 * smooth_noise(
        rng, shape, (9, 6, 6)
    )
    return _under_clouds(cycle + weather + 0.15 * rng.standard_normal(shape), "5D", rng)


def showers(seed=0):
    """Daily rain, which is 0 at three values in four."""
    rng = np.random.default_rng(seed)
    values = 10 * np.maximum(smooth_noise(rng, (90, 36, 36), (0.7, 3, 3)) - 0.6, 0) ** 2
    return _under_clouds(values, "D", rng)


def levels(seed=0):
    """Eight depths, each much like the next."""
    rng = np.random.default_rng(seed)
    values = smooth_noise(rng, (80, 16, 24, 24), (0.8, 3, 2.5, 2.5))[:, :8]
    return _under_clouds(values + 0.05 * rng.standard_normal(values.shape), "D", rng)


SYNTHETIC = {"seasons": seasons, "showers": showers, "levels": levels}
NAMES = (*HOLDOUT, *WIDER, *SYNTHETIC)


def field(name):
    return SYNTHETIC[name]() if name in SYNTHETIC else real(name)


def is_complete(name):
    return name in COMPLETE or name in SYNTHETIC


def place(observed, axis):
    """Each position along an axis, from 0 to 1."""
    dim = observed.dims[axis]
    return xr.DataArray(np.arange(observed.sizes[dim]) / observed.sizes[dim], dims=dim)


def missing_images(observed):
    when = place(observed, 0)
    run = (when >= 0.4) & (when < 0.6)
    single = when.copy(data=np.arange(when.size) % 7 == 2) & (abs(when - 0.5) > 0.12)
    return {"Whole images": single, "A long run": run}


def _off_season(observed):
    """A third of each year, or else of each day, if the record has several."""
    time = observed["time"]
    days = float((time[-1] - time[0]) / np.timedelta64(1, "D"))
    if days > 700:
        return time.dt.month.isin([12, 1, 2, 3])
    return time.dt.hour < 8 if days > 4 else time.dt.hour < 0


def _recurring(name, off):
    return {name: off} if 0.1 < off.any(off.dims[1:]).mean() < 0.6 else {}


def missing_season(observed):
    return _recurring("A season", _off_season(observed))


def dark_region(observed):
    return _recurring("A region's season", _off_season(observed) & (place(observed, -1) > 0.6))


def rare_cells(observed):
    """Cells that are seen 1 to 8 times, and a coast, or else an edge, seen one time in five."""
    rng, seen = np.random.default_rng(0), observed.notnull().values
    land = ~seen.any(axis=0)
    land = land if land.any() else np.broadcast_to(np.arange(land.shape[-1]) == 0, land.shape)
    coast = binary_dilation(land, iterations=2)
    rare = (rng.random(land.shape) < max(0.04, 6 / land.size)) & ~coast
    rank = np.where(seen, rng.random(seen.shape), 2).argsort(axis=0).argsort(axis=0)
    kept = rng.choice([1, 2, 4, 8], land.shape)
    stormy = (rng.random(len(seen)) > 0.2).reshape(-1, *(1,) * land.ndim)
    masks = {"Rare cells": rare & (rank >= kept), "Coasts": coast & stormy}
    return {name: observed.copy(data=mask) for name, mask in masks.items()}


GAPS = (missing_images, missing_season, dark_region, rare_cells)
