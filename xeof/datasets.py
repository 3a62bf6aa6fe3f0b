"""Synthetic fields and gaps, for examples and tests."""

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.parameters import SHARE, checked


@checked(gaps=SHARE)
def beckers_rixen(noise: float = 0.1, gaps: float = 0.5, seed: int = 0) -> xr.Dataset:
    """The test field of Beckers and Rixen (2003), at 100 times and 50 points.

    `truth` is a sum of nine waves and fronts, `noisy` is `truth` times 1 + `noise` U(-1, 1), and
    `observed` is `noisy` with a share `gaps` of its values removed at random.

    >>> beckers_rixen()["observed"].sizes
    Frozen({'time': 100, 'x': 50})
    """
    times, points = (2 * np.pi * np.arange(1, size + 1) / size for size in (100, 50))
    t, x = times[:, None], points
    truth = np.tanh(x + t) + np.tanh(x + 2 * t)
    for number in (1, 2.1, 3.1):
        truth += np.sin(number * x) * np.sin(number * t)
    for steepness, frequency in ((1, 1), (2, 2.1), (4, 0.1), (2.4, 1.1)):
        truth += np.tanh(steepness * x) * np.cos(frequency * t)
    rng = np.random.default_rng(seed)
    noisy = truth * (1 + noise * rng.uniform(-1, 1, truth.shape))
    hidden = rng.permutation(truth.size).reshape(truth.shape) < round(gaps * truth.size)
    fields = {"truth": truth, "noisy": noisy, "observed": np.where(hidden, np.nan, noisy)}
    return xr.Dataset(
        {name: (("time", "x"), values) for name, values in fields.items()},
        coords={"time": times, "x": points},
    )


@checked(cover=SHARE)
def clouds(
    like: xr.DataArray, cover: float = 0.5, *, dim: str | None = None, seed: int = 0
) -> xr.DataArray:
    """Generated clouds, True over a share `cover` of a field: hide them with `da.where(~clouds)`.

    They are smooth noise about a twelfth of the domain across, with ragged edges and a cover that
    changes from one sample to the next.

    >>> float(clouds(beckers_rixen()["truth"], cover=0.3).mean())
    0.3
    """
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(seed)
    sample_dims = cf.sample_dims(like, dim)
    in_space = np.array([name not in sample_dims for name in like.dims])
    depth = 0.5 * rng.standard_normal(np.where(in_space, 1, like.shape), dtype=np.float32)
    for share, widths in ((1.0, np.array(like.shape) / 12), (0.5, 2)):
        noise = rng.standard_normal(like.shape, dtype=np.float32)
        noise = gaussian_filter(noise, widths * in_space, mode="wrap")
        depth = depth + share * noise / (noise.std() or 1)
    count = round(cover * like.size)
    limit = np.partition(depth.ravel(), count)[count] if count < like.size else np.inf
    attrs = {"long_name": "generated clouds"}
    return xr.DataArray(depth < limit, like.coords, like.dims, "cloud", attrs)


@checked(cover=SHARE)
def travelling_wave(
    times: int = 400,
    shape: tuple[int, int] = (8, 24),
    *,
    period: float = 20,
    damping_time: float = 40,
    noise: float = 0.3,
    cover: float = 0.5,
    seed: int = 0,
) -> xr.Dataset:
    """A damped wave that travels east along the equator, kept going by random forcing.

    `truth` is Re(z conj(p)), with p = `amplitude` exp(i `phase`), where z has a mean square size of
    1 and turns and decays with the `period` and `damping_time` in days. `noisy` has white `noise`
    added, and `observed` is that with a share `cover` under `clouds`.

    >>> travelling_wave()["observed"].sizes
    Frozen({'time': 400, 'lat': 8, 'lon': 24})
    """
    rng = np.random.default_rng(seed)
    factor = np.exp(2j * np.pi / period - 1 / damping_time)
    series = rng.standard_normal((times, 2)) @ [1, 1j] / np.sqrt(2)
    for step in range(1, times):
        series[step] = factor * series[step - 1] + np.sqrt(1 - abs(factor) ** 2) * series[step]
    wave = xr.Dataset(
        coords={
            "time": xr.date_range("2000-01-01", periods=times),
            "lat": ("lat", np.linspace(-20, 20, shape[0]), {"units": "degrees_north"}),
            "lon": ("lon", np.linspace(120, 280, shape[1]), {"units": "degrees_east"}),
        }
    )
    north, east = np.meshgrid(wave["lat"], wave["lon"], indexing="ij")
    pattern = np.exp(-((north / 18) ** 2) + 2j * np.pi * (east - 120) / 80)
    truth = (series[:, None, None] * pattern.conj()).real
    dims = ("time", "lat", "lon")
    wave["truth"], wave["noisy"] = (dims, truth), (dims, rng.normal(truth, noise))
    wave["observed"] = wave["noisy"].where(~clouds(wave["noisy"], cover, seed=seed))
    return wave.assign(amplitude=(dims[1:], np.abs(pattern)), phase=(dims[1:], np.angle(pattern)))
