"""Fill new images with a fitted model."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import single_threaded_blas
from xeof.fields.labels import Maps
from xeof.fields.loading import Images, masked
from xeof.fields.matching import Matched, match
from xeof.filling.fit import FilledFit
from xeof.filling.history.model import WithHistory, unrehearsed
from xeof.filling.history.predicting import WindowPipeline
from xeof.filling.history.reading import Timeline, read_history
from xeof.filling.pipeline import Pipeline
from xeof.filling.support import Support, predict_new, supported
from xeof.filling.uncertainty.errors import ErrorModel
from xeof.filling.uncertainty.posterior import ImageCovariances
from xeof.filling.unseen.extension import with_their_errors
from xeof.messages import InputWarning, warn
from xeof.modes.applying import applied

UNLIKELY = 0.01
Members = dict[str, Maps]


def apply_fill(fit: FilledFit, new: Any, mask: Any, history: Any = None) -> xr.Dataset:
    """Run the pipeline on new images, as it was rehearsed for them."""
    matched = match(fit.layout, new, mask, fills=True)
    if history is None:
        return applied(matched, **_alone(fit, matched))
    model = _with_history(fit)
    timeline = read_history(fit.layout, matched, history, mask, model.memory.reach)
    _warn_if_filled(fit, timeline)
    return applied(matched, **_after(fit, matched, model, timeline))


def memory_of(fit: FilledFit) -> int:
    """How many steps back a history can matter."""
    return _with_history(fit).memory.reach


def _alone(fit: FilledFit, matched: Matched) -> Members:
    alone, images = fit.single_images.value, _unordered(matched)
    lowrank = fit.pipeline.lowrank.for_images(matched, fit.layout.samples, alone.noise)
    pipeline = replace(fit.pipeline, lowrank=lowrank, stages=alone.stages)
    covariances = alone.covariances(lowrank, images)
    return _members(fit, images, pipeline, pipeline, alone.errors, covariances)


def _after(fit: FilledFit, matched: Matched, model: WithHistory, timeline: Timeline) -> Members:
    """An image that no observation precedes is filled as it would be with no history."""
    alone, images, samples = fit.single_images.value, _unordered(matched), matched.layout.samples
    with single_threaded_blas():
        pipeline = WindowPipeline.of(
            fit.pipeline, fit.layout.samples, model, timeline, alone.posterior
        )
    helped = pipeline.windows.have_history
    if not helped.any():
        return _alone(fit, matched)
    covariances = alone.covariances(pipeline.lowrank, images)
    if model.variances is None:
        errors, judged = alone.errors, replace(fit.pipeline, lowrank=pipeline.lowrank)
    else:
        pairs = zip(alone.errors, model.variances, strict=True)
        errors, judged = tuple(replace(own, variance=v) for own, v in pairs), pipeline
        covariances = covariances._replace(modes=pipeline.unknown)
    members = _members(fit, images, pipeline, judged, errors, covariances)
    if helped.all():
        return members
    flags = xr.Variable(samples.dims, samples.unsort(helped))
    return {
        name: tuple(
            own.copy(data=own.where(flags, other).transpose(*own.dims).data)
            for own, other in zip(members[name], others, strict=True)
        )
        for name, others in _alone(fit, matched).items()
    }


def _with_history(fit: FilledFit) -> WithHistory:
    alone, layout = fit.single_images.value, fit.layout
    if alone.history is not None and alone.history.value is not None:
        return alone.history.value
    coverage = np.mean(list(map(fit.coverage, layout.parts)), axis=0)
    return unrehearsed(
        fit.pipeline.lowrank.factors(layout), coverage, alone.noise, fit.pipeline.stages
    )


def _warn_if_filled(fit: FilledFit, timeline: Timeline) -> None:
    """Nothing marks the estimates in a filled array, but a record with gaps seldom has none."""
    for images, part in product(timeline.sources[:-1], fit.layout.parts):
        coverage, usual = images.coverage(part), np.mean(fit.coverage(part) >= 1)
        if (coverage >= 1).all() and usual ** len(coverage) < UNLIKELY:
            text = (
                "The history has no gaps, though the fitted record had. If it is filled output, "
                "its estimates pass for observations, and the errors are too narrow. Give what was "
                "observed, or all of the output, as in apply(today, history=apply(yesterday))."
            )
            return warn(InputWarning(text))
    return None


def _unordered(matched: Matched) -> Images:
    """So that no image is another's neighbour."""
    layout = replace(matched.layout, samples=replace(matched.layout.samples, times=None))
    return Images(layout, matched.sources, matched.values)


def _members(
    fit: FilledFit,
    images: Images,
    pipeline: Pipeline,
    judged: Pipeline,
    models: Sequence[ErrorModel],
    covariances: ImageCovariances,
) -> Members:
    """The `pipeline` fills, and the `models` of the errors look at the tiles of the `judged`."""
    layout, supports = images.layout, list(map(Support, fit.min_coverage))
    filled, flags = supported(images, predict_new(pipeline, images, fit.extensions), supports)
    errors = []
    for part, source, model in zip(layout.parts, images.sources, models, strict=True):
        observed, own = masked(source.observed, part.analysed), flags[part.number]
        errors.append(
            model.error(judged, layout, part, observed, own, images.coverage(part), covariances)
        )
    error = with_their_errors(fit.extensions, layout, filled, flags, tuple(errors))
    return {"filled": filled, "error": error, "was_filled": flags}
