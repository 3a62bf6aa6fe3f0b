"""Fill new images with a saved model of any method."""

from typing import Any

import xarray as xr

from xeof.cli.reading import Input
from xeof.fields.loading import boolean
from xeof.fields.matching import match
from xeof.filling.result import FilledResult
from xeof.modes.result import Result

Members = tuple[xr.Dataset, xr.Dataset | None, xr.Dataset]


def applied(model: Result, source: Input) -> Members:
    """The filled variables, their errors if the model knows them, and the flags."""
    if isinstance(model, FilledResult):
        # A single variable may have another name than the model's.
        own = source.mask if len(source.names) > 1 else (source.mask or {}).get(source.names[0])
        return _by_filler(model, source.for_model(model, masked=False), own)
    filled, flags = _by_projection(model, source.for_model(model))
    for name, mask in (source.mask or {}).items():
        given = source.record[name]
        inside = boolean(mask, given, "mask")
        filled[name] = filled[name].variable.where(inside, given.variable)
        filled[name].attrs = given.attrs
        flags[name] = flags[name].variable & inside
    return filled, None, flags


def _by_filler(model: Any, data: xr.DataArray | xr.Dataset, mask: Any) -> Members:
    output = model.apply(data, mask)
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


def _by_projection(model: Result, data: xr.DataArray | xr.Dataset) -> tuple[xr.Dataset, xr.Dataset]:
    matched, rebuilt = match(model, data), model.reconstruct(pcs=model.project(data))
    filled, flags = xr.Dataset(), xr.Dataset()
    for index, (part, given) in enumerate(zip(model.layout.parts, matched.given, strict=True)):
        guess = matched.restore(index, (rebuilt[part.name] if part.suffix else rebuilt).variable)
        filled[given.name] = given.fillna(guess.astype(given.dtype)).assign_attrs(given.attrs)
        flags[given.name] = given.isnull() & guess.notnull()
    return filled, flags
