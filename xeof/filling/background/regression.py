"""Regressions of a field on its helpers: one for all cells, and one for each cell."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from xeof.engine import Array
from xeof.linalg.masked import pair_products, solve_ridge, split_gaps

WEIGHT_SIZE, VALUES_PER_FREEDOM = 3, 30
"""A view's weight is expected to be about so large, and so many values to count as one."""
FEWEST = 30
MOST_PCS, VALUES_PER_PC, FOLDS = 64, 6, 5
NEVER = 1e12


@dataclass(frozen=True)
class Contrast:
    """(1 - a T)(1 - b S) of (2, row, cell, ...) arrays, which hold some cells and a neighbour each.

    T steps back in time and S to the neighbour. With the a and b of the residuals, least squares on
    the contrasts is generalised least squares (Cochrane and Orcutt 1949). It weighs the scales that
    gaps hide, where plain least squares weighs the largest, which any fill gets right.
    """

    follows: Array
    """Whether each row but the first follows the one before."""
    time: float = 0.0
    space: float = 0.0

    def __call__(self, values: Array) -> Array:
        own = values[0] - self.space * values[1] if self.space else values[0]
        return (own[1:] - self.time * own[:-1])[self.follows] if self.time else own

    def whitening(self, left: Array) -> Contrast:
        """That of these residuals."""
        found = replace(self, time=0.0, space=_correlation(left[0], left[1]))
        own = found(left)
        return replace(found, time=_correlation(own[1:][self.follows], own[:-1][self.follows]))


def _correlation(one: Array, other: Array) -> float:
    """It is 0 if few values have a partner."""
    both = np.isfinite(one + other)
    if both.sum() < max(FEWEST, 0.15 * np.isfinite(one).sum()):
        return 0.0
    one, other = one[both], other[both]
    return float(2 * one @ other / (one @ one + other @ other + 1e-300))


def regress(
    values: Array, views: Array, sizes: Array, contrast: Contrast, luck: float
) -> tuple[Array, float]:
    """The weights of the (..., view) `views`, and the share of the contrasts that they explain.

    `sizes` is the weight that each would have if it were the field in other units. The share is
    less what as many views of noise could explain, if `luck` values counted as one.
    """
    target, design = contrast(values), contrast(views)
    known = np.isfinite(target)
    target, design = target[known], design[known] * sizes
    if not target.any():
        return np.zeros(len(sizes)), 0.0
    normal, rhs, left = design.T @ design, design.T @ target, target
    for _ in range(2):
        ridge = np.mean(left**2) * VALUES_PER_FREEDOM / WEIGHT_SIZE**2 + 1e-10 * normal.max()
        weights = np.linalg.solve(normal + ridge * np.eye(len(rhs)), rhs)
        left = target - design @ weights
    chance = 4 * luck * len(sizes) / len(target)
    return weights * sizes, float(1 - left @ left / (target @ target) - chance)


def whitened(
    values: Array, views: Array, sizes: Array, plain: Contrast, luck: float
) -> tuple[Array, float]:
    """`regress` on the contrast that whitens what it leaves."""
    found = regress(values, views, sizes, plain, luck)
    for _ in range(3):
        found = regress(values, views, sizes, plain.whitening(values - views @ found[0]), luck)
    return found


def centred(values: Array, seen: Array) -> tuple[Array, Array]:
    """(2, row, cell, view) less each cell's mean where it is `seen`, and those means."""
    total = np.where(seen[..., None], values, 0).sum(axis=1, keepdims=True)
    mean = total / np.maximum(seen.sum(axis=1, keepdims=True), 1)[..., None]
    return values - mean, mean


def leading_pcs(views: Array, count: float) -> tuple[Array, Array]:
    """For (row, probe) anomalies, the matrix that gives their standardised PCs, and the variances.

    A cell with `count` observations can be regressed on that many.
    """
    _, singular, right = np.linalg.svd(views, full_matrices=False)
    rank = int(min(MOST_PCS, count / VALUES_PER_PC, np.sum(singular > 1e-4 * singular[0])))
    spread = singular[:rank] / np.sqrt(len(views))
    return right[:rank].T / spread, spread**2


def unexplained(series: Array, pcs: Array, weight: Array) -> Array:
    """What a regression on the PCs leaves of each series, over rows of that `weight`, at size 1."""
    root, design = (
        np.sqrt(weight / weight.sum())[:, None],
        np.column_stack([np.ones(len(pcs)), pcs]),
    )
    left = series - design @ np.linalg.lstsq(design * root, series * root)[0]
    return left / (np.linalg.norm(left * root, axis=0) + 1e-300)


def cell_equations(values: Array, guess: Array, pcs: Array) -> tuple[Array, Array]:
    """Each cell's packed normal equations for values - guess, on its guess, 1 and the PCs."""
    left, seen = split_gaps((values - guess).astype(np.float64))
    own, terms = guess * seen, np.vstack([np.ones(len(pcs)), pcs.T])
    normal = np.vstack([(own * own).sum(axis=0), terms @ own, pair_products(terms) @ seen])
    return normal, np.vstack([(own * left).sum(axis=0), terms @ left])


def choose_ridge(
    values: Array, guess: Array, pcs: Array, variances: Array
) -> tuple[Array, float, float]:
    """The ridge for `cell_equations` that best predicts whole periods which it has not seen.

    Beside it are the share of the variance that it leaves there, and that over the share which it
    leaves at the observations that it was fitted to. Cost: about 70 solves of every cell.
    """
    folds = np.array_split(np.arange(len(values)), FOLDS)
    each = [cell_equations(values[rows], guess[rows], pcs[rows]) for rows in folds]
    whole: list[Any] = [sum(own) for own in zip(*each, strict=True)]

    def squares(rows: Array, solution: Array) -> float:
        found = guess[rows] * (1 + solution[0]) + solution[1] + pcs[rows] @ solution[2:]
        return float(np.nansum((values[rows] - found) ** 2))

    def missed(ridge: Array) -> float:
        return sum(
            squares(rows, solve_ridge(whole[0] - normal, ridge, whole[1] - rhs))
            for rows, (normal, rhs) in zip(folds, each, strict=True)
        )

    def ridges(ridge: Array, step: int) -> Iterator[Array]:
        for size in (1, 10, 100):
            if step == 1:
                yield np.concatenate([[size * np.mean(guess**2) + 1e-30], ridge[1:]])
            else:
                for power in (0, 0.5, 1):
                    growth = (variances[:1] / variances) ** power
                    yield np.concatenate([ridge[:2], size * 0.1**power * growth])

    plain = np.concatenate([[NEVER * np.mean(guess**2) + 1e-30, 1e-3], NEVER + 0 * variances])
    best, least = plain, (without := missed(plain))
    for step in (0, 1):
        for ridge in list(ridges(best, step)):
            if (error := missed(ridge)) < 0.995 * least:
                best, least = ridge, error
    before, after = (
        squares(np.arange(len(values)), solve_ridge(whole[0], own, whole[1]))
        for own in (plain, best)
    )
    share = least / (without + 1e-300)
    return best, share, max(1.0, share * before / (after + 1e-300))
