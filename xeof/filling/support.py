"""Which gaps are too far from any data to be filled, and which values may fill the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array, PerValue, rechunk
from xeof.fields.labels import Maps
from xeof.fields.layout import Part
from xeof.fields.loading import Images
from xeof.fields.samples import Samples
from xeof.fields.values import label
from xeof.filling.pipeline import Pipeline
from xeof.filling.unseen.extension import Extensions, extended
from xeof.messages import Advice, InputError, InputWarning, Option, warn
from xeof.modes.applying import keep_possible, keep_unfilled


@dataclass(frozen=True, eq=False)
class Support:
    """The limits of one variable."""

    min_coverage: float
    clock: tuple[Array, float] | None = None
    """Times along the last sample dimension, and the longest gap in their units."""
    exempt: xr.Variable | None = None
    """Cells to which that does not apply, since they were never observed."""

    @classmethod
    def of(cls, samples: Samples, min_coverage: float, max_gap: Any) -> Support:
        return cls(float(min_coverage), None if max_gap is None else _clock(samples, max_gap))

    def where(self, images: Images, part: Part) -> list[xr.Variable | None]:
        """The conditions under which a gap is filled."""
        samples, source = images.layout.samples, images.sources[part.number]
        conditions = [source.mask]
        if self.min_coverage and not (enough := images.coverage(part) >= self.min_coverage).all():
            conditions.append(xr.Variable(samples.dims, samples.unsort(enough)))
        if self.clock is not None:
            observed, (times, limit) = source.observed, self.clock
            whole = replace(
                part, chunks=part.chunks and {d: (n,) for d, n in samples.sizes.items()}
            )
            operands = {"observed": PerValue(observed), "times": times, "limit": limit}
            short = whole.field(_short_gaps, samples.sizes, bool, order=samples.order, **operands)
            if chunks := observed.transpose(*short.dims).chunks:
                short = short.copy(data=rechunk(short.data, chunks))
            conditions.append(short if self.exempt is None else short | self.exempt)
        return conditions


def supported(images: Images, complete: Maps, supports: Sequence[Support]) -> tuple[Maps, Maps]:
    """The `complete` fields with the gaps that lack support left open, and flags for the rest."""
    kept = [
        keep_unfilled(field, source.data.variable, part.attrs, support.where(images, part))
        for part, source, field, support in zip(
            images.layout.parts, images.sources, complete, supports, strict=True
        )
    ]
    return tuple(filled for filled, _ in kept), tuple(flags for _, flags in kept)


def predict_new(pipeline: Pipeline, images: Images, extensions: Extensions) -> Maps:
    """The complete fields, where new images may disprove the limits that the fit inferred."""
    pairs = zip(images.layout.parts, pipeline.bounds, strict=True)
    bounds = tuple((None, None) if part.possible else own for part, own in pairs)
    complete = replace(pipeline, bounds=bounds).predict(images)
    return keep_possible(images, extended(extensions, images.layout, complete, bounds))


def warn_if_no_gap_is_left(images: Images) -> None:
    """A mask says what to analyse. One that follows the gaps was meant to say what to trust."""
    for part, source in zip(images.layout.parts, images.sources, strict=True):
        if source.mask is None or not set(source.mask.dims) & set(images.layout.samples.dims):
            continue
        inside = images.analysed_cells(part)
        if (source.per_sample >= inside).all() and (inside < len(part.valid)).any():
            text = (
                f"{label(source.data)} has no gap to fill inside the mask, and values outside it "
                "pass through unchanged. If it is a mask of quality, make gaps of those, as in "
            )
            python = "da.where(mask).eof.fill()"
            warn(InputWarning(text, Advice("keep", "quality_level>=4", python), "."))


def _clock(samples: Samples, max_gap: Any) -> tuple[Array, float]:
    given, size = Option("max_gap", max_gap), samples.shape[-1]
    if samples.times is None or (np.diff(samples.times[:size]) < 0).any():
        raise InputError(given, f" needs samples in order of time, and {samples.dims} has none.")
    if not isinstance(max_gap, str | timedelta | np.timedelta64):
        return np.arange(size, dtype=np.float64), int(max_gap) + 1.0
    if samples.dates is None:
        fault = " is a duration, and the samples have no dates. Count samples, as in "
        raise InputError(given, fault, Advice("max_gap", 5), ".")
    length = pd.to_timedelta(max_gap, errors="coerce")
    if not length >= pd.Timedelta(0):
        raise InputError(given, " is not a length of time, as in ", Advice("max_gap", "10D"), ".")
    dates = samples.dates.values[:size]
    return np.asarray(pd.to_timedelta(dates - dates[0]).total_seconds()), length.total_seconds()


def _short_gaps(observed: Array, order: Array, times: Array, limit: float) -> Array:
    """Whether the observations on either side of each value lie within `limit` of each other.

    The record is taken to be closed by observations one step beyond each end.
    """
    size = len(times)
    seen = ~np.isnan(observed[order]).reshape(-1, size, observed.shape[1])
    step = np.median(np.diff(times)) if size > 1 else 1
    before = np.maximum.accumulate(np.where(seen, times[:, None], times[0] - step), axis=1)
    later = np.where(seen, times[:, None], times[-1] + step)[:, ::-1]
    after = np.minimum.accumulate(later, axis=1)[:, ::-1]
    return (after - before <= limit).reshape(len(order), -1)[np.argsort(order)]
