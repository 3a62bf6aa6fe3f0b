"""Run kernels in memory, through scratch files or on a cluster."""

from xeof.engine.blending import blend, total
from xeof.engine.blocks import Blocks
from xeof.engine.chunks import is_lazy, passed_through, streaming_chunks
from xeof.engine.evaluation import evaluate, rechunk
from xeof.engine.holding import hold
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
    "passed_through",
    "rechunk",
    "single_threaded_blas",
    "streaming_chunks",
    "thread_map",
    "total",
]
