"""Arrays in temporary files, for what does not fit in memory.

Files are read and written, never mapped: mapped pages count as the process's memory, and a full
disk would kill it in place of raising an error.
"""

import errno
import math
import os
import shutil
import signal
import tempfile
import threading
import weakref
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise, product
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from xeof.engine.chunks import STORES, Chunks, Region, edges_of, from_regions, merged, visit
from xeof.engine.kernels import Array
from xeof.engine.transpose import joined

ADVICE = (
    "Name a folder with room in DASK_TEMPORARY_DIRECTORY, or with "
    "dask.config.set(temporary_directory='/scratch')."
)
PORTABLE = ContextVar("portable", default=False)
"""Whether a pickle has to outlive this process. That of a task does not."""
_OWNERS: dict[Path, int] = {}
"""The process that made each file. One that is forked from it must leave the file alone."""


def _remove(path: Path) -> None:
    if _OWNERS.get(path) == os.getpid():
        path.unlink(missing_ok=True)
        _OWNERS.pop(path, None)


def _remove_on_signals() -> None:
    """A batch system or a closing terminal ends Python with no clean-up, unless it is handled."""

    def end(number: int, _: Any) -> None:
        for path in list(_OWNERS):
            _remove(path)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # The first process of a container is spared its own signal.

    if threading.current_thread() is threading.main_thread():
        for own in signal.Signals:
            if own.name in ("SIGTERM", "SIGHUP") and signal.getsignal(own) is signal.SIG_DFL:
                signal.signal(own, end)


def portable(value: Any) -> bytes:
    """A pickle that holds whatever lies in scratch files or on a cluster."""
    import cloudpickle

    before = PORTABLE.set(True)
    try:
        return cloudpickle.dumps(value)
    finally:
        PORTABLE.reset(before)


class Mosaic:
    """An array in a file, in pieces that are cut at `edges` along each axis.

    Any region made of whole pieces can be written and read, so the array can go in by one set of
    chunks and come out by another. The file is removed with this object, or when Python exits. A
    pickled copy reads the same file and does not own it, unless it is `portable`.
    """

    def __init__(self, edges: Sequence[Iterable[int]], dtype: DTypeLike) -> None:
        import dask

        self.edges = [sorted({0, *map(int, own)}) for own in edges]
        self.shape = tuple(own[-1] for own in self.edges)
        self.dtype = np.dtype(dtype)
        folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        folder.mkdir(parents=True, exist_ok=True)
        needed, free = math.prod(self.shape) * self.dtype.itemsize, shutil.disk_usage(folder).free
        if needed > free:
            raise OSError(
                errno.ENOSPC,
                f"The field does not fit in memory, and needs {needed / 1e9:.3g} GB more of "
                f"scratch space, but {folder} has {free / 1e9:.3g} GB free. {ADVICE}",
            )
        handle, name = tempfile.mkstemp(prefix="xeof-", suffix=".scratch", dir=folder)
        os.close(handle)
        self.path = Path(name)
        _OWNERS[self.path] = os.getpid()
        weakref.finalize(self, _remove, self.path)
        _remove_on_signals()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"contents": self.path.read_bytes()} if PORTABLE.get() else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "contents" in state:
            Mosaic.__init__(self, state["edges"], state["dtype"])
            self.path.write_bytes(state["contents"])
        else:
            vars(self).update(state)

    @property
    def whole(self) -> Region:
        return tuple(slice(0, size) for size in self.shape)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Remove the file at once if it cannot be filled: a traceback would keep it alive."""
        try:
            yield
        except BaseException:
            self.path.unlink(missing_ok=True)
            raise

    def __setitem__(self, region: Region, values: Array) -> None:
        try:
            with self.path.open("r+b") as file:
                for piece in self._seek_pieces(file, region):
                    file.write(np.ascontiguousarray(values[piece], self.dtype).view(np.uint8))
        except OSError as error:
            message = f"Cannot write scratch data to {self.path.parent}: {error.strerror}."
            raise OSError(error.errno, f"{message} {ADVICE}") from None

    def __getitem__(self, region: Region) -> Array:
        out = np.empty([part.stop - part.start for part in region], self.dtype)
        if not self.path.exists():
            raise FileNotFoundError(
                f"These values were in the scratch file {self.path}, which is gone or is on "
                "another machine. Keep or pickle the result itself, and not only its arrays. To "
                "write it from a cluster, start the Client before the fit."
            )
        with self.path.open("rb") as file:
            for piece in self._seek_pieces(file, region):
                target = out[piece]
                buffer = target if target.flags.c_contiguous else np.empty_like(target, order="C")
                if file.readinto(buffer.view(np.uint8)) != buffer.nbytes:
                    raise OSError(f"The scratch file {self.path} was cut short while in use.")
                if buffer is not target:
                    target[...] = buffer
        return out

    def _seek_pieces(self, file: BinaryIO, region: Region) -> Iterator[Region]:
        """Move to each piece in turn, and yield where in the region it lies.

        Pieces follow each other along the first axis, so a cell's whole series is one run.
        """
        by_axis = []
        for axis, (edges, part) in enumerate(zip(self.edges, region, strict=True)):
            own = edges[bisect_left(edges, part.start) : bisect_left(edges, part.stop) + 1]
            assert (own[0], own[-1]) == (part.start, part.stop)
            stride = math.prod(self.shape[:axis])
            by_axis.append(
                [
                    (low * stride, high - low, slice(low - part.start, high - part.start))
                    for low, high in pairwise(own)
                ]
            )
        for piece in product(*reversed(by_axis)):
            offset, depth = 0, self.dtype.itemsize
            for before, length, _ in piece:
                offset, depth = offset + before * depth, depth * length
            file.seek(offset)
            yield tuple(where for *_, where in reversed(piece))


def spill(array: Any, edges: Sequence[Sequence[int]]) -> Mosaic:
    """Write a dask array to scratch in one streaming read, to be read back between `edges`."""
    held = STORES.get(array.name)
    if isinstance(held, Mosaic) and all(
        map(set.issuperset, map(set, held.edges), edges, strict=True)
    ):
        return held
    array = joined(array, merged(array.chunks))
    both = [[*own, *other] for own, other in zip(edges_of(array.chunks), edges, strict=True)]
    mosaic = Mosaic(both, array.dtype)
    with mosaic.filling():
        visit(array, mosaic.__setitem__)
    return mosaic


def through_scratch(array: Any, chunks: Chunks) -> Any:
    """Compute a dask array into scratch now, and return it as a dask array with `chunks`."""
    return from_regions(spill(array, edges_of(chunks)).__getitem__, chunks, array.dtype)
