"""Read the files of one sensor: choose the variables, and correct them as the user asks."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.cf.rules import CHOSEN
from xeof.fields.cf.variables import described_by
from xeof.fields.units import plain
from xeof.fields.values import decoded, without_packed_codes
from xeof.files.contents import described
from xeof.files.fortran import split_name
from xeof.files.gathering import bare, gathered, read_grid
from xeof.files.joining import read_record
from xeof.files.raw import PathLike
from xeof.messages import Advice, InputError, Option

BIAS_ATTR = "subtracted_bias"
"""Names the variable that was taken from a field. A model hands it on to each new day."""


@dataclass(frozen=True)
class Choices:
    """The keywords of `read_input` that hold for every sensor."""

    var: Sequence[Hashable]
    dim: Sequence[Hashable]
    maps: Sequence[str]
    """The masks and the domain: variables of the input, or files."""
    carry: Sequence[str]
    bias: Sequence[str]
    noise: Sequence[str]
    missing_value: Sequence[float]
    valid_range: tuple[float, float] | None
    known: Sequence[Hashable]
    """The variables to read if `var` names none."""
    fitted: Any
    """The layout of a model, if there is one."""
    fewest: int


@dataclass(frozen=True)
class Source:
    record: xr.Dataset
    names: list[Hashable]
    dims: tuple[Hashable, ...]
    along: Hashable
    header: xr.Dataset
    """That of the first file."""
    inner: list[str]
    """Those of the maps that are variables of the record."""


def noise_name(name: Hashable) -> str:
    """Where a record holds the standard error of a field's observations."""
    return f"noise of {name}"


def read_source(files: Sequence[Path], choices: Choices, **options: Any) -> Source:
    """`options` go to `open_files`."""
    var, dim, maps, fitted = choices.var, choices.dim, choices.maps, choices.fitted
    given: list[Hashable] = [n for own in var for n in str(own).split(",")]
    beside = [*choices.carry, *choices.bias, *choices.noise]
    asked = [*given, *(own for own in maps if not split_name(own)[0].exists())]
    first, header, own_dims, along = _first_header(files, asked, dim, fitted, options.get("grid"))
    if not dim and fitted and set(fitted.samples.dims) <= set(header.dims):
        dim = fitted.samples.dims
    dims = own_dims or (along,)
    if len(files) == 1 and all(header.sizes[own] == 1 for own in own_dims) and choices.fewest > 1:
        raise ValueError(
            f"{files[0]} has only one time step, and EOFs need at least two. Give several files, "
            "as in 'sst_*.nc'."
        )
    given = list(var) if all(own in header for own in var) else given
    given = list(dict.fromkeys(given)) or _variables(
        first, header, own_dims, choices.known, [*maps, *beside]
    )
    names = list(map(bare, given))
    inner = [
        name
        for name in maps
        if name in header.variables or (name in asked and bare(name) in header)
    ]
    biases = one_each("bias", choices.bias, names) or _biases_of(fitted, header, names)
    noises = one_each("noise", choices.noise, names)
    wanted = list(dict.fromkeys([*given, *inner, *beside, *biases.values()]))
    record = read_record(files, wanted, dim=dim or None, **options)
    for name in names:
        if name in record.coords or not set(dims) <= set(record[name].dims):
            raise InputError(Option("var", name), f" is not a field along {list(dims)}.")
        if name in map(bare, choices.carry):
            raise InputError(Option("carry", name), " is filled, and so is written in any case.")
        field = _screened(record[name], choices.missing_value, choices.valid_range)
        if name in biases:
            field = decoded(without_packed_codes(field))
            bias = _beside(record, field, Option("bias", biases[name])).fillna(0)
            field = field.copy(data=(field.variable - bias).data.astype(field.dtype))
            field.attrs[BIAS_ATTR] = biases[name]
        if name in noises:
            record[noise_name(name)] = _beside(record, field, Option("noise", noises[name]))
        record[name] = field
        record.variables[name].encoding[CHOSEN] = True
    used = {*map(bare, [*biases.values(), *noises.values()])} & {*record.data_vars}
    record = record.drop_vars(used - {*map(bare, [*names, *inner, *choices.carry])})
    return Source(record, names, dims, along, header, inner)


def one_each(option: str, values: Sequence[str], names: Sequence[Hashable]) -> dict[Hashable, str]:
    """An option that is given once for all variables, or once for each."""
    if len(values) not in (0, 1, len(names)):
        fault = f" must be one {option}, or one for each of {names}."
        raise InputError(Option(option, values), fault)
    return dict(zip(names, [*values] * len(names), strict=False))


def _biases_of(fitted: Any, header: xr.Dataset, names: Sequence[Hashable]) -> dict[Hashable, str]:
    """What was taken from the fields of a model, and has not yet been from these."""
    return {
        name: part.attrs[BIAS_ATTR]
        for name, part in zip(names, fitted.parts if fitted else (), strict=False)
        if BIAS_ATTR in part.attrs and name in header and BIAS_ATTR not in header[name].attrs
    }


def _beside(record: xr.Dataset, field: xr.DataArray, option: Option) -> xr.Variable:
    """The variable that an option names, at each value of the field."""
    own = decoded(without_packed_codes(record[bare(option.value)]))
    # A difference of temperatures is the same on both scales.
    units = {
        plain(v.attrs["units"]).replace("degC", "K") for v in (own, field) if "units" in v.attrs
    }
    if not set(own.dims) <= set(field.dims) or own.name == field.name or len(units) > 1:
        raise InputError(
            option,
            f" must be another variable on the grid of {field.name!r} and in its units. It has "
            f"{list(own.dims)} and the units {own.attrs.get('units')!r}.",
        )
    return own.variable.set_dims(dict(field.sizes)).transpose(*field.dims)


def _first_header(
    files: Sequence[Path], asked: Sequence[Hashable], dim: Any, fitted: Any, grid: PathLike | None
) -> tuple[Path, xr.Dataset, tuple[Hashable, ...], Hashable]:
    """The first file that holds a field, with its header and its axes."""
    for path in files:
        with gathered(path, asked, read_grid(grid)) as raw:
            sizes = {own for variable in raw.variables.values() for own in variable.dims}
            own = fitted.samples.dims if fitted and set(fitted.samples.dims) <= sizes else None
            header, dims, along = described(path, raw, dim or own, len(files) == 1)
        if any(header[name].dims for name in cf.data_variables(header, dims)):
            break
    return path, header, dims, along


def _variables(
    path: Path,
    header: xr.Dataset,
    dims: Sequence[Hashable],
    known: Sequence[Hashable],
    masks: Sequence[str],
) -> list[Hashable]:
    """Those that are `known`, or else the only field. A single one may have another name."""
    if len(known) > 1 or (known and known[0] in header):
        return list(known)
    names = [name for name in cf.data_variables(header, dims) if name not in masks]
    # Beside another field, a term of a vertical coordinate is there only to serve it.
    terms = described_by(header, ["formula_terms"])
    names = [name for name in names if name not in terms] or names
    if len(names) != 1:
        choices = names or list(header.data_vars)
        raise InputError(
            f"{path} holds {'several variables' if names else 'no variable'} to analyse: "
            f"{', '.join(map(str, choices))}. Choose with ",
            Advice("var", choices[:2] or ["NAME"]),
            ".",
        )
    return names


def _screened(
    variable: xr.DataArray, missing: Sequence[float], limits: tuple[float, float] | None
) -> xr.DataArray:
    """The variable with gaps where the user says that its values are no data."""
    if not missing and limits is None:
        return variable
    variable = decoded(variable)
    values, attrs = variable.variable, variable.attrs
    for value in missing:
        values = values.where(abs(values - value) > 5e-6 * abs(value))
    if limits is not None:
        values = values.where((values >= limits[0]) & (values <= limits[1]))
        attrs = {key: value for key, value in attrs.items() if not str(key).startswith("valid_")}
        attrs["valid_range"] = np.array(limits).clip(-1e300, 1e300)
    screened = variable.copy(data=values.data)
    screened.attrs = attrs
    return screened
