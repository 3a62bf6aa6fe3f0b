"""Give plain variables the names and coordinates of the user's data."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import xarray as xr

Maps = tuple[xr.Variable, ...]
"""An array for each variable that was analysed."""
SomeMaps = tuple[xr.Variable | None, ...]
"""The same, where some variables have none."""
RENAMED_ATTR = "xeof_renamed"
"""Marks a Dataset that was made of a dict, and says what each field's coordinates became."""
APPLIED = ("filled", "was_filled", "error")


@dataclass(frozen=True, eq=False)
class Labels:
    """Coordinates are kept apart from values, so that neither can be taken for the other.

    Whatever is labelled here is a copy, which the user may edit. Only values that are `fresh`,
    made for this one call, are spared the copying.
    """

    coords: xr.Dataset
    names: tuple[Hashable, ...]
    attrs: dict[Hashable, Any] | None
    """Those of the Dataset. None if the data were a DataArray."""
    files: tuple[str, ...] = field(default=(), kw_only=True)
    """What the data were read from, or what they are still in. No result is saved over those."""

    @property
    def is_dataset(self) -> bool:
        return self.attrs is not None

    @property
    def renames(self) -> Any:
        """By field, the names that its coordinates have here. None unless the data were a dict."""
        return (self.attrs or {}).get(RENAMED_ATTR)

    def with_coords(self, coords: Mapping[Any, Any], dropping: Iterable[Hashable] = ()) -> Self:
        """These labels with `coords` added, in place of any along the dimensions `dropping`."""
        kept = self.coords.drop_dims(dropping, errors="ignore").drop_vars(coords, errors="ignore")
        return replace(self, coords=kept.assign_coords(coords))

    def array(self, variable: xr.Variable, name: Hashable, fresh: bool = False) -> xr.DataArray:
        """One variable, with the coordinates that run along its dimensions."""
        coords = self._along([variable])
        return xr.DataArray(_own(variable, fresh), coords.coords, name=name)

    def wrap(self, variables: SomeMaps, name: str | None = None, fresh: bool = False) -> Any:
        """A DataArray, a Dataset or a dict, as the input was. With no `name`, named like it too."""
        own = {key: v for key, v in zip(self.names, variables, strict=True) if v is not None}
        if not self.is_dataset:
            return self.array(own[self.names[0]], name or self.names[0], fresh)
        if self.renames is not None:
            return {key: self._apart(self.array(v, key, fresh)) for key, v in own.items()}
        own = {key: _own(variable, fresh) for key, variable in own.items()}
        coords = self._along(own.values()).coords
        return xr.Dataset(own, coords, None if name else deepcopy(self.attrs))

    def joined(self, member: str, number: int) -> str:
        """A member's name in a flat Dataset: "error_u" for one variable of several, or "error"."""
        return f"{member}_{self.names[number]}" if self.is_dataset else member

    def table(self, *members: Mapping[str, xr.Variable | Maps], fresh: bool = False) -> xr.Dataset:
        """Members side by side, with those that each variable has under their `joined` names."""
        variables: dict[Hashable, xr.Variable] = {}
        for member, own in (item for group in members for item in group.items()):
            if isinstance(own, xr.Variable):
                variables[member] = _own(own, fresh)
            else:
                variables |= {self.joined(member, i): _own(v, fresh) for i, v in enumerate(own)}
        return side_by_side(variables, self._along(variables.values()))[0]

    def _apart(self, array: xr.DataArray) -> xr.DataArray:
        """One field of a dict, under its own names."""
        own = self.renames[array.name]
        suffixed = {new for each in self.renames.values() for new in each.values()}
        array = array.drop_vars({*own, *suffixed} - {*own.values()}, errors="ignore")
        return array.rename(
            {new: old for old, new in own.items() if new in {*array.dims, *array.coords}}
        )

    def _along(self, variables: Iterable[xr.Variable]) -> xr.Dataset:
        dims = {dim for variable in variables for dim in variable.dims}
        return self.coords.drop_dims(self.coords.sizes.keys() - dims).copy(deep=True)


def side_by_side(
    variables: Mapping[Hashable, xr.Variable], coords: xr.Dataset
) -> tuple[xr.Dataset, dict[Hashable, str]]:
    """One Dataset, and the new name of each coordinate or dimension that had a variable's."""
    labels = {*coords.variables, *(dim for own in variables.values() for dim in own.dims)}
    renamed = {own: unused(f"{own}_coord", {*labels, *variables}) for own in labels & {*variables}}
    aside = {(name,) if name in renamed else name: own for name, own in variables.items()}
    dataset = xr.Dataset(aside, coords.coords)
    if renamed:
        dataset = dataset.rename(renamed).rename({(name,): name for name in renamed})
    return dataset, renamed


def applied_members(applied: xr.Dataset, var: Hashable) -> tuple[Hashable, dict[str, Any]]:
    """From what `apply` returned: a variable's name, by default the first, and its members."""
    if "was_filled" in applied.data_vars:
        return var, {key: applied[key] for key in APPLIED if key in applied.data_vars}
    var = next(iter(applied.data_vars)) if var is None else var
    names = {member: applied_name(var, member) for member in APPLIED}
    return var, {key: applied[name] for key, name in names.items() if name in applied.data_vars}


def applied_name(var: Hashable, member: str) -> Hashable:
    """The name of a filled variable's member, where the variable keeps its own."""
    return var if member == "filled" else f"{var}_{member}"


def unused(name: str, taken: Collection[Hashable]) -> str:
    """`name`, lengthened until it is free."""
    return unused(name + "_", taken) if name in taken else name


def refuse_taken(needed: Sequence[Hashable], taken: Collection[Hashable]) -> None:
    """Raise if the data use a name that the result cannot do without, such as "mode"."""
    for name in needed:
        if name in taken:
            raise ValueError(
                f"The result uses the name {name!r}, which the data already have. Rename it, as in "
                f"da.rename({name}='my_{name}')."
            )


def numbering(dim: str, count: int, long_name: str = "mode number") -> dict[str, xr.Variable]:
    """The coordinate 1, 2, ... of a new dimension."""
    return {
        dim: xr.Variable(dim, np.arange(1, count + 1, dtype=np.int32), {"long_name": long_name})
    }


def describe(long_name: str, units: str | None, own_units: str | None = None) -> dict[str, Any]:
    """Attributes in which "{}" in `units` becomes `own_units`. Unknown units are left out."""
    if units is None or ("{}" in units and own_units is None):
        return {"long_name": long_name}
    return {"long_name": long_name, "units": units.format(own_units)}


def _own(variable: xr.Variable, fresh: bool) -> xr.Variable:
    return variable.copy(data=variable.data) if fresh else variable.copy()
