"""The correlation of each variable's errors, from the rehearsals of a fill."""

from collections.abc import Callable, Sequence

import numpy as np

from xeof.engine import Array, thread_map
from xeof.filling.rehearsal import Refitted, Rehearsal, cases_of
from xeof.filling.stages import HeldTile
from xeof.filling.tiles.tile import FAR
from xeof.filling.uncertainty.correlation import Correlation
from xeof.filling.uncertainty.correlation_fit import (
    Errors,
    correlation_root,
    fit_regime,
    image_sums,
)

TYPICAL, UNLIKE = 0.25, 0.01
"""An image counts whole if that share of the gaps lies in emptier ones, and else at least this."""


def correlations(
    rehearsal: Rehearsal,
    groups: Sequence[int],
    n_cells: Sequence[int],
    errors: Callable[[HeldTile], Errors],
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

    layers = [
        correlation_root(pooled[:, stack.T].reshape(-1, len(stack))) if stack.size else None
        for stack in rehearsal.stacks
    ]
    misses[0] = misses[0] * np.sqrt(_likeness(rehearsal))[:, None]
    fitted = {}
    for group in set(groups):
        larger, first = of_group(rehearsal.long_gaps, group), list(groups).index(group)
        cells, root = np.flatnonzero(variable[: rehearsal.n_sampled] == first), layers[first]
        alike = 1.0 if root is None else float(np.mean(root @ root.T))
        places, extent = rehearsal.places[cells], _extent(rehearsal, first)
        fitted[group] = [
            fit_regime(
                of_group(folds, group),
                larger,
                None
                if extent is None
                else image_sums(missed[:, cells], places * extent, n_cells[first], alike),
            )
            for folds, missed in zip(regimes, misses, strict=True)
        ]
    between = correlation_root(pooled[:, _by_site(rehearsal, variable)].reshape(-1, len(groups)))
    return tuple(
        Correlation(fitted[group][0], fitted[group][1], root, row)
        for group, root, row in zip(groups, layers, between, strict=True)
    )


def _likeness(rehearsal: Rehearsal) -> Array:
    """For each image under rehearsed clouds, up to 1: how many real gaps lie in images as empty.

    One cloud on another can leave less than the record ever shows. The few such images err as a
    whole, and would set the error of every mean.
    """
    real = rehearsal.coverage(np.zeros(1, bool))
    gaps = (1 - real) * (real > 0) + 1e-9
    left = [rehearsal.coverage(own.held)[own.held.any(axis=1)] for own in rehearsal.clouds]
    order = np.argsort(real)
    share = np.interp(np.concatenate(left), real[order], gaps[order].cumsum() / gaps.sum(), left=0)
    return np.clip(share / TYPICAL, UNLIKE, 1)


def _extent(rehearsal: Rehearsal, variable: int) -> list[float] | None:
    """The grid's size along y and x, or None if one patch shows all of it."""
    for patch in (patch for patch in rehearsal.patches if patch.variable == variable):
        shape, steps = patch.geometry.shape[2:], patch.geometry.steps[1:]
        if patch.cells.shape != shape:
            return [n * (FAR if own is None else 1) for n, own in zip(shape, steps, strict=True)]
    return None


def _by_site(rehearsal: Rehearsal, variable: Array) -> Array:
    """(site, variable): the sampled cell there, or -1. Only variables on one grid share sites."""
    sampled = np.arange(rehearsal.n_sampled)
    sites, row = np.unique(rehearsal.site[sampled], return_inverse=True)
    cells = np.full((len(sites), len(rehearsal.units)), -1)
    cells[row, variable[sampled]] = sampled
    return cells
