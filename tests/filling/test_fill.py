"""`fill`: the local analysis and its geometry."""

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter

import xeof
from tests.support.fields import cloudy, eddies, rmse
from xeof.engine import PerValue, blend
from xeof.engine.tiles import Cut, Tiles
from xeof.filling import fitting
from xeof.filling.kriging.covariance import SCALES, Covariance, fit_covariance
from xeof.filling.kriging.solver import Schedule, krige, laplacian_basis
from xeof.filling.kriging.stage import Kriging, Term
from xeof.filling.tiles.geometry import Tiling
from xeof.filling.tiles.lattice import Lattice
from xeof.filling.tiles.tile import Tile


def geometry_of(field, **keywords):
    layout = field.eof.pca(1, **keywords).fit.layout
    return Lattice.of(layout, layout.parts[0], fitting.TILING).geometry


@pytest.fixture(scope="module")
def truth():
    return eddies()


@pytest.fixture(scope="module")
def gappy(truth):
    return cloudy(truth)


@pytest.fixture(scope="module")
def result(gappy):
    return gappy.eof.fill(6)


def test_it_halves_the_error_of_dineof_where_there_are_eddies(truth, gappy, result):
    assert rmse(result.filled, truth) < 0.5 * rmse(gappy.eof.dineof(6).filled, truth)
    assert result.validation.attrs["rmse"] < result.validation.attrs["eof_rmse"]


def test_observations_land_and_labels_are_kept(truth, gappy, result):
    xr.testing.assert_identical(result.filled.where(gappy.notnull()), gappy)
    xr.testing.assert_equal(result.filled.isnull(), truth.isnull())


def test_its_eofs_are_those_of_the_filled_field(result):
    xr.testing.assert_allclose(result.patterns, result.filled.eof.pca(6).patterns)


def test_there_is_no_seam_at_cloud_edges(truth, gappy, result):
    edge = gappy.isnull().astype(int).diff("lon") != 0
    jumps = [rmse(field.diff("lon").where(edge), 0) for field in (result.filled, truth)]
    assert jumps[0] < 1.1 * jumps[1]


def test_a_missing_image_comes_from_its_neighbours_in_time(truth):
    gappy = cloudy(truth, 0.2)
    gappy[10] = np.nan
    result = gappy.eof.fill(6)
    assert rmse(result.filled[10], truth[10]) < 0.4 * rmse(truth.mean("time"), truth[10])
    assert result.error[10].mean() > 1.5 * result.error.where(result.was_filled)[15:].mean()


def test_uneven_steps_favour_the_nearer_image():
    truth = eddies(60, steps=3).isel(time=[t for t in range(60) if not 31 <= t < 45])
    gappy = cloudy(truth, 0.2)
    gappy[30] = np.nan
    real, even = (f.eof.fill(6).filled.values[30] for f in (gappy, gappy.drop_vars("time")))
    assert rmse(truth[30], real) < 0.5 * rmse(truth[30], even)


def test_longitude_wraps_round_the_earth():
    truth = eddies(nx=36, steps=0, cells=3)[:, 2:].assign_coords(lon=np.arange(36) * 10.0)
    gappy = cloudy(truth, 0.2)
    gappy[::4, :, :3] = np.nan
    around, cut = (f.eof.fill(4).filled.values for f in (gappy, gappy.assign_coords(lon=range(36))))
    assert rmse(truth[::4, :, 0], around[::4, :, 0]) < 0.5 * rmse(truth[::4, :, 0], cut[::4, :, 0])


@pytest.mark.parametrize("wall", [True, False])
def test_nothing_leaks_through_a_wall_of_land(wall):
    values, maps = np.full((1, 12, 21), np.nan), np.zeros((12, 21, 1))
    values[..., 11:] = 1
    maps[:, 10] = np.nan if wall else 0
    tile = Tile.of(values, np.ones((1, 1)), maps, 1, 1.0, (None, np.arange(12), np.arange(21)))
    weights = np.zeros((10, 10))
    weights[0, 5] = 1
    beyond = Kriging([Term("modes", Covariance(SCALES, weights, 1), Schedule(16))]).predict(tile)[
        0, :, 9
    ]
    assert (beyond == 0).all() if wall else (beyond > 0.5).all()


def test_which_dimensions_have_neighbours(truth):
    def linked(field, **keywords):
        return [steps is not None for steps in geometry_of(field, **keywords).steps]

    stations = truth.stack(place=("lat", "lon")).reset_index("place")
    assert linked(truth) == [True, True, True]
    assert linked(truth.drop_vars("time").rename(time="sample")) == [False, True, True]
    assert linked(stations) == [True, True, True]
    assert linked(stations.isel(place=slice(10, 20))) == [True, False, False]
    assert linked(stations.drop_vars(["lat", "lon"]).rename(place="bin")) == [True, False, False]
    assert geometry_of(truth.expand_dims(depth=[0.0, 50.0])).shape == (2, 24, 20, 28)
    assert geometry_of(truth.assign_coords(lon=np.arange(28) * 360 / 28 - 180)).periodic
    assert not geometry_of(truth).periodic


@pytest.mark.parametrize(
    "store",
    [
        lambda f: f.transpose("lon", "time", "lat"),
        lambda f: f.isel(lat=slice(None, None, -1), time=np.random.default_rng(0).permutation(24)),
        lambda f: f.assign_coords(lon=(f.lon + 180) % 360 - 180).sortby("lon"),
        lambda f: f.chunk(time=1),
    ],
)
def test_storage_does_not_change_the_answer(gappy, result, store):
    other = store(gappy).eof.fill(6)
    for name in ("filled", "error"):
        ours, theirs = store(getattr(result, name)), getattr(other, name)
        xr.testing.assert_allclose(theirs, ours, atol=0.01 * float(gappy.std()), rtol=0)
        assert theirs.chunks == ours.chunks


def test_many_tiles_give_one_answer_on_a_cluster(cluster):
    truth = eddies(80, 6, 130)
    gappy = cloudy(truth).astype("f4")
    result = gappy.eof.fill(4)
    with Client(cluster):
        lazy = gappy.chunk(time=7).eof.fill(4)
        members = (lazy.filled, lazy.error, lazy.sample(1), lazy.outliers()["score"])
        assert all(dask.is_dask_collection(member) for member in members)
        expected = (result.filled, result.error, result.sample(1), result.outliers()["score"])
        for member, wanted in zip(dask.compute(*members), expected, strict=True):
            assert member.dtype == np.float32
            xr.testing.assert_allclose(member, wanted, atol=0.01, rtol=0.01)
        xr.testing.assert_allclose(lazy.propagate(), result.propagate(), rtol=0.01)


def test_tiles_cost_no_accuracy(truth, gappy, result, monkeypatch):
    monkeypatch.setattr(fitting, "TILING", Tiling(side=24, overlap=12))
    assert len(geometry_of(truth).tiles().keys) == 2
    assert rmse(gappy.eof.fill(6).filled, truth) < 1.1 * rmse(result.filled, truth)


@settings(max_examples=40)
@given(
    st.integers(1, 40), st.integers(1, 40), st.sampled_from([0, 2, 4]), st.booleans(), st.booleans()
)
def test_blending_the_identity_is_the_identity(times, nx, overlap, periodic, lazy):
    cuts = Cut.of(2, 1), Cut.of(times, 12, overlap), Cut.of(1, 1), Cut.of(nx, 12, overlap, periodic)
    values = np.random.default_rng(0).standard_normal((2, times, 1, nx))
    field = dask.array.from_array(values, 5) if lazy else values
    blended = blend(Tiles(cuts), lambda windows, tile: tile, {"tile": PerValue(field)})
    np.testing.assert_allclose(blended, values, atol=1e-5)


def test_the_solver_approaches_exact_kriging():
    rng = np.random.default_rng(0)
    weights = np.zeros((10, 10))
    weights[0, 0], weights[2, 3] = 0.02, 1
    covariance, shape = Covariance(SCALES, weights, 1), (6, 10, 12)
    bases = [laplacian_basis((1.0,) * (size - 1)) for size in shape]
    vectors = np.kron(np.kron(bases[0][1], bases[1][1]), bases[2][1]).astype(float)
    spectrum = covariance.spectrum([values for values, _ in bases]).ravel()
    field = vectors @ (np.sqrt(spectrum) * rng.standard_normal(spectrum.size))
    seen = rng.random(field.size) < 0.4
    matrix = vectors * spectrum @ vectors.T
    exact = matrix[:, seen] @ np.linalg.solve(matrix[seen][:, seen], field[seen])
    operands = [(a * seen).reshape(shape).astype("f4") for a in (field, 1)]
    found = krige(
        *operands, tuple(np.arange(size) for size in shape), covariance, Schedule(48)
    ).ravel()
    assert rmse(found[~seen], exact[~seen]) < 0.01 * rmse(exact[~seen], field[~seen])


def test_the_fitted_covariance_finds_the_long_axis():
    noise = np.random.default_rng(0).standard_normal((8, 64, 64))
    positions = None, np.arange(64), np.arange(64)
    assert fit_covariance([(gaussian_filter(noise, (0, 1.5, 3)), positions)]).stretch == 0.5


def test_rotating_a_vector_rotates_its_fill(truth):
    def rotated(u, v):
        cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
        return xr.Dataset({"u": cos * u - sin * v, "v": sin * u + cos * v})

    u, v = cloudy(truth - 290), cloudy(eddies(seed=1) - 290)
    plain = xr.Dataset({"u": u, "v": v}).eof.fill(5).filled
    xr.testing.assert_allclose(
        rotated(u, v).eof.fill(5).filled, rotated(*plain.values()), atol=0.01
    )


def test_a_dataset_with_a_mask_a_log_and_bounds(truth, gappy):
    chl = np.exp(cloudy(eddies(seed=2), seed=1) - 290).assign_attrs(units="mg m-3")
    data = xr.Dataset({"sst": gappy, "chl": chl[:, ::2].rename(lat="y")})
    ice = (truth["lat"] > 50) & (truth["time"].dt.month < 4)
    keywords = {"mask": {"sst": ~ice}, "transform": {"chl": "log"}, "bounds": {"sst": (289, 291)}}
    result = data.eof.fill(4, **keywords)
    xr.testing.assert_equal(result.filled["sst"].where(ice), gappy.where(ice))
    assert result.error["sst"].where(ice).count() == 0
    new = result.filled["sst"].where(result.was_filled["sst"])
    assert (float(new.min()), float(new.max())) == (289, 291)
    assert result.filled["chl"].min() > 0
    assert result.error["chl"].attrs["units"] == "1"
    assert {"sst", "sst_error", "chl", "chl_error"} <= set(result.apply(data.isel(time=5)))
    assert {"value_sst", "error_chl"} <= set(result.propagate())


def test_a_mask_of_held_out_values_is_what_is_reported(gappy):
    held = xeof.datasets.clouds(gappy, 0.1, seed=5) & gappy.notnull()
    report = gappy.eof.fill(6, validation=held).validation.attrs
    assert report["points"] == held.sum()
    assert report["rmse"] == pytest.approx(
        rmse(gappy.where(~held).eof.fill(6).filled.where(held), gappy), rel=0.2
    )


def test_min_coverage_leaves_sparse_images_open(gappy):
    result = gappy.eof.dineof(4, min_coverage=0.5)
    fraction = gappy.count(["lat", "lon"]) / (20 * 28 - 6)
    np.testing.assert_allclose(result.observed_fraction, fraction)
    sparse = fraction < 0.5
    assert 0 < sparse.sum() < 24
    xr.testing.assert_equal(result.filled[sparse], gappy[sparse])
    xr.testing.assert_equal(result.error.isnull(), result.filled.isnull())
    assert (result.filled[~sparse].count(["lat", "lon"]) == 20 * 28 - 6).all()
    xr.testing.assert_equal(result.propagate()["value"].isnull(), sparse)


@pytest.mark.parametrize(("max_gap", "lazy"), [(2, False), ("95D", False), (2, True)])
def test_max_gap_leaves_long_gaps_open(truth, max_gap, lazy):
    gappy = truth.copy()
    gappy[3:5, 5], gappy[10:13, 6], gappy[-3:, 7] = np.nan, np.nan, np.nan
    expected = truth.isnull()
    expected[10:13, 6], expected[-3:, 7] = True, True
    result = (gappy.chunk(time=1) if lazy else gappy).eof.dineof(3, max_gap=max_gap)
    xr.testing.assert_equal(result.filled.isnull().compute(), expected)


@pytest.mark.parametrize(
    "keywords", [{"min_coverage": 5}, {"max_gap": -1}, {"max_gap": 1.5}, {"max_gap": "soon"}]
)
def test_bad_limits_show_a_valid_call(gappy, keywords):
    with pytest.raises(ValueError, match=rf"as in (fill\()?{next(iter(keywords))}="):
        gappy.eof.fill(**keywords)


@pytest.mark.parametrize(
    "cut",
    [
        lambda f: f[:2],
        lambda f: f[:, 5, 5],
        lambda f: f[:3, 4:6, 4:6],
        lambda f: f.fillna(290),
        lambda f: f.where(f["lat"] > 0, 271.35),
        lambda f: f * 1e-25,
        lambda f: f.where(f["time"].dt.year == 2000),
        lambda f: f.expand_dims(depth=[0, 10]),
    ],
)
def test_odd_fields_give_whole_results(gappy, cut):
    field = cut(gappy[:, :12, :12])
    result = field.eof.fill(1)
    valid = field.notnull().any("time").broadcast_like(field)
    for member in (result.filled, result.error, result.sample(1)[0]):
        assert (np.isfinite(member) == valid).all()
    assert np.isfinite(result.propagate()["error"]).all()
    assert np.isfinite(result.apply(field.isel(time=0))["error"]).sum() == valid.isel(time=0).sum()
    assert np.isfinite(result.outliers()["score"]).sum() == field.count()


def test_pooled_members_with_a_climatology(truth):
    members = xr.concat([cloudy(eddies(seed=s), seed=s) for s in (0, 1, 2)], "member")
    members = members.assign_coords(member=[2, 0, 1])
    result = members.eof.fill(4, dim=("member", "time"), anomaly="month", detrend=True)
    assert rmse(result.filled[0], truth) < 0.5 * truth.std("time").mean()
    yearly = result.propagate(freq="YS")["value"]
    expected = result.filled.weighted(result.weights.fillna(0)).mean(["lat", "lon"])
    xr.testing.assert_allclose(yearly, expected.resample(time="YS").mean().transpose(*yearly.dims))
    assert result.sample(2).dims[0] == "draw"


@pytest.mark.parametrize(
    ("case", "fortran", "simple"), [("monterey_current", 0.1134, 0.81), ("oahu_log_chl", 0.1654, 1)]
)
def test_real_records(shared, case, fortran, simple):
    data = xr.load_dataset(shared / "holdout" / f"{case}.nc")
    result = data["observed"].eof.fill()
    errors = result.filled - data["withheld"]
    assert rmse(errors, 0) < simple * fortran
    assert 0.85 < (abs(errors) < 1.96 * result.error).sum() / errors.count() < 0.98
