"""What helps to fill an input: the images before it, and complete fields of other kinds."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.grid import align
from xeof.fields.labels import applied_name
from xeof.fields.samples import Samples
from xeof.fields.units import plain
from xeof.files.assembling.sensors import screened_record
from xeof.files.assembling.source import noise_name
from xeof.files.assembling.steps import DAY, Step, calendar_of, seconds_of, text_of
from xeof.files.assembling.survey import glance, near, undamaged
from xeof.files.assembling.timeline import Timing, one_at_every
from xeof.files.fortran import split_name
from xeof.files.inputs import Input, read_input
from xeof.files.joining import open_files
from xeof.files.raw import PathLike, find_files
from xeof.messages import Advice, InputError, InputWarning, Option, warn

SMALL_FILE = 2**20


def is_filled(path: Path) -> bool:
    """Whether a file is an output of `xeof fill`.

    >>> is_filled(Path("absent.nc"))
    False
    """
    with suppress(OSError):
        return bool(_flags_in(path))
    return False


def read_history(paths: Sequence[PathLike], new: Input, model: Any, **choices: Any) -> Input | None:
    """The images before `new` that a `model` can use, if there are any.

    Files that lie outside its memory are not read. `choices` are those of `read_input`.

    >>> read_history(["archive/"], today, model)  # doctest: +SKIP
    """
    if not (files := _found(paths)):
        return None
    choices = _for_earlier(files, choices) | {"every": None}
    if new.dates is not None and (fitted := model.fit.layout.samples.dates) is not None:
        calendar, first = calendar_of(new.dates), seconds_of(new.dates).min()
        step = Step.usual(seconds_of(fitted.values), calendar) or Step(DAY)
        ends = first - (model.memory + 1) * step.length, first
        choices["period"] = tuple(text_of(own, calendar) for own in ends)
    try:
        old = read_input(files if new.merge is None else paths, model=model, **choices)
    except InputError as error:
        if error.parameter != "period":
            raise
        return None
    return _before(old, new)


def with_history(
    paths: Sequence[PathLike], history: Sequence[PathLike], **choices: Any
) -> tuple[Input, Input]:
    """An input, and the same led by the images before it, for a fit to both.

    `choices` are those of `read_input`.

    >>> today, month = with_history(["today.nc"], ["archive/"])  # doctest: +SKIP
    """
    files = _found(history)
    old = (
        read_input(history if choices.get("merge") else files, **_for_earlier(files, choices))
        if files
        else None
    )
    new = read_input(paths, like=old, **choices)
    if old is None or (old := _before(old, new)) is None:
        return new, new
    dim, fields = new.dims[-1], [*new.names, *map(noise_name, new.names)]
    parts = [screened_record(own.record, own.names, ()) for own in (old, new)]
    for part, own in zip(parts, (old, new), strict=True):
        for name, mask in (own.mask or new.mask).items():
            if dim in mask.dims:
                part[f"mask of {name}"] = align(mask, part[name], "mask").variable
    masks = {name: f"mask of {name}" for name in new.mask if f"mask of {name}" in parts[1]}
    record = _joined(parts[0], parts[1], [*fields, *masks.values()], dim)
    if choices.get("every"):
        record = one_at_every(record, dim, Timing(choices["every"], None, None), fields)[0]
    joined = new.mask | {name: record[key] for name, key in masks.items()}
    return new, replace(new, record=record, mask=joined)


def read_background(path: PathLike, like: Input, history: Input | None = None) -> xr.DataArray:
    """The field in files given as "FILES" or "FILES#name".

    Of several fields, it is by default the one with the name or else the units of `like`'s. Files
    far from the times of `like` and its `history` are left out.

    >>> read_background("analysis/*.nc#analysed_sst", today)  # doctest: +SKIP
    """
    pattern, name = split_name(path)
    files, field = find_files(pattern), like.record[like.names[0]]
    if like.dates is not None:
        ends = seconds_of(np.hstack([own.dates for own in (history, like) if own]))
        calendar = calendar_of(like.dates)
        period = tuple(text_of(own, calendar) for own in (ends.min(), ends.max()))
        files = near(undamaged(files, period, DAY), period, 0, beyond=2)
    if not name:
        held = open_files(files[0], lazy=True, progress=False)
        names = cf.data_variables(held, cf.sample_candidates(held))
        alike = [own for own in names if _units(held[own]) == _units(field)]
        found = next(
            (own for own in (names, {field.name} & {*names}, alike) if len(own) == 1), None
        )
        if found is None:
            example = Advice("background", f"{pattern}#{(names or ['NAME'])[0]}")
            fault = f" holds the fields {names}. Choose one, as in "
            raise InputError(Option("background", str(path)), fault, example, ".")
        (name,) = map(str, found)
    helper = open_files(files, name, lazy=None if _is_small(files) else True, progress=False)[
        name.rpartition("/")[2]
    ]
    undated = [dim for dim in helper.dims if dim not in helper.coords and helper.sizes[dim] == 1]
    return helper.squeeze(undated)


def _is_small(files: Sequence[Path]) -> bool:
    """Dask takes longer over small files than reading them does."""
    return all(path.is_file() and path.stat().st_size < SMALL_FILE for path in files)


def _units(field: xr.DataArray) -> str:
    return plain(field.attrs.get("units")).replace("degC", "K")


def _flags_in(path: Path) -> list[Hashable]:
    names = glance(path).names
    return [flag for name in names if (flag := applied_name(name, "was_filled")) in names]


def _found(paths: Sequence[PathLike]) -> list[Path]:
    """On the first day of a service, its folders are there but are empty."""
    try:
        return find_files(paths)
    except FileNotFoundError as error:
        if len(paths) > 1:
            return [path for own in paths for path in _found([own])]
        if not Path(paths[0]).expanduser().parent.is_dir():
            raise
        warn(InputWarning(f"{error} It gives no history."))
        return []


def _for_earlier(files: Sequence[Path], choices: dict[str, Any]) -> dict[str, Any]:
    """Earlier outputs have been screened and corrected, but hold estimates among their values."""
    choices = choices | {"carry": (), "domain": None, "period": None, "fewest": 1}
    flags = {}
    for path in files:
        with suppress(OSError):  # Whether a damaged file matters is for its reader to say.
            flags[path] = _flags_in(path)
    if not (output := next(filter(flags.get, flags), None)):
        return choices
    given = Option("history", str(output))
    if choices.get("merge") or choices.get("noise"):
        fault = " is an output, which no longer has the sensors' own values. Give their files."
        raise InputError(given, fault)
    if raw := next((path for path in flags if not flags[path]), None):
        fault = f" is an output, and {raw} is not. Keep the two kinds apart, and give one."
        raise InputError(given, fault)
    return choices | {"keep": [f"{flag}==0" for flag in flags[output]], "bias": (), "mask": ()}


def _before(old: Input, new: Input) -> Input | None:
    """Later images are left out, so that a day comes out the same whenever it is run."""
    if len(new.dims) > 1 or old.dims != new.dims:
        raise ValueError(
            f"A history needs one dimension of time, and not {[*old.dims, *new.dims]}."
        )
    (dim,), (earlier, own) = new.dims, (Samples.of(x.record, new.dims) for x in (old, new))
    if dim not in new.record.coords and new.dates is None:
        return old
    if earlier.clock != own.clock:
        raise ValueError(f"The history has {earlier.clock}, and the input has {own.clock}.")
    rows = earlier.order[earlier.need_times() < own.need_times().min() - earlier.step / 4]
    masks = {
        k: v.isel({dim: rows}) if v.sizes.get(dim) == earlier.size else v
        for k, v in old.mask.items()
    }
    return replace(old, record=old.record.isel({dim: rows}), mask=masks) if rows.size else None


def _joined(
    old: xr.Dataset, new: xr.Dataset, names: Sequence[Hashable], dim: Hashable
) -> xr.Dataset:
    """On the grid of `new`, and with its attributes."""
    record = new.drop_dims([dim])
    for name in (name for name in names if name in new):
        like = new[name]
        if name not in old or plain(old[name].attrs.get("units")) != plain(like.attrs.get("units")):
            raise ValueError(f"The history has no {name!r} in the units of the input's.")
        own = align(old[name], like, "The history", [d for d in like.dims if d != dim]).variable
        both = xr.Variable.concat([own.transpose(*like.dims), like.variable], dim)
        record[name] = xr.Variable(both.dims, both.data, like.attrs, like.encoding)
    dates = [cf.dates_along(own, dim) for own in (old, new)]
    if dates[0] is not None and dates[1] is not None:
        return record.assign_coords({dim: np.concatenate([dates[0], dates[1]])})
    if dim in new.coords:
        return record.assign_coords({dim: (dim, np.hstack([old[dim], new[dim]]), new[dim].attrs)})
    return record
