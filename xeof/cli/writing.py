"""Check where outputs will go before anything is computed, and write each whole or not at all."""

import math
import sys
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path
from typing import Any

import click
import xarray as xr

from xeof.files.raw import opened
from xeof.files.saved import check_target, replacing

CHUNK_VALUES = 2**16


def check_outputs(outputs: Sequence[Path], inputs: Sequence[Path], overwrite: bool) -> None:
    """Raise unless every output can be written without harm."""
    for one, other in combinations(outputs, 2):
        if _overlap(one, other):
            raise click.UsageError(f"{one} is named for two outputs. Give each its own file.")
    for path in outputs:
        # Resolving a thousand inputs takes a while, and only a Zarr store can hold a new file.
        if any(_overlap(path, own) for own in inputs if path.exists() or own.is_dir()):
            raise click.UsageError(f"{path} is an input, which is never replaced. Name another.")
        check_target(path)
        if path.exists() and not overwrite:
            raise click.UsageError(f"{path} exists. Replace it with --overwrite.")
        if path.suffix == ".zarr":
            need("zarr")
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise OSError(f"Cannot write {path}: {error.strerror}.") from None


def check_not_one_of(output: Path, sibling: Path) -> None:
    """With OUT forgotten, a shell turns `*.nc` into inputs of which the last would be replaced."""
    with suppress(OSError), opened(output) as one, opened(sibling) as other:
        if one.variables.keys() == other.variables.keys():
            raise click.UsageError(
                f"{output} looks like one more input, which is never replaced. Name an output last."
            )


def check_figure(path: Path) -> None:
    from matplotlib.backend_bases import FigureCanvasBase

    known = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in known:
        raise click.UsageError(f"--plot {path} must end in one of: {', '.join(known)}.")


def need(extra: str) -> None:
    if find_spec(extra) is None:
        raise click.UsageError(f"This needs {extra}: pip install 'xeof[{extra}]'.")


def write_dataset(dataset: xr.Dataset, path: Path, quiet: bool) -> None:
    """Write NetCDF, or Zarr if the name ends in .zarr. All lazy variables share one compute."""
    with replacing(path) as temporary, ExitStack() as stack:
        lazy = any(variable.chunks for variable in dataset.variables.values())
        if lazy and not quiet and sys.stderr.isatty():
            from dask.diagnostics import ProgressBar

            stack.enter_context(ProgressBar(minimum=1, out=sys.stderr))
        if path.suffix == ".zarr":
            stack.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", ".*Zarr format 3 specification")
            _evenly_chunked(dataset).to_zarr(temporary)
        else:
            _compressed(dataset).to_netcdf(temporary, engine="netcdf4")


def write_figure(figure: Any, path: Path) -> None:
    with replacing(path) as temporary:
        figure.savefig(temporary, format=path.suffix[1:].lower(), dpi=150)


def _overlap(one: Path, other: Path) -> bool:
    """Whether they are one file under any names, or one lies within the other."""
    one, other = one.resolve(), other.resolve()
    linked = one.exists() and other.exists() and one.samefile(other)
    return linked or one.is_relative_to(other) or other.is_relative_to(one)


def _compressed(dataset: xr.Dataset) -> xr.Dataset:
    dataset = dataset.copy()
    for variable in dataset.variables.values():
        if variable.dtype.kind in "fiub" and variable.size > 1:
            # Higher levels are slower, and gain little on floats.
            variable.encoding |= {"zlib": True, "complevel": 1, "shuffle": True}
            variable.encoding["chunksizes"] = _chunk_shape(variable)
        elif (
            variable.dtype.kind in "OUT"
            and variable.size
            and isinstance(variable.values.flat[0], str)
        ):
            # cdo reads labels only as arrays of characters.
            variable.encoding["dtype"] = "S1"
    return dataset


def _chunk_shape(variable: xr.Variable) -> tuple[int, ...]:
    """Whole images where they are small, and never more than one of dask's chunks."""
    shape = list(variable.shape if variable.chunks is None else map(max, variable.chunks))
    for axis in range(len(shape)):
        most = CHUNK_VALUES * (1 if axis == 0 else 16) // math.prod(shape[axis + 1 :])
        shape[axis] = max(1, min(shape[axis], most))
    return tuple(shape)


def _evenly_chunked(dataset: xr.Dataset) -> xr.Dataset:
    """Zarr's chunks are all of one size, and those of joined files need not be."""
    even = {
        name: variable.chunk(dict(zip(variable.dims, map(max, variable.chunks), strict=True)))
        for name, variable in dataset.variables.items()
        if variable.chunks
    }
    dataset = dataset.copy()
    for name, variable in even.items():
        dataset.variables[name].data = variable.data
    return dataset
