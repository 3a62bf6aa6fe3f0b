"""What a kernel takes and returns, and how one block runs it, slice by slice."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from xeof.engine.threads import single_threaded_blas

Array = np.ndarray[Any, Any]
Kernel = Callable[..., Any]
Operands = Mapping[str, Any]
"""A kernel's keyword arguments. Those with no mark reach it whole."""

SLICE_VALUES = 2**19
SLICE_CELLS = (512, 4096)
FEWEST_VALUES, MOST_CELLS = 2**17, 8192
"""These widen the slices of short records."""
LARGEST_SLICE = 2**21
"""In values. It narrows the slices of long records, whose temporary arrays would fill memory."""


class PerCell(NamedTuple):
    """Marks an operand whose leading axes run over cells: a kernel gets only its own."""

    values: Any


class PerSample(NamedTuple):
    """Marks an operand whose leading axes run over samples."""

    values: Any


class PerValue(NamedTuple):
    """Marks an operand that is as large as the field. It alone may be a dask array."""

    values: Any


class Partial(NamedTuple):
    """A kernel's results: `sums` are added in float64, `cells` are joined along axis 0."""

    sums: tuple[Any, ...] = ()
    cells: tuple[Array, ...] = ()


class Slot(NamedTuple):
    """Stands for a `PerCell` operand in a program, which all blocks can then share."""

    position: int


Program = Sequence[tuple[Kernel, Operands]]


def marked(operands: Operands, mark: Any) -> dict[str, Any]:
    """The values of the operands that carry a mark."""
    return {name: operand.values for name, operand in operands.items() if isinstance(operand, mark)}


def even_ranges(size: int, count: int) -> list[slice]:
    """Split `range(size)` into `count` ranges of nearly equal length."""
    edges = [size * index // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def count_slices(n_samples: int, n_cells: int) -> int:
    """Slices stay in cache, but are wide enough that NumPy's calls cost little per cell."""
    width = min(max(SLICE_VALUES // n_samples, SLICE_CELLS[0]), SLICE_CELLS[1])
    width = max(width, min(FEWEST_VALUES // n_samples, MOST_CELLS))
    width = min(width, max(1, LARGEST_SLICE // n_samples))
    return max(1, -(-n_cells // width))


def combine(partials: Iterable[Partial]) -> Partial:
    """Reduce partial results in the order given."""
    sums: list[Any] = []
    cells: list[tuple[Array, ...]] = []
    for partial in partials:
        if cells:
            for index, term in enumerate(partial.sums):
                sums[index] += term
        else:
            sums = [np.array(term, dtype=np.float64) for term in partial.sums]
        cells.append(partial.cells)
    return Partial(tuple(sums), tuple(np.concatenate(parts) for parts in zip(*cells, strict=True)))


def run_program(block: Array, program: Program, per_cell: Sequence[Any]) -> Partial:
    """Pass each slice of a block through the kernels in turn. The last returns a `Partial`."""

    def run_slice(cells: slice) -> Partial:
        value: Any = block[:, cells]
        for kernel, operands in program:
            own = {k: per_cell[v.position][cells] for k, v in operands.items() if type(v) is Slot}
            value = kernel(value, **{**operands, **own})
        return value

    with single_threaded_blas():
        return combine(map(run_slice, even_ranges(block.shape[1], count_slices(*block.shape))))
