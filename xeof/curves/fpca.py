"""`xeof.fpca`."""

from typing import Unpack

import numpy as np
import xarray as xr

from xeof.curves.fit import FUNCTION, FpcaFit, spread_out, stacked
from xeof.curves.fpca_result import FPCAResult
from xeof.curves.harmonics import harmonics, scatter
from xeof.curves.reading import Curves, read_curves, smooth
from xeof.curves.scores import modal_fields, scores_of, signs_of
from xeof.engine import Array, single_threaded_blas
from xeof.fields.cf import vector_groups
from xeof.fields.labels import describe, numbering, refuse_taken
from xeof.keywords import CurveKeywords
from xeof.parameters import Data, checked, whole

DEFAULT_MODES = 4


@checked()
def fpca(
    data: Data,
    n: int | None = None,
    *,
    harmonic_smoothing: float = 0,
    **keywords: Unpack[CurveKeywords],
) -> FPCAResult[Data]:
    """Functional PCA of the curves that run along `dim`. Every other dimension counts curves.

    Each curve may have its own gaps. The variables of a Dataset share their scores.

    Parameters
    ----------
    n : int, optional
        The number of harmonics. By default 4, or all if the data hold fewer.
    dim : str, optional
        By default the time dimension.
    basis : "fourier" or "bspline", optional
        By default Fourier, if the coordinate spans one cycle and the ends of the curves meet.
    n_basis : int, optional
        The number of basis functions. By default 65, or as many as the points allow.
    period : number, or a duration such as "24h", optional
        Implies the Fourier basis. It is in the coordinate's units, or in days for dates.
    smoothing : float, optional
        The weight of the roughness penalty beside the sum of squared errors, by default from GCV.
        For a Dataset it may be a dict by variable.
    harmonic_smoothing : float
        The weight of the same penalty on the harmonics.
    weights : "auto", None or DataArray
        The area of each curve's cell. "auto" gives stations equal weights.
    mask : DataArray, optional
        True where values are used.
    transform : "log", optional
        Analyse the natural log.

    Examples
    --------
    >>> import xeof
    >>> result = fpca(xeof.datasets.beckers_rixen()["observed"], 2, dim="x")
    >>> result.harmonics.dims, result.scores.dims, result.choices["basis"]
    (('mode', 'x'), ('time', 'mode'), 'bspline')
    >>> result.evaluate([1.0, 1.5, 2.0]).shape
    (2, 3)
    """
    curves = read_curves(data, keywords)
    refuse_taken(["mode", "unrotated_mode"], curves.layout.taken)
    area, penalty = curves.area, float(harmonic_smoothing)
    count = int(np.count_nonzero(area))
    if count < 2:
        raise ValueError(
            f"There is only one curve along {curves.coord.dims[0]!r}, and fpca needs at least two. "
            "Join several along another dimension, as with xr.concat(curves, 'station')."
        )
    with single_threaded_blas():
        smoothed = smooth(curves, keywords)
        shape = smoothed.coefficients.shape[1:]
        flat = smoothed.coefficients.reshape(len(area), -1)
        most = min(count - 1, flat.shape[1])
        n = int(n or min(DEFAULT_MODES, most))
        why = f"is out of range: {count} curves in this basis hold from 1 to {most} modes"
        whole(1, most, example=min(DEFAULT_MODES, most)).check("n", n, "fpca", why)
        mean = area @ flat / count
        covariance = scatter(flat, area, mean) / (count - 1)
        scale = _scales(curves, np.diag(covariance).reshape(shape).sum(axis=1))
        divisors = np.repeat(scale, shape[1])
        modes, total = harmonics(
            covariance / np.outer(divisors, divisors),
            np.broadcast_to(penalty * smoothed.frame.basis.roughness, shape),
            n,
        )
        fit, smoothers = smoothed.fit(mean.reshape(shape), "mean of {}"), smoothed.smoothers
        points = smoothers[0].points
        modes = modes.turned(np.diag(signs_of(fit, modes, points)))
        scores = scores_of(fit, smoothed.coefficients, modes.vectors, scale)
    gaps = stacked([np.vstack([own.shapes.mean, own.shapes.factors.T]) for own in smoothers])
    name = "mean and factors from which gaps in {} are filled"
    return FPCAResult(
        fit.extended(
            FpcaFit,
            layout=fit.layout.with_coords(numbering("mode", n)),
            basis_points=xr.Variable(
                "basis_point", points, describe("points that the smoother reads", None)
            ),
            gap_model=fit.frame.each(gaps, ["gap_term", FUNCTION], name),
            scale=tuple(scale.tolist()),
            harmonic_smoothing=penalty,
            **modal_fields(fit, modes, spread_out(scores, fit.layout.parts[0]), scale, total),
        )
    )


def _scales(curves: Curves, variance: Array) -> Array:
    """Divisors that give variables an equal say. The components of a vector share one."""
    keys = vector_groups(variable.field.sources[0].data for variable in curves.variables)
    if len(set(keys)) == 1:
        return np.ones(len(keys))
    return np.sqrt([variance[[key == other for other in keys]].mean() for key in keys])
