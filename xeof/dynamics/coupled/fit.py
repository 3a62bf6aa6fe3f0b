"""The record of two coupled fields, and its rotation."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import xarray as xr

from xeof.dynamics.fit import CompletedFit
from xeof.dynamics.scores import modes_of, phases_of, rank_of
from xeof.engine import Array, single_threaded_blas
from xeof.fields.labels import Maps, unused
from xeof.linalg.varimax import kaiser_normalized, promax, varimax
from xeof.modes.fit import label_modes
from xeof.modes.rotation import ROTATION_ATTRS
from xeof.parameters import whole
from xeof.records import Fit, Later, Rotation

HOMOGENEOUS = "correlation of {} with its own PC"
HETEROGENEOUS = "correlation of {} with the other field's PC"


@dataclass(frozen=True, eq=False, kw_only=True)
class SideFit(CompletedFit):
    """One of the two fields. Its series are NaN at the samples that the other lacks."""

    kind: ClassVar[str] = "side"
    homogeneous: Maps
    heterogeneous: Maps


@dataclass(frozen=True, eq=False, kw_only=True)
class CoupledFit(Fit):
    kind: ClassVar[str] = "coupled"
    left: SideFit
    right: SideFit
    correlations: Array
    """Of all PCs with each other, the left's first."""
    n_samples: int
    total_squared_covariance: float
    p_value: Later[xr.Variable] | None

    @property
    def pc_correlation(self) -> Array:
        return np.diag(self.correlations, self.left.modes.n)

    @property
    def covariance(self) -> Array:
        """Of each mode's two scores."""
        left, right = (np.sqrt(own.modes.variance.values, dtype="f8") for own in self.sides)
        return self.pc_correlation * left * right

    @property
    def sides(self) -> tuple[SideFit, SideFit]:
        return self.left, self.right


@single_threaded_blas()
def rotate(fit: CoupledFit, method: str, n: int | None, power: float) -> CoupledFit:
    """Turn both fields' vectors together, each scaled by the root of the mode's covariance.

    The product of the two stays the cross-covariance (Cheng and Dunkerton 1995).
    """
    from scipy.linalg import block_diag

    count, most = fit.left.modes.n, rank_of(fit.covariance**2)
    if fit.left.modes.rotation or most < 2:
        raise ValueError(
            "Rotation needs at least two coupled modes that are not rotated yet, as in "
            "a.eof.mca(b, 4).rotate()."
        )
    n = most if n is None else int(n)
    whole(2, most, example=2).check("n", n, "rotate")
    root = np.sqrt(fit.covariance[:n])
    loadings = [own.layout.columns(own.modes.vectors)[:, :n] * root for own in fit.sides]
    simple = kaiser_normalized(np.vstack(loadings))
    turn = varimax(simple) if method == "varimax" else promax(simple, power)
    turn = turn * phases_of(loadings[0] @ turn, fit.left.layout.sorted_cells())
    sizes = np.prod([np.linalg.norm(own @ turn, axis=0) for own in loadings], axis=0)
    turn = turn[:, np.argsort(-sizes, kind="stable")]

    # The series turn by the inverse, and are standardized again.
    blocks = []
    for own in fit.sides:
        change = (root / np.sqrt(own.modes.variance.values[:n]))[:, None] * turn
        blocks += [np.linalg.inv(change).T, np.eye(count - n)]
    mixing = block_diag(*blocks)
    spread = np.sqrt(np.diag(mixing.T @ fit.correlations @ mixing))
    mixing /= np.where(spread > 0, spread, 1)
    one, other = mixing[:count, :count], mixing[count:, count:]
    how = Rotation(method, n, float(power) if method == "promax" else None, xr.Variable((), 0))
    return replace(
        fit,
        left=_mixed(fit.left, one, other, how),
        right=_mixed(fit.right, other, one, how),
        correlations=mixing.T @ fit.correlations @ mixing,
        p_value=None,
    )


def _mixed(side: SideFit, own: Array, other: Array, how: Rotation) -> SideFit:
    """The side whose PCs are multiplied by `own`, while the other side's are by `other`."""
    layout, change, scale = side.layout, np.linalg.inv(own).T, side.scale
    patterns = layout.columns(side.modes.patterns) @ change / scale[:, None]
    modes = modes_of(patterns, side.pcs @ own, side.area, side.modes.total_variance)
    matrix = xr.Variable((unused("unrotated_mode", layout.taken), "mode"), change, ROTATION_ATTRS)

    def mixed(maps: Maps, mixing: Array, name: str) -> Maps:
        return layout.maps((layout.columns(maps) @ mixing).clip(-1, 1), ["mode"], name, "1")

    return replace(
        side,
        modes=label_modes(layout, modes, scale, replace(how, matrix=matrix)),
        basis=side.basis and replace(side.basis, matrix=side.basis.matrix @ own),
        homogeneous=mixed(side.homogeneous, own, HOMOGENEOUS),
        heterogeneous=mixed(side.heterogeneous, other, HETEROGENEOUS),
    )
