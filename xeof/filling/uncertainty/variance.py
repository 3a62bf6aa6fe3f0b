"""The standard error of each filled value, as a regression fitted to held-out errors."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import Tile, expand
from xeof.filling.uncertainty.posterior import KALMAN, Kalman

UNTRIED = 0.05
RIDGE = 0.05
MOST_VALUES = 40_000
GROUPS = 4
LARGEST_RATIO = 50
"""A wild value counts as about seven standard errors at most."""
SMALLEST_VARIANCE = 1e-10
COVERED, QUANTILE = 0.95, 1.959964


@dataclass(frozen=True)
class Features:
    """The widths of the surroundings that are looked at, in cells and in steps."""

    near: float = 1
    wide: float = 3
    far: float = 9
    recent: float = 1
    lately: float = 2
    long_ago: float = 4
    cell_prior: float = 0.02
    local_prior: float = 0.03
    """The densities of observations at which a local variance is half trusted."""

    def of(self, tile: Tile, posterior: Array, typical: float) -> Iterator[tuple[str, Array]]:
        """How empty a value's surroundings are, from 0 to 1, and the logs of their variability."""
        near, wide, far = (tile.density(0, cells) for cells in (self.near, self.wide, self.far))

        def void(density: Array) -> Array:
            return 1 - np.sqrt(density)

        def local(total: Array, share: Array, prior: Array | float, strength: float) -> Array:
            return (total + strength * prior) / (share + strength)

        around, recent = void(wide), void(tile.smooth(near, self.recent, 0))
        yield "void near", void(near)
        yield "void wide", around
        yield "void far", void(far)
        yield "void recently", recent
        yield "void wide and recently", around * recent
        yield "void far and long", void(tile.smooth(far, self.long_ago, 0))
        yield "void always", void(tile.mean_in_time(near))
        energy = tile.zeroed**2
        own = [tile.smooth(tile.mean_in_time(v), 0, self.near) for v in (energy, tile.seen)]
        usual = local(own[0], own[1], typical, self.cell_prior)
        yield "residuals of the cell", np.log(usual)
        nearby, share = tile.smooth(energy, 0, self.wide), wide * tile.sea(self.wide)
        yield "residuals nearby", np.log(local(nearby, share, usual, self.local_prior))
        nearby, share = (tile.smooth(values, self.lately, 0) for values in (nearby, share))
        yield "residuals lately", np.log(local(nearby, share, usual, self.local_prior))
        yield "unknown modes", np.log(_unknown(tile, posterior) + usual)
        yield "modes", np.log((tile.maps[None, :, :, tile.n_fixed :] ** 2).mean(axis=-1) + typical)


@dataclass(frozen=True)
class Slope:
    """A coefficient under clouds and in empty images, and its feature's least value in the fit."""

    clouds: float
    empty: float
    least: float | None = None


@dataclass(frozen=True)
class Variance:
    """exp(b0 + sum b_j f_j) over the features f, but at least what the unknown modes imply.

    The coefficients b pass from those under clouds to those of empty images as an image empties.
    The floor takes over in runs of empty images longer than any that was rehearsed.
    """

    typical: float
    """The variance of the residuals."""
    intercept: Slope
    slopes: Mapping[str, Slope]
    """By the name of the feature."""
    features: Features = Features()
    smoother: Kalman = KALMAN
    nearly_empty: float = 0.01

    @classmethod
    def fit(
        cls,
        cases: Sequence[HeldTile],
        errors: Sequence[Array],
        is_cloud: Sequence[bool],
        margin: float,
    ) -> "Variance":
        """Regress the squared errors on the features: those under clouds alone, and then all.

        One regression for both would let the large errors of empty images set the slopes, and
        carry them on to errors far too small in small gaps.
        """
        if not cases:
            return cls(1.0, Slope(0.0, 0.0), {})
        seen = sum(float(case.tile.seen.sum()) for case in cases)
        typical = sum(float(np.vdot(c.tile.zeroed, c.tile.zeroed)) for c in cases) / max(seen, 1)
        typical += SMALLEST_VARIANCE
        stride = 1 + sum(map(len, errors)) // MOST_VALUES

        def rows(case: HeldTile) -> tuple[Array, dict[str, Array]]:
            at = np.unravel_index(np.flatnonzero(case.held)[::stride], case.held.shape)
            found = cls.features.of(case.tile, case.posterior, typical)
            return at[0] % GROUPS, {k: np.broadcast_to(f, case.held.shape)[at] for k, f in found}

        groups, tables = zip(*thread_map(rows, cases), strict=True)
        names, group = list(tables[0]), np.concatenate(groups)
        features = np.concatenate([np.column_stack([*t.values()]) for t in tables], dtype=float)
        squares = np.concatenate([own[::stride] for own in errors], dtype=np.float64) ** 2
        squares += SMALLEST_VARIANCE
        cloud = np.repeat(is_cloud, list(map(len, groups))) | (not any(is_cloud))
        # Rehearsed gaps lie on top of real ones, so smaller gaps than theirs were never tried.
        # Nor were the small residuals of an image on its own that the modes have already seen.
        floored = [name.startswith("void") or cases[0].tile.positions[0] is None for name in names]
        least = np.where(floored, np.quantile(features[cloud], UNTRIED, axis=0), -np.inf)
        features = np.maximum(features, least)
        clouds = _scaled_regression(features[cloud], squares[cloud], group[cloud], margin)
        empty = clouds if cloud.all() else _scaled_regression(features, squares, group, margin)
        floors = [None, *(None if np.isinf(end) else end for end in least.tolist())]
        intercept, *slopes = map(Slope, clouds, empty, floors)
        return cls(typical, intercept, dict(zip(names, slopes, strict=True)))

    def predict(self, tile: Tile, posterior: Array) -> Array:
        """The variance of the error at each value, in typical anomalies squared."""
        if all(places is None for places in tile.positions[1:]):
            # A tile of unrelated cells is an arbitrary part of its image, and must leave no trace.
            emptiness = posterior.max(axis=1, initial=0)
        else:
            emptiness = np.exp(-tile.seen.mean(axis=(1, 2)) / self.nearly_empty)

        def by_image(slope: Slope) -> Array:
            mixed = np.array([slope.clouds, slope.empty]) @ [1 - emptiness, emptiness]
            return mixed.astype(np.float32)[:, None, None]

        total = np.zeros_like(tile.residual) + by_image(self.intercept)
        for name, feature in self.features.of(tile, posterior, self.typical):
            if slope := self.slopes.get(name):
                floored = feature if slope.least is None else np.maximum(feature, slope.least)
                total += by_image(slope) * floored
        return np.maximum(np.exp(total, out=total), _unknown(tile, posterior**2), out=total)


def _scaled_regression(features: Array, squares: Array, group: Array, margin: float) -> list[float]:
    """The intercept and the slopes, scaled on groups of images left out of the regression.

    Real errors have heavy tails, so the scale is the larger of the one that gives them unit
    variance and the one that puts 95% of them within 1.96 standard errors, times `margin`.
    """
    # A feature that hardly varied in the rehearsals must not be trusted where it does.
    centre, spread = features.mean(axis=0), np.maximum(features.std(axis=0), 0.15)
    design = np.column_stack([np.ones(len(squares)), (features - centre) / spread])
    start = np.append(np.log(squares.mean()), np.zeros(len(centre)))
    coefficients = _gamma_regression(design, squares, start)
    predicted = design @ coefficients
    for out in (group == number for number in np.unique(group)):
        if not out.all():
            predicted[out] = design[out] @ _gamma_regression(
                design[~out], squares[~out], coefficients
            )
    ratio = np.minimum(squares * np.exp(-predicted), LARGEST_RATIO)
    scale = margin * max(ratio.mean(), np.quantile(ratio, COVERED) / QUANTILE**2)
    slopes = coefficients[1:] / spread
    return [float(coefficients[0] + np.log(scale) - slopes @ centre), *slopes.tolist()]


def _gamma_regression(design: Array, squares: Array, coefficients: Array) -> Array:
    """Fisher scoring with a log link, and a ridge on all but the first column."""
    ridge = np.append(0, np.full(design.shape[1] - 1, RIDGE * len(squares) + 10))
    information = design.T @ design + np.diag(ridge)
    for _ in range(40):
        ratio = np.minimum(squares * np.exp(design @ -coefficients), LARGEST_RATIO)
        step = np.linalg.solve(information, (ratio - 1) @ design - ridge * coefficients)
        coefficients = coefficients + step / max(1, 2 * np.abs(step).max())
        if np.abs(step).max() < 3e-3:
            break
    return coefficients


def _unknown(tile: Tile, share: Array) -> Array:
    """The variance of the modes, each times its `share`."""
    return expand(share.astype(np.float32), tile.maps[..., tile.n_fixed :] ** 2)
