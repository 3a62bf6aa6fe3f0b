"""A dict of fields on different grids, as one Dataset."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.labels import RENAMED_ATTR
from xeof.fields.preparing.pairing import can_pair, paired, taken
from xeof.fields.samples import Samples
from xeof.keywords import Dims, by_variable

Renames = Mapping[str, Mapping[Any, str]]
"""For each field, the names that its coordinates have in the Dataset, if not their own."""
MARKS = {
    "latitude": {"standard_name": "latitude"},
    "longitude": {"standard_name": "longitude"},
    "area": {"standard_name": "cell_area"},
    "vertical": {"axis": "Z"},
}
"""What says of a renamed coordinate what its name said."""
EXAMPLE = "as in xeof.pca({'sst': sst, 'slp': slp}, 3)"


def is_dict(data: Any) -> bool:
    return isinstance(data, Mapping) and not isinstance(data, xr.Dataset)


def merged(fields: Any, dim: Dims = None, renames: Renames | None = None) -> Any:
    """A dict as a Dataset of the periods that all its fields have. Anything else stays as it is.

    A coordinate that differs from an earlier one of its name gets the field's name as a suffix.
    """
    if not is_dict(fields):
        return fields
    if not fields or not all(
        isinstance(name, str) and isinstance(own, xr.DataArray) for name, own in fields.items()
    ):
        raise TypeError(f"A dict must hold a DataArray under each name, {EXAMPLE}.")
    first = next(iter(fields.values()))
    dims = cf.sample_dims(first, dim) if renames is None else cf.sample_candidates(first)
    arrays = dict(zip(fields, _at_shared_times(list(fields.values()), dims), strict=True))
    renames = _renames(arrays, dims) if renames is None else renames
    arrays = {name: renamed(own, renames.get(name, {})) for name, own in arrays.items()}
    try:
        xr.align(*arrays.values(), join="exact", copy=False)
        return xr.Dataset(arrays, attrs={RENAMED_ATTR: renames})
    except ValueError as error:
        raise ValueError(
            f"The fields of a dict must share their samples, {EXAMPLE}, and these do not: {error}"
        ) from None


def for_merged(keywords: Any, data: Any) -> Any:
    """The keywords, with masks and weights under the names that each field's grid now has."""
    if (renames := getattr(data, "attrs", {}).get(RENAMED_ATTR)) is None:
        return keywords
    names, changed = list(renames), {}
    for key in {"mask", "weights"} & keywords.keys():
        changed[key] = {
            name: renamed(own, renames[name]) if isinstance(own, xr.DataArray) else own
            for name, own in zip(names, by_variable(keywords[key], key, names), strict=True)
        }
    return keywords | changed


def renamed(array: xr.DataArray, names: Mapping[Any, str]) -> xr.DataArray:
    names = {old: new for old, new in names.items() if old in array.dims or old in array.coords}
    array = array.copy(deep=False)
    for old in names.keys() & array.coords.keys():
        marks = next((own for kind, own in MARKS.items() if cf.is_a(kind, array[old])), {})
        array.coords.variables[old].attrs = marks | array[old].attrs
    return array.rename(names)


def _renames(arrays: Mapping[str, xr.DataArray], dims: Sequence[Hashable]) -> Renames:
    known: dict[Hashable, dict[Any, xr.Variable]] = {}
    renames: dict[str, dict[Any, str]] = {}
    for name, array in arrays.items():
        own = renames.setdefault(name, {})
        # Dimensions come first, since renaming one changes the coordinates along it.
        for old in dict.fromkeys([*array.dims, *array.coords]):
            if old in dims:
                continue
            labels, rivals = array[old].variable.to_base_variable(), known.setdefault(old, {})
            labels.dims = tuple(own.get(dim, dim) for dim in labels.dims)
            same = (new for new, rival in rivals.items() if rival.equals(labels))
            new = next(same, f"{old}_{name}" if rivals else old)
            rivals[new] = labels
            own |= {old: str(new)} if new != old else {}
    return renames


def _at_shared_times(arrays: list[xr.DataArray], dims: Sequence[Hashable]) -> list[xr.DataArray]:
    """All with the first one's times, as far as every one has a sample for them."""
    if not dims:
        return arrays
    first, time = arrays[0], Samples.of(arrays[0], dims).dims[-1]
    ours, places = Samples.of(first, [time]), []
    arrays = [along(array, time) for array in arrays]
    for array in arrays:
        if time not in array.dims or not can_pair(theirs := Samples.of(array, [time]), ours):
            return arrays
        places.append(paired(theirs, ours)[0])
    shared = np.flatnonzero((np.array(places) >= 0).all(axis=0))
    if not shared.size:
        raise ValueError(f"The fields have no time in common. Give some that overlap, {EXAMPLE}.")
    labels = {k: own.variable[shared] for k, own in first.coords.items() if own.dims == (time,)}
    cut = (taken(array, time, at[shared]) for array, at in zip(arrays, places, strict=True))
    return [
        own.drop_vars([k for k, c in own.coords.items() if c.dims == (time,)]).assign_coords(labels)
        for own in cut
    ]


def along(data: Any, time: Hashable) -> Any:
    """`data` with its time under that name, if it has one under another."""
    found = [] if time in data.dims or time in data.coords else cf.sample_candidates(data)
    return data.rename({found[0]: time}) if len(found) == 1 else data
