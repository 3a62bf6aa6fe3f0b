"""Build an array as large as the field: at once in memory, lazily on dask."""

import math
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.blocks import thread_ranges
from xeof.engine.carrying import carried
from xeof.engine.chunks import Chunks, Region
from xeof.engine.kernels import (
    FEWEST_VALUES,
    Array,
    Kernel,
    Operands,
    PerCell,
    PerSample,
    PerValue,
    count_slices,
    even_ranges,
)
from xeof.engine.resources import place_for
from xeof.engine.scratch import through_scratch
from xeof.engine.threads import single_threaded_blas, thread_map
from xeof.engine.transpose import recut, transposed

MARKS = (PerSample, PerCell, PerValue)


def evaluate(
    kernel: Kernel,
    operands: Operands,
    axes: tuple[int, int],
    dtype: DTypeLike,
    chunks: Chunks | None,
) -> Any:
    """`kernel(**operands)` as a (*sample, *space) array, with `axes` of each of those two kinds.

    The kernel treats each cell on its own, and sees each kind flattened to one axis. With `chunks`
    the result is a dask array that has them.
    """
    own = {name: operand for name, operand in operands.items() if type(operand) in MARKS}
    kernel = partial(kernel, **{name: operands[name] for name in operands.keys() - own})
    marks = {name: type(operand) for name, operand in own.items()}
    if chunks is None:
        arrays = (np.asarray(operand.values) for operand in own.values())
        return _evaluate(kernel, marks, axes, dtype, thread_map, *arrays)
    return _on_dask(partial(_evaluate, kernel, marks, axes, dtype, map), own, axes, dtype, chunks)


def _on_dask(
    work: Kernel, operands: Operands, axes: tuple[int, int], dtype: DTypeLike, chunks: Chunks
) -> Any:
    """One task for each chunk, which dask can fuse with what follows. All share the series."""
    import dask.array as da
    from dask.blockwise import blockwise
    from dask.highlevelgraph import HighLevelGraph
    from dask.layers import ArraySliceDep

    every, arrays = _axes_of(PerValue, axes), []
    pairs: list[Any] = [ArraySliceDep(chunks[: axes[0]]), _axes_of(PerSample, axes)]
    for operand in operands.values():
        values, along = operand.values, _axes_of(type(operand), axes)
        if type(operand) is PerValue:
            array = rechunk(da.asarray(values), chunks)
        elif type(operand) is PerCell:
            array = carried(np.asarray(values), chunks[axes[0] :])
        else:
            # A series is copied, since it may be the user's own.
            array = carried(np.array(values), tuple((sum(own),) for own in chunks[: axes[0]]))
        pairs += [array.name, along]
        arrays.append(array)
    name = "xeof-values-" + uuid.uuid4().hex
    numblocks = {array.name: array.numblocks for array in arrays}
    work = partial(_at_samples, work, [type(own) is PerSample for own in operands.values()])
    layer = blockwise(work, name, every, *pairs, numblocks=numblocks, concatenate=True)
    graph = HighLevelGraph.from_collections(name, layer, arrays)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def _at_samples(work: Kernel, is_series: Sequence[bool], samples: Region, *arrays: Array) -> Any:
    return work(*(a[samples] if cut else a for a, cut in zip(arrays, is_series, strict=True)))


def rechunk(array: Any, chunks: Chunks) -> Any:
    """A dask array with other chunks. One too large for memory goes through scratch, at once."""
    if array.chunks == chunks:
        return array
    place = place_for(array.nbytes)
    if place == "scratch":
        return through_scratch(array, chunks)
    return (transposed if place == "cluster" else recut)(array, chunks)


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
    named, sizes = dict(zip(marks, arrays, strict=True)), dict[int, int]()
    for name, array in named.items():
        sizes.update(zip(_axes_of(marks[name], axes), array.shape, strict=False))
    shape = [sizes[axis] for axis in range(sum(axes))]
    n_samples, n_cells = math.prod(shape[: axes[0]]), math.prod(shape[axes[0] :])
    out = np.empty((n_samples, n_cells), dtype)
    if out.size == 0:
        return out.reshape(shape)
    leading = {PerSample: (n_samples,), PerCell: (n_cells,), PerValue: out.shape}
    for name, array in named.items():
        trailing = array.shape[len(_axes_of(marks[name], axes)) :]
        named[name] = array.reshape(*leading[marks[name]], *trailing)

    def write(block: slice) -> None:
        width = block.stop - block.start
        # These kernels need no more for a cell than its values, so one image takes wide slices.
        most = -(-n_samples * width // FEWEST_VALUES)
        for piece in even_ranges(width, min(most, count_slices(n_samples, width))):
            cells = slice(block.start + piece.start, block.start + piece.stop)
            cut: Any = {PerSample: ..., PerCell: cells, PerValue: np.s_[:, cells]}
            out[:, cells] = kernel(**{name: a[cut[marks[name]]] for name, a in named.items()})

    with single_threaded_blas():
        blocks = [slice(0, n_cells)] if mapper is map else thread_ranges(n_samples, n_cells)
        list(mapper(write, blocks))
    return out.reshape(shape)
