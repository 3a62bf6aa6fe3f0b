"""The mathematics of the last stages, and the holdout that they are judged on."""

import numpy as np
from numpy.testing import assert_allclose

from tests.support.fields import cloudy
from tests.support.weather import valleys
from xeof.filling.holdout import CLOUD_SHARE, Clouds
from xeof.filling.refining.tapered import taper_of, towards_mean


def test_enough_steps_reach_the_conditional_mean_of_each_row():
    rng, taper = np.random.default_rng(0), taper_of((0, 0.3, 0.6), (0, 0.3, 0.6, 1.2))
    examples, values = rng.standard_normal((2, 5, 12))
    seen = (rng.random(values.shape) < 0.6).astype(float)
    seen[0] = 1
    found = values + towards_mean(values, seen, examples, taper, 0.1, 12)
    covariance = examples.T @ examples * taper
    covariance += 0.1 * covariance.trace() / 12 * np.eye(12)
    for row, shown, own in zip(values, seen > 0, found, strict=True):
        exact = covariance[:, shown] @ np.linalg.solve(covariance[shown][:, shown], row[shown])
        assert_allclose(own, exact, atol=1e-5)


def test_swaths_laid_over_swaths_empty_no_image():
    rng, cells = np.random.default_rng(0), np.arange(100)
    seen = abs(cells - rng.uniform(0, 100, (200, 1))) < 20
    (held,) = Clouds().draw(seen, cells, cells, 1, rng)
    assert (seen & ~held).any(axis=1).all() and held.sum() >= CLOUD_SHARE * seen.sum()


def test_local_patterns_do_not_magnify_the_rounding_of_another_storage_order():
    field = cloudy(valleys((110, 20, 22), 1), seed=1)
    result, turned = field.eof.fill(), field.T.isel(lat=slice(None, None, -1)).eof.fill()
    assert "local patterns" in repr(result)
    assert abs(result.filled - turned.filled).max() < 1e-3 * field.std()
