"""From files to the data of a call, and from its result to a file that matches them."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine.device import need_room
from xeof.fields import cf
from xeof.fields.cf.rules import CHOSEN, DERIVED
from xeof.fields.cf.variables import described_by
from xeof.fields.devices import sent
from xeof.fields.interpreting import own_coords
from xeof.fields.labels import applied_members
from xeof.fields.loading import boolean, masked
from xeof.fields.values import decoded
from xeof.files.contents import described
from xeof.files.conventions import filled_dataset, for_cdo, like_input
from xeof.files.cutting import Box
from xeof.files.fortran import read_mask, split_name
from xeof.files.gathering import bare, gathered, read_grid
from xeof.files.joining import read_record
from xeof.files.raw import PathLike, find_files
from xeof.files.writing import write_compressed, write_zarr
from xeof.messages import Advice, InputError, Option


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

    @property
    def data(self) -> Any:
        """The variable, or a Dataset if there are several or the model is of one."""
        return self.record[self.names if self.as_dataset else self.names[0]]

    def on_gpu(self) -> Any:
        """`data` on the GPU, or a ValueError with the sizes if they do not fit."""
        need_room(sum(self.record[name].nbytes for name in self.names), 1)
        record = self.record.assign({name: sent(self.record[name]) for name in self.names})
        return replace(self, record=record).data

    @property
    def visible(self) -> Any:
        """`data` with gaps outside the mask."""
        data = self.record[self.names]
        for name, mask in self.mask.items():
            inside = masked(data[name].variable, boolean(mask, data[name], "mask"))
            data[name] = data[name].copy(data=inside.data)
        return data if self.as_dataset else data[self.names[0]]

    def filled(self, found: Any) -> xr.Dataset:
        """`<var>`, `<var>_error` and `<var>_was_filled`, from a gap filler's result or `apply`."""
        if isinstance(found, xr.Dataset):
            members = dict(applied_members(found, name) for name in self.names)
        else:
            members = {name: found.fit.fields(name) for name in self.names}
        coords = own_coords(self.data)
        derived = [n for n, own in coords.coords.items() if DERIVED.items() <= own.attrs.items()]
        return filled_dataset(members, coords.drop_vars(derived))

    def write(self, output: xr.Dataset, path: PathLike, history: str, cdo: bool = False) -> None:
        """Write a CF file that keeps the input's metadata: Zarr if its name says so, else NetCDF.

        `history` is the command to record. With `cdo`, time is stored first.
        """
        output = for_cdo(output, self.dims) if cdo else output
        output = like_input(output, self.record, self.names, self.dims, history)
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
    fewest: int = 2,
    **options: Any,
) -> Input:
    """Read files as the command line does, whose options these keywords are.

    With no `var`, the variables are those of a fitted `model`, or of another input `like` this one,
    or else the files' only field. A file alone must have `fewest` time steps. Other `options`
    go to `open_files`.

    >>> import tempfile, xeof
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     xeof.datasets.beckers_rixen().to_netcdf(f"{folder}/in.nc")
    ...     read_input(folder, var=["observed"]).data.shape
    (100, 50)
    """
    files, fitted = find_files(paths), None if model is None else model.fit.layout
    known = fitted.names if fitted else like.names if like else ()
    given: list[Hashable] = [n for own in var for n in str(own).split(",")]
    maps = [*mask, *filter(None, [domain])]
    asked = [*given, *(own for own in maps if not split_name(own)[0].exists())]
    first, header, own_dims, along = _first_header(files, asked, dim, fitted, options.get("grid"))
    if not dim and fitted and set(fitted.samples.dims) <= set(header.dims):
        dim = fitted.samples.dims
    dims = own_dims or (along,)
    single = len(files) == 1 and all(header.sizes[own] == 1 for own in own_dims)
    if single and model is None and fewest > 1:
        raise ValueError(
            f"{files[0]} has only one time step, and EOFs need at least two. Give several files, "
            "as in 'sst_*.nc'."
        )
    given = list(var) if all(own in header for own in var) else given
    given = list(dict.fromkeys(given)) or _variables(first, header, own_dims, known, maps)
    names = list(map(bare, given))
    inner = [
        name
        for name in maps
        if name in header.variables or (name in asked and bare(name) in header)
    ]
    wanted = list(dict.fromkeys([*given, *inner]))
    record = read_record(files, wanted, dim=dim or None, box=box, **options)
    for name in names:
        if name in record.coords or not set(dims) <= set(record[name].dims):
            raise InputError(Option("var", name), f" is not a field along {list(dims)}.")
        record[name] = _screened(record[name], missing_value, valid_range)
        record.variables[name].encoding[CHOSEN] = True
    if len(mask) not in (0, 1, len(names)):
        raise InputError(Option("mask", mask), f" must be one mask, or one for each of {names}.")

    def flags(option: str, own: str, name: Hashable) -> xr.DataArray:
        if own in inner:
            return record[bare(own)]
        if not split_name(own)[0].exists():
            fault = f" is neither a file nor one of the variables {list(header)}."
            raise InputError(Option(option, own), fault)
        field = record[name]
        if box and name in header:
            # A mask without labels lies on the grid as it was before the cut.
            field = header[name] if own_dims else header[name].expand_dims(dims)
        return read_mask(own, field, dim=dims)

    each = zip(names, [*mask] * len(names), strict=False)
    masks = {name: flags("mask", own, name) for name, own in each}
    domains = {name: flags("domain", domain, name) for name in names if domain}
    as_dataset = len(names) > 1 or bool(fitted and fitted.is_dataset)
    return Input(record, names, dims, masks, as_dataset, domains)


def _first_header(
    files: Sequence[Path], asked: Sequence[Hashable], dim: Any, fitted: Any, grid: PathLike | None
) -> tuple[Path, xr.Dataset, tuple[Hashable, ...], Hashable]:
    """The first file that holds a field, with its header and its axes."""
    for path in files:
        with gathered(path, asked, read_grid(grid)) as raw:
            sizes = {own for variable in raw.variables.values() for own in variable.dims}
            own = fitted.samples.dims if fitted and set(fitted.samples.dims) <= sizes else None
            header, dims, along = described(path, raw, dim or own)
        if any(header[name].dims for name in cf.data_variables(header, dims)):
            break
    return path, header, dims, along


def _variables(
    path: Path,
    header: xr.Dataset,
    dims: Sequence[Hashable],
    known: Sequence[Hashable],
    masks: Sequence[str],
) -> list[Hashable]:
    """Those that are `known`, or else the only field. A single one may have another name."""
    if len(known) > 1 or (known and known[0] in header):
        return list(known)
    names = [name for name in cf.data_variables(header, dims) if name not in masks]
    # Beside another field, a term of a vertical coordinate is there only to serve it.
    terms = described_by(header, ["formula_terms"])
    names = [name for name in names if name not in terms] or names
    if len(names) != 1:
        choices = names or list(header.data_vars)
        raise InputError(
            f"{path} holds {'several variables' if names else 'no variable'} to analyse: "
            f"{', '.join(map(str, choices))}. Choose with ",
            Advice("var", choices[:2] or ["NAME"]),
            ".",
        )
    return names


def _screened(
    variable: xr.DataArray, missing: Sequence[float], limits: tuple[float, float] | None
) -> xr.DataArray:
    """The variable with gaps where the user says that its values are no data."""
    if not missing and limits is None:
        return variable
    variable = decoded(variable)
    values, attrs = variable.variable, variable.attrs
    for value in missing:
        values = values.where(abs(values - value) > 5e-6 * abs(value))
    if limits is not None:
        values = values.where((values >= limits[0]) & (values <= limits[1]))
        attrs = {key: value for key, value in attrs.items() if not str(key).startswith("valid_")}
        attrs["valid_range"] = np.array(limits).clip(-1e300, 1e300)
    screened = variable.copy(data=values.data)
    screened.attrs = attrs
    return screened
