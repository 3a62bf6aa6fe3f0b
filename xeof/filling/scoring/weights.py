"""Score small corrections, which a few bad holes would otherwise decide."""

from collections.abc import Sequence

import numpy as np

from xeof.engine import Array
from xeof.filling.stages import HeldTile, all_left, at_held

REACH_CELLS = 5
LEAST_GAIN = 0.0005
"""A smaller one would be reported as 0.0%."""


def is_vector(cases: Sequence[HeldTile]) -> bool:
    """Whether they are of several components, whose fill must not depend on the choice of axes."""
    return len({case.variable for case in cases}) > 1


def reliability(cases: Sequence[HeldTile]) -> Array:
    """For weighted least squares: one over the typical error plus that around each value."""
    if is_vector(cases):
        return np.ones(sum(len(case.truth) for case in cases))
    sizes = []
    for case in cases:
        held = case.held[case.held.any(axis=(1, 2))]
        squares = np.zeros(held.shape, np.float32)
        squares[held] = case.left**2
        total, count = (case.tile.smooth(v, 0, REACH_CELLS) for v in (squares, held.astype("f4")))
        if all(places is None for places in case.tile.positions[1:]):
            total, count = (own.sum(axis=(1, 2), keepdims=True) + 0 * own for own in (total, count))
        sizes.append(np.sqrt(total[held] / count[held]))
    typical = np.sqrt(np.mean(all_left(cases) ** 2))
    return 1 / (np.concatenate(sizes) + typical + 1e-12)


def lowers_error(cases: Sequence[HeldTile], corrections: Sequence[Array]) -> bool:
    """Whether they also do so with every hidden value counted alike."""
    left = all_left(cases)
    limit = (1 - LEAST_GAIN) * np.linalg.norm(left)
    return bool(np.linalg.norm(left - at_held(cases, corrections)) < limit)
