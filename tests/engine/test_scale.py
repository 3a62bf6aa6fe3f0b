"""Fields larger than memory, and clusters: small sizes, with the thresholds lowered to match."""

import gc
import logging
from collections import Counter
from functools import cache

import dask
import distributed
import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support.archives import Archive
from tests.support.fields import cloudy, ocean, rmse
from xeof.cli import main
from xeof.engine import Blocks, chunks, resources, transpose
from xeof.engine import blocks as executor
from xeof.engine import cluster as on_cluster
from xeof.filling import patches

COMPLETE = ocean(24, 10, 130, modes=30).astype(np.float32)
GAPPY = cloudy(COMPLETE)
"""Wide enough for two tiles, and with more modes than are fitted, so that kriging helps."""


@cache
def expected(method):
    return getattr((COMPLETE if method == "pca" else GAPPY).eof, method)(3)


def assert_same(actual, wanted):
    assert_allclose(actual, wanted, rtol=0, atol=2e-3)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Too little memory for the field. Returns a function that lists the scratch files."""
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 5000)
    monkeypatch.setattr(executor, "SCRATCH_BLOCK_VALUES", 8000)
    with dask.config.set({"xeof.memory": "100 kB", "temporary-directory": tmp_path / "scratch"}):
        yield lambda: list(tmp_path.glob("scratch/xeof-*"))


def test_a_file_opened_without_chunks_is_streamed(scratch, tmp_path):
    COMPLETE.to_netcdf(tmp_path / "sst.nc")
    with xr.open_dataset(tmp_path / "sst.nc") as opened:
        result = opened["sst"].eof.pca(3)
        assert not opened["sst"].variable._in_memory and opened["sst"].chunks is None
    assert result.reconstruct().chunks[0] == (3,) * 8
    assert_allclose(result.variance, expected("pca").variance, rtol=1e-6)
    assert_same(result.reconstruct(), expected("pca").reconstruct())
    assert scratch() == []


def test_an_array_in_memory_stays_there(scratch):
    assert COMPLETE.eof.pca(3).reconstruct().chunks is None
    result = GAPPY.eof.dineof(3)
    assert result.filled.chunks is None and scratch() == []
    assert_same(result.filled, expected("dineof").filled)


@pytest.mark.parametrize(("method", "files"), [("dineof", 1), ("fill", 2)])
def test_the_source_is_read_once_and_scratch_goes_with_the_result(method, files, scratch):
    archive = Archive(GAPPY.astype(float))
    result = getattr(archive.open().eof, method)(3)
    assert archive.reads == Counter(range(len(GAPPY)))
    gc.collect()
    assert len(scratch()) == files
    members = xr.Dataset({name: getattr(result, name) for name in ("filled", "error")})
    members["was_filled"] = result.was_filled
    del result
    gc.collect()
    for name, member in members.compute().items():
        assert_same(member, getattr(expected(method), name))
    assert archive.reads == Counter(range(len(GAPPY)))
    del members
    gc.collect()
    assert scratch() == []


def test_scratch_goes_after_an_error(scratch):
    with pytest.raises(ValueError, match="complete data") as caught:
        GAPPY.chunk(time=5).eof.pca(3)
    assert scratch()
    del caught
    gc.collect()
    assert scratch() == []


def test_any_order_and_a_ring_of_longitudes_through_scratch(scratch):
    ring = GAPPY.assign_coords(lon=GAPPY["lon"].copy(data=np.arange(130) * 360 / 130))
    other = ring[::-1, ::-1].roll(lon=40, roll_coords=True).transpose("lon", "time", "lat")
    lazy = other.chunk(time=5, lon=50)
    result, wanted = lazy.eof.fill(3), other.eof.fill(3)
    assert result.filled.chunks == result.error.chunks == lazy.chunks
    assert_same(result.filled, wanted.filled)
    assert_same(result.error, wanted.error)
    assert_same(result.sample(1), wanted.sample(1))
    assert_allclose(result.propagate()["error"], wanted.propagate()["error"], rtol=1e-2)


@pytest.mark.parametrize(("source", "target"), [("in.nc", "out.zarr"), ("in.zarr", "out.nc")])
@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_the_command_line_from_file_to_file(source, target, scratch, tmp_path):
    write = GAPPY.to_zarr if source.endswith("zarr") else GAPPY.to_netcdf
    write(tmp_path / source)
    run = CliRunner().invoke(main, ["fill", f"{tmp_path / source}", f"{tmp_path / target}", "-n3"])
    assert run.exit_code == 0, run.output
    output = xr.load_dataset(tmp_path / target)
    assert_same(output["sst"], expected("fill").filled)
    assert_same(output["sst_error"], expected("fill").error)
    gc.collect()
    assert (tmp_path / "scratch").is_dir() and scratch() == []


@pytest.mark.parametrize("most", [20_000, 1], ids=["tasks", "peer to peer"])
def test_fill_on_a_cluster(cluster, monkeypatch, most):
    monkeypatch.setattr(transpose, "FEW_PIECES", 1)
    monkeypatch.setattr(transpose, "MOST_PIECES", most)
    with distributed.Client(cluster):
        result = GAPPY.chunk(time=1, lon=70).eof.fill(3)
        assert_same(result.filled, expected("fill").filled)
        assert_same(result.error, expected("fill").error)


@pytest.mark.parametrize("source", ["embedded", "persisted", "derived"])
def test_chunks_are_joined_whatever_makes_them(cluster, monkeypatch, source):
    monkeypatch.setattr(transpose, "FEW_PIECES", 1)
    with distributed.Client(cluster):
        lazy = COMPLETE.chunk(time=1, lat=4)
        lazy = {"persisted": lazy.persist(), "derived": lazy - lazy.min()}.get(source, lazy)
        moved = transpose.transposed(lazy.data, ((24,), (5, 5), (130,)))
        assert moved.chunks == ((24,), (5, 5), (130,))
        assert_array_equal(moved, lazy)


def test_the_scheduler_keeps_nothing_of_a_pass(cluster, monkeypatch):
    tasks, plain = [], Blocks.map

    def counted(self, kernel, **operands):
        found = plain(self, kernel, **operands)
        if self.client:
            client.sync(client.scheduler.identity)
            tasks.append(sum(task.state == "memory" for task in cluster.scheduler.tasks.values()))
        return found

    monkeypatch.setattr(Blocks, "map", counted)
    with distributed.Client(cluster) as client:
        GAPPY.chunk(time=4).eof.dineof(3, classic=True)
    assert len(tasks) > 5 and max(tasks) <= 4 * on_cluster.FEWEST_BLOCKS


def test_workers_killed_and_added_in_mid_fit(monkeypatch):
    """One dies between passes. Another dies with operands that only it was sent."""
    monkeypatch.setattr(on_cluster, "GRAPH_BYTES", 0)
    options = {"dashboard_address": None, "silence_logs": logging.CRITICAL, "processes": False}
    plain, calls = on_cluster._scatter, []

    def kill():
        busiest = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
        name = client.scheduler_info()["workers"][busiest]["name"]
        client.sync(own.workers[name].close)

    def disturbed(*arguments):
        calls.append(len(calls))
        if len(calls) == 1:
            own.scale(4)
            client.wait_for_workers(4)
        if len(calls) == 2:
            kill()
        sent = plain(*arguments)
        if len(calls) == 4:
            kill()
        return sent

    monkeypatch.setattr(on_cluster, "_scatter", disturbed)
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as own,
        distributed.Client(own) as client,
    ):
        result = GAPPY.chunk(time=4).eof.dineof(3)
        assert len(calls) > 4 and len(client.nthreads()) == 2
        assert_same(result.filled, expected("dineof").filled)


def fit_in_task(memory):
    with dask.config.set({"xeof.memory": memory}):
        filled = xeof.dineof(GAPPY.chunk(time=6), 3).filled
        return filled.chunks is not None, filled.values


@pytest.mark.parametrize(("memory", "lazy"), [("1 GB", False), ("1 kB", True)])
def test_fits_inside_tasks(memory, lazy):
    options = {"threads_per_worker": 1, "dashboard_address": None, "processes": False}
    with distributed.Client(n_workers=1, **options) as client:
        was_lazy, filled = client.submit(fit_in_task, memory).result(30)
    assert was_lazy == lazy
    assert_same(filled, expected("dineof").filled)


def test_a_long_record_gathers_only_what_memory_allows(monkeypatch):
    monkeypatch.setattr(resources, "LEAST_GATHERED", 2**14)
    monkeypatch.setattr(patches, "GATHERED_VALUES", 2**14)
    plain, gathered = Blocks.take, []
    monkeypatch.setattr(
        Blocks, "take", lambda s, cells: gathered.append(len(cells)) or plain(s, cells)
    )
    complete = ocean(64, 40, 40)
    gappy = cloudy(complete)
    with dask.config.set({"xeof.memory": "100 kB"}):
        result = gappy.eof.dineof(4)
    # The sample, and then the sample with some patches.
    assert gathered[0] <= 2**14 // 64 and gathered[1] <= 2**15 // 64
    assert rmse(result.filled, complete) < 1.1 * rmse(gappy.eof.dineof(4).filled, complete)
