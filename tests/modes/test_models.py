"""Comparing models: `by`, `match`, `explained_fraction`, and projecting what differs a little."""

import pickle

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

from tests.support.fields import cloudy, ocean, westward
from tests.support.results import reopened

FIELD = ocean(36, 8, 9)
RESULT = FIELD.eof.pca(3)
MODELS = xr.concat([FIELD, ocean(36, 8, 9, seed=1) + 2], pd.Index(["b", "a"], name="model"))


def test_by_fits_each_label_and_stacks_the_members(tmp_path):
    mask = (MODELS.lat < 50) | (MODELS.model == "b")
    fits = MODELS.chunk(model=1).eof.pca(3, by="model", mask=mask)
    own = MODELS.sel(model="a", drop=True).where(MODELS.lat < 50).eof.pca(3)
    for each in (fits, reopened(fits, tmp_path), pickle.loads(pickle.dumps(fits))):
        assert list(each) == ["b", "a"] and each.n.values.tolist() == [3, 3]
        xr.testing.assert_allclose(each["a"].patterns, own.patterns)
        assert_allclose(each.patterns.sel(model="b"), RESULT.patterns)
        assert_allclose(each.project(MODELS), each.pcs, atol=1e-9)
        assert_allclose(each.rotate().variance.sel(model="a"), own.rotate().variance)
    assert [ax.get_title()[:8] for ax in fits.plot().axes] == ["b: EOF 1", "a: EOF 1"]
    plt.close("all")
    with pytest.raises(ValueError, match="by='run' must name one of the dimensions"):
        MODELS.eof.pca(by="run")


def test_labels_may_differ_in_method_and_in_their_number_of_modes(tmp_path):
    models = MODELS.where((MODELS.model == "b") | cloudy(FIELD).notnull()).to_dataset()
    fits = reopened(models.eof.eofs(0.97, by="model"), tmp_path)
    assert fits.method.values.tolist() == ["pca", "dineof"]
    assert_array_equal(fits.variance.count("mode"), fits.n)
    assert fits["a"].filled["sst"].count() == FIELD.count()


def test_match_undoes_a_change_of_order_and_sign():
    other = westward(RESULT.reconstruct(RESULT.pcs * [0.05, -1, 9])).eof.pca(3)
    other = other.orient(-other.pcs, mode=1)
    matched = RESULT.match(other)
    assert matched["other_mode"].values.tolist() == [3, 2, 1]
    assert_allclose(matched[["pattern_correlation", "congruence"]].to_array(), 1)
    assert_allclose(matched["patterns"], westward(RESULT.patterns) * [[[0.05]], [[1]], [[9]]])
    assert_allclose(matched["pcs"], RESULT.pcs * [1, -1, 1], atol=1e-8)
    assert RESULT.match(other.reconstruct(1).eof.pca(1))["mode"].values.tolist() == [3]


def test_pattern_correlations_are_weighted_and_centred():
    matched = RESULT.match(MODELS.eof.pca(3, by="model"))
    weights = RESULT.weights.fillna(0)
    expected = xr.corr(matched["patterns"], RESULT.patterns, ["lat", "lon"], weights)
    assert_allclose(matched["pattern_correlation"], expected)
    with pytest.raises(ValueError, match="another grid"):
        RESULT.match(ocean().eof.pca(3))
    with pytest.raises(ValueError, match="by='model'"):
        RESULT.match(MODELS.eof.pca(3))


def test_explained_fraction_is_the_projected_variance_over_the_total():
    shares = RESULT.explained_fraction(MODELS)
    total = (MODELS.var("time") * RESULT.weights).sum(["lat", "lon"])
    assert_allclose(shares, RESULT.project(MODELS).var("time") * RESULT.variance / total)
    assert_allclose(RESULT.explained_fraction(cloudy(FIELD)), RESULT.variance_fraction, atol=0.03)


def test_project_takes_a_larger_grid():
    result = FIELD[:, 2:6, 2:7].eof.pca(2)
    larger = westward(FIELD).rename(lat="latitude").chunk(time=9)
    assert_allclose(result.project(larger), result.pcs, atol=1e-9)


@pytest.mark.parametrize("level", [0, 290])
def test_kelvin_and_celsius_convert_unless_they_are_anomalies(level):
    kelvin = (FIELD - level).assign_attrs(units="K")
    celsius = (kelvin - 273.15 * (not level)).assign_attrs(units="degree_Celsius")
    for fitted, other in [(kelvin, celsius), (celsius, kelvin)]:
        assert_allclose(fitted.eof.pca(3).project(other), RESULT.pcs, atol=1e-8)


def test_the_repr_points_out_members_that_were_taken_for_space():
    members = MODELS.rename(model="member")
    assert "dim=('member', 'time') pools it, and by='member'" in repr(members.eof.pca(2))
    assert "taken for space" not in repr(members.eof.pca(2, dim=("member", "time")))
