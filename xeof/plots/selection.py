"""The labels that a user picks for a plot, as positions and as words."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.plots.text import label_at
from xeof.plots.timeline import date_text


def positions(data: xr.DataArray, labels: Mapping[Hashable, Any]) -> dict[Hashable, int]:
    """Where each label first occurs. "2010-01" stands for the earliest date of that month."""
    found = {}
    for dim, label in labels.items():
        if dim not in data.dims:
            raise ValueError(f"There is no {dim} to choose from: the dimensions are {data.dims}.")
        numbers = xr.DataArray(np.arange(data.sizes[dim]), {dim: data[dim].values}, [dim])
        try:
            found[dim] = int(np.ravel(numbers.sortby(dim).sel({dim: label}))[0])
        except (KeyError, ValueError, TypeError, IndexError) as error:
            raise ValueError(
                f"There is no {dim} of {label!r}. Give one of its labels, such as "
                f"{data[dim].values[0]}."
            ) from error
    return found


def place_text(
    data: xr.DataArray, at: Mapping[Hashable, int], always: Sequence[Hashable] = ()
) -> str:
    """Words for positions, such as "2010-01-16, depth = 10 m". A lone label needs none."""
    return ", ".join(
        date_text(data[dim].values[position], data[dim].values)
        if cf.holds_dates(data[dim])
        else label_at(data, dim, position)
        for dim, position in at.items()
        if data.sizes[dim] > 1 or dim in always
    )
