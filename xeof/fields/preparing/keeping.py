"""Cut a result loose from the files that its data came from, and know which those are."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import xarray as xr

from xeof.engine import hold
from xeof.engine.chunks import CHUNK_VALUES
from xeof.parameters import Data


def kept_values(variable: xr.DataArray, samples: Sequence[Hashable]) -> xr.DataArray:
    """A field on a copy of its values if they are lazy, which they stay."""
    return variable.copy(deep=False, data=_held(variable.variable, samples).data)


def kept(variable: xr.Variable, samples: Sequence[Hashable]) -> xr.Variable:
    """A mask or a coordinate: in memory, unless it is as large as a field."""
    return variable.compute() if variable.size <= CHUNK_VALUES else _held(variable, samples)


def with_kept_coords(data: Data, samples: Sequence[Hashable], large: bool = True) -> Data:
    """With its coordinates `kept`. Those as large as a field are only if `large`."""
    coords = {
        name: kept(coord, samples)
        for name, coord in data.coords.variables.items()
        if name not in data.xindexes and (large or coord.size <= CHUNK_VALUES)
    }
    return data.assign_coords(coords)


def files_of(variable: xr.DataArray) -> Iterator[str]:
    """The files that a variable was read from, as far as xarray and dask still tell."""
    yield from filter(None, [variable.encoding.get("source")])
    # Arithmetic drops the encoding, and a record of many files names only its first there.
    layers = getattr(variable.data.dask, "layers", {}) if variable.chunks else {}
    for name in (name for name in layers if str(name).startswith("original-")):
        array: Any = next(iter(layers[name].values()), None)
        while hasattr(array, "array"):
            array = array.array
        yield from filter(None, [getattr(getattr(array, "datastore", None), "_filename", None)])


def _held(variable: xr.Variable, samples: Sequence[Hashable]) -> xr.Variable:
    own = variable.transpose(*samples, ..., missing_dims="ignore")
    values = hold(own.data, len(set(samples) & set(own.dims)))
    return own.copy(deep=False, data=values).transpose(*variable.dims)
