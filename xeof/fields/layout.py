"""Where each row and column of the (sample x cell) matrix lies in the user's arrays."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, evaluate
from xeof.engine.kernels import Kernel
from xeof.fields.samples import Samples


@dataclass(frozen=True)
class Part:
    """One variable's share of the columns."""

    name: Hashable
    suffix: str
    """What follows a member's name in the flat dataset: "_u" in "patterns_u", or nothing."""
    dims: tuple[Hashable, ...]
    space: dict[Hashable, int]
    attrs: dict[Hashable, Any]
    dtype: str
    log: bool
    valid: Array
    """The cells of the flattened space that were ever observed."""
    start: int
    chunks: Mapping[Hashable, Any] | None

    @property
    def cells(self) -> slice:
        return slice(self.start, self.start + len(self.valid))

    @property
    def title(self) -> str:
        name = str(self.attrs.get("long_name", "the field" if self.name is None else self.name))
        return f"the natural log of {name}" if self.log else name

    @property
    def units(self) -> str | None:
        """The units that the analysis works in."""
        return "1" if self.log else self.attrs.get("units")

    def scatter(self, columns: Array, fill: Any = np.nan, dtype: Any = None) -> Array:
        """This variable's rows of a (cell, ...) array, as (*space, ...)."""
        own = columns[self.cells]
        full = np.full((math.prod(self.space.values()), *own.shape[1:]), fill, dtype or self.dtype)
        full[self.valid] = own
        return full.reshape((*self.space.values(), *own.shape[1:]))

    def gather(self, maps: xr.DataArray | xr.Variable) -> Array:
        """An array along the space dimensions as (valid cell, ...)."""
        values = maps.transpose(*self.space, ...).values
        size = math.prod(self.space.values())
        return values.reshape(size, *values.shape[len(self.space) :])[self.valid]

    def field(
        self,
        kernel: Kernel,
        sample_dims: Sequence[Hashable],
        series: Array,
        maps: Array,
        *fields: xr.Variable,
        dtype: Any = None,
    ) -> xr.Variable:
        """`kernel(series, maps, *fields)` in the input's dimension order, lazily if that was."""
        dims = (*sample_dims, *self.space)
        shape = (*series.shape[:-1], *self.space.values())
        chunks = None
        if self.chunks is not None:
            from dask.array.core import normalize_chunks

            own = [self.chunks.get(dim, ()) for dim in dims]
            wanted = [c if sum(c) == size else "auto" for c, size in zip(own, shape, strict=True)]
            chunks = normalize_chunks(tuple(wanted), shape, dtype=self.dtype)
        arrays = [field.transpose(*dims).data for field in fields]
        values = evaluate(kernel, series, maps, arrays, dtype or self.dtype, chunks)
        return xr.Variable(dims, values).transpose(..., *self.dims, missing_dims="ignore")


@dataclass(frozen=True)
class Layout:
    """The rows, and the variables side by side in the columns."""

    samples: Samples
    parts: tuple[Part, ...]

    @property
    def is_dataset(self) -> bool:
        return bool(self.parts[0].suffix)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.dtype for part in self.parts))

    def per_cell(self, values: Sequence[Any] | Array) -> Array:
        """One value for each variable, repeated over its cells."""
        return np.repeat(values, [len(part.valid) for part in self.parts])

    def maps(
        self, member: str, columns: Array, dims: Sequence[str], long_name: str, units: str | None
    ) -> dict[str, xr.Variable]:
        """A (cell, *dims) array as one (*dims, *space) variable for each part.

        "{}" in `long_name` stands for the variable's title, and in `units` for its units.
        """
        return {
            member + part.suffix: xr.Variable(
                (*part.space, *dims),
                part.scatter(columns),
                describe(long_name.format(part.title), units, part.units),
            ).transpose(*dims, ...)
            for part in self.parts
        }

    def series(self, rows: Array, dims: Sequence[str], attrs: dict[str, Any]) -> xr.Variable:
        """A (row, *dims) array along the user's sample dimensions."""
        values = self.samples.unsort(rows).astype(self.dtype)
        return xr.Variable((*self.samples.dims, *dims), values, attrs)

    def columns(self, state: xr.Dataset, member: str) -> Array:
        """The inverse of `maps`, in float64."""
        own = [part.gather(state[member + part.suffix]) for part in self.parts]
        return np.concatenate(own, dtype=np.float64)


def describe(long_name: str, units: str | None, own_units: str | None = None) -> dict[str, Any]:
    """Attributes in which "{}" in `units` becomes `own_units`. Unknown units are left out."""
    if units is None or ("{}" in units and own_units is None):
        return {"long_name": long_name}
    return {"long_name": long_name, "units": units.format(own_units)}
