"""Tell the files of several sensors apart, and stack their images along one more dimension."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import xarray as xr

from xeof.engine import Array
from xeof.fields import cf
from xeof.fields.cf.quality import graders
from xeof.fields.grid import align
from xeof.fields.loading import prepared
from xeof.fields.units import plain
from xeof.fields.values import without_packed_codes
from xeof.files.assembling.source import Source, noise_name
from xeof.files.assembling.steps import DAY, HOUR, Step, calendar_of, dates_at, seconds_of
from xeof.files.assembling.survey import glance
from xeof.files.assembling.timeline import (
    Placed,
    Timing,
    absences,
    need_dates,
    wanted_steps,
    with_coverage,
)
from xeof.files.gathering import bare
from xeof.files.raw import PathLike, find_files
from xeof.messages import Advice, InputError, InputWarning, Message, Option, warn

SENSOR, VARIABLE = "sensor", "variable"
SENSOR_DIMS = r"(sensor|platform|satellite|sat|instrument|source|orbit|node)s?|(over)?pass(es)?"
IDENTITY = ("platform", "instrument", "sensor")
"""The global attributes that name a sensor in ACDD and in GDS 2."""
LISTED = (*IDENTITY, "id", "source", "institution", "license", "acknowledgment", "acknowledgement")
"""Those of which a merged record has every sensor's."""
BY_POSITION = r"input \d+"
PASS = r"(.*) (\d\d):(\d\d)"
PASSES_APART = 3 * HOUR


@dataclass(frozen=True)
class Sensors:
    """The dimension of the sensors, and their labels if a model has settled those."""

    dim: Hashable
    labels: tuple[Any, ...] = ()

    @classmethod
    def of(cls, model: Any) -> Self | None:
        table = getattr(model, "sensors", None)
        return None if table is None else cls.along(table, *table.dims)

    @classmethod
    def along(cls, data: xr.Dataset, dim: Hashable) -> Self:
        return cls(dim, tuple(data[dim].values.tolist()))

    @property
    def option(self) -> Option:
        return Option("merge", True if self.dim == SENSOR else self.dim)

    @property
    def sources(self) -> list[str]:
        """The labels, less the times of their passes."""
        return list(dict.fromkeys(_source_and_hour(own)[0] for own in self.labels))

    def dim_in(self, path: Path) -> Hashable | None:
        """The dimension of the sensors, if a file has it already."""
        dims = glance(path).dims
        if self.dim in dims or self.dim != SENSOR or self.labels:
            return self.dim if self.dim in dims else None
        return next((dim for dim in dims if cf.matches(SENSOR_DIMS, dim)), None)

    def sorted_files(
        self, paths: Sequence[PathLike], usable: Callable[[list[Path]], list[Path]]
    ) -> dict[str, list[Path]]:
        """The `usable` files of each source: by their attributes, or else one source a path."""
        sets = [self.found(path, len(paths) > 1) for path in paths]
        files = list(dict.fromkeys(path for own in sets for path in own)) or find_files(paths)
        kept = set(files := usable(files))
        sets = [[path for path in own if path in kept] for own in sets]
        if self.dim == VARIABLE or self.dim_in(files[0]) is not None:
            return {"": files}
        by_position = {f"input {at + 1}": own for at, own in enumerate(sets)}
        if self.labels and all(cf.matches(BY_POSITION, own) for own in self.sources):
            if len(self.sources) not in (1, len(sets)):
                raise ValueError(
                    f"The model knows its {len(self.sources)} sensors only by their order, and "
                    f"{len(sets)} are given. Give one quoted pattern or folder for each."
                )
            return _or_one(by_position, files, len(self.sources) > 1)
        named: dict[Any, list[Any]] = defaultdict(list)
        for own in sets:
            for name, path in sorted(((self._name(p), p) for p in own), key=lambda pair: pair[0]):
                named[name] += [path]
        if not self.labels and self.dim == SENSOR and _are_granules(named):
            named = defaultdict(list, {"": files})
        if len(named) > 1 or self.labels or self.dim != SENSOR:
            return {name: list(dict.fromkeys(own)) for name, own in named.items()}
        apart = len(sets) > 1 and all(sets) and _all_overlap(sets)
        return dict(named) if not apart and all(named) else _or_one(by_position, files, apart)

    def found(self, path: PathLike, among_others: bool) -> list[Path]:
        """A sensor of a model may be out, and the others carry on."""
        try:
            return find_files(path)
        except FileNotFoundError as error:
            if not (self.labels and among_others and Path(path).expanduser().parent.is_dir()):
                raise
            warn(InputWarning(f"{error} The other sensors are used."))
            return []

    def _name(self, path: Path) -> str:
        attrs = glance(path).attrs
        keys = IDENTITY if self.dim == SENSOR else (self.dim,)
        values = list(dict.fromkeys(str(attrs[key]).strip() for key in keys if key in attrs))
        values = values or [str(attrs.get("id", ""))] * (self.dim == SENSOR)
        if not values:
            fault = f" is neither a dimension nor a global attribute of {path}."
            raise InputError(self.option, fault + " If it is an input, put the option last.")
        known = [own for own in (" ".join(values), *values) if own in self.sources]
        if self.labels and not known:
            raise ValueError(
                f"{path} is of the sensor {' '.join(values)!r}, and the model knows only "
                f"{self.sources}. Leave it out, or fit again with it."
            )
        return known[0] if known else " ".join(values)


def _or_one(sets: dict[str, list[Path]], files: list[Path], apart: bool) -> dict[str, list[Path]]:
    return {name: own for name, own in sets.items() if own} if apart else {"input 1": files}


def _are_granules(named: Mapping[str, Sequence[Path]]) -> bool:
    """Whether these are names of single files, as an `id` may be, and not of sensors."""
    sets = list(named.values())
    by_id = all(len(own) == 1 and not glance(own[0]).attrs.keys() & {*IDENTITY} for own in sets)
    return by_id and not _all_overlap(sets)


def _all_overlap(sets: Sequence[Sequence[Path]]) -> bool:
    """Whether all share some time with the first. If not, they are pieces of one record."""
    first = np.array([min(glance(path).first for path in own) for own in sets])
    last = np.array([max(glance(path).last for path in own) for own in sets])
    return bool(((first - last[0] < 0.9 * DAY) & (first[0] - last < 0.9 * DAY)).all())


def _source_and_hour(label: Any) -> tuple[str, float | None]:
    found = re.fullmatch(PASS, str(label))
    return (found[1], int(found[2]) + int(found[3]) / 60) if found else (str(label), None)


def screened_record(record: xr.Dataset, names: Sequence[Hashable], kept: Any) -> xr.Dataset:
    """With gaps for bad values and codes, since other files have other grades and packings."""
    quality = {own for name in names for own in graders(record[name], record[name])}
    fields = {name: prepared(without_packed_codes(record[name])).variable for name in names}
    record = record.assign(fields).reset_coords(quality)
    return record.drop_vars(quality - {*kept})


def one_each_sensor(
    sources: Mapping[str, Source], sensors: Sensors, carry: Sequence[str]
) -> tuple[dict[str, xr.Dataset], list[Hashable]]:
    """A record for each source, with the fields under the first's names, and those names."""
    first, kept = _first(sources), [*map(bare, carry)]
    if sensors.dim == VARIABLE:
        sources = {str(name): replace(first, names=[name]) for name in first.names}
    names, records = _first(sources).names, {}
    for label, source in sources.items():
        record = screened_record(source.record, source.names, kept)
        renames = dict(zip(source.names, names, strict=True))
        renames |= {noise_name(old): noise_name(new) for old, new in renames.items()}
        fields = {new: record.variables[old] for old, new in renames.items() if old in record}
        stale = [*renames, *first.names, *map(noise_name, first.names)]
        record = record.drop_vars(stale, errors="ignore").assign(fields)
        records[label] = record.rename({source.along: first.along})
    return records, names


def stacked(
    records: Mapping[str, xr.Dataset],
    sensors: Sensors,
    names: Sequence[Hashable],
    dim: Hashable,
    timing: Timing,
    blanked: Sequence[Hashable],
) -> tuple[xr.Dataset, list[Message]]:
    """One record of each source's, along a new dimension, and what to say of it.

    Its stamps are like a model's, or else like those of the first sensor.
    """
    dates = {name: need_dates(own, dim, sensors.option) for name, own in records.items()}
    if len(calendars := {calendar_of(own) for own in dates.values()}) > 1:
        raise ValueError(f"The sensors' calendars differ: {sorted(calendars)}. Convert one.")
    like, every, fitted = _first(dates), timing.every, timing.fitted
    fitted = fitted if fitted is not None and calendar_of(fitted) == calendar_of(like) else None
    step = (
        Step.parsed(every)
        if every
        else _common_step([*dates.values()] if fitted is None else [fitted])
    )
    step = step.suited(seconds_of(like), calendar_of(like))
    phase = timing.phase(step)
    placed = {
        label: own
        for name, record in records.items()
        for label, own in _passes(name, Placed.of(record, dim, step, dates[name], phase), sensors)
    }
    if len(placed) < 2 and not sensors.labels and not (np.diff(_first(placed).numbers) == 0).any():
        raise InputError(
            sensors.option,
            " finds one sensor only. Give a quoted pattern for each. Or name their dimension or a "
            "global attribute that tells them apart, or if they are variables, use ",
            Advice("merge", VARIABLE),
            ".",
        )
    first = _first(placed)
    clock = first if fitted is None else Placed.of(xr.Dataset(), dim, step, np.sort(fitted), phase)
    wanted = wanted_steps(list(placed.values()), timing, clock)
    stamps = dates_at(clock.stamps(wanted), like)
    time = first.record[dim] if cf.holds_dates(first.record[dim]) else xr.DataArray()
    attrs = {key: value for key, value in time.attrs.items() if key not in cf.BOUNDS_ATTRS}
    axis = xr.Variable([dim], stamps, attrs or {"standard_name": "time"}, time.encoding)

    spans = np.hstack([seconds_of(stamps), *(own.span(wanted) for own in placed.values())])
    labels = list(sensors.labels or placed)
    nothing = replace(first, numbers=first.numbers + wanted[0] - first.numbers[-1] - 1)
    each = [placed.get(label, nothing) for label in labels]
    images = [_collated(own, names, blanked).at(wanted, blanked) for own in each]
    record = _joined(dict(zip(labels, images, strict=True)), sensors.dim, names, dim)
    record = record.assign_coords({dim: axis})
    record.attrs = _merged_attrs([own.attrs for own in records.values()])
    record.attrs["time_coverage_resolution"] = step.iso
    notes = [note for pair in zip(labels, each, strict=True) for note in absences(*pair, wanted)]
    return with_coverage(record, dim, np.array([spans.min(), spans.max()])), notes


def _first[T](values: Mapping[Any, T]) -> T:
    return next(iter(values.values()))


def _common_step(dates: Sequence[Array]) -> Step:
    """A day, unless the images are monthly, or come steadily and more often than orbits' passes."""
    steps = []
    for own in dates:
        step, times = Step.usual(seconds_of(own), calendar_of(own)), seconds_of(own)
        steady = step and step.length <= 6 * HOUR and np.ptp(times) < 4 * step.length * len(times)
        steps += [step if step.months or steady else Step(DAY)] if step else []
    return min(steps, key=lambda own: own.length, default=Step(DAY))


def _passes(source: str, whole: Placed, sensors: Sensors) -> Iterator[tuple[str, Placed]]:
    """Images at distinct times of day have biases of their own. The night's come first."""
    times, step = seconds_of(whole.dates), whole.step
    known = {label: _source_and_hour(label) for label in sensors.labels}
    phases = {
        k: hour / 24 for k, (own, hour) in known.items() if own == source and hour is not None
    }
    if not sensors.labels and step.seconds == DAY:
        moments = np.sort(times % DAY)
        ends = np.flatnonzero(np.diff(moments, append=moments[0] + DAY) > PASSES_APART) + 1
        if len(ends) > 1 and (np.diff(whole.numbers) == 0).any():
            found = map(step.phase, np.split(np.roll(moments, -ends[0]), ends[1:] - ends[0]))
            lon = cf.degrees(whole.record, list(whole.record.dims))[1]
            east = 0 if lon is None else np.angle(np.nanmean(np.exp(1j * np.deg2rad(lon.values))))
            for phase in sorted(found, key=lambda own: -np.cos(2 * np.pi * own + east)):
                hours, minutes = divmod(max(0, round(phase * 24 * 60)), 60)
                phases[f"{source} {hours:02}:{minutes:02}"] = phase
    if not phases:
        yield source, whole
        return
    apart = step.position(times)[:, None] - list(phases.values())
    nearest = abs(apart - np.rint(apart)).argmin(axis=1)
    for at, label in enumerate(phases):
        if (rows := np.flatnonzero(nearest == at)).size:
            record, numbers = whole.record.isel({whole.dim: rows}), np.rint(apart[rows, at])
            yield label, Placed(record, whole.dim, step, whole.dates[rows], numbers.astype(int))


def _collated(placed: Placed, names: Sequence[Hashable], averaged: Sequence[Hashable]) -> Placed:
    """The mean of the granules in each step. Integers, such as flags, keep their largest."""
    numbers, rows = np.unique(placed.numbers, return_index=True)
    if len(numbers) == len(placed.numbers):
        return placed
    dim, record = placed.dim, placed.record.isel({placed.dim: rows})
    steps = xr.DataArray(placed.numbers, dims=[dim], name="step")
    for name in (name for name in averaged if name in record and dim in record[name].dims):
        own = placed.record[name]
        groups = xr.DataArray(own.variable).groupby(steps)
        flags = name not in names and "flag_meanings" in own.attrs
        found = (groups.max() if flags else groups.mean()).rename(step=dim).transpose(*own.dims)
        record[name] = record[name].variable.copy(data=found.data)
    return replace(placed, record=record, dates=placed.dates[rows], numbers=numbers)


def _joined(
    images: Mapping[Any, xr.Dataset], along: Hashable, names: Sequence[Hashable], dim: Hashable
) -> xr.Dataset:
    """Whatever does not vary in time is the first sensor's."""
    first = _first(images)
    edges = cf.companions(first, [name for name in first.coords if dim in first[name].dims])
    record = first.drop_dims([dim])
    for name in (n for n, own in first.data_vars.items() if dim in own.dims and n not in edges):
        like, layers = first[name], []
        for label, image in images.items():
            units = [plain(own.attrs.get("units", "")) for own in (like, image[name])]
            if all(units) and units[0] != units[1]:
                raise ValueError(
                    f"{name!r} is in {units[1]} for {label} and in {units[0]} for "
                    f"{next(iter(images))}. Convert one."
                )
            space = [own for own in like.dims if own != dim]
            own = align(image[name], like, f"The sensor {label}", space).variable
            layers.append(own.transpose(*like.dims))
        stack = xr.Variable.concat(layers, along).transpose(dim, ...)
        record[name] = xr.Variable(stack.dims, stack.data, like.attrs, like.encoding)
    return record.assign_coords({along: (along, list(images), {"long_name": "sensor"})})


def _merged_attrs(each: Sequence[Mapping[Hashable, Any]]) -> dict[Hashable, Any]:
    first = each[0]
    attrs = {k: v for k, v in first.items() if all(str(v) == str(own.get(k)) for own in each)}
    for key in LISTED:
        if values := list(dict.fromkeys(str(own[key]) for own in each if key in own)):
            attrs[key] = ", ".join(values)
    return attrs
