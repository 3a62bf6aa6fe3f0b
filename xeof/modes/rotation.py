"""Rotated modes of a result."""

from dataclasses import replace

import numpy as np
import xarray as xr

from xeof.engine import single_threaded_blas
from xeof.fields.labels import unused
from xeof.linalg.svd import Modes, signs_of
from xeof.linalg.varimax import kaiser_normalized, promax, varimax
from xeof.modes.fit import ModesFit, label_modes
from xeof.parameters import whole
from xeof.records import Rotation

NEGLIGIBLE = 1e-12
"""A mode with a smaller share of the first one's variance is rounding."""
ROTATION_ATTRS = {"long_name": "share of each unrotated pattern in each pattern", "units": "1"}


def rotate(fit: ModesFit, method: str, n: int | None, power: float) -> ModesFit:
    """`Result.rotate`."""
    layout, scale, count = fit.layout, fit.scale, fit.modes.n
    loadings, variance, before = fit.loadings()
    most = int(np.count_nonzero(variance > NEGLIGIBLE * variance.max()))
    if most < 2:
        raise ValueError(
            "Rotation needs at least two modes with variance, and the result has one. Fit more, as "
            "in da.eof.pca(4).rotate()."
        )
    n = most if n is None else int(n)
    whole(2, most, example=2).check("n", n, "rotate")
    with single_threaded_blas():
        simple, rotation = kaiser_normalized(loadings[:, :n]), np.eye(count)
        rotation[:n, :n] = varimax(simple) if method == "varimax" else promax(simple, power)
        reported = ((loadings * np.sqrt(fit.method.gain) @ rotation) ** 2).sum(axis=0)
        loadings = loadings @ rotation
        variance = np.einsum("sk,sk->k", loadings, loadings)
        order = np.append(np.argsort(-reported[:n], kind="stable"), np.arange(n, count))
        rotation, variance = rotation[:, order], variance[order]
        vectors = loadings[:, order] / np.where(variance > 0, np.sqrt(variance), np.inf)
        signs = signs_of(vectors, layout.sorted_cells())
        change = np.linalg.solve(before, rotation * signs)
        modes = Modes(
            vectors=vectors * signs,
            patterns=layout.columns(fit.modes.patterns) @ change / scale[:, None],
            pcs=fit.pcs @ np.linalg.inv(change).T,
            variance=variance,
            total_variance=fit.modes.total_variance,
        )
    dims = unused("unrotated_mode", layout.taken), "mode"
    matrix = xr.Variable(dims, rotation * signs, ROTATION_ATTRS)
    turn = Rotation(method, n, float(power) if method == "promax" else None, matrix)
    gain = reported[order] / np.where(variance > 0, variance, np.inf)
    return replace(fit, modes=label_modes(layout, modes, scale, turn, gain))
