"""Which gaps are too far from any data to be filled, by the user's limits."""

from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from xeof.engine import Array, rechunk
from xeof.fields.layout import Part
from xeof.fields.samples import Samples

Gap = int | str | timedelta | np.timedelta64 | None


@dataclass(frozen=True)
class Support:
    min_coverage: float = 0.0
    max_gap: Gap = None

    def check(self, samples: Samples) -> None:
        if not 0 <= self.min_coverage <= 1:
            raise ValueError(
                f"min_coverage={self.min_coverage} must be a share from 0 to 1, as in "
                "min_coverage=0.05."
            )
        if self.max_gap is not None:
            self._clock(samples)

    def where(self, observed: xr.Variable, part: Part, samples: Samples, coverage: Array) -> Any:
        """True where a gap may be filled, or None if all may."""
        allowed = None
        if (coverage < self.min_coverage).any():
            allowed = xr.Variable(samples.dims, samples.unsort(coverage >= self.min_coverage))
        if self.max_gap is not None:
            times, limit = self._clock(samples)
            whole = replace(
                part,
                chunks=part.chunks
                and {d: (n,) for d, n in zip(samples.dims, samples.shape, strict=True)},
            )
            kernel = partial(_short_gaps, samples.order, samples.shape[-1], times, limit)
            series, maps = np.empty((*samples.shape, 1)), np.empty((*part.space.values(), 1))
            short = whole.field(kernel, samples.dims, series, maps, observed, dtype=bool)
            if chunks := observed.transpose(*short.dims).chunks:
                short = short.copy(data=rechunk(short.data, chunks))
            allowed = short if allowed is None else short & allowed
        return allowed

    def _clock(self, samples: Samples) -> tuple[Array, float]:
        """Times along the last sample dimension, and the longest gap in their units."""
        example = "as in max_gap=5 or max_gap='10D'"
        size = samples.shape[-1]
        if samples.times is None:
            raise ValueError(
                f"max_gap needs samples in order of time, and {samples.dims} has none."
            )
        if isinstance(self.max_gap, int | np.integer) and not isinstance(
            self.max_gap, np.timedelta64
        ):
            times, limit = np.arange(size, dtype=np.float64), self.max_gap + 1.0
            if limit < 1:
                raise ValueError(f"max_gap={self.max_gap} must not be negative, {example}.")
            return times, limit
        if samples.dates is None or isinstance(self.max_gap, float):
            raise ValueError(
                f"max_gap={self.max_gap!r} must be a whole number of samples, or a duration if the "
                f"samples have dates, {example}."
            )
        dates = samples.dates.values[:size]
        seconds = pd.to_timedelta(dates - dates[0]).total_seconds()
        try:
            limit = pd.Timedelta(self.max_gap).total_seconds()
        except ValueError:
            limit = np.nan
        if not limit >= 0:
            raise ValueError(f"max_gap={self.max_gap!r} is not a length of time, {example}.")
        return np.asarray(seconds), limit


def _short_gaps(order: Array, size: int, times: Array, limit: float, *operands: Array) -> Array:
    """Whether the observations on either side of each value lie within `limit` of each other.

    The record is taken to be closed by observations one step beyond each end.
    """
    seen = ~np.isnan(operands[-1][order]).reshape(-1, size, operands[-1].shape[1])
    step = np.median(np.diff(times)) if size > 1 else 1
    before = np.maximum.accumulate(np.where(seen, times[:, None], times[0] - step), axis=1)
    later = np.where(seen, times[:, None], times[-1] + step)[:, ::-1]
    after = np.minimum.accumulate(later, axis=1)[:, ::-1]
    return (after - before <= limit).reshape(len(order), -1)[np.argsort(order)]
