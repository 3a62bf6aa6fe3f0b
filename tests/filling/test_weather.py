"""The stages after kriging: each is kept where it is called for, and left elsewhere."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xeof
from tests.support import weather
from tests.support.fields import cloudy, eddies, rmse
from xeof.filling import fitting, methods
from xeof.filling.flow.motion import Warp
from xeof.filling.lagged.autoregression import Autoregression
from xeof.filling.tiles.raster import raster

FIELDS = {
    "flow": lambda: weather.drifting((14, 40, 44)),
    "lagged covariances": lambda: weather.stations(700, 12),
    "coasts": lambda: weather.peninsula((20, 40, 40)),
    "regions": weather.two_regimes,
    "levels": weather.deep_eddies,
}


@cache
def case(kind):
    truth = FIELDS[kind]()
    hidden = np.random.default_rng(0).random(truth.shape) < 0.3
    if kind == "levels":
        each = [cloudy(level, seed=number) for number, level in enumerate(truth)]
        observed = xr.concat(each, "depth").transpose("time", ...)
        truth = truth.transpose("time", ...)
    else:
        observed = truth.where(~hidden) if truth.ndim == 2 else cloudy(truth)
    return truth.where(observed.isnull()), observed, xeof.fill(observed)


def kept(result):
    return [stage.kind for stage in result.fit.pipeline.stages[0] if stage.is_kept]


@pytest.mark.parametrize(
    ("kind", "most"),
    [
        ("flow", 0.6),
        ("lagged covariances", 0.5),
        ("coasts", 0.95),
        ("regions", 0.9),
        ("levels", 0.92),
    ],
)
def test_a_stage_lowers_the_error_where_it_is_called_for(kind, most, monkeypatch):
    truth, observed, result = case(kind)
    kriged = fitting.Recipe(**vars(fitting.FILL) | {"stages": fitting.FILL.stages[:1]})
    monkeypatch.setattr(methods, "FILL", kriged)
    near = truth.where(abs(truth.lon - 2) < 0.45) if kind == "coasts" else truth
    assert rmse(result.filled, near) < most * rmse(xeof.fill(observed).filled, near)
    assert kind in kept(result) and f"{kind} " in repr(result) and "less error" in repr(result)
    inside = (abs(result.filled - truth) <= 1.96 * result.error).sum() / truth.count()
    assert 0.9 < inside < 0.99
    xr.testing.assert_equal(result.filled.where(observed.notnull()), observed)


def test_a_field_that_stands_still_keeps_no_stage_for_other_kinds():
    result = xeof.fill(cloudy(eddies()))
    assert kept(result)[0] == "kriging" and not set(kept(result)) & {*FIELDS}
    assert "regions, coasts, flow, lagged covariances, levels" in repr(result)


@pytest.mark.parametrize("kind", FIELDS)
def test_storage_order_and_chunks_change_nothing(kind):
    _, observed, result = case(kind)
    turned = observed.isel(dict.fromkeys(observed.dims, slice(None, None, -1))).T
    filled = xeof.fill(turned.chunk(time=7)).filled
    assert filled.chunks
    filled = filled.isel(dict.fromkeys(observed.dims, slice(None, None, -1))).T
    assert abs(filled - result.filled).max() < 1e-2 * observed.std()


@pytest.mark.parametrize("kind", ["regions", "levels"])
def test_a_new_image_does_not_depend_on_those_that_come_with_it(kind):
    _, observed, result = case(kind)
    together, alone = result.apply(observed[:4]), result.apply(observed[1:2])
    xr.testing.assert_allclose(together.isel(time=[1]), alone, atol=1e-3)


def test_levels_with_the_same_gaps_cost_no_kriging():
    truth = weather.deep_eddies()
    assert "levels" not in kept(xeof.fill(truth.where(cloudy(truth[0], seed=1).notnull().variable)))


def test_the_flow_is_the_true_one_whichever_way_the_labels_run():
    _, observed, result = case("flow")
    for flow in (result.flow, xeof.fill(observed[:, ::-1]).flow):
        assert flow["flow_lat"].median() == pytest.approx(1, abs=0.1)
        assert flow["flow_lon"].median() == pytest.approx(-2, abs=0.1)
    with pytest.raises(ValueError, match="A flow needs 3 images"):
        case("lagged covariances")[2].flow  # noqa: B018


def test_rain_moves_in_square_roots_and_stays_above_zero():
    truth = weather.showers((14, 40, 44), shear=2)
    observed = cloudy(truth)
    result, gaps = xeof.fill(observed), truth.where(observed.isnull())
    assert "flow" in kept(result) and "square roots" in repr(result) and result.filled.min() >= 0
    assert rmse(result.filled, gaps) < 0.55 * rmse(xeof.dineof(observed).filled, gaps)


def test_thin_cloud_is_kept_where_it_was_seen_and_spreads_no_further():
    truth = eddies(24, 30, 40)
    clean, dirty = cloudy(truth), cloudy(weather.with_thin_cloud(truth))
    result, gaps = xeof.fill(dirty), truth.where(clean.isnull())
    assert rmse(result.filled, gaps) < 1.2 * rmse(xeof.fill(clean).filled, gaps)
    xr.testing.assert_equal(result.filled.where(dirty.notnull()), dirty)


def test_bins_are_filled_as_well_as_their_grid_and_a_mesh_nearly():
    truth = eddies(24, 30, 40)
    observed = cloudy(truth)
    on_grid = rmse(xeof.fill(observed).filled, truth.where(observed.isnull()))
    bins, gaps = weather.as_bins(observed), weather.as_bins(truth)
    gaps, result = gaps.where(bins.isnull()), xeof.fill(bins)
    assert rmse(result.filled, gaps) == pytest.approx(on_grid, rel=0.03)
    assert result.sample(1).notnull().all() and (result.propagate()["error"] > 0).any()
    down, across = np.random.default_rng(1).uniform(-0.8, 0.8, (2, bins.sizes["bin"]))
    mesh = xeof.fill(bins.assign_coords(lat=bins.lat + down, lon=bins.lon + across)).filled
    assert rmse(mesh.variable, gaps.variable) < 0.75 * rmse(xeof.dineof(bins).filled, gaps)


@given(st.integers(1, 300), st.floats(0.5, 4), st.integers(0, 99))
def test_every_place_gets_one_node_however_they_crowd(count, crowding, seed):
    lat, lon = np.random.default_rng(seed).random((2, count)) ** crowding * [[60], [359]]
    nodes = raster(lat.round(1), lon.round(1), 4)
    assert sorted(nodes[nodes >= 0]) == list(range(count)) and nodes.size <= 4 * count + 4


def test_a_cubic_warp_is_exact_for_a_parabola():
    y, x = np.indices((9, 11), "f4")
    shift = np.broadcast_to(np.float32([0.3, -1.4])[:, None, None, None], (2, 1, 9, 11))
    moved = Warp.by(shift)((y**2 + x * y)[None], cubic=True)[0]
    exact = (y + 0.3) ** 2 + (x - 1.4) * (y + 0.3)
    np.testing.assert_allclose(moved[2:-3, 4:-3], exact[2:-3, 4:-3], rtol=1e-5)


def test_the_autoregression_finds_the_conditional_mean_of_one_series():
    rng, values = np.random.default_rng(0), np.zeros((4000, 1), "f4")
    for row in range(1, len(values)):
        values[row] = 0.8 * values[row - 1] + rng.standard_normal()
    seen = np.ones_like(values)
    seen[5:-5:10] = 0
    found = Autoregression(1e-4).complete(values * seen, seen, np.ones(len(values), bool))
    exact = 0.8 / (1 + 0.8**2) * (np.roll(values, 1) + np.roll(values, -1))
    assert np.std((found - exact)[seen == 0]) < 0.05
