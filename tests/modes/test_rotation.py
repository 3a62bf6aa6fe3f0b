from functools import cache

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from tests.support.fields import ocean
from tests.support.results import METHODS, fitted, panels, reopened
from xeof.linalg.varimax import varimax


def criterion(loadings):
    return (loadings**2).var(axis=0).sum()


@given(seed=st.integers(0, 999), cells=st.integers(8, 200), modes=st.integers(2, 7))
def test_no_turn_of_any_plane_improves_on_varimax(seed, cells, modes):
    loadings = np.random.default_rng(seed).standard_normal((cells, modes)) ** 3
    rotation = varimax(loadings)
    np.testing.assert_allclose(rotation.T @ rotation, np.eye(modes), atol=1e-12)
    best = loadings @ rotation
    for first, second in zip(*np.triu_indices(modes, 1), strict=True):
        for angle in (-1e-3, 1e-3):
            turned, (cos, sin) = best.copy(), (np.cos(angle), np.sin(angle))
            turned[:, [first, second]] = best[:, [first, second]] @ [[cos, sin], [-sin, cos]]
            assert criterion(turned) <= criterion(best) * (1 + 1e-12)


def test_varimax_matches_the_optimum_from_r(shared):
    reference = xr.open_dataset(shared / "reference" / "canadian_weather_reference.nc")
    harmonics = reference["plain_harmonics"].transpose("day", ...)
    basis = np.arange(1, 33) * 2 * np.pi / 365

    def waves(days):
        return np.column_stack(
            [days**0, np.sin(np.outer(days, basis)), np.cos(np.outer(days, basis))]
        )

    fine = (
        waves(np.linspace(0, 365, 501))
        @ np.linalg.lstsq(waves(harmonics.day.values), harmonics.values)[0]
    )
    match = abs(varimax(fine).T @ reference["plain_varimax_rotation_converged"].values)
    np.testing.assert_allclose(match.max(axis=0), 1, atol=1e-9)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("method", "power"), [("varimax", 1), ("promax", 4)])
def test_rotation_agrees_with_xeofs_run_to_convergence(method, power):
    single = pytest.importorskip("xeofs.single")
    field = ocean(modes=8)
    model = single.EOF(5, solver="full").fit(field, "time")
    theirs = single.EOFRotator(5, power, max_iter=10**5, rtol=1e-15).fit(model)
    ours = field.eof.pca(5, weights=None).rotate(method)
    signs = np.sign((ours.vectors * theirs.components()).sum(["lat", "lon"]))
    assert abs(ours.vectors * signs - theirs.components()).max() < 1e-6
    assert abs(ours.scores * signs - theirs.scores()).max() < 1e-4
    np.testing.assert_allclose(ours.variance, theirs.explained_variance(), 1e-6)


def test_varimax_separates_two_regions():
    series = np.linalg.qr(np.random.default_rng(0).standard_normal((40, 2)))[0] @ [[1, 0.2], [0, 1]]
    field = xr.DataArray(np.repeat(series, 5, axis=1), dims=("time", "x"))
    result = field.eof.pca(2)
    assert abs(result.vectors).min() > 0.2
    assert abs(result.rotate().vectors).min("mode").max() < 0.1
    assert abs(result.rotate("promax").vectors).min("mode").max() < 1e-3


@cache
def unrotated_panels(method):
    return panels(fitted(method)[1], draw=False)


@pytest.mark.parametrize("kind", ["varimax", "promax"])
@pytest.mark.parametrize("method", METHODS)
def test_a_rotated_result_keeps_its_class_its_reconstruction_and_its_rule(method, kind, tmp_path):
    field, result = fitted(method)
    before = result.to_dataset()
    rotated = reopened(result.rotate(kind).orient({"lat": 10, "lon": 200}), tmp_path)
    xr.testing.assert_identical(result.to_dataset(), before)
    assert type(rotated) is type(result)
    assert kind in repr(rotated)
    assert set(before) < set(rotated.to_dataset())
    assert abs(rotated.patterns - result.patterns).max() > 0.1
    assert (rotated.variance.diff("mode") < 0).all()
    xr.testing.assert_allclose(rotated.reconstruct(), result.reconstruct())
    xr.testing.assert_allclose((rotated.vectors**2).sum(["lat", "lon"]), rotated.variance**0)
    xr.testing.assert_allclose(rotated.project(getattr(rotated, "filled", field)), rotated.pcs)
    xr.testing.assert_allclose(rotated.rotate().patterns, result.rotate().patterns, atol=1e-7)
    assert panels(rotated) == unrotated_panels(method)


def test_varimax_keeps_the_pcs_uncorrelated_and_the_variance_whole():
    result = ocean().eof.pca(4, standardize=True)
    rotated = result.rotate(n=3)
    np.testing.assert_allclose(np.cov(rotated.pcs.T), np.eye(4), atol=1e-9)
    assert float(rotated.variance.sum()) == pytest.approx(float(result.variance.sum()))
    xr.testing.assert_allclose(rotated.patterns[3], result.patterns[3])
    xr.testing.assert_allclose(rotated.reconstruct(3), result.reconstruct(3))
    np.testing.assert_allclose(result.rotate("promax").pcs.var("time", ddof=1), 1)


def test_storage_and_cells_without_weight_or_variance_do_not_sway_a_rotation():
    field = ocean()
    field[:, 5, 5] = 280
    weights = (field.lat < 55) * 1.0
    expected = field[:, :-1].where(field != 280).eof.pca(3, weights=None).rotate()
    stored = field.transpose().sortby("lat", ascending=False).astype("f4").chunk(time=9)
    rotated = stored.eof.pca(3, weights=weights).rotate()
    assert rotated.patterns.dtype == "f4"
    assert rotated.patterns.count() == 3 * field[0].count()
    assert abs(rotated.patterns - expected.patterns).max() < 1e-3


def test_modes_with_no_variance_are_left_alone():
    result = ocean(modes=2, noise=0).eof.pca(5)
    xr.testing.assert_allclose(result.rotate("promax").reconstruct(), result.reconstruct())
    assert "first 2 modes" in repr(result.rotate())


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": 3}, "'varimax' or"), ({"n": 4}, "from 2 to 3"), ({"power": 0}, "power=0")],
)
def test_bad_rotations_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fitted("pca")[1].rotate(**options)


def test_the_result_of_fill_takes_every_analysis_and_keeps_its_model(tmp_path):
    field, result = fitted("fill")
    rotated = reopened(result.rotate().orient(-result.pcs), tmp_path)
    xr.testing.assert_allclose(rotated.project(result.filled), rotated.pcs, atol=1e-6)
    xr.testing.assert_allclose(rotated.correlation(), xr.corr(rotated.pcs, field, "time"))
    xr.testing.assert_allclose(rotated.error, result.error)
    xr.testing.assert_allclose(rotated.apply(field[:3]).filled, result.apply(field[:3]).filled)
    assert result.significance(permutations=19, resamples=10).significant[0]
