"""The basis, the penalty and the gaps, through `fpca`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.integrate import simpson
from scipy.interpolate import BSpline

from tests.support.curves import TEMPERATURE, cycles, labels, with_runs_removed
from tests.support.fields import rmse
from xeof.curves.fpca import fpca
from xeof.curves.smoothing.basis import fourier, splines

DEPTH = labels("depth", np.geomspace(1, 2000, 40), units="m")


def profiles(count=60, seed=0):
    rng = np.random.default_rng(seed)
    warmth, thickness = rng.normal(15, 3, (count, 1)), rng.normal(200, 30, (count, 1))
    values = 4 + warmth * np.exp(-DEPTH.values / thickness)
    return xr.DataArray(values, {"depth": DEPTH}, ("cast", "depth"))


@pytest.mark.parametrize("basis", [fourier(2, 7, 9), splines(np.linspace(1, 3, 30) ** 2, 12)])
def test_a_basis_is_orthonormal_and_its_penalty_is_the_integral(basis):
    points, step = np.linspace(basis.start, basis.stop, 4001, retstep=True)
    values = basis(points)
    slope = np.gradient(values, step, axis=0, edge_order=2)
    rough = np.gradient(slope, step, axis=0, edge_order=2)
    if basis.periodic:
        rough = np.gradient(rough, step, axis=0, edge_order=2) + (2 * np.pi / 7) ** 2 * slope
    gram, penalty = (simpson(a[:, None] * a[..., None], dx=step, axis=0) for a in (values, rough))
    assert_allclose(gram, np.eye(basis.size), atol=1e-8)
    assert_allclose(penalty, np.diag(basis.roughness), atol=2e-3 * basis.roughness.max())


def test_splines_solve_the_penalised_problem_and_gcv_finds_its_minimum():
    x = np.sort(np.random.default_rng(0).uniform(0, 10, 80))
    noise = np.random.default_rng(1).normal(0, 0.3, (8, 80))
    curves = xr.DataArray(np.sin(x) + noise, {"x": x}, ("site", "x"))
    result = fpca(curves, 1, dim="x", n_basis=20)
    plain, fine = (
        BSpline(result.fit.frame.basis.spline[0], np.eye(20), 3),
        np.linspace(x[0], x[-1], 20001),
    )
    design, curvature = plain(x), plain(fine, 2)
    penalty = curvature.T @ curvature * (fine[1] - fine[0])

    def fit(weight):
        hat = design @ np.linalg.solve(design.T @ design + weight * penalty, design.T)
        smooth = curves.values @ hat.T
        return smooth, np.sum((curves.values - smooth) ** 2) / (80 - np.trace(hat)) ** 2

    chosen = result.choices["smoothing"]
    assert_allclose(result.smoothed, fit(chosen)[0], atol=1e-4)
    assert fit(chosen)[1] < min(fit(chosen * factor)[1] for factor in (0.01, 0.6, 1.7, 100))


@pytest.mark.parametrize(
    ("along", "period"),
    [
        (labels("month", np.arange(1, 13)), 12),
        (labels("time", np.arange(1, 13)), 12),
        (labels("hour", np.arange(24)), 24),
        (labels("dayofyear", np.arange(1, 367)), 366),
        (labels("day", np.arange(360.0)), 360),
        (labels("lon", np.arange(-180, 180, 5.0)), 360),
        (labels("lag", pd.timedelta_range(0, periods=48, freq="30min")), 1),
        (labels("time", xr.date_range("2001-05-03", periods=24, freq="h")), 1),
        (labels("time", xr.date_range("2001-01-01", periods=12, freq="MS")), 365),
        (labels("time", xr.date_range("2003-07-01", periods=366)), 366),
        (labels("time", xr.date_range("2000-01-01", periods=360, calendar="360_day")), 360),
        (
            labels("time", xr.date_range("2000-01-01", periods=73, freq="5D", calendar="noleap")),
            365,
        ),
        (labels("time", xr.date_range("2001-01-01", periods=200)), None),
        (labels("depth", np.arange(24.0)), None),
        (labels("x", np.arange(24.0), units="km"), None),
    ],
)
def test_the_period_comes_from_the_coordinate_unless_the_ends_do_not_meet(along, period):
    curves = cycles(along)
    result = fpca(curves, 2, dim=along.name)
    assert result.choices["period"] == pytest.approx(period)
    assert rmse(result.smoothed, cycles(along, noise=0)) < 0.07
    assert_allclose(result.evaluate(along.values[3:6]), result.harmonics[:, 3:6], atol=1e-12)
    assert fpca(cycles(along, trend=3), 2, dim=along.name).choices["basis"] == "bspline"


def test_ends_that_do_not_meet_are_found_through_gaps_and_in_either_direction():
    walks = np.random.default_rng(0).normal(0, 1, (35, 365)).cumsum(axis=1)
    for curves in (TEMPERATURE + TEMPERATURE.day / 70, TEMPERATURE.copy(data=walks)):
        for gappy in (curves, with_runs_removed(curves)):
            assert "the ends do not meet" in repr(fpca(gappy, 1, dim="day"))
    with pytest.warns(UserWarning, match="ends of the curves do not meet"):
        assert fpca(curves, 1, dim="day", period=365).choices["basis"] == "fourier"


def test_a_stated_period_folds_several_cycles():
    hours = labels("time", xr.date_range("2001-05-03", periods=24, freq="h"))
    days = xr.concat([cycles(hours, noise=0)] * 3, "time")
    days["time"] = xr.date_range("2001-05-03", periods=72, freq="h")
    result = fpca(days, 2, period="24h")
    assert (result.choices["n_basis"], result.choices["period"]) == (23, 1)
    assert_allclose(result.smoothed, days, atol=1e-5)


def test_the_choices_repeat_the_fit():
    first = fpca(TEMPERATURE, 2, dim="day")
    xr.testing.assert_allclose(fpca(TEMPERATURE, 2, dim="day", **first.choices).pcs, first.pcs)


@pytest.mark.parametrize("seed", range(4))
def test_runs_of_gaps_leave_the_harmonics_and_scores(seed):
    complete = fpca(TEMPERATURE, 2, dim="day")
    gappy = fpca(with_runs_removed(TEMPERATURE, seed), 2, dim="day")
    assert gappy.choices["basis"] == "fourier"
    assert (abs(xr.dot(gappy.harmonics, complete.harmonics, dim="day")) > 0.99).all()
    assert xr.corr(gappy.scores, complete.scores, "station")[0] > 0.99


def test_a_long_gap_borrows_its_shape():
    hidden = (TEMPERATURE.station == "Winnipeg") & (abs(TEMPERATURE.day - 190) < 90)
    filled = fpca(TEMPERATURE.where(~hidden), 2, dim="day").smoothed
    assert rmse(filled.where(hidden), TEMPERATURE) < 1


def test_a_curve_with_one_value_stays_among_the_others():
    lone = TEMPERATURE.where((TEMPERATURE.station != "Halifax") | (TEMPERATURE.day == 20.5))
    assert rmse(fpca(lone, 2, dim="day").smoothed[1], TEMPERATURE[1]) < 2.5


@pytest.mark.parametrize("drop", [False, True])
def test_a_gap_that_all_curves_share_does_not_swing(drop):
    result = fpca(TEMPERATURE.where(abs(TEMPERATURE.day - 120) > 30, drop=drop), 2, dim="day")
    assert abs(result.evaluate(TEMPERATURE.day, "smoothed") - TEMPERATURE).max() < 6


def test_sparse_curves_each_seen_on_a_few_days():
    days = labels("day", np.arange(365) + 0.5)
    noisy, truth = cycles(days, 300, noise=0.2), cycles(days, 300, noise=0)
    sparse = noisy.where(np.random.default_rng(1).random(noisy.shape) < 0.03)
    result = fpca(sparse, 2, dim="day")
    assert result.choices["period"] == 365
    assert rmse(result.smoothed, truth) < 0.2


def test_one_time_for_every_step_means_unit_steps():
    curves = cycles(labels("time", np.arange(20)))
    stuck = curves.assign_coords(time=np.zeros(20))
    assert_allclose(fpca(stuck, 2).smoothed, fpca(curves, 2).smoothed)


def test_a_basis_too_small_for_the_detail_says_so():
    waves = cycles(labels("x", np.arange(900.0))) + np.sin(np.arange(900) / 5.5)
    assert "raise n_basis" in repr(fpca(waves, 2, dim="x"))
    assert "raise n_basis" not in repr(fpca(waves, 2, dim="x", n_basis=300))


def test_profiles_that_end_at_different_depths():
    truth = profiles()
    bottom = xr.DataArray(np.random.default_rng(1).uniform(100, 1500, 60), dims="cast")
    result = fpca(truth.where(truth.depth < bottom), 2, dim="depth")
    reached = truth.depth < bottom.max()
    assert result.choices["basis"] == "bspline"
    assert rmse(result.smoothed, truth) < 0.05
    assert (result.mean.notnull() == reached).all()
    assert result.evaluate([0.5, 1900]).isnull().all()


@pytest.mark.parametrize(("factor", "offset", "stretch"), [(1e-9, 0, 1), (1, 1e5, 1), (1, 0, 1e6)])
def test_units_do_not_matter(factor, offset, stretch):
    curves = with_runs_removed(
        profiles() + np.random.default_rng(0).normal(0, 0.1, (60, 40)), 0, 0.3, 8
    )
    other = (curves * factor + offset).assign_coords(depth=curves.depth * stretch)
    assert_allclose(fpca(other, 2, dim="depth").pcs, fpca(curves, 2, dim="depth").pcs, atol=1e-5)


@pytest.mark.parametrize(
    ("curves", "keywords", "message"),
    [
        (TEMPERATURE[:, :20], {"n_basis": 25}, "too few points for the basis"),
        (TEMPERATURE[:, :3], {}, "too few points for the basis"),
        (TEMPERATURE[:, :1], {}, "too few points for the basis"),
        (TEMPERATURE[:, :70], {"period": 365, "smoothing": 0}, "too few points for the basis"),
        (TEMPERATURE, {"n_basis": 10}, "odd number"),
        (TEMPERATURE, {"n_basis": 2.5}, "whole number"),
        (TEMPERATURE, {"basis": "wavelet"}, "'fourier', 'bspline'"),
        (TEMPERATURE, {"basis": "bspline", "period": 365}, "no period"),
        (TEMPERATURE, {"period": "1D"}, "positive number"),
        (TEMPERATURE, {"smoothing": -1}, "smoothing=-1"),
        (TEMPERATURE, {"dim": "station"}, "a number or a date"),
        (TEMPERATURE, {"dim": ("station", "day")}, "one dimension"),
        (TEMPERATURE[0], {}, "only one curve"),
        (TEMPERATURE * 0 + TEMPERATURE[0].values, {}, "all the same"),
        (TEMPERATURE, {"n": 35}, "from 1 to 34"),
        (TEMPERATURE.rename(station="mode"), {}, "uses the name 'mode'"),
    ],
)
@pytest.mark.filterwarnings("ignore:The ends")
def test_errors_name_the_cause(curves, keywords, message):
    with pytest.raises(ValueError, match=message):
        fpca(curves, **{"dim": "day"} | keywords)
