import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import by_hand, cloudy, ocean, rmse, seasonal
from tests.support.results import METHODS, reopened, suited


def assert_same_modes(result, expected, tol=1e-6):
    for name in ("variance", "variance_fraction", "pcs", "patterns"):
        np.testing.assert_allclose(getattr(result, name), getattr(expected, name), tol, tol)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "noleap", "julian"])
@pytest.mark.parametrize("method", ["pca", "lseof", "rseof"])
def test_monthly_anomalies_equal_those_made_by_hand(method, calendar):
    field, fit = suited(method, seasonal(calendar=calendar)), getattr(xeof, method)
    anomalies, climatology = by_hand(field)
    result = fit(field, 3, anomaly="month")
    assert_same_modes(result, fit(anomalies, 3))
    np.testing.assert_allclose(result.climatology.where(climatology.notnull()), climatology)


@pytest.mark.parametrize("calendar", ["standard", "360_day", "all_leap"])
def test_daily_anomalies_equal_those_made_by_hand(calendar):
    field = seasonal(1200, calendar, "D").isel(lat=slice(3), lon=slice(5))
    anomalies, climatology = by_hand(field, "dayofyear")
    result = field.eof.pca(2, anomaly="dayofyear")
    assert_same_modes(result, anomalies.eof.pca(2))
    xr.testing.assert_allclose(result.climatology, climatology)


def test_a_base_period_sets_the_climatology_and_the_modes_stay_centred(tmp_path):
    field = seasonal(trend=1)
    anomalies, climatology = by_hand(field, period=slice("2001", "2003"))
    result = reopened(field.eof.pca(3, anomaly="month", base_period=("2001", "2003")), tmp_path)
    assert_same_modes(result, anomalies.eof.pca(3))
    xr.testing.assert_allclose(result.climatology, climatology)
    xr.testing.assert_allclose(result.mean, field - anomalies + anomalies.mean("time"))
    uncentred = field.eof.pca(3, anomaly="month", base_period=slice(2001, 2003), center=False)
    assert_same_modes(uncentred, anomalies.eof.pca(3, center=False))
    assert "climatology of 2001 to 2003 by month" in repr(result)


@pytest.mark.parametrize("detrend", [False, True])
def test_a_base_period_alone_sets_the_mean(detrend):
    field = seasonal(trend=1)
    result = field.eof.pca(2, base_period=("2000", "2001"), detrend=detrend)
    assert abs((field - result.mean).sel(time=slice("2000", "2001")).mean("time")).max() < 1e-9


@pytest.mark.parametrize("method", ["pca", "lseof"])
def test_detrending_equals_a_line_fitted_to_the_observed_values(method):
    field, fit = suited(method, seasonal(trend=1)), getattr(xeof, method)
    line = field.polyfit("time", 1).polyfit_coefficients
    result = fit(field, 3, detrend=True)
    assert_same_modes(result, fit(field - xr.polyval(field.time, line), 3))
    np.testing.assert_allclose(result.trend, line.sel(degree=1) * 365.2425 * 86400e9)
    assert result.trend.units == "(K)/year"


def test_detrending_without_centring_keeps_the_mean():
    result = seasonal(trend=1).eof.pca(2, detrend=True, center=False)
    assert abs(result.mean.mean("time")).max() < 1e-9


def test_a_trend_does_not_leak_into_the_climatology():
    plain, rising = (
        cloudy(seasonal(calendar="360_day", trend=trend)).eof.lseof(
            2, anomaly="month", detrend=True
        )
        for trend in (0, 3)
    )
    assert_same_modes(rising, plain)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_the_baseline_is_put_back(method, lazy, tmp_path):
    truth = seasonal(trend=1).astype("f4")
    field = suited(method, truth)
    field = field.chunk(time=30) if lazy else field
    result = getattr(xeof, method)(field, 4, anomaly="month", detrend=True)
    rebuilt = result.reconstruct()
    assert (rebuilt.chunks is not None, rebuilt.dtype, rebuilt.attrs) == (lazy, "f4", truth.attrs)
    assert rmse(rebuilt, truth) < 0.25 * rmse(truth.mean("time"), truth)
    xr.testing.assert_allclose(
        result.mean + xr.dot(result.pcs, result.patterns, dim="mode"), rebuilt
    )
    xr.testing.assert_allclose(reopened(result, tmp_path).reconstruct(), rebuilt)
    if method == "dineof":
        xr.testing.assert_equal(result.filled.where(field.notnull()), field)


def test_a_month_that_a_cell_never_shows_comes_from_its_neighbours():
    truth = seasonal()
    hidden = (truth.time.dt.month == 7) & (truth.lon < 170)
    filled = truth.where(~hidden).eof.dineof(anomaly="month").filled
    assert filled.count() == truth.count()
    assert rmse(filled.where(hidden), truth) < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anomaly": "week"}, "'month', 'dayofyear', 'harmonic' or None"),
        ({"base_period": "2001"}, "a start and an end"),
        ({"base_period": ("1950", "1960")}, "holds no sample"),
        ({"base_period": ("spring", "fall")}, "two dates"),
        ({"anomaly": "month", "base_period": ("2001-01", "2001-06")}, "no sample in month 7"),
    ],
)
def test_bad_baselines_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        seasonal().eof.pca(2, **options)


def test_a_climatology_needs_dates_and_more_than_one_year():
    with pytest.raises(ValueError, match="needs a date"):
        seasonal().assign_coords(time=np.arange(72)).eof.pca(2, anomaly="month")
    with pytest.raises(ValueError, match="once in each month"):
        seasonal(12).eof.pca(2, anomaly="month")


def test_the_repr_says_when_mode_1_is_the_seasons_or_a_trend():
    field = seasonal(trend=2)
    assert "mostly the seasonal cycle" in repr(seasonal().eof.pca(2))
    assert "mostly a trend" in repr(field.eof.pca(2, anomaly="month"))
    assert "mostly" not in repr(field.eof.pca(2, anomaly="month", detrend=True))
    assert "mostly" not in repr(ocean().eof.pca(2))
    assert "mostly" not in repr(seasonal(40, freq="YS").eof.pca(2))


def test_the_seasons_of_a_360_day_model_are_noticed(shared):
    tos = xr.open_dataset(shared / "files" / "ipsl_tos_360_day.nc")["tos"]
    assert "mostly the seasonal cycle" in repr(tos.eof.pca(2))


@pytest.mark.parametrize("n", [None, 4])
def test_the_climatology_of_a_short_gappy_record_does_not_spoil_the_fill(n):
    truth = seasonal()
    gappy = cloudy(truth)
    result = gappy.eof.dineof(n, anomaly="month")
    assert rmse(result.filled, truth) < 1.2 * rmse(gappy.eof.dineof().filled, truth)
    assert rmse(result.apply(gappy).filled, result.filled) < 0.05


def test_a_missing_year_keeps_its_seasons():
    truth = seasonal()
    missing = truth.time.dt.year == 2003
    filled = cloudy(truth).where(~missing).eof.dineof(anomaly="month").filled
    assert rmse(filled[missing], truth) < 0.4 * rmse(truth.mean("time"), truth)
