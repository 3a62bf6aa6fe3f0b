"""`apply` with a history: the days before help, and the days after never do."""

from functools import cache

import dask
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support import weather
from tests.support.fields import DATA, cloudy, eddies, rmse
from tests.support.kinds import data_of, inputs
from xeof.engine import Blocks
from xeof.filling.history.filter import Evidence, TimeFilter
from xeof.filling.history.window import BLANK, Memory
from xeof.filling.lowrank.model import solve_in_time

FITTED = 40


@cache
def case(method="dineof"):
    truth = weather.labelled(eddies(54, 20, 24, steps=2.5).values)
    observed = cloudy(truth, 0.5)
    return truth, observed, getattr(xeof, method)(observed[:FITTED])


def assert_same(found, expected):
    xr.testing.assert_allclose(found, expected, rtol=0, atol=2e-4)


def kept(model):
    return [
        own.kind for own in model.fit.single_images.value.history.value.stages[0] if own.is_kept
    ]


def gain(model, observed, truth, first):
    """The error with a history over that without."""
    hidden, new = truth.where(observed.isnull()), observed[first:]
    helped, alone = model.apply(new, history=observed), model.apply(new)
    return rmse(helped["filled"], hidden) / rmse(alone["filled"], hidden)


@pytest.mark.parametrize("method", ["dineof", "fill"])
def test_it_is_near_a_refit_and_its_band_covers(method):
    truth, observed, model = case(method)
    found, hidden = model.apply(observed[FITTED:], history=observed), truth.where(observed.isnull())
    days = [45, 49, 53]
    refits = xr.concat([xeof.dineof(observed[: day + 1]).filled[-1] for day in days], "time")
    assert rmse(found["filled"], hidden[days]) < 1.15 * rmse(refits, hidden[days])
    assert gain(model, observed, truth, FITTED) < 0.75
    missed = abs(found["filled"] - hidden)
    assert 0.9 < (missed < 1.96 * found["error"]).sum() / missed.count() < 0.99
    assert_array_equal(found["filled"].where(~found["was_filled"]), observed[FITTED:])


def test_an_empty_image_beats_repeating_yesterday():
    truth, observed, model = case("fill")
    days = range(FITTED, len(truth))
    found = xr.concat([model.apply(observed[d] * np.nan, history=observed) for d in days], "time")
    yesterday = model.apply(observed[FITTED - 1 :], history=observed)["filled"].shift(time=1)
    assert rmse(found["filled"], truth) < rmse(yesterday, truth)
    missed = abs(found["filled"] - truth)
    assert 0.9 < (missed < 1.96 * found["error"]).sum() / missed.count() < 0.99


@pytest.mark.parametrize("method", ["dineof", "fill"])
def test_a_day_is_the_same_alone_and_in_a_batch_whatever_follows(method):
    _, observed, model = case(method)
    alone = model.apply(observed[47], history=observed[:47])
    spoiled = observed.where(observed["time"] <= observed["time"][47], observed + 5)
    assert_same(model.apply(spoiled[44:], history=observed[:44]).isel(time=3), alone)
    assert_same(model.apply(spoiled[[50, 47, 43]], history=spoiled).isel(time=1), alone)
    other = xr.concat([observed[:47], observed[47:] + 5], "time")
    assert_same(model.apply(observed[47], history=other), alone)


def test_with_no_earlier_observation_an_image_is_filled_on_its_own():
    _, observed, model = case()
    alone = model.apply(observed[45])
    for history in ([], observed[:0], observed[:3], observed[40:45] * np.nan):
        xr.testing.assert_identical(model.apply(observed[45], history=history), alone)
    batch = model.apply(observed[45:47], history=[])
    assert_same(batch.isel(time=0), alone)
    assert_same(batch.isel(time=1), model.apply(observed[46], history=observed[45]))
    assert batch["error"].attrs == alone["error"].attrs


def test_a_missing_day_is_an_empty_one_and_an_outage_widens_the_band():
    _, observed, model = case()
    errors = []
    for missing in ([], [49], list(range(38, 50))):
        absent = observed[~np.isin(np.arange(len(observed)), missing)]
        found = model.apply(observed[50] * np.nan, history=absent)
        assert_same(
            model.apply(observed[50] * np.nan, history=absent.reindex_like(observed)), found
        )
        errors.append(float(found["error"].mean()))
    assert errors == sorted(errors)


def test_storage_does_not_matter():
    _, observed, model = case()
    expected, history = model.apply(observed[46:48], history=observed), observed[:46]
    turned = history[::-1, ::-1].transpose("lon", "time", "lat").astype("f8")
    for other in (turned, history.to_dataset(), history.chunk(time=5)):
        assert_same(model.apply(observed[46:48], history=other), expected)
    lazy = model.apply(observed[46:48].chunk(time=1, lat=7), history=turned)
    assert lazy["filled"].chunks == observed[46:48].chunk(time=1, lat=7).chunks
    assert_same(lazy, expected)


def test_a_long_batch_is_the_same_on_dask(cluster):
    from distributed import Client

    _, observed, model = case()
    long = xr.concat([observed] * 3, "time").assign_coords(time=xr.date_range("2020", periods=162))
    expected = model.apply(long[22::20], history=long)
    assert_same(expected.isel(time=3), model.apply(long[82], history=long[60:82]))
    with Client(cluster):
        assert_same(model.apply(long[22::20].chunk(time=4), history=long).compute(), expected)


def test_only_the_history_within_reach_is_read():
    _, observed, model = case()
    read = set()

    def note(block, block_id):
        read.add(block_id[0])
        return block

    lazy = observed.chunk(time=1)
    lazy = lazy.copy(data=lazy.data.map_blocks(note, meta=lazy.data._meta))
    with dask.config.set(scheduler="synchronous"):
        model.apply(observed[48], history=lazy)
    assert read == set(range(18, 48))


def test_an_earlier_output_counts_by_its_observations():
    _, observed, model = case()
    output, expected = (
        model.apply(observed[40:48]),
        model.apply(observed[48], history=observed[40:]),
    )
    assert_same(model.apply(observed[48], history=output), expected)
    named = output.rename(filled="sst", error="sst_error", was_filled="sst_was_filled")
    assert_same(model.apply(observed[48], history=named), expected)
    with pytest.warns(UserWarning, match="history has no gaps"):
        model.apply(observed[48], history=output["filled"])


def test_the_mask_holds_for_the_history():
    _, observed, model = case()
    moving = observed["lon"] > 0.3 + 0.2 * (observed["time"].dt.day % 3)
    for mask in (moving, moving.isel(time=0, drop=True)):
        spoiled = observed.where(mask, 100)
        found = model.apply(spoiled[47:48], mask, history=spoiled)
        assert_same(found, model.apply(spoiled[47:48], mask, history=observed.where(mask)))


def test_a_history_may_be_a_list_of_days():
    _, observed, model = case()
    days, expected = list(observed[43:47]), model.apply(observed[47], history=observed[43:47])
    assert_same(model.apply(observed[47], history=days), expected)
    assert_same(model.apply(observed[47], history=list(map(model.apply, days))), expected)
    renamed = [own.rename(time="valid_time") for own in days]
    assert_same(model.apply(observed[47], history=renamed), expected)
    with pytest.raises(TypeError, match="a list of either"):
        model.apply(observed[47], history=["yesterday.nc"])


def test_a_day_that_the_history_has_twice_counts_once():
    _, observed, model = case()
    twice = xr.concat([observed[46:47] + 1, observed[43:47], observed[45:46]], "time")
    expected = model.apply(observed[47], history=observed[43:47])
    assert_same(model.apply(observed[47], history=twice), expected)
    flagged = twice.assign_coords(sea=xr.ones_like(twice, bool))
    today = observed[47].assign_coords(sea=xr.ones_like(observed[47], bool))
    found = model.apply(today, "sea", history=flagged)
    np.testing.assert_allclose(found["filled"], expected["filled"], atol=2e-4)


def test_members_help_only_themselves():
    _, observed, model = case()
    both = xr.concat([observed, observed[:, ::-1].assign_coords(lat=observed["lat"])], "member")
    both = both.assign_coords(member=["b", "a"])
    found = model.apply(both[:, 46:48], history=both[::-1])
    for member in both:
        assert_same(found.sel(member=member["member"]), model.apply(member[46:48], history=member))


def test_a_saved_model_gives_the_same(tmp_path):
    _, observed, model = case("fill")
    model.to_netcdf(tmp_path / "model.nc", field=False)
    found = xeof.open_result(tmp_path / "model.nc").apply(observed[50], history=observed)
    assert_same(found, model.apply(observed[50], history=observed))


def test_a_history_that_cannot_be_placed_is_refused():
    _, observed, model = case()
    with pytest.raises(ValueError, match=r"model has dates, and the history \d+ unlabelled"):
        model.apply(observed[47], history=observed[:47].drop_vars("time"))
    with pytest.raises(ValueError, match="another grid"):
        model.apply(observed[47], history=observed[:47, 1:])
    with pytest.raises(ValueError, match="history runs along"):
        model.apply(observed[47], history=observed.expand_dims(member=2))
    unordered = observed[:12].drop_vars("time").rename(time="member")
    with pytest.raises(ValueError, match="in order of time"):
        unordered.eof.dineof(2, dim="member").apply(unordered, history=unordered)


def test_an_unlabelled_history_comes_just_before():
    observed = case()[1][:30, :10, :10].drop_vars("time")
    model = observed[:24].eof.dineof(4)
    batch = model.apply(observed[20:], history=[])
    assert_same(model.apply(observed[28], history=observed[20:28]), batch.isel(time=8))


def test_the_flow_carries_an_image_into_an_empty_one():
    truth = weather.drifting((22, 36, 40))
    observed = cloudy(truth, 0.3)
    model = xeof.fill(observed[:18])
    assert "flow into the latest image" in kept(model)
    found = model.apply(observed[21] * np.nan, history=observed)["filled"]
    assert rmse(found, truth[21]) < 0.6 * rmse(truth[20].drop_vars("time"), truth[21])


def test_stations_recall_their_lagged_covariances(tmp_path):
    truth = weather.stations(760, 12)
    observed = truth.where(np.random.default_rng(0).random(truth.shape) > 0.3)
    xeof.fill(observed[:700]).to_netcdf(tmp_path / "model.nc", field=False)
    model = xeof.open_result(tmp_path / "model.nc")
    assert "saved lagged covariances of each level" in kept(model)
    assert gain(model, observed, truth, 700) < 0.65


def test_levels_help_each_other():
    truth = weather.deep_eddies((18, 16, 20))
    levels = [cloudy(level, seed=seed) for seed, level in enumerate(truth)]
    observed = xr.concat(levels, "depth").transpose("time", ...)
    model = xeof.fill(observed[:14])
    assert "levels" in kept(model)
    assert gain(model, observed, truth, 14) < 1


def test_logs_directions_and_a_domain_in_one_dataset():
    truth = case()[0][:, :14, :14]
    anomaly, never = truth - 290, (truth["lat"] > 31.15) & (truth["lon"] > 1.05)
    angles = (30 * anomaly % 360).assign_attrs(units="degree_true")
    data = xr.Dataset({"chl": np.exp(anomaly / 2), "wdir": angles})
    observed = data.where(case()[1].notnull() & ~never)
    domain = {"chl": never, "wdir": None}
    model = observed.isel(time=slice(FITTED)).eof.fill(transform={"chl": "log"}, domain=domain)
    new = observed.isel(time=slice(FITTED, None)).where(observed["time"].dt.day % 3 > 0)
    helped, alone = model.apply(new, history=observed), model.apply(new)

    def errors(found):
        turned = (found["wdir"] - data["wdir"] + 180) % 360 - 180
        logs = np.log(found["chl"] / data["chl"])
        return np.array([rmse(own, 0) for own in (turned, logs, logs.where(never))])

    assert (errors(helped) < 0.8 * errors(alone)).all()
    assert_array_equal(helped["chl_error"] > 0, alone["chl_was_filled"])


@pytest.mark.parametrize(
    "file", ["1/fill", "1/dineof", "1/model", "1/dataset", "2/domain", "2/dataset"]
)
def test_a_model_of_an_old_format_takes_a_history(file):
    model = xeof.open_result(DATA / f"format_{file}.nc")
    data = xr.concat(data_of(file[2:]), "time")
    new = data.isel(time=[20, 36]) * np.nan
    alone, helped = model.apply(new), model.apply(new, history=data)
    name = "sst" if isinstance(data, xr.Dataset) else "filled"
    truth = inputs()["whole"]
    if isinstance(data, xr.Dataset):
        # Its min_coverage leaves empty images open.
        new = data.isel(time=slice(20, None))
        alone, helped = model.apply(new), model.apply(new, history=data)
    assert rmse(helped[name], truth) < rmse(alone[name], truth)
    assert helped.notnull().equals(alone.notnull())


def test_windows_give_a_missing_day_its_slot():
    times, shown = np.array([0.0, 30, 31, 40, 41, 43, 44, 44]), np.ones(8, bool)
    lags, ages = Memory(length=10).windows(times, shown, np.array([7]))
    assert lags[0, ::-1].tolist() == [0, 2, BLANK, 3, 4, BLANK, BLANK, BLANK, 5, 6, BLANK]
    assert_allclose(ages[0, ::-1], [0, 1, 2, 3, 4, 6.25, 8.5, 10.75, 13, 14, 15])


def test_the_filter_is_that_of_the_fit():
    rng, steps = np.random.default_rng(0), np.array([1, 2.5, 1, 1])
    values, maps = rng.standard_normal((5, 9)), rng.standard_normal((9, 4))
    values[rng.random(values.shape) < 0.4] = np.nan
    evidence = Evidence.of(Blocks.split(values), np.ones((5, 1)), maps, np.ones(9))
    memory, variances = np.array([0.9, 0.5, 0]), np.array([1, 0.5, 2])
    ages = np.append(np.cumsum(steps[::-1])[::-1], 0)[None]
    found, _ = TimeFilter(0.7, memory).smoothed(
        Evidence(*(e[None] for e in evidence)), ages, variances
    )
    expected = solve_in_time(evidence.normal.T, 0.7 / variances, evidence.rhs.T, memory, steps)
    assert_allclose(found[0], expected.T, atol=1e-4)
