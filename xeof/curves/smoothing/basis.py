"""Bases that are orthonormal on their domain, and in which the roughness penalty is diagonal.

An integral of a product of curves is then a dot product of coefficients, and the roughness of a
curve is `roughness @ coefficients**2`. The functions come smoothest first.
"""

from dataclasses import dataclass

import numpy as np

from xeof.engine import Array

DEGREE = 3


@dataclass(frozen=True)
class Basis:
    start: float
    stop: float
    roughness: Array
    spline: tuple[Array, Array] | None = None
    """The knots, and each function's B-spline coefficients as a column. None for Fourier."""

    @property
    def size(self) -> int:
        return len(self.roughness)

    @property
    def periodic(self) -> bool:
        return self.spline is None

    def covers(self, points: Array) -> Array:
        """Which points the curves are defined at, allowing for labels rounded to float32."""
        slack = 1e-6 * (self.stop - self.start)
        return self.periodic | ((points >= self.start - slack) & (points <= self.stop + slack))

    def __call__(self, points: Array) -> Array:
        """(point, function). Splines are not extrapolated: they are NaN outside their domain."""
        if self.spline is not None:
            from scipy.interpolate import BSpline

            return np.where(
                self.covers(points)[:, None], BSpline(*self.spline, DEGREE)(points), np.nan
            )
        period = self.stop - self.start
        angles = np.outer(
            points - self.start, 2 * np.pi / period * np.arange(1, self.size // 2 + 1)
        )
        values = np.full((len(points), self.size), np.sqrt(0.5))
        values[:, 1::2], values[:, 2::2] = np.sin(angles), np.cos(angles)
        return values * np.sqrt(2 / period)


def fourier(start: float, period: float, size: int) -> Basis:
    """A constant, then the sine and cosine of each frequency k, with w = 2 pi / period.

    The harmonic-acceleration penalty, the integral of (f''' + w^2 f')^2, is w^6 k^2 (k^2 - 1)^2
    for both (Ramsay and Silverman 2005). It leaves a shifted sinusoid alone.
    """
    k = (np.arange(1, size + 1) // 2).astype(np.float64)
    return Basis(start, start + period, (2 * np.pi / period) ** 6 * (k * (k**2 - 1)) ** 2)


def splines(points: Array, size: int) -> Basis:
    """Cubic splines with knots at quantiles of the points, and the integral of f''^2 as penalty.

    With J = L L' the Gram matrix of the B-splines and D'D their penalty, the right singular
    vectors of D L^-T diagonalise both. Four Gauss points to an interval are exact. Cost: O(size^3).
    """
    from scipy.interpolate import BSpline

    # With nearly a knot for each point, the fit is stable only if the end intervals hold two steps.
    distinct = np.unique(points)
    edge = max(1 / (size - DEGREE), 2 / (len(distinct) - 1))
    breaks = np.quantile(distinct, [0, *np.linspace(edge, 1 - edge, size - DEGREE - 1), 1])
    knots = np.pad(breaks, DEGREE, mode="edge")
    nodes, weights = np.polynomial.legendre.leggauss(DEGREE + 1)
    half = np.diff(breaks)[:, None] / 2
    nodes, root = (breaks[:-1, None] + half * (nodes + 1)).ravel(), np.sqrt(half * weights).ravel()
    plain = BSpline(knots, np.eye(size), DEGREE)
    values, curvature = (plain(nodes, order) * root[:, None] for order in (0, 2))
    whiten = np.linalg.inv(np.linalg.cholesky(values.T @ values)).T
    _, singular, rotation = np.linalg.svd(curvature @ whiten, full_matrices=False)
    roughness = singular[::-1] ** 2
    roughness[:2] = 0  # straight lines
    return Basis(float(breaks[0]), float(breaks[-1]), roughness, (knots, whiten @ rotation[::-1].T))
