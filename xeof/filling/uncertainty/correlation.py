"""How the errors of a fill are correlated: for ensembles, and for the error of a mean.

The correlation is a weighted sum of exp(-dt / memory) exp(-d^2 / 2 length^2). The last length is
infinite, for errors that a whole image shares. That part is handled apart from the tiles.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xeof.engine import Array, PerSample, PerValue, blend, total
from xeof.engine.tiles import Window, taper
from xeof.filling.tiles.geometry import Geometry
from xeof.filling.tiles.tile import FAR, along
from xeof.filling.uncertainty.seams import SEAMS, Seams

UNUSED = 1e-4
"""A length with less weight is left out."""
Sources = Sequence[tuple[Sequence[int], float]]
"""The seeds of some white noises, and the weight of each in their sum."""


@dataclass(frozen=True, eq=False)
class Mixture:
    weights: Array
    """Of each (memory, length)."""
    memories: tuple[float, ...]
    lengths: tuple[float, ...]


@dataclass(frozen=True)
class Regime:
    """The errors under clouds, or those in empty images.

    Deep in a gap all fine detail is unknown already, so a larger error there is a broader one.
    """

    broad: Mixture
    fine: Mixture | None
    odds: float
    power: float
    """An error's variance v, in typical anomalies, goes to `fine` at these odds times v^power."""

    def parts(self, variance: Any) -> Iterator[tuple[Mixture, Any]]:
        """Each mixture, and its share of each value's variance."""
        if self.fine is None:
            yield self.broad, 1
            return
        broad = 1 / (1 + self.odds * (variance + 1e-12) ** self.power)
        yield from ((self.broad, broad), (self.fine, 1 - broad))


@dataclass(frozen=True, eq=False)
class Correlation:
    clouds: Regime
    empty: Regime
    layers: Array | None
    """The root of the correlation between levels, if there are several."""
    variables: Array
    """This variable's row of the root of the correlation between variables."""
    seams: Seams | None = SEAMS
    nearly_empty: float = 0.03
    """Below about this observed fraction, an image's errors are like those of an `empty` one."""

    def parts(self, coverage: Array, variance: Any) -> Iterator[tuple[Mixture, Any]]:
        """Each mixture, and the root of its share of the (layer, time, y, x) `variance`."""
        empty = np.exp(-coverage / self.nearly_empty).astype(np.float32)[:, None, None]
        empty[empty < 0.01] = 0
        for regime, rows in ((self.clouds, 1 - empty), (self.empty, empty)):
            for mixture, share in regime.parts(variance) if rows.any() else ():
                yield mixture, np.sqrt(rows * share)


def noise(
    geometry: Geometry, mixture: Mixture, layers: Array | None, sources: Sources, chunks: Any
) -> Array:
    """Gaussian noise of unit variance and this correlation, on dask if there are `chunks`."""
    drawn = []
    for number, (own, part) in enumerate(_parts(geometry, mixture, layers)):
        seeds = [((*seed, number), weight) for seed, weight in sources]
        operands = {"geometry": own, "mixture": part, "sources": seeds}
        drawn.append(blend(own.tiles(), _noise_tile, operands, None if number else chunks))
    return _mixed(layers, drawn[0] + drawn[1])


def variance_of_sums(
    geometry: Geometry, mixture: Mixture, layers: Array | None, amplitude: Array, group: Array
) -> Array:
    """For each group of rows, the variance of the sum of `amplitude` times `noise`.

    Cost: one filter along y and x and one product over time for each length, per tile.
    """
    mixed = _mixed(None if layers is None else layers.T, amplitude)
    fields = mixed, mixed.sum(axis=(0, 2, 3) if layers is None else (2, 3), keepdims=True)
    groups = {"group": PerSample(group), "n_groups": group.max() + 1}
    local, shared = (
        total(
            own.tiles(),
            _variance_tile,
            dict(groups, geometry=own, mixture=part, amplitude=PerValue(field)),
        )
        for (own, part), field in zip(_parts(geometry, mixture, layers), fields, strict=True)
    )
    return local + shared


def _mixed(root: Array | None, values: Array) -> Array:
    return values if root is None else np.tensordot(root.astype(np.float32), values, 1)


def _parts(
    geometry: Geometry, mixture: Mixture, layers: Array | None
) -> Iterator[tuple[Geometry, Mixture]]:
    """The local part on the grid, and the shared part on a grid of one cell."""
    shape = (1 if layers is None else len(layers), geometry.shape[1], 1, 1)
    steps = (geometry.steps[0], None, None)
    yield geometry, replace(mixture, weights=mixture.weights[:, :-1])
    yield (
        Geometry(shape, steps, False, geometry.tiling),
        replace(mixture, weights=mixture.weights[:, -1:]),
    )


def in_time(lag: Array, memories: Sequence[float]) -> Array:
    return np.exp(-np.minimum(lag / np.array(memories), 50))


def in_space(distance: Array, length: Sequence[float] | float) -> Array:
    return np.exp(-np.minimum(0.5 * (distance / np.array(length)) ** 2, 50))


def _factors(
    geometry: Geometry, mixture: Mixture, windows: Sequence[Window], least: float = UNUSED
) -> Iterator[tuple[Array, dict[int, Array]]]:
    """For each length in use, the covariance in time and the correlations along y and x."""
    time, *space = geometry.positions(windows)
    time = FAR * np.arange(len(windows[1].taper)) if time is None else time
    kernels = in_time(np.abs(time[:, None] - time)[..., None], mixture.memories)
    weights = mixture.weights
    for number in np.flatnonzero(weights.sum(axis=0) > least):
        related = [(axis, p) for axis, p in enumerate(space, 1) if p is not None and number]
        yield (
            kernels @ weights[:, number],
            {axis: in_space(p[:, None] - p, mixture.lengths[number]) for axis, p in related},
        )


def _noise_tile(
    windows: Sequence[Window], geometry: Geometry, mixture: Mixture, sources: Sources
) -> Array:
    place = [window.start + window.size for window in windows]
    rngs = [(np.random.default_rng([*seed, *place]), weight) for seed, weight in sources]
    share = taper(windows)
    noise = np.zeros_like(share)
    # Linked variables draw for every length, so that each length gets the same white noise.
    for time, space in _factors(geometry, mixture, windows, -1 if len(sources) > 1 else UNUSED):
        draw: Any = sum(w * rng.standard_normal(share.shape, dtype=np.float32) for rng, w in rngs)
        for axis, covariance in ((0, time), *space.items()):
            root = np.linalg.cholesky(covariance + 1e-7 * np.eye(len(covariance)))
            draw = along(single(root), draw, axis)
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
            spread = along(single(correlation), spread, axis)
        pairs += time * (amplitude.reshape(len(group), -1) @ spread.reshape(len(group), -1).T)
    return np.bincount(group, (pairs * (group[:, None] == group)).sum(axis=1), n_groups)


def single(matrix: Array) -> Array:
    """In float32, without the tiny entries whose products would be subnormal and slow."""
    return np.where(np.abs(matrix) < 1e-7, 0, matrix).astype(np.float32)
