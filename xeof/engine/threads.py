"""A thread pool in place of BLAS's own threads, which are slow on small products."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache

from threadpoolctl import ThreadpoolController

AHEAD = 4
"""The most results for each thread that wait for a slow reader, such as a disk."""
STATED = next(filter(None, map(os.getenv, ("OMP_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"))), "")
"""Read now, since dask's local cluster sets the first to 1 and leaves it so."""


@dataclass
class _Limit:
    """OpenBLAS has one limit per process, so only the last caller to leave may lift it."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    holders: int = 0
    undo: ExitStack = field(default_factory=ExitStack)
    threads_before: int = 1


_limit = _Limit()
_local = threading.local()


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has its own BLAS, found only once it is loaded)

    return ThreadpoolController().select(user_api="blas")


def _allowed() -> int:
    """NumPy's threads. SciPy's BLAS may have been loaded after dask changed the environment."""
    found = _blas().lib_controllers
    if own := [blas for blas in found if "numpy.libs" in blas.filepath] or found:
        return int(min(blas.num_threads or 1 for blas in own))
    # threadpoolctl cannot see every BLAS, such as Apple's.
    from dask.system import CPU_COUNT

    return max(1, int(STATED)) if STATED.isdigit() else int(CPU_COUNT)


def _release_blas() -> None:
    """From 3.8, threadpoolctl ignores every thread but the first that set OpenBLAS's limit."""
    for library in _blas().lib_controllers:
        if hasattr(library, "clear_controlling_thread"):
            library.clear_controlling_thread(force=True)


@contextmanager
def single_threaded_blas() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it had.

    Whole fits run inside this: idle BLAS threads would spin, and slow the pool.
    """
    if _limit.holders and getattr(_local, "is_limited", False):
        yield _limit.threads_before
        return
    with _limit.lock:
        # Set by every thread: under MKL and OpenMP the limit belongs to the calling thread.
        _release_blas()
        allowed = _allowed()
        limiter = _blas().limit(limits=1)
        if _limit.holders == 0:
            for step in (_release_blas, limiter.restore_original_limits, _release_blas):
                _limit.undo.callback(step)
            _limit.threads_before = allowed
        _limit.holders += 1
    try:
        _local.is_limited = True
        yield _limit.threads_before
    finally:
        _local.is_limited = False
        with _limit.lock:
            _limit.holders -= 1
            if _limit.holders == 0:
                _limit.undo.close()


def thread_map[Item, Outcome](
    function: Callable[[Item], Outcome], items: Sequence[Item], threads: int | None = None
) -> Iterator[Outcome]:
    """Yield `function(item)` in order, by default on as many threads as BLAS was allowed.

    `OMP_NUM_THREADS` and threadpoolctl therefore set xeof's thread count too. A map inside
    another runs in the calling thread.
    """

    def work(item: Item) -> Outcome:
        _local.in_pool = True
        with single_threaded_blas():
            return function(item)

    with single_threaded_blas() as allowed:
        threads = threads or allowed
        if min(threads, len(items)) <= 1 or getattr(_local, "in_pool", False):
            yield from map(function, items)
        else:
            pool = ThreadPoolExecutor(min(threads, len(items)))
            waiting: deque[Future[Outcome]] = deque()
            try:
                for item in items:
                    waiting.append(pool.submit(work, item))
                    if len(waiting) > AHEAD * threads:
                        yield waiting.popleft().result()
                while waiting:
                    yield waiting.popleft().result()
            finally:
                pool.shutdown(cancel_futures=True)
