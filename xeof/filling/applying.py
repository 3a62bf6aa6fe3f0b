"""Fill new images with a fitted model, each on its own."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.loading import boolean, for_variable
from xeof.fields.matching import Matched, match, onto_grid, variables_for
from xeof.filling.lowrank.series import image_series
from xeof.filling.pipeline import Filler, keep_unfilled, standard_error
from xeof.modes.result import Result

Masks = xr.DataArray | Mapping[Hashable, xr.DataArray | None] | None


def apply_model(result: Result, fillers: Sequence[Filler], new: Any, mask: Masks) -> xr.Dataset:
    """The filled images, their errors and their flags, labelled like `new`."""
    parts, lessons = result.layout.parts, result.settings["calibration"]
    originals, names = variables_for(result.layout, new), [part.name for part in parts]
    masks = [_mask_of(own, for_variable(mask, "mask", own, names)) for own in originals]
    if mask is not None:
        hidden = [own.where(inside) for own, inside in zip(originals, masks, strict=True)]
        new = xr.Dataset({own.name: own for own in hidden}) if len(parts) > 1 else hidden[0]
    matched = match(result, new)
    series = _series(result, matched, fillers[0].maps)
    samples, outputs = matched.layout.samples, {}
    for number, part in enumerate(matched.layout.parts):
        given, inside = matched.fields[number], masks[number]
        area = result.state["cell_weight" + part.suffix]
        valid = area.variable.notnull()
        analysed = valid
        if mask is not None:
            analysed = valid & onto_grid(inside.broadcast_like(originals[number]), area)[0].variable
        seen, cells = (flags.sum(list(part.space)) for flags in (given.notnull() & valid, analysed))
        coverage = samples.sort(xr.DataArray(seen / cells.clip(1)))
        enough = samples.unsort(coverage >= result.settings["min_coverage"])

        lattice = fillers[number].lattice.for_images(part, samples)
        filler = replace(fillers[number], lattice=lattice, series=series)
        complete = filler.filled(given, filler.correction(given, lessons["image_stages"][number]))
        filled, flags = keep_unfilled(complete, given, xr.Variable(samples.dims, enough))
        error = filler.error(given, coverage, lessons["image_variance"][number])
        error = standard_error(error, flags, given.where(valid), part)
        for name, variable, outside in (
            ("filled", filled, originals[number]),
            ("error", error, np.nan),
            ("was_filled", flags, False),
        ):
            array = matched.restore(number, variable)
            joined = part.name if name == "filled" else f"{part.name}_{name}"
            outputs[joined if part.suffix else name] = (
                array if mask is None else array.where(inside, outside)
            )
    return xr.Dataset(outputs)


def _series(result: Result, matched: Matched, maps: Array) -> Array:
    """The model's series at the new images: the baseline's by their dates, the modes' by fit."""
    settings, samples = result.settings, matched.layout.samples
    anomaly, origin = settings["model_anomaly"], settings["trend_origin"]
    design = samples.terms_like(result.layout.samples, anomaly, origin).design()
    fixed = np.hstack([design, np.ones((samples.size, settings["n_fixed"] - design.shape[1]))])
    weight = result.layout.columns(result.state, "fill_weight")
    noise = np.array([settings["calibration"]["image_noise"]])
    return image_series(matched.values, fixed, maps, weight, noise)[0]


def _mask_of(variable: xr.DataArray, mask: Any) -> xr.DataArray:
    return xr.DataArray(True if mask is None else boolean(mask, variable, "mask"))
