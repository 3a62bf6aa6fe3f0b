"""`dineof`: its accuracy, each keyword, and the awkward fields that are ordinary."""

import sys

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import xeof
from tests.support.fields import DATA, cloudy, eddies, ocean, rmse

BOTH = pytest.mark.parametrize("classic", [False, True], ids=["default", "classic"])
FORTRAN = {
    # The RMSE of Fortran DINEOF with no filter, and with the best of its filters.
    "alboran_sst": (0.7401, 0.5117),
    "gulf_of_maine_sst": (0.9016, 0.8973),
    "oahu_log_chl": (0.2912, 0.1654),
    "monterey_current": (0.1479, 0.1134),
    "ostia_sst": (0.4106, 0.3525),
    "buffalo_lst": (3.4890, 2.6587),
    "uk_t2m": (0.6852, 0.3903),
}


@pytest.fixture(scope="module")
def truth():
    return ocean()


@pytest.fixture(scope="module")
def sst(truth):
    return cloudy(truth)


@pytest.fixture(scope="module")
def result(sst):
    return sst.eof.dineof()


def gap_error(filled, observed, truth):
    return rmse(filled.where(observed.isnull()), truth)


def assert_is_a_fill(filled, observed):
    """Observations are untouched, and exactly the cells never observed stay missing."""
    assert_array_equal(filled.where(observed.notnull()), observed)
    assert (np.isfinite(filled) == observed.notnull().any("time")).all()


@BOTH
def test_gaps_are_filled_close_to_the_noise(classic, sst, truth):
    filled = sst.eof.dineof(classic=classic).filled
    assert_is_a_fill(filled, sst)
    assert gap_error(filled, sst, truth) < 0.15 * gap_error(sst.mean("time"), sst, truth)


def test_filled_is_labelled_like_the_input(sst):
    given = sst.transpose("lon", "time", "lat").assign_coords(depth=0.5)
    result = given.assign_attrs(valid_max=300.0).eof.dineof(4)
    xr.testing.assert_identical(result.filled.where(given.notnull()).assign_attrs(sst.attrs), given)
    assert result.filled.attrs == sst.attrs
    assert (result.was_filled == (given.isnull() & result.filled.notnull())).all()
    assert result.validation["rmse"].units == result.patterns.units == "K"


@pytest.mark.parametrize(
    "options",
    [{}, {"weights": None}, {"standardize": True}, {"center": False}, {"detrend": True}],
    ids=str,
)
def test_the_eofs_are_those_of_the_filled_field(options, sst, truth):
    result = sst.eof.dineof(6, **options)
    expected = result.filled.eof.pca(6, **options)
    assert result.n == 6
    assert_allclose(result.scores, expected.scores, atol=1e-6)
    assert_allclose(result.reconstruct(3), expected.reconstruct(3), atol=1e-6)
    assert gap_error(result.filled, sst, truth) < 0.15


def test_a_climatology_is_put_back():
    truth = ocean(120)
    truth = truth + 5 * np.cos(truth["time"].dt.month * np.pi / 6)
    sst = cloudy(truth)
    result = sst.eof.dineof(anomaly="month")
    assert gap_error(result.filled, sst, truth) < 0.15
    assert result.variance.sum() < 0.2 * truth.var("time").sum()


def test_n_caps_the_rank_of_the_fill(sst):
    result = sst.eof.dineof(2)
    assert result.n == 2
    assert result.validation["n"].max() <= 2


def test_cross_validation_finds_about_the_true_number_of_modes(result):
    assert 4 <= result.n <= 8


def test_pure_noise_is_not_fitted():
    noise = ocean(noise=0) * 0 + np.random.default_rng(0).standard_normal((48, 12, 16))
    observed = cloudy(noise)
    assert gap_error(observed.eof.dineof().filled, observed, noise) < 1.06


@BOTH
def test_the_beckers_rixen_field_is_filled_as_well_as_by_sinkr(classic):
    field = xr.load_dataset(DATA / "beckers_rixen.nc")
    filled = field["observed"].eof.dineof(classic=classic).filled
    assert rmse(filled, field["truth"]) < 1.1 * rmse(field["dineof_filled"], field["truth"])


@BOTH
@pytest.mark.parametrize("factor", [1e-12, 1e7])
def test_the_fill_does_not_depend_on_the_units(classic, factor, sst):
    expected = sst.eof.dineof(5, classic=classic).filled
    filled = ((sst - 273.15) * factor).eof.dineof(5, classic=classic).filled
    assert_allclose(filled / factor + 273.15, expected, atol=0.01 * sst.std().item())


def test_float32_stays_float32(sst, result):
    single = sst.astype(np.float32).eof.dineof()
    assert {m.dtype for m in (single.filled, single.patterns, single.pcs)} == {np.dtype("f4")}
    assert result.filled.dtype == np.float64
    assert_allclose(single.filled, result.filled, atol=0.01 * sst.std().item())


def test_a_second_variable_helps_to_fill_the_first(truth):
    unordered = truth.drop_vars("time").rename(time="sample")
    blind = unordered.where(unordered["sample"] % 6 > 0)
    other = (2 * unordered.isel(lon=slice(None, None, 2))).rename(lon="x", lat="y")
    both = xr.Dataset({"sst": blind, "other": cloudy(other.assign_attrs(units="m"), 0.2)})
    together, alone = both.eof.dineof().filled["sst"], blind.eof.dineof().filled
    assert gap_error(together, blind, unordered) < 0.3 * gap_error(alone, blind, unordered)


# mask, transform and bounds


@BOTH
@pytest.mark.parametrize("moving", [False, True])
def test_masked_values_are_neither_used_nor_filled(classic, moving, sst):
    edge = 45 + 10 * np.cos(sst["time"].dt.month * np.pi / 6) if moving else 45
    water = sst["lat"] < edge
    filled = sst.eof.dineof(4, mask=water, classic=classic).filled
    assert_array_equal(filled.where(~water), sst.where(~water))
    assert filled.where(water).count() == ocean().where(water).count()
    other = sst.where(water, sst + 50).eof.dineof(4, mask=water, classic=classic).filled
    assert_array_equal(other.where(water), filled.where(water))


@BOTH
def test_log_fills_the_log(classic, sst):
    chlorophyll = np.exp(sst - 290)
    result = chlorophyll.eof.dineof(4, transform="log", classic=classic)
    assert_is_a_fill(result.filled, chlorophyll)
    expected = (sst - 290).eof.dineof(4, classic=classic).filled
    assert_allclose(np.log(result.filled), expected, atol=0.01 * sst.std().item())


@pytest.mark.parametrize("transform", [None, "log"])
@pytest.mark.parametrize("bounds", [(289.5, 290.5), (289.5, None), (None, 290.5)], ids=str)
def test_bounds_limit_filled_values_only(bounds, transform, sst):
    result = sst.eof.dineof(4, bounds=bounds, transform=transform)
    assert_is_a_fill(result.filled, sst)
    estimates = result.filled.where(result.was_filled)
    for bound, extreme in zip(bounds, (estimates.min(), estimates.max()), strict=True):
        assert abs(extreme - 290) > 1 if bound is None else extreme == bound
    assert_allclose(result.scores, result.filled.eof.pca(4, transform=transform).scores, atol=1e-6)


def test_a_dataset_takes_options_by_variable(sst):
    both = xr.Dataset({"sst": sst, "chl": cloudy(np.exp(ocean() - 290), seed=1)})
    filled = both.eof.dineof(4, transform={"chl": "log"}, bounds={"sst": (289.5, None)}).filled
    assert filled["sst"].where(sst.isnull()).min() == 289.5
    assert 0 < filled["chl"].where(both["chl"].isnull()).min() < 0.5


# validation, seed, progress and convergence


def test_the_holdout_error_foretells_the_error_in_the_gaps(result, sst, truth):
    report = result.validation
    assert report.attrs["rmse"] == report["rmse"][report.attrs["trial"]]
    assert 0.5 < report.attrs["rmse"] / gap_error(result.filled, sst, truth) < 2


def test_cloud_holdouts_are_patches_and_random_ones_are_not(sst):
    def beside_another(kind):
        held = sst.eof.dineof(4, validation=kind).validation["mask"]
        assert not (held & sst.isnull()).any()
        return (held & held.roll(lon=1)).sum() / held.sum()

    assert beside_another("clouds") > 0.5 > 0.2 > beside_another("random")


@BOTH
def test_a_given_holdout_is_hidden_from_the_search_and_then_put_back(classic, sst):
    held = xeof.datasets.clouds(sst, 0.05, seed=7) & sst.notnull()
    spiked = sst + 3 * held * np.random.default_rng(0).choice([-1, 1], sst.shape)
    result = spiked.eof.dineof(4, validation=held.T, classic=classic, max_iter=3000)
    assert_array_equal(result.validation["mask"], held)
    assert result.validation.attrs["points"] == held.sum()
    assert result.validation.attrs["rmse"] == pytest.approx(3, rel=0.05)
    assert_is_a_fill(result.filled, spiked)


def test_the_seed_alone_decides_the_holdout(sst, result):
    again, other = sst.eof.dineof(seed=0), sst.eof.dineof(seed=1)
    xr.testing.assert_identical(again.filled, result.filled)
    assert (other.validation["mask"] != result.validation["mask"]).any()
    assert rmse(other.filled, result.filled) < 0.05


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (False, False), (None, False)])
def test_progress_shows_only_when_asked_or_watched(progress, shown, sst, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    sst.eof.dineof(4, progress=progress)
    out, err = capsys.readouterr()
    assert not out
    assert "dineof" in err if shown else not err


@BOTH
def test_it_warns_when_it_does_not_converge(classic, sst):
    with pytest.warns(xeof.ConvergenceWarning, match="max_iter") as caught:
        result = sst.eof.dineof(4, classic=classic, tol=1e-12, max_iter=2)
    assert [warning.filename for warning in caught] == [__file__]
    assert "did not converge" in repr(result)
    assert_is_a_fill(result.filled, sst)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bounds": (3, 1)}, "bounds"),
        ({"bounds": 3}, "bounds"),
        ({"validation": "blocks"}, "'clouds', 'random'"),
        ({"validation": ocean() > 1000}, "holds out no observed value"),
        ({"mask": ocean() > 1000}, "where mask is True"),
        ({"mask": ocean()}, "other than 0 and 1"),
        ({"tol": 0}, "tol=0"),
        ({"max_iter": 0}, "max_iter=0"),
    ],
)
def test_bad_keywords_are_named(options, message, sst):
    with pytest.raises(ValueError, match=message):
        sst.eof.dineof(**options)


# classic=True


def test_classic_makes_the_published_choices(sst):
    result = sst.eof.dineof(classic=True)
    report = result.validation
    assert report["n"].values.tolist() == list(range(1, report.sizes["trial"] + 1))
    assert result.n == report["n"][report["rmse"].values.argmin()]
    assert (np.diff(report["rmse"])[-3:] > 0).all()
    assert not report["shrinkage"].any()
    matrix = sst.sizes["time"] * sst.notnull().any("time").sum().item()
    assert report["mask"].sum() == pytest.approx(0.01 * matrix + 40, abs=1)
    assert result.weights.min() == result.weights.max()


@pytest.mark.parametrize(("shape", "points"), [((8, 12_000), 1000), ((20, 50), 30)])
def test_classic_holds_out_as_many_points_as_fortran_from_all_cells(shape, points):
    rng = np.random.default_rng(0)
    field = xr.DataArray(np.outer(*map(rng.standard_normal, shape)), dims=("time", "x"))
    field = field.where(rng.random(shape) > 0.2)
    held = field.eof.dineof(1, classic=True, tol=0.1).validation["mask"]
    assert held.sum() == pytest.approx(points, abs=1)
    assert held.sum("time").max() <= 3


def test_classic_ends_at_a_fixed_point_of_the_truncated_svd(sst):
    result = sst.eof.dineof(classic=True, tol=1e-5, max_iter=5000, n=4)
    sea, rank = sst.notnull().any("time").values, result.validation.attrs["n"]
    filled = result.filled.values[:, sea] - sst.mean().item()
    left, singular, right = np.linalg.svd(filled, full_matrices=False)
    gaps = np.isnan(sst.values[:, sea])
    assert_allclose(
        (left[:, :rank] * singular[:rank] @ right[:rank])[gaps], filled[gaps], atol=1e-3
    )


# Ordinary awkward fields


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_cells_stay_constant(standardize, truth):
    sst = cloudy(truth.where(truth["lat"] < 50, 271.35))
    assert_allclose(sst.eof.dineof(standardize=standardize).filled[:, -2:], 271.35)


@pytest.mark.parametrize("options", [{}, {"classic": True}, {"standardize": True}], ids=str)
def test_cells_seen_once_get_sensible_values(options, sst, truth):
    sparse = sst.copy()
    sparse[:, 6, 4:8] = np.nan
    sparse[10, 6, 4:8] = truth[10, 6, 4:8]
    filled = sparse.eof.dineof(**options).filled
    assert_is_a_fill(filled, sparse)
    assert truth.min() < filled[:, 6, 4:8].min() <= filled[:, 6, 4:8].max() < truth.max()


@BOTH
def test_empty_images_are_filled(classic, sst):
    sparse = sst.copy()
    sparse[[0, 20, 21, -1]] = np.nan
    result = sparse.eof.dineof(classic=classic)
    assert_is_a_fill(result.filled, sparse)
    assert np.isfinite(result.pcs).all()


def test_an_empty_image_is_filled_from_its_neighbours_in_time(sst, truth):
    empty = [8, 20, 33]
    sparse = sst.copy()
    sparse[empty] = np.nan
    filled = sparse.eof.dineof().filled
    assert rmse(filled[empty], truth[empty]) < 0.5 * rmse(sst.mean("time"), truth[empty])


@BOTH
def test_a_field_without_gaps_gives_its_pca(classic, truth):
    result = truth.eof.dineof(3, classic=classic, weights=None)
    xr.testing.assert_identical(result.filled, truth)
    assert_allclose(result.patterns, truth.eof.pca(3, weights=None).patterns, atol=1e-8)
    assert 0 < result.validation.attrs["rmse"] < 0.5


@BOTH
def test_one_gap(classic, truth):
    nearly = truth.copy()
    nearly[20, 6, 8] = np.nan
    assert abs(nearly.eof.dineof(classic=classic).filled - truth).max() < 0.25


def test_integers_with_a_fill_value_and_no_coordinates(sst, result):
    counts = (100 * (sst - 290)).round().fillna(-9999).astype(np.int16)
    counts = xr.DataArray(counts.values, dims=("time", "y", "x"), attrs={"_FillValue": -9999})
    assert rmse(counts.eof.dineof().filled.values[:, 2:] / 100 + 290, result.filled[:, 2:]) < 0.05


def test_the_poles_are_filled_though_they_have_no_weight(truth):
    globe = truth.assign_coords(lat=np.linspace(-90, 90, 12, dtype=np.float32))
    sst = cloudy(globe)
    assert gap_error(sst.eof.dineof().filled[:, [0, -1]], sst, globe) < 0.15


@BOTH
@pytest.mark.parametrize("shape", [(2, 2), (2, 40), (3, 3), (4, 1), (40, 1), (40, 2), (5, 6)])
def test_tiny_fields(classic, shape):
    values = np.random.default_rng(0).normal(size=shape)
    values[0, 0] = np.nan
    field = xr.DataArray(values, dims=("time", "x"))
    # Nothing damps the published algorithm, so on pure noise it creeps.
    filled = field.eof.dineof(classic=classic, max_iter=3000 if classic else None).filled
    assert_is_a_fill(filled, field)
    assert abs(filled).max() < 10


@pytest.mark.parametrize("options", [{}, {"classic": True}, {"transform": "log"}], ids=str)
@pytest.mark.parametrize("gaps", [False, True])
def test_the_input_is_never_modified(options, gaps):
    field = ocean(land=False).astype(np.float32)
    field = cloudy(field) if gaps else field
    before = field.copy(deep=True)
    field.values.flags.writeable = False
    filled = field.eof.dineof(4, **options).filled
    filled[:] = 0
    filled.attrs["units"] = "changed"
    xr.testing.assert_identical(field, before)


# Real records


def holdout_errors(shared, **options):
    cases = (xr.load_dataset(shared / "holdout" / f"{name}.nc") for name in FORTRAN)
    return np.array(
        [rmse(c["observed"].eof.dineof(**options).filled, c["withheld"]) for c in cases]
    )


def test_it_beats_the_best_of_fortran_on_real_records(shared):
    ratios = holdout_errors(shared) / [best for _, best in FORTRAN.values()]
    assert np.exp(np.log(ratios).mean()) <= 0.90, ratios
    assert ratios.max() <= 1.03, ratios


def test_classic_is_level_with_fortran_on_real_records(shared):
    ratios = holdout_errors(shared, classic=True) / [plain for plain, _ in FORTRAN.values()]
    assert 0.9 <= np.exp(np.log(ratios).mean()) <= 1.1, ratios


def test_the_defaults_converge_on_a_short_satellite_record(shared):
    record = xr.load_dataset(shared / "files" / "alboranSST_small.nc")
    assert record["SST"].eof.dineof(mask=record["mask"] == 1).validation.attrs["converged"]


def test_a_flat_start_under_heavy_cloud_does_not_end_the_search():
    truth = ocean(seed=2)
    assert rmse(cloudy(truth, 0.8, 2).eof.dineof().filled, truth) < 0.4 * truth.std("time").mean()


def test_rehearsals_forget_the_values_that_they_hide():
    truth = eddies(60, 14, 18)
    result = cloudy(truth).eof.dineof()
    inside = abs(result.filled - truth) < 1.96 * result.error
    assert 0.92 < inside.sum() / result.was_filled.sum() < 0.98


def wide_field(times, seed, noise):
    """Three modes with no memory, on far more cells than are sampled: the truth, and 70% of it."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((times, 3)) @ rng.standard_normal((3, 200 * 200))
    coords = {"y": np.arange(200), "x": np.arange(200)}
    truth = xr.DataArray(values.reshape(times, 200, 200), coords, ("time", "y", "x"))
    noisy = truth + noise * rng.standard_normal(truth.shape)
    return truth, noisy.where(rng.random(truth.shape) < 0.7)


def test_an_image_of_a_few_observations_loses_none_to_the_sample(monkeypatch):
    truth, observed = wide_field(20, 0, noise=0.01)
    observed[7] = np.nan
    observed[7, 5, :8] = truth[7, 5, :8]
    filled = observed.eof.dineof(3).filled
    turned = observed.transpose("x", "time", "y").isel(y=slice(None, None, -1))
    assert_allclose(turned.eof.dineof(3).filled.transpose(*filled.dims)[:, ::-1], filled, atol=1e-3)
    monkeypatch.setattr("xeof.filling.lowrank.solver.WIDER", 100)
    assert rmse(filled[7], observed.eof.dineof(3).filled[7]) < 0.01 * float(filled[7].std())


@pytest.mark.parametrize("noise", [0.1, 3])
def test_a_wider_sample_fills_as_well_as_all_cells(noise, monkeypatch):
    truth, observed = wide_field(30, 1, noise)
    sampled = gap_error(observed.eof.dineof(5).filled, observed, truth)
    monkeypatch.setattr("xeof.filling.lowrank.solver.WIDER", 100)
    whole = gap_error(observed.eof.dineof(5).filled, observed, truth)
    assert sampled != whole
    assert sampled < 1.005 * whole
