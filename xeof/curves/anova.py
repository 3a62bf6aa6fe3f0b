"""One-way functional ANOVA of coefficients (Ramsay and Silverman 2005, ch. 13)."""

from dataclasses import dataclass

import numpy as np

from xeof.curves.harmonics import scatter
from xeof.engine import Array, thread_map

BATCH_LABELS = 2**20


@dataclass(frozen=True)
class Units:
    """What the test takes as independent: single curves, or blocks of curves of one group."""

    sums: Array
    """(unit, term): weighted sums of departures from the mean of all curves."""
    area: Array
    group: Array


@dataclass(frozen=True)
class Anova:
    """Members have axes (variable, function) or (variable, point), after any for the group."""

    fitted: Array
    error: Array
    """The standard error of each group's departure from the mean of the fitted curves."""
    f: Array
    r_squared: Array
    shuffled_f: Array
    """The largest F under each permutation."""
    p_value: float
    n_units: int


def anova(
    coefficients: Array,
    area: Array,
    group: Array,
    unit: Array | None,
    design: Array,
    permutations: int,
    seed: int,
) -> Anova:
    """F = (SSB / (G - 1)) / (SSE / (N - G)) at each point, and a permutation test of its maximum.

    `coefficients` is (curve, variable, function), and `group` and `unit` number the curves from 0.
    Sums of squares are weighted by `area`. Cost: N K^2, and N K for each permutation.
    """
    n_curves, *shape = coefficients.shape
    n_groups = int(group.max()) + 1
    flat = coefficients.reshape(n_curves, -1)
    design = np.kron(np.eye(shape[0]), design)

    def squares(rows: Array, weights: Array) -> Array:
        matrix = scatter(rows, weights, np.zeros(rows.shape[1]))
        return np.sum(design @ matrix * design, axis=1).clip(0)

    centre = area @ flat / area.sum()
    departures = flat - centre
    units = Units(departures * area[:, None], area, group)
    if unit is not None:
        first = np.unique(unit, return_index=True)[1]
        units = Units(_sum_by(unit[:, None], units.sums), np.bincount(unit, area), group[first])
    group_area = np.bincount(group, area)
    means = _sum_by(units.group[:, None], units.sums) / group_area[:, None]
    within = squares(departures - means[group], area)
    between = group_area @ (means @ design.T) ** 2
    total = within + between
    # Where all curves agree, the ratio would be one of rounding errors.
    own_largest = np.nanmax(total.reshape(shape[0], -1), axis=1).repeat(len(total) // shape[0])
    total[total <= 1e-12 * own_largest] = np.nan

    def f_of(share: Array) -> Array:
        with np.errstate(divide="ignore"):
            return share / (1 - share).clip(0) * (n_curves - n_groups) / (n_groups - 1)

    # Areas are not precisions: a weighted mean has variance s^2 sum(a^2) / sum(a)^2.
    n_units = len(units.area)
    spread = within
    if unit is not None:
        spread = squares(units.sums / units.area[:, None] - means[units.group], units.area)
    spread = spread / area.sum() * n_units / (n_units - n_groups)
    contrast = (np.eye(n_groups) - 1 / n_groups) ** 2
    factor = contrast @ (np.bincount(units.group, units.area**2) / group_area**2)

    share = between / total
    shuffled = _shuffled_shares(units, design / np.sqrt(total)[:, None], permutations, seed)
    # The allowance counts relabellings that give the same groups again, whatever the rounding.
    as_large = int(np.sum(shuffled >= np.nanmax(share) * (1 - 1e-9)))
    return Anova(
        fitted=(centre + means).reshape(n_groups, *shape),
        error=np.sqrt(np.outer(factor, spread)).reshape(n_groups, shape[0], -1),
        f=f_of(share).reshape(shape[0], -1),
        r_squared=share.reshape(shape[0], -1),
        shuffled_f=f_of(shuffled),
        p_value=(1 + as_large) / (1 + permutations) if permutations else np.nan,
        n_units=n_units,
    )


def _shuffled_shares(units: Units, design: Array, permutations: int, seed: int) -> Array:
    """The largest SSB / SST under each shuffle of the labels. F rises with it, as SST is fixed."""
    size, n_groups = len(units.group), int(units.group.max()) + 1
    batch = int(np.clip(BATCH_LABELS // max(size, n_groups * len(design)), 1, 256))

    def run(start: int) -> Array:
        count = min(batch, permutations - start)
        rng = np.random.default_rng([seed, start])
        labels = rng.permuted(np.tile(units.group, (count, 1)), axis=1)
        labels = (labels + n_groups * np.arange(count)[:, None]).T
        area = _sum_by(labels, units.area)
        between = (_sum_by(labels, units.sums) @ design.T) ** 2 / area[:, None]
        return np.nanmax(between.reshape(count, n_groups, -1).sum(axis=1), axis=1)

    return np.concatenate([[], *thread_map(run, range(0, permutations, batch))])


def _sum_by(labels: Array, rows: Array) -> Array:
    """Add each row into the sums that its row of `labels` names, by one sparse product."""
    from scipy.sparse import csc_array

    starts = np.arange(0, labels.size + 1, labels.shape[1])
    return csc_array((np.ones(labels.size), labels.ravel(), starts)) @ rows
