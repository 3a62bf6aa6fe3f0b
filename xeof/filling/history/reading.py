"""Read as much of a history as the new images can use, and put both in one order of time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.grid import align
from xeof.fields.labels import applied_name
from xeof.fields.layout import Layout, Part
from xeof.fields.loading import Images, boolean, named
from xeof.fields.matching import Matched, match_each, samples_of, variables_for
from xeof.fields.samples import Samples
from xeof.fields.units import check_units
from xeof.keywords import by_variable


@dataclass(frozen=True)
class Timeline:
    """The rows of the history and of the new images together."""

    sources: list[Images]
    """The new images come last."""
    order: Array
    """Where each row is among those of the sources, end to end."""
    times: Array
    """In steps of the fit. Unrelated records lie far apart."""
    new: Array
    """The row of each new image."""

    @property
    def shown(self) -> Array:
        """Whether each row has an observation."""
        counts = ([own.per_sample for own in images.sources] for images in self.sources)
        return self.joined([np.sum(own, axis=0) for own in counts]) > 0

    def joined(self, each: Sequence[Array]) -> Array:
        """One (row, ...) array for each source, as one."""
        return np.concatenate(each)[self.order]

    def observed(self, part: Part) -> Any:
        """(row, *space), lazily if the new images are."""
        each = []
        for images in self.sources:
            samples, source = images.layout.samples, images.sources[part.number]
            own = source.observed.transpose(*samples.dims, *part.space).astype(part.dtype)
            values = own.data if part.chunks else own.values
            each.append(values.reshape(samples.size, *part.space.values())[samples.order])
        return self.joined(each)


def read_history(fit: Layout, new: Matched, history: Any, mask: Any, reach: int) -> Timeline:
    """Only images within `reach` steps and rows before a new one are read."""
    samples, sources = new.layout.samples, list[Images]([new])
    now = _times(samples, fit.samples, "the new images")
    times, records = [np.tile(now, samples.size // len(now))], samples.size // len(now)
    with about_history(reach):
        variables, masks = recent(fit, new, history, mask, reach)
        if variables:
            sources.insert(0, match_each(fit, variables, masks, (), fills=True))
            times.insert(0, np.tile(_before(sources[0].layout.samples, fit.samples), records))
    record = np.concatenate([np.arange(len(own)) * records // len(own) for own in times])
    every = np.concatenate(times)
    every += record * (np.ptp(every) + 2 * reach + 2)
    order = np.argsort(every, kind="stable")
    return Timeline(sources, order, every[order], np.argsort(order)[-samples.size :])


def as_record(history: Any, fit: Layout) -> Any:
    """A list of earlier images, as a daily loop builds it, is joined along time."""
    if not isinstance(history, list | tuple) or not history:
        return history
    if set(map(type, history)) not in ({xr.DataArray}, {xr.Dataset}):
        raise TypeError(
            "history must be a DataArray, a Dataset or a list of either, as in "
            "apply(today, history=[day1, day2])."
        )
    for own in history:
        for part, variable in zip(
            fit.parts, variables_for(fit, _observations(own, fit)), strict=True
        ):
            check_units(part, variable)
    time, coords = fit.samples.dims[-1], history[0].coords
    if time not in (*coords, *history[0].dims):
        time = next((name for name, own in coords.items() if cf.holds_dates(own)), time)
    each = [own if time in own.dims else own.expand_dims(time) for own in history]
    return xr.concat(each, time, coords="different", compat="equals", join="outer")


@contextmanager
def about_history(reach: int) -> Iterator[None]:
    """The history is read as new images are, so their errors must say which was at fault."""
    try:
        yield
    except (ValueError, TypeError) as error:
        error.add_note(f"This is about the history, of which the last {reach} steps are read.")
        raise


def recent(
    fit: Layout, new: Matched, history: Any, mask: Any, reach: int, sensors: Sequence[Hashable] = ()
) -> tuple[list[xr.DataArray], list[xr.Variable | None]]:
    """Those images of each variable, unread, and their masks. They may have `sensors` too."""
    samples = new.layout.samples
    if _is_empty(history):
        return [], []
    others = [dim for dim in samples.dims[:-1] if dim in new.given[0].dims]
    variables = variables_for(fit, _observations(history, fit))
    variables = [align(own, new.given[0], "history", others) for own in variables]
    first = dict.fromkeys(sensors, 0)
    earlier = samples_of(fit, variables[0].isel(first, missing_dims="ignore"))
    if set(earlier.dims[:-1]) != set(samples.dims[:-1]):
        raise ValueError(
            f"The history runs along {list(earlier.dims)}, and the new images along "
            f"{list(samples.dims)}. Give both alike, as in apply(da[-1:], history=da[:-1])."
        )
    before = _before(earlier, fit.samples)
    used = _used(before, _times(samples, fit.samples, "the new images"), reach)
    if not used.size:
        return [], []
    time, stored = earlier.dims[-1], earlier.order[used] % len(before)
    variables = [own.isel({time: stored}, missing_dims="ignore") for own in variables]
    singles = [own.isel(first, missing_dims="ignore") for own in variables]
    return variables, _masks(mask, singles, history, time)


def _before(earlier: Samples, fit: Samples) -> Array:
    """The times of a history. One with no labels ends just before the new images."""
    times = _times(earlier, fit, "the history")
    return times - len(times) * (earlier.units is None and earlier.dates is None)


def _times(samples: Samples, fit: Samples, what: str) -> Array:
    """Those of one record, in order, in steps of the fit."""
    if fit.times is None:
        raise ValueError(
            f"A history needs a model of samples in order of time, and {list(fit.dims)} had none. "
            "Fill each image on its own, as in result.apply(new)."
        )
    unlabelled = all(own.units is None and own.dates is None for own in (samples, fit))
    if samples.times is None or not (unlabelled or samples.clock == fit.clock):
        raise ValueError(
            f"The model has {fit.clock}, and {what} {samples.clock}, so nothing tells which "
            f"images are earlier. Label them alike, as with da.assign_coords({fit.dims[-1]}=...)."
        )
    times = samples.times[: samples.shape[-1]] / (fit.step or 1)
    if (np.diff(times) < 0).any():
        raise ValueError(
            f"Several records are stacked along {samples.dims[-1]!r} in {what}. Give each a "
            f"dimension, as with da.unstack({samples.dims[-1]!r})."
        )
    return times


def _used(before: Array, now: Array, reach: int) -> Array:
    """The rows of the history that some new image can reach. The last given of a time counts."""
    is_last = np.diff(before.round(4), append=np.inf) > 0
    others = np.flatnonzero(is_last & ~np.isin(before.round(4), now.round(4)))
    following = np.append(now, np.inf)[np.searchsorted(now, before[others])]
    between = np.searchsorted(before[others], following) - np.arange(len(others))
    return others[(following - before[others] <= reach + 0.5) & (between <= reach)]


def _is_empty(history: Any) -> bool:
    if isinstance(history, xr.DataArray | xr.Dataset):
        return 0 in history.sizes.values()
    return isinstance(history, list | tuple | Mapping) and not history


def _observations(history: Any, fit: Layout) -> Any:
    """An earlier output has its estimates made gaps again, or they would pass for observations."""
    if not isinstance(history, xr.Dataset):
        return history
    names = {name: applied_name(name, "was_filled") for name in history.data_vars}
    names["filled"] = "was_filled"
    flags = {name: flag for name, flag in names.items() if {name, flag} <= {*history.data_vars}}
    history = history.assign({n: history[n].where(history[flag] != 1) for n, flag in flags.items()})
    return history["filled"] if "filled" in flags and len(fit.parts) == 1 else history


def _masks(
    mask: Any, variables: Sequence[xr.DataArray], history: Any, time: Hashable
) -> list[xr.Variable | None]:
    """The mask of the new images holds for the history too, at all times that it covers."""
    found = []
    masks = by_variable(mask, "mask", [variable.name for variable in variables])
    for variable, own in zip(variables, masks, strict=True):
        own = named(own, history) if isinstance(history, xr.DataArray | xr.Dataset) else own
        if isinstance(own, xr.DataArray) and time in own.dims:
            if time in own.indexes and time in variable.coords:
                own = own.drop_duplicates(time, keep="last")
                own = own.reindex({time: np.atleast_1d(variable[time])}, fill_value=True)
                own = own if time in variable.dims else own.squeeze(time)
            else:
                own = None
        found.append(boolean(own, variable, "mask") if isinstance(own, xr.DataArray) else None)
    return found
