"""Functional PCA and ANOVA: accuracy with gaps, the size of the test, and speed."""

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from benchmarks.common import rmse, table, timed
from tests.support.curves import TEMPERATURE, cycles, labels, with_runs_removed
from xeof.curves.fanova import fanova
from xeof.curves.fpca import fpca

CURVES = 100_000
DRAWS = 20
TRIALS = 400


def gaps():
    complete, figures = fpca(TEMPERATURE, 2, dim="day"), []
    for seed in range(DRAWS):
        gappy = with_runs_removed(TEMPERATURE, seed)
        result, hidden = fpca(gappy, 2, dim="day"), TEMPERATURE.where(gappy.isnull())
        products = abs(xr.dot(result.harmonics, complete.harmonics, dim="day"))
        correlation = xr.corr(result.scores, complete.scores, "station")[0]
        joined = gappy.interpolate_na("day", period=365)
        figures.append(
            [*products, correlation, rmse(result.smoothed, hidden), rmse(joined, hidden)]
        )
    names = {
        "inner product of harmonic 1 with the complete one": np.min,
        "inner product of harmonic 2": np.min,
        "correlation of the first scores": np.min,
        "RMS error in the gaps, °C": np.max,
        "the same for linear interpolation, °C": np.max,
    }
    for (name, worst), values in zip(names.items(), np.array(figures).T, strict=True):
        yield name, f"{np.median(values):.4f}", f"{worst(values):.4f}"


def false_alarms():
    rng = np.random.default_rng(0)

    def share(p_values):
        return f"{np.mean(np.less(p_values, 0.05)):.1%}"

    shuffles = rng.permuted(np.tile(TEMPERATURE.region, (TRIALS, 1)), axis=1)
    p_values = [fanova(TEMPERATURE, labels("station", regions)).p_value for regions in shuffles]
    yield "Canadian stations, shuffled regions", "curves", share(p_values)

    shapes = cycles(labels("month", np.arange(1, 13)), 3).values
    west, trials = xr.DataArray(np.arange(40) < 20, dims="x"), []
    for _ in range(TRIALS // 2):
        maps = gaussian_filter(rng.standard_normal((40, 40, 3)), (2, 2, 0), mode="wrap")
        grid = xr.DataArray(maps @ shapes, dims=("y", "x", "month"))
        trials.append(
            [
                fanova(grid, west, blocks=blocks, permutations=199, basis="bspline").p_value
                for blocks in (None, {"y": 10, "x": 10})
            ]
        )
    for name, p_values in zip(("curves", "10 x 10 blocks"), np.transpose(trials), strict=True):
        yield "40 x 40 noise, smoothed over 2 cells, west against east", name, share(p_values)


def scikit_fda(curves):
    """The same basis, with no penalty and no GCV, which is its quickest setting."""
    from skfda import FDataGrid
    from skfda.preprocessing.dim_reduction import FPCA
    from skfda.preprocessing.smoothing import BasisSmoother
    from skfda.representation.basis import FourierBasis

    grid = FDataGrid(curves.values, curves.day.values, domain_range=(0, 365))
    smooth = BasisSmoother(FourierBasis((0, 365), 65), return_basis=True).fit_transform(grid)
    return FPCA(4).fit_transform(smooth)


def speed():
    rng = np.random.default_rng(0)
    values = rng.dirichlet(np.full(35, 0.05), CURVES) @ TEMPERATURE.values
    values += rng.normal(0, 0.5, values.shape)
    curves = xr.DataArray(values, {"day": TEMPERATURE.day}, ("site", "day"))
    gappy, groups = with_runs_removed(curves), labels("site", np.arange(CURVES) % 4)
    peer, scores = timed(lambda: scikit_fda(curves))
    yield "scikit-fda, complete", peer, 1.0
    seconds, result = timed(lambda: fpca(curves, 4), 5)
    assert abs(np.corrcoef(scores[:, 0], result.scores[:, 0])[0, 1]) > 0.9999
    yield "fpca, complete", seconds, peer / seconds
    lazy = curves.chunk(site=10_000)
    for name, call in {
        "fpca, complete, on threaded dask": lambda: fpca(lazy, 4),
        "fpca, 40% gaps": lambda: fpca(gappy, 4),
    }.items():
        seconds = timed(call)[0]
        yield name, seconds, peer / seconds
    yield "fanova, complete, 999 permutations", timed(lambda: fanova(curves, groups), 1)[0], ""


def main():
    title = f"Canadian temperatures with 40% removed in runs of up to 60 days, {DRAWS} draws"
    table(title, ["", "median", "worst"], gaps())
    table("Trials with no true effect", ["data", "permuted", "p < 0.05"], false_alarms())
    title = f"{CURVES:,} curves of 365 points"
    table(title, ["", "seconds", "times as fast as scikit-fda"], speed())
