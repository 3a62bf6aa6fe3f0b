"""How the errors of a fill are correlated: for ensembles, and for the error of a mean.

The correlation is a weighted sum of exp(-dt / memory) exp(-d^2 / 2 length^2). The last length is
infinite, for errors that a whole image shares. That part is handled apart from the tiles.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xeof.engine import Array, PerSample, PerValue, blend, total
from xeof.engine.tiles import Window, taper
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import FAR, Positions, along

MEMORIES = (1e-3, 1, 3, 10, 1e12)
LENGTHS = (1e-3, 1, 2, 4, 8, 16, 1e12)
LAGS = (0, 1, 2, 4, 8, 16, 32)
FEWEST_PAIRS = 30


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: Array
    """Of each (memory, length)."""
    memories: tuple[float, ...]
    lengths: tuple[float, ...]


@dataclass(frozen=True)
class Correlation:
    clouds: Mixture
    empty: Mixture
    nearly_empty: float = 0.03
    """Below about this observed fraction, an image's errors are like those of an `empty` one."""

    def regimes(self, coverage: Array) -> Iterator[tuple[Mixture, Array]]:
        """Each mixture, and the root of its share of each row's variance."""
        empty = np.exp(-coverage / self.nearly_empty)
        empty[empty < 0.01] = 0
        for mixture, share in ((self.clouds, 1 - empty), (self.empty, empty)):
            if share.any():
                yield mixture, np.sqrt(share, dtype=np.float32)[:, None, None]


def fit_mixture(fields: Sequence[tuple[Array, Positions]]) -> Mixture:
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
                    sums_at = [np.einsum("tyx,tyx", a[pair[0]], a[pair[1]]) for a in (values, seen)]
                    sums[lags[0], max(lags[1:])] += sums_at
    weights = np.zeros((len(MEMORIES), len(LENGTHS)))
    weights[0, 0] = 1
    usable = {lags: own for lags, own in sorted(sums.items()) if own[1] >= FEWEST_PAIRS}
    if (0, 0) not in usable or not usable[0, 0][0]:
        return Mixture(weights, MEMORIES, LENGTHS)
    (dt, distance), (products, count) = np.array(list(usable)).T, np.array(list(usable.values())).T
    design = _in_time(dt[:, None], MEMORIES)[:, :, None] * _in_space(
        distance[:, None, None], LENGTHS
    )
    design = design.reshape(len(dt), -1)
    # A sum over a region has more pairs at long lags than at short ones.
    trust = np.sqrt(count / count[0] * (1 + np.minimum(distance, LAGS[-1])))
    trust[0] = 100
    correlation = products / count / (products[0] / count[0])
    # Where lags are too few to tell scales apart, the shorter one is taken.
    cost = 1e-2 * np.add.outer(np.arange(len(MEMORIES)), np.arange(len(LENGTHS))).ravel()
    system = np.vstack([design * trust[:, None], cost]), np.append(correlation * trust, 0)
    solution = nnls(*system, maxiter=5000)[0]
    return Mixture(solution.reshape(weights.shape) / solution.sum(), MEMORIES, LENGTHS)


def noise(geometry: Geometry, mixture: Mixture, seed: Sequence[int], chunks: Any) -> Array:
    """Gaussian noise of unit variance and this correlation, on dask if there are `chunks`."""
    local, shared = (
        blend(
            own.tiles(), _noise_tile, {"geometry": own, "mixture": part, "seed": (*seed, n)}, lazy
        )
        for n, ((own, part), lazy) in enumerate(
            zip(_parts(geometry, mixture), (chunks, None), strict=True)
        )
    )
    return local + shared


def variance_of_sums(geometry: Geometry, mixture: Mixture, amplitude: Array, group: Array) -> Array:
    """For each group of rows, the variance of the sum of `amplitude` times `noise`.

    Cost: one filter along y and x and one product over time for each length, per tile.
    """
    fields = amplitude, amplitude.sum(axis=(0, 2, 3), keepdims=True)
    groups = {"group": PerSample(group), "n_groups": group.max() + 1}
    local, shared = (
        total(
            own.tiles(),
            _variance_tile,
            dict(groups, geometry=own, mixture=part, amplitude=PerValue(field)),
        )
        for (own, part), field in zip(_parts(geometry, mixture), fields, strict=True)
    )
    return local + shared


def _parts(geometry: Geometry, mixture: Mixture) -> Iterator[tuple[Geometry, Mixture]]:
    """The local part on the grid, and the shared part on a grid of one cell."""
    shape, steps = (1, geometry.shape[1], 1, 1), (geometry.steps[0], None, None)
    yield geometry, replace(mixture, weights=mixture.weights[:, :-1])
    yield (
        Geometry(shape, steps, False, geometry.tiling),
        replace(mixture, weights=mixture.weights[:, -1:]),
    )


def _in_time(lag: Array, memories: Sequence[float]) -> Array:
    return np.exp(-np.minimum(lag / np.array(memories), 50))


def _in_space(distance: Array, length: Sequence[float] | float) -> Array:
    return np.exp(-np.minimum(0.5 * (distance / np.array(length)) ** 2, 50))


def _factors(
    geometry: Geometry, mixture: Mixture, windows: Sequence[Window]
) -> Iterator[tuple[Array, dict[int, Array]]]:
    """For each length in use, the covariance in time and the correlations along y and x."""
    time, *space = geometry.positions(windows)
    time = FAR * np.arange(len(windows[1].taper)) if time is None else time
    kernels = _in_time(np.abs(time[:, None] - time)[..., None], mixture.memories)
    weights = mixture.weights
    for number in np.flatnonzero(weights.sum(axis=0) > 1e-4):
        related = [(axis, p) for axis, p in enumerate(space, 1) if p is not None and number]
        yield (
            kernels @ weights[:, number],
            {axis: _in_space(p[:, None] - p, mixture.lengths[number]) for axis, p in related},
        )


def _noise_tile(
    windows: Sequence[Window], geometry: Geometry, mixture: Mixture, seed: Sequence[int]
) -> Array:
    rng = np.random.default_rng([*seed, *(window.start + window.size for window in windows)])
    share = taper(windows)
    noise = np.zeros_like(share)
    for time, space in _factors(geometry, mixture, windows):
        draw = rng.standard_normal(share.shape, dtype=np.float32)
        for axis, covariance in ((0, time), *space.items()):
            root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(covariance)))
            draw = along(_single(root), draw, axis)
        noise += draw
    # Independent tiles keep unit variance if blended by the roots of their shares.
    return noise / np.sqrt(share)


def _variance_tile(
    windows: Sequence[Window],
    geometry: Geometry,
    mixture: Mixture,
    n_groups: int,
    group: Array,
    amplitude: Array,
) -> Array:
    amplitude = amplitude * np.sqrt(taper(windows))
    pairs = np.zeros((len(group), len(group)))
    for time, space in _factors(geometry, mixture, windows) if amplitude.any() else ():
        spread = amplitude
        for axis, correlation in space.items():
            spread = along(_single(correlation), spread, axis)
        pairs += time * (amplitude.reshape(len(group), -1) @ spread.reshape(len(group), -1).T)
    return np.bincount(group, (pairs * (group[:, None] == group)).sum(axis=1), n_groups)


def _single(matrix: Array) -> Array:
    """In float32, without the tiny entries whose products would be subnormal and slow."""
    return np.where(np.abs(matrix) < 1e-7, 0, matrix).astype(np.float32)
