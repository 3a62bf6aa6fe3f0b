"""Load two fields, each with its own keywords, and find the samples that they share."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array
from xeof.fields.loading import Field
from xeof.fields.preparing.pairing import can_pair, paired
from xeof.fields.samples import Samples
from xeof.keywords import DEFAULTS

SIDES = ("left", "right")
FEWEST_SHARED = 4


def keywords_of_sides(fields: tuple[Any, Any], keywords: Mapping[str, Any]) -> list[Any]:
    """A dict gives its values to the side, or to the variables, that it names."""
    for data in fields:
        if not isinstance(data, xr.DataArray | Mapping):
            raise TypeError(
                f"Both fields must be DataArrays or Datasets, not {type(data).__name__}, as in "
                "sst.eof.mca(slp, 3)."
            )
    names = [[data.name] if isinstance(data, xr.DataArray) else list(data) for data in fields]
    own = [dict(keywords), dict(keywords)]
    for key, option in keywords.items():
        if isinstance(option, Mapping):
            if not set(option) <= {*SIDES, *names[0], *names[1]}:
                raise ValueError(
                    f"{key} names {list(option)}, but the variables are {names[0]} and {names[1]}. "
                    f"Name those or a side, as in {key}={{'left': ...}}."
                )
            for side, known, chosen in zip(SIDES, names, own, strict=True):
                by_name = {name: option[name] for name in known if name in option}
                chosen[key] = option.get(side, by_name or DEFAULTS.get(key))
    return own


def shared_rows(left: Field, right: Field) -> tuple[Array, Array]:
    """The rows of each field at which both have data. Times pair by their period."""
    one, other = map(_keys, (left, right), _times(left, right), strict=True)
    unlabelled = any(own.layout.samples.units is None for own in (left, right))
    places = np.full(len(one), -1)
    if one.nlevels == other.nlevels and not (unlabelled and len(one) != len(other)):
        places = other.get_indexer(one)
    rows = np.flatnonzero((places >= 0) & (left.per_sample > 0) & (right.per_sample[places] > 0))
    if len(rows) < FEWEST_SHARED:
        spans = (
            f"{len(own)} from {own[0][:-1]} to {own[-1][:-1]}" for own in map(_keys, (left, right))
        )
        raise ValueError(
            f"The fields share {len(rows)} samples with data: they have {' and '.join(spans)}. "
            "Give both the same kind of samples, as in a.eof.mca(b.resample(time='MS').mean())."
        )
    return rows, places[rows]


def _times(*fields: Field) -> list[Array | None]:
    """Labels for each field's times that are equal where they pair. None if they cannot."""
    along = [(own.layout.coords, own.layout.samples.dims[-1]) for own in fields]
    if not all(dim in coords.dims for coords, dim in along):
        return [None, None]
    left, right = (Samples.of(coords, [dim]) for coords, dim in along)
    return [paired(right, left)[0], np.arange(right.size)] if can_pair(right, left) else [None] * 2


def _keys(field: Field, times: Array | None = None) -> pd.MultiIndex:
    samples, coords = field.layout.samples, field.layout.coords
    labels = [coords[d].values if d in coords else np.arange(n) for d, n in samples.sizes.items()]
    labels[-1] = labels[-1] if times is None else times
    levels = [
        samples.sort(xr.Variable([dim], own).set_dims(samples.sizes))
        for dim, own in zip(samples.dims, labels, strict=True)
    ]
    if times is None and samples.dates is not None:
        levels[-1] = samples.dates.dt.strftime("%Y-%m-%d %H:%M:%S").values
    # Labels may repeat, as where members are stacked along time.
    repeats = pd.Series(0, range(samples.size)).groupby(levels).cumcount()
    return pd.MultiIndex.from_arrays([*levels, repeats])
