"""Labels that sort curves into groups and blocks."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf, grid
from xeof.fields.loading import named
from xeof.fields.values import PACKING, decoded
from xeof.parameters import whole


def numbered(
    option: Any, keyword: str, data: xr.DataArray | xr.Dataset, like: xr.DataArray, dim: Hashable
) -> tuple[xr.Variable, Array, Hashable]:
    """Each curve's position in the sorted labels (-1 for none), those labels, and their name."""
    labels = named(option, data)
    space = {name: size for name, size in like.sizes.items() if name != dim}
    if not isinstance(labels, xr.DataArray):
        known = [name for name, c in like.coords.items() if c.dims and set(c.dims) <= set(space)]
        raise (ValueError if isinstance(option, str) else TypeError)(
            f"{keyword}={option!r:.60} must be a DataArray or the name of a coordinate, of which "
            f"the curves have {known}. For example: {keyword}=xr.DataArray(labels, "
            f"dims={list(space)})."
        )
    if not set(labels.dims) <= set(space):
        raise ValueError(
            f"{keyword} has dimensions {list(labels.dims)}, which do not align with those that "
            f"count the curves, {list(space)}. Give one label for each curve."
        )
    if any(key in labels.attrs for key in PACKING) and labels.dtype.kind in "fiu":
        labels = decoded(labels)
    variable = grid.align(labels, like, keyword).variable
    values = np.asarray(variable.values).ravel()
    if values.dtype.kind == "S":
        values = np.char.decode(values)
    if values.dtype.kind in "UO":
        values = values.astype(object)
        values[values == ""] = None
    codes, distinct = pd.factorize(values, sort=True)
    if distinct.dtype == object:
        inferred = np.asarray(pd.Index(distinct).infer_objects())
        distinct = distinct.astype(str) if inferred.dtype == object else inferred
    positions = xr.Variable(variable.dims, codes.reshape(variable.shape))
    return positions.set_dims(space), distinct, labels.name


def block_numbers(
    blocks: Any, data: xr.DataArray | xr.Dataset, like: xr.DataArray, dim: Hashable
) -> xr.Variable:
    """Each curve's block, from labels or from the number of cells along each side of a tile."""
    if not isinstance(blocks, Mapping):
        return numbered(blocks, "blocks", data, like, dim)[0]
    space = {name: size for name, size in like.sizes.items() if name != dim}
    if not blocks or not set(blocks) <= set(space):
        raise ValueError(
            f"blocks={blocks!r} must give sizes along dimensions that count the curves, as in "
            f"blocks={dict.fromkeys(space, 5)}."
        )
    number = xr.Variable((), 0)
    for name in grid.ordered_dims(like, list(space)):
        side = blocks.get(name, 1)
        whole(1, example=5).check(f"blocks[{name!r}]", side)
        order = grid.label_order(like, name)
        if cf.is_a("longitude", like[name]):
            order = np.argsort(grid.unwrapped(like[name].values), kind="stable")
        number = number * space[name] + xr.Variable([name], np.argsort(order) // side)
    return number.transpose(*space)
