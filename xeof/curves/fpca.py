"""`xeof.fpca`."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from xeof.curves.fpca_result import FPCAResult
from xeof.curves.harmonics import harmonics, scatter
from xeof.curves.reading import (
    Choices,
    Curves,
    penalty_of,
    read_curves,
    smooth,
    whole_number,
)
from xeof.engine import Array, single_threaded_blas
from xeof.fields import cf
from xeof.modes.result import Data
from xeof.parameters import Mask, Transform, Weights

DEFAULT_MODES = 4


def fpca(
    data: Data,
    n: int | None = None,
    *,
    dim: Hashable = None,
    basis: str | None = None,
    n_basis: int | None = None,
    period: Any = None,
    smoothing: Any = None,
    harmonic_smoothing: float = 0,
    weights: Weights = "auto",
    mask: Mask = None,
    transform: Transform = None,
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
    choices = Choices(basis, n_basis, period, smoothing)
    penalty = penalty_of(harmonic_smoothing, "harmonic_smoothing")
    n = None if n is None else whole_number(n, "n", 1, 2)
    curves = read_curves(data, dim, weights, mask, transform)
    area = curves.area
    count = int(np.count_nonzero(area))
    if count < 2:
        raise ValueError(
            f"There is only one curve along {curves.coord.dims[0]!r}, and fpca needs at least two. "
            "Join several along another dimension, as with xr.concat(curves, 'station')."
        )
    with single_threaded_blas():
        smoothed = smooth(curves, choices)
        shape = smoothed.coefficients.shape[1:]
        flat = smoothed.coefficients.reshape(len(area), -1)
        most = min(count - 1, flat.shape[1])
        if n is not None and n > most:
            raise ValueError(
                f"n={n} is out of range: {count} curves in a basis of {flat.shape[1]} functions "
                f"hold from 1 to {most} modes, as in fpca(n={min(DEFAULT_MODES, most)})."
            )
        mean = area @ flat / count
        covariance = scatter(flat, area, mean) / (count - 1)
        scale = _scales(curves, np.diag(covariance).reshape(shape).sum(axis=1))
        divisors = np.repeat(scale, shape[1])
        modes, total = harmonics(
            covariance / np.outer(divisors, divisors),
            np.broadcast_to(penalty * smoothed.basis.roughness, shape),
            n or min(DEFAULT_MODES, most),
        )
        settings = {"scale": scale.tolist(), "total_variance": total, "harmonic_smoothing": penalty}
        return FPCAResult.of(smoothed, mean.reshape(shape), modes, **settings)


def _scales(curves: Curves, variance: Array) -> Array:
    """Divisors that give variables an equal say. The components of a vector share one."""
    keys = [cf.vector_key(variable.field.sources[0].data) for variable in curves.variables]
    if len(set(keys)) == 1:
        return np.ones(len(keys))
    return np.sqrt([variance[[key == other for other in keys]].mean() for key in keys])
