"""What the plots put on their axes, for every geometry and calendar."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import PathCollection, QuadMesh
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.contour import ContourSet
from matplotlib.quiver import Quiver
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.fields import cloudy, ocean
from xeof import plots
from xeof.plots.maps import LAND


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def eofs():
    return ocean().eof.pca(5)


@pytest.fixture(scope="module")
def fill():
    return cloudy(ocean()).eof.dineof(5)


def colour_at(ax, x, y):
    """The colour that is drawn at a point of the data."""
    if ax.figure.stale:
        ax.figure.canvas.draw()
    pixels = np.asarray(ax.figure.canvas.buffer_rgba())
    column, row = ax.transData.transform((x, y))
    return pixels[len(pixels) - 1 - int(row), int(column)] / 255


def assert_drawn_at(ax, x, y, value):
    expected = to_rgba(LAND) if np.isnan(value) else ax.collections[-1].to_rgba(value)
    assert_allclose(colour_at(ax, x, y), expected, atol=0.01)


def texts(figure):
    figure.savefig(io.BytesIO(), dpi=30)
    return [text.get_text() for text in figure.findobj(Text)]


def stations(field):
    return field.stack(station=("lat", "lon")).reset_index("station")


def curvilinear(field):
    lat, lon = xr.broadcast(field["lat"], field["lon"])
    field = field.rename(lat="j", lon="i").drop_vars(["j", "i"])
    return field.assign_coords(lat=(("j", "i"), lat.values), lon=(("j", "i"), lon.values))


def from_greenwich(field):
    return field.assign_coords(lon=(field["lon"] + 180) % 360 - 180)


FORMS = {
    "grid": lambda field: field,
    "transposed": lambda field: field.T,
    "shuffled": lambda field: field.roll(lon=5, lat=3, roll_coords=True),
    "across the date line": lambda field: from_greenwich(field).sortby("lon"),
    "curvilinear": curvilinear,
    "curvilinear across the date line": lambda field: curvilinear(from_greenwich(field)).T,
    "stations": stations,
    "dask": lambda field: field.chunk(lat=3),
}


@pytest.mark.parametrize("form", FORMS)
def test_values_are_drawn_where_they_are_and_land_is_grey(form):
    image = ocean()[0]
    ax = plots.draw_map(FORMS[form](image))
    assert isinstance(ax.collections[-1], PathCollection if form == "stations" else QuadMesh)
    for cell in (image[1, 1], image[3, 12], image[9, 4]):
        assert_drawn_at(ax, cell["lon"], cell["lat"], cell.item())
    assert np.ptp(ax.get_xlim()) < 100
    assert "180°" in texts(ax.figure)


def test_a_region_across_greenwich_is_in_one_piece():
    image = ocean()[0].assign_coords(lon=np.arange(-8, 8) % 360).sortby("lon")
    assert plots.draw_map(image).get_xlim() == (-8.5, 7.5)


def test_the_seam_of_a_global_curvilinear_grid_is_not_smeared_across_the_map():
    image = ocean(land=False)[0].assign_coords(lon=(73 + 22.5 * np.arange(16) + 180) % 360 - 180)
    twisted = curvilinear(image)
    twisted = twisted.assign_coords(lon=twisted["lon"] + twisted["lat"] / 10)
    ax = plots.draw_map(twisted)
    for cell in (twisted[4, 1], twisted[4, 14]):
        assert_drawn_at(ax, cell["lon"], cell["lat"], cell.item())


def test_a_curvilinear_grid_with_missing_coordinates():
    image = curvilinear(ocean()[0])
    ax = plots.draw_map(image.assign_coords(lon=image["lon"].where(image.notnull())))
    assert len(ax.collections[-1].get_offsets()) == image.count()


def test_of_several_layers_the_fullest_is_drawn_and_named():
    layers = xr.concat([ocean()[0] * np.nan, ocean()[1], ocean()[2]], "depth")
    ax = plots.draw_map(layers.assign_coords(depth=("depth", [0.0, 10, 50], {"units": "m"})))
    assert ax.get_title().endswith("depth = 10 m")
    assert_drawn_at(ax, layers["lon"][5], layers["lat"][5], layers[1, 5, 5].item())


def test_profiles_and_sections_have_depth_running_down():
    section = ocean()[0].rename(lat="depth").assign_coords(depth=np.arange(12.0) ** 2).T
    for ax in (plots.draw_map(section), plots.draw_map(section[8])):
        assert ax.get_ylim()[0] >= 121 > 0 >= ax.get_ylim()[1]
    assert_array_equal(ax.lines[0].get_xdata(), section[8])


def test_names_and_single_values_are_bars():
    named = xr.DataArray([3.0, -1], {"site": ["b", "a"]})
    ax = plots.draw_map(named)
    assert [bar.get_height() for bar in ax.patches] == [3, -1]
    assert [label.get_text() for label in ax.get_xticklabels()] == ["b", "a"]
    assert [bar.get_height() for bar in plots.draw_map(named[0]).patches] == [3]


def test_a_projection_is_passed_through(eofs):
    crs = pytest.importorskip("cartopy.crs")
    globe, cell = crs.Robinson(180), eofs.patterns[0, 8, 12]
    place = globe.transform_point(cell["lon"].item(), cell["lat"].item(), crs.PlateCarree())
    for options in ({"projection": globe}, {"ax": plt.figure().add_subplot(projection=globe)}):
        (ax,) = plots.patterns(eofs, 1, **options)
        assert ax.projection == globe
        assert_drawn_at(ax, *place, cell.item())
    assert plots.summary(eofs, projection=globe).axes[0].projection == globe


def test_patterns_have_a_symmetric_scale_and_their_share_in_the_title(eofs):
    given = plt.subplots(2)[1]
    assert plots.patterns(eofs, [2, 4], ax=given) == list(given)
    assert len(plt.get_fignums()) == 1
    for ax, mode in zip(given, (2, 4), strict=True):
        limit = abs(eofs.patterns.sel(mode=mode)).max()
        assert ax.collections[-1].get_clim() == (-limit, limit)
        assert ax.get_title() == f"EOF {mode} ({eofs.variance_fraction[mode - 1].item():.1%})"
    assert plots.patterns(eofs, 1, vmax=9)[0].collections[-1].get_clim() == (-9, 9)


def test_a_dataset_has_a_panel_for_each_variable():
    layered = ocean(seed=1).expand_dims(depth=[5, 50])
    result = cloudy(ocean()).to_dataset().assign(salt=layered).eof.dineof(2)
    titles = [ax.get_title().split(" (")[0] for ax in plots.patterns(result)]
    assert titles == ["EOF 1 of sst", "EOF 1 of salt", "EOF 2 of sst", "EOF 2 of salt"]
    assert plots.patterns(result, 1, sel={"depth": 50})[1].get_title().endswith("depth = 50")
    assert "depth = 50" in plots.snapshot(result, var="salt", sel={"depth": 50})[0].get_title()
    assert "sst, salt: dineof" in texts(result.plot())


def test_pcs_run_in_order_of_time(eofs):
    line = plots.pcs(ocean()[::-1].eof.pca(3), 2, lw=3).lines[-1]
    assert_array_equal(line.get_xdata(), eofs.pcs["time"])
    assert_allclose(line.get_ydata(), eofs.pcs.sel(mode=2), atol=1e-9)


@pytest.mark.parametrize("calendar", ["360_day", "noleap", "julian"])
@pytest.mark.parametrize(("step", "label"), [("MS", "1852"), ("D", "1850-01-01")])
def test_cftime_axes(calendar, step, label):
    dates = xr.date_range("1850", periods=48, freq=step, calendar=calendar)
    result = cloudy(ocean()).assign_coords(time=dates).eof.dineof(2)
    assert label in texts(plots.pcs(result).figure)
    assert "1850-02-01" in plots.snapshot(result, "1850-02")[0].get_title()


def test_pooled_samples_get_a_line_each():
    members = xr.concat([cloudy(ocean(24, seed=seed)) for seed in range(3)], "member")
    result = members.eof.dineof(2, dim=("member", "time"))
    lines = plots.pcs(result, 1).lines[1:]
    assert_array_equal([line.get_ydata() for line in lines], result.pcs.sel(mode=1))
    title = plots.snapshot(result, "2000-05", sel={"member": 2})[0].get_title()
    assert title == "observed, member = 2, 2000-05-01"


def test_the_scree_plot_has_north_s_bars(eofs):
    line, _, (bars,) = plots.scree(eofs).containers[0]
    share = 100 * eofs.variance_fraction
    assert_allclose(line.get_ydata().astype(float), share)
    halves = [np.ptp(bar[:, 1]) / 2 for bar in bars.get_segments()]
    assert_allclose(halves, share * eofs.north_error / eofs.variance)


def test_rotated_modes_are_named_so_and_have_no_bars(eofs):
    rotated = eofs.rotate(n=2)
    titles = [ax.get_title().split(" (")[0] for ax in plots.patterns(rotated)]
    assert titles == ["varimax EOF 1", "varimax EOF 2", "EOF 3"]
    (bars,) = plots.scree(rotated).collections
    assert [bar[0, 0] for bar in bars.get_segments() if len(bar) == 2] == [3, 4, 5]


@pytest.mark.parametrize("classic", [False, True])
def test_the_validation_curve_marks_the_choice(classic):
    result = cloudy(ocean()).eof.dineof(classic=classic)
    *curves, mark = plots.validation(result).lines
    drawn = np.concatenate([curve.get_ydata() for curve in curves])
    assert_array_equal(np.sort(drawn), np.sort(result.validation["rmse"]))
    assert mark.get_ydata() == result.validation.attrs["rmse"]


def test_the_validation_of_fill_shows_what_local_analysis_adds():
    result = cloudy(ocean()).eof.fill()
    assert plots.validation(result).lines[-1].get_ydata()[0] == result.validation.attrs["rmse"]


def test_a_snapshot_tells_gaps_from_land(fill):
    observed, filled, error = plots.snapshot(fill, "2001-03")
    image = fill.filled.sel(time="2001-03-01")
    gap = image[tuple(np.argwhere(fill.was_filled.sel(time="2001-03-01").values)[-20])]
    assert observed.get_title() == "observed, 2001-03-01"
    assert_allclose(colour_at(observed, gap["lon"], gap["lat"]), 1)
    assert_drawn_at(observed, image["lon"][1], image["lat"][1], np.nan)
    assert_drawn_at(filled, gap["lon"], gap["lat"], gap.item())
    assert_drawn_at(error, gap["lon"], gap["lat"], fill.error.sel(gap.coords).item())
    assert observed.collections[-1].get_clim() == filled.collections[-1].get_clim()


def test_a_log_fill_is_drawn_on_a_log_scale():
    result = np.exp(cloudy(ocean()) - 290).chunk(time=5).eof.dineof(3, transform="log")
    assert isinstance(plots.snapshot(result)[1].collections[-1].norm, LogNorm)


@pytest.mark.parametrize("place", [{}, {"lat": 5}, {"lat": 5, "lon": 5}], ids=str)
def test_users_text_stays_text(place):
    # As a formula this would raise when drawn.
    nasty = r"<script>$\nonsense{$"
    field = cloudy(ocean()).isel(place).rename(nasty).assign_attrs(long_name=nasty, units=nasty)
    result = field.drop_vars("time").rename(time=nasty + "t").eof.dineof(1, dim=nasty + "t")
    for figure in (result.plot(), plots.snapshot(result)[0].figure):
        assert any(plots.plain_text(nasty) in text for text in texts(figure))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda eofs, fill: plots.patterns(eofs, 0), "from 1 to 5"),
        (lambda eofs, fill: plots.pcs(eofs, [1, 6]), "from 1 to 5"),
        (lambda eofs, fill: plots.patterns(eofs, var="u"), "var='sst'"),
        (lambda eofs, fill: plots.patterns(eofs, sel={"depth": 1}), "no depth"),
        (lambda eofs, fill: plots.patterns(eofs, ax=plt.gca()), "3 panels"),
        (lambda eofs, fill: plots.patterns(eofs, 1, ax=plt.gca(), projection="polar"), "not both"),
        (lambda eofs, fill: plots.validation(eofs), "gap filler"),
        (lambda eofs, fill: plots.snapshot(fill, "1990-01"), "no time of '1990-01'"),
    ],
)
def test_mistakes_are_named(call, message, eofs, fill):
    with pytest.raises((ValueError, TypeError), match=message):
        call(eofs, fill)


@pytest.mark.parametrize(("result", "count"), [("eofs", 2), ("fill", 3)])
def test_a_snapshot_of_what_apply_returned(result, count, request):
    applied = request.getfixturevalue(result).apply(cloudy(ocean(), seed=1)[:3])
    axes = plots.snapshot(applied, "2000-02")
    image = applied.isel(time=1)
    expected = [image["filled"].where(~image["was_filled"]), image["filled"]]
    assert len(axes) == count
    for ax, values in zip(axes, expected, strict=False):
        assert_allclose(ax.collections[-1].get_array().filled(np.nan), values)


def test_the_pcs_that_project_returned(eofs):
    projected = eofs.project(ocean(seed=1)[:9])
    assert_allclose(plots.pcs(projected, 2).lines[-1].get_ydata(), projected.sel(mode=2))


def test_levels_give_filled_contours_and_lines_at_the_same_values(eofs):
    (ax,) = plots.patterns(eofs, 1, levels=[-1, 0, 0.5, 1], contours=True)
    filled, lines = (own for own in ax.collections if isinstance(own, ContourSet))
    assert filled.filled and not lines.filled
    assert filled.levels.tolist() == lines.levels.tolist() == [-1, 0, 0.5, 1]
    stations = eofs.patterns[0].stack(station=["lat", "lon"]).reset_index("station")
    steps = plots.draw_map(stations, levels=8, symmetric=True).collections[-1].norm.boundaries
    assert_allclose(steps, -steps[::-1], atol=1e-12)
    with pytest.raises(ValueError, match="levels=10"):
        plots.patterns(eofs, levels=[2, 1])


def test_regression_stipples_the_significant_cells_on_one_scale(eofs):
    noisy = ocean() + np.random.default_rng(0).standard_normal(ocean().shape)
    maps = eofs.regress(noisy, lags=[0, 4])
    first, second = plots.regression(maps)
    passed = maps["significant"].sel(mode=1, lag=0).stack(cell=["lon", "lat"])
    assert {*map(tuple, first.collections[-1].get_offsets())} == {*passed.cell.values[passed]}
    assert 0 < passed.mean() < 0.9
    assert first.collections[1].norm.vmax == second.collections[1].norm.vmax


def test_a_vector_gets_arrows_whichever_component_comes_first():
    wind = {"v": ocean(12, 5, 6, seed=1, land=False), "u": ocean(12, 5, 6, land=False)}
    result = xr.Dataset({**wind, "sst": ocean(12, 5, 6)}).eof.pca(1)
    axes = [*plots.patterns(result), *plots.patterns(result, var="sst", arrows=True)]
    drawn = [ax.collections[-1] for ax in axes]
    assert [isinstance(own, Quiver) for own in drawn] == [True, True, False, True]
    assert_allclose([drawn[3].U, drawn[3].V], [result.patterns[k].values.ravel() for k in "uv"])


@pytest.mark.parametrize("keyword", ["region", "mask"])
def test_a_regional_fit_is_cropped_even_across_the_seam(keyword):
    field = ocean(12, 9, 36).assign_coords(lon=np.arange(0, 360, 10))
    inside = ((field.lon >= 270) | (field.lon <= 40)) & (field.lat >= 20)
    result = field.eof.pca(1, **{keyword: (-90, 40, 20, 80) if keyword == "region" else inside})
    (ax,) = plots.patterns(result)
    assert (ax.get_xlim(), ax.get_ylim()) == ((-95, 45), (15, 65))


def test_no_label_lies_beyond_the_page():
    result = (1000 * ocean(12)).assign_attrs(units="kg m-2 s-1").eof.pca(1)
    figure = plots.patterns(result)[0].figure
    figure.canvas.draw()
    box = figure.get_tightbbox()
    assert (box.min >= 0).all() and (box.max <= figure.get_size_inches()).all()
