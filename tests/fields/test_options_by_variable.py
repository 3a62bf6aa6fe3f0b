"""Each variable of a Dataset may have its own value of an option."""

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import by_hand, cloudy, ocean, seasonal
from tests.support.results import reopened

A = seasonal(48, "360_day", trend=1)[:, 2:6, :5]
B = A.copy(data=ocean(48, 4, 5, seed=1, land=False).values + 0.5 * A.values[::-1])
BOTH = xr.Dataset({"a": A, "b": B})


def centred(field):
    return field - field.mean("time")


def detrended(field):
    steps = xr.DataArray(np.arange(48) - 23.5, dims="time")
    return centred(field) - steps * (steps * field).sum("time") / (steps**2).sum()


CASES = {
    "detrend": ({"a": True, "b": False}, detrended(A), centred(B)),
    "anomaly": ({"b": "month"}, centred(A), by_hand(B)[0]),
    "center": ({"a": False}, A, centred(B)),
    "standardize": ({"b": True}, centred(A), centred(B)),
}


def shares(*anomalies):
    """Of the variance, by a plain SVD, when every variable counts the same."""
    scaled = [own / np.sqrt((own**2).mean()) for own in anomalies]
    squares = np.linalg.svd(np.hstack([own.values.reshape(48, -1) for own in scaled]))[1] ** 2
    return squares[:3] / squares.sum()


@pytest.mark.parametrize("option", CASES)
def test_pca_removes_from_each_variable_what_was_asked(option, tmp_path):
    value, a, b = CASES[option]
    result = BOTH.eof.pca(3, weights=None, **{option: value})
    expected = shares(a, b / b.std("time") if option == "standardize" else b)
    for own in (result, reopened(result, tmp_path)):
        xr.testing.assert_allclose(BOTH - own.mean, xr.Dataset({"a": a, "b": b}), atol=1e-8)
        np.testing.assert_allclose(own.variance_fraction, expected, rtol=1e-6)
        xr.testing.assert_allclose(own.project(BOTH.isel(time=[30, 7])), result.pcs[[30, 7]])


def test_each_variable_has_its_own_base_period(tmp_path):
    periods = {"a": ("2000", "2001"), "b": ("2003", "2003")}
    result = reopened(BOTH.eof.pca(3, base_period=periods), tmp_path)
    for name, period in periods.items():
        expected = BOTH[name].sel(time=slice(*period)).mean("time")
        xr.testing.assert_allclose(result.mean[name], expected)
    xr.testing.assert_allclose(result.project(BOTH), result.pcs)


def test_months_and_days_of_the_year_side_by_side(tmp_path):
    time = xr.date_range("2000-01-01", periods=72, freq="15D", calendar="360_day")
    data = xr.Dataset({"a": ocean(72, 4, 5, land=False), "b": ocean(72, 4, 5, seed=1, land=False)})
    data, seasons = data.assign_coords(time=time), {"a": "month", "b": "dayofyear"}
    result = reopened(data.eof.pca(3, anomaly=seasons), tmp_path)
    anomalies = data.copy()
    for name, season in seasons.items():
        anomalies[name], climatology = by_hand(data[name], season)
        xr.testing.assert_allclose(result.climatology[name], climatology)
    xr.testing.assert_allclose(result.pcs, anomalies.eof.pca(3).pcs, atol=1e-6)
    xr.testing.assert_allclose(result.project(data.isel(time=slice(50, 53))), result.pcs[50:53])


def test_significance_tests_what_each_variable_has_left(tmp_path):
    result = BOTH.eof.pca(3, detrend={"a": True}, anomaly={"b": "month"})
    tests = reopened(result, tmp_path).significance(BOTH, permutations=19, resamples=0)
    expected = xr.Dataset({"a": detrended(A), "b": by_hand(B)[0]}).eof.pca(3).variance_fraction
    np.testing.assert_allclose(tests.observed_variance_fraction, expected, rtol=1e-3)
    np.testing.assert_allclose(tests.tested_fraction, expected, rtol=0.05)


@pytest.mark.parametrize("method", ["lseof", "rseof", "dineof", "fill"])
def test_methods_for_gaps_remove_from_each_variable_what_was_asked(method):
    data = xr.Dataset({"a": cloudy(A, 0.2), "b": cloudy(B, 0.2, seed=1)})
    result = getattr(xeof, method)(data, 3, detrend={"a": True}, anomaly={"b": "month"})
    analysed = getattr(result, "filled", data)
    assert (list(result.trend), list(result.climatology)) == (["a"], ["b"])
    line = analysed["a"].assign_coords(time=np.arange(48) / 12).polyfit("time", 1)
    np.testing.assert_allclose(result.trend["a"], line.polyfit_coefficients[0], rtol=0.02)
    xr.testing.assert_allclose(result.climatology["b"], by_hand(analysed["b"])[1])


def test_each_variable_has_its_own_limits(tmp_path):
    gaps = xr.zeros_like(A, bool)
    gaps[10:14, 0, 0] = gaps[20:22, 1, 1] = gaps[30, 1:] = gaps[5:45:4, 2, 3] = True
    data, ceiling, floor = BOTH.where(~gaps), float(A.median()), float(B.median())
    options = {
        "bounds": {"a": (None, ceiling), "b": (floor, None)},
        "min_coverage": {"a": 0.5},
        "max_gap": {"a": 4, "b": 2},
    }
    result = reopened(data.eof.fill(3, **options), tmp_path)
    expected = xr.Dataset({"a": gaps.copy(), "b": gaps.copy()})
    expected["a"][30] = expected["b"][10:14, 0, 0] = False
    xr.testing.assert_equal(result.was_filled, expected)
    estimates = result.filled.where(expected)
    assert (estimates["a"].max(), estimates["b"].min()) == (ceiling, floor)

    applied = result.apply(data)
    xr.testing.assert_equal(applied["a_was_filled"], expected["a"])
    xr.testing.assert_equal(applied["b_was_filled"], gaps)
    assert (applied["a"].where(gaps).max(), applied["b"].where(gaps).min()) == (ceiling, floor)


def test_a_dict_of_defaults_changes_nothing_and_an_unknown_variable_is_refused():
    same = BOTH.eof.pca(2, detrend={"a": False, "b": False})
    xr.testing.assert_identical(same.pcs, BOTH.eof.pca(2).pcs)
    with pytest.raises(ValueError, match=r"detrend names \['c'\]"):
        BOTH.eof.pca(2, detrend={"c": True})
