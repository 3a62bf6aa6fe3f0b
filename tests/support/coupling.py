"""Pairs of fields that are coupled or unrelated, and how alike two patterns are."""

import numpy as np
import xarray as xr

import xeof
from tests.support.noise import red_noise


def congruence(one, other):
    """The size of the cosine between two real or complex patterns, over their common cells."""
    one, other = (own.values.ravel() for own in (one, other.transpose(*one.dims)))
    one, other = (own[np.isfinite(one + other)] for own in (one, other))
    return abs(np.vdot(one, other)) / np.linalg.norm(one) / np.linalg.norm(other)


def assert_same_modes(ours, theirs, tolerance=1e-6):
    """Each mode is the same but for one real or complex factor."""
    for mode in ours["mode"].values:
        one = ours.sel(mode=mode)
        other = theirs.sel(mode=mode).transpose(*one.dims).values.ravel()
        one = one.values.ravel()
        np.testing.assert_array_equal(np.isnan(one), np.isnan(other))
        one, other = one[np.isfinite(one)], other[np.isfinite(one)]
        scaled = other * np.vdot(other, one) / np.vdot(other, other)
        np.testing.assert_allclose(one, scaled, 0, tolerance * abs(one).max())


def red_field(times, shape, memory, seed):
    """Red noise in time, with large patterns of falling size and some in each cell."""
    cells = shape[0] * shape[1]
    noise = red_noise(times, cells + 8, memory, seed)
    y, x = np.meshgrid(*(np.pi * (np.arange(size) + 0.5) / size for size in shape), indexing="ij")
    waves = [np.cos(k // 3 * y) * np.cos(k % 3 * x) / (k + 1) ** 0.5 for k in range(8)]
    values = np.tensordot(noise.values[:, :8], waves, 1)
    values += 0.5 * noise.values[:, 8:].reshape(values.shape)
    return xr.DataArray(values, {"time": noise["time"]}, ("time", "y", "x"), "noise")


def under_the_same_clouds(fields, cover=0.5, seed=0):
    hidden = xeof.datasets.clouds(fields[0], cover, seed=seed)
    return [field.where(~hidden) for field in fields]
