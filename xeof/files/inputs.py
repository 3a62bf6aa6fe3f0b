"""From files to the data of a call, and from its result to a file that matches them."""

import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xarray as xr

from xeof.engine.resources import fits
from xeof.fields import cf
from xeof.fields.cf.rules import DERIVED
from xeof.fields.interpreting import own_coords
from xeof.fields.labels import applied_members, applied_name, refuse_taken
from xeof.fields.loading import boolean, masked
from xeof.fields.units import plain
from xeof.files.assembling.sensors import SENSOR, VARIABLE, Sensors, one_each_sensor, stacked
from xeof.files.assembling.source import Choices, Source, noise_name, one_each, read_source
from xeof.files.assembling.steps import DAY, EARLY, Step
from xeof.files.assembling.survey import glance, inside, near, undamaged
from xeof.files.assembling.timeline import (
    Timing,
    missing_steps,
    one_at_every,
    with_coverage,
)
from xeof.files.conventions import filled_dataset, for_cdo, like_input
from xeof.files.cutting import Box
from xeof.files.delivering.attributes import Settings, settings_of, with_own_extent, with_settings
from xeof.files.delivering.packing import as_given, packings, with_encodings
from xeof.files.fortran import read_mask, split_name
from xeof.files.gathering import bare
from xeof.files.raw import PathLike, find_files
from xeof.files.writing import write_compressed, write_zarr
from xeof.messages import Advice, InputError, Message, Option


@dataclass(frozen=True)
class Input:
    """What `read_input` found: the `names` to analyse along `dims`, with their `mask`.

    `record` also has the bounds, grid mapping and attributes that outputs keep.
    """

    record: xr.Dataset
    names: list[Hashable]
    dims: tuple[Hashable, ...]
    mask: dict[Hashable, xr.DataArray]
    as_dataset: bool
    domain: dict[Hashable, xr.DataArray]
    """The cells to fill even if they are never observed, if any were named."""
    carried: tuple[Hashable, ...] = ()
    """The variables that a filled output has unchanged."""
    merge: Hashable = None
    """The dimension of the sensors, if they are to become one field."""
    notes: tuple[Message, ...] = ()
    """What a summary should say of steps that have no image."""
    is_bare: bool = False
    """Whether it is one image with no date, which has been lent a sample dimension."""

    @property
    def data(self) -> Any:
        """The variable, or a Dataset if there are several or the model is of one."""
        return self.record[self.names if self.as_dataset else self.names[0]]

    @property
    def visible(self) -> Any:
        """`data` with gaps outside the mask."""
        data = self.record[self.names]
        for name, mask in self.mask.items():
            inside = masked(data[name].variable, boolean(mask, data[name], "mask"))
            data[name] = data[name].copy(data=inside.data)
        return data if self.as_dataset else data[self.names[0]]

    def noise(self, logged: Sequence[Hashable] = ()) -> dict[Hashable, xr.DataArray]:
        """The standard error of each field's values, if variables were named for that.

        For a field that is `logged`, one with units becomes its share of each value.
        """
        given = [name for name in self.names if noise_name(name) in self.record]
        found = {name: self.record[noise_name(name)].reset_coords(drop=True) for name in given}
        for name in found.keys() & logged:
            if plain(found[name].attrs.get("units", "")) not in ("", "1"):
                values = self.record[name].variable
                found[name] = (found[name] / values.where(values > 0)).drop_attrs(deep=False)
        return found

    @property
    def dates(self) -> Any:
        """The date of each sample, if they have dates."""
        return cf.dates_along(self.record, self.dims[-1])

    def filled(self, found: Any) -> xr.Dataset:
        """`<var>`, `<var>_error` and `<var>_was_filled`, from a gap filler's result or `apply`.

        If the result has earlier samples too, they are left out.
        """
        if isinstance(found, xr.Dataset):
            members = dict(applied_members(found, name) for name in self.names)
        else:
            members = {name: found.fit.fields(name) for name in self.names}
        last = {dim: slice(-self.record.sizes[dim], None) for dim in self.dims}
        members = {n: {k: v.isel(last) for k, v in own.items()} for n, own in members.items()}
        coords = own_coords(self.data).drop_dims([self.merge], errors="ignore")
        derived = [n for n, own in coords.coords.items() if DERIVED.items() <= own.attrs.items()]
        output = filled_dataset(members, coords.drop_vars(derived))
        carried = self.record.reset_coords()[list(self.carried)]
        output = output.assign_coords({n: v for n, v in carried.coords.items() if n not in output})
        output = output.assign({name: carried.variables[name] for name in self.carried})
        return output.squeeze(self.dims) if self.is_bare else output

    def settings(self, attrs: Sequence[str]) -> Settings:
        """Attributes for `write`, from texts such as "title=Filled SST" or "sst:comment=Test"."""
        return settings_of(attrs, [*_written(self.names), *self.carried])

    def write(
        self,
        output: xr.Dataset,
        path: PathLike,
        history: str,
        cdo: bool = False,
        settings: Settings | None = None,
        pack: bool = False,
    ) -> None:
        """Write a CF file that keeps the input's metadata: Zarr if its name says so, else NetCDF.

        `history` is the command to record. With `cdo`, time is stored first. With `pack`, the
        fields of a `filled` output and their errors are stored as integers.
        """
        carried = [name for name in self.carried if name in output.data_vars]
        if pack and fits(output.nbytes):  # Or else it is computed twice, first for its ranges.
            output = output.compute()
        encodings = as_given(output[carried])
        encodings |= packings(output, self.record, self.names) if pack else {}
        output = for_cdo(output, self.dims) if cdo else output
        output = like_input(output, self.record, self.names, self.dims, history)
        output = with_settings(with_encodings(output, encodings), settings or {})
        (write_zarr if Path(path).suffix == ".zarr" else write_compressed)(output, path)


def read_input(
    paths: PathLike | Iterable[PathLike],
    *,
    var: Sequence[Hashable] = (),
    dim: Sequence[Hashable] = (),
    mask: Sequence[str] = (),
    missing_value: Sequence[float] = (),
    valid_range: tuple[float, float] | None = None,
    box: Box | None = None,
    model: Any = None,
    like: Input | None = None,
    domain: str | None = None,
    carry: Sequence[str] = (),
    bias: Sequence[str] = (),
    noise: Sequence[str] = (),
    every: str | None = None,
    merge: str | None = None,
    fewest: int = 2,
    **options: Any,
) -> Input:
    """Read files as the command line does, whose options these keywords are.

    The variables and the sensors are by default those of a fitted `model`, or of another input
    `like` this one, or else the files' only field. A bare `--merge` is `merge="sensor"`. A file
    alone must have `fewest` time steps. Other `options` go to `open_files`.

    >>> import tempfile, xeof
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xeof.datasets.beckers_rixen().to_netcdf(f"{folder}/in.nc")
    ...     read_input(folder, var=["observed"]).data.shape
    (100, 50)
    """
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    fitted = None if model is None else model.fit.layout
    known, dates, sensors = _known(model, like, merge)
    choices = Choices(
        *(var, dim, [*mask, *filter(None, [domain])], carry, bias, noise),
        *(missing_value, valid_range, known, fitted, fewest if model is None else 1),
    )
    timing = Timing(every, options.get("period"), dates)
    source, merged, notes = _assembled(paths, choices, sensors, timing, options | {"box": box})
    record, names, dims, header = source.record, source.names, source.dims, source.header
    carried = tuple(dict.fromkeys(map(bare, carry)))
    refuse_taken(_written(names), carried)
    if box:
        record = with_own_extent(record, [d for d in record[names[0]].dims if d not in dims])

    def flags(option: str, own: str, name: Hashable) -> xr.DataArray:
        if own in source.inner:
            found = record[bare(own)]
            return found.max([merged]) if merged in found.dims else found
        if not split_name(own)[0].exists():
            fault = f" is neither a file nor one of the variables {list(header)}."
            raise InputError(Option(option, own), fault)
        field = record[name]
        if box and name in header:
            # A mask without labels lies on the grid as it was before the cut.
            field = header[name] if {*dims} <= {*header.dims} else header[name].expand_dims(dims)
        found = read_mask(own, field.isel({merged: 0}, drop=True, missing_dims="ignore"), dim=dims)
        if (every or merged) and source.along in found.indexes:
            return found.sortby(source.along).reindex(
                {source.along: record[source.along]}, method="nearest"
            )
        return found

    masks = {name: flags("mask", own, name) for name, own in one_each("mask", mask, names).items()}
    domains = {name: flags("domain", domain, name) for name in names if domain}
    as_dataset = len(names) > 1 or bool(fitted and fitted.is_dataset)
    is_bare = source.along not in {*header.dims, *record.coords} and record.sizes[source.along] == 1
    return Input(record, names, dims, masks, as_dataset, domains, carried, merged, notes, is_bare)


def _written(names: Sequence[Hashable]) -> list[Hashable]:
    return [applied_name(name, own) for name in names for own in ("filled", "error", "was_filled")]


def _known(model: Any, like: Input | None, merge: str | None) -> tuple[Any, Any, Sensors | None]:
    """The variables, the dates and the sensors that the new input is to be like."""
    if model is not None:
        layout, sensors = model.fit.layout, Sensors.of(model)
        if merge and sensors is None:
            raise InputError(Option("merge", merge), " needs a model that was fitted with it.")
        if merge and sensors and merge not in (SENSOR, sensors.dim):
            fault = f" differs from the model, which merges by {sensors.dim!r}. Leave it out."
            raise InputError(Option("merge", merge), fault)
        dates = layout.samples.dates
        return layout.names, None if dates is None else dates.values, sensors
    if like is not None and like.merge is not None:
        return like.names, like.dates, Sensors.along(like.record, like.merge)
    return like.names if like else (), like and like.dates, Sensors(merge) if merge else None


def _assembled(
    paths: Sequence[PathLike],
    choices: Choices,
    sensors: Sensors | None,
    timing: Timing,
    options: dict[str, Any],
) -> tuple[Source, Hashable, tuple[Message, ...]]:
    """All files as one record, the dimension of its sensors, and what to say of absent steps."""
    length = Step.parsed(timing.every or "1D").length

    def usable(files: list[Path]) -> list[Path]:
        narrows = timing.period and (timing.every or sensors or choices.fitted)
        return undamaged(files, timing.period, max(length - DAY, EARLY)) if narrows else files

    sets = sensors.sorted_files(paths, usable) if sensors else {"": usable(find_files(paths))}
    merged = sensors and sensors.dim_in(next(iter(sets.values()))[0])
    stacks, lazy = sensors is not None and merged is None, options.get("lazy")
    if sensors and stacks and sensors.dim == VARIABLE and not choices.var:
        choices = replace(choices, var=sensors.sources)
    if timing.period and (timing.every or stacks or choices.fitted):
        # The neighbours show which step a stamp belongs to, and lend a missing one their grid.
        sets = {name: near(own, timing.period, length / 4, beyond=1) for name, own in sets.items()}
        spans = [own.last - own.first for files in sets.values() for own in map(glance, files)]
        options = options | {"narrowed": max(spans) <= 2 * length}
        if timing.every or stacks:
            options |= {"period": None, "lazy": lazy if options["narrowed"] else True}
        elif not any(inside(own, timing.period) for own in sets.values()):
            fault = " holds no sample. xeof fill adds steps that have no file, as with "
            raise InputError(Option("period", timing.period), fault, Advice("every", "1D"), ".")
    sources = {name: read_source(files, choices, **options) for name, files in sets.items()}
    for name, files in sets.items() if "narrowed" in options else ():
        # The history to hand on is not that of a neighbour.
        sources[name].record.attrs.pop("history", None)
        for path in inside(files, timing.period)[:1]:
            sources[name].record.attrs |= {
                key: text for key, text in glance(path).attrs.items() if key == "history"
            }
    source = next(iter(sources.values()))
    record, names, along = source.record, source.names, source.along
    if sensors and stacks:
        records, names = one_each_sensor(sources, sensors, choices.carry)
    blanked = [*names, *map(noise_name, names), *map(bare, choices.carry)]
    if sensors and stacks:
        merged = sensors.dim
        record, notes = stacked(records, sensors, names, along, timing, blanked)
    elif timing.every:
        record, notes = one_at_every(record, along, timing, blanked)
    else:
        record, notes = with_coverage(record, along), []
    notes += [] if timing.every else missing_steps(record, along)
    if lazy is None and options.get("lazy") and fits(record.nbytes):
        record = record.load()
    return replace(source, record=record, names=names), merged, tuple(notes)
