"""How often `regress` finds what is not there, and how well it finds slopes under clouds."""

import numpy as np
import xarray as xr

import xeof
from benchmarks.common import cloudy_field, table, timed

TRIALS = 500
GRID = (10, 12)
NULLS = [
    # times, lag-one correlation, share of white noise, cloud cover, keywords of the fit
    (200, 0.0, 0.0, 0.0, {}),
    (200, 0.7, 0.0, 0.0, {}),
    (200, 0.7, 0.0, 0.5, {}),
    (60, 0.5, 0.0, 0.0, {}),
    (60, 0.5, 0.0, 0.5, {}),
    (400, 0.9, 0.0, 0.0, {}),
    (400, 0.9, 0.0, 0.5, {}),
    (200, 0.9, 0.5, 0.5, {}),
    (200, 0.7, 0.0, 0.0, {"anomaly": "month", "detrend": True}),
    (200, 0.7, 0.0, 0.5, {"anomaly": "month", "detrend": True}),
    (60, 0.9, 0.0, 0.0, {}),
    (200, np.linspace(0, 0.9, GRID[1]), 0.0, 0.0, {}),
]


def red_noise(rng, times, memory, white=0.0, grid=GRID):
    """Monthly series of unit variance, unrelated to each other."""
    values = rng.standard_normal((times, *grid))
    for row in range(1, times):
        values[row] = memory * values[row - 1] + np.sqrt(1 - memory**2) * values[row]
    values = np.sqrt(1 - white) * values + np.sqrt(white) * rng.standard_normal(values.shape)
    time = xr.date_range("1980-01-01", periods=times, freq="MS")
    return xr.DataArray(values, {"time": time}, ("time", "y", "x"))


def false_alarms(times, memory, white, cover, keywords, trials):
    """The share of maps with any significant cell, and of cells with p < 0.05."""
    rng, found = np.random.default_rng(0), []
    for seed in range(trials):
        first, second = red_noise(rng, times, memory), red_noise(rng, times, memory, white)
        second = second.where(~xeof.datasets.clouds(second, cover, seed=seed))
        maps = first.eof.pca(1, **keywords).regress(second)
        found.append([maps["significant"].any(), (maps["p_value"] < 0.05).mean()])
    return np.mean(found, axis=0)


def travelling_wave(times, seed=0):
    """A damped wave with a period of 12 steps, driven by noise and seen through more."""
    rng, state = np.random.default_rng(seed), np.zeros(times, complex)
    for row, kick in enumerate(rng.standard_normal((times, 2)) @ [1, 1j]):
        state[row] = np.exp(2j * np.pi / 12 - 1 / 20) * state[row - 1] + kick
    shape = np.hanning(40)[:, None] * np.exp(-4j * np.pi * np.arange(50) / 50)
    wave = (state[:, None, None] * shape).real
    truth = xr.DataArray(
        wave / wave.std() + 0.3 * rng.standard_normal(wave.shape), dims=("time", "y", "x")
    )
    return xr.Dataset({"truth": truth, "observed": truth.where(~xeof.datasets.clouds(truth, 0.5))})


def slope_errors(field, keywords):
    """Under clouds against complete: the size of the map of slopes, and its RMS error."""
    field = field.assign_coords(time=xr.date_range("1980", periods=field.sizes["time"], freq="MS"))
    result = field["truth"].eof.pca(4, **keywords)
    true, found = (result.regress(field[name])["slope"][0] for name in ("truth", "observed"))
    size = (true**2).sum()
    return float((true * found).sum() / size), float(np.sqrt(((found - true) ** 2).sum() / size))


def null_rows():
    for times, memory, white, cover, keywords in NULLS:
        maps, cells = false_alarms(times, memory, white, cover, keywords, TRIALS)
        noise = (
            f"{memory}" if np.isscalar(memory) else "0 to 0.9, by cell"
        ) + ", half white" * bool(white)
        yield times, noise, f"{cover:.0%}", _removed(keywords), f"{maps:.1%}", f"{cells:.1%}"


def slope_rows():
    seasonal = {"anomaly": "month", "detrend": True}
    for times in (120, 480):
        modes = cloudy_field(times, 40, 50)
        cases = [
            ("travelling wave", travelling_wave(times), {}),
            ("40 modes", modes, {}),
            ("40 modes", modes, seasonal),
        ]
        for name, field, keywords in cases:
            gain, error = slope_errors(field, keywords)
            yield name, times, _removed(keywords), f"{gain:.3f}", f"{error:.1%}"


def time_rows():
    field = cloudy_field(365, 100, 100, 0)
    result = field["truth"].eof.pca(10)
    for name in ("truth", "observed"):
        yield name, timed(lambda name=name: result.regress(field[name]))[0]


def _removed(keywords):
    return "climatology, trend" if keywords else "mean"


def main():
    header = ["months", "lag-one correlation", "clouds", "removed", "any cell", "p < 0.05"]
    table(f"False alarms of regress, in {TRIALS} trials", header, null_rows())
    table(
        "Slopes with half under clouds",
        ["field", "months", "removed", "size", "RMS error"],
        slope_rows(),
    )
    table("Seconds for ten modes of 365 x 100 x 100", ["field", "regress"], time_rows())
