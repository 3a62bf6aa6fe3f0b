"""A (sample x cell) matrix held as blocks of cells, on a thread pool or on dask."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from xeof.blocks.kernels import (
    Array,
    Kernel,
    Partial,
    PerCell,
    Slot,
    combine,
    count_tiles,
    even_ranges,
    run_program,
)
from xeof.blocks.threads import thread_map

THREAD_BLOCK_VALUES = 2**22
THREAD_BLOCKS = 16
DASK_BLOCK_VALUES = 2**23
DASK_BLOCKS = 4
FAN_IN = 8


@dataclass(frozen=True)
class Blocks:
    """A matrix split into ranges of cells, each with all of its samples.

    A kernel is a pure function `kernel(tile, *arguments)` of a (sample x cell) array, which it
    must not modify. The split depends on the shape alone, never on chunks or threads.
    """

    parts: tuple[Any, ...]
    widths: tuple[int, ...]
    n_samples: int
    stages: tuple[tuple[Kernel, tuple[Any, ...]], ...] = ()

    @property
    def n_cells(self) -> int:
        return sum(self.widths)

    @property
    def on_dask(self) -> bool:
        return not all(isinstance(part, np.ndarray) for part in self.parts)

    @classmethod
    def split(cls, matrix: Array) -> Blocks:
        """View a matrix in memory as blocks."""
        parts = tuple(matrix[:, cells] for cells in thread_ranges(*matrix.shape))
        return cls(parts, tuple(part.shape[1] for part in parts), len(matrix))

    @classmethod
    def load(
        cls, kernel: Kernel, fields: Sequence[Any], n_sample_axes: int
    ) -> tuple[Blocks, Partial]:
        """Read NumPy or dask arrays of one shape, (*sample, *space), exactly once.

        `kernel(*matrices)` gets the same cells of each field. It returns the block to keep, which
        may have fewer cells, and a `Partial`.
        """
        n_samples = math.prod(fields[0].shape[:n_sample_axes])
        if isinstance(fields[0], np.ndarray):
            matrices = [np.asarray(field).reshape(n_samples, -1) for field in fields]
            loaded = thread_map(
                lambda cells: _load(kernel, n_samples, *(m[:, cells] for m in matrices)),
                thread_ranges(*matrices[0].shape),
            )
            parts, reports = zip(*loaded, strict=True)
        else:
            parts, reports = _load_on_dask(kernel, fields, n_sample_axes)
        kept = [(part, width) for part, (width, _) in zip(parts, reports, strict=True) if width]
        blocks = cls(tuple(part for part, _ in kept), tuple(width for _, width in kept), n_samples)
        return blocks, combine(partial for _, partial in reports)

    @classmethod
    def join(cls, several: Sequence[Blocks]) -> Blocks:
        """Put freshly loaded matrices side by side."""
        parts = tuple(part for blocks in several for part in blocks.parts)
        widths = tuple(width for blocks in several for width in blocks.widths)
        return cls(parts, widths, several[0].n_samples)

    def then(self, kernel: Kernel, *arguments: Any) -> Blocks:
        """A view whose tiles pass through `kernel` whenever they are read. Nothing is stored."""
        return replace(self, stages=(*self.stages, (kernel, arguments)))

    def map(self, kernel: Kernel, *arguments: Any) -> Partial:
        """Run a kernel on every tile, in one round trip, and reduce in a fixed order."""
        per_cell: list[Any] = []

        def bind(argument: Any) -> Any:
            if not isinstance(argument, PerCell):
                return argument
            per_cell.append(argument.values)
            return Slot(len(per_cell) - 1)

        stages = (*self.stages, (kernel, arguments))
        program = [(stage, tuple(map(bind, given))) for stage, given in stages]
        edges = pairwise(accumulate(self.widths, initial=0))
        jobs = [
            (part, [values[start:stop] for values in per_cell])
            for part, (start, stop) in zip(self.parts, edges, strict=True)
        ]
        if self.on_dask:
            return _map_on_dask(program, jobs)
        return combine(thread_map(lambda job: run_program(job[0], program, job[1]), jobs))

    def take(self, cells: Array) -> Array:
        """Bring the columns `cells`, which are distinct, into memory, in the order given."""
        chosen = np.zeros(self.n_cells, dtype=bool)
        chosen[cells] = True
        (rows,) = self.map(_take, PerCell(chosen)).cells
        return np.ascontiguousarray(rows[np.cumsum(chosen)[cells] - 1].T)


def thread_ranges(n_samples: int, n_cells: int) -> list[slice]:
    """The ranges of cells that the thread pool works on."""
    tiles = count_tiles(n_samples, n_cells)
    wanted = max(THREAD_BLOCKS, n_samples * n_cells // THREAD_BLOCK_VALUES)
    # An even count keeps pairs of cores busy to the end.
    return even_ranges(n_cells, min(wanted, tiles + tiles % 2) if tiles > 1 else 1)


def _take(tile: Array, chosen: Array) -> Partial:
    return Partial(cells=(tile[:, chosen].T,))


def _load(kernel: Kernel, n_samples: int, *fields: Array) -> tuple[Array, tuple[int, Partial]]:
    block, partial = kernel(*(field.reshape(n_samples, -1) for field in fields))
    return block, (block.shape[1], partial)


def _slab_chunks(shape: tuple[int, ...], n_sample_axes: int) -> tuple[tuple[int, ...], ...]:
    """Chunks that span all samples and are contiguous ranges of the flattened cells."""
    n_samples, n_cells = math.prod(shape[:n_sample_axes]), math.prod(shape[n_sample_axes:])
    width = max(1, min(DASK_BLOCK_VALUES // n_samples, -(-n_cells // DASK_BLOCKS)))
    chunks: list[tuple[int, ...]] = [(size,) for size in shape]
    for axis in range(n_sample_axes, len(shape)):
        rows = max(1, width // math.prod(shape[axis + 1 :]))
        ranges = even_ranges(shape[axis], -(-shape[axis] // rows))
        chunks[axis] = tuple(part.stop - part.start for part in ranges)
    return tuple(chunks)


def _load_on_dask(kernel: Kernel, fields: Sequence[Any], n_sample_axes: int) -> tuple[Any, Any]:
    import dask
    import dask.array

    shape = fields[0].shape
    chunks = _slab_chunks(shape, n_sample_axes)
    slabs = [dask.array.asarray(field).rechunk(chunks).to_delayed().ravel() for field in fields]
    load = dask.delayed(_load, nout=2)
    n_samples = math.prod(shape[:n_sample_axes])
    loaded = [tuple(load(kernel, n_samples, *slab)) for slab in zip(*slabs, strict=True)]
    # Persisted, never scattered: the scheduler can rebuild what a lost worker held.
    held = dask.persist(*(item for pair in loaded for item in pair))
    return held[0::2], dask.compute(*held[1::2])


class _Opaque:
    """Hides a value from dask, which would otherwise search it for tasks and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_opaque(block: Array, program: _Opaque, per_cell: _Opaque) -> Partial:
    return run_program(block, program.value, per_cell.value)


def _map_on_dask(program: Any, jobs: Sequence[tuple[Any, Any]]) -> Partial:
    from dask import delayed

    shared = delayed(_Opaque(program))
    results = [delayed(_run_opaque)(part, shared, _Opaque(per_cell)) for part, per_cell in jobs]
    while len(results) > 1:
        groups = (results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN))
        results = [delayed(combine)(group) for group in groups]
    return results[0].compute()
