"""`compare` and its plots."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import DATA, cloudy, ocean, rmse
from xeof import compare, lseof, rseof
from xeof.plots import comparison, reconstructions

TRUTH = ocean(times=36, ny=8, nx=10)
OBSERVED = cloudy(TRUTH, 0.3)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def reference():
    return xr.load_dataset(DATA / "beckers_rixen.nc")


@pytest.fixture(scope="module")
def published(reference):
    return compare(reference["observed"], truth=reference["truth"])


@pytest.fixture(scope="module")
def held():
    return compare(OBSERVED, n=4)


def rebuilt(compared, algorithm, n, suffix=""):
    own = compared.sel(algorithm=algorithm, n=slice(n))
    return own["baseline" + suffix] + xr.dot(own["scores"], own["shapes" + suffix], dim="n")


def test_the_published_result(reference, published):
    errors = published["rmse"]
    assert errors.dims == ("algorithm", "n")
    np.testing.assert_allclose(errors.sel(algorithm="lseof"), reference["lseof_eigen_rmse"])
    np.testing.assert_allclose(errors.sel(algorithm="rseof"), reference["rseof_rmse"])
    assert errors.idxmin("n").values[:2].tolist() == [4, 8]
    assert errors.sel(algorithm="dineof").min() <= 0.135


def test_each_curve_is_that_method_fitted_without_the_holdout(held):
    hidden = held["held_out"]
    assert not (hidden & OBSERVED.isnull()).any()
    assert 0.05 < hidden.sum() / OBSERVED.count() < 0.2
    training = OBSERVED.where(~hidden)
    fits = {
        "lseof": lseof(training, 4),
        "rseof": rseof(training, 4),
        "dineof": xeof.pca(xeof.dineof(training).filled, 4),
    }
    for name, fit in fits.items():
        expected = [rmse(fit.reconstruct(n), OBSERVED.where(hidden)) for n in (1, 2, 3, 4)]
        np.testing.assert_allclose(held["rmse"].sel(algorithm=name), expected, rtol=1e-3)
    assert held["rmse"].attrs["units"] == "K"


def test_no_method_sees_the_held_out_values(held):
    hidden = held["held_out"]
    spoiled = compare(OBSERVED + 5 * hidden, n=4, validation=hidden)
    xr.testing.assert_allclose(spoiled["shapes"], held["shapes"], atol=1e-6)
    assert spoiled["rmse"].min() > 4


def test_random_points_can_be_held_out():
    hidden = compare(OBSERVED, n=1, validation="random")["held_out"]
    assert hidden.sum() / OBSERVED.count() == pytest.approx(0.05, abs=0.005)


def test_storage_does_not_change_the_answer(held):
    stored = OBSERVED.isel(lon=slice(None, None, -1), time=slice(None, None, -1)).T.chunk(time=9)
    other = compare(stored, n=4)
    assert other["held_out"].chunks is not None
    assert (other["held_out"] == held["held_out"]).all()
    xr.testing.assert_allclose(other["rmse"], held["rmse"], atol=0.01 * float(OBSERVED.std()))


def test_truth_is_matched_by_label_and_scored_within_the_mask_in_logs():
    mask = (TRUTH.lat > -15) & (TRUTH.time.dt.month != 3)
    truth = TRUTH.where(TRUTH.lon > 160).isel(lat=slice(None, None, -1)).T
    compared = compare(OBSERVED, truth, n=2, mask=mask, transform="log", detrend=True)
    for algorithm in compared["algorithm"].values:
        expected = rmse(rebuilt(compared, algorithm, 2), np.log(truth.where(mask)))
        assert compared["rmse"].sel(algorithm=algorithm, n=2) == pytest.approx(expected)
    assert "natural log" in comparison(compared).get_ylabel()
    assert reconstructions(compared)[-1].collections[-1].get_array().mean() == pytest.approx(
        290, 0.01
    )


def test_a_dataset_is_scored_by_variable_and_pooled():
    truth = xr.Dataset({"sst": TRUTH, "wind": 100 * ocean(36, 8, 10, seed=1, land=False)})
    compared = compare(truth.map(cloudy, cover=0.3).astype("float32"), truth, n=3)
    assert compared["rmse"].dtype == compared["shapes_sst"].dtype == np.float32
    assert compared["rmse"].attrs["units"] == "1"
    assert compared["rmse"].max() < 1
    for name in truth:
        expected = rmse(rebuilt(compared, "rseof", 3, f"_{name}"), truth[name])
        assert compared[f"rmse_{name}"][1, 2] == pytest.approx(expected, rel=1e-3)
    np.testing.assert_array_equal(
        comparison(compared, var="wind").lines[0].get_ydata(), compared["rmse_wind"][0]
    )
    assert len(reconstructions(compared, var="wind")) == 3


def test_a_field_of_low_rank_has_flat_curves_past_it():
    field = ocean(36, 8, 10, modes=2, noise=0)
    errors = compare(field, field, n=4)["rmse"]
    assert errors.sel(n=1).min() > 0.01
    assert errors.sel(n=[2, 3, 4]).max() < 1e-5


def test_a_large_field_is_compared_on_a_sample_and_says_so():
    truth = ocean(times=20, ny=260, nx=260, land=False)
    observed = truth.where(np.random.default_rng(0).random(truth.shape) > 0.2)
    with pytest.warns(UserWarning, match="sample of 300 of the 67,600 cells"):
        compared = compare(observed, truth, n=4, max_cells=300)
    assert compared.attrs["points"] == 300 * 20
    assert compared["rmse"].sel(algorithm="dineof", n=4) < 0.1
    assert "sample of 300" in comparison(compared).get_title()
    with pytest.raises(ValueError, match="max_cells"):
        reconstructions(compared)


def test_it_saves_reopens_and_plots(tmp_path):
    stacked = OBSERVED.stack(cell=("lat", "lon")).assign_coords(run=((), 1, {"final": True}))
    compared = compare(stacked, n=2)
    compared.to_netcdf(tmp_path / "compared.nc")
    reopened = xr.load_dataset(tmp_path / "compared.nc")
    xr.testing.assert_identical(reopened, compared)
    assert len(comparison(reopened).lines) == len(reconstructions(reopened, "best")) == 3


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"truth": 10}, TypeError, r"compare\(n=10\)"),
        ({"truth": TRUTH[:5]}, ValueError, "truth does not align"),
        ({"truth": TRUTH[0]}, ValueError, "truth has dimensions"),
        ({"truth": TRUTH * np.nan}, ValueError, "truth.*no observed value"),
        ({"truth": TRUTH, "validation": "random"}, ValueError, "one of the two"),
        ({"validation": OBSERVED.isnull()}, ValueError, "holds out no observed value"),
        ({"validation": "cloud"}, ValueError, "'clouds'"),
        ({"n": 36}, ValueError, "from 1 to 35 modes"),
        ({"max_cells": 0.5}, ValueError, "max_cells=5000"),
    ],
)
def test_bad_input(options, error, words):
    with pytest.raises(error, match=words):
        compare(OBSERVED, **options)


def test_a_name_of_the_result_is_refused():
    with pytest.raises(ValueError, match=r"rename\(n="):
        compare(OBSERVED.rename(lon="n"))


def test_the_curves_mark_each_best(published):
    ax = comparison(published)
    labels = [text.get_text() for text in ax.get_legend().get_texts()]
    assert labels[:2] == ["LSEOF: 0.67 at n = 4", "RSEOF: 0.251 at n = 8"]
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], published["rmse"])


def test_reconstructions_with_all_modes_show_the_damage(reference, published):
    axes = reconstructions(published, beside={"$truth$": reference["truth"].T})
    truth, damaged, *_ = (ax.collections[-1] for ax in axes)
    assert axes[0].get_title() == r"\$truth\$"
    assert rmse(damaged.get_array(), truth.get_array()) == pytest.approx(1.933, abs=1e-3)
    assert damaged.norm is truth.norm


def test_reconstructions_of_one_image(held):
    axes = reconstructions(held, 2, sel={"time": "2001-03"}, beside={"observed": OBSERVED})
    assert axes[0].get_title() == "2001-03-01\nobserved"
    drawn = axes[2].collections[-1].get_array().filled(np.nan)
    np.testing.assert_allclose(drawn, rebuilt(held, "rseof", 2).sel(time="2001-03-01"))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"n": 9}, "from 1 to 4"), ({"sel": {"time": "1990"}}, "no time"), ({"var": "u"}, "left out")],
)
def test_bad_input_to_reconstructions(held, options, words):
    with pytest.raises(ValueError, match=words):
        reconstructions(held, **options)


def test_plots_need_a_comparison():
    with pytest.raises(TypeError, match=r"da.eof.compare\(\)"):
        comparison(OBSERVED)


def test_a_truth_in_other_units_is_refused():
    with pytest.raises(ValueError, match="has units 'degC'"):
        compare(cloudy(ocean()), truth=(ocean() - 273.15).assign_attrs(units="degC"))


def test_the_dineof_curve_is_that_of_dineof_when_a_climatology_is_removed():
    truth = ocean()
    field = cloudy(truth)
    curve = compare(field, truth, n=4, anomaly="month")["rmse"].sel(algorithm="dineof")
    result = field.eof.dineof(anomaly="month")
    assert curve.sel(n=3) == pytest.approx(rmse(result.reconstruct(3), truth), rel=1e-4)
