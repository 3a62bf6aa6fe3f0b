"""How the errors of a fill are correlated: for ensembles, and for the error of a mean.

The correlation is a weighted sum of exp(-dt / memory) exp(-d^2 / 2 length^2). The last length is
infinite, for errors that a whole image shares. That part is handled apart from the tiles.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from xeof.engine import Array
from xeof.engine.tiles import Window, taper
from xeof.filling.geometry import Geometry
from xeof.filling.tile import FAR, Positions, along

MEMORIES = np.array([1e-3, 1, 3, 10, 1e12])
LENGTHS = np.array([1e-3, 1, 2, 4, 8, 16, 1e12])
LAGS = (0, 1, 2, 4, 8, 16, 32)
FEWEST_PAIRS = 30


def fit_correlation(fields: Sequence[tuple[Array, Positions]]) -> Array:
    """The (memory, length) weights that best match lagged products of standardised errors."""
    from scipy.optimize import nnls

    sums: dict[tuple[float, float], Array] = defaultdict(lambda: np.zeros(2))
    for errors, positions in fields:
        values, seen = np.nan_to_num(errors), (errors == errors).astype(np.float32)
        nt, ny, nx = errors.shape
        for dt in LAGS[:-1]:
            for dy, dx in {(lag, 0) for lag in LAGS} | {(0, lag) for lag in LAGS}:
                if dt < nt and dy < ny and dx < nx:
                    pair = np.s_[: nt - dt, : ny - dy, : nx - dx], np.s_[dt:, dy:, dx:]
                    lags = [
                        lag * (FAR if places is None else 1)
                        for lag, places in zip((dt, dy, dx), positions, strict=True)
                    ]
                    products = [
                        np.einsum("tyx,tyx", a[pair[0]], a[pair[1]]) for a in (values, seen)
                    ]
                    sums[lags[0], max(lags[1:])] += products
    weights = np.zeros((len(MEMORIES), len(LENGTHS)))
    weights[0, 0] = 1
    usable = {lags: total for lags, total in sorted(sums.items()) if total[1] >= FEWEST_PAIRS}
    if (0, 0) not in usable or not usable[0, 0][0]:
        return weights
    (dt, distance), (total, count) = np.array(list(usable)).T, np.array(list(usable.values())).T
    design = _in_time(dt[:, None], MEMORIES)[:, :, None] * _in_space(
        distance[:, None, None], LENGTHS
    )
    design = design.reshape(len(dt), -1)
    # A sum over a region has more pairs at long lags than at short ones.
    trust = np.sqrt(count / count[0] * (1 + np.minimum(distance, LAGS[-1])))
    trust[0] = 100
    correlation = total / count / (total[0] / count[0])
    # Where lags are too few to tell scales apart, the shorter one is taken.
    cost = 1e-2 * np.add.outer(np.arange(len(MEMORIES)), np.arange(len(LENGTHS))).ravel()
    system = np.vstack([design * trust[:, None], cost]), np.append(correlation * trust, 0)
    solution = nnls(*system, maxiter=5000)[0]
    return solution.reshape(weights.shape) / solution.sum()


def noise(geometry: Geometry, weights: Array, seed: Sequence[int], like: Array) -> Array:
    """Gaussian noise of unit variance and this correlation, on dask if `like` is."""
    fields = []
    for number, (own, part, array) in enumerate(
        _parts(geometry, weights, like[:1, :, :1, :1], like)
    ):
        kernel = partial(_noise_tile, own, part, (*seed, number))
        fields.append(own.tiles().blend(kernel, *_no_operands(own), array))
    return fields[0] + fields[1]


def variance_of_sums(geometry: Geometry, weights: Array, amplitude: Array, group: Array) -> Array:
    """For each group of rows, the variance of the sum of `amplitude` times `noise`.

    Cost: one filter along y and x and one product over time for each length, per tile.
    """
    totals = amplitude.sum(axis=(0, 2, 3), keepdims=True)
    variances = [
        own.tiles().total(
            partial(_variance_tile, own, part, group.max() + 1), group, _no_operands(own)[1], array
        )
        for own, part, array in _parts(geometry, weights, totals, amplitude)
    ]
    return variances[0] + variances[1]


def _parts(
    geometry: Geometry, weights: Array, series: Array, field: Array
) -> Iterator[tuple[Geometry, Array, Array]]:
    """The local part on the grid, and the shared part on a grid of one cell."""
    yield geometry, weights[:, :-1], field
    yield Geometry(series.shape, (geometry.steps[0], None, None)), weights[:, -1:], series


def _no_operands(geometry: Geometry) -> tuple[Array, Array]:
    layers, times, ny, nx = geometry.shape
    return np.empty((times, 0)), np.empty((layers, ny, nx, 0))


def _in_time(lag: Array, memory: Array) -> Array:
    return np.exp(-np.minimum(lag / memory, 50))


def _in_space(distance: Array, length: Array | float) -> Array:
    return np.exp(-np.minimum(0.5 * (distance / length) ** 2, 50))


def _factors(
    geometry: Geometry, weights: Array, windows: Sequence[Window]
) -> Iterator[tuple[Array, dict[int, Array]]]:
    """For each length in use, the covariance in time and the correlations along y and x."""
    time, *space = geometry.positions(windows)
    time = FAR * np.arange(len(windows[1].taper)) if time is None else time
    kernels = _in_time(np.abs(time[:, None] - time)[..., None], MEMORIES)
    for number in np.flatnonzero(weights.sum(axis=0) > 1e-4):
        related = [(axis, p) for axis, p in enumerate(space, 1) if p is not None and number]
        yield (
            kernels @ weights[:, number],
            {axis: _in_space(p[:, None] - p, LENGTHS[number]) for axis, p in related},
        )


def _noise_tile(
    geometry: Geometry, weights: Array, seed: Sequence[int], windows: Sequence[Window], *_: Array
) -> Array:
    rng = np.random.default_rng([*seed, *(window.start + window.size for window in windows)])
    share = taper(windows)
    total = np.zeros_like(share)
    for time, space in _factors(geometry, weights, windows):
        draw = rng.standard_normal(share.shape, dtype=np.float32)
        for axis, covariance in ((0, time), *space.items()):
            root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(covariance)))
            draw = along(_single(root), draw, axis)
        total += draw
    # Independent tiles keep unit variance if blended by the roots of their shares.
    return total / np.sqrt(share)


def _variance_tile(
    geometry: Geometry,
    weights: Array,
    n_groups: int,
    windows: Sequence[Window],
    group: Array,
    _maps: Array,
    amplitude: Array,
) -> Array:
    amplitude = amplitude * np.sqrt(taper(windows))
    pairs = np.zeros((len(group), len(group)))
    for time, space in _factors(geometry, weights, windows) if amplitude.any() else ():
        spread = amplitude
        for axis, correlation in space.items():
            spread = along(_single(correlation), spread, axis)
        pairs += time * (amplitude.reshape(len(group), -1) @ spread.reshape(len(group), -1).T)
    return np.bincount(group, (pairs * (group[:, None] == group)).sum(axis=1), n_groups)


def _single(matrix: Array) -> Array:
    """In float32, without the tiny entries whose products would be subnormal and slow."""
    return np.where(np.abs(matrix) < 1e-7, 0, matrix).astype(np.float32)
