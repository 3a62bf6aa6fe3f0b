"""A (sample x cell) matrix held as blocks of cells, in memory, on disk or on a cluster."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

import xeof.engine.cluster as cluster
from xeof.engine.chunks import Chunks, Region, edges_of, is_lazy, regions_of, slab_chunks
from xeof.engine.kernels import (
    FEWEST_VALUES,
    Array,
    Kernel,
    Partial,
    PerCell,
    Program,
    Slot,
    combine,
    count_slices,
    even_ranges,
    marked,
    run_program,
)
from xeof.engine.resources import cluster_client, fits, local_threads, place_for
from xeof.engine.scratch import Mosaic, spill
from xeof.engine.threads import single_threaded_blas, thread_map
from xeof.engine.transpose import gather

THREAD_BLOCK_VALUES = 2**22
THREAD_BLOCKS = 16
SCRATCH_BLOCK_VALUES = 2**23


class Spilled(NamedTuple):
    """A block in a scratch file: in one of its own, or as a slab of the field's."""

    mosaic: Mosaic
    region: Region
    shape: tuple[int, ...]

    @classmethod
    def of(cls, block: Array) -> Spilled:
        mosaic = Mosaic([[size] for size in block.shape], block.dtype)
        mosaic[mosaic.whole] = block
        return cls(mosaic, mosaic.whole, block.shape)

    def read(self) -> Array:
        return self.mosaic[self.region].reshape(self.shape)


@dataclass(frozen=True)
class Blocks:
    """A matrix split into ranges of cells, each with all of its samples.

    A kernel is a pure function `kernel(block, **operands)` of a (sample x cell) array, which it
    must not modify. The split never depends on chunks, and changes results only by rounding.
    """

    parts: tuple[Any, ...]
    widths: tuple[int, ...]
    n_samples: int
    threads: int | None = None
    """For data that came from dask, which then sets the thread count in place of BLAS."""
    client: Any = None
    """That of the cluster which holds the parts, if one does."""
    steps: Program = ()
    sent: cluster.Sent = dataclasses.field(default_factory=dict, repr=False, compare=False)
    """The maps of its steps that the cluster has, which all its views share."""
    last_taken: dict[bytes, Array] = dataclasses.field(
        default_factory=dict, repr=False, compare=False
    )
    """By which they are, the columns that any view last fetched from a disk or a cluster."""

    @property
    def n_cells(self) -> int:
        return sum(self.widths)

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
        may have fewer cells, and a `Partial`. Blocks stay on the cluster if there is one, else in
        memory if they fit, else in scratch storage.
        """
        n_samples = math.prod(fields[0].shape[:n_sample_axes])
        read, lazy = partial(_load, kernel, n_samples), is_lazy(fields[0])
        place = place_for(sum(field.nbytes for field in fields)) if lazy else "memory"
        task_bytes = SCRATCH_BLOCK_VALUES * fields[0].itemsize * (place == "scratch")
        threads = local_threads(task_bytes) if lazy else None
        client = cluster_client() if place == "cluster" else None
        if place == "memory":
            parts, reports = _load_in_memory(read, list(map(gather, fields)), n_samples, threads)
        elif place == "cluster":
            parts, reports = cluster.load(client, read, fields, n_sample_axes)
        else:
            parts, reports = _load_to_scratch(read, fields, n_sample_axes, threads)
        kept = [(part, width) for part, (width, _) in zip(parts, reports, strict=True) if width]
        parts, widths = tuple(part for part, _ in kept), tuple(width for _, width in kept)
        return cls(parts, widths, n_samples, threads, client), combine(own for _, own in reports)

    @classmethod
    def join(cls, several: Sequence[Blocks]) -> Blocks:
        """Put freshly loaded matrices side by side."""
        parts = tuple(part for blocks in several for part in blocks.parts)
        widths = tuple(width for blocks in several for width in blocks.widths)
        threads = min((blocks.threads for blocks in several if blocks.threads), default=None)
        client = next((blocks.client for blocks in several if blocks.client), None)
        if client:
            parts = cluster.placed(client, parts)
        return cls(parts, widths, several[0].n_samples, threads, client)

    def then(self, kernel: Kernel, /, **operands: Any) -> Blocks:
        """A view whose blocks pass through `kernel` whenever they are read. Nothing is stored.

        The operands must not be modified afterwards, since a cluster is sent them only once.
        """
        return replace(self, steps=(*self.steps, (kernel, operands)))

    def map(self, kernel: Kernel, /, **operands: Any) -> Partial:
        """Run a kernel on every block, in one round trip, and reduce in a fixed order."""
        per_cell: list[Any] = []

        def bind(operand: Any) -> Any:
            if not isinstance(operand, PerCell):
                return operand
            per_cell.append(operand.values)
            return Slot(len(per_cell) - 1)

        steps = self.then(kernel, **operands).steps
        program = [(step, {k: bind(v) for k, v in given.items()}) for step, given in steps]
        ranges = [slice(*ends) for ends in pairwise(accumulate(self.widths, initial=0))]
        if self.client:
            lasting = sum(len(marked(given, PerCell)) for _, given in self.steps)
            job = cluster.Pass(self.client, program, self.parts, ranges, per_cell)
            return cluster.run(job, self.sent, lasting)

        def run(job: tuple[Any, slice]) -> Partial:
            part, cells = job
            own = [values[cells] for values in per_cell]
            return run_program(part.read() if isinstance(part, Spilled) else part, program, own)

        jobs = list(zip(self.parts, ranges, strict=True))
        return combine(thread_map(run, jobs, self.threads))

    def take(self, cells: Array) -> Array:
        """Bring the columns `cells`, which are distinct, into memory, in the order given.

        Any steps run here, on those alone.
        """
        values = self._stored(cells)
        if not self.steps:
            return values
        taken = Blocks.split(values)
        for kernel, operands in self.steps:
            own = {k: PerCell(v[cells]) for k, v in marked(operands, PerCell).items()}
            taken = taken.then(kernel, **{**operands, **own})
        return np.ascontiguousarray(taken.map(_columns).cells[0].T)

    def _stored(self, cells: Array) -> Array:
        chosen = np.zeros(self.n_cells, dtype=bool)
        chosen[cells] = True
        if (rows := self.last_taken.get(key := np.sort(cells).tobytes())) is None:
            (rows,) = replace(self, steps=()).map(_take, chosen=PerCell(chosen)).cells
            self.last_taken.clear()
            self.last_taken.update({} if self.in_memory else {key: rows})
        order = np.searchsorted(np.flatnonzero(chosen), cells)
        values = np.empty((rows.shape[1], len(cells)), rows.dtype)

        def turn(some: slice) -> None:
            values[:, some] = rows[order[some]].T

        pieces = even_ranges(len(cells), 1 + values.size // FEWEST_VALUES)
        list(thread_map(turn, pieces, self.threads))
        return values

    @property
    def in_memory(self) -> bool:
        return all(isinstance(part, np.ndarray) for part in self.parts)

    def has_room(self, dtype: np.dtype) -> bool:
        """Whether the blocks are in memory, and a copy of that type may lie beside them."""
        return self.in_memory and fits(self.n_samples * self.n_cells * dtype.itemsize)

    def whole(self, dtype: np.dtype) -> Array:
        """A copy of the matrix in memory."""
        if not self.in_memory:
            return self.map(_columns).cells[0].T.astype(dtype, copy=False)
        matrix = np.empty((self.n_samples, self.n_cells), dtype)
        self.map(_copy, target=PerCell(matrix.T))
        return matrix


def thread_ranges(n_samples: int, n_cells: int) -> list[slice]:
    """The ranges of cells that the thread pool works on."""
    slices = count_slices(n_samples, n_cells)
    wanted = max(THREAD_BLOCKS, n_samples * n_cells // THREAD_BLOCK_VALUES)
    # An even count keeps pairs of cores busy to the end.
    return even_ranges(n_cells, min(wanted, slices + slices % 2) if slices > 1 else 1)


def scratch_slabs(shape: tuple[int, ...], n_sample_axes: int) -> Chunks:
    """The parts of a field that become blocks in scratch."""
    return slab_chunks(shape, n_sample_axes, SCRATCH_BLOCK_VALUES)


def _take(block: Array, chosen: Array) -> Partial:
    return Partial(cells=(block[:, np.flatnonzero(chosen)].T,))


def _columns(block: Array) -> Partial:
    return Partial(cells=(block.T,))


def _copy(block: Array, target: Array) -> Partial:
    target.T[...] = block
    return Partial()


def _load(kernel: Kernel, n_samples: int, *fields: Array) -> tuple[Array, tuple[int, Partial]]:
    with single_threaded_blas():
        block, report = kernel(*(field.reshape(n_samples, -1) for field in fields))
    return block, (block.shape[1], report)


def _load_in_memory(
    read: Kernel, fields: Sequence[Any], n_samples: int, threads: int | None
) -> tuple[Any, ...]:
    matrices = [np.asarray(field).reshape(n_samples, -1) for field in fields]
    ranges = thread_ranges(*matrices[0].shape)
    loaded = thread_map(lambda cells: read(*(m[:, cells] for m in matrices)), ranges, threads)
    return tuple(zip(*loaded, strict=True))


def _load_to_scratch(
    read: Kernel, fields: Sequence[Any], n_sample_axes: int, threads: int | None
) -> tuple[Any, ...]:
    """Transpose the fields through scratch, and keep there what `read` makes of each slab."""
    import dask.array as da

    chunks = scratch_slabs(fields[0].shape, n_sample_axes)
    slabs = [spill(da.asarray(field), edges_of(chunks)) for field in fields]

    def keep(region: Region) -> tuple[Spilled, Any]:
        values = [own[region] for own in slabs]
        block, report = read(*values)
        is_whole = block.flags.c_contiguous and block.size == values[0].size
        if is_whole and np.may_share_memory(block, values[0]):
            return Spilled(slabs[0], region, block.shape), report
        return Spilled.of(block), report

    return tuple(zip(*thread_map(keep, list(regions_of(chunks)), threads), strict=True))
