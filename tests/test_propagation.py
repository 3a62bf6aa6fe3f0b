import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import xeof


def test_the_linear_chain():
    first, second, rho, slope = 0.3, 0.5, 0.4, -2.0
    cov = [[first**2, rho * first * second], [rho * first * second, second**2]]

    def chain(errors):
        return slope * (3 * 1.5 + errors[0]) + errors[1]

    expected = slope**2 * first**2 + second**2 + 2 * slope * rho * first * second
    assert xeof.propagate(chain, [0, 0], cov) == pytest.approx((-9, expected), rel=1e-6)
    drawn = xeof.propagate(chain, [0, 0], cov, method="monte_carlo")
    assert drawn.cov == pytest.approx(expected, rel=3 * np.sqrt(2 / 20_000))


def test_the_methods_part_on_a_curved_function():
    assert xeof.propagate(np.exp, 0.0, 1.0) == pytest.approx((1, 1))
    drawn = xeof.propagate(np.exp, 0.0, 1.0, method="monte_carlo")
    assert drawn.value == pytest.approx(np.exp(0.5), rel=0.03)
    assert drawn.cov == pytest.approx(np.e * (np.e - 1), rel=0.2)


@given(st.integers(0, 99), st.integers(1, 4), st.integers(-8, 8))
def test_linear_maps_are_exact_at_any_scale_and_rank(seed, rank, power):
    rng = np.random.default_rng(seed)
    matrix, root = rng.standard_normal((3, 4)), rng.standard_normal((4, rank)) * 10.0**power
    found = xeof.propagate(lambda x: matrix @ x, root[:, 0], root @ root.T)
    expected = matrix @ root @ root.T @ matrix.T
    np.testing.assert_allclose(found.cov, expected, atol=1e-6 * np.abs(expected).max())


def test_labelled_inputs_are_matched_by_label():
    values = xr.DataArray([2.0, 3.0], {"x": ["a", "b"]})
    cov = xr.DataArray([[0.01, 0.09], [0.04, 0.01]], {"x": ["b", "a"], "x_2": ["a", "b"]})
    found = xeof.propagate(lambda v: v * v.sel(x="a", drop=True), values, cov)
    assert found.cov.dims == ("x", "x_2")
    assert found.error.sel(x="b") == pytest.approx(np.sqrt(0.84))


@pytest.mark.parametrize(
    ("cov", "cause"),
    [
        ([[1, 0.5], [0.1, 1]], "not symmetric"),
        ([[1, 2], [2, 1]], "semi-definite"),
        ([[1e12, 0], [0, -1e-12]], "semi-definite"),
        ([[0, 0.1], [0.1, 1]], "semi-definite"),
        ([1, 1], "shape"),
        ([[np.nan, 0], [0, 1]], "finite"),
    ],
)
def test_a_bad_covariance_is_an_error(cov, cause):
    with pytest.raises(ValueError, match=cause):
        xeof.propagate(np.sum, [1.0, 2.0], cov)


def test_a_function_that_rounds_to_float32_keeps_its_error():
    found = xeof.propagate(lambda v: (v.astype("f4") ** 2).sum(), [290, 291], 0.01 * np.eye(2))
    assert found.error == pytest.approx(0.2 * np.hypot(290, 291), rel=2e-3)


def test_small_errors_about_zero_survive_a_large_offset():
    found = xeof.propagate(lambda e: 290 + e.sum(), [0, 0], 1e-8 * np.eye(2))
    assert found.error == pytest.approx(np.sqrt(2e-8), rel=1e-5)


def test_pandas_inputs_are_matched_by_label():
    cov = pd.DataFrame([[4.0, 0.0], [0.0, 1.0]], ["b", "a"], ["b", "a"])
    found = xeof.propagate(lambda v: v.loc["a"], pd.Series({"a": 1.0, "b": 2.0}), cov)
    assert found.cov == pytest.approx(1)


def test_complex_results_and_mappings_are_refused():
    with pytest.raises(ValueError, match="must be real"):
        xeof.propagate(lambda v: 1j * v, 1.0, 1.0)
    with pytest.raises(TypeError, match="to_dataarray"):
        xeof.propagate(sum, xr.Dataset({"a": 1.0}), 1.0)
