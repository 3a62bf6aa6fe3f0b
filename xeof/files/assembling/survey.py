"""What each file says of itself, so that one day's run reads only a few of an archive's files."""

import re
from collections.abc import Hashable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xeof.fields.cf import dates
from xeof.files.assembling.steps import GREGORIAN, calendar_of, second_of, seconds_of, window_of
from xeof.files.raw import opened
from xeof.messages import InputWarning, warn

NAMED_DAY = r"((?:19|20)\d\d)[-_.]?(0[1-9]|1[0-2])[-_.]?(0[1-9]|[12]\d|3[01])"


class Glance(NamedTuple):
    attrs: dict[Hashable, Any]
    dims: tuple[Hashable, ...]
    names: tuple[Hashable, ...]
    calendar: str
    first: float
    last: float
    """No sample's time lies outside these two. They are infinite if the file does not say."""


def glance(path: Path) -> Glance:
    status = path.stat()
    return _glance(path.absolute(), status.st_mtime_ns, status.st_size)


def near(files: Sequence[Path], period: Any, margin: float, beyond: int) -> list[Path]:
    """Those within `margin` seconds of the period, and that many `beyond` on either side."""
    glances = list(map(glance, files))
    windows = {own: window_of(period, own) for own in {own.calendar for own in glances}}
    before = np.array([windows[own.calendar][0] - own.last for own in glances])
    after = np.array([own.first - windows[own.calendar][1] for own in glances])
    kept = np.ones(len(files), bool)
    for apart in (before, after):
        kept &= apart <= np.unique(apart[apart > margin])[:beyond].max(initial=margin)
    return [path for path, own in zip(files, kept, strict=True) if own]


def inside(files: Sequence[Path], period: Any) -> list[Path]:
    """Those that may have a sample in the period."""
    return [path for path in files if _meets(glance(path), period, 0)]


def undamaged(files: Sequence[Path], period: Any, margin: float) -> list[Path]:
    """Less any that cannot be opened, but lie over `margin` seconds from the period by their names.

    One that may lie nearer is an error.
    """
    glances, errors = {}, {}
    for path in files:
        try:
            glances[path] = glance(path)
        except OSError as error:
            errors[path] = error
    for path, fault in errors.items():
        guess = _by_name(path, glances)
        if guess is None or _meets(guess, period, margin):
            raise fault
        warn(InputWarning(f"{fault} By the date in its name, this run does not need it."))
    return [path for path in files if path in glances]


def _meets(own: Glance, period: Any, margin: float) -> bool:
    start, end = window_of(period, own.calendar)
    return own.last >= start - margin and own.first < end + margin


def _by_name(path: Path, others: dict[Path, Glance]) -> Glance | None:
    """Its times, if they lie as far from the day in its name as those of files named like it do."""
    shape = re.sub(r"\d", "0", path.name)
    alike = {key: own for key, own in others.items() if re.sub(r"\d", "0", key.name) == shape}
    days = [re.search(NAMED_DAY, own.name) for own in (path, *alike)]
    if not alike or not all(days):
        return None
    like = next(iter(alike.values()))
    try:
        day, *rest = (second_of([*map(int, own.groups())], like.calendar) for own in days if own)
    except ValueError:
        return None
    offsets = np.array([[own.first, own.last] for own in alike.values()]) - np.c_[rest]
    return like._replace(first=day + offsets.min(), last=day + offsets.max())


@lru_cache(maxsize=2**14)
def _glance(path: Path, *_version: int) -> Glance:
    with opened(path) as raw:
        clocks = [
            dates.counted(xr.DataArray(own.load()), dates.calendar_of(own.attrs))
            for own in raw.variables.values()
            if own.ndim <= 1 and own.size and " since " in str(own.attrs.get("units"))
        ]
    dims = tuple({dim: 0 for own in raw.variables.values() for dim in own.dims})
    calendar, times = GREGORIAN, np.array([np.nan])
    if not clocks:
        times = seconds_of(dates.coverage_of(raw.attrs))
    elif all(own is not None for own in clocks):
        known: Any = clocks
        calendar, times = calendar_of(known[0]), np.hstack(list(map(seconds_of, known)))
    first, last = (-np.inf, np.inf) if np.isnan(times).any() else (times.min(), times.max())
    return Glance(raw.attrs, dims, tuple(raw.variables), calendar, first, last)
