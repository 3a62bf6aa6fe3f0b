import numpy as np
import pytest
import xarray as xr

from tests.support.fields import by_hand, cloudy, ocean, seasonal
from tests.support.results import METHODS, fitted, reopened


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_maps_are_correlations_with_the_observed_values(method, lazy):
    field, result = fitted(method, lazy)
    maps = result.correlation()
    xr.testing.assert_allclose(maps, xr.corr(result.pcs, field.compute(), "time"))
    assert maps.attrs["units"] == "1"


def test_a_reopened_result_needs_its_data_unless_it_is_a_fill(tmp_path):
    field, result = fitted("pca")
    with pytest.raises(ValueError, match=r"correlation\(data=da\)"):
        reopened(result, tmp_path).correlation()
    xr.testing.assert_allclose(reopened(result, tmp_path).correlation(field), result.correlation())
    filled = fitted("dineof")[1]
    xr.testing.assert_allclose(reopened(filled, tmp_path).correlation(), filled.correlation())


def test_another_field_loses_its_own_seasonal_cycle():
    result = seasonal().eof.pca(2, anomaly="month").rotate()
    rain = cloudy(seasonal(84)[:, 2:5] ** 2).rename(lat="y")
    expected = xr.corr(result.pcs, by_hand(rain[:72])[0], "time")
    xr.testing.assert_allclose(result.correlation(rain[::-1]), expected)
    xr.testing.assert_allclose(result.correlation(rain.to_dataset(name="r"))["r"], expected)
    with pytest.raises(ValueError, match="0 times in common"):
        result.correlation(rain[72:])


def test_masked_values_stay_out_even_after_saving(tmp_path):
    field = ocean()
    water = ~((field.time.dt.month < 4) & (field.lat > 40))
    result = cloudy(field.where(water, 271)).eof.dineof(2, mask=water)
    expected = xr.corr(result.pcs, cloudy(field).where(water), "time")
    xr.testing.assert_allclose(reopened(result, tmp_path).correlation(), expected)


def test_constant_cells_and_empty_images_are_no_trouble():
    field = ocean()
    field[:, 5, 5], field[7] = 280, np.nan
    maps = field.eof.pca(2).correlation()
    assert maps.count() == 2 * (field[0].count() - 1)


def test_data_changed_since_the_fit_are_noticed():
    field = ocean()
    result = field.eof.pca(2)
    field -= 273.15
    with pytest.raises(ValueError, match="changed since"):
        result.correlation()
