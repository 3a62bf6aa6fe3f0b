import numpy as np
import pytest
import xarray as xr
from distributed import Client
from eofs.standard import Eof
from hypothesis import given
from hypothesis import strategies as st

import xeof
from tests.support.fields import VARIANTS, cloudy, ocean, rmse, seasonal
from tests.support.noise import thinned
from tests.support.results import METHODS, fitted, reopened, suited

OPTIONS = [
    {},
    {"standardize": True, "transform": "log"},
    {"anomaly": "month", "base_period": ("2001", "2003"), "detrend": True},
    {"center": False, "weights": None},
]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("method", METHODS)
def test_the_training_data_give_back_the_fitted_pcs(method, options, tmp_path):
    field = suited(method, ocean(60, 8, 9))
    result = reopened(getattr(xeof, method)(field, 3, **options), tmp_path)
    training = result.filled if method == "dineof" else field
    for center in ("fit", "own"):
        xr.testing.assert_allclose(result.project(training, center), result.pcs, atol=1e-6)


def test_complete_data_agree_with_the_eofs_package():
    train, new = ocean(), ocean(20, seed=1)
    result = train.eof.pca(4)
    solver = Eof(train.values, weights=np.sqrt(result.weights.fillna(1).values))
    signs = np.sign((solver.pcs(1, 4) * result.pcs.values).sum(axis=0))
    expected = solver.projectField((new - train.mean("time")).values, 4, eofscaling=1) * signs
    np.testing.assert_allclose(result.project(new), expected, atol=1e-9)


def test_gaps_are_left_out_of_a_weighted_least_squares_fit():
    field, result = fitted("pca")
    image = thinned(field)[5]
    seen, root = image.notnull().values, np.sqrt(result.weights)
    design, anomaly = (
        (result.patterns * root).values[:, seen],
        ((image - result.mean) * root).values,
    )
    np.testing.assert_allclose(result.project(image), np.linalg.lstsq(design.T, anomaly[seen])[0])


def test_few_cells_do_not_blow_the_pcs_up_and_none_give_nan():
    field = ocean(ny=20, nx=24, modes=12, noise=0.3)
    result = field.eof.pca(6)
    corner = field.where((field.lat > 50) & (field.lon > 215) & (field.time != field.time[0]))
    pcs = result.project(corner)
    assert pcs[0].isnull().all()
    assert rmse(pcs, result.pcs) < 1
    assert result.project(corner[0]).isnull().all()


def test_half_the_cells_of_a_pressure_record_keep_the_size_of_pc_1(shared):
    slp = xr.open_dataset(shared / "reference" / "hadslp.nc")["slp"]
    result = slp.eof.pca(5, anomaly="month")
    pcs = result.project(thinned(slp))
    assert pcs.dtype == "f4"
    assert np.polyfit(result.pcs[:, 0], pcs[:, 0], 1)[0] == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("method", ["pca", "rseof"])
def test_the_form_of_new_data_does_not_matter(method, variant):
    result, new = fitted(method)[1], cloudy(ocean(seed=1), seed=2)
    other = VARIANTS[variant](new)
    pcs, expected = result.project(other), result.project(new)
    expected = expected[3] if "image" in variant else expected.sel(time=other.time)
    assert pcs.dims == (*(dim for dim in other.dims if dim in ("time", "member")), "mode")
    assert ("time" in pcs.coords) == ("time" in other.coords)
    assert abs(pcs - expected).max() < 1e-9
    rebuilt = result.reconstruct(pcs)
    assert set(rebuilt.dims) == {*pcs.dims, "lat", "lon"} - {"mode"}
    assert abs(rebuilt - result.mean - xr.dot(pcs, result.patterns, dim="mode")).max() < 1e-9


@given(time=st.integers(5, 48), lon=st.integers(3, 16), order=st.permutations(range(12)))
def test_chunks_and_label_order_do_not_matter(time, lon, order):
    field, result = fitted("lseof")
    pcs = result.project(field.isel(lat=list(order)).chunk(time=time, lon=lon))
    xr.testing.assert_allclose(pcs, result.pcs)


def test_projection_runs_on_a_cluster(cluster):
    field, result = fitted("pca")
    with Client(cluster):
        xr.testing.assert_allclose(result.project(field.chunk(time=9), "own"), result.pcs)


def test_new_times_get_their_own_season_and_place_on_the_trend():
    field = seasonal(96, trend=2)
    result = field[:72].eof.pca(4, anomaly="month", detrend=True)
    pcs = result.project(field[72:].assign_coords(run=("time", np.arange(24))))
    assert "run" in pcs.coords
    assert rmse(result.reconstruct(pcs), field[72:]) < 0.08
    xr.testing.assert_allclose(result.project(field[80]), pcs[8].drop_vars("run"))
    xr.testing.assert_allclose(result.reconstruct(pcs[8]), result.reconstruct(pcs)[8])


@pytest.mark.parametrize(("start", "period"), [("2000", ("2000", "2002")), ("2002", None)])
def test_each_model_loses_its_own_bias_over_the_base_period_if_it_covers_it(start, period):
    field = seasonal()
    result = field.eof.pca(3, anomaly="month", base_period=("2000", "2002"))
    bias = xr.DataArray([1.0, -2.0], {"model": ["b", "a"]}) * field.time.dt.month * field.lat / 50
    dates = xr.date_range(start, periods=72, freq="MS", calendar="360_day")
    pcs = result.project((field + bias).assign_coords(time=dates), center="own")
    assert pcs.dims == ("time", "model", "mode")
    own = field.eof.pca(1, anomaly="month", base_period=period).mean
    expected = result.project(field - own + result.mean).values
    np.testing.assert_allclose(pcs, np.stack([expected] * 2, axis=1), atol=1e-9)


def test_a_daily_climatology_stretches_to_another_calendar():
    def wave(calendar, days):
        time = xr.date_range("2001-01-01", periods=3 * days, calendar=calendar)
        values = np.cos(2 * np.pi * np.arange(3 * days) / days)[:, None] * [10, 5]
        return xr.DataArray(values, {"time": time}, ("time", "x"))

    field = wave("standard", 365)
    result = (field + field.time.dt.year - 2002).eof.pca(1, anomaly="dayofyear")
    assert abs(result.project(wave("360_day", 360))).max() < 0.2


def test_what_would_be_silently_wrong_is_refused():
    field = seasonal()
    winters = field.sel(time=field.time.dt.season == "DJF").eof.pca(2, anomaly="month")
    trend = field.eof.pca(2, detrend=True)
    for call, message in [
        (lambda: winters.project(field), "no climatology for month 3"),
        (lambda: winters.project(field[0].drop_vars("time")), "needs a date"),
        (lambda: winters.project(field[:12], "own"), "leave nothing"),
        (lambda: trend.project(field[0], "own"), "leave nothing"),
        (lambda: trend.project(field.assign_coords(time=np.arange(72))), "trend runs along dates"),
        (lambda: trend.reconstruct(trend.pcs[0].drop_vars("time")), "trend runs along dates"),
        (lambda: trend.project(field, "mean"), "'fit' or 'own'"),
        (lambda: trend.project(trend.patterns), "name 'mode'"),
        (lambda: trend.project(field[:0]), "no sample"),
        (lambda: field.eof.pca(1, transform="log").project(-field), "zero or less"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_reconstruct_takes_some_of_the_modes():
    _, result = fitted("pca")
    second = result.pcs.sel(mode=2, drop=True) * result.patterns.sel(mode=2, drop=True)
    xr.testing.assert_allclose(result.reconstruct(pcs=result.pcs.sel(mode=2)), second + result.mean)
    xr.testing.assert_allclose(result.reconstruct(1, result.pcs[::-1]), result.reconstruct(1)[::-1])
    with pytest.raises(ValueError, match="from 1 to 3"):
        result.reconstruct(result.pcs.assign_coords(mode=[0, 1, 2]))


def test_reconstruct_refuses_scores_and_repeated_modes():
    result = fitted("pca")[1]
    with pytest.raises(ValueError, match="These are scores"):
        result.reconstruct(result.scores.sel(mode=1))
    with pytest.raises(ValueError, match="distinct numbers"):
        result.reconstruct(result.pcs.sel(mode=[1, 1]))
    rebuilt = result.reconstruct(result.scores / np.sqrt(result.variance.values))
    xr.testing.assert_allclose(rebuilt, result.reconstruct())


def test_a_pattern_projects_on_its_own_mode():
    result = fitted("pca")[1]
    pcs = result.project(result.mean + result.patterns.sel(mode=2))
    np.testing.assert_allclose(pcs, [0, 1, 0], atol=1e-9)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("method", ["lseof", "rseof"])
def test_a_moving_mask_is_applied_at_the_fitted_times(method, lazy, tmp_path):
    field = cloudy(ocean())
    water = (field.lat < 40) | (field.time.dt.month > 3)
    icy = field.where(water, 250)
    icy = icy.chunk(time=7) if lazy else icy
    result = reopened(getattr(icy.eof, method)(3, mask=water), tmp_path)
    for some in (slice(None), [13, 2, 30], 1):
        xr.testing.assert_allclose(result.project(icy[some]), result.pcs[some])
    xr.testing.assert_allclose(result.correlation(icy), result.correlation(field.where(water)))

    later = icy.assign_coords(time=xr.date_range("2002-01", periods=48, freq="MS"))
    unmasked = result.project(icy.drop_vars("time")[24:])
    np.testing.assert_allclose(result.project(later)[24:], unmasked)
    np.testing.assert_allclose(result.project(later)[:24], result.pcs[:24])
    np.testing.assert_allclose(result.project(icy.convert_calendar("noleap"))[24:], unmasked)


@pytest.mark.parametrize("size", [1e20, 1e-25])
@pytest.mark.parametrize("method", ["pca", "lseof", "rseof"])
def test_single_precision_fields_whose_squares_are_out_of_range(method, size):
    anomalies = suited(method, ocean() - 290)
    field = (anomalies * size).astype(np.float32)
    result, expected = (getattr(each.eof, method)(3) for each in (field, anomalies))
    np.testing.assert_allclose(result.variance, expected.variance * size**2, rtol=1e-4)
    np.testing.assert_allclose(result.project(field), expected.pcs, atol=1e-4)
    np.testing.assert_allclose(result.rotate().pcs, expected.rotate().pcs, atol=1e-3)
    xr.testing.assert_equal(result.orient(-result.patterns).pcs, -result.pcs)
    assert result.pcs.dtype == result.patterns.dtype == np.float32
