"""Blocks on the workers of a dask.distributed cluster."""

import uuid
from collections.abc import Callable, Sequence
from typing import Any

from xeof.blocks.chunks import Chunks, slab_chunks
from xeof.blocks.kernels import Array, Partial, Program, combine, run_program

BLOCK_VALUES = (2**22, 2**25)
BLOCKS_PER_THREAD = 4
FEWEST_BLOCKS = 4
MOST_PIECES = 20_000
FAN_IN = 8


def load(
    client: Any, read: Callable[..., Any], fields: Sequence[Any], n_sample_axes: int
) -> tuple[Any, Any]:
    """Keep the first of what `read(*slabs)` returns on the workers, and fetch the second."""
    import dask
    import dask.array as da

    threads = max(2, sum(client.nthreads().values()))
    size, (least, most) = fields[0].size, BLOCK_VALUES
    values = min(max(least, size // (BLOCKS_PER_THREAD * threads)), most, size // FEWEST_BLOCKS)
    chunks = slab_chunks(fields[0].shape, n_sample_axes, values)
    slabs = [transposed(da.asarray(field), chunks).to_delayed().ravel() for field in fields]
    task = dask.delayed(read, nout=2, name="load-" + uuid.uuid4().hex)
    loaded = [tuple(task(*slab)) for slab in zip(*slabs, strict=True)]
    # Persisted, never scattered: the scheduler can rebuild what a lost worker held.
    held = dask.persist(*(item for pair in loaded for item in pair))
    return held[0::2], dask.compute(*held[1::2])


def transposed(array: Any, chunks: Chunks) -> Any:
    return array.rechunk(chunks)


class _Opaque:
    """Hides a value from dask, which would otherwise search it for tasks and rebuild it."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _run_opaque(block: Array, program: _Opaque, per_cell: _Opaque) -> Partial:
    return run_program(block, program.value, per_cell.value)


def run(program: Program, jobs: Sequence[tuple[Any, Any]]) -> Partial:
    from dask import delayed

    shared = delayed(_Opaque(program))
    results = [delayed(_run_opaque)(part, shared, _Opaque(per_cell)) for part, per_cell in jobs]
    while len(results) > 1:
        groups = (results[start : start + FAN_IN] for start in range(0, len(results), FAN_IN))
        results = [delayed(combine)(group) for group in groups]
    return results[0].compute()
