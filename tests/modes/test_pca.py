"""`pca` against reference values, the eofs package and the identities of the SVD."""

import numpy as np
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose

import xeof
from tests.support.fields import DATA, cloudy, ocean
from xeof.linalg import svd as core


def matrix(times, cells, seed=0):
    """Noise whose spectrum falls steadily, so that every mode is distinct."""
    rng, rank = np.random.default_rng(seed), min(times, cells, 30)
    values = (rng.normal(size=(times, rank)) / (1 + np.arange(rank))) @ rng.normal(
        size=(rank, cells)
    )
    return xr.DataArray(5 + values + 0.01 * rng.normal(size=values.shape), dims=("time", "x"))


def assert_matches_svd(result, field):
    anomalies = field.values - field.values.mean(axis=0)
    _, singular, right = np.linalg.svd(anomalies, full_matrices=False)
    right = right[: result.n]
    right = right * np.sign(right[np.arange(result.n), np.abs(right).argmax(axis=1)])[:, None]
    assert_allclose(result.variance, singular[: result.n] ** 2 / (len(anomalies) - 1), rtol=1e-10)
    assert_allclose(result.variance_fraction, singular[: result.n] ** 2 / (singular**2).sum())
    assert_allclose(result.vectors, right, atol=1e-8)
    assert_allclose(result.scores, anomalies @ right.T, atol=1e-7)


def test_the_worked_example():
    worked = xr.load_dataset(DATA / "worked_pca.nc")
    result = worked["data"].eof.pca(2, dim=worked["data"].dims[0])
    assert_allclose(result.variance, [2.385773, 0.02393922], atol=5e-7)
    assert_allclose(result.variance_fraction, worked["printed_varprop"], atol=1e-8)
    signs = np.sign((result.scores.values * worked["printed_scores"].values).sum(axis=0))
    assert_allclose(result.scores * signs, worked["printed_scores"], atol=1e-6)
    assert_allclose(result.vectors.T * signs, worked["printed_rotation"], atol=1e-6)


@pytest.mark.parametrize("weighting", ["none", "auto", "given"])
@pytest.mark.parametrize("center", [True, False])
def test_agrees_with_the_eofs_package(weighting, center):
    sst = ocean() - 289
    cosine = np.cos(np.deg2rad(sst["lat"])) * xr.ones_like(sst["lon"])
    area = {"none": cosine**0, "auto": cosine, "given": cosine * sst["lon"] ** 3}[weighting]
    weights = {"none": None, "auto": "auto", "given": area}[weighting]
    result = sst.eof.pca(6, weights=weights, center=center)

    root = np.sqrt(area / area.where(sst[0].notnull()).mean())
    peer = Eof(sst.values, weights=root.values, center=center)
    signs = np.sign((peer.pcs(npcs=6) * result.scores.values).sum(axis=0))
    assert_allclose(result.variance, peer.eigenvalues(6), rtol=1e-6)
    assert_allclose(result.variance_fraction, peer.varianceFraction(6), rtol=1e-6)
    assert_allclose(result.vectors, peer.eofs(neofs=6) * signs[:, None, None], atol=1e-6)
    assert_allclose(result.scores, peer.pcs(npcs=6) * signs, atol=1e-6)
    assert_allclose(result.pcs, peer.pcs(1, npcs=6) * signs, atol=1e-6)


def test_agrees_with_the_eofs_package_on_a_real_record(shared):
    slp = xr.load_dataset(shared / "reference" / "hadslp.nc")["slp"].astype(np.float64)
    result, peer = slp.eof.pca(10, weights=None), Eof(slp.values)
    assert_allclose(result.variance, peer.eigenvalues(10), rtol=1e-6)
    assert_allclose(abs(result.vectors), abs(peer.eofs(neofs=10)), atol=1e-6)


@pytest.mark.parametrize("shape", [(48, 30, 40), (3000, 4, 5)])
@pytest.mark.parametrize("lazy", [False, True])
def test_float32_near_290_kelvin_gives_the_float64_eigenvalues(shape, lazy):
    exact = ocean(*shape)
    single = exact.astype(np.float32)
    result = (single.chunk(time=20) if lazy else single).eof.pca(8)
    assert_allclose(result.variance, exact.eof.pca(8).variance, rtol=1e-4)
    members = (result.patterns, result.pcs, result.vectors, result.scores, result.mean)
    assert {m.dtype for m in (*members, result.variance, result.reconstruct())} == {single.dtype}


@pytest.mark.parametrize("shape", [(20, 3000), (3000, 20), (40, 40), (2, 50), (50, 1), (2, 1)])
def test_any_shape_gives_the_svd(shape):
    field = matrix(*shape)
    assert_matches_svd(field.eof.pca(min(5, shape[0] - 1, shape[1])), field)


@pytest.mark.parametrize("shape", [(150, 400), (400, 150)])
@pytest.mark.parametrize("lazy", [False, True])
def test_the_iterative_solver_gives_the_svd(shape, lazy, monkeypatch):
    # Lowering the threshold stands in for a field with thousands of both samples and cells.
    monkeypatch.setattr(core, "DENSE_SIZE", 50)
    field = matrix(*shape)
    assert_matches_svd((field.chunk(x=70) if lazy else field).eof.pca(5), field)


def with_spectrum(times, cells, power):
    """float32 near 290, whose amplitudes fall as a power of the mode's number."""
    rng, rank = np.random.default_rng(times), min(times, cells, 100)
    series = rng.normal(size=(times, rank)) * np.arange(1.0, rank + 1) ** -power
    values = 290 + series @ rng.normal(size=(rank, cells))
    return xr.DataArray(values.astype(np.float32), dims=("time", "x"))


def assert_same_modes(result, exact, tolerance):
    assert_allclose(result.variance, exact.variance, rtol=5e-7)
    assert_allclose(result.variance_fraction, exact.variance_fraction, rtol=5e-7)
    for member, along in (("patterns", "x"), ("vectors", "x"), ("pcs", "time")):
        found, wanted = getattr(result, member), getattr(exact, member)
        assert (found.isnull() == wanted.isnull()).all()
        assert (abs(found - wanted) / abs(wanted).max(along)).max() < tolerance


@pytest.mark.parametrize("shape", [(200, 6000), (760, 1400), (1400, 760), (6000, 200)])
@pytest.mark.parametrize(("power", "tolerance"), [(0, 3e-5), (1, 3e-6), (4, 3e-7)])
def test_large_float32_fields_give_the_float64_modes(shape, power, tolerance):
    # The steepest spectrum is beyond float32's products, and must be done again in float64.
    field = with_spectrum(*shape, power)
    assert_same_modes(field.eof.pca(8), field.astype(float).eof.pca(8), tolerance)


@pytest.mark.parametrize("size", [1, 1e-22, 1e22])
@pytest.mark.parametrize("options", [{"standardize": True}, {"center": False}, {"detrend": True}])
def test_float32_products_allow_for_empty_images_weights_and_units(size, options):
    field = with_spectrum(200, 6000, 1).assign_coords(time=np.arange(200))
    field = (field - 290 * ("center" in options)) * np.float32(size)
    field[17] = field[:, 40:90] = np.nan
    options = options | {"weights": np.arange(6000) % 7}
    assert_same_modes(field.eof.pca(4, **options), field.astype(float).eof.pca(4, **options), 3e-6)


def test_equal_variances_in_float32_do_not_depend_on_the_storage_order():
    phase = 2 * np.pi * (np.arange(200)[:, None] / 20 + np.arange(6000) / 6000)
    values = np.cos(phase) + 1e-4 * np.random.default_rng(0).normal(size=phase.shape)
    wave = xr.DataArray(values.astype(np.float32), {"x": np.arange(6000)}, ("time", "x"))
    found = wave.isel(x=slice(None, None, -1)).eof.pca(1)
    assert_allclose(found.pcs, wave.eof.pca(1).pcs, atol=1e-6)


def test_modes_without_variance_stay_orthonormal():
    result = ocean(modes=2, noise=0, land=False).eof.pca(6)
    vectors = result.vectors.values.reshape(6, -1)
    assert_allclose(vectors @ vectors.T, np.eye(6), atol=1e-9)
    assert_allclose(result.variance_fraction[2:], 0, atol=1e-15)
    assert np.isfinite(result.pcs).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": None},
        {"standardize": True},
        {"center": False},
        {"anomaly": "month"},
        {"detrend": True},
        {"anomaly": "month", "detrend": True, "base_period": ("2000", "2001")},
    ],
    ids=str,
)
def test_identities(options):
    sst = ocean(36, 5, 6)
    result = sst.eof.pca(24, **options)
    vectors, pcs = np.nan_to_num(result.vectors.values.reshape(24, -1)), result.pcs.values
    assert_allclose(vectors @ vectors.T, np.eye(24), atol=1e-8)
    assert_allclose(pcs.T @ pcs / 35, np.eye(24), atol=1e-8)
    assert_allclose(result.scores, pcs * np.sqrt(result.variance.values), atol=1e-10)
    assert (vectors.max(axis=1) >= -vectors.min(axis=1)).all()
    assert (np.diff(result.variance) <= 0).all()
    assert_allclose(result.variance_fraction.sum(), 1)
    assert_allclose(result.reconstruct(), sst, atol=1e-8)
    two = result.mean + xr.dot(result.pcs[:, :2], result.patterns[:2], dim="mode")
    assert_allclose(result.reconstruct(2), two.transpose(*sst.dims), atol=1e-8)


def test_fractions_are_of_the_total_variance():
    sst = ocean()
    result = sst.eof.pca(2, weights=None)
    assert_allclose(result.variance_fraction, result.variance / sst.var("time", ddof=1).sum())


def test_standardize_gives_the_eigenvalues_of_the_correlations():
    field = matrix(60, 8)
    expected = np.linalg.eigvalsh(np.corrcoef(field.values.T))[::-1]
    assert_allclose(field.eof.pca(8, standardize=True).variance, expected)


def test_patterns_are_regressions_even_where_the_weight_is_zero():
    sst = ocean(land=False).assign_coords(lat=np.linspace(-90, 90, 12, dtype=np.float32))
    result = sst.eof.pca(3)
    assert not result.weights.isel(lat=[0, -1]).any()
    regression = xr.dot(result.pcs, sst - sst.mean("time"), dim="time") / 47
    assert_allclose(result.patterns, regression, atol=1e-10)


def test_members_have_their_coordinates_and_true_units():
    sst = ocean().assign_attrs(standard_name="sea_surface_temperature", valid_max=310.0)
    result = sst.eof.pca(3)
    maps, series = ("mode", "lat", "lon"), ("time", "mode")
    expected = {
        "patterns": (maps, "K"),
        "vectors": (maps, "1"),
        "pcs": (series, "1"),
        "scores": (series, "K"),
        "mean": (maps[1:], "K"),
        "variance": (("mode",), "(K)^2"),
        "variance_fraction": (("mode",), "1"),
    }
    for name, (dims, units) in expected.items():
        member = getattr(result, name)
        assert (member.dims, member.attrs["units"]) == (dims, units)
        assert not {"standard_name", "valid_max"} & set(member.attrs)
        for dim in set(dims) - {"mode"}:
            xr.testing.assert_identical(member[dim], sst[dim])
    assert result.variance["mode"].values.tolist() == [1, 2, 3]
    assert (result.patterns.isnull() == sst[0].isnull()).all()
    assert "valid_max" not in result.reconstruct().attrs

    standardized = sst.eof.pca(3, standardize=True)
    assert (standardized.patterns.units, standardized.variance.units) == ("K", "1")
    assert "units" not in sst.drop_attrs().eof.pca(3).variance.attrs


def test_a_mask_is_the_same_as_land():
    sst = ocean()
    east = sst["lon"] > 170
    masked, cut = sst.eof.pca(3, mask=east), sst.where(east).eof.pca(3)
    assert_allclose(masked.patterns, cut.patterns, atol=1e-12)
    assert masked.patterns.where(~east).isnull().all()


def test_log_analyses_the_log_and_reconstructs_in_data_units():
    logs = ocean(10) - 290
    result = np.exp(logs).eof.pca(9, transform="log")
    assert_allclose(result.patterns, logs.eof.pca(9).patterns, atol=1e-9)
    assert_allclose(result.reconstruct(), np.exp(logs))
    assert result.patterns.units == "1"


def test_empty_images_are_left_out():
    sst = ocean()
    kept = sst["time"].dt.month != 3
    result, expected = sst.where(kept).eof.pca(3), sst[kept].eof.pca(3)
    assert_allclose(result.variance, expected.variance)
    assert_allclose(result.pcs[kept], expected.pcs, atol=1e-9)
    assert result.pcs[~kept].isnull().all()


@pytest.mark.parametrize("standardize", [False, True])
def test_constant_cells_have_no_pattern(standardize):
    sst = ocean()
    sst[:, 5] = 271.35
    result = sst.eof.pca(3, standardize=standardize)
    assert_allclose(result.patterns[:, 5], 0, atol=1e-10)
    assert_allclose(result.reconstruct()[:, 5], 271.35)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
def test_integers_without_coordinates(dtype):
    field = (10 * matrix(30, 12) + 50).round().astype(dtype)
    assert_matches_svd(field.eof.pca(3), field.astype(float))


def test_pooled_samples_are_one_long_record():
    members = xr.concat([ocean(24, seed=seed) for seed in range(3)], "member")
    pooled = members.eof.pca(3, dim=("member", "time"))
    joined = xr.concat(list(members), "time").drop_vars("time").eof.pca(3)
    assert pooled.pcs.dims == ("member", "time", "mode")
    assert_allclose(pooled.pcs.values.reshape(72, 3), joined.pcs, atol=1e-9)


def test_the_units_of_a_variable_do_not_sway_a_joint_analysis():
    both = xr.Dataset({"sst": ocean(), "slp": ocean(seed=1).assign_attrs(units="hPa")})
    result, scaled = both.eof.pca(3), both.assign(slp=100 * both["slp"]).eof.pca(3)
    assert_allclose(scaled.pcs, result.pcs, atol=1e-9)
    assert_allclose(scaled.patterns["slp"], 100 * result.patterns["slp"], atol=1e-8)
    assert (result.patterns["sst"].units, result.patterns["slp"].units) == ("K", "hPa")


def test_moving_gaps_point_to_dineof():
    with pytest.raises(ValueError, match=r"gaps.*dineof"):
        cloudy(ocean()).eof.pca(3)


def _spoiled(value):
    sst = ocean()
    sst[3, 5, 5] = value
    return sst


BAD_INPUT = {
    "no sample dimension": (ocean().drop_vars("time").rename(time="a"), {}, "No sample dimension"),
    "several": (ocean().expand_dims(start=ocean()["time"].values[:2]), {}, "Several dimensions"),
    "unknown dim": (ocean(), {"dim": "t"}, "dim='t'"),
    "one time step": (ocean()[:1], {}, "only one time step"),
    "nothing observed": (ocean() * np.nan, {}, "no observed value"),
    "nothing varies": (ocean() * 0, {}, "no variance"),
    "nothing is left": (ocean(13), {"anomaly": "month", "detrend": True}, "no variance"),
    "infinity": (_spoiled(np.inf), {}, "infinite"),
    "text": (ocean().astype(str), {}, "not numeric"),
    "complex": (ocean() * 1j, {}, "complex"),
    "too many modes": (ocean(), {"n": 48}, "from 1 to 47"),
    "no modes": (ocean(), {"n": 0}, "n=0 must be a whole number from 1"),
    "half a mode": (ocean(), {"n": 2.5}, "whole number"),
    "negative weights": (ocean(), {"weights": ocean()["lat"]}, "negative"),
    "misaligned weights": (ocean(), {"weights": ocean()["lon"][:5]}, "not align"),
    "misaligned mask": (ocean(), {"mask": ocean()["lon"][:5] > 0}, "not align"),
    "log of zero": (_spoiled(0), {"transform": "log"}, "zero or less"),
    "unknown transform": (ocean(), {"transform": "sqrt"}, "'log'"),
}


@pytest.mark.parametrize("method", [xeof.pca, xeof.dineof])
@pytest.mark.parametrize("case", BAD_INPUT)
def test_bad_input_gets_an_error_that_names_the_cause(method, case):
    data, options, message = BAD_INPUT[case]
    with pytest.raises((ValueError, TypeError), match=message):
        method(data, **options)


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "detrend": True, "transform": "log"}]
)
def test_the_input_is_never_modified(options):
    sst = ocean(land=False)
    before = sst.copy(deep=True)
    sst.values.flags.writeable = False
    sst.eof.pca(3, **options).reconstruct().attrs["units"] = "changed"
    xr.testing.assert_identical(sst, before)
