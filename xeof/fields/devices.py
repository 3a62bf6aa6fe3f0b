"""Labelled data on a GPU.

They are read as a file is, each piece when it is asked for, so what interprets them need not know.
The loader alone takes the values where they lie. xarray's `data` would read a lazy variable, so
this module looks at `_data`.
"""

from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing

from xeof.engine import is_lazy
from xeof.engine.chunks import visit
from xeof.engine.device import cupy, on_device, to_device, to_host


class _Readable(xr.backends.BackendArray):
    def __init__(self, values: Any) -> None:
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, key: Any) -> Any:
        def read(at: Any) -> Any:
            return to_host(self.values[at])

        return indexing.explicit_indexing_adapter(
            key, self.shape, indexing.IndexingSupport.BASIC, read
        )


def is_on_device(data: Any) -> bool:
    """Whether any values of a Variable, a DataArray, a Dataset or a dict are on a GPU."""
    if isinstance(data, dict | xr.Dataset):
        return any(map(is_on_device, data.values()))
    values = getattr(getattr(data, "variable", data), "_data", None)
    return on_device(getattr(values, "_meta", values))


def readable(data: Any) -> Any:
    """The same data, which give NumPy's arrays when they are read."""
    if isinstance(data, dict):
        return {name: readable(own) for name, own in data.items()}
    if not isinstance(data, xr.DataArray | xr.Dataset):
        return data
    moved = {k: own.as_numpy() for k, own in data.coords.variables.items() if is_on_device(own)}
    data = data.assign_coords(moved) if moved else data
    if not is_on_device(data):
        return data
    if isinstance(data, xr.DataArray):
        return data.copy(deep=False, data=_view(data.variable))
    views = {name: _view(own.variable) for name, own in data.data_vars.items()}
    return data.copy(deep=False, data=views)


def resident(variable: xr.DataArray) -> Any:
    """The GPU's array behind a `readable` variable, or None if it has been changed since."""
    view: Any = variable.variable._data
    if not isinstance(view, indexing.LazilyIndexedArray) or not isinstance(view.array, _Readable):
        return None
    is_view = isinstance(view.key, indexing.BasicIndexer)
    return view.array.values[view.key.tuple] if is_view else None


def sent(variable: Any) -> Any:
    """A Variable or a DataArray on the GPU. A lazy one goes chunk by chunk."""
    values = variable.data
    if not is_lazy(values):
        return variable.copy(deep=False, data=to_device(values))
    out = cupy().empty(values.shape, values.dtype)
    visit(values, lambda region, chunk: out.__setitem__(region, to_device(chunk)))
    return variable.copy(deep=False, data=out)


def fetched(variable: xr.Variable) -> xr.Variable:
    """A Variable on the host. A lazy one stays lazy."""
    return variable.as_numpy() if on_device(variable._data) else variable


def next_to(variable: xr.Variable, other: xr.Variable) -> xr.Variable:
    """`variable` on the GPU if `other` is there, so that the two can be combined."""
    return sent(variable) if on_device(other._data) else variable


def _view(variable: xr.Variable) -> Any:
    values: Any = variable._data
    if not is_on_device(variable):
        return values
    if is_lazy(values):
        return values.map_blocks(to_host, meta=np.empty((0,) * values.ndim, values.dtype))
    return indexing.LazilyIndexedArray(_Readable(values))
