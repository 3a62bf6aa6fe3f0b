"""Whether curves that span one period join up."""

import numpy as np

from xeof.engine import Array
from xeof.linalg.masked import split_gaps

CUTS = 40


def ends_meet(sample: Array, points: Array, period: float) -> bool | None:
    """Compare the jump from the last point round to the first with jumps inside the curves.

    A jump at a cut is the difference there between straight lines fitted on each side. The ends
    meet unless, in narrow or wide windows, the jumps at the seam exceed the 90th percentile of
    those at other cuts twofold in root mean square, or threefold in their mean, which shows a small
    shared trend. None if no curve has both ends.
    """
    size = len(points)
    values, seen = split_gaps(sample - np.nanmean(sample, axis=0))
    rounding = 1e-6 * np.nanmax(np.abs(sample))
    verdicts: list[bool] = []
    widths = sorted({2, max(2, size // 32)})
    # The widest windows mistake a bend for a jump, so they are only for sparse curves.
    for width in (*widths, size // 8):
        if not 2 <= width <= size // 2 or (verdicts and width not in widths):
            continue
        cuts = np.unique(np.linspace(width, size - width, CUTS).round().astype(int))
        rows = np.append(0, cuts)[:, None] + np.arange(-width, width)
        offsets = points[rows] - period * (rows < 0)
        offsets -= offsets[:, width - 1 : width + 1].mean(axis=1, keepdims=True)
        (before, variance), (after, other_variance) = (
            _extrapolate(values[rows[:, side]], seen[rows[:, side]], offsets[:, side])
            for side in (slice(width), slice(width, None))
        )
        precision = 1 / (variance + other_variance)
        usable = precision.any(axis=1)
        if not (usable[0] and usable[1:].any()):
            continue
        jumps, precision = (after - before)[usable], precision[usable]
        count, total = np.count_nonzero(precision, axis=1), precision.sum(axis=1)
        for allowed, sizes in (
            (2, np.sqrt((precision * jumps**2).sum(axis=1) / count)),
            (3, np.abs((precision * jumps).sum(axis=1)) / np.sqrt(total * count)),
        ):
            verdicts.append(sizes[0] <= allowed * np.quantile(sizes[1:], 0.9) + rounding)
    return all(verdicts) if verdicts else None


def _extrapolate(values: Array, seen: Array, offsets: Array) -> tuple[Array, Array]:
    """For (cut, point, curve) arrays: each line's value at offset 0, and its relative variance."""
    powers = offsets[:, None, :] ** np.arange(3)[:, None]
    count, first, second = (powers @ seen).swapaxes(0, 1)
    level, slope = (powers[:, :2] @ values).swapaxes(0, 1)
    determinant = count * second - first**2
    known = determinant > 1e-9 * count * second
    determinant[~known] = 1
    return (second * level - first * slope) / determinant, np.where(
        known, second / determinant, np.inf
    )
