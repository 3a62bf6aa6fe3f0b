"""`dineof` and `pca` on a local dask.distributed cluster, beside the same calls in memory.

`python -m benchmarks.cluster counts` gives what needs no quiet machine. `times` compares
workers with memory, and `costs` measures the workers' environment and the units of the model.
"""

import gc
import logging
import os
import signal
import sys
import tempfile
import time
import tracemalloc
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import cloudpickle
import dask
import numpy as np
import psutil
import xarray as xr
from distributed import Client, LocalCluster, SchedulerPlugin, SubprocessCluster, wait

import xeof
from benchmarks.common import cloudy_field, table, timed
from benchmarks.out_of_core import Ocean
from xeof.engine import Blocks, cluster
from xeof.fields.baseline import Design, Terms
from xeof.fields.loading import load_field
from xeof.filling.tiles.lattice import Lattice

SMALL, LARGE = (365, 200, 240), (365, 830, 830)
CALLS = {"70 MB": (9, 4), "1 GB": (20, 2)}
"""For each of those, the number of modes, and of runs to take the best of."""
SHORT = [(8, 290, 290), (8, 920, 920)]
"""The second has ten times the cells."""
OPTIONS = {
    "threads_per_worker": 1,
    "dashboard_address": "127.0.0.1:0",
    "silence_logs": logging.CRITICAL,
}
ALLOCATOR = {
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": 2**26,
    "distributed.nanny.pre-spawn-environ.MALLOC_MMAP_THRESHOLD_": 2**25,
}
"""The workers' environment that docs/scaling.md advises."""
UNWATCHED = {
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.tick.interval": "1s",
    "distributed.worker.memory.monitor-interval": "5s",
    "distributed.worker.profile.enabled": False,
}
"""dask's monitors take CPU time by the clock, and so more of it on a busy machine."""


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


def dineof(field, n=20):
    return field.eof.dineof(n)


def from_file(open_, path, n):
    return dineof(open_(path), n)


class Meter(SchedulerPlugin):
    """Counts the graphs that a scheduler in this process is sent, and the tasks that it runs."""

    def __init__(self, client):
        self.client, self.counts = client, Counter()
        client.cluster.scheduler.add_plugin(self)

    def update_graph(self, *_, **__):
        self.counts["graphs"] += 1

    def transition(self, key, start, finish, *_, **__):
        self.counts["tasks"] += (start, finish) == ("processing", "memory")

    def read(self):
        def own(dask_worker):
            return time.process_time(), dask_worker.transfer_outgoing_bytes_total / 1e6

        seconds, sent = np.sum(list(self.client.run(own).values()), axis=0)
        totals = {"client": time.process_time(), "workers": seconds, "MB": sent}
        return Counter({**self.counts, **totals})

    def during(self, call):
        before, found = self.read(), call()
        return self.read() - before, found


def overhead(path):
    """The least and the most of three fits."""

    def spread(runs, key, form=".2f"):
        values = [run[key] for run in runs]
        return " to ".join(dict.fromkeys(f"{ends(values):{form}}" for ends in (min, max)))

    field = load(path)
    starts = [(time.process_time(), dineof(field, 9))[0] for _ in range(4)]
    seconds = np.diff([*starts, time.process_time()])[1:]
    yield "In memory", spread(seconds[:, None], 0), "", "", "", ""
    with workers(2, settings=ALLOCATOR | UNWATCHED) as client:
        meter = Meter(client)
        for name, source in {"Persisted": persisted, "File": opened}.items():
            runs = [meter.during(partial(dineof, source(path), 9))[0] for _ in range(3)]
            counts = (spread(runs, key, ".0f") for key in ("graphs", "tasks", "MB"))
            yield name, spread(runs, "client"), spread(runs, "workers"), *counts


def tasks(paths):
    """Of `fill(3)`, and of computing its `error`."""
    for count, chosen in ((2, paths), (4, paths[1:])):
        with workers(count) as client:
            meter = Meter(client)
            for path in chosen:
                field = opened(path)
                fit, result = meter.during(partial(field.eof.fill, 3))
                error, _ = meter.during(lambda result=result: result.error.compute())
                layout, tiling = result.fit.layout, result.fit.pipeline.tiling
                tiles = Lattice.of(layout, layout.parts[0], tiling).geometry.tiles()
                yield field[0].size, len(tiles.keys), count, fit["tasks"], error["tasks"]


def speed(paths):
    """From a field that is loaded or persisted, and from its file. Memory means two threads."""
    seconds = {}

    def measure(count, hold, open_):
        for name, path in paths.items():
            n, repeats = CALLS[name]
            seconds[name, "loaded", count] = timed(partial(dineof, hold(path), n), repeats)[0]
            seconds[name, "file", count] = timed(partial(from_file, open_, path, n), repeats)[0]

    dineof(xeof.datasets.beckers_rixen()["observed"], 2)
    measure(0, load, load)
    for count in (1, 2):
        with workers(count):
            measure(count, persisted, opened)
    for name, source in dict.fromkeys(key[:2] for key in seconds):
        memory, one, two = (seconds[name, source, count] for count in range(3))
        yield name, CALLS[name][0], source, memory, one, two, two / memory, one / two


def environments(path):
    """Seconds for a persisted field on two workers, as dask starts them and as advised."""
    seconds = []
    for settings in ({}, ALLOCATOR):
        with workers(2, settings=settings):
            seconds.append(timed(partial(dineof, persisted(path)))[0])
    yield *seconds, seconds[0] / seconds[1]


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


def footprint(path):
    """With the scheduler in a process of its own."""
    with workers(2, SubprocessCluster) as client:
        for method, images, n in ((xeof.dineof, 60, 20), (xeof.fill, 12, 9)):
            for side in (200, 632):
                tracemalloc.start()
                result = method(opened(path)[:images, :side, :side], n)
                gc.collect()
                kept, peak = (round(own / 1e6) for own in tracemalloc.get_traced_memory())
                tracemalloc.stop()
                result.filled[0].compute()
                scheduler = client.run_on_scheduler(lambda: psutil.Process().memory_info().rss)
                graph = round(len(cloudpickle.dumps(result.filled.data)) / 1e3)
                name = f"`{method.__name__}({n})`"
                yield name, images, side**2, peak, kept, round(scheduler / 1e6), graph


def mean_of(blocks):
    Design([Terms(np.zeros(blocks.n_samples, int))], np.zeros(blocks.n_cells, int)).fit(blocks)


def unit_costs(path):
    """What the model in docs/architecture-cluster.md is made of, and `pca`."""
    field, seconds, plain = load(path), [], Blocks.map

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
            with patch.object(cluster, "count_blocks", lambda *_, count=count: count):
                blocks = load_field(
                    field[:4, :16, :16].fillna(float(field.mean())).chunk(), {}
                ).values
            trip = timed(lambda blocks=blocks: mean_of(blocks))[0]
            yield f"a round trip to {len(blocks.parts)} tiny blocks", 1e3 * trip, "ms"


def written(folder, shape):
    path = Path(folder, f"{shape}.nc")
    cloudy_field(*shape)["observed"].rename("sst").to_netcdf(path)
    return path


def counts(folder):
    small = written(folder, SMALL)
    header = ["Field", "Client and scheduler, CPU s", "Workers, CPU s", "Graphs", "Tasks", "MB"]
    table("The cost of dineof(9) on two workers", header, overhead(small))
    header = ["Cells", "Tiles", "Workers", "Tasks of fill", "Tasks of error"]
    table("Tasks", header, tasks([written(folder, shape) for shape in SHORT]))
    header = ["Call", "Images", "Cells", "Client's peak, MB", "The result, MB", "Scheduler, MB"]
    header += ["Graph of `filled`, kB"]
    table("Memory", header, footprint(written(folder, (60, 632, 632))))
    table("Mid-fit", ["Event", "Largest change / std"], disturbed(small))


def times(folder):
    paths = {"70 MB": written(folder, SMALL), "1 GB": Path(folder, "large.nc")}
    Ocean(LARGE, 0.1).write(paths["1 GB"])
    header = ["Field", "Modes", "Source", "In memory, s", "One worker, s", "Two workers, s"]
    table("dineof", [*header, "Two / memory", "One / two"], speed(paths))


def costs(folder):
    small, header = written(folder, SMALL), ["dask's own, s", "As advised, s", "Times faster"]
    table("The workers' environment", header, environments(small))
    table("Unit costs", ["What", "Cost", "Unit"], unit_costs(small))


PARTS = {"counts": counts, "times": times, "costs": costs}


def main(names=()):
    for name in names or PARTS:
        with tempfile.TemporaryDirectory() as folder:
            PARTS[name](folder)


if __name__ == "__main__":
    main(sys.argv[1:])
