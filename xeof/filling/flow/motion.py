"""The motion in a sequence of images, and images carried along it.

A motion is a (2, time, y, x) array: cells along y and along x for each step in time.
"""

from dataclasses import dataclass

import numpy as np

from xeof.engine import Array
from xeof.filling.tiles.tile import along, gaussian


@dataclass(frozen=True)
class Tracking:
    """The method of Lucas and Kanade (1981), from coarse scales to fine, on what was seen."""

    steps: float = 2
    cells: float = 10
    """The widths over which the motion is taken to be uniform."""
    levels: int = 2
    """How often the images are halved. Motions of up to about 2 ** (levels + 1) cells are found."""
    rounds: int = 2
    finest: float = 0.7
    broadest: float = 4
    """The features that are followed lie between these widths."""
    damping: float = 1e-3
    longest_step: float = 2.5
    """In typical steps. Images further apart say nothing of the motion."""

    def motion(self, values: Array, seen: Array, steps: Array, level: int = 0) -> Array:
        """That midway between each pair of complete images. Cost: O(T + Y + X) per value.

        It solves (sum w g g') u = -sum w g d, with g the gradient, d the change that the motion so
        far leaves, and w a Gaussian window, divided by the local contrast so that weak features
        count too. Wider windows add a little, and so carry the motion into gaps.
        """
        if level < self.levels and min(values.shape[1:]) >= 16:
            coarse = self.motion(_halved(values), _halved(seen), steps, level + 1)
            doubled = coarse.repeat(2, 2).repeat(2, 3)[..., : values.shape[1], : values.shape[2]]
            motion = np.stack([2 * _smooth(own, 0, 1) for own in doubled])
        else:
            motion = np.zeros((2, *values[1:].shape), np.float32)
        features = _smooth(values, 0, self.finest) - _smooth(values, 0, self.broadest)
        seen, cells = _smooth(seen, 0, self.finest) ** 2, max(self.cells / 1.5**level, 3)
        for _ in range(self.rounds):
            motion = self._refined(motion, features, seen, steps, cells)
        return motion

    def _refined(
        self, motion: Array, features: Array, seen: Array, steps: Array, cells: float
    ) -> Array:
        usable = (steps <= self.longest_step)[:, None, None]
        elapsed = np.where(usable, steps[:, None, None], 0).astype(np.float32)
        back, forth = (Warp.by(sign * elapsed / 2 * motion) for sign in (-1, 1))
        before, after = back(features[:-1]), forth(features[1:])
        change, (dy, dx) = after - before, np.gradient((before + after) / 2 * elapsed, axis=(1, 2))
        contrast = dy**2 + dx**2 + change**2
        weight = back(seen[:-1]) * forth(seen[1:]) * (back.inside & forth.inside & usable)
        weight /= _smooth(contrast, 0, 2) + 0.3 * contrast.mean() + 1e-20
        explained = dy * motion[0] + dx * motion[1] - change

        def pooled(product: Array) -> Array:
            near = _smooth(product * weight, self.steps, cells)
            return near + 0.1 * _smooth(near, 3 * self.steps, 2 * cells) + 0.02 * near.mean()

        yy, yx, xx, y, x = map(pooled, (dy * dy, dy * dx, dx * dx, dy * explained, dx * explained))
        ridge = self.damping * (yy + xx).mean() + 1e-12
        yy, xx = yy + ridge, xx + ridge
        return np.stack([xx * y - yx * x, yy * x - yx * y]) / (yy * xx - yx**2)


@dataclass(frozen=True)
class Warp:
    """Reads images at places that are displaced from their cells."""

    corner: Array
    """The flat index of the cell before each place, in an image with a margin."""
    shares: tuple[Array, Array]
    inside: Array

    @classmethod
    def by(cls, displacement: Array) -> Warp:
        _, n_images, ny, nx = displacement.shape
        y = np.arange(ny, dtype=np.float32)[:, None] + displacement[0]
        x = np.arange(nx, dtype=np.float32) + displacement[1]
        inside = (y > -0.3) & (y < ny - 0.7) & (x > -0.3) & (x < nx - 0.7)
        (down, row), (across, column) = np.modf(y.clip(0, ny - 1)), np.modf(x.clip(0, nx - 1))
        rows = np.arange(n_images)[:, None, None] * (ny + 3) + row.astype(np.intp)
        return cls(rows * (nx + 3) + column.astype(np.intp), (down, across), inside)

    def __call__(self, images: Array, cubic: bool = False) -> Array:
        """Linear, or cubic after Keys (1981), which blurs less."""
        padded = np.pad(images, [(0, 0), (1, 2), (1, 2)], "edge")
        flat, width = padded.ravel(), padded.shape[2]
        down, across = (_weights(share, cubic) for share in self.shares)
        total = np.zeros_like(images)
        for row, weight in down.items():
            taken = (w * flat[row * width + at :].take(self.corner) for at, w in across.items())
            total += weight * sum(taken)
        return total


def carried(
    values: Array, seen: Array, motion: Array, steps: Array, reach: int, onto: slice = slice(None)
) -> tuple[Array, Array]:
    """(lag, time, y, x): the images up to `reach` steps away, moved onto each, and their masks."""
    times, places = np.arange(len(values))[onto], np.append(0, np.cumsum(steps))
    stack, masks = np.zeros((2, 2 * reach + 1, *values[onto].shape), np.float32)
    stack[reach], masks[reach] = values[onto], seen[onto]
    for sign in (1, -1):
        displacement = np.zeros((2, *values[onto].shape), np.float32)
        for lag in range(1, reach + 1):
            source = (times + sign * lag).clip(0, len(values) - 1)
            pair = (source - (sign > 0)).clip(0, len(values) - 2)
            moved = motion[:, pair] * (sign * np.minimum(steps, reach)[pair, None, None]).astype(
                "f4"
            )
            midway = Warp.by(displacement + moved / 2)
            displacement += np.stack([midway(own) for own in moved])
            there = Warp.by(displacement)
            timely = abs(places[source] - places[onto]) <= 1.5 * lag
            timely &= source == times + sign * lag
            stack[reach + sign * lag] = there(values[source], cubic=True)
            shown = (there(seen[source]) > 0.6) & there.inside
            masks[reach + sign * lag] = shown & timely[:, None, None]
    return stack, masks


def _weights(share: Array, cubic: bool) -> dict[int, Array]:
    """By the place in a row of four cells, of which the second is before the point."""
    if not cubic:
        return {1: 1 - share, 2: share}
    return {
        0: share * (share * (1 - share / 2) - 0.5),
        1: 1 + share**2 * (1.5 * share - 2.5),
        2: share * (0.5 + share * (2 - 1.5 * share)),
        3: share**2 * (share - 1) / 2,
    }


def _smooth(values: Array, steps: float, cells: float) -> Array:
    for axis, width in enumerate((steps, cells, cells)):
        if width:
            weights = gaussian(np.arange(values.shape[axis]), width)
            values = along(weights / weights.sum(axis=1, keepdims=True), values, axis)
    return values


def _halved(values: Array) -> Array:
    even = np.pad(values, [(0, 0), *((0, size % 2) for size in values.shape[1:])], "edge")
    return (even[:, ::2, ::2] + even[:, 1::2, ::2] + even[:, ::2, 1::2] + even[:, 1::2, 1::2]) / 4
