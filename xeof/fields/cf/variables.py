"""Which variables of a Dataset are fields, and which of those form vectors."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields.cf import rules
from xeof.fields.cf.dates import dates_of
from xeof.fields.cf.marks import attrs_of, is_a, marked_as, matches, named_by, numbers_in

SMALLEST_CODE = 100
"""Flags count from 0. The codes inside a field lie beyond its values, far up or below 0."""
FEWEST_COUNTED = 5


def companions(dataset: xr.Dataset, names: Iterable[Hashable]) -> list[Hashable]:
    """The bounds, grid mappings and the like without which these variables are incomplete."""
    named = (own for n in names for own in named_by(dataset.variables[n], rules.COMPANION_ATTRS))
    return [name for name in dict.fromkeys(named) if name in dataset.variables]


def described_by(dataset: xr.Dataset, keys: Sequence[str]) -> set[str]:
    """All that any variable names in these attributes."""
    return {name for own in dataset.variables.values() for name in named_by(own, keys)}


def data_variables(dataset: xr.Dataset, dims: Sequence[Hashable]) -> list[Hashable]:
    """The variables to analyse: numbers along `dims` that do not merely describe others."""
    if chosen := [name for name, own in dataset.data_vars.items() if rules.CHOSEN in own.encoding]:
        return chosen
    keys = (*rules.BOUNDS_ATTRS, "grid_mapping", "cell_measures", "ancillary_variables")
    described = described_by(dataset, keys)
    names = [
        name
        for name, variable in dataset.data_vars.items()
        if set(dims) <= set(variable.dims) and variable.dtype.kind in "fiuc"
        if name not in described and not is_flag(variable) and not matches(rules.NOT_DATA, name)
        if not marked_as("time", variable)
        if not matches(rules.MODIFIED, variable.attrs.get("standard_name"))
    ]
    names = [name for name in names if not _keeps_books(dataset[name])] or names
    # Beside real fields, a bare series is bookkeeping too, such as the amount of CO2.
    return [name for name in names if dataset[name].ndim > len(dims)] or names


def is_flag(variable: xr.DataArray) -> bool:
    """Whether all its values are flags. A measurement may have a few codes among its values."""
    attrs = attrs_of(variable)
    if "flag_values" not in attrs or "flag_masks" in attrs:
        return "flag_masks" in attrs
    codes, scale = numbers_in(attrs["flag_values"]), numbers_in(attrs.get("scale_factor", 1))
    measured = not matches(r"1?|none|n/?a|-|flags?|\w+less", str(attrs.get("units", "")))
    apart = ((codes < 0) | (codes >= SMALLEST_CODE)).all()
    return not (apart or (scale != 1).any() or (measured and codes.size < FEWEST_COUNTED))


def vector_groups(variables: Iterable[Any]) -> list[int]:
    """A number for each variable, which different components of one vector share.

    Variables are anything with a `name`, `attrs` and `dims`. Standard names pair them where that
    leaves no doubt, and else their names do: u850 goes with v850, and not with u200 or v200.
    """
    variables = list(variables)
    groups = list(range(len(variables)))
    for describe in (_by_standard_name, _by_name):
        found = defaultdict(list)
        for number, own in enumerate(variables):
            if groups.count(groups[number]) == 1 and (named := describe(own)):
                place = str(own.attrs.get("units", "")), *sorted(map(str, own.dims))
                found[named[0], place].append((named[1], number))
        for members in found.values():
            if sorted(component for component, _ in members) == [0, 1]:
                groups[members[1][1]] = members[0][1]
    return groups


def vector_pairs(parts: Sequence[Any]) -> list[list[int]]:
    """The numbers of the eastward and the northward component of each vector."""

    def northward(number: int) -> int:
        own = _by_standard_name(parts[number]) or _by_name(parts[number])
        return own[1] if own else 0

    pairs = ([first, own] for own, first in enumerate(vector_groups(parts)) if first != own)
    return [sorted(pair, key=northward) for pair in pairs]


def _by_standard_name(variable: Any) -> tuple[Any, int] | None:
    found = _component(str(variable.attrs.get("standard_name", "")))
    return found and ((found[0], *re.findall(r"\d+", str(variable.name))), found[1])


def _by_name(variable: Any) -> tuple[Any, int] | None:
    name = str(variable.name).lower()
    if letter := not _component(name) and re.search(rules.LETTERS, name):
        return f"{name[: letter.start()]}*{name[letter.end() :]}", int(letter[0] in "vy")
    return _component(name)


def _component(label: str) -> tuple[str, int] | None:
    for number, pattern in enumerate(rules.COMPONENTS):
        if re.search(pattern, label):
            return re.sub(pattern, "*", label), number
    return None


def _keeps_books(variable: xr.DataArray) -> bool:
    """Whether it is a date, a position or a counter, by its name or by its values."""
    placing = any(is_a(kind, variable) for kind in rules.LARGEST_DEGREES)
    if placing or matches(rules.BOOKKEEPING, variable.name):
        return True
    if variable.ndim != 1 or variable.dtype.kind == "c":
        return False
    if matches(rules.BOOKKEEPING_SERIES, variable.name):
        return True
    values = variable.values.astype(np.float64)
    steps, digits = np.diff(values), (values > 1e5).all()
    dated = digits and (steps > 0).all() and dates_of(variable.rename("stamp_time")) is not None
    return len(values) >= FEWEST_COUNTED and bool((steps == 1).all() or dated)
