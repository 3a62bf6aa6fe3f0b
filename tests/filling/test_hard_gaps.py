"""Values and error bars in long and recurring gaps, at scarce cells, and across levels."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import xeof
from benchmarks.synthetic import clouds, smooth_noise
from tests.support.results import reopened
from xeof.filling.hard_gaps import HardGaps
from xeof.filling.tiles.tile import Tile
from xeof.filling.uncertainty.features import Features, Unknown
from xeof.linalg.masked import pair_products, times_packed, unpack

FILLERS = pytest.mark.parametrize("filler", [xeof.dineof, xeof.fill])
WEATHER = np.hypot(0.6, 0.15)


def grid(values, freq="D", **dates):
    nt, ny, nx = values.shape
    time = xr.date_range("2020", periods=nt, freq=freq, **dates)
    coords = {"time": time, "lat": np.linspace(30, 40, ny), "lon": np.linspace(0, 10, nx)}
    return xr.DataArray(values, coords, list(coords), "f")


def cyclic(period, freq, size=1.0, cycles=4, **dates):
    """The truth and its cloudy copy: weather on a cycle of `period` steps."""
    rng, shape = np.random.default_rng(0), (cycles * period, 10, 10)
    t, y = np.arange(shape[0])[:, None, None], np.linspace(0, 1, 10)[:, None]
    cycle = 15 - 8 * y + size * (3 + 3 * y) * np.cos(2 * np.pi * (t / period - 0.6))
    weather = 0.6 * smooth_noise(rng, shape, (1.2, 2, 2)) + 0.15 * rng.standard_normal(shape)
    truth = grid(cycle + weather, freq, **dates)
    return truth, truth.where(~clouds(rng, *shape, 0.4))


def assert_honest(filled, error, truth, where):
    """The band holds the truth, and not by being wide. Returns the RMSE."""
    miss, error = ((own.where(where & (error > 0))).values for own in (filled - truth, error))
    rmse = np.sqrt(np.nanmean(miss**2))
    assert np.mean((abs(miss) <= 1.96 * error)[miss == miss]) > 0.85
    assert np.sqrt(np.nanmean(error**2)) < 2.2 * rmse
    return rmse


@FILLERS
@pytest.mark.parametrize("blank", ["one summer", "every winter", "the north in winter"])
def test_long_gaps_keep_their_season_and_their_errors(filler, blank):
    truth, gappy = cyclic(73, "5D")
    month, year = truth["time"].dt.month, truth["time"].dt.year
    gap = (year == 2021) & month.isin(range(5, 11)) if blank == "one summer" else month < 5
    gap = gap & (truth["lat"] > 35) if "north" in blank else gap
    result = filler(gappy.where(~gap))
    assert assert_honest(result.filled, result.error, truth, gap) < 1.6 * WEATHER
    real = np.sqrt(((result.filled - truth) ** 2).where(result.was_filled).mean())
    assert result.validation.attrs["rmse"] == pytest.approx(real, rel=0.5)
    assert result.validation.attrs["rmse"] > result.validation.attrs["holdout_rmse"]


@pytest.mark.parametrize(
    ("period", "freq", "dates", "found"),
    [
        (24, "h", {}, "daily"),
        (12, "MS", {}, "annual"),
        (36, "10D", {"calendar": "360_day"}, "annual"),
    ],
)
def test_cycles_are_found_in_any_calendar_and_reach_new_images(
    period, freq, dates, found, tmp_path
):
    truth, gappy = cyclic(period, freq, cycles=6, **dates)
    model = reopened(gappy[:-period].eof.dineof(4), tmp_path)
    assert f"cycles      {found}" in repr(model)
    empty = model.apply(truth[-period:] * np.nan)
    assert assert_honest(empty["filled"], empty["error"], truth[-period:], True) < 1.3 * WEATHER


def test_an_image_with_no_date_finds_its_own_season():
    truth, gappy = cyclic(12, "MS", cycles=6)
    out = gappy.eof.dineof(4).apply(gappy[7].drop_vars("time"))
    assert np.sqrt(((out["filled"] - truth[7]) ** 2).where(out["was_filled"]).mean()) < WEATHER


def test_a_field_with_no_cycle_is_given_none():
    assert "cycles" not in repr(cyclic(73, "5D", size=0)[1].eof.dineof(4))


def test_anomaly_still_says_what_the_eofs_show():
    truth, gappy = cyclic(73, "5D")
    winter = truth["time"].dt.month < 5
    result = gappy.where(~winter).eof.dineof(3, anomaly="month")
    assert assert_honest(result.filled, result.error, truth, winter) < 1.6 * WEATHER
    assert result.variance[0] < 0.1 * gappy.eof.dineof(3).variance[0]


def test_the_score_leaves_out_gaps_that_stay_open():
    truth, gappy = cyclic(73, "5D")
    gappy = gappy.where(truth["time"].dt.month > 4)
    every, some = (gappy.eof.dineof(4, **own).validation for own in ({}, {"max_gap": 3}))
    assert some.attrs["rmse"] == pytest.approx(every.attrs["holdout_rmse"], rel=0.05)
    assert every.attrs["rmse"] > 1.3 * some.attrs["rmse"]


@FILLERS
def test_rarely_seen_cells_have_larger_errors_that_hold(filler):
    rng, shape = np.random.default_rng(2), (90, 20, 20)
    truth = grid(smooth_noise(rng, shape, (2, 3, 3)) + 2 * smooth_noise(rng, shape[1:], 3))
    rare = xr.DataArray(rng.random(shape[1:]) < 0.06, dims=("lat", "lon"))
    seen = rng.random(shape).argsort(axis=0) < rng.choice([1, 2, 4, 8], shape[1:])
    result = filler(
        truth.where(
            xr.where(rare, truth.copy(data=seen), ~truth.copy(data=clouds(rng, *shape, 0.4)))
        )
    )
    assert_honest(result.filled, result.error, truth, rare)
    error = result.error.where(result.was_filled)
    assert filler is xeof.fill or error.where(rare).mean() > 2 * error.where(~rare).mean()


@FILLERS
def test_a_few_dry_days_do_not_make_a_cell_dry_for_ever(filler):
    rng, shape = np.random.default_rng(0), (14, 24, 24)
    truth = grid(10 * np.maximum(smooth_noise(rng, shape, (0.7, 3, 3)) - 0.6, 0) ** 2)
    gappy = truth.where(~clouds(rng, *shape, 0.5))
    result, dry = filler(gappy), gappy.max("time") == 0
    assert result.error.where(result.was_filled).min() > 0
    assert result.filled.where(dry).max() > 0.1
    assert_honest(result.filled, result.error, truth, True)


def test_a_cell_that_has_long_been_constant_keeps_its_value_but_not_for_certain():
    truth, gappy = cyclic(30, "D")
    gappy[:, 0, 0] = gappy[:, 0, 0] * 0
    result = gappy.eof.dineof(3)
    assert (result.filled[:, 0, 0] == 0).all()
    error = result.error[:, 0, 0].where(result.was_filled[:, 0, 0])
    assert 0 < error.min() <= error.max() < 0.15 * truth.std("time").mean()


@FILLERS
def test_apply_under_a_larger_gap_than_any_in_the_fit(filler):
    rng, shape = np.random.default_rng(3), (90, 12, 40)
    truth = grid(smooth_noise(rng, shape, (1, 3, 3)) + 0.1 * rng.standard_normal(shape))
    west = truth["lon"] < 7
    out = filler(truth[:70].where(~clouds(rng, 70, 12, 40, 0.1))).apply(truth[70:].where(~west))
    assert_honest(out["filled"], out["error"], truth[70:], west)


@pytest.fixture(scope="module")
def alike():
    """Five fields that share most of their variance, and the gaps of them all."""
    rng, shape = np.random.default_rng(1), (50, 14, 14)
    shared, *own = (smooth_noise(rng, shape, (0.7, 2, 2)) for _ in range(6))
    truth = xr.concat([grid(shared + 0.2 * v) for v in own], pd.Index(range(5), name="depth"))
    return truth, grid(clouds(rng, *shape, 0.5))


@FILLERS
def test_errors_are_alike_at_all_levels(filler, alike):
    truth, gaps = alike
    result, box = filler(truth.where(~gaps)), (truth["lat"] < 33) & (truth["lon"] < 3)
    band = result.propagate(box)
    real = truth.weighted(result.weights * box).mean(["depth", "lat", "lon"])
    assert_honest(band["value"], band["error"], real, True)
    means = result.sample(12).weighted(result.weights * box).mean(["depth", "lat", "lon"])
    # Members are joined to the observations, so they are judged about their own mean.
    spread = means.var("member", ddof=1).mean() * (1 + 1 / 12)
    miss = ((means.mean("member") - real) ** 2).mean()
    assert np.sqrt(spread / miss) == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("sign", [1, -1])
def test_ensembles_link_the_errors_of_variables(alike, sign):
    truth, gaps = alike
    data = xr.Dataset(
        {"a": truth.sel(depth=0, drop=True), "b": sign * truth.sel(depth=1, drop=True)}
    )
    result = data.where(~gaps).eof.dineof()
    real, drawn = ((own - result.filled).where(gaps) for own in (data, result.sample(2)))
    expected = float(xr.corr(real["a"], real["b"]))
    assert xr.corr(drawn["a"], drawn["b"]) == pytest.approx(expected, abs=0.2)
    assert sign * expected > 0.7


def test_ensembles_have_the_observed_texture_in_gaps_of_any_size():
    rng, shape = np.random.default_rng(4), (24, 40, 40)
    truth = grid(sum(cells * smooth_noise(rng, shape, (0.7, cells, cells)) for cells in (1, 3, 9)))
    gappy = truth.where(~clouds(rng, *shape, 0.3))
    gappy[10:14] = np.nan
    member = gappy.eof.fill().sample(1)[0]
    steps, gaps = member.diff("lon") ** 2, gappy.isnull().rolling(lon=2).sum()[..., 1:]
    observed = (gappy.diff("lon") ** 2).mean()
    for own in (steps.where(gaps == 2), steps.where(gaps == 1), steps[10:14]):
        assert np.sqrt(own.mean() / observed) == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_ensembles_do_not_inherit_the_speckle_of_a_fill(noise):
    """Ragged clouds give neighbours different loadings, so `filled` itself is rough."""
    rng, shape = np.random.default_rng(6), (30, 28, 28)
    truth = grid(smooth_noise(rng, shape, (1, 4, 4)) + noise * rng.standard_normal(shape))
    ragged = smooth_noise(rng, shape, (0, 5, 5)) + 0.3 * rng.standard_normal(shape) > 0.1
    result = truth.where(~ragged).eof.dineof()
    member = result.sample(1)[0]
    assert (member == truth).values[~ragged].all()
    for dim in ("lat", "lon"):
        for order in (1, 2):
            drawn, real = (own.diff(dim, order).std() for own in (member, truth))
            assert drawn / real == pytest.approx(1, abs=0.2)


@FILLERS
def test_ensembles_keep_their_spread_and_the_steps_that_are_always_there(filler):
    rng, shape = np.random.default_rng(5), (40, 20, 20)
    terrain = 5 * rng.standard_normal(shape[1:])
    truth = grid(terrain + smooth_noise(rng, shape, (0.7, 2, 2)))
    result = filler(truth.where(~clouds(rng, *shape, 0.4)))
    members = result.sample(8).where(result.was_filled)
    scores = (members - result.filled) / result.error
    assert np.sqrt((scores**2).mean()) == pytest.approx(1, abs=0.15)
    # The truth should differ from a member as another member does.
    apart = [float(((members[1:] - own) ** 2).mean()) ** 0.5 for own in (members[0], truth)]
    assert apart[0] == pytest.approx(apart[1], rel=0.15)


def test_outages_that_all_last_long_are_rehearsed_as_long():
    rng = np.random.default_rng(1)
    values = smooth_noise(rng, (400, 5, 5), (1, 2, 2)).reshape(400, 25)
    values += 0.4 * smooth_noise(rng, (400, 5, 5), (1, 0, 0)).reshape(400, 25)
    truth = xr.DataArray(values * np.exp(rng.normal(0, 0.8, 25)), dims=("time", "station"))
    truth = truth.assign_coords(time=xr.date_range("2020", periods=400))
    outage = smooth_noise(rng, (400, 5, 5), (12, 0, 0)).reshape(400, 25) > 0.7
    result = truth.where(~outage).eof.dineof()
    miss, error = (result.filled - truth).values[outage], result.error.values[outage]
    assert 0.9 < np.mean(abs(miss) < 1.96 * error) < 0.99
    assert result.validation.attrs["rmse"] == pytest.approx(np.sqrt(np.mean(miss**2)), rel=0.2)


def test_a_season_that_is_most_of_the_year_is_widened_in_every_year():
    month = np.arange(60) % 12
    seen = np.ones((60, 10), bool)
    seen[month < 8, :3] = False
    held = HardGaps.of(seen).widened(True, np.random.default_rng(0))
    assert (held[:, :3] == np.isin(month, (8, 9))[:, None]).all()
    assert not held[:, 3:].any()


def test_the_size_of_an_image_is_known_far_into_its_gaps():
    values = np.random.default_rng(2).standard_normal((3, 30, 40))
    values[1] = 4 * values[0]
    values[..., 20:] = values[2] = np.nan
    maps = np.zeros((30, 40, 2))
    tile = Tile.of(values, np.ones((3, 2)), maps, 1, 1.0, tuple(map(np.arange, values.shape)))
    unknown = Unknown(np.ones(3), *np.zeros((2, 3, 1)), np.zeros((30, 40, 2)), [0])
    [(_, size)] = Features(8.5).of(tile, unknown, ["size of the image"])
    assert (size[1] - size[0])[:, -1] == pytest.approx(np.log(16), abs=0.7)
    assert (size[2] == 0).all()


def test_the_rarest_cells_are_rehearsed_apart_from_a_coast():
    rng = np.random.default_rng(0)
    seen = rng.random((400, 200)) < np.repeat([0.01, 0.15, 0.9], [3, 40, 157])
    hard = HardGaps.of(seen)
    assert hard.scarce.sum(axis=1).tolist() == [3, 40]
    held = hard.thinned(hard.scarce[0], np.arange(200), rng)
    assert 0 < (seen & ~held).sum(axis=0)[held.any(axis=0)].max() <= seen[:, :3].sum(axis=0).max()


def test_long_gaps_are_rehearsed_by_widening_them():
    seen = np.random.default_rng(0).random((100, 30)) > 0.2
    seen[40:60] = False
    seen[[39, 60]] = True
    hard = HardGaps.of(seen)
    assert hard.long[40:60].all()
    for forward, rows in ((True, slice(60, 70)), (False, slice(30, 40))):
        held = hard.widened(forward, np.random.default_rng(0))
        np.testing.assert_array_equal(held[rows], seen[rows])
        assert held.sum() < 1.1 * seen[rows].sum()


def test_a_product_with_packed_matrices():
    rng = np.random.default_rng(0)
    packed, vectors = pair_products(rng.random((4, 9))) @ rng.random((9, 6)), rng.random((4, 6))
    expected = np.einsum("mij,jm->im", unpack(packed, 4), vectors)
    np.testing.assert_allclose(times_packed(packed, vectors), expected)
