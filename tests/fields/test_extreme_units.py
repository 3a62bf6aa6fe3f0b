"""The units of a float32 field do not sway its results."""

import pytest
import xarray as xr

import xeof
from tests.support import weather
from tests.support.fields import cloudy
from tests.support.results import reopened


@pytest.mark.parametrize("power", [-80, 80])
def test_new_images_are_filled_alike_in_any_units(power, tmp_path):
    observed, unit = cloudy(weather.noisy_maps((30, 10, 12))), 2.0**power
    plain, scaled = (xeof.dineof(own[:25], 4) for own in (observed, observed * unit))
    model = reopened(scaled, tmp_path)
    for history in (None, observed):
        expected = plain.apply(observed[25:], history=history)
        found = model.apply(
            observed[25:] * unit, history=history if history is None else history * unit
        )
        for name in ("filled", "error"):
            xr.testing.assert_allclose(found[name] / unit, expected[name], atol=1e-3)


def test_a_large_field_of_subnormal_values_can_be_standardized():
    field = weather.noisy_maps((100, 100, 110))
    plain, tiny = (own.eof.pca(3, standardize=True) for own in (field, field * 2.0**-130))
    xr.testing.assert_allclose(tiny.variance, plain.variance, rtol=1e-4)
