"""`mca` and `cca`, against xeofs, identities and fields whose coupling is known."""

from functools import cache

import numpy as np
import pytest
import xarray as xr
from xeofs.cross import CCA, MCA, MCARotator

import xeof
from tests.support.archives import xeof_command
from tests.support.coupling import assert_same_modes, red_field, under_the_same_clouds
from tests.support.fields import cloudy, ocean
from tests.support.noise import red_noise
from tests.support.results import reopened
from xeof.dynamics.coupled.testing import CouplingTest
from xeof.fields.baseline import Terms
from xeof.significance import surrogates

LEFT = ocean(60, 8, 10, noise=0.3)
RIGHT = ocean(60, 5, 6, seed=1, land=False) + LEFT.values[:, 3:, 4:]
RIGHT = RIGHT.rename("slp").assign_attrs(units="hPa")
EXACT = {"use_pca": False, "solver": "full"}
both = pytest.mark.parametrize("method", ["mca", "cca"])


@cache
def fitted(method):
    return getattr(xeof, method)(LEFT, RIGHT, 3)


def test_mca_and_its_rotation_are_those_of_xeofs():
    theirs = MCA(3, use_coslat=True, **EXACT).fit(LEFT, RIGHT, "time")
    ours = fitted("mca")
    areas = [np.cos(np.deg2rad(f["lat"])).where(f[0].notnull()).mean() for f in (LEFT, RIGHT)]
    expected = theirs.data["singular_values"] / np.sqrt(areas[0] * areas[1])
    np.testing.assert_allclose(ours.singular_values, expected, 1e-6)
    expected = theirs.squared_covariance_fraction()
    np.testing.assert_allclose(ours.squared_covariance_fraction, expected, 1e-6)
    rotated = MCARotator(3, rtol=1e-15, max_iter=10**4).fit(theirs)
    for own, model in ((ours, theirs), (ours.rotate(), rotated)):
        for side, maps, series in zip(
            (own.left, own.right), model.components(), model.scores(), strict=True
        ):
            assert_same_modes(side.vectors, maps)
            assert_same_modes(side.pcs, series)


def test_cca_is_that_of_xeofs():
    left, right = LEFT[:, 3:5, 3:6], RIGHT[:, :2, :2]
    theirs, ours = CCA(3, **EXACT).fit(left, right, "time"), left.eof.cca(right, 3, n_pcs=(6, 4))
    np.testing.assert_allclose(ours.pc_correlation, xr.corr(*theirs.scores(), "time"), 1e-6)
    xr.testing.assert_equal(ours.singular_values, ours.pc_correlation)
    assert_same_modes(ours.right.pcs, theirs.scores()[1])
    assert_same_modes(ours.left.patterns, theirs.components()[0])


@both
@pytest.mark.parametrize("turn", [None, "varimax", "promax"])
def test_maps_projections_and_predictions_follow_from_the_pcs(method, turn):
    result = fitted(method).rotate(turn) if turn else fitted(method)
    left, right = result.left, result.right
    for found, expected in [
        (left.homogeneous, xr.corr(left.pcs, LEFT, "time")),
        (right.heterogeneous, xr.corr(left.pcs, RIGHT, "time")),
        (result.pc_correlation, xr.corr(left.pcs, right.pcs, "time")),
        (right.project(RIGHT), right.pcs),
        (left.reconstruct(), fitted(method).left.reconstruct()),
    ]:
        xr.testing.assert_allclose(found, expected, atol=1e-9)
    slopes = np.linalg.lstsq(right.pcs.values, left.pcs.values)[0]
    pcs = left.pcs.copy(data=right.pcs.values @ slopes)
    expected = left.mean + xr.dot(pcs, left.patterns, dim="mode")
    xr.testing.assert_allclose(result.predict(right=RIGHT), expected.transpose(*LEFT.dims))
    assert result.predict(LEFT).attrs["units"] == "hPa"


def test_cross_validation_reaches_a_weak_coupled_mode_and_stops():
    series = red_noise(400, 40, 0.5) * np.tile(0.8 ** np.arange(20), 2)
    left, right = series[:, :20], series[:, 20:].copy()
    right[:, 1] = (left[:, 4] / 0.8**3 + 0.3 * right[:, 1]) / 1.05
    result = left.eof.cca(right, 1)
    sizes = [len(side.fit.basis.variance) for side in (result.left, result.right)]
    assert 5 <= sizes[0] <= 8 and 2 <= sizes[1] <= 4
    assert result.pc_correlation[0] > 0.9 and result.significant[0]


def test_cross_validation_keeps_few_pcs_of_unrelated_red_fields():
    result = xeof.cca(*(red_field(96, (8, 10), 0.7, seed) for seed in (0, 9)))
    assert result.n <= 3 and not result.significant.any()


def test_modes_beyond_the_rank_are_empty():
    wave = xeof.datasets.travelling_wave(60)["truth"]
    result = wave[:, :4].eof.mca(wave[:, 4:], 5)
    assert result.squared_covariance_fraction.sum().item() == pytest.approx(1)
    xr.testing.assert_allclose(result.rotate().predict(wave[:, :4]), wave[:, 4:])


def test_clouds_change_the_first_singular_value_little():
    noisy = xeof.datasets.travelling_wave(150, (12, 16))["noisy"]
    fields = noisy[:, :6], noisy[:, 6:]
    found = xeof.mca(cloudy(fields[0], 0.5), cloudy(fields[1], 0.5, 1), 3)
    np.testing.assert_allclose(found.singular_values[0], xeof.mca(*fields).singular_values[0], 0.1)
    assert found.significant.values.tolist() == [True, True, False]


@pytest.mark.parametrize(("gappy", "longest"), [(False, 1200), (True, 1200), (False, 10)])
def test_unrelated_red_noise_is_seldom_called_coupled(gappy, longest, monkeypatch):
    """The p-values are uniform, where a plain shuffle would give nearly all the least."""
    monkeypatch.setattr(surrogates, "MOST_SAMPLES_FOR_OWN_WAVES", longest)
    noise = red_noise(30, 100 * 2 * 8, 0.7).values.T.reshape(100, 2, 8, 30).swapaxes(2, 3)
    rng, terms, chances = np.random.default_rng(0), Terms(np.zeros(30, int)), []
    for seed, pair in enumerate(noise):
        pair = np.where(rng.random((30, 8)) < 0.4 * gappy, np.nan, pair)
        one, other = pair - np.nanmean(pair, axis=1, keepdims=True)
        test = CouplingTest(one, np.nan_to_num(other), (6, 6), np.ones(29), terms, False)
        chances.append(test.p_values(1, 19, seed)[0])
    assert np.mean(np.array(chances) <= 0.05) <= 0.08
    assert np.mean(chances) == pytest.approx(0.525, abs=0.08)


def test_a_shared_event_is_not_taken_for_a_change_of_variance():
    rng, event = np.random.default_rng(0), 5 * np.exp(-(((np.arange(60)[:, None] - 40) / 4) ** 2))
    pair = event * rng.standard_normal((2, 1, 80)) + rng.standard_normal((2, 60, 80))
    one, other = pair - pair.mean(axis=1, keepdims=True)
    one[rng.random(one.shape) < 0.2] = np.nan
    test = CouplingTest(one, other, (6, 6), np.ones(59), Terms(np.zeros(60, int)), False)
    assert test.p_values(1, 99, 0)[0] <= 0.02


def test_a_fill_knows_nothing_of_the_other_field():
    left, right = under_the_same_clouds([red_field(40, (5, 6), 0.7, seed) for seed in (0, 1)])
    one, other = (left.eof.mca(own, 30).left.reconstruct() for own in (right, right[:, ::-1] ** 2))
    xr.testing.assert_allclose(one, other, atol=1e-5)
    xr.testing.assert_allclose(one.where(left.notnull()), left, atol=1e-5)


@both
def test_the_overlap_is_used_however_months_are_stamped(method):
    later = RIGHT.assign_coords(time=RIGHT["time"] + np.timedelta64(15, "D"))[12:]
    found = getattr(xeof, method)(LEFT[:50], later, 2, anomaly="month")
    expected = getattr(xeof, method)(LEFT[12:50], RIGHT[12:50], 2, anomaly="month")
    xr.testing.assert_allclose(found.right.patterns, expected.right.patterns)
    xr.testing.assert_allclose(found.left.pcs.dropna("time"), expected.left.pcs)
    xr.testing.assert_allclose(found.p_value, expected.p_value)


@pytest.mark.parametrize(
    "keywords", [{"band": (3, 20)}, {"remove_global_mean": True}, {"region": (150, 200, 0, 60)}]
)
def test_a_field_with_itself_gives_its_eofs_however_it_is_prepared(keywords):
    found, expected = LEFT.eof.mca(LEFT, 2, **keywords).left, LEFT.eof.pca(2, **keywords)
    xr.testing.assert_allclose(found.patterns, expected.patterns, atol=1e-9)
    xr.testing.assert_allclose(found.homogeneous, expected.correlation(), atol=1e-9)


def test_by_fits_each_label():
    left = xr.concat([2 * LEFT, LEFT], xr.DataArray(["a", "b"], dims="model"))
    found = left.eof.mca(RIGHT, 3, by="model").singular_values
    np.testing.assert_allclose(found, np.outer([2, 1], fitted("mca").singular_values))


def test_datasets_dask_members_and_keywords_by_side(tmp_path):
    def members(field):
        halves = [field[:30], field[30:].assign_coords(time=field["time"][:30])]
        return xr.concat(halves, xr.DataArray(["b", "a"], dims="member"))

    left = xr.Dataset({"sst": LEFT, "square": LEFT**2}, attrs={"title": "two"})
    options = {"mask": {"right": RIGHT["lat"] > 0}, "standardize": {"slp": True}}
    expected = left.eof.mca(RIGHT.where(RIGHT["lat"] > 0), 2, standardize={"right": True})
    pooled = left.map(members, keep_attrs=True).chunk(time=7)
    found = pooled.eof.mca(members(RIGHT).sortby("member"), 2, dim=("member", "time"), **options)
    for own in (found, reopened(found, tmp_path)):
        xr.testing.assert_allclose(own.left.patterns, expected.left.patterns)
        xr.testing.assert_allclose(own.right.patterns, expected.right.patterns)
        assert own.left.reconstruct().attrs == {"title": "two"}


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: LEFT.eof.mca(3), r"sst.eof.mca\(slp, 3\)"),
        (lambda: LEFT[:20].eof.mca(RIGHT[30:]), "share 0 samples"),
        (lambda: LEFT.drop_vars("time").eof.mca(RIGHT.drop_vars("time")[1:]), "share 0 samples"),
        (lambda: LEFT.eof.mca(RIGHT, 31), r"mca\(other, n=3\)"),
        (lambda: LEFT.eof.cca(RIGHT, 3, n_pcs=2), "2 and 2 PCs"),
        (lambda: LEFT.eof.mca(RIGHT, detrend={"wind": True}), "'left'"),
        (lambda: fitted("mca").predict(), "Give one field"),
        (lambda: fitted("mca").rotate().p_value, "Test first"),
    ],
)
def test_bad_input_is_refused_with_advice(call, words):
    with pytest.raises((ValueError, TypeError, AttributeError), match=words):
        call()


@pytest.mark.parametrize(
    ("options", "call"),
    [
        ("mca --other right.nc", lambda: fitted("mca").right),
        ("cca --other right.nc --n-pcs 5", lambda: LEFT.eof.cca(RIGHT, 3, n_pcs=5).right),
        ("hilbert --padding none", lambda: LEFT.eof.hilbert(3, padding=None)),
        ("extended --lags 4", lambda: LEFT.eof.extended(3, lags=4)),
        ("pop", lambda: LEFT.eof.pop(3)),
    ],
)
def test_the_command_line_gives_the_same(options, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LEFT.to_netcdf("left.nc")
    RIGHT.to_netcdf("right.nc")
    xeof_command("eofs", "left.nc", "out.nc", "-n", "3", "--method", *options.split())
    found = xeof.open_result("out.nc")
    xr.testing.assert_allclose(getattr(found, "right", found).patterns, call().patterns)


@pytest.mark.parametrize(
    ("options", "words"), [("mca", "needs a second field"), ("pop --lags 3", "--method extended")]
)
def test_the_command_line_refuses_options_that_do_not_fit(options, words):
    run = xeof_command("eofs", "in.nc", "out.nc", "--method", *options.split(), status=2)
    assert words in run.stderr
