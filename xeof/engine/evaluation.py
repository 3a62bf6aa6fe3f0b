"""Build an array as large as the field: at once in memory, lazily on dask."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.blocks import thread_ranges
from xeof.engine.chunks import Chunks
from xeof.engine.kernels import Array, Kernel, count_tiles, even_ranges
from xeof.engine.resources import cluster_client, must_spill
from xeof.engine.scratch import through_scratch
from xeof.engine.threads import single_threaded_blas, thread_map
from xeof.engine.transpose import transposed


def evaluate(
    kernel: Kernel,
    series: Array,
    maps: Array,
    fields: Sequence[Any],
    dtype: DTypeLike,
    chunks: Chunks | None,
) -> Any:
    """Apply `kernel(series, maps, *fields)`, which treats each (sample, cell) on its own.

    `series` is (*sample, p), `maps` is (*space, q) and each field is (*sample, *space). The kernel
    sees them flattened to two axes. With `chunks` the result is a dask array that has them.
    """
    if chunks is None:
        return _evaluate(kernel, dtype, thread_map, series, maps, *map(np.asarray, fields))

    import dask.array as da

    split = series.ndim - 1
    axes = tuple(range(len(chunks)))
    operands = [
        da.from_array(series, (*chunks[:split], -1), name=False),
        (*axes[:split], -1),
        da.from_array(maps, (*chunks[split:], -1), name=False),
        (*axes[split:], -2),
    ]
    for field in fields:
        operands += [rechunk(da.asarray(field), chunks), axes]
    return da.blockwise(
        partial(_evaluate, kernel, dtype, map),
        axes,
        *operands,
        concatenate=True,
        meta=np.empty((0,) * len(axes), dtype),
    )


def hold(array: Any) -> Any:
    """Compute a dask array now and keep it, still as a dask array: on disk if it is too large."""
    if isinstance(array, np.ndarray):
        return array
    return through_scratch(array, array.chunks) if must_spill(array) else array.persist()


def rechunk(array: Any, chunks: Chunks) -> Any:
    """A dask array with other chunks. One too large for memory goes through scratch, at once."""
    if array.chunks == chunks:
        return array
    if must_spill(array):
        return through_scratch(array, chunks)
    return transposed(array, chunks) if cluster_client() else array.rechunk(chunks)


def _evaluate(
    kernel: Kernel, dtype: DTypeLike, mapper: Any, series: Array, maps: Array, *fields: Array
) -> Array:
    n_samples, n_cells = math.prod(series.shape[:-1]), math.prod(maps.shape[:-1])
    out = np.empty((n_samples, n_cells), dtype)
    shape = (*series.shape[:-1], *maps.shape[:-1])
    if out.size == 0:
        return out.reshape(shape)
    series, maps = series.reshape(n_samples, -1), maps.reshape(n_cells, -1)
    matrices = [field.reshape(out.shape) for field in fields]

    def write(block: slice) -> None:
        width = block.stop - block.start
        for tile in even_ranges(width, count_tiles(n_samples, width)):
            cells = slice(block.start + tile.start, block.start + tile.stop)
            out[:, cells] = kernel(series, maps[cells], *(m[:, cells] for m in matrices))

    with single_threaded_blas():
        list(mapper(write, thread_ranges(n_samples, n_cells)))
    return out.reshape(shape)
