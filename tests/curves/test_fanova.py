import distributed
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import xeof
from tests.support.curves import TEMPERATURE, WEATHER, cycles, labels, with_runs_removed
from tests.support.fields import cloudy, ocean
from xeof.curves.fanova import fanova

GRID = cloudy(ocean(times=20), 0.2)
BASIN = ((GRID.lat > 20) * 1 + (GRID.lon > 190) * 2).rename("basin")
HOURS = labels("hour", np.arange(24))


@pytest.fixture(scope="module")
def result():
    return fanova(TEMPERATURE, "region", dim="day")


@pytest.mark.parametrize(("name", "smoothing"), [("plain", 0), ("penalised", 1e4)])
def test_matches_fda(shared, name, smoothing):
    fda = xr.load_dataset(shared / "reference" / "canadian_weather_reference.nc")
    result = fanova(TEMPERATURE, "region", dim="day", n_basis=65, period=365, smoothing=smoothing)
    for member, key in {"mean": "mu", "effects": "alpha", "f": "f", "r_squared": "r2"}.items():
        expected = fda[f"{name}_anova_{key}"]
        difference = getattr(result, member) - expected
        assert difference.shape == expected.shape
        assert abs(difference).max() <= 1e-5 * abs(expected).max()


def test_defaults_on_the_canadian_temperatures(result):
    monthly = result.effects.assign_coords(day=xr.date_range("2001-01-01", periods=365))
    monthly = monthly.groupby("day.month").mean()
    assert result.effects.sel(region="Atlantic").mean() == pytest.approx(4.6, abs=0.05)
    assert monthly.sel(region="Pacific").idxmax() in (12, 1, 2)
    assert_allclose(monthly.sel(region="Arctic", month=[3, 12]), [-17.3, -13.5], atol=0.05)
    assert result.p_value == 0.001
    assert (result.f > result.critical_f()).all()


def test_members_fit_together(result):
    assert abs(result.effects.sum("region")).max() < 1e-12
    assert_allclose(result.fitted, result.smoothed.groupby("region").mean())
    own = result.fitted.sel(region=TEMPERATURE.region)
    assert_allclose(result.residuals, result.smoothed - own, atol=1e-11)
    groups = [curves.values for _, curves in result.smoothed.groupby("region")]
    assert_allclose(result.f, stats.f_oneway(*groups).statistic)
    assert_allclose(result.evaluate([365.5]), result.effects[:, :1])
    assert result.group_sizes.sel(region="Pacific") == 5


def test_two_groups_have_half_the_interval_of_a_t_test():
    north = (TEMPERATURE.lat > 52).rename("north")
    result = fanova(TEMPERATURE, north, dim="day", permutations=0)
    expected = stats.ttest_ind(result.smoothed[north], result.smoothed[~north])
    for band, limit in zip(result.interval(0.9), expected.confidence_interval(0.9), strict=True):
        assert_allclose(2 * band.sel(north=True), limit)
    assert np.isnan(result.p_value)


def test_the_p_value_is_that_of_all_relabellings():
    curves = cycles(HOURS, 8) + np.repeat([0, 3.0], 4)[:, None]
    result = fanova(curves, labels("site", np.repeat([0, 1], 4)), dim="hour", permutations=9999)
    smooth = result.smoothed.values

    def largest_f(first, second):
        return stats.f_oneway(smooth[first], smooth[second]).statistic.max()

    halves = np.arange(4), np.arange(4, 8)
    exact = stats.permutation_test(halves, largest_f, alternative="greater")
    assert 0.02 < exact.pvalue < 0.9
    assert result.p_value == pytest.approx(exact.pvalue, abs=0.015)


def test_shuffled_labels_are_rarely_significant():
    rng, weekly = np.random.default_rng(0), TEMPERATURE[:, 2::5]
    p_values = [
        fanova(weekly, labels("station", shuffled), n_basis=15, permutations=199).p_value
        for shuffled in rng.permuted(np.tile(weekly.region, (200, 1)), axis=1)
    ]
    assert 0.02 <= np.mean(np.less(p_values, 0.05)) <= 0.09


def test_copies_in_blocks_are_no_more_evidence():
    curves, groups = cycles(HOURS, 20), labels("site", np.arange(20) % 2)
    copies = curves.expand_dims(copy=20)
    alone, naive = (fanova(c, groups, dim="hour", smoothing=1) for c in (curves, copies))
    assert naive.p_value < 0.01 < 0.1 < alone.p_value
    for blocks in ("site", {"copy": 20}):
        blocked = fanova(copies, groups, dim="hour", smoothing=1, blocks=blocks)
        assert blocked.p_value == pytest.approx(alone.p_value, abs=0.05)
        assert_allclose(blocked.interval()[0], alone.interval()[0])


def test_a_map_of_regions_is_area_weighted_whatever_the_storage(cluster):
    keywords = {"blocks": {"lat": 3, "lon": 4}, "permutations": 99}
    result = fanova(GRID, BASIN, **keywords)
    area = np.cos(np.deg2rad(GRID.lat)) * (BASIN == 3)
    assert_allclose(result.fitted.sel(basin=3), result.smoothed.weighted(area).mean(["lat", "lon"]))
    with distributed.Client(cluster):
        other = GRID[:, ::-1].transpose("lon", "time", "lat").chunk(time=6)
        lazy = fanova(other, BASIN[:, ::-1], **keywords)
        assert lazy.residuals.chunks
        assert abs(lazy.residuals - result.residuals).max() < 1e-7
    assert (lazy.p_value, lazy.critical_f()) == pytest.approx((result.p_value, result.critical_f()))


@pytest.mark.parametrize("nothing", [None, np.nan, ""])
def test_curves_with_no_label_or_no_data_are_left_out_and_counted(nothing):
    region = TEMPERATURE.region.astype(object)
    region[:2] = nothing
    gappy = with_runs_removed(TEMPERATURE).where(region != "Arctic")
    result, expected = fanova(gappy, region), fanova(gappy[2:-3], "region")
    assert (result.n_curves, result.n_unlabelled, result.n_empty) == (30, 2, 3)
    assert "3 with no data, 2 with no group" in repr(result)
    xr.testing.assert_allclose(result.effects, expected.effects)
    assert result.residuals.notnull().any("day").sum() == 30


def test_f_is_missing_only_where_no_curve_reaches():
    profiles = cycles(labels("depth", np.arange(30.0)))
    result = fanova(
        profiles.where(profiles.depth < 25), labels("site", np.arange(30) % 3), dim="depth"
    )
    expected = fanova(profiles[:, :25], labels("site", np.arange(30) % 3), dim="depth")
    xr.testing.assert_allclose(result.f, expected.f.reindex_like(profiles))
    assert result.p_value == expected.p_value


def test_variables_are_analysed_side_by_side(result):
    both = fanova(WEATHER.reset_coords("region"), "region", dim="day")
    assert_allclose(both.effects.temperature, result.effects)
    assert_allclose(both.f.precipitation, fanova(WEATHER.precipitation, "region").f)


@pytest.mark.parametrize(
    ("groups", "keywords", "message"),
    [
        (TEMPERATURE.lat > 0, {}, "only one group"),
        (TEMPERATURE.lat * np.nan, {}, "no group"),
        ("station", {}, "as many groups as curves"),
        (TEMPERATURE.region[:30], {}, "does not align"),
        (labels("place", np.arange(35) % 2), {}, "do not align"),
        ("day", {}, "do not align"),
        ("zone", {}, "name of a coordinate"),
        ("region", {"blocks": "region"}, "as many groups as blocks"),
        ("region", {"blocks": {"day": 5}}, "dimensions that count the curves"),
        ("region", {"n_basis": 367}, "too few points"),
        ("region", {"weights": 1.0 * (TEMPERATURE.region != "Arctic")}, "Arctic all have a weight"),
    ],
)
def test_errors_name_the_cause(groups, keywords, message):
    with pytest.raises(ValueError, match=message):
        fanova(TEMPERATURE, groups, dim="day", **keywords)


@pytest.mark.parametrize("permutations", [0, 99])
@pytest.mark.parametrize(
    ("data", "groups"), [(TEMPERATURE, "region"), (GRID.astype("f4"), GRID.lat > 10)]
)
def test_saves_and_reopens(tmp_path, data, groups, permutations):
    result = fanova(data, groups, permutations=permutations)
    result.to_netcdf(tmp_path / "fanova.nc")
    again = xeof.open_result(tmp_path / "fanova.nc")
    assert repr(again) == repr(result)
    for member in ("mean", "effects", "effects_error", "fitted", "residuals", "f", "r_squared"):
        assert getattr(result, member).dtype == data.dtype
        xr.testing.assert_identical(getattr(again, member), getattr(result, member))


def test_plot_shows_effects_and_groups(result):
    effects, groups, _ = result.plot().axes
    assert_allclose([line.get_ydata() for line in effects.lines[1:]], result.effects)
    assert_allclose([line.get_ydata() for line in groups.lines], [*result.fitted, result.mean])
    assert len(effects.collections) == 4


def test_labels_are_plotted_as_text():
    figure = fanova(cycles(HOURS, 4), labels("site", ["$\\x$", "_b"] * 2), dim="hour").plot()
    figure.canvas.draw()
    assert [text.get_text() for text in figure.legends[0].texts] == ["\\$\\x\\$", "_b", "mean"]
