"""A synthetic daily SST field under cloud-shaped gaps, for timing at any size."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter

MODES = 40
NOISE = 0.1


def smooth_noise(rng, shape, sigma):
    z = gaussian_filter(rng.standard_normal(shape, dtype="f4"), sigma, mode="wrap")
    return z / z.std()


def clouds(rng, nt, ny, nx, fraction):
    """True where hidden: large systems with ragged edges, and cover that varies by day."""
    depth = (
        smooth_noise(rng, (nt, ny, nx), (0.5, ny / 12, nx / 12))
        + 0.5 * smooth_noise(rng, (nt, ny, nx), (0, 2, 2))
        + 0.5 * rng.standard_normal((nt, 1, 1), dtype="f4")
    )
    return depth < np.quantile(depth[::3, ::2, ::2], fraction)


def cloudy_field(nt, ny, nx, seed=0):
    """A Dataset of the noise-free `truth`, and of `observed`: noisy, and half under clouds.

    The truth is 40 smooth modes whose amplitudes fall as 1/k, an annual cycle and a north-south
    gradient. The figures in the docs depend on the order of the random draws.
    """
    rng = np.random.default_rng(seed)
    patterns = np.stack([smooth_noise(rng, (ny, nx), ny / (5 + 0.7 * k)) for k in range(MODES)])
    series = [smooth_noise(rng, (nt,), max(1, nt / (30 + 8 * k))) for k in range(MODES)]
    series = np.stack(series, 1) / (1 + np.arange(MODES))
    series[:, 0] += 2 * np.sin(2 * np.pi * np.arange(nt) / 365)
    gradient = np.linspace(12, 18, ny, dtype="f4")[:, None]
    truth = np.tensordot(series.astype("f4"), patterns, 1) + gradient
    observed = truth + NOISE * rng.standard_normal(truth.shape, dtype="f4")
    observed[clouds(rng, nt, ny, nx, 0.5)] = np.nan
    dims, attrs = ("time", "lat", "lon"), {"units": "degC"}
    return xr.Dataset(
        {"observed": (dims, observed, attrs), "truth": (dims, truth, attrs)},
        coords={
            "time": pd.date_range("2020-01-01", periods=nt),
            "lat": ("lat", np.linspace(30, 40, ny), {"units": "degrees_north"}),
            "lon": ("lon", np.linspace(0, 10, nx), {"units": "degrees_east"}),
        },
    )
