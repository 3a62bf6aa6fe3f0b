"""`dineof` and `pca` on a local dask.distributed cluster, beside the same calls in memory.

`python -m benchmarks.cluster counts` gives what needs no quiet machine, and `times` the rest.
"""

import logging
import os
import signal
import sys
import tempfile
import time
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
from benchmarks.common import cloudy_field, peak_bytes, table, timed
from benchmarks.out_of_core import Ocean
from xeof.engine import Blocks, cluster
from xeof.fields.baseline import Design, Terms
from xeof.fields.loading import load_field
from xeof.filling.tiles.lattice import Lattice

SMALL, LARGE = (365, 200, 240), (365, 830, 830)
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

    def measure(name, count, field):
        calls = {"loaded": lambda: dineof(field)}
        calls["file"] = lambda: dineof(opened(paths[name]) if count else load(paths[name]))
        if name == "70 MB":
            calls["loaded, 9 modes"] = lambda: dineof(field, 9)
        for source, call in calls.items():
            seconds[name, source, count] = timed(call, 1 if name == "1 GB" else 2)[0]

    for name, path in paths.items():
        measure(name, 0, load(path))
    for count in (1, 2):
        with workers(count):
            for name, path in paths.items():
                measure(name, count, persisted(path))
    for name, source in dict.fromkeys(key[:2] for key in seconds):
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


def footprint(path):
    """With the scheduler in a process of its own."""
    with workers(2, SubprocessCluster) as client:
        for side in (200, 632):
            field, found = opened(path)[:, :side, :side], []
            peak = peak_bytes(lambda field=field, found=found: found.append(dineof(field)))
            filled = found[0].filled
            filled[0].compute()
            scheduler = client.run_on_scheduler(lambda: psutil.Process().memory_info().rss)
            graph = len(cloudpickle.dumps(filled.data))
            yield side**2, round(peak / 1e6), round(scheduler / 1e6), graph / 1e6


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
    header = ["Cells", "Client's arrays, peak MB", "Scheduler, MB", "Graph of filled, MB"]
    table("Memory", header, footprint(written(folder, (60, 632, 632))))
    table("Mid-fit", ["Event", "Largest change / std"], disturbed(small))


def times(folder):
    paths = {"70 MB": written(folder, SMALL), "1 GB": Path(folder, "large.nc")}
    Ocean(LARGE, 0.1).write(paths["1 GB"])
    header = ["Field", "Source", "In memory, s", "One worker, s", "Two workers, s"]
    table("dineof(20)", [*header, "Two / memory", "One / two"], speed(paths))
    header = ["Field", "dask's own, s", "As advised, s", "Times faster"]
    table("The workers' environment", header, environments(paths))
    table("Unit costs", ["What", "Cost", "Unit"], unit_costs(paths))


def main(parts=(counts, times)):
    for part in parts:
        with tempfile.TemporaryDirectory() as folder:
            part(folder)


if __name__ == "__main__":
    main([{"counts": counts, "times": times}[name] for name in sys.argv[1:]] or (counts, times))
