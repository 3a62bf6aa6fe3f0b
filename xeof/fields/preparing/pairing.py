"""Pair the samples of two records by the period that each stands for."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from xeof.engine import Array
from xeof.fields.samples import Samples
from xeof.messages import InputWarning, warn

SHORTEST_MONTH = 27
"""In days, with a little to spare."""
SAME_STEP = 1.5
"""Steps that differ by a smaller factor are those of one kind of record."""


def can_pair(ours: Samples, theirs: Samples) -> bool:
    """Whether both have distinct times, on clocks that can be compared."""
    timed = (own.times is not None and (np.diff(own.times) > 0).all() for own in (ours, theirs))
    return all(timed) and ours.clock == theirs.clock and min(ours.size, theirs.size) > 1


def paired(ours: Samples, theirs: Samples, lags: Sequence[int] = (0,)) -> Array:
    """(lag, their sample): where ours of `lag` steps earlier is stored, or -1.

    Both run along one dimension. Months and days pair by the calendar, wherever in them their
    stamps lie, and other samples with the nearest within half a step.
    """
    if max(ours.step / theirs.step, theirs.step / ours.step) > SAME_STEP:
        text = (
            "The two records have different time steps, so single samples of the finer one stand "
            "for whole steps of the other. Average it first, as with da.resample(time='MS').mean()."
        )
        warn(InputWarning(text))
    own, other = _ticks(ours, theirs)
    step = _finer_step(own, other)
    found = np.full((len(lags), theirs.size), -1)
    for row, lag in zip(found, lags, strict=True):
        wanted = other - lag * step
        at = pd.Index(own).get_indexer(wanted, "nearest", tolerance=0.499 * step)
        mutual = pd.Index(wanted).get_indexer(own, "nearest")[at] == np.arange(len(at))
        row[theirs.order] = np.where((at >= 0) & mutual, ours.order[at], -1)
    return found


def taken(data: Any, dim: Hashable, at: Array) -> Any:
    """`data` at those positions, and not a copy if they are one range."""
    return data.isel({dim: slice(at[0], at[-1] + 1) if (np.diff(at) == 1).all() else at})


def _ticks(ours: Samples, theirs: Samples) -> list[Array]:
    """The times of both in whole months or whole days, if that tells all their samples apart."""
    both, choices = (ours, theirs), []
    if ours.dates is not None and theirs.dates is not None:
        days = min(own.step * own.days_per_year for own in both)
        if days > SHORTEST_MONTH:
            choices.append(_months(ours, theirs))
        if days > 0.9:
            same = ours.days_per_year == theirs.days_per_year
            choices.append([_days(own, same) for own in both])
    distinct = (ticks for ticks in choices if all((np.diff(own) > 0).all() for own in ticks))
    return [own.astype(np.float64) for own in next(distinct, [own.need_times() for own in both])]


def _finer_step(own: Array, other: Array) -> float:
    return float(min(np.median(np.diff(own)), np.median(np.diff(other))))


def months_of(samples: Samples) -> Array:
    """The month of each row, counted from January 1970."""
    assert samples.dates is not None
    return 12 * (samples.dates.dt.year.values - 1970) + samples.dates.dt.month.values - 1


def _months(ours: Samples, theirs: Samples) -> list[Array]:
    """Seasons and years pair with the nearest, and in a tie with that of the same year."""
    step = max(1, round(_finer_step(months_of(ours), months_of(theirs))))
    own, other = (months_of(each) - _past_middle(each, step) for each in (ours, theirs))
    offset = int(np.bincount((other - own[0]) % step).argmax())
    if 2 * offset + (own[0] % 12 + offset >= 12) > step:
        offset -= step
    return [own, other - offset]


def _past_middle(samples: Samples, step: int) -> int:
    """The months from the middle of a quarter or a year to a stamp on its last day."""
    assert samples.dates is not None
    at = samples.dates.dt
    closing = (at.day == at.days_in_month) & ((at.month == 12) | (step <= 3))
    return (step - 1) // 2 * bool(closing.all())


def _days(samples: Samples, in_own_calendar: bool) -> Array:
    assert samples.dates is not None
    if in_own_calendar:
        return np.floor(samples.need_times() * samples.days_per_year + 1e-6)
    first = months_of(samples).astype("M8[M]").astype("M8[D]")
    return first.astype(np.int64) + samples.dates.dt.day.values
