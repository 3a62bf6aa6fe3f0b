"""The `.eof` accessor, which only hands its object to the functions of the same names."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import xarray as xr

from xeof.comparison import compare
from xeof.curves.fanova import fanova
from xeof.curves.fpca import fpca
from xeof.dynamics.coupled.methods import cca, mca
from xeof.dynamics.waves.methods import extended, hilbert, pop
from xeof.filling.methods import dineof, eofs, fill
from xeof.modes.pairwise.methods import lseof, rseof
from xeof.modes.pca import pca


def _delegate(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def method(self: EOFAccessor, *args: Any, **kwargs: Any) -> Any:
        return function(self._data, *args, **kwargs)

    return method


@xr.register_dataset_accessor("eof")
@xr.register_dataarray_accessor("eof")
class EOFAccessor:
    """EOF analysis and gap filling of a DataArray, or of several variables of a Dataset."""

    def __init__(self, data: xr.DataArray | xr.Dataset) -> None:
        self._data = data

    cca = _delegate(cca)
    compare = _delegate(compare)
    dineof = _delegate(dineof)
    eofs = _delegate(eofs)
    extended = _delegate(extended)
    fanova = _delegate(fanova)
    fill = _delegate(fill)
    fpca = _delegate(fpca)
    hilbert = _delegate(hilbert)
    lseof = _delegate(lseof)
    mca = _delegate(mca)
    pca = _delegate(pca)
    pop = _delegate(pop)
    rseof = _delegate(rseof)
