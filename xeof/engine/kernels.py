"""What a kernel takes and returns, and how one block runs it, tile by tile."""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xeof.engine.threads import single_threaded_blas

Array = NDArray[Any]
Kernel = Callable[..., Any]

TILE_VALUES = 2**19
TILE_CELLS = (512, 4096)


class PerCell(NamedTuple):
    """Marks an argument whose first axis runs over cells: a kernel gets only its own rows."""

    values: Any


class Partial(NamedTuple):
    """A kernel's results: `sums` are added in float64, `cells` are joined along axis 0."""

    sums: tuple[Any, ...] = ()
    cells: tuple[Array, ...] = ()


class Slot(NamedTuple):
    """Stands for a `PerCell` argument in a program, which all blocks can then share."""

    position: int


Program = Sequence[tuple[Kernel, tuple[Any, ...]]]


def even_ranges(size: int, count: int) -> list[slice]:
    """Split `range(size)` into `count` ranges of nearly equal length."""
    edges = [size * index // count for index in range(count + 1)]
    return [slice(start, stop) for start, stop in pairwise(edges)]


def count_tiles(n_samples: int, n_cells: int) -> int:
    """Tiles stay in cache, but are wide enough that NumPy's calls cost little per cell."""
    width = int(np.clip(TILE_VALUES // n_samples, *TILE_CELLS))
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
    """Pass each tile of a block through the kernels in turn. The last returns a `Partial`."""

    def run_tile(cells: slice) -> Partial:
        value: Any = block[:, cells]
        for kernel, arguments in program:
            bound = (per_cell[a.position][cells] if isinstance(a, Slot) else a for a in arguments)
            value = kernel(value, *bound)
        return value

    with single_threaded_blas():
        return combine(map(run_tile, even_ranges(block.shape[1], count_tiles(*block.shape))))
