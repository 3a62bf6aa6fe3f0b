"""Let kernels reuse their temporary arrays on dask's workers.

dask starts workers with `MALLOC_TRIM_THRESHOLD_`, under which glibc asks the system afresh for
every array over 128 kB. The page faults then cost as much as all the arithmetic.
"""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

TRIM, MMAP = -1, -3
"""Parameters of `mallopt`."""
USUAL = {TRIM: 2**26, MMAP: 2**25}
"""As far as glibc raises them itself when it is left alone."""
DEFAULT_MMAP = 2**17


@contextmanager
def reusing_memory() -> Iterator[None]:
    """Set glibc's usual thresholds, and afterwards put back those that the process began with."""
    before = _fixed_thresholds()
    if not before:
        yield
        return
    libc = ctypes.CDLL(None)
    for parameter, value in USUAL.items():
        libc.mallopt(parameter, value)
    try:
        yield
    finally:
        for parameter, value in before.items():
            libc.mallopt(parameter, value)


@cache
def _fixed_thresholds() -> dict[int, int]:
    """glibc reads only the first environment: a local cluster later changes its client's too."""
    first = Path("/proc/self/environ")
    if "MALLOC_TRIM_THRESHOLD_" not in os.environ or not os.access(first, os.R_OK):
        return {}
    given = dict(entry.partition(b"=")[::2] for entry in first.read_bytes().split(b"\0"))
    trim = given.get(b"MALLOC_TRIM_THRESHOLD_", b"")
    glibc = platform.libc_ver()[0] == "glibc"
    if not (glibc and trim.isdigit()) or b"MALLOC_MMAP_THRESHOLD_" in given:
        return {}
    return {TRIM: int(trim), MMAP: DEFAULT_MMAP}
