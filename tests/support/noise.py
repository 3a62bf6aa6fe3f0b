"""Fields with no modes, and with modes of known size."""

import numpy as np
import xarray as xr


def red_noise(times, cells, memory, seed=0):
    """Monthly series of unit variance, unrelated to each other. `memory` may vary by cell."""
    values = np.random.default_rng(seed).standard_normal((times, cells))
    for row in range(1, times):
        values[row] = memory * values[row - 1] + np.sqrt(1 - memory**2) * values[row]
    time = xr.date_range("2000-01-01", periods=times, freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", "x"), "noise")


SIZES = {
    "steady": lambda month: 1 + 0 * month,
    "seasonal": lambda month: 1.5 + 0.5 * np.cos(2 * np.pi * month / 12),
    "drifting": lambda month: 1 + 2 * month / len(month),
}
"""The standard deviation of each month, for noise whose variance changes."""


def sized(noise, kind):
    return noise * SIZES[kind](np.arange(len(noise)))[:, None]


def planted(times, cells, memory=0.5, seed=0):
    """Two modes in red noise, with the true variances and (mode, cell) patterns."""
    waves = np.cos(np.pi * np.outer([1, 2], np.arange(cells) + 0.5) / cells) * np.sqrt(2 / cells)
    signal = cells * np.array([1.0, 0.3])
    noise = red_noise(times, cells + 2, memory, seed)
    field = noise[:, 2:] + noise.values[:, :2] * np.sqrt(signal) @ waves
    return field, signal + 1, waves * np.sqrt(signal + 1)[:, None]


def thinned(field, share=0.5, seed=0):
    """`field` with about that share of its values removed at random."""
    return field.where(np.random.default_rng([seed, 1]).random(field.shape) >= share)
