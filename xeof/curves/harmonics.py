"""Functional PCA of coefficients in an orthonormal basis (Ramsay and Silverman 2005, ch. 8, 9)."""

from dataclasses import dataclass

import numpy as np

from xeof.curves.smoothing.basis import Basis
from xeof.engine import Array, Blocks, Partial, PerCell
from xeof.linalg.varimax import varimax

VARIMAX_POINTS = 501


@dataclass(frozen=True)
class Harmonics:
    vectors: Array
    """(mode, variable, function)."""
    covariance: Array
    """Of the scores: diagonal until rotated."""

    def turned(self, rotation: Array) -> Harmonics:
        vectors = np.tensordot(rotation.T, self.vectors, 1)
        return Harmonics(vectors, rotation.T @ self.covariance @ rotation)

    def signs(self, design: Array) -> Array:
        """What makes each one's largest value at the points positive. Ties go to the first."""
        values = (self.vectors @ design.T).reshape(len(self.vectors), -1)
        size = np.abs(values)
        largest = np.argmax(size >= (1 - 1e-9) * size.max(axis=1, keepdims=True), axis=1)
        return np.copysign(1, values[np.arange(len(values)), largest])

    def varimax(self, basis: Basis) -> Array:
        """The rotation of the unscaled harmonics, as in R's fda, sorted by variance."""
        values = self.vectors @ basis(np.linspace(basis.start, basis.stop, VARIMAX_POINTS)).T
        rotation = varimax(values.reshape(len(values), -1).T)
        return rotation[:, np.argsort(-np.diag(self.turned(rotation).covariance), kind="stable")]

    @property
    def duals(self) -> Array:
        """The curves that scores multiply in a least-squares reconstruction.

        They are the harmonics themselves, unless a penalty has left those not quite orthonormal.
        """
        flat = self.vectors.reshape(len(self.vectors), -1)
        return np.linalg.pinv(flat).T.reshape(self.vectors.shape)


def scatter(coefficients: Array, area: Array, origin: Array) -> Array:
    """The weighted sum of (c - origin)(c - origin)' over the rows c of `coefficients`."""
    return (
        Blocks.split(coefficients.T)
        .map(_scatter, origin=origin, root=PerCell(np.sqrt(area)))
        .sums[0]
    )


def harmonics(covariance: Array, roughness: Array, n: int) -> tuple[Harmonics, float]:
    """Solve W b = rho (I + R) b with b' (I + R) b = 1, and sum all rho. Cost: O(K^3).

    `roughness` is the diagonal of R, as (variable, function), times its penalty.
    """
    damping = 1 / np.sqrt(1 + roughness.ravel())
    values, vectors = np.linalg.eigh(covariance * np.outer(damping, damping))
    leading = (vectors.T[::-1][:n] * damping).reshape(n, *roughness.shape)
    return Harmonics(leading, np.diag(values[::-1][:n].clip(0))), float(values.sum())


def _scatter(block: Array, origin: Array, root: Array) -> Partial:
    departures = block.T - origin
    departures *= root[:, None]
    return Partial((departures.T @ departures,))
