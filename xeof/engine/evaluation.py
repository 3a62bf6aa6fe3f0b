"""Build an array as large as the field: at once in memory or on a GPU, lazily on dask."""

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.blocks import thread_ranges
from xeof.engine.chunks import Chunks
from xeof.engine.device import cupy, is_portable, to_device, to_host
from xeof.engine.kernels import (
    Array,
    Kernel,
    Operands,
    PerCell,
    PerSample,
    PerValue,
    slices_of,
)
from xeof.engine.resources import place_for
from xeof.engine.scratch import through_scratch
from xeof.engine.threads import single_threaded_blas, thread_map
from xeof.engine.transpose import transposed

MARKS = (PerSample, PerCell, PerValue)


def evaluate(
    kernel: Kernel,
    operands: Operands,
    axes: tuple[int, int],
    dtype: DTypeLike,
    chunks: Chunks | None,
    device: bool = False,
) -> Any:
    """`kernel(**operands)` as a (*sample, *space) array, with `axes` of each of those two kinds.

    The kernel treats each cell on its own, and sees each kind flattened to one axis. With `chunks`
    the result is a dask array that has them, and with `device` it is on the GPU.
    """
    own = {name: operand for name, operand in operands.items() if type(operand) in MARKS}
    there = device and is_portable(kernel)
    kernel = partial(kernel, **{name: operands[name] for name in operands.keys() - own})
    marks = {name: type(operand) for name, operand in own.items()}
    if there:
        arrays = (to_device(operand.values) for operand in own.values())
        return _evaluate(kernel, marks, axes, dtype, None, *arrays)
    if chunks is None:
        arrays = (np.asarray(to_host(operand.values)) for operand in own.values())
        values = _evaluate(kernel, marks, axes, dtype, thread_map, *arrays)
        return to_device(values) if device else values

    import dask.array as da

    pairs: list[Any] = []
    for name, (values,) in own.items():
        along = _axes_of(marks[name], axes)
        sizes, more = tuple(chunks[axis] for axis in along), range(values.ndim - len(along))
        if marks[name] is PerValue:
            pairs += [rechunk(da.asarray(values), sizes), along]
        else:
            array = da.from_array(values, (*sizes, *(-1 for _ in more)), name=False)
            pairs += [array, (*along, *(-1 - len(pairs) - axis for axis in more))]
    return da.blockwise(
        partial(_evaluate, kernel, marks, axes, dtype, map),
        _axes_of(PerValue, axes),
        *pairs,
        concatenate=True,
        meta=np.empty((0,) * len(chunks), dtype),
    )


def rechunk(array: Any, chunks: Chunks) -> Any:
    """A dask array with other chunks. One too large for memory goes through scratch, at once."""
    if array.chunks == chunks:
        return array
    place = place_for(array.nbytes)
    if place == "scratch":
        return through_scratch(array, chunks)
    return transposed(array, chunks) if place == "cluster" else array.rechunk(chunks)


def _axes_of(mark: Any, axes: tuple[int, int]) -> tuple[int, ...]:
    every = tuple(range(sum(axes)))
    return {PerSample: every[: axes[0]], PerCell: every[axes[0] :], PerValue: every}[mark]


def _evaluate(
    kernel: Kernel,
    marks: dict[str, Any],
    axes: tuple[int, int],
    dtype: DTypeLike,
    mapper: Any,
    *arrays: Array,
) -> Array:
    """`mapper` runs the blocks of cells. With none they run on the GPU."""
    named, sizes = dict(zip(marks, arrays, strict=True)), dict[int, int]()
    for name, array in named.items():
        sizes.update(zip(_axes_of(marks[name], axes), array.shape, strict=False))
    shape = [sizes[axis] for axis in range(sum(axes))]
    n_samples, n_cells = math.prod(shape[: axes[0]]), math.prod(shape[axes[0] :])
    out = (np if mapper else cupy()).empty((n_samples, n_cells), dtype)
    if out.size == 0:
        return out.reshape(shape)
    leading = {PerSample: (n_samples,), PerCell: (n_cells,), PerValue: out.shape}
    for name, array in named.items():
        trailing = array.shape[len(_axes_of(marks[name], axes)) :]
        named[name] = array.reshape(*leading[marks[name]], *trailing)

    def write(block: slice) -> None:
        for piece in slices_of(out[:, block]):
            cells = slice(block.start + piece.start, block.start + piece.stop)
            cut: Any = {PerSample: ..., PerCell: cells, PerValue: np.s_[:, cells]}
            out[:, cells] = kernel(**{name: a[cut[marks[name]]] for name, a in named.items()})

    with single_threaded_blas():
        if mapper:
            list(mapper(write, thread_ranges(n_samples, n_cells)))
        else:
            write(slice(0, n_cells))
    return out.reshape(shape)
