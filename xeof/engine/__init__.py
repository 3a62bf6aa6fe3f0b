"""Run kernels in memory, through scratch files or on a cluster."""

from xeof.engine.blending import blend, total
from xeof.engine.blocks import Blocks
from xeof.engine.chunks import is_lazy, streaming_chunks
from xeof.engine.evaluation import evaluate, hold, rechunk
from xeof.engine.kernels import Array, Partial, PerCell, PerSample, PerValue
from xeof.engine.threads import single_threaded_blas, thread_map

__all__ = [
    "Array",
    "Blocks",
    "Partial",
    "PerCell",
    "PerSample",
    "PerValue",
    "blend",
    "evaluate",
    "hold",
    "is_lazy",
    "rechunk",
    "single_threaded_blas",
    "streaming_chunks",
    "thread_map",
    "total",
]
