"""Scratch storage, limits on memory, and the same results wherever the blocks are held."""

import gc
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from types import SimpleNamespace

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from xeof.engine import (
    Blocks,
    Partial,
    PerCell,
    PerSample,
    PerValue,
    blend,
    chunks,
    hold,
    rechunk,
    resources,
    thread_map,
    threads,
    total,
)
from xeof.engine.scratch import Mosaic
from xeof.engine.threads import AHEAD, single_threaded_blas
from xeof.engine.tiles import Cut, Tiles

SHAPE = (2, 11, 9, 14)
VALUES = np.random.default_rng(0).standard_normal(SHAPE).astype(np.float32)


INTERRUPTED_START = """
import threading, dask.array as da
from xeof.engine.scratch import spill

def start(thread, plain=threading.Thread.start):
    plain(thread)
    threading.Event().wait(0.3)
    raise SystemExit(7)

threading.Thread.start = start
spill(da.ones(4), [[4]])
"""


def test_python_exits_if_it_is_stopped_as_a_thread_starts():
    assert subprocess.run([sys.executable, "-c", INTERRUPTED_START], timeout=60).returncode == 7


def chunks_of(size):
    cuts = st.sets(st.integers(1, size - 1), max_size=3)
    return cuts.map(lambda inner: tuple(b - a for a, b in pairwise([0, *sorted(inner), size])))


any_chunks = st.tuples(*map(chunks_of, SHAPE))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """No memory to speak of, and a folder in which scratch files can be seen."""
    monkeypatch.setattr(chunks, "CHUNK_VALUES", 200)
    with dask.config.set({"xeof.memory": 1, "temporary-directory": tmp_path / "scratch"}):
        yield lambda: list(tmp_path.glob("scratch/xeof-*"))


@given(before=any_chunks, after=any_chunks)
def test_a_rechunk_through_scratch_moves_every_value(before, after):
    moved = rechunk(da.from_array(VALUES, before), after)
    assert moved.chunks == after
    assert_array_equal(moved, VALUES)


@given(before=any_chunks, after=any_chunks)
def test_a_rechunk_in_memory_moves_every_value(before, after):
    with dask.config.set({"xeof.memory": "1 GB"}):
        moved = rechunk(da.from_array(VALUES, before), after)
    assert moved.chunks == after
    assert_array_equal(moved, VALUES)


@pytest.mark.parametrize("memory", [1, "1 GB"])
def test_chunks_may_be_empty(memory):
    array = da.from_array(VALUES, ((2,), (4, 0, 7), (9,), (0, 14)))
    with dask.config.set({"xeof.memory": memory}):
        assert_array_equal(hold(array), VALUES)
        blended = blend(tiles_of(False), same, {"values": PerValue(array)})
    assert_allclose(blended, VALUES, atol=1e-6)


def test_offsets_pass_32_bits():
    mosaic = Mosaic([[2**16, 2**16 + 2], [2**15, 2**15 + 3]], np.int8)
    corner = (slice(2**16, 2**16 + 2), slice(2**15, 2**15 + 3))
    mosaic[corner] = np.arange(6).reshape(2, 3)
    assert mosaic.path.stat().st_size == (2**16 + 2) * (2**15 + 3) > 2**31
    assert_array_equal(mosaic[corner], [[0, 1, 2], [3, 4, 5]])


def test_scratch_lives_as_long_as_an_array_that_needs_it(scratch):
    derived = hold(da.from_array(VALUES, 5))[1] + 1
    copy = pickle.loads(pickle.dumps(derived))
    assert_array_equal(copy, VALUES[1] + 1)
    del copy
    gc.collect()
    assert_array_equal(derived, VALUES[1] + 1)
    assert len(scratch()) == 1
    del derived
    gc.collect()
    assert scratch() == []


def test_scratch_goes_at_once_if_the_source_fails(scratch):
    def fail(chunk, block_id=None):
        if block_id[1] == 2:
            raise OSError("bad file")
        return chunk

    with pytest.raises(OSError, match="bad file") as caught:
        hold(da.from_array(VALUES, 5).map_blocks(fail, meta=VALUES))
    assert caught.traceback and scratch() == []


def test_scratch_goes_when_python_exits_on_an_error(tmp_path):
    script = (
        "import dask, sys; from xeof.engine.scratch import Mosaic;"
        "dask.config.set(temporary_directory=sys.argv[1]);"
        "kept = Mosaic([[5]], float); print(kept.path.exists()); 1 / 0"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (1, "True")
    assert list(tmp_path.iterdir()) == []


MAKES_SCRATCH = (
    "import dask, os, signal, sys; from xeof.engine.scratch import Mosaic;"
    "dask.config.set(temporary_directory=sys.argv[1]);"
    "signal.signal(signal.SIGHUP, signal.SIG_DFL); kept = Mosaic([[5]], float)\n"
)


@pytest.mark.skipif(sys.platform == "win32", reason="it has neither these signals nor fork")
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_scratch_goes_at_a_signal_and_not_with_a_forked_child(tmp_path, name):
    script = MAKES_SCRATCH + (
        "if not os.fork(): sys.exit()\n"
        f"os.wait(); print(kept.path.exists(), flush=True); signal.raise_signal(signal.{name})"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert (run.returncode, run.stdout.strip()) == (-getattr(signal, name), "True")
    assert list(tmp_path.iterdir()) == []


def test_an_array_without_its_scratch_says_so():
    copy = pickle.loads(pickle.dumps(hold(da.from_array(VALUES, 5))))
    gc.collect()
    with pytest.raises(FileNotFoundError, match="pickle the result itself"):
        copy.compute()


def test_too_little_disk_is_refused_before_any_work(scratch):
    with pytest.raises(OSError, match=r"1\.13e\+06 GB.*temporary_directory="):
        Mosaic([[2**25], [2**25]], np.int8)
    assert scratch() == []


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/job/step", {"job/memory.max": "3000", "job/step/memory.max": "max"}),
        ("0::/", {"memory.high": "3000", "memory.max": "4000"}),
        ("2:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "3000"}),
    ],
)
def test_the_limits_of_control_groups(tmp_path, groups, files):
    for name, text in (files | {"cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert min(resources._cgroup_limits(tmp_path / "cgroup", tmp_path)) == 3000


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce it")
def test_a_ulimit_counts():
    script = (
        "import resource, dask; from xeof.engine.resources import usable_memory;"
        "resource.setrlimit(resource.RLIMIT_RSS, (10**8, -1)); print(usable_memory())"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 10**8


def test_threads_are_as_many_as_dask_and_memory_allow():
    with dask.config.set({"xeof.memory": "160 MB", "num_workers": 6}):
        assert [resources.local_threads(size) for size in (1, 5 * 10**6, 10**9)] == [6, 2, 1]
        with dask.config.set(scheduler="synchronous"):
            assert resources.local_threads(1) == 1


def test_a_map_waits_for_a_slow_reader():
    started = []
    for number, _ in enumerate(thread_map(started.append, range(100), 2)):
        assert len(started) <= number + 1 + 2 * AHEAD
    assert sorted(started) == list(range(100))


def test_blas_is_held_to_one_thread_from_any_thread():
    def limits():
        return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}

    def inside():
        with single_threaded_blas():
            return limits()

    inside()
    with threadpool_limits(2), ThreadPoolExecutor(1) as pool:
        assert [inside(), pool.submit(inside).result(), inside()] == [{1}] * 3
        assert limits() == {2}


def test_threads_follow_numpy_or_else_the_cores(monkeypatch):
    def allowed(*libraries):
        found = [SimpleNamespace(filepath=path, num_threads=count) for path, count in libraries]
        monkeypatch.setattr(threads, "_blas", lambda: SimpleNamespace(lib_controllers=found))
        return threads._allowed()

    assert allowed(("/numpy.libs/blas.so", 4), ("/scipy.libs/blas.so", 1)) == 4
    assert allowed(("/numpy.libs/blas.so", 1), ("/scipy.libs/blas.so", 4)) == 1
    assert allowed(("/lib/blas.so", 3)) == 3
    for stated, count in (("5", 5), ("", dask.system.CPU_COUNT)):
        monkeypatch.setattr(threads, "STATED", stated)
        assert allowed() == count


def tiles_of(periodic):
    return Tiles((Cut.of(2, 1), Cut.of(11, 6, 2), Cut.of(9, 7, 2), Cut.of(14, 8, 4, periodic)))


def operands(values):
    series, maps = np.arange(11.0)[:, None], VALUES[:, 0, :, :, None]
    return {"series": PerSample(series), "maps": PerCell(maps), "values": PerValue(values)}


def same(windows, values):
    return values


def smeared(windows, series, maps, values):
    return values.cumsum(axis=2) + values.mean() + series[:, :, None] * maps[..., 0]


@given(own=any_chunks, periodic=st.booleans(), memory=st.sampled_from([1, "1 GB"]))
def test_tiles_blend_alike_in_memory_on_dask_and_through_scratch(own, periodic, memory):
    tiles, lazy = tiles_of(periodic), da.from_array(VALUES, own)
    assert_allclose(blend(tiles, same, {"values": PerValue(VALUES)}), VALUES, atol=1e-6)
    with dask.config.set({"xeof.memory": memory}):
        blended = blend(tiles, smeared, operands(lazy))
        totals = [
            total(tiles, lambda _, values: values.sum(), {"values": PerValue(f)})
            for f in (lazy, VALUES)
        ]
    assert blended.chunks == own
    assert_allclose(blended, blend(tiles, smeared, operands(VALUES)), atol=1e-5)
    assert totals[0] == totals[1]


def keep_positive(block, mask):
    keep = mask[0] > 0
    return block[:, keep], Partial((keep.sum(),), (keep,))


def project(tile, weights):
    return Partial((tile @ weights,), (tile.sum(axis=0) * weights,))


@pytest.mark.parametrize("place", ["memory", "scratch", "processes", "cluster"])
def test_blocks_give_the_same_results_wherever_they_are(place, request, monkeypatch, scratch):
    monkeypatch.setattr("xeof.engine.blocks.SCRATCH_BLOCK_VALUES", 300)
    monkeypatch.setattr("xeof.engine.cluster.FAN_IN", 2)
    matrix = VALUES.reshape(22, -1)
    keep = matrix[0] > 0
    weights = np.arange(keep.sum(), dtype=float)
    context = {
        "memory": lambda: dask.config.set({"xeof.memory": "1 GB"}),
        "scratch": lambda: dask.config.set(scheduler="threads"),
        "processes": lambda: dask.config.set(scheduler="processes"),
        "cluster": lambda: distributed.Client(request.getfixturevalue("cluster")),
    }
    with context[place]():
        blocks, report = Blocks.load(keep_positive, [da.from_array(VALUES, 6), VALUES], 2)
        assert bool(scratch()) == (place in ("scratch", "processes"))
        (summed,), (by_cell,) = blocks.map(project, weights=PerCell(weights))
        assert_array_equal(blocks.take(np.array([5, 2])), matrix[:, keep][:, [5, 2]])
    assert report.sums == (keep.sum(),)
    assert_array_equal(report.cells[0], keep)
    assert_allclose(summed, matrix[:, keep] @ weights)
    assert_allclose(by_cell, matrix[:, keep].sum(axis=0) * weights, atol=1e-4)
