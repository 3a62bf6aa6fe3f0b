"""Fit the `Correlation` of a fill's errors to those of its rehearsals."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import Positions, along
from xeof.filling.uncertainty.correlation import Mixture, Regime, in_space, in_time, single
from xeof.linalg.masked import split_gaps

MEMORIES = (1e-3, 1, 3, 10, 1e12)
LENGTHS = (1e-3, 0.7, 1.4, 2.5, 4, 8, 16, 32, 1e12)
FINE = 0.9
"""The lengths that make up this share of the squared step between cells count as texture."""
SHIFTS, POWERS = np.linspace(-4, 2, 41), np.linspace(-1.5, 0, 11)
"""What is tried for the log of the odds of the texture, and for its `Regime.power`."""
SURELY_BROAD = 0.15
"""A smaller broad share may be chance, and is not to be blown up."""
LEAST_STEP = 0.4
LAGS = (0, 1, 2, 4, 8, 16, 32)
SUM_TRUST = 0.15
FEWEST_PAIRS, MOST_CELLS = 30, 1000


class Errors(NamedTuple):
    """On one tile: the errors, with NaN where nothing was hidden, and their predicted variance."""

    values: Array
    variance: Array
    truth: Array
    """The hidden values themselves."""
    positions: Positions


class Sums(NamedTuple):
    """The variance of a sum of errors over an image, divided by that of independent ones."""

    found: float
    by_length: Array
    """What it would be under each of the `LENGTHS` alone."""
    doubt: float
    """The standard error of `found`."""


def fit_regime(tiles: Sequence[Errors], larger: Sequence[Errors], whole: Sums | None) -> Regime:
    """The mixture that best matches the errors' variogram, split into texture and the rest.

    The odds of the texture then follow the steps between neighbours, here and in `larger` gaps.
    """
    weights = _weights(_variogram(tiles), [own for own in (_tile_sums(tiles), whole) if own])
    weights[0, [0, -1]] += 1e-12
    rough = weights.sum(axis=0) * 2 * (1 - in_space(np.ones(1), LENGTHS))
    is_fine = np.cumsum(rough) - rough < FINE * rough.sum()
    is_fine[[0, -1]] = True, False
    shares = np.array([weights[:, own].sum() for own in (~is_fine, is_fine)])
    broad, fine = (
        Mixture(weights * own / share, MEMORIES, LENGTHS)
        for own, share in zip((~is_fine, is_fine), shares, strict=True)
    )
    odds, (size, step) = shares[1] / shares[0], _steps([*tiles, *larger])
    if not size.size:
        return Regime(broad, fine, float(odds), 0.0)
    typical = np.median(size)
    shifts, powers = (own * min(1, shares[0] / SURELY_BROAD) for own in (SHIFTS, POWERS))
    logs = np.log(odds) + shifts[:, None, None] + powers[:, None] * (size - typical)
    slopes = np.array([rough[own].sum() for own in (~is_fine, is_fine)]) / shares
    predicted = size + np.log(slopes[1] + (slopes[0] - slopes[1]) / (1 + np.exp(logs)))
    # Large errors count most, since the law is carried on to larger ones. Ties change nothing.
    misfit = (predicted - step) ** 2 @ np.linspace(0, 2, len(size)) / len(size)
    misfit += 3e-4 * np.add.outer(shifts**2, powers**2)
    shift, power = np.unravel_index(misfit.argmin(), misfit.shape)
    odds *= np.exp(shifts[shift] - powers[power] * typical)
    return Regime(broad, fine, float(odds), float(powers[power]))


def _steps(tiles: Sequence[Errors]) -> tuple[Array, Array]:
    """By tenths of the predicted variance: its log, and that of the squared step that noise needs.

    That is the step between neighbours that the truth has and the fill lacks. It is no more than
    the errors' own step, and no less than a share of it, since the fill's detail may be false.
    """
    found = [np.zeros((3, 0), np.float32)]
    for own in tiles:
        for axis in (axis for axis in (1, 2) if own.positions[axis] is not None):
            error, truth = (np.diff(values, axis=axis) for values in (own.values, own.truth))
            variance = (np.delete(own.variance, 0, axis) + np.delete(own.variance, -1, axis)) / 2
            variance, truth, error = (values[error == error] for values in (variance, truth, error))
            found.append(np.stack([variance, error**2, truth**2 - (truth - error) ** 2]))
    if (table := np.hstack(found)).shape[1] < 10 * FEWEST_PAIRS:
        return np.zeros(0), np.zeros(0)
    tenths = np.array_split(table[:, np.argsort(table[0], kind="stable")], 10, axis=1)
    size, errors, lacking = np.transpose([own.mean(axis=1, dtype=float) for own in tenths])
    return np.log(size + 1e-30), np.log(lacking.clip(LEAST_STEP * errors, errors) + 1e-30)


def image_sums(errors: Array, places: Array, n_cells: float, alike: float) -> Sums | None:
    """From (row, cell) `errors` at a sample of all `n_cells`, at (cell, 2) `places`.

    `alike` is the mean correlation between levels.
    """
    values, seen = split_gaps(np.ascontiguousarray(errors, np.float64))
    squares, others = (values**2).sum(axis=1), np.maximum(seen.sum(axis=1) - 1, 0)
    if (pairs := squares @ others) == 0 or others.sum() < FEWEST_PAIRS:
        return None
    products = float((values.sum(axis=1) ** 2 - squares).sum())
    # Chance alone gives a sample so much, which would swamp the mean of a large grid.
    chance = np.sqrt(2 * squares @ squares) * (1 - len(places) / n_cells)
    some = slice(None, None, 1 + len(places) // MOST_CELLS)
    together = (seen[:, some] * (squares / (others + 1))[:, None]).T @ seen[:, some]
    np.fill_diagonal(together, 0)
    distance = np.linalg.norm(places[some, None] - places[some], axis=2)
    mean = np.array([np.vdot(together, in_space(distance, length)) for length in LENGTHS])
    partners = pairs / squares.sum() * n_cells / len(places)
    by_length = 1 + partners * alike * mean / (together.sum() + 1e-300)
    found = 1 + partners * max(products - chance, 0) / pairs
    return Sums(found, by_length, found * _doubt(squares * others) + partners * chance / pairs)


def _tile_sums(tiles: Sequence[Errors]) -> Sums | None:
    found, expected, sizes = np.zeros(2), np.zeros(len(LENGTHS)), [np.zeros(0)]
    for errors, variance, _, positions in tiles:
        rows = (errors == errors).any(axis=(1, 2))
        values, seen = split_gaps(errors[rows])
        found += np.sum(values.sum(axis=(1, 2), dtype=float) ** 2), np.vdot(values, values)
        amplitude = seen * np.sqrt(variance[rows])
        for number, length in enumerate(LENGTHS[:-1]):
            spread = amplitude
            for axis, own in enumerate(positions[1:], 1):
                if own is not None and number:
                    spread = along(single(in_space(own[:, None] - own, length)), spread, axis)
            expected[number] += np.vdot(amplitude, spread)
        sizes.append(amplitude.sum(axis=(1, 2), dtype=float) ** 2)
    if not found[1]:
        return None
    ratio, expected[-1] = max(found[0] / found[1], 1), np.concatenate(sizes).sum()
    return Sums(ratio, expected / expected[0], ratio * _doubt(np.concatenate(sizes)))


def _doubt(weights: Array) -> float:
    """The relative standard error of a weighted mean of squared normal values."""
    return float(np.sqrt(2 * weights @ weights) / weights.sum())


def correlation_root(errors: Array) -> Array:
    """The symmetric root of the correlation of (value, channel) `errors`, with rows of length 1."""
    values, seen = split_gaps(np.ascontiguousarray(errors, np.float64))
    squares = (values**2).T @ seen
    matrix = values.T @ values / (np.sqrt(squares * squares.T) + 1e-300)
    matrix *= seen.T @ seen >= FEWEST_PAIRS
    np.fill_diagonal(matrix, 1)
    spread, axes = np.linalg.eigh(matrix)
    root = axes * np.sqrt(spread.clip(0)) @ axes.T
    return (root / np.linalg.norm(root, axis=1, keepdims=True)).round(4)


def _variogram(tiles: Sequence[Errors]) -> dict[tuple[float, float], Array]:
    """By lag in time and in space: over pairs of standardised errors, sum ab, a^2 + b^2 and 1."""
    sums: dict[tuple[float, float], Array] = defaultdict(lambda: np.zeros(3))
    for errors, variance, _, (time, *space) in tiles:
        values, seen = split_gaps((errors / np.sqrt(variance)).clip(-5, 5))
        squares, (nt, ny, nx) = values**2, errors.shape
        along_y, along_x = (LAGS if places is not None else (0,) for places in space)
        for dt in LAGS[:-1] if time is not None else (0,):
            for dy, dx in sorted({(lag, 0) for lag in along_y} | {(0, lag) for lag in along_x}):
                if dt < nt and dy < ny and dx < nx:
                    one, other = np.s_[: nt - dt, : ny - dy, : nx - dx], np.s_[dt:, dy:, dx:]
                    pairs = (values, values), (squares, seen), (seen, squares), (seen, seen)
                    ab, aa, bb, count = (np.einsum("tyx,tyx", a[one], b[other]) for a, b in pairs)
                    sums[dt, max(dy, dx)] += ab, aa + bb, count
    return {lags: own for lags, own in sorted(sums.items()) if own[2] >= FEWEST_PAIRS and own[1]}


def _weights(sums: dict[tuple[float, float], Array], totals: Sequence[Sums]) -> Array:
    """The (memory, length) weights, by non-negative least squares."""
    from scipy.optimize import nnls

    weights = np.zeros((len(MEMORIES), len(LENGTHS)))
    if (0, 0) not in sums:
        weights[0, 0] = 1
        return weights
    (dt, distance), (products, squares, count) = (np.array([*a]).T for a in (sums, sums.values()))
    correlation = 2 * products / squares
    # A mean has most of its pairs at long lags. Texture lies in how far short ones fall below 1.
    trust = np.sqrt(count / count[0] * (1 + distance))
    trust /= np.where(dt == 0, np.maximum(1 - correlation, 0.01), 1)
    trust[0] = 1000
    design = in_time(dt[:, None], MEMORIES)[:, :, None] * in_space(distance[:, None, None], LENGTHS)
    # Where lags are too few to tell scales apart, the shorter one is taken.
    cost = 1e-2 * np.add.outer(np.arange(len(MEMORIES)), np.arange(len(LENGTHS))).ravel()
    # Each lag is noisy, and a sum over many cells would add up their noise.
    rows = [SUM_TRUST * np.tile(own.by_length / own.doubt, len(MEMORIES)) for own in totals]
    design = np.vstack([design.reshape(len(dt), -1) * trust[:, None], *rows, cost])
    wanted = np.concatenate(
        [correlation * trust, [SUM_TRUST * own.found / own.doubt for own in totals], [0]]
    )
    solution = nnls(design, wanted, maxiter=5000)[0]
    return solution.reshape(weights.shape) / solution.sum()
