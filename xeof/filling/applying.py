"""Fill new images with a fitted model."""

from dataclasses import replace
from typing import Any

import xarray as xr

from xeof.fields.loading import Images, masked
from xeof.fields.matching import match
from xeof.filling.fit import FilledFit
from xeof.filling.support import Support, predict_new, supported
from xeof.filling.unseen.extension import with_their_errors
from xeof.modes.applying import applied


def apply_fill(fit: FilledFit, new: Any, mask: Any, history: Any = None) -> xr.Dataset:
    """Run the pipeline on new images, as it was rehearsed for images with no neighbours."""
    matched, alone = match(fit.layout, new, mask, fills=True), fit.single_images.value
    lowrank = fit.pipeline.lowrank.for_images(matched, fit.layout.samples, alone.noise)
    pipeline = replace(fit.pipeline, lowrank=lowrank, stages=alone.stages)
    layout = replace(matched.layout, samples=replace(matched.layout.samples, times=None))
    images = Images(layout, matched.sources, matched.values)
    supports = list(map(Support, fit.min_coverage))
    complete = predict_new(pipeline, images, fit.extensions)
    filled, flags = supported(images, complete, supports)
    covariances = alone.covariances(lowrank, images)
    errors = []
    for part, source, model in zip(layout.parts, images.sources, alone.errors, strict=True):
        observed, own = masked(source.observed, part.analysed), flags[part.number]
        errors.append(
            model.error(pipeline, layout, part, observed, own, images.coverage(part), covariances)
        )
    error = with_their_errors(fit.extensions, layout, filled, flags, tuple(errors))
    return applied(matched, filled=filled, error=error, was_filled=flags)
