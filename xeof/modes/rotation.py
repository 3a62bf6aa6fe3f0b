"""Rotated modes of a result."""

from __future__ import annotations

from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import xarray as xr

from xeof.engine import Array, single_threaded_blas
from xeof.fields.anomalies import mode_variables, sorted_cells
from xeof.linalg.svd import Modes
from xeof.linalg.varimax import kaiser_normalized, promax, varimax

if TYPE_CHECKING:
    from xeof.modes.result import Result

AnyResult = TypeVar("AnyResult", bound="Result")
NEGLIGIBLE = 1e-12
"""A mode with a smaller share of the first one's variance is rounding."""
ROTATION_ATTRS = {"long_name": "share of each unrotated pattern in each pattern", "units": "1"}


def rotate(result: AnyResult, method: Any, n: Any, power: Any) -> AnyResult:
    """`Result.rotate`."""
    layout, state = result.layout, result.state
    loadings, before = unrotated_loadings(result)
    variance = np.einsum("sk,sk->k", loadings, loadings)
    n = _check(method, n, power, int(np.count_nonzero(variance > NEGLIGIBLE * variance.max())))
    scale = layout.columns(state, "cell_scale")
    with single_threaded_blas():
        simple, rotation = kaiser_normalized(loadings[:, :n]), np.eye(result.n)
        rotation[:n, :n] = varimax(simple) if method == "varimax" else promax(simple, power)
        loadings = loadings @ rotation
        variance = np.einsum("sk,sk->k", loadings, loadings)
        order = np.append(np.argsort(-variance[:n], kind="stable"), np.arange(n, result.n))
        rotation, variance = rotation[:, order], variance[order]
        vectors = loadings[:, order] / np.where(variance > 0, np.sqrt(variance), np.inf)
        # The rotation stands in for the patterns here, so that it takes their signs.
        site = sorted_cells(layout, state)
        signed = Modes(vectors, rotation, rotation, variance, 0).with_signs(site)
        change = np.linalg.solve(before, signed.patterns)
        modes = Modes(
            vectors=signed.vectors,
            patterns=layout.columns(state, "patterns") @ change / scale[:, None],
            pcs=layout.samples.sort(result.pcs) @ np.linalg.inv(change).T,
            variance=variance,
            total_variance=result.settings["total_variance"],
        )
    variables = mode_variables(layout, modes, scale, result.scores.attrs.get("units"), method)
    variables["rotation"] = xr.Variable(("unrotated_mode", "mode"), signed.patterns, ROTATION_ATTRS)
    settings = {"method": method, "n": n} | ({"power": float(power)} if method == "promax" else {})
    return result.replaced(variables, rotation=settings)


def unrotated_loadings(result: Result) -> tuple[Array, Array]:
    """(cell, mode) eigenvectors times root eigenvalues, and the matrix that has rotated them."""
    loadings = result.layout.columns(result.state, "vectors")
    loadings *= np.sqrt(result.variance.values, dtype=np.float64)
    if "rotation" not in result.settings:
        return loadings, np.eye(result.n)
    rotation = result.state["rotation"].values
    return loadings @ np.linalg.inv(rotation), rotation


def _check(method: Any, n: Any, power: Any, most: int) -> int:
    if not isinstance(method, str) or method not in ("varimax", "promax"):
        raise ValueError(
            f"method={method!r} must be 'varimax' or 'promax', as in rotate('varimax', n=4)."
        )
    if not (isinstance(power, Real) and 1 <= float(power) <= 20):
        raise ValueError(f"power={power!r} must be from 1 to 20, as in rotate('promax', power=4).")
    if most < 2:
        raise ValueError(
            "Rotation needs at least two modes with variance, and the result has one. Fit more, as "
            "in da.eof.pca(4).rotate()."
        )
    if n is not None and not (isinstance(n, Integral) and 2 <= int(n) <= most):
        raise ValueError(f"n={n!r} must be a number of modes from 2 to {most}, as in rotate(n=2).")
    return most if n is None else int(n)
