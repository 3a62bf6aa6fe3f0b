"""Complete fields that each call for one stage of `fill`."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter, map_coordinates


def labelled(values, freq="D", name="sst"):
    times, ny, nx = values.shape
    coords = {
        "time": xr.date_range("2020-01-01", periods=times, freq=freq),
        "lat": ("lat", 30 + 0.1 * np.arange(ny), {"units": "degrees_north"}),
        "lon": ("lon", 0.1 * np.arange(nx), {"units": "degrees_east"}),
    }
    return xr.DataArray(values.astype("f4"), coords, ("time", "lat", "lon"), name)


def smooth(rng, shape, widths):
    values = gaussian_filter(rng.standard_normal(shape), widths, mode="wrap")
    return values / values.std()


def drifting(shape=(20, 48, 56), speed=(1.0, -2.0), shear=0.0, seed=0):
    """Eddies that change slowly and move by `speed` cells a step, faster along x at higher y."""
    rng, (t, y, x) = np.random.default_rng(seed), np.indices(shape)
    frozen = smooth(rng, (shape[0], 4 * shape[1], 4 * shape[2]), (8, 1.8, 1.8))
    at = t, y - speed[0] * t, x - (speed[1] + shear * (y / shape[1] - 0.5)) * t
    values = map_coordinates(frozen, at, mode="grid-wrap")
    return labelled(values + 0.02 * rng.standard_normal(shape), "h")


def showers(shape=(20, 48, 56), **how):
    """Dry in two thirds of the places."""
    return ((drifting(shape, **how) - 0.4).clip(0) ** 2).rename("rain")


def stations(times=1500, count=20, seed=0):
    """Each series follows the one upwind of it by a step, which no few EOFs can carry."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((times, count))
    upwind = rng.permutation(count)
    for row in range(1, times):
        values[row] = 0.9 * values[row - 1, upwind] + 0.44 * values[row]
    coords = {
        "time": xr.date_range("2020-01-01", periods=times, freq="h"),
        "lat": ("station", rng.uniform(40, 42, count)),
        "lon": ("station", rng.uniform(10, 13, count)),
    }
    return xr.DataArray(values, coords, ("time", "station"), "ozone")


def peninsula(shape=(24, 48, 48), seed=0):
    """Anomalies that spread through the water, and not through a thin wall of land."""
    rng, sea = np.random.default_rng(seed), np.ones(shape[1:], bool)
    sea[: 3 * shape[1] // 4, shape[2] // 2] = False
    values = rng.standard_normal(shape) * sea
    for axis in (1, 2) * 60:
        padded = [(0, 0)] * 3
        padded[axis] = (1, 1)
        open_ = np.diff(np.where(sea, 0, np.nan)[None], axis=axis) == 0
        flux = np.pad(np.diff(values, axis=axis) * open_, padded)
        values += 0.2 * np.diff(flux, axis=axis)
    values = values / values.std() + 0.02 * rng.standard_normal(shape)
    return labelled(np.where(sea, values, np.nan))


def two_regimes(shape=(14, 36, 84), seed=0):
    """Streaks that run along y in the west, and along x in the east."""
    rng, east = np.random.default_rng(seed), np.arange(shape[2]) >= shape[2] // 2
    values = np.where(east, smooth(rng, shape, (1, 1.2, 5)), smooth(rng, shape, (1, 5, 1.2)))
    return labelled(values + 0.05 * rng.standard_normal(shape))


def deep_eddies(shape=(12, 20, 24), seed=0):
    """Three levels that share their small features, which weaken with depth."""
    rng, depth = np.random.default_rng(seed), xr.DataArray([0.0, 20, 50], dims="depth")
    levels = smooth(rng, (12, *shape), (2, 0.5, 2, 2))[:3] + 0.03 * rng.standard_normal((3, *shape))
    field = xr.concat(map(labelled, levels), "depth").assign_coords(depth=depth)
    return (field * np.exp(-depth / 60).astype("f4")).rename("temperature")


def as_bins(field, seed=0):
    """The cells that hold data as one list, in no order, as in a level-3 file."""
    listed = field.stack(bin=("lat", "lon")).dropna("bin", how="all").reset_index("bin")
    return listed.isel(bin=np.random.default_rng(seed).permutation(listed.sizes["bin"]))


def with_thin_cloud(field, share=0.03, seed=0):
    """Some values are far too cold, and not flagged."""
    cold = np.random.default_rng(seed).random(field.shape) < share
    return field - (6 * float((field - field.mean("time")).std()) * cold).astype(field.dtype)


def relays(shape=(400, 3, 4), seed=0):
    """Two levels, on each of which every cell follows some other by a step."""
    levels = []
    for offset in range(2):
        values = stations(shape[0], shape[1] * shape[2], seed + offset).values
        levels.append(labelled(values.reshape(shape)))
    return xr.concat(levels, "depth").assign_coords(depth=[0.0, 10])


def valleys(shape=(100, 20, 22), seed=0):
    """Weather that each cell feels in its own measure, and some with the opposite sign."""
    rng = np.random.default_rng(seed)
    exposure = 0.5 + smooth(rng, shape[1:], 0.7)
    return labelled(exposure * smooth(rng, shape, (0, 2, 2)) + 0.05 * rng.standard_normal(shape))


def noisy_maps(shape=(60, 20, 24), seed=0):
    """Many smooth modes under noise, which the EOFs' maps take up."""
    rng = np.random.default_rng(seed)
    modes = np.tensordot(
        rng.standard_normal((shape[0], 8)), smooth(rng, (8, *shape[1:]), (0, 2, 2)), 1
    )
    return labelled(modes / modes.std() + 0.3 * rng.standard_normal(shape))
