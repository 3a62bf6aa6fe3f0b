"""Penalised least squares: from values at points to the coefficients of smooth curves."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xeof.curves.smoothing.basis import Basis
from xeof.curves.smoothing.shapes import MOST_FUNCTIONS, Shapes, fill_gaps, fit_shapes
from xeof.engine import Array, Blocks, Partial

SAMPLE_CURVES = 400
"""How many curves the choices are made on, with a full basis. A smaller one affords more."""


@dataclass(frozen=True)
class Smoother:
    """c = (B'B + penalty R)^-1 B' y, where y has its gaps filled from `shapes`."""

    basis: Basis
    points: Array
    penalty: float
    shapes: Shapes

    @cached_property
    def operator(self) -> Array:
        """(function, point)."""
        return _operator(self.basis(self.points), self.penalty * self.basis.roughness)

    @property
    def degrees_of_freedom(self) -> float:
        return float(np.vdot(self.operator.T, self.basis(self.points)))

    def coefficients(self, values: Blocks, points: Array, complete: bool) -> Array:
        """(curve, function), for curves whose rows lie at `points`.

        Rows at other points than the smoother's own only inform the gaps. Cost: T K a curve, plus
        that of `fill_gaps`.
        """
        operator = self.operator
        rows = _matching_rows(points, self.points)
        if (rows < 0).any():
            values, complete = values.then(_add_gaps, count=np.count_nonzero(rows < 0)), False
            points = np.append(points, self.points[rows < 0])
            rows[rows < 0] = np.arange(values.n_samples, len(points))
        spread = np.zeros((len(points), self.basis.size))
        np.add.at(spread, rows, operator.T)
        if not complete:
            # Rows outside the domain get a design of 0, and so no say.
            values = values.then(fill_gaps, **self.shapes.at(np.nan_to_num(self.basis(points))))
        return values.map(_smooth, operator=spread).cells[0]

    def misfit(self, sample: Array, points: Array) -> float:
        """The root mean square of what smoothing takes from the observed values."""
        smooth = self.coefficients(Blocks.split(sample), points, not np.isnan(sample).any())
        return float(np.sqrt(np.nanmean((sample - self.basis(points) @ smooth.T) ** 2)))


def folded(points: Array, smoother: Smoother) -> Array:
    """Points of another cycle, such as next year's dates, moved into the fitted cycles."""
    basis = smoother.basis
    period = basis.stop - basis.start
    length = period * np.ceil((smoother.points[-1] - basis.start) / period - 1e-6)
    offsets = points - basis.start + 1e-7 * period
    if not basis.periodic or (offsets.min() >= 0 and offsets.max() <= length + 1e-6 * period):
        return points
    if np.ptp(points) > length + 0.01 * period:
        raise ValueError(
            f"The new curves span {np.ptp(points):g}, and those fitted only {length:g}. Give one "
            "cycle for each curve, as in other.sel(time='2001')."
        )
    return points - length * (offsets // length)


def sample_size(n_functions: int) -> int:
    return SAMPLE_CURVES * MOST_FUNCTIONS**2 // int(np.clip(n_functions, 16, MOST_FUNCTIONS)) ** 2


def bridged(points: Array, size: int, period: float | None) -> Array:
    """The points, and more inside any hole so wide that the basis could swing in it."""
    edges = points if period is None else np.sort((points - points[0]) % period) + points[0]
    edges = np.unique(edges if period is None else np.append(edges, edges[0] + period))
    steps, resolution = np.diff(edges), np.ptp(edges) / size
    wide = steps > 2 * resolution
    if period is None:
        # Knots follow the points, so steps that grow steadily, as with depth, are no holes.
        around = np.pad(steps, 1)
        wide &= steps > 4 * np.maximum(around[:-2], around[2:])
    extra = [
        np.linspace(start, start + step, int(np.ceil(step / resolution)) + 1)[1:-1]
        for start, step in zip(edges[:-1][wide], steps[wide], strict=True)
    ]
    return np.sort(np.concatenate([points, *extra]))


def fit_smoother(
    sample: Array, rows: Array, basis: Basis, points: Array, penalty: float | None
) -> Smoother:
    """Learn from a sample of curves with values at `rows`. With no `penalty`, GCV chooses one."""
    sample = _add_gaps(sample, 1)[_matching_rows(rows, points)]
    design = basis(points)
    shapes = fit_shapes(sample, points, design, basis.roughness)
    if penalty is None:
        filled = fill_gaps(sample, **shapes.at(design)) if np.isnan(sample).any() else sample
        penalty = _least_gcv(filled, design, basis.roughness)
    return Smoother(basis, points, penalty, shapes)


def _operator(design: Array, ridge: Array) -> Array:
    stacked = np.vstack([design, np.diag(np.sqrt(ridge))])
    norms = np.linalg.norm(stacked, axis=0)
    left, singular, right = np.linalg.svd(stacked / norms, full_matrices=False)
    if singular[-1] < 1e-7 * singular[0]:
        raise ValueError(
            f"There are too few points for the basis: as they are spread, they do not fix all "
            f"{len(ridge)} functions. Lower n_basis, or let GCV choose with smoothing=None."
        )
    return (right.T / singular / norms[:, None]) @ left[: len(design)].T


def _least_gcv(curves: Array, design: Array, roughness: Array) -> float:
    """The penalty that minimises SSE / (T - df)^2, summed over curves (Craven and Wahba 1979).

    Once the unpenalised functions are projected out, one SVD of B R^-1/2 gives every penalty's
    fit: it leaves the share penalty / (penalty + s^2) of each singular direction.
    """
    rough = roughness > 0
    if not rough.any():
        return 0.0
    free = np.linalg.qr(design[:, ~rough])[0]
    curves, design = (a - free @ (free.T @ a) for a in (curves, design[:, rough]))
    left, singular, _ = np.linalg.svd(design / np.sqrt(roughness[rough]), full_matrices=False)
    parts = left.T @ curves
    beyond = np.sum((curves - left @ parts) ** 2)
    lowest, highest = 2 * np.log10([max(singular[-1], 1e-9 * singular[0]), singular[0]])
    penalties = 10 ** (np.arange(np.floor(lowest) * 10 - 30, np.ceil(highest) * 10 + 30) / 10)
    left_over = penalties[:, None] / (penalties[:, None] + singular**2)
    errors = beyond + left_over**2 @ np.sum(parts**2, axis=1)
    freedom = len(curves) - len(roughness) + left_over.sum(axis=1)
    return float(penalties[np.argmin(errors / freedom**2)])


def _matching_rows(have: Array, wanted: Array) -> Array:
    """Where each of the sorted `wanted` points is among those at hand, or -1. Points may repeat."""
    slack = 1e-6 * np.ptp(wanted)
    order = np.argsort(have, kind="stable")
    have = have[order]
    repeat = np.arange(len(wanted)) - np.searchsorted(wanted, wanted - slack)
    rows = np.searchsorted(have, wanted - slack) + repeat
    found = rows < np.searchsorted(have, wanted + slack, side="right")
    return np.append(order, -1)[np.where(found, rows, -1)]


def _add_gaps(block: Array, count: int) -> Array:
    return np.pad(block, ((0, count), (0, 0)), constant_values=np.nan)


def _smooth(block: Array, operator: Array) -> Partial:
    return Partial(cells=(block.T @ operator,))
