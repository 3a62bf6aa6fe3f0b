"""`dineof` and `pca` on a local dask.distributed cluster, beside the same calls in memory."""

import logging
import os
import signal
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import dask
import numpy as np
import psutil
import xarray as xr
from distributed import Client, LocalCluster, SubprocessCluster, wait

import xeof
from benchmarks.common import cloudy_field, peak_bytes, table, timed
from benchmarks.out_of_core import Ocean
from xeof.engine import Blocks, cluster
from xeof.fields.baseline import Design, Terms
from xeof.fields.loading import load_field

SMALL, LARGE = (365, 200, 240), (365, 830, 830)
OPTIONS = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.CRITICAL}
ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
"""The workers' environment that docs/scaling.md advises."""


@contextmanager
def workers(count, kind=LocalCluster, settings=ALLOCATOR):
    """One-thread workers, which have already imported what they need."""
    # dask passes the settings on through this process's own environment, and leaves them there.
    with (
        patch.dict(os.environ),
        dask.config.set(settings),
        kind(n_workers=count, host="127.0.0.1", **OPTIONS) as own,
        Client(own) as client,
    ):
        client.wait_for_workers(count)
        xeof.datasets.beckers_rixen()["observed"].chunk(time=10).eof.dineof(2)
        yield client


def load(path):
    return xr.load_dataset(path)["sst"]


def opened(path):
    return xr.open_dataset(path, chunks={"time": 1})["sst"]


def persisted(path):
    field = opened(path).persist()
    wait(field)
    return field


def dineof(field):
    return field.eof.dineof(20)


def speed(paths):
    """From a field that is loaded or persisted, and from its file. Memory means two threads."""
    seconds = {}

    def measure(name, count, field):
        calls = {"loaded": lambda: dineof(field)}
        calls["file"] = lambda: dineof(opened(paths[name]) if count else load(paths[name]))
        for source, call in calls.items():
            seconds[name, source, count] = timed(call, 1 if name == "1 GB" else 2)[0]

    for name, path in paths.items():
        measure(name, 0, load(path))
    for count in (1, 2):
        with workers(count):
            for name, path in paths.items():
                measure(name, count, persisted(path))
    for name in paths:
        for source in ("loaded", "file"):
            memory, one, two = (seconds[name, source, count] for count in range(3))
            yield name, source, memory, one, two, two / memory, one / two


def environments(paths):
    """Seconds for a persisted field on two workers, as dask starts them and as advised."""
    for name, path in paths.items():
        seconds = []
        for settings in ({}, ALLOCATOR):
            with workers(2, settings=settings):
                seconds.append(timed(partial(dineof, persisted(path)), 2)[0])
        yield name, *seconds, seconds[0] / seconds[1]


def disturbed(path):
    """The largest change in the fill, if something happens before the third pass."""
    wanted, plain = dineof(load(path)).filled, cluster.run
    with workers(2) as client:

        def kill():
            os.kill(next(iter(client.run(os.getpid).values())), signal.SIGKILL)

        def add():
            client.cluster.scale(3)
            client.wait_for_workers(3)

        for name, event in {"killed": kill, "added": add}.items():
            events = [None, None, event]

            def run(*arguments, events=events):
                if events and (due := events.pop(0)):
                    due()
                return plain(*arguments)

            with patch.object(cluster, "run", run):
                found = dineof(opened(path)).filled
            yield f"a worker {name}", float(abs(found.compute() - wanted).max() / wanted.std())


def footprint(paths):
    """With the scheduler in a process of its own."""
    with workers(2, SubprocessCluster) as client:

        def scheduler():
            return round(client.run_on_scheduler(lambda: psutil.Process().memory_info().rss) / 1e6)

        for side in (200, 400):
            field = opened(paths["1 GB"])[:, :side, :side]
            peak = peak_bytes(lambda field=field: dineof(field))
            yield f"`dineof(20)` on 365 x {side} x {side}", scheduler(), round(peak / 1e6)
        blocks = load_field(opened(paths["70 MB"])[:4], {}).values
        for label in ("50 passes", "50 more"):
            peak = peak_bytes(lambda: [mean_of(blocks) for _ in range(50)])
            yield label, scheduler(), round(peak / 1e6)


def mean_of(blocks):
    Design([Terms(np.zeros(blocks.n_samples, int))], np.zeros(blocks.n_cells, int)).fit(blocks)


def unit_costs(paths):
    """What the model in docs/scaling.md is made of, and `pca`."""
    field, seconds, plain = load(paths["70 MB"]), [], Blocks.map

    def clocked(blocks, kernel, /, **operands):
        start = time.process_time()
        found = plain(blocks, kernel, **operands)
        if blocks.n_cells == field[0].size:
            seconds.append(time.process_time() - start)
        return found

    with patch.object(Blocks, "map", clocked):
        complete = dineof(field).filled
    yield (
        f"the {len(seconds)} passes of `dineof(20)`",
        sum(seconds) / field.size * 1e9,
        "CPU ns/value",
    )
    yield "`pca(10)` in memory", timed(lambda: complete.eof.pca(10))[0], "s"
    with workers(2):
        lazy = complete.chunk(time=73).persist()
        wait(lazy)
        yield "`pca(10)` on two workers", timed(lambda: lazy.eof.pca(10))[0], "s"
        for count in (4, 256):
            with patch.object(cluster, "FEWEST_BLOCKS", count):
                blocks = load_field(
                    field[:4, :16, :16].fillna(float(field.mean())).chunk(), {}
                ).values
            trip = timed(lambda blocks=blocks: mean_of(blocks))[0]
            yield f"a round trip to {len(blocks.parts)} tiny blocks", 1e3 * trip, "ms"


def main():
    with tempfile.TemporaryDirectory() as folder:
        paths = {"70 MB": Path(folder, "small.nc"), "1 GB": Path(folder, "large.nc")}
        cloudy_field(*SMALL)["observed"].rename("sst").to_netcdf(paths["70 MB"])
        Ocean(LARGE, 0.1).write(paths["1 GB"])
        header = ["Field", "Source", "In memory, s", "One worker, s", "Two workers, s"]
        table("dineof(20)", [*header, "Two / memory", "One / two"], speed(paths))
        header = ["Field", "dask's own, s", "As advised, s", "Times faster"]
        table("The workers' environment", header, environments(paths))
        table("Mid-fit", ["Event", "Largest change / std"], disturbed(paths["70 MB"]))
        table("Memory", ["After", "Scheduler, MB", "Client's arrays, peak MB"], footprint(paths))
        table("Unit costs", ["What", "Cost", "Unit"], unit_costs(paths))
