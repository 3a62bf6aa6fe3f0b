"""Give a record that is stored in another shape one place for each time and cell."""

from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.dates import dates_along, holds_dates
from xeof.fields.cf.marks import is_a
from xeof.parameters import Data

MOST_PLACES_PER_VALUE = 100
RAGGED_ATTRS = ("sample_dimension", "instance_dimension")


def one_version(data: Data) -> Data:
    """ERA5 joined to ERA5T as one record. Where both have a value, the final one wins."""
    if rules.VERSIONS not in data.dims:
        return data
    order = np.argsort(data[rules.VERSIONS].values, kind="stable")
    first, *others = (data.isel({rules.VERSIONS: at}, drop=True) for at in order)

    def joined(name: object, own: xr.DataArray) -> xr.DataArray:
        later = (other if name is None else other[name] for other in others)
        return own.copy(data=reduce(xr.DataArray.fillna, later, own).data)

    if isinstance(first, xr.DataArray):
        return joined(None, first)
    split = [name for name in first.data_vars if rules.VERSIONS in data[name].dims]
    return first.assign({name: joined(name, first[name]) for name in split})


def unragged(dataset: xr.Dataset) -> xr.Dataset:
    """The series of a ragged file (CF, section 9.3) as (time, station), with gaps to pad them."""
    links = [v for v in dataset.variables.values() if any(key in v.attrs for key in RAGGED_ATTRS)]
    if not links:
        return dataset
    link = links[0]
    if contiguous := "sample_dimension" in link.attrs:
        obs, station = link.attrs["sample_dimension"], link.dims[0]
    else:
        obs, station = link.dims[0], link.attrs["instance_dimension"]
    if obs not in dataset.dims:
        return dataset
    numbers = link.fillna(0 if contiguous else -1).values.astype(np.intp)
    column = np.repeat(np.arange(len(numbers)), numbers) if contiguous else numbers
    clocks = [n for n, v in dataset.variables.items() if v.dims == (obs,) and _is_time(dataset[n])]
    if len(links) > 1 or not clocks or len(column) != dataset.sizes[obs]:
        raise ValueError(_refusal("is not one of whole time series"))
    time = dataset.variables[clocks[0]]
    known = np.flatnonzero(time.notnull().values & (column >= 0))
    times, row = np.unique(time.values[known], return_inverse=True)
    shape = len(times), dataset.sizes.get(station, column.max(initial=0) + 1)
    if shape[0] * shape[1] > MOST_PLACES_PER_VALUE * len(known):
        raise ValueError(_refusal("has stations that hardly share a time"))
    source = np.full(shape, -1)
    source[row, column[known]] = known
    if np.count_nonzero(source >= 0) < len(known):
        raise ValueError(_refusal("has several values for one station and time"))
    at = xr.Variable((clocks[0], station), source)
    unlinked = [name for name, own in dataset.variables.items() if own is link]
    dataset = dataset.drop_vars(unlinked)
    along = [name for name, own in dataset.variables.items() if obs in own.dims]
    tables = {
        name: _padded(dataset.variables[name].isel({obs: at}), at >= 0)
        for name in along
        if name != obs and dataset[name].dtype.kind in "fiu" and not _is_time(dataset[name])
    }
    labels = xr.Variable([clocks[0]], times, time.attrs, time.encoding)
    return dataset.drop_vars(along).assign_coords({clocks[0]: labels}).assign(tables)


def refuse_ragged(variable: xr.DataArray) -> None:
    """One variable of a ragged file cannot say where each station's series ends."""
    if variable.ndim != 1 or isinstance(variable.indexes.get(variable.dims[0]), pd.MultiIndex):
        return
    dates = dates_along(variable, variable.dims[0])
    if dates is not None and len(np.unique(dates)) < 0.9 * len(dates):
        raise ValueError(
            "The times of this series repeat, as those of a ragged file of stations do. Give the "
            "whole Dataset, or read it with xeof.open_files, which unpacks it."
        )


def _is_time(variable: xr.DataArray) -> bool:
    return holds_dates(variable) or is_a("time", variable)


def _padded(values: xr.Variable, present: xr.Variable) -> xr.Variable:
    return xr.Variable(values.dims, values.where(present).data, values.attrs, values.encoding)


def _refusal(fault: str) -> str:
    return (
        f"This is a ragged file that {fault}. Put its values on common times first, with a "
        "dimension for the times and one for the stations."
    )
