"""`xeof.propagate`."""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields.grid import align
from xeof.linalg.propagation import covariance_root, first_order, monte_carlo
from xeof.parameters import checked, choice, whole

EXAMPLE = "as in xeof.propagate(np.prod, [2.0, 3.0], [[0.04, 0.01], [0.01, 0.09]])"


class Propagated(NamedTuple):
    """A function's value and its covariance, which for a scalar is its variance."""

    value: Any
    cov: Any

    @property
    def error(self) -> Any:
        """The standard error, in the shape of `value`."""
        size = np.size(self.value)
        error = np.sqrt(np.reshape(np.asarray(self.cov), (size, size)).diagonal().clip(0))
        error = error.reshape(np.shape(self.value))
        return self.value.copy(data=error) if isinstance(self.value, xr.DataArray) else error[()]


@checked(method=choice("linear", "monte_carlo"), size=whole(2, example=20_000))
def propagate(
    f: Callable[[Any], Any],
    values: Any,
    cov: Any,
    *,
    method: Literal["linear", "monte_carlo"] = "linear",
    size: int = 20_000,
    seed: int = 0,
) -> Propagated:
    """The value and covariance of a function of correlated inputs.

    Parameters
    ----------
    f : callable
        Takes one argument like `values`, and returns a number, an array or a DataArray.
    values : array or DataArray
        The inputs. A pandas Series becomes a DataArray along ``input``.
    cov : array or DataArray
        Their covariance, of shape ``values.shape * 2`` or (size, size). A DataArray has the
        dimensions of `values` and a second set, such as ``x`` and ``x_2``, and is matched by label.
    method : "linear" or "monte_carlo"
        f(values) and J cov J', or the mean and covariance of f over Gaussian draws.
    size, seed : int
        The number of draws and their seed.

    Returns
    -------
    Propagated
        `value`, `cov` and `error`. A labelled `cov` has the value's dimensions, then the same with
        ``_2`` added.

    Examples
    --------
    >>> import xeof
    >>> value, variance = xeof.propagate(np.prod, [2.0, 3.0], [[0.04, 0.01], [0.01, 0.09]])
    >>> float(value), round(float(variance), 6)
    (6.0, 0.84)
    """
    if isinstance(values, Mapping):
        raise TypeError(
            "values must be an array or a DataArray. Name the inputs by its labels, as in "
            "xr.DataArray([2.0, 3.0], {'input': ['a', 'b']}), or use ds.to_dataarray()."
        )
    if isinstance(values, pd.Series):
        values = xr.DataArray(values.to_numpy(), {"input": values.index.to_numpy()})
    if isinstance(cov, pd.DataFrame):
        labels = {"row": cov.index.to_numpy(), "column": cov.columns.to_numpy()}
        cov = xr.DataArray(cov.to_numpy(), labels)
    centre = np.asarray(values, dtype=np.float64)
    matrix = np.asarray(_matched(cov, values), dtype=np.float64)
    if matrix.shape not in (centre.shape * 2, (centre.size,) * 2):
        raise ValueError(
            f"cov has shape {matrix.shape}, and {centre.size} values need "
            f"{(centre.size,) * 2}, {EXAMPLE}."
        )
    if not (np.isfinite(centre).all() and np.isfinite(matrix).all()):
        raise ValueError(f"values and cov must be finite, {EXAMPLE}.")
    matrix = matrix.reshape(centre.size, centre.size)
    root = covariance_root(matrix, single=np.asarray(cov).dtype == np.float32)

    def call(flat: Array) -> Any:
        shaped = flat.reshape(centre.shape).copy()
        return f(values.copy(data=shaped) if isinstance(values, xr.DataArray) else shaped[()])

    def flat(inputs: Array) -> Array:
        return np.asarray(call(inputs), dtype=np.float64).ravel()

    template = call(centre)
    dtype = np.asarray(template).dtype
    if dtype.kind == "c":
        raise ValueError("f must be real. Return the real and imaginary parts as two values.")
    if method == "linear":
        mean, covariance = first_order(flat, centre.ravel(), matrix, dtype == np.float32)
    else:
        mean, covariance = monte_carlo(flat, centre.ravel(), root, size, seed)
    if not (np.isfinite(mean).all() and np.isfinite(covariance).all()):
        where = "near the values" if method == "linear" else "for some draws"
        raise ValueError(f"f is not finite {where}, so it has no covariance. Check its domain.")
    shape = np.shape(template)
    mean, covariance = mean.reshape(shape), covariance.reshape(shape * 2)
    if not isinstance(template, xr.DataArray):
        return Propagated(mean[()], covariance[()])
    twins = {f"{dim}_2": template[dim].values for dim in template.dims if dim in template.coords}
    dims = [*template.dims, *(f"{dim}_2" for dim in template.dims)]
    labelled = xr.DataArray(covariance, template.coords, dims).assign_coords(twins)
    return Propagated(xr.DataArray(mean, template.coords, template.dims, template.name), labelled)


def _matched(cov: Any, values: Any) -> Any:
    """A labelled covariance in the order of `values`, along both of its sets of dimensions."""
    if not (isinstance(cov, xr.DataArray) and isinstance(values, xr.DataArray)):
        return cov
    if cov.ndim != 2 * values.ndim:
        raise ValueError(
            f"cov has dimensions {list(cov.dims)}, and needs two for each of {list(values.dims)}, "
            "such as 'x' and 'x_2'."
        )
    others = [dim for dim in cov.dims if dim not in values.dims]
    first = list(values.dims) if len(others) == values.ndim else others[: values.ndim]
    second = [dim for dim in others if dim not in first]
    if {f"{dim}_2" for dim in first} == set(second):
        second = [f"{dim}_2" for dim in first]
    for dims in (first, second):
        labels = {
            own: values[dim].values
            for own, dim in zip(dims, values.dims, strict=True)
            if dim in values.indexes
        }
        cov = align(cov, xr.DataArray(values.values, labels, dims), "cov", dims)
    return cov.transpose(*first, *second)
