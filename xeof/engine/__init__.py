"""Run kernels over blocks of cells. Only this package knows about threads and dask."""

from xeof.engine.blocks import Blocks
from xeof.engine.chunks import streaming_chunks
from xeof.engine.evaluation import evaluate, hold, rechunk
from xeof.engine.kernels import Array, Partial, PerCell
from xeof.engine.threads import single_threaded_blas, thread_map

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
