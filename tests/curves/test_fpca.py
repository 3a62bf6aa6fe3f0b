import distributed
import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import xeof
from tests.support.curves import TEMPERATURE, WEATHER, cycles, labels, with_runs_removed
from tests.support.fields import cloudy, ocean
from xeof.curves.fpca import fpca

GRID = cloudy(ocean(times=30), 0.3)
SETTINGS = {"plain": (0, 0), "penalised": (1e4, 1e5)}


def assert_matches(values, reference):
    assert abs(np.asarray(values) - np.asarray(reference)).max() <= 1e-5 * abs(reference).max()


@pytest.fixture(scope="module")
def result():
    return fpca(TEMPERATURE, 4, dim="day")


@pytest.fixture(scope="module")
def gridded():
    return fpca(GRID, 3)


@pytest.mark.parametrize("name", SETTINGS)
def test_matches_fda(shared, name):
    file = xr.load_dataset(shared / "reference" / "canadian_weather_reference.nc")
    fda = {key.removeprefix(f"{name}_"): values.values for key, values in file.items()}
    smoothing, penalty = SETTINGS[name]
    keywords = {"n_basis": 65, "period": 365, "smoothing": smoothing, "harmonic_smoothing": penalty}
    result = fpca(TEMPERATURE, 4, dim="day", **keywords)
    signs = np.sign(np.sum(result.harmonics.values * fda["harmonics"], axis=1))
    assert_matches(result.smoothed, fda["smoothed"])
    assert_matches(result.mean, fda["mean"])
    assert_matches(result.harmonics * signs[:, None], fda["harmonics"])
    assert_matches(result.scores * signs, fda["scores_exact"])
    assert_allclose(result.variance * 34 / 35, fda["eigenvalues"][:4], rtol=1e-5)
    assert_allclose(result.variance_fraction, fda["varprop"], rtol=1e-5)
    assert f"{fda['df']:.1f} degrees of freedom" in repr(result)
    rotation, expected = (
        result.rotate().rotation.values * signs[:, None],
        fda["varimax_rotation_converged"],
    )
    matching = (expected.T @ rotation).round()
    assert_matches(rotation, expected @ matching)


def test_defaults_on_the_canadian_temperatures(result):
    assert result.choices["basis"] == "fourier"
    assert 0.88 < result.variance_fraction[0] < 0.895
    assert result.variance_fraction[1] == pytest.approx(0.085, abs=0.001)
    assert (result.harmonics.max("day") == abs(result.harmonics).max("day")).all()


def test_members_fit_together(result):
    for fit in (result, result.rotate(), result.rotate("varimax", n=2)):
        assert_allclose(fit.harmonics.values @ fit.harmonics.values.T, np.eye(fit.n), atol=1e-10)
        assert_allclose(fit.scores, xr.dot(fit.smoothed - fit.mean, fit.vectors, dim="day"), 1e-8)
        assert_allclose(fit.scores.var("station", ddof=1), fit.variance)
        assert (np.diff(fit.variance) < 0).all()
        rebuilt = xr.dot(fit.pcs, fit.patterns, dim="mode") + fit.mean
        assert_allclose(fit.reconstruct(), rebuilt, atol=1e-10)
        assert_allclose(fit.reconstruct(), result.reconstruct(fit.n), atol=1e-10)
        assert_allclose(fit.project(TEMPERATURE), fit.pcs, atol=1e-10)
    assert result.reconstruct().attrs == TEMPERATURE.attrs
    assert_allclose(result.reconstruct(result.pcs[3]), result.reconstruct()[3])
    assert_allclose(result.reconstruct(0)[5], result.mean)
    assert_allclose(fpca(TEMPERATURE, 34, dim="day").reconstruct(), result.smoothed, atol=1e-8)


def test_a_penalty_smooths_the_harmonics_and_reconstruction_is_still_a_projection(result):
    smooth = fpca(TEMPERATURE, 4, dim="day", harmonic_smoothing=1e8)
    wiggles = [(fit.harmonics.diff("day", 3) ** 2).sum("day") for fit in (smooth, result)]
    assert (wiggles[0] < 0.01 * wiggles[1]).all()
    left = smooth.smoothed - smooth.reconstruct()
    assert abs(xr.dot(left, smooth.harmonics, dim="day")).max() < 1e-8


def test_harmonics_can_be_evaluated_anywhere(result):
    assert_allclose(result.evaluate([0.5, 365.5, -364.5]), result.harmonics[:, [0, 0, 0]])
    assert result.evaluate(10.0, "mean").item() == pytest.approx(
        result.mean.values[9:11].mean(), abs=0.02
    )
    with pytest.raises(ValueError, match="kind that was fitted"):
        result.evaluate(np.datetime64("2001-01-01"))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_dates_as_text_and_other_years(calendar):
    def year(start):
        dates = xr.date_range(start, periods=12, freq="MS", calendar=calendar)
        return cycles(labels("time", dates))

    result = fpca(year("2001-01-01"), 2)
    xr.testing.assert_allclose(result.evaluate("2001-03-01"), result.harmonics.isel(time=2))
    assert_allclose(result.project(year("2002-01-01")), result.pcs, atol=1e-9)
    assert_allclose(result.project(year("2004-01-01")), result.pcs, atol=0.05)


def test_project_takes_other_gaps_and_points(result):
    between = TEMPERATURE.coarsen(day=2, boundary="trim").mean()
    for other in (with_runs_removed(TEMPERATURE), TEMPERATURE[:, :250], between[:, ::-1]):
        assert abs(result.project(other) - result.pcs)[:, :2].max() < 0.3
    one = result.project(TEMPERATURE.sel(station="Resolute"))
    xr.testing.assert_allclose(one, result.pcs.sel(station="Resolute"))
    with pytest.raises(ValueError, match="must run along 'day'"):
        result.project(TEMPERATURE.rename(day="t"))


def test_a_grid_gives_area_weighted_maps(gridded):
    assert gridded.scores.dims == ("lat", "lon", "mode")
    assert (gridded.n_curves, gridded.n_empty) == (186, 6)
    assert (gridded.scores[..., 0].isnull() == GRID.isnull().all("time")).all()
    area = np.cos(np.deg2rad(GRID.lat))
    assert_allclose(gridded.mean, gridded.smoothed.weighted(area).mean(["lat", "lon"]))
    variance = gridded.scores.weighted(area).var(["lat", "lon"]) * 186 / 185
    assert_allclose(gridded.variance, variance)
    assert_allclose(gridded.project(GRID), gridded.pcs, atol=1e-8)


@settings(max_examples=6)
@given(st.permutations(GRID.dims), st.tuples(*[st.integers(5, 30)] * 3), st.integers(0, 99))
def test_storage_does_not_change_the_answer(gridded, dims, chunks, seed):
    rng = np.random.default_rng(seed)
    other = GRID.isel({dim: rng.permutation(size) for dim, size in GRID.sizes.items()})
    result = fpca(other.chunk(dict(zip(dims, chunks, strict=True))).transpose(*dims), 3)
    rebuilt = result.reconstruct()
    assert rebuilt.chunks
    assert rebuilt.dims == tuple(dims)
    assert abs(result.pcs - gridded.pcs).max() < 1e-6
    assert abs(rebuilt - gridded.reconstruct()).max() < 1e-6


def test_the_sample_of_many_curves_does_not_depend_on_their_order():
    many = cycles(labels("day", np.arange(73) * 5.0), 450).assign_coords(site=np.arange(450))
    many = with_runs_removed(many, longest=10)
    assert abs(fpca(many[::-1], 2).pcs - fpca(many, 2).pcs).max() < 1e-9


def test_on_a_cluster_in_single_precision(gridded, cluster):
    with distributed.Client(cluster):
        result = fpca(GRID.astype(np.float32).chunk(time=7), 3)
        smoothed = result.smoothed.compute()
    members = (smoothed, result.scores, result.harmonics, result.variance, result.reconstruct())
    assert {member.dtype.name for member in members} == {"float32"}
    assert abs(smoothed - gridded.smoothed).max() < 1e-3


def test_variables_share_scores_and_have_an_equal_say():
    result = fpca(WEATHER, 3, dim="day")
    in_metres = WEATHER.assign(precipitation=WEATHER.precipitation / 1000)
    assert_allclose(fpca(in_metres, 3, dim="day").pcs, result.pcs, atol=1e-8)
    assert result.patterns.precipitation.units == "mm"
    assert_allclose(result.project(WEATHER), result.pcs, atol=1e-10)
    everything = fpca(WEATHER, 34, dim="day")
    xr.testing.assert_allclose(everything.reconstruct(), everything.smoothed, atol=1e-6)


def test_log_is_undone():
    logs = fpca(TEMPERATURE / 10, 2, dim="day")
    result = fpca(np.exp(TEMPERATURE / 10), 2, dim="day", transform="log")
    assert_allclose(result.reconstruct(), np.exp(logs.reconstruct()))


@pytest.mark.parametrize("chunks", [None, {}])
@pytest.mark.parametrize(
    "data", [GRID, GRID.drop_vars("time"), WEATHER], ids=["grid", "bare", "ds"]
)
def test_saves_and_reopens(tmp_path, data, chunks):
    before = data.copy(deep=True)
    result = fpca(data, 3, dim="day" if "day" in data.dims else "time").rotate()
    result.to_netcdf(tmp_path / "fpca.nc")
    again = xeof.open_result(tmp_path / "fpca.nc", chunks)
    assert (repr(again), again.choices) == (repr(result), result.choices)
    for member in ("harmonics", "scores", "smoothed", "rotation"):
        xr.testing.assert_identical(getattr(again, member), getattr(result, member))
    xr.testing.assert_allclose(again.reconstruct(2), result.reconstruct(2))
    xr.testing.assert_allclose(again.project(data), result.pcs)
    xr.testing.assert_identical(data, before)


def test_plot_shows_the_mean_plus_and_minus_each_pattern(result):
    figure = result.plot([1, 4])
    curves, _, last, _ = figure.axes
    assert curves.get_title() == "Harmonic 1 (88.5%)"
    assert_allclose(curves.lines[1].get_ydata(), result.mean + result.patterns[0])
    assert last.lines[2].get_label() == "-2 SD"
    assert_allclose(last.lines[2].get_ydata(), result.mean - 2 * result.patterns[3])


def test_depth_is_plotted_downwards():
    (ax,) = fpca(cycles(labels("depth", np.arange(20.0))), 1, dim="depth").plot().axes
    assert ax.get_ylim() == (19, 0)


def test_rotating_some_harmonics_keeps_the_others(result):
    rotated = result.rotate(n=2)
    assert_allclose(rotated.harmonics[2:], result.harmonics[2:], atol=1e-12)
    assert_allclose(rotated.harmonics[:2], fpca(TEMPERATURE, 2).rotate().harmonics, atol=1e-9)
    with pytest.raises(ValueError, match="must be 'varimax'"):
        result.rotate("promax")


def test_curves_in_other_units_are_refused(result):
    with pytest.raises(ValueError, match="has units 'K'"):
        result.project((TEMPERATURE + 273.15).assign_attrs(units="K"))


@pytest.mark.parametrize("size", [1e20, 1e-25])
def test_single_precision_curves_whose_squares_are_out_of_range(result, size):
    curves = (TEMPERATURE * size).astype(np.float32)
    scaled = fpca(curves, 4, dim="day")
    assert_allclose(scaled.variance, result.variance * size**2, rtol=1e-4)
    assert_allclose(scaled.project(curves), result.pcs, atol=1e-4)
