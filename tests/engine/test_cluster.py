"""What a cluster is sent, how many tasks it runs, and what happens when it loses its values."""

import gc
import logging
import pickle
import time
from types import SimpleNamespace

import cloudpickle
import dask
import dask.array as da
import distributed
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from tests.engine.test_blocks import VALUES, any_chunks, operands, project, smeared, tiles_of
from xeof.engine import (
    Blocks,
    Partial,
    PerCell,
    PerSample,
    PerValue,
    blend,
    carrying,
    evaluate,
    groups,
    hold,
    holding,
    resources,
    total,
    transpose,
)
from xeof.engine import cluster as on_cluster
from xeof.engine.scratch import portable
from xeof.engine.tiles import Cut, Tiles

MATRIX = VALUES.reshape(22, -1)
OPTIONS = {"dashboard_address": "127.0.0.1:0", "silence_logs": logging.CRITICAL, "processes": False}


@pytest.fixture
def client():
    own = distributed.Client(n_workers=2, threads_per_worker=1, host="tcp://127.0.0.1", **OPTIONS)
    yield own
    own.close()


def lose_every_value(client):
    """Replace the workers by new ones."""
    for worker in list(client.cluster.workers.values()):
        client.sync(worker.close)
    client.cluster.scale(4)
    client.wait_for_workers(2)


def cancel(client, futures):
    client.cancel(futures)
    while not all(future.cancelled() for future in futures):
        time.sleep(0.01)


def loaded(array):
    return Blocks.load(lambda block: (block, Partial()), [array], 1)[0]


@pytest.mark.parametrize(
    ("threads", "gigabytes", "tasks"),
    [(2, 0.1, 8), (2, 1, 8), (2, 10, 20), (32, 1, 128), (3200, 100, 3200), (3200, 1000, 3200)],
)
def test_tasks_follow_threads_until_they_would_not_fit(threads, gigabytes, tasks, monkeypatch):
    size = {"total_threads": threads, "total_memory": threads * 4 * 10**9}
    cluster = SimpleNamespace(scheduler_info=lambda: size)
    monkeypatch.setattr(resources, "cluster_client", lambda: cluster)
    assert resources.count_tasks(int(gigabytes * 1e9), 10**6) == tasks
    assert resources.count_tasks(10**6, 5) in (4, 5)


@given(own=any_chunks, periodic=st.booleans(), count=st.integers(1, 24), most=st.integers(0, 1))
def test_any_grouping_of_tiles_blends_alike(own, periodic, count, most):
    tiles = tiles_of(periodic)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(groups, "count_tasks", lambda *_: count)
        patch.setattr(transpose, "MOST_PIECES", most * 10**6)
        blended = blend(tiles, smeared, operands(da.from_array(VALUES, own)))
    assert blended.chunks == own
    assert_allclose(blended, blend(tiles, smeared, operands(VALUES)), atol=1e-5)


def test_a_hundred_times_the_tiles_take_no_more_tasks(client):
    def tasks(side):
        tiles = Tiles((Cut.of(1, 1), Cut.of(8, 4), Cut.of(side, 6, 2), Cut.of(side, 6, 2)))
        values = np.random.default_rng(0).random((1, 8, side, side), np.float32)
        own = {"values": PerValue(da.from_array(values, (1, 2, -1, -1)))}
        blended = blend(tiles, lambda _, values: values, own)
        assert_allclose(blended, values, atol=1e-6)
        assert total(tiles, lambda *_, values: 1, own) == len(tiles.keys)
        return len(tiles.keys), len(blended.dask)

    (few, small), (many, large) = tasks(18), tasks(162)
    assert many == 100 * few and large == small


def product(series, maps):
    return series @ maps.T


@pytest.mark.parametrize(
    ("samples", "space"),
    [((), ((2, 3),)), (((1, 2),), ()), (((1, 2), (2,)), ((3,), (0, 1, 4)))],
)
def test_a_lazy_output_may_have_any_axes(samples, space):
    rng = np.random.default_rng(0)
    series, maps = (rng.random((*map(sum, own), 3)) for own in (samples, space))
    own = {"series": PerSample(series), "maps": PerCell(maps)}
    lazy = evaluate(product, own, (len(samples), len(space)), float, samples + space)
    assert lazy.chunks == samples + space
    assert_allclose(lazy, np.tensordot(series, maps, (-1, -1)))


@pytest.mark.parametrize("event", ["closed", "cancelled", "lost"])
def test_maps_stay_out_of_graphs_and_outlive_the_workers(client, event, monkeypatch):
    monkeypatch.setattr(carrying, "CARRIED_BYTES", 10**4)
    series, maps = np.arange(12.0).reshape(4, 3), np.random.default_rng(0).random((10**4, 3))
    own = {"series": PerSample(series), "maps": PerCell(maps)}
    lazy = evaluate(product, own, (1, 1), float, ((1, 3), (4000, 6000)))
    assert_allclose(lazy, series @ maps.T)
    sent = [key for key in client.futures if "xeof-sent" in key[0]]
    assert len(sent) == 2
    assert len(cloudpickle.dumps(lazy)) < maps.nbytes / 20
    assert_allclose(lazy.compute(scheduler="synchronous"), series @ maps.T)
    kept = portable(lazy)
    if event == "lost":
        lose_every_value(client)
    elif event == "closed":
        client.close()
    else:
        cancel(client, [distributed.Future(key, client) for key in sent])
    assert_allclose(lazy, series @ maps.T)
    assert_allclose(pickle.loads(kept).compute(scheduler="synchronous"), series @ maps.T)


@pytest.mark.parametrize("lost", [False, True])
def test_the_maps_of_a_view_are_sent_once_and_go_with_it(client, lost, monkeypatch):
    monkeypatch.setattr(on_cluster, "GRAPH_BYTES", 0)
    plain, sent = on_cluster._scatter, []
    monkeypatch.setattr(
        on_cluster, "_scatter", lambda job, own: sent.append(len(own)) or plain(job, own)
    )
    blocks, weights = loaded(da.from_array(MATRIX, 6)), np.arange(126.0)
    view = blocks.then(lambda block, scale: block * scale, scale=PerCell(weights + 1))
    for turn in range(3):
        if turn == 2 and lost:
            lose_every_value(client)
        weights *= 2
        (found,), _ = view.map(project, weights=PerCell(weights))
        assert_allclose(found, MATRIX * np.arange(1, 127) @ weights)
    assert sent[:2] == [2, 1]
    del view
    gc.collect()
    assert not blocks.sent


def test_a_variable_in_memory_beside_one_on_the_cluster_is_sent_once(client):
    both = Blocks.join([loaded(MATRIX), loaded(da.from_array(MATRIX, 6))])
    assert all(isinstance(part, distributed.Future) for part in both.parts)
    lose_every_value(client)
    assert_array_equal(both.take(np.arange(252)), np.hstack([MATRIX, MATRIX]))


def from_file(path):
    np.save(path, MATRIX)
    return da.from_delayed(dask.delayed(np.load)(path), MATRIX.shape, MATRIX.dtype)


def test_a_lost_block_is_not_rebuilt_from_a_source_that_has_changed(client, tmp_path):
    blocks = loaded(hold(from_file(tmp_path / "in.npy"), 1))
    np.save(tmp_path / "in.npy", MATRIX + 1)
    lose_every_value(client)
    with pytest.raises(ValueError, match="changed since they were fitted"):
        blocks.take(np.arange(126))


@pytest.mark.parametrize("spare_bytes", [0, 10**6], ids=["source", "copy"])
def test_a_held_array_outlives_its_futures(client, spare_bytes, tmp_path, monkeypatch):
    """`client.restart()` cancels them, as does the loss of a worker that had scattered data."""
    monkeypatch.setattr(holding, "SPARE_BYTES", spare_bytes)
    held = hold(from_file(tmp_path / "in.npy"), 1)
    assert_array_equal(held, MATRIX)
    cancel(client, distributed.futures_of(held))
    assert_array_equal(held, MATRIX)
    assert_array_equal(loaded(held).take(np.arange(126)), MATRIX)


@pytest.mark.parametrize("dtype", ["f4", "M8[s]", "?"])
def test_the_spare_copy_lies_in_scratch(client, dtype, tmp_path):
    values = np.arange(2**20).reshape(64, -1).astype(dtype)
    lazy = da.from_array(values, (4, -1)).persist()
    with dask.config.set(temporary_directory=tmp_path):
        held = hold(lazy, 1)
    assert [path.stat().st_size for path in tmp_path.glob("xeof-*")] == [values.nbytes]
    client.close()
    assert_array_equal(held, values)


def test_views_take_their_columns_from_one_fetch(client, monkeypatch):
    blocks, cells, scale = loaded(da.from_array(MATRIX, 6)), np.array([90, 3, 41]), np.arange(126)
    blocks.take(cells)[:] = 0
    monkeypatch.delattr(on_cluster, "run")
    view = blocks.then(lambda block, scale: block * scale, scale=PerCell(scale))
    assert_array_equal(view.take(cells[::-1]), (MATRIX * scale)[:, cells[::-1]])


def test_a_pickle_holds_what_only_the_workers_have(client, monkeypatch):
    monkeypatch.setattr(holding, "SPARE_BYTES", 0)
    held = hold(da.from_array(MATRIX, 6))
    kept = portable(held)
    client.close()
    assert_array_equal(pickle.loads(kept), MATRIX)
    with pytest.raises(ValueError, match="too large to leave its cluster"):
        held.compute()


def test_work_that_is_held_fails_at_once(client, monkeypatch):
    monkeypatch.setattr(holding, "SPARE_BYTES", 0)
    with pytest.raises(ZeroDivisionError):
        hold(da.from_array(MATRIX, 6).map_blocks(lambda _: 1 / 0, meta=MATRIX))
