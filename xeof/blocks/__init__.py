"""Run kernels over blocks of cells. Only this package knows about threads and dask."""

from xeof.blocks.chunks import streaming_chunks
from xeof.blocks.executor import Blocks
from xeof.blocks.fields import evaluate, hold, rechunk
from xeof.blocks.kernels import Array, Partial, PerCell
from xeof.blocks.threads import single_threaded_blas, thread_map

__all__ = [
    "Array",
    "Blocks",
    "Partial",
    "PerCell",
    "evaluate",
    "hold",
    "rechunk",
    "single_threaded_blas",
    "streaming_chunks",
    "thread_map",
]
