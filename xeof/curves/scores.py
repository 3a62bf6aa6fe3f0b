"""From harmonics to labelled modes, and from curves to their scores."""

from typing import Any

import numpy as np
import xarray as xr

from xeof.curves.fit import CurveFit, FpcaFit, spread_out, stacked
from xeof.curves.harmonics import Harmonics
from xeof.curves.reading import read_curves
from xeof.curves.smoothing.shapes import Shapes
from xeof.curves.smoothing.smoother import Smoother, folded
from xeof.engine import Array
from xeof.fields.labels import describe, numbering, refuse_taken
from xeof.fields.matching import variables_for
from xeof.fields.units import check_units
from xeof.records import Eofs, Rotation, variance_dtype


def signs_of(fit: CurveFit, modes: Harmonics, points: Array) -> Array:
    """What makes each harmonic's largest value positive, whatever the order of the variables."""
    by_name = Harmonics(modes.vectors[:, np.argsort(fit.layout.name_ranks)], modes.covariance)
    return by_name.signs(fit.frame.basis(points))


def scores_of(fit: CurveFit, coefficients: Array, vectors: Array, scale: Any) -> Array:
    """(curve, mode): the integral of (curve - mean) / scale times each harmonic."""
    flat = (vectors / np.array(scale)[:, None]).reshape(len(vectors), -1).T
    mean = stacked(fit.mean_coefficients).ravel()
    return coefficients.reshape(len(coefficients), -1) @ flat - mean @ flat


def modal_fields(
    fit: CurveFit,
    modes: Harmonics,
    scores: Array,
    scale: Any,
    total: float,
    rotation: Rotation | None = None,
) -> dict[str, Any]:
    """The fields of an `FpcaFit` that depend on its harmonics. `scores` are (*space, mode)."""
    frame, variance, dtype = fit.frame, np.diag(modes.covariance), fit.layout.dtype
    patterns = modes.duals * np.array(scale)[:, None] * np.sqrt(variance)[:, None, None]
    dims, pcs = [*fit.layout.parts[0].space, "mode"], _standardized(scores, variance)
    shares, own = (variance / total).astype(dtype), variance.astype(variance_dtype(variance, dtype))
    return {
        "modes": Eofs(
            patterns=frame.at_points(patterns, ["mode"], "pattern of {}"),
            vectors=frame.at_points(modes.vectors, ["mode"], "harmonic of {}", None),
            pcs=xr.Variable(dims, pcs.astype(dtype), describe("standardized PC", "1")),
            scores=xr.Variable(dims, scores.astype(dtype), describe("PC score", None)),
            variance=xr.Variable("mode", own, describe("variance of mode", None)),
            variance_fraction=xr.Variable("mode", shares, describe("share of variance", "1")),
            total_variance=total,
            rotation=rotation,
        ),
        "harmonics_coefficients": frame.coefficients(modes.vectors, ["mode"], "harmonic of {}"),
        "patterns_coefficients": frame.coefficients(patterns, ["mode"], "pattern of {}"),
    }


def project(fit: FpcaFit, other: Any) -> xr.DataArray:
    """`FPCAResult.project`."""
    frame, layout, dim = fit.frame, fit.layout, fit.frame.dim
    variables = dict(zip(layout.names, variables_for(layout, other), strict=True))
    for part in layout.parts:
        check_units(part, variables[part.name])
    if dim not in other.dims:
        raise ValueError(
            f"The new curves must run along {dim!r}, but have dimensions {list(other.dims)}. "
            f"Rename theirs, as in other.rename(t={dim!r})."
        )
    other = xr.Dataset(variables) if layout.is_dataset else variables.popitem()[1]
    refuse_taken(["mode"], other.dims)
    logs: Any = {part.name: "log" if part.log else None for part in layout.parts}
    transform = logs if layout.is_dataset else logs[layout.names[0]]
    curves = read_curves(other, {"dim": dim, "transform": transform}, scale_of=frame.coord)
    smooth = []
    for variable, model, report in zip(curves.variables, fit.gap_model, fit.reports, strict=True):
        shapes = Shapes(model.values[0], model.values[1:].T)
        smoother = Smoother(frame.basis, fit.basis_points.values, report.smoothing, shapes)
        if not frame.basis.covers(variable.points[variable.per_point > 0]).any():
            raise ValueError(
                f"The new curves have no data within the fitted range of {dim!r}, "
                f"{frame.coord.values.min()} to {frame.coord.values.max()}. Give them labels "
                f"within it, as in other.assign_coords({dim}=da[{dim!r}])."
            )
        smooth.append(variable.smooth(smoother, folded(variable.points, smoother)))
    first = curves.layout.parts[0]
    scores = scores_of(fit, stacked(smooth), stacked(fit.harmonics_coefficients), fit.scale)
    pcs = _standardized(spread_out(scores, first), fit.modes.variance.values).astype(first.dtype)
    labels = curves.layout.with_coords(numbering("mode", fit.modes.n))
    return labels.array(xr.Variable([*first.space, "mode"], pcs, fit.modes.pcs.attrs), "pcs")


def _standardized(scores: Array, variance: Array) -> Array:
    """The scores of a mode with no variance are only rounding, and its PCs are 0."""
    return scores / np.where(variance > 1e-14 * variance.max(), np.sqrt(variance), np.inf)
