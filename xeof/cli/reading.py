"""From the options of a command to the data and keywords of a call."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
import numpy as np
import xarray as xr

from xeof.fields import cf
from xeof.fields.loading import boolean
from xeof.fields.values import decoded
from xeof.files import open_files, read_clouds, read_mask
from xeof.files.contents import axes
from xeof.files.fortran import split_name
from xeof.files.raw import find_files, opened
from xeof.modes.result import Result

Options = Mapping[str, Any]


@dataclass(frozen=True)
class Input:
    """The record, with the bounds and attributes that outputs keep, and what to do it to."""

    record: xr.Dataset
    names: list[Hashable]
    dims: tuple[Hashable, ...]
    mask: Any

    @property
    def data(self) -> Any:
        return self.record[self.names if len(self.names) > 1 else self.names[0]]

    def for_model(self, model: Result, masked: bool = True) -> Any:
        """The data, if `masked` with gaps outside the mask, as a Dataset if the model is of one."""
        data = self.record[self.names]
        for name, mask in (self.mask or {}).items() if masked else ():
            inside = data[name].variable.where(boolean(mask, data[name], "mask"))
            data[name] = data[name].copy(data=inside.data)
        return data if model.layout.is_dataset or len(self.names) > 1 else data[self.names[0]]


def side_files(options: Options) -> list[Path]:
    """The files that options name, which are inputs too."""
    named = [*options["mask"], *filter(None, map(options.get, ("clouds", "model")))]
    files = [path for path, _ in map(split_name, named) if path.exists()]
    return files + (find_files(options["truth"]) if options.get("truth") else [])


def read_input(files: Sequence[Path], options: Options, model: Result | None = None) -> Input:
    """Read what the options ask for, or with a `model`, the variables that it was fitted to."""
    with opened(files[0]) as raw:
        header = raw.header()
    dim = options["dim"] or None
    if dim is None and model is not None and set(model.layout.samples.dims) <= set(header.dims):
        dim = model.layout.samples.dims
    own_dims, along = axes(files[0], header, dim)
    header = cf.with_geometry(header, own_dims)
    if len(files) == 1 and model is None and all(header.sizes[own] == 1 for own in own_dims):
        raise ValueError(
            f"{files[0]} has only one time step, and EOFs need at least two. Give several files, "
            "as in xeof fill 'sst_*.nc' filled.nc."
        )
    names = _variables(files[0], header, own_dims, options, model)
    inner = [name for name in options["mask"] if name in header.variables]
    record = open_files(
        files,
        list(dict.fromkeys([*names, *inner])),
        dim=dim,
        box=options["box"],
        period=options["period"],
        lazy=True if options["scheduler"] else None,
        progress=False if options["quiet"] else None,
    )
    dims = own_dims or (along,)
    for name in names:
        if name in record.coords or not set(dims) <= set(record[name].dims):
            raise click.UsageError(f"--var {name} is not a field along {list(dims)}.")
        record[name] = _screened(record[name], options["missing_value"], options["valid_range"])
    if len(options["mask"]) not in (0, 1, len(names)):
        raise click.UsageError(f"Give one --mask, or one for each of the {len(names)} variables.")
    masks = {}
    for name, given in zip(names, options["mask"] * len(names), strict=False):
        if given in inner:
            masks[name] = record[given]
        elif split_name(given)[0].exists():
            like = record[name]
            if options["box"] and name in header:
                # A mask without labels lies on the grid as it was before the cut.
                like = header[name] if own_dims else header[name].expand_dims(dims)
            masks[name] = read_mask(given, like, dim=dims)
        else:
            raise click.UsageError(
                f"--mask {given} is neither a file nor one of the variables {list(header)}."
            )
    return Input(record, names, dims, masks or None)


def read_truth(source: Input, options: Options) -> Any:
    """The same variables from the files of `--truth`, cut in the same way."""
    same: dict[str, Any] = {"var": source.names, "mask": ()}
    if len(source.names) == 1:
        with opened(find_files(options["truth"])[0]) as raw:
            same["var"] = [name for name in source.names if name in raw.variables]
    return read_input(find_files(options["truth"]), {**options, **same}).data


def keywords(source: Input, options: Options) -> dict[str, Any]:
    """The keywords that all methods take."""
    for name in set(options["log_var"]) - set(source.names):
        raise click.UsageError(f"--log-var {name} is not among the variables {source.names}.")
    return {
        "dim": source.dims,
        "mask": source.mask,
        "weights": None if options["no_weights"] else "auto",
        "transform": "log" if options["log"] else dict.fromkeys(options["log_var"], "log"),
        **{key: options[key] for key in ("standardize", "anomaly", "base_period", "detrend")},
    }


def holdout_keywords(source: Input, options: Options) -> dict[str, Any]:
    """Those of the gap fillers' own keywords that were given."""
    keys = ("seed", "bounds", "tol", "max_iter", "min_coverage", "max_gap")
    given = {key: options.get(key) for key in keys}
    if options["clouds"]:
        if options["box"] or options["period"]:
            raise click.UsageError(
                "--clouds counts the cells and images of the whole record, so it cannot go with "
                "--box or --period."
            )
        given["validation"] = read_clouds(
            options["clouds"], source.data, source.mask, dim=source.dims
        )
    return {key: value for key, value in given.items() if value is not None}


def _variables(
    path: Path, header: xr.Dataset, dims: Sequence[Hashable], options: Options, model: Result | None
) -> list[Hashable]:
    names: list[Hashable] = []
    for given in options["var"]:
        names += [given] if given in header else given.split(",")
    if names:
        return list(dict.fromkeys(names))
    fitted = [] if model is None else [part.name for part in model.layout.parts]
    if len(fitted) > 1 or (fitted and fitted[0] in header):
        return fitted
    names = [name for name in cf.data_variables(header, dims) if name not in options["mask"]]
    if len(names) != 1:
        choices = names or list(header.data_vars) or ["NAME"]
        raise click.UsageError(
            f"{path} holds {'several variables' if names else 'no variable'} to analyse: "
            f"{', '.join(map(str, names or header.data_vars))}. Choose with --var, "
            f"as in {' '.join(f'--var {name}' for name in choices[:2])}."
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
        attrs = {key: value for key, value in attrs.items() if key not in cf.STALE_ATTRS}
        attrs["valid_range"] = np.array(limits).clip(-1e300, 1e300)
    screened = variable.copy(data=values.data)
    screened.attrs = attrs
    return screened
