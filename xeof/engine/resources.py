"""What there is to work with: memory, threads, or a cluster."""

import logging
import sys
from collections.abc import Iterator
from contextlib import suppress
from math import inf
from pathlib import Path
from typing import Any, Literal

FIELDS_IN_MEMORY = 8
"""`fill` holds several arrays as large as the field at once, so one gets this share of memory."""
COPIES_PER_THREAD = 16
LEAST_GATHERED = 2**22
"""Values that are gathered whatever the memory, which so changes only long records' answers."""
BYTES_PER_GATHERED = 64
"""What the work on a gathered value takes, with all its copies."""
TASKS_PER_THREAD, MANY_TASKS = 4, 256
"""Several tasks for each thread even out the load, until they are so many that they cost more."""
COPIES_PER_TASK, LARGEST_TASK = 8, 2**29
"""A task's bytes: at most this part of its thread's memory, and never more than so many."""
UNSTATED_MEMORY = 2**30
"""Assumed for each thread of workers that have no limit, or have not yet started."""
CGROUP_LIMITS = {
    "": ("", "memory.max", "memory.high"),
    "memory": ("memory", "memory.limit_in_bytes"),
}
"""By controller, for versions 2 and 1: the folder, and the files that hold a limit."""


def cluster_client() -> Any:
    """The `distributed.Client` that dask would compute on, or None."""
    from dask.base import get_scheduler

    client = getattr(get_scheduler(), "__self__", None)
    if not hasattr(client, "nthreads"):
        return None
    if _worker():
        # A task that waits for others must give up its thread, or they may never start.
        with suppress(KeyError):  # It has already.
            sys.modules["distributed"].secede()
    return client


def loaded_in_task(value: Any) -> Any:
    """Inside a dask task, lazy data that fit are read there, so that the task needs no others.

    Tasks that gave up their threads instead would all start at once.
    """
    if not (worker := _worker()):
        return value
    if isinstance(value, dict):
        return {key: loaded_in_task(own) for key, own in value.items()}
    if not (hasattr(value, "nbytes") and sys.modules["dask"].is_dask_collection(value)):
        return value
    share = value.nbytes * worker.state.nthreads
    room = fits(share) and share * FIELDS_IN_MEMORY <= (worker.memory_manager.memory_limit or inf)
    if room and not sys.modules["distributed"].futures_of(value):
        return value.compute(scheduler="synchronous")
    cluster_client()
    return value


def _worker() -> Any:
    """The worker whose task this thread is running, or None."""
    with suppress(KeyError, ValueError):
        return sys.modules["distributed"].get_worker()
    return None


def usable_memory() -> int:
    """Bytes: dask's setting `xeof.memory`, or the least that the system and its limits allow."""
    import dask
    import psutil

    if setting := dask.config.get("xeof.memory", None):
        return dask.utils.parse_bytes(setting)
    return min(psutil.virtual_memory().available, sys.maxsize, *_cgroup_limits(), *_ulimits())


def fits(nbytes: int) -> bool:
    """Whether a field of this size may be worked on in this process's memory."""
    return nbytes * FIELDS_IN_MEMORY <= usable_memory()


def affordable(cells: int, n_samples: int) -> int:
    """That many cells, or as many as there is memory to gather and work on at all samples."""
    if cells * n_samples <= LEAST_GATHERED:
        return cells
    # A power of two does not follow every change in what the system has free.
    values = 2 ** (max(usable_memory() // BYTES_PER_GATHERED, LEAST_GATHERED).bit_length() - 1)
    return max(1, min(cells, values // n_samples))


def place_for(nbytes: int) -> Literal["cluster", "memory", "scratch"]:
    """Where to keep a dask array of this size. A cluster's workers spill by themselves."""
    place: Any = "cluster" if cluster_client() else "memory" if fits(nbytes) else "scratch"
    logging.getLogger(__name__).info("an array of %.3g MB goes to %s", nbytes / 1e6, place)
    return place


def local_threads(task_bytes: int) -> int:
    """As many threads as dask would use, or fewer if their tasks would not fit in memory."""
    import dask
    from dask.base import get_scheduler
    from dask.system import CPU_COUNT

    wanted = 1 if get_scheduler() is dask.get else dask.config.get("num_workers", None) or CPU_COUNT
    return max(1, min(wanted, usable_memory() // (COPIES_PER_THREAD * max(task_bytes, 1))))


def count_tasks(nbytes: int, most: int) -> int:
    """How many tasks share the work on so many bytes: as many for each thread, up to `most`.

    They grow with the data only where larger ones would not fit in memory.
    """
    if client := cluster_client():
        cluster = client.scheduler_info()
        threads = max(2, cluster["total_threads"])
        memory = cluster["total_memory"] or threads * UNSTATED_MEMORY
    else:
        threads, memory = local_threads(0), usable_memory()
    largest = min(max(1, memory // (threads * COPIES_PER_TASK)), LARGEST_TASK)
    wanted = max(1, min(TASKS_PER_THREAD, MANY_TASKS // threads, most // threads))
    return min(most, threads * max(wanted, -(-nbytes // (largest * threads))))


def _cgroup_limits(
    membership: Path = Path("/proc/self/cgroup"), root: Path = Path("/sys/fs/cgroup")
) -> Iterator[int]:
    """Containers set a limit on the root group, and SLURM on a group above the process's own."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controller, group = line.split(":", 2)
        folder, *names = CGROUP_LIMITS.get(controller, ("",))
        own = Path(group.lstrip("/"))
        for path in (root / folder / at / name for at in (own, *own.parents) for name in names):
            try:
                yield int(path.read_text())
            except OSError, ValueError:  # No such limit, or "max".
                continue


def _ulimits() -> Iterator[int]:
    if sys.platform != "win32":
        import resource

        for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA, resource.RLIMIT_RSS):
            if (limit := resource.getrlimit(kind)[0]) > 0:
                yield limit
