"""The standard error of each filled value, as a regression fitted to held-out errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.rehearsal import Case
from xeof.filling.tile import Tile, expand

Model = Sequence[Any]
"""The typical residual variance, each feature's least value, and two sets of coefficients."""

VOIDS = 7
"""How many of the features, which come first, measure emptiness."""
UNTRIED = 0.05
NEARLY_EMPTY = 0.01
RIDGE = 0.05
MOST_VALUES = 40_000
GROUPS = 4
LARGEST_RATIO = 50
"""A wild value counts as about seven standard errors at most."""
SMALLEST_VARIANCE = 1e-10
COVERED, QUANTILE = 0.95, 1.959964


def variance(tile: Tile, doubt: Array, model: Model) -> Array:
    """exp(b0 + sum b_j f_j) over the features f, but at least what the modes' doubt implies.

    The coefficients b pass from those under clouds to those of empty images as an image empties.
    The floor takes over in runs of empty images longer than any that was rehearsed.
    """
    typical, floors, clouds, empty = model
    if all(places is None for places in tile.positions[1:]):
        # A tile of unrelated cells is an arbitrary part of its image, and must leave no trace.
        emptiness = doubt.max(axis=1, initial=0)
    else:
        emptiness = np.exp(-tile.seen.mean(axis=(1, 2)) / NEARLY_EMPTY)
    coefficients = np.outer(clouds, 1 - emptiness) + np.outer(empty, emptiness)
    intercept, *slopes = coefficients.astype(np.float32)[..., None, None]
    total = np.zeros_like(tile.residual) + intercept
    features = _features(tile, doubt, typical)
    for slope, least, feature in zip(slopes, floors, features, strict=False):
        total += slope * (feature if least is None else np.maximum(feature, least))
    return np.maximum(np.exp(total, out=total), _unknown(tile, doubt**2), out=total)


def fit_variance(
    cases: Sequence[Case], errors: Sequence[Array], is_cloud: Sequence[bool], margin: float
) -> Model:
    """Regress the squared errors on the features: those under clouds alone, and then all.

    One regression for both would let the large errors of empty images set the slopes, and carry
    them on to errors far too small in small gaps.
    """
    if not cases:
        return [1.0, [], [0.0], [0.0]]
    seen = sum(float(case.tile.seen.sum()) for case in cases)
    typical = sum(float(np.vdot(c.tile.zeroed, c.tile.zeroed)) for c in cases) / max(seen, 1)
    typical += SMALLEST_VARIANCE
    stride = 1 + sum(map(len, errors)) // MOST_VALUES

    def rows(case: Case) -> Array:
        at = np.unravel_index(np.flatnonzero(case.held)[::stride], case.held.shape)
        features = _features(case.tile, case.doubt, typical)
        columns = [np.broadcast_to(feature, case.held.shape)[at] for feature in features]
        return np.column_stack([at[0] % GROUPS, *columns])

    tables = list(thread_map(rows, cases))
    table = np.concatenate(tables, dtype=np.float64)
    group, features = table[:, 0], table[:, 1:]
    squares = np.concatenate([own[::stride] for own in errors], dtype=np.float64) ** 2
    squares += SMALLEST_VARIANCE
    cloud = np.repeat(is_cloud, list(map(len, tables))) | (not any(is_cloud))
    # Rehearsed gaps lie on top of real ones, so smaller gaps than theirs were never tried.
    # Nor were the small residuals of an image on its own that the modes have already seen.
    floored = features.shape[1] if cases[0].tile.positions[0] is None else VOIDS
    least = np.quantile(features[cloud, :floored], UNTRIED, axis=0)
    features[:, :floored] = np.maximum(features[:, :floored], least)
    clouds = _scaled_regression(features[cloud], squares[cloud], group[cloud], margin)
    empty = clouds if cloud.all() else _scaled_regression(features, squares, group, margin)
    return [typical, least.tolist() + [None] * (features.shape[1] - floored), clouds, empty]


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


def _unknown(tile: Tile, doubt: Array) -> Array:
    """The variance of the modes, each times its `doubt`."""
    return expand(doubt.astype(np.float32), tile.maps[..., tile.n_fixed :] ** 2)


def _features(tile: Tile, doubt: Array, typical: float) -> Iterator[Array]:
    """How empty a value's surroundings are, from 0 to 1, and the logs of their variability."""
    energy = tile.zeroed**2
    near, wide = tile.density(0, 1), tile.density(0, 3)
    far = tile.density(0, 9)

    def void(density: Array) -> Array:
        return 1 - np.sqrt(density)

    around, recent = void(wide), void(tile.smooth(near, 1, 0))
    yield from (void(near), around, void(far), recent, around * recent)
    yield from (void(tile.smooth(far, 4, 0)), void(tile.mean_in_time(near)))

    def local(total: Array, share: Array, prior: Array | float, strength: float) -> Array:
        return (total + strength * prior) / (share + strength)

    own = [tile.smooth(tile.mean_in_time(values), 0, 1) for values in (energy, tile.seen)]
    usual = local(own[0], own[1], typical, 0.02)
    yield np.log(usual)
    nearby, share = tile.smooth(energy, 0, 3), wide * tile.sea(3)
    yield np.log(local(nearby, share, usual, 0.03))
    yield np.log(local(tile.smooth(nearby, 2, 0), tile.smooth(share, 2, 0), usual, 0.03))
    yield np.log(_unknown(tile, doubt) + usual)
    yield np.log((tile.maps[None, :, :, tile.n_fixed :] ** 2).mean(axis=-1) + typical)
