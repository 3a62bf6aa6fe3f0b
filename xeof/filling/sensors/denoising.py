"""The best estimate of a tile at its observations, each of which has a noise of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from xeof.engine import Array
from xeof.filling.kriging.covariance import Covariance, fit_covariance
from xeof.filling.kriging.solver import laplacian_basis
from xeof.filling.tiles.tile import Positions, along, gaussian

PRECISE_SHARE, PRECISE_RANGE = 0.15, 2.5
"""The precise values have up to so many times the variance that this share of all stays under."""
DRIFT = 1.25
"""New images differ more from the means of a record than its own do."""
WIDTHS = ((0, 1), (1, 2), (3, 6))
"""In steps and in cells: the neighbourhoods whose precision says how well a value is known."""

Piece = tuple[Array, Array, Positions]
"""The values of a (time, y, x) tile and the variances of their noise, both NaN in the gaps."""


@dataclass(frozen=True, eq=False)
class Denoiser:
    """Optimal interpolation with a stationary covariance of the signal."""

    covariance: Covariance
    precise: float
    """The typical variance of the noise of the precise values."""
    together: Array
    alone: Array
    last: Array
    """The coefficients of `variance`: in a record, for a new image, and for one with a history."""
    usual: float
    """The `spread` of the record."""
    recalled: int = 4
    """How many steps back a history helps."""
    iterations: int = 30
    most_precise: float = 30
    """No value counts for more than so many precise ones, which would slow the iteration."""

    @classmethod
    def fit(cls, pieces: Sequence[Piece], seed: int) -> Self:
        """The covariance is that of the precise values, less their noise."""
        noises = np.concatenate([own[np.isfinite(own)] for _, own, _ in pieces])
        limit = PRECISE_RANGE * np.quantile(noises, PRECISE_SHARE)
        precise = max(float(noises[noises <= limit].mean()), 1e-4 * float(noises.mean()), 1e-8)
        fields = [(np.where(own <= limit, values, np.nan), at) for values, own, at in pieces]
        found = fit_covariance(fields)
        usual = float(np.mean([spread(values, own).mean() for values, own, _ in pieces]))
        weights = found.weights.copy()
        weights[0, 0] = max(weights[0, 0] - precise, 0.02 * precise)
        found, none = replace(found, weights=weights, nugget=1e-7), np.zeros(0)
        model = cls(found, precise, none, none, none, usual)
        single = [(values[:8], own[:8], (None, *at[1:])) for values, own, at in pieces]
        span, rng = model.recalled + 1, np.random.default_rng(seed)
        short = [
            (values[rows], own[rows], (at[0] if at[0] is None else at[0][rows], *at[1:]))
            for values, own, at in pieces
            for rows in (slice(start, start + span) for start in range(0, len(own), span))
        ]
        together = model._calibrated(pieces, rng)
        alone, last = model._calibrated(single, rng), model._calibrated(short, rng, slice(-1, None))
        margin = np.log(DRIFT) * np.eye(len(alone))[0]
        return replace(model, together=together, alone=alone + margin, last=last + margin)

    def unrest(self, values: Array, noise: Array, positions: Positions) -> Array:
        """The factor, from 1 up, by which the signal varies more here than the covariance says."""
        own = spread(values, noise)
        own = own if positions[0] is None else own.mean(keepdims=True)
        ratio = own / max(self.usual, self.precise)
        return ratio.clip(1, self.most_precise).astype(np.float32)[:, None, None]

    def estimate(self, values: Array, noise: Array, positions: Positions) -> Array:
        """The conditional mean: x = B L u, where (I + L B' D B L) u = L B' D y.

        B is the basis in which the covariance is L^2, and D holds the precisions. It is solved by
        conjugate gradients, preconditioned as if D were constant. That is slow to converge only
        deep in the gaps, which are not asked for. Cost: two transforms an iteration.
        """
        precision, (bases, root) = self._precision(noise), self._spectrum(positions)
        # Images that have no neighbours in time must not affect each other.
        axes = tuple(axis for axis in range(3) if axis or positions[0] is not None)

        def total(array: Array) -> Array:
            return array.sum(axis=axes, keepdims=True, dtype=np.float64)

        def ratio(above: Array, below: Array) -> Array:
            # A residual that has shrunk to the end of single precision takes no more steps.
            return (above * (below > 1e-30) / np.maximum(below, 1e-30)).astype(np.float32)

        values = np.nan_to_num(values)
        level = ratio(total(values * precision), total(precision))
        typical = ratio(total(precision), total(np.ones_like(precision)))
        inverse = 1 / (1 + root**2 * typical)
        left = root * _turned((values - level) * precision, bases, True)
        found, direction = np.zeros_like(left), inverse * left
        size = total(left * direction)
        for _ in range(self.iterations):
            image = precision * _turned(root * direction, bases, False)
            image = direction + root * _turned(image, bases, True)
            step = ratio(size, total(direction * image))
            found += step * direction
            left -= step * image
            size, before = total(left * left * inverse), size
            direction = inverse * left + ratio(size, before) * direction
        return _turned(root * found, bases, False) + level

    def variance(self, noise: Array, positions: Positions) -> Array:
        """That of the estimate's error at each observation, and its mean nearby in the gaps."""
        weights = self.alone if positions[0] is None else self.together
        seen = np.isfinite(noise).astype(np.float32)
        found = np.fmin(np.exp(self._features(noise, positions) @ weights) * self.precise, noise)
        total, share = (_smooth(own, positions, *WIDTHS[-1]) for own in (found * seen, seen))
        usual = np.exp(weights[0]) * self.precise
        return np.where(seen > 0, found, (total + 1e-3 * usual) / (share + 1e-3)).astype(np.float32)

    def _precision(self, noise: Array) -> Array:
        least = self.precise / self.most_precise
        return np.nan_to_num(1 / np.maximum(noise, least)).astype(np.float32)

    def _spectrum(self, positions: Positions) -> tuple[dict[int, Array], Array]:
        """The basis along each axis that has neighbours, and the signal's size in it."""
        bases = [
            None if p is None else laplacian_basis(tuple(np.diff(p).round(3))) for p in positions
        ]
        spectrum = self.covariance.spectrum([own and own[0] for own in bases])
        return {axis: own[1] for axis, own in enumerate(bases) if own}, np.sqrt(spectrum)

    def _features(self, noise: Array, positions: Positions) -> Array:
        own = self._precision(noise) * np.float32(self.precise)
        logs = [np.log(_smooth(own, positions, *widths) + 1e-4) for widths in WIDTHS]
        return np.stack([np.ones_like(own), np.log(own + 1e-4), *logs], axis=-1)

    def _calibrated(
        self, pieces: Sequence[Piece], rng: np.random.Generator, rows: slice = slice(None)
    ) -> Array:
        """Fit log variances to the errors on fields that are drawn from the covariance.

        It is a gamma regression with a log link, by Fisher's scoring.
        """
        features, squares = [], []
        for _, noise, positions in pieces:
            (bases, root), seen = self._spectrum(positions), np.isfinite(noise)
            signal, error = rng.standard_normal((2, *noise.shape), np.float32)
            signal = _turned(root * signal, bases, False)
            found = self.estimate(signal + error * np.sqrt(noise), noise, positions)
            features.append(self._features(noise, positions)[rows][seen[rows]])
            squares.append((found - signal)[rows][seen[rows]] ** 2 / self.precise)
        design, target = (np.concatenate(own, dtype=np.float64) for own in (features, squares))
        ridge = np.diag([1e-9, *[10.0] * (design.shape[1] - 1)])
        weights = np.eye(design.shape[1])[0] * np.log((target.sum() + 1) / (len(target) + 1))
        for _ in range(25 * bool(len(target))):
            score = design.T @ (target * np.exp(-design @ weights) - 1) - ridge @ weights
            step = np.linalg.solve(design.T @ design + ridge, score)
            weights += step / max(1, np.abs(design @ step).max())
        return weights


def spread(values: Array, noise: Array) -> Array:
    """The variance of the signal within each image, or 0 if that shows none."""
    seen = np.isfinite(values)
    count = np.maximum(seen.sum(axis=(1, 2)), 1)
    mean = np.nansum(values, axis=(1, 2)) / count
    return (np.nansum((values - mean[:, None, None]) ** 2 - noise, axis=(1, 2)) / count).clip(0)


def _turned(values: Array, bases: dict[int, Array], forward: bool) -> Array:
    for axis, vectors in bases.items():
        values = along(vectors.T if forward else vectors, values, axis)
    return values


def _smooth(values: Array, positions: Positions, steps: float, cells: float) -> Array:
    for axis, (places, width) in enumerate(zip(positions, (steps, cells, cells), strict=True)):
        if places is not None and width:
            weights = gaussian(places, width)
            values = along(weights / np.float32(np.sqrt(2 * np.pi) * width), values, axis)
    return values
