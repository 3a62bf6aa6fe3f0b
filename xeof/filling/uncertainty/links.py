"""The correlation of each variable's errors, from the rehearsals of a fill."""

from collections.abc import Callable, Sequence

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.rehearsal import Refitted, Rehearsal, cases_of
from xeof.filling.stages import HeldTile
from xeof.filling.uncertainty.correlation import Correlation
from xeof.filling.uncertainty.correlation_fit import (
    DISTANT,
    Errors,
    correlation_root,
    distant_correlation,
    fit_regime,
)


def correlations(
    rehearsal: Rehearsal, groups: Sequence[int], errors: Callable[[HeldTile], Errors]
) -> tuple[Correlation, ...]:
    """Nearby errors are compared on the patches.

    Those far apart, at other levels or in other variables are not on one patch. For them the errors
    of the low-rank stage stand in, which are known at every gathered cell.
    """
    regimes = rehearsal.clouds, rehearsal.blackouts
    misses = [rehearsal.misses(folds) for folds in regimes]
    pooled, variable = np.concatenate(misses), rehearsal.problem.membership.argmax(axis=1)

    def of_group(folds: Sequence[Refitted], group: int) -> list[Errors]:
        return list(thread_map(errors, [c for c in cases_of(folds) if groups[c.variable] == group]))

    fitted = {}
    for group in set(groups):
        tiles = [of_group(folds, group) for folds in regimes]
        larger = of_group(rehearsal.long_gaps, group)
        first = list(groups).index(group)
        cells = np.flatnonzero(variable[: rehearsal.n_sampled] == first)
        places = rehearsal.places[cells] * _extent(rehearsal, first)
        fitted[group] = [
            fit_regime(own, larger, distant_correlation(missed[:, cells], places))
            for own, missed in zip(tiles, misses, strict=True)
        ]
    between = correlation_root(pooled[:, _by_site(rehearsal, variable)].reshape(-1, len(groups)))
    return tuple(
        Correlation(
            fitted[group][0],
            fitted[group][1],
            correlation_root(pooled[:, stack.T].reshape(-1, len(stack))) if stack.size else None,
            row,
        )
        for group, stack, row in zip(groups, rehearsal.stacks, between, strict=True)
    )


def _extent(rehearsal: Rehearsal, variable: int) -> list[float]:
    """The grid's size along y and x. Where cells are unrelated, any two are distant."""
    for patch in (patch for patch in rehearsal.patches if patch.variable == variable):
        axes = zip(patch.geometry.shape[2:], patch.geometry.steps[1:], strict=True)
        return [size * (2 * DISTANT if steps is None else 1) for size, steps in axes]
    return [0, 0]


def _by_site(rehearsal: Rehearsal, variable: Array) -> Array:
    """(site, variable): the sampled cell there, or -1. Only variables on one grid share sites."""
    sampled = np.arange(rehearsal.n_sampled)
    sites, row = np.unique(rehearsal.site[sampled], return_inverse=True)
    cells = np.full((len(sites), len(rehearsal.units)), -1)
    cells[row, variable[sampled]] = sampled
    return cells
