"""A helper at the times of a field."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields.preparing.pairing import SAME_STEP
from xeof.fields.samples import Samples

DAY, MONTH = (0.9, 1.1), (27, 32)
"""Steps of so many days stand for periods of the calendar, wherever in them the stamps lie."""
REACH = 0.99
"""How many of its steps a helper reaches beyond its ends. A stamp may open or close its period."""


def step_of(samples: Samples) -> float:
    """In days if there are dates, and 0 if there is no step."""
    if samples.times is None:
        return 0.0
    return samples.step * (1 if samples.dates is None else samples.days_per_year)


def at_times(
    helper: xr.DataArray, dim: Hashable, ours: Samples, steps: tuple[float, float], what: str
) -> list[xr.DataArray]:
    """The helper along the field's last sample dimension, interpolated in time.

    `steps` are those of the field and of the helper. A finer helper also gives its mean over each
    of the field's steps, since the field may hold either moments or means.
    """
    theirs = Samples.of(helper, [dim])
    if (ours.clock == "dates") != (theirs.clock == "dates"):
        raise ValueError(
            f"{what} has {theirs.clock}, and the field has {ours.clock}. Label them alike, as in "
            f"helper.assign_coords({dim}=da.{ours.dims[-1]})."
        )
    # A day that only one of two calendars has is no hole.
    spare = ours.days_per_year != theirs.days_per_year
    if spare and ours.dates is not None and theirs.dates is not None:
        dated = helper.assign_coords({dim: theirs.unsort(theirs.dates.values)})
        helper = dated.convert_calendar(ours.dates.dt.calendar, str(dim), align_on="year")
        theirs = Samples.of(helper, [dim])
    is_finer = steps[0] > SAME_STEP * steps[1] > 0
    wanted, have = _middles(ours, steps[0]), _middles(theirs, steps[1])
    moments = wanted if steps[0] > MONTH[0] else _times(ours)[: ours.shape[-1]]
    if all(_is_period(ours, step) for step in steps):
        moments = wanted
    elif steps[1] < MONTH[0]:
        have = _times(theirs)
    after = np.searchsorted(have, moments).clip(max=len(have) - 1)
    pair = np.column_stack([(after - 1).clip(0), after])
    span = np.diff(have[pair])[:, 0]
    share = ((moments - have[pair[:, 0]]) / np.where(span > 0, span, 1)).clip(0, 1)
    nearest, step = np.abs(have[pair] - moments[:, None]).min(axis=1), steps[1] or steps[0]
    reach = max(REACH * step, steps[0] / 2 * is_finer, 1e-6) + 1.01 * spare
    if (missed := nearest > reach).any():
        ends = labels_of(theirs)[[0, -1]]
        raise ValueError(
            f"{what} runs from {ends[0]} to {ends[1]}, and misses "
            f"{named(labels_of(ours), missed)}. Give one that covers every time of the field, or "
            f"cut the field, as in da.sel({ours.dims[-1]}=slice(start, end))."
        )
    # Across a hole in the helper, the nearer side alone counts.
    share = np.where(span > 2 * reach + step / 2, share.round(), share).round(6)
    schemes = [(pair, np.column_stack([1 - share, share]))]
    if is_finer:
        half = _half_lengths(ours, steps[0])
        first, last = (np.searchsorted(have, wanted + sign * half - 1e-6) for sign in (-1, 1))
        first = np.where(last > first, first, pair[np.arange(len(pair)), share.round().astype(int)])
        count = np.maximum(last - first, 1)[:, None]
        place = np.arange(count.max())
        schemes.append((first[:, None] + np.minimum(place, count - 1), (place < count) / count))
    back = np.argsort(ours.order[: ours.shape[-1]] % ours.shape[-1])
    bare = helper.drop_vars([name for name, own in helper.coords.items() if dim in own.dims])
    return [
        _summed(bare, dim, theirs.order[at][back], weights[back]).rename({dim: ours.dims[-1]})
        for at, weights in schemes
    ]


def labels_of(samples: Samples) -> Array:
    """The times along the last dimension in order, as text."""
    if samples.dates is None:
        return np.array([f"{time:g}" for time in _times(samples)[: samples.shape[-1]]])
    texts = samples.dates[: samples.shape[-1]].dt.strftime("%Y-%m-%d %H:%M").values
    return np.array([text.removesuffix(" 00:00") for text in texts])


def named(labels: Array, chosen: Array) -> str:
    """The first few runs of the `chosen` labels."""
    starts, stops = np.flatnonzero(np.diff(chosen, prepend=False, append=False)).reshape(-1, 2).T
    runs = [
        labels[start] + f" to {labels[stop - 1]}" * bool(stop > start + 1)
        for start, stop in zip(starts, stops, strict=True)
    ]
    return ", ".join(runs[:4]) + f" and {len(runs) - 4} more periods" * (len(runs) > 4)


def _times(samples: Samples) -> Array:
    if samples.times is None:
        return np.arange(samples.size, dtype=np.float64)
    return samples.times if samples.dates is None else samples.times * samples.days_per_year


def _is_period(samples: Samples, step: float) -> bool:
    return samples.dates is not None and any(low < step < high for low, high in (DAY, MONTH))


def _middles(samples: Samples, step: float) -> Array:
    """The times along the last dimension, with those of days and months at their middles."""
    times = _times(samples)
    if samples.dates is not None and _is_period(samples, step):
        times = np.floor(times + 1e-6) + 0.5
        if step > MONTH[0]:
            at = samples.dates.dt
            times = times - at.day.values + 0.5 + at.days_in_month.values / 2
    return times[: samples.shape[-1]]


def _half_lengths(samples: Samples, step: float) -> Any:
    if samples.dates is None or not MONTH[0] < step < MONTH[1]:
        return step / 2
    return samples.dates.dt.days_in_month.values[: samples.shape[-1]] / 2


def _summed(helper: xr.DataArray, dim: Hashable, at: Array, weights: Array) -> xr.DataArray:
    """The sum of the helper's samples `at` (time, term), by their `weights`."""
    heaviest = at[np.arange(len(at)), weights.argmax(axis=1)]
    if (weights.max(axis=1) == 1).all():
        return helper.isel({dim: heaviest})
    # A sample of no weight must not bring its gaps along.
    terms = helper.isel({dim: np.where(weights > 0, at, heaviest[:, None]).ravel()})
    terms = terms * xr.Variable([dim], weights.ravel())
    return terms.coarsen({dim: at.shape[1]}).reduce(np.sum)
