"""Give a record a sample at every step, and say what time it covers."""

from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.cf.dates import coverage_of, spans_of
from xeof.fields.cf.rules import COVERAGE
from xeof.fields.values import kept_where
from xeof.files.assembling.steps import (
    DAY,
    Step,
    calendar_of,
    dates_at,
    duration_of,
    second_of,
    seconds_of,
    text_of,
    window_of,
)
from xeof.messages import Advice, InputError, Message, Option

LONGEST_IMAGE = 32 * DAY
MOST_ADDED = 20, 1000
"""The steps may number at most this many for each image, plus this many."""


class Timing(NamedTuple):
    """The steps that are asked for."""

    every: str | None
    period: Any
    fitted: Array | None
    """The dates of a model, which new steps are to be like."""

    def phase(self, step: Step) -> float | None:
        return None if self.fitted is None else step.phase(seconds_of(self.fitted))


def need_dates(record: xr.Dataset, dim: Hashable, option: Option) -> Array:
    if (dates := cf.dates_along(record, dim)) is None:
        raise InputError(option, f" needs a date for every sample, and {dim!r} does not hold them.")
    return dates


def span_of(record: xr.Dataset, dim: Hashable, dates: Array) -> Array:
    """The first and the last moment: by the bounds, by attributes that fit, or by the stamps."""
    times, calendar = seconds_of(dates), calendar_of(dates)
    if (spans := spans_of(record, dim)) and calendar_of(spans[0]) == calendar:
        ends = np.array([seconds_of(spans[0]).min(), seconds_of(spans[1]).max()])
        if np.isfinite(ends).all():
            return ends
    ends, step = np.array([times.min(), times.max()]), Step.usual(times, calendar)
    for at, (stated, sign) in enumerate(zip(coverage_of(record.attrs), (-1, 1), strict=True)):
        with suppress(ValueError, AttributeError):  # It is absent, or not of this calendar.
            moment = second_of(stated.item().timetuple()[:6], calendar)
            if 0 <= sign * (moment - ends[at]) <= (1.05 * step.length if step else LONGEST_IMAGE):
                ends[at] = moment
    return ends


def with_coverage(record: xr.Dataset, dim: Hashable, span: Array | None = None) -> xr.Dataset:
    """With ACDD's `time_coverage_*` for these samples, whatever the files said of theirs."""
    if (dates := cf.dates_along(record, dim)) is None:
        return record
    start, end = span_of(record, dim, dates) if span is None else span
    calendar = calendar_of(dates)
    attrs = dict(zip(COVERAGE, (f"{text_of(own, calendar)}Z" for own in (start, end)), strict=True))
    attrs["time_coverage_duration"] = duration_of(end - start)
    return record.assign_attrs(attrs)


def missing_steps(record: xr.Dataset, dim: Hashable) -> list[Message]:
    """What to say if the samples are regular but for some that are absent."""
    dates = cf.dates_along(record, dim)
    step = None if dates is None else Step.usual(seconds_of(dates), calendar_of(dates))
    if dates is None or step is None:
        return []
    times = np.sort(seconds_of(dates))
    step = step.suited(times, step.calendar)
    apart, numbers = np.diff(step.position(times)), step.numbers(times)
    total = np.ptp(numbers) + 1
    if abs(apart - np.diff(numbers)).max() > 0.3 or total <= len(times):
        return []
    counted = f"{total - len(times):,} of the {total:,} {steps_called(step)} are missing from IN. "
    return [Message(counted + "Fill them with ", Advice("every", str(step)), ".")]


def steps_called(step: Step) -> str:
    return {"1D": "days", "1h": "hours", "1M": "months"}.get(str(step), f"steps of {step}")


@dataclass(frozen=True)
class Placed:
    """A record, with the time and the number of the step of each of its samples, in order."""

    record: xr.Dataset
    dim: Hashable
    step: Step
    dates: Array
    numbers: Array

    @classmethod
    def of(
        cls, record: xr.Dataset, dim: Hashable, step: Step, dates: Array, phase: float | None
    ) -> Self:
        if (np.diff(order := np.argsort(dates, kind="stable")) != 1).any():
            record, dates = record.isel({dim: order}), dates[order]
        return cls(record, dim, step, dates, step.numbers(seconds_of(dates), phase))

    def stamps(self, wanted: Array) -> Array:
        """The usual time of each of these steps."""
        return self.step.continued(seconds_of(self.dates), self.numbers, wanted)

    def span(self, wanted: Array) -> Array:
        """What these steps cover, if they reach as far from their stamps as the record's do."""
        times, usual = seconds_of(self.dates), self.stamps(wanted[[0, -1]])
        span = span_of(self.record, self.dim, self.dates)
        stated = usual + span - self.stamps(self.numbers[[0, -1]])
        # Uneven stamps say nothing of one another.
        own = times[np.isin(self.numbers, wanted)]
        own = np.hstack([own, usual[~np.isin(wanted[[0, -1]], self.numbers)]])
        moments = np.hstack([own, stated[span != times[[0, -1]]]])
        return np.array([moments.min(), moments.max()])

    def at(self, wanted: Array, blanked: Sequence[Hashable]) -> xr.Dataset:
        """One sample at each step. A new one has gaps in `blanked`, and the masks of the last."""
        record, dim = self.record, self.dim
        rows = np.maximum(np.searchsorted(self.numbers, wanted, "right") - 1, 0)
        known = self.numbers[rows] == wanted
        if known.all():
            return record.isel({dim: rows}) if len(rows) < len(self.numbers) else record
        record = self._with_dated_axis()
        found = record.isel({dim: rows})
        for name, own in record.variables.items():
            if dim not in own.dims:
                continue
            if name in blanked and own.dtype.kind in "fiu":
                gappy = kept_where(found[name], xr.Variable([dim], known)).variable
                found = found.assign({name: gappy})
            elif own.ndim <= 2 and cf.holds_dates(record[name]):
                own = own.transpose(dim, ...)
                values, added = (
                    own.values.reshape(len(own), -1),
                    own.values[rows].reshape(len(rows), -1),
                )
                for given, column in zip(values.T, added.T, strict=True):
                    times = self.step.continued(seconds_of(given), self.numbers, wanted[~known])
                    column[~known] = dates_at(times, given)
                added = added.reshape(-1, *own.shape[1:])
                found = found.assign({name: xr.Variable(own.dims, added, own.attrs, own.encoding)})
            elif own.ndim == 1:
                found = found.drop_vars([name])
        return found

    def _with_dated_axis(self) -> xr.Dataset:
        """Times that are digits or counts of months become dates, which can be continued."""
        record, dim = self.record, self.dim
        if cf.holds_dates(record[dim]):
            return record
        record = record.drop_vars(cf.companions(record, {dim} & {*record.variables}))
        return record.assign_coords({dim: (dim, self.dates, {"standard_name": "time"})})


def wanted_steps(placed: Sequence[Placed], timing: Timing, clock: Placed) -> Array:
    """The steps that `clock` stamps within the period. Without `every`, those with an image."""
    step, every, period = clock.step, timing.every, timing.period
    numbers = np.unique(np.hstack([own.numbers for own in placed]))
    window = None if period is None else window_of(period, step.calendar)
    if every:
        low, high = (
            numbers[[0, -1]] if window is None else step.position(window) + np.array([-1, 1])
        )
        if high - low > MOST_ADDED[0] * len(numbers) + MOST_ADDED[1]:
            raise InputError(
                Option("every", every),
                f" makes {high - low:,.0f} steps for {len(numbers):,} images. Give a longer step "
                "or a shorter period.",
            )
        numbers = np.arange(int(np.floor(low)), int(high) + 1)
    if window is not None and numbers.size:
        stamps = np.maximum(clock.stamps(numbers), step.start(numbers))
        numbers = numbers[(stamps >= window[0]) & (stamps < window[1])]
    if not numbers.size:
        advice = () if every else (" Fill it even so with ", Advice("every", str(step)), ".")
        raise InputError(Option("period", period), " holds no sample.", *advice)
    return numbers


def one_at_every(
    record: xr.Dataset, dim: Hashable, timing: Timing, blanked: Sequence[Hashable]
) -> tuple[xr.Dataset, list[Message]]:
    """The record with a sample at every step, and what to say of that."""
    every = str(timing.every)
    dates = need_dates(record, dim, Option("every", every))
    step = Step.parsed(every).suited(seconds_of(dates), calendar_of(dates))
    placed = Placed.of(record, dim, step, dates, timing.phase(step))
    wanted = wanted_steps([placed], timing, placed)
    for at in np.flatnonzero((np.diff(placed.numbers) == 0) & np.isin(placed.numbers[1:], wanted)):
        one, other = (text_of(own, step.calendar) for own in seconds_of(placed.dates[at : at + 2]))
        raise InputError(
            Option("every", every),
            f" puts both {one} and {other} in one step. Give a shorter one, or make one image of "
            "them with ",
            Advice("merge", True),
            ".",
        )
    found = with_coverage(placed.at(wanted, blanked), dim, placed.span(wanted))
    return found.assign_attrs(time_coverage_resolution=step.iso), absences("IN", placed, wanted)


def absences(name: str, placed: Placed, wanted: Array) -> list[Message]:
    """On how many steps a source has no image, and on how many it has several."""
    counts = np.diff(
        [np.searchsorted(placed.numbers, wanted, own) for own in ("left", "right")], axis=0
    )
    found = {
        "no image": (counts == 0).sum(),
        "several images, which are averaged,": (counts > 1).sum(),
    }
    total = f"{len(wanted):,} {steps_called(placed.step)}"
    return [Message(f"{name} has {what} on {n:,} of {total}") for what, n in found.items() if n]
