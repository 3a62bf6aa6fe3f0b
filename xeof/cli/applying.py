"""Fill new images with a saved model of any method."""

from typing import Any

import xarray as xr

from xeof.cli.reading import Input
from xeof.labelled.field import boolean
from xeof.labelled.filled import FilledResult
from xeof.labelled.matching import match
from xeof.labelled.result import Result

Members = tuple[xr.Dataset, xr.Dataset | None, xr.Dataset]


def applied(model: Result, source: Input) -> Members:
    """The filled variables, their errors if the model knows them, and the flags."""
    data = source.for_model(model)
    fill = _by_filler if isinstance(model, FilledResult) else _by_projection
    filled, error, flags = fill(model, data)
    for name, mask in (source.mask or {}).items():
        given = source.record[name]
        inside = boolean(mask, given, "mask")
        filled[name] = filled[name].variable.where(inside, given.variable)
        filled[name].attrs = given.attrs
        flags[name] = flags[name].variable & inside
        if error is not None:
            error[name] = error[name].copy(data=error[name].variable.where(inside).data)
    return filled, error, flags


def _by_filler(model: Any, data: xr.DataArray | xr.Dataset) -> Members:
    output = model.apply(data)
    if isinstance(data, xr.DataArray):
        filled, error, flags = (
            output[member].to_dataset(name=data.name)
            for member in ("filled", "error", "was_filled")
        )
    else:
        filled, error, flags = (
            xr.Dataset({name: output[f"{name}{end}"] for name in data})
            for end in ("", "_error", "_was_filled")
        )
    return filled, error, flags


def _by_projection(model: Result, data: xr.DataArray | xr.Dataset) -> Members:
    matched, rebuilt = match(model, data), model.reconstruct(pcs=model.project(data))
    filled, flags = xr.Dataset(), xr.Dataset()
    for index, (part, given) in enumerate(zip(model.layout.parts, matched.given, strict=True)):
        guess = matched.restore(index, (rebuilt[part.name] if part.suffix else rebuilt).variable)
        filled[given.name] = given.fillna(guess.astype(given.dtype)).assign_attrs(given.attrs)
        flags[given.name] = given.isnull() & guess.notnull()
    return filled, None, flags
