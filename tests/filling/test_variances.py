"""A gap filler's variances are those that `pca` finds with no gaps."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.ndimage import gaussian_filter

import xeof
from tests.support.results import reopened


def noisy(seed=0, noise=0.7):
    """Monthly weather on 12 x 12 cells, of which a third of the variance is white noise."""
    rng, shape = np.random.default_rng(seed), (200, 12, 12)
    smooth = gaussian_filter(rng.standard_normal(shape), (0.7, 2.5, 2.5), mode="wrap")
    coords = {
        "time": xr.date_range("2000", periods=200, freq="MS"),
        "lat": np.arange(12.0),
        "lon": np.arange(12.0),
    }
    return xr.DataArray(
        smooth / smooth.std() + noise * rng.standard_normal(shape), coords, name="a"
    )


def clouded(field, seed=0):
    return field.where(~xeof.datasets.clouds(field, 0.5, seed=seed))


TRUTH = noisy()
GAPPY = clouded(TRUTH)


@pytest.fixture(scope="module")
def result():
    return GAPPY.eof.dineof(4)


def assert_complete(found, expected):
    for name in ("variance", "variance_fraction"):
        assert_allclose(getattr(found, name)[0], getattr(expected, name)[0], rtol=0.1)
        assert_allclose(getattr(found, name).sum(), getattr(expected, name).sum(), rtol=0.1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"anomaly": "month", "detrend": True},
        {"standardize": True},
        {"region": (0, 7, 0, 7)},
        {"remove_global_mean": True},
        {"band": (3, 40)},
    ],
    ids=str,
)
def test_variances_are_those_of_the_complete_field(options):
    assert_complete(GAPPY.eof.dineof(4, **options), TRUTH.eof.pca(4, **options))


def test_so_are_those_of_fill():
    assert_complete(GAPPY.eof.fill(4), TRUTH.eof.pca(4))


def test_each_variable_keeps_its_share():
    other = 1e4 * noisy(noise=1.5)
    found = xr.Dataset({"a": GAPPY, "b": clouded(other, 1)}).eof.dineof(4)
    expected = xr.Dataset({"a": TRUTH, "b": other}).eof.pca(4)
    assert_complete(found, expected)
    assert found.fit.modes.total_variance == pytest.approx(expected.fit.modes.total_variance)


def test_a_share_counts_the_modes_of_the_complete_field():
    found = GAPPY.eof.dineof(0.9)
    assert found.n == pytest.approx(TRUTH.eof.pca(0.9).n, rel=0.15)
    assert found.variance_fraction[:-1].sum() < 0.9 <= found.variance_fraction.sum()


def test_all_the_modes_are_in_order_and_within_the_total():
    shares = GAPPY[:30].eof.dineof(29).variance_fraction
    assert (shares.diff("mode") <= 0).all()
    assert 0.95 < shares.sum() <= 1 + 1e-9


def test_patterns_and_pcs_stay_those_of_the_filled_field(result, tmp_path):
    plain, saved = result.filled.eof.pca(4), reopened(result, tmp_path)
    assert_allclose(saved.patterns, plain.patterns, atol=1e-9)
    assert_allclose(saved.project(result.filled), plain.pcs, atol=1e-9)
    assert_allclose(saved.explained_fraction(result.filled), plain.variance_fraction)


def test_rotation_shares_out_the_complete_variances(result, tmp_path):
    rotated = reopened(result.rotate(), tmp_path)
    assert_allclose(rotated.variance.sum(), result.variance.sum())
    assert (rotated.variance.diff("mode") < 0).all()
    assert_allclose(rotated.reconstruct(), result.reconstruct(), atol=1e-9)
    assert_allclose(rotated.project(result.filled), rotated.pcs, atol=1e-9)
    assert_allclose(rotated.rotate(n=2).variance[2:], result.variance[2:])


def test_storage_changes_no_variance(result):
    stored = GAPPY.transpose().isel(lat=slice(None, None, -1)).chunk(time=70)
    assert_allclose(stored.eof.dineof(4).variance, result.variance, rtol=1e-4)


def test_the_published_algorithm_reports_its_filled_field():
    classic = GAPPY.eof.dineof(2, classic=True)
    assert_allclose(classic.variance, classic.filled.eof.pca(2, weights=None).variance)


@pytest.mark.parametrize("seed", range(4))
def test_a_climatology_of_single_observations_does_not_take_the_anomalies(seed):
    field = xr.load_dataarray(Path(__file__).parents[2] / "data" / "ostia_complete.nc")[:, ::2, ::3]
    result = field.where(~xeof.datasets.clouds(field, 0.8, seed=seed)).eof.dineof(
        3, anomaly="month"
    )
    assert result.fit.pipeline.lowrank.removals[0].anomaly is None
    assert 0.6 < result.variance[0] / field.eof.pca(1, anomaly="month").variance[0] < 1.4
