"""Where each row and column of the (sample x cell) matrix lies in the user's arrays."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from xeof.engine import Array, PerCell, PerSample, PerValue, evaluate
from xeof.engine.kernels import Kernel, marked
from xeof.fields.cf.directions import Direction
from xeof.fields.cf.limits import Possible
from xeof.fields.grid import Ties, sites
from xeof.fields.labels import Labels, Maps, describe
from xeof.fields.samples import Samples

SCATTERED_CELLS = 2**12
"""So many at once stay in cache, however their maps are stored."""


@dataclass(frozen=True, eq=False)
class Part:
    """One variable's share of the columns."""

    name: Hashable
    number: int
    """Its place among the variables."""
    dims: tuple[Hashable, ...]
    space: dict[Hashable, int]
    attrs: dict[Hashable, Any]
    dtype: str
    log: bool
    valid: Array
    """The cells of the flattened space that were ever observed."""
    start: int
    chunks: Mapping[Hashable, Any] | None
    dropped: Mapping[str, int]
    """How many values were read as gaps, by what rejected them."""
    possible: Possible | None = None
    """What estimates are held to. Files of format 1 do not say."""
    direction: Direction | None = None
    """If the variable is one. All else here then describes its unit vectors."""
    ties: Ties = field(default_factory=dict)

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

    @property
    def analysed(self) -> xr.Variable:
        """True at the `valid` cells."""
        flags = self.scatter(np.ones(self.cells.stop, bool), False, bool)
        return xr.Variable(list(self.space), flags)

    def scatter(
        self, columns: Array, fill: Any = np.nan, dtype: Any = None, scale: Array | None = None
    ) -> Array:
        """This variable's rows of a (cell, ...) array, each times any `scale`, as (*space, ...)."""
        own, size = columns[self.cells], math.prod(self.space.values())
        full = np.empty((size, *own.shape[1:]), dtype or self.dtype)
        if len(own) < size:
            full[...] = fill
        for start in range(0, len(own), SCATTERED_CELLS):
            cells = slice(start, start + SCATTERED_CELLS)
            values = own[cells] if scale is None else (own[cells].T * scale[self.cells][cells]).T
            full[cells if len(own) == size else self.valid[cells]] = values
        return full.reshape((*self.space.values(), *own.shape[1:]))

    def map(
        self,
        columns: Array,
        dims: Sequence[str],
        long_name: str,
        units: str | None = "{}",
        scale: Array | None = None,
    ) -> xr.Variable:
        """This variable's rows of a (cell, *dims) array, as (*dims, *space)."""
        values, attrs = self.scatter(columns, scale=scale), self.described(long_name, units)
        return xr.Variable((*self.space, *dims), values, attrs).transpose(*dims, ...)

    def gather(self, maps: xr.DataArray | xr.Variable, copy: bool = True) -> Array:
        """An array along the space dimensions as (valid cell, ...)."""
        values = maps.transpose(*self.space, ...).values
        size = math.prod(self.space.values())
        values = values.reshape(size, *values.shape[len(self.space) :])
        return values[self.valid] if copy or len(self.valid) < size else values

    def field(
        self, kernel: Kernel, samples: Mapping[Hashable, int], dtype: Any = None, **operands: Any
    ) -> xr.Variable:
        """`kernel(**operands)` in the input's dimension order, lazily if that was.

        `samples` are the sizes of the sample dimensions. A `PerValue` operand holds a Variable.
        """
        sizes, chunks = {**samples, **self.space}, None
        if self.chunks is not None:
            from dask.array.core import normalize_chunks

            own = [(self.chunks.get(dim, ()), size) for dim, size in sizes.items()]
            wanted = tuple(along if sum(along) == size else "auto" for along, size in own)
            chunks = normalize_chunks(wanted, tuple(sizes.values()), dtype=self.dtype)
        for name, variable in marked(operands, PerValue).items():
            operands[name] = PerValue(variable.transpose(*sizes).data)
        axes = len(samples), len(self.space)
        values = evaluate(kernel, operands, axes, dtype or self.dtype, chunks)
        return xr.Variable(list(sizes), values).transpose(..., *self.dims, missing_dims="ignore")

    def expand(
        self, dims: Sequence[Hashable], series: Array, maps: Array, undo_log: bool = False
    ) -> xr.Variable:
        """The sum over terms of (*dims, term) series times (*space, term) maps."""
        return self.field(
            _product,
            dict(zip(dims, series.shape, strict=False)),
            series=PerSample(series),
            maps=PerCell(maps),
            undo_log=undo_log and self.log,
        )

    def described(self, long_name: str, units: str | None = "{}") -> dict[str, Any]:
        """Attributes, in which "{}" stands for the variable's title and for its units."""
        return describe(long_name.format(self.title), units, self.units)


@dataclass(frozen=True, eq=False)
class Layout(Labels):
    """The rows, and the variables side by side in the columns."""

    samples: Samples
    parts: tuple[Part, ...]
    weights: Maps
    """Each cell's area, and NaN at those that were never observed."""

    @property
    def taken(self) -> set[Hashable]:
        """The names of the data's coordinates and dimensions."""
        return {*self.coords.variables, *(dim for part in self.parts for dim in part.dims)}

    @property
    def name_ranks(self) -> Array:
        """Each variable's place in the order of names, which storage cannot change."""
        return np.argsort(np.argsort(list(map(str, self.names))))

    @cached_property
    def grids(self) -> list[xr.DataArray]:
        """Each variable's weights, with the labels of its space."""
        return [self.array(weight, "weight", fresh=True) for weight in self.weights]

    @cached_property
    def sites(self) -> list[Array]:
        """For each variable, the rank of each of its cells in the order of sorted labels."""
        return [sites(self.grids[p.number], list(p.space), p.ties)[p.valid] for p in self.parts]

    def sorted_cells(self) -> Array:
        """A distinct number for each cell, which does not depend on how the field is stored."""
        return np.concatenate(self.sites) * len(self.parts) + self.per_cell(self.name_ranks)

    @property
    def dtype(self) -> np.dtype:
        return np.result_type(*(part.dtype for part in self.parts))

    def per_cell(self, values: Sequence[Any] | Array) -> Array:
        """One value for each variable, repeated over its cells."""
        return np.repeat(values, [len(part.valid) for part in self.parts], axis=0)

    def maps(
        self,
        columns: Array,
        dims: Sequence[str],
        long_name: str,
        units: str | None = "{}",
        scale: Array | None = None,
    ) -> Maps:
        """A (cell, *dims) array as one (*dims, *space) variable for each part."""
        return tuple(part.map(columns, dims, long_name, units, scale) for part in self.parts)

    def series(self, rows: Array, dims: Sequence[str], attrs: dict[str, Any]) -> xr.Variable:
        """A (row, *dims) array along the user's sample dimensions."""
        values = self.samples.unsort(rows).astype(self.dtype)
        return xr.Variable((*self.samples.dims, *dims), values, attrs)

    def columns(self, maps: Maps, dtype: Any = np.float64, copy: bool = True) -> Array:
        """The inverse of `maps`. Unless it is a `copy`, it must not be modified."""
        own = [part.gather(maps[part.number], copy=False) for part in self.parts]
        if len(own) == 1:
            return own[0].astype(dtype, order="C", copy=copy)
        return np.ascontiguousarray(np.concatenate(own, dtype=dtype))

    def flags(self, marks: Array, cells: Array, long_name: str) -> Maps:
        """Fields that hold (row, cell) `marks` at those `cells`, and are False elsewhere."""
        column = np.full(self.parts[-1].cells.stop, -1)
        column[cells] = np.arange(len(cells))
        fields, by_sample = [], PerSample(self.samples.unsort(marks))
        for part in self.parts:
            own = PerCell(part.scatter(column, -1, np.int32))
            fields.append(part.field(_flags, self.samples.sizes, bool, marks=by_sample, column=own))
            fields[-1].attrs = {"long_name": long_name}
        return tuple(fields)

    def units(self, scale: Array) -> str | None:
        """Those of all variables together, once their cells are divided by `scale`."""
        own = {part.units for part in self.parts}
        return "1" if (scale != 1).any() else own.pop() if len(own) == 1 else None


def _product(series: Array, maps: Array, undo_log: bool) -> Array:
    product = series @ maps.T
    return np.exp(product) if undo_log else product


def _flags(marks: Array, column: Array) -> Array:
    flags = np.zeros((len(marks), len(column)), dtype=bool)
    known = np.flatnonzero(column >= 0)
    flags[:, known] = marks[:, column[known]]
    return flags
