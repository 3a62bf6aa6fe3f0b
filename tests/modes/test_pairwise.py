"""LSEOF and RSEOF against sinkr, against their definitions, and against `pca`."""

import tracemalloc

import dask.array
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import xeof
from tests.support.fields import DATA, cloudy, ocean
from xeof import lseof, rseof
from xeof.engine import Blocks
from xeof.modes.pairwise import covariance
from xeof.modes.pairwise import solver as pairwise
from xeof.modes.pairwise.methods import Lseof, Rseof

both = pytest.mark.parametrize("method", [lseof, rseof])
SMALL, LARGE = {"ny": 8, "nx": 10}, {"ny": 24, "nx": 25}
"""Grids for the dense solver, and for the iterative one with several tiles."""
sizes = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["dense", "iterative"])


@pytest.fixture(scope="module")
def reference():
    return xr.load_dataset(DATA / "beckers_rixen.nc")


def by_definition(field, n, recursive):
    """Eigenvalues and vectors (cell, mode) of the unweighted field, in plain float64."""
    values = field.values.reshape(len(field), -1).astype(float)
    seen = ~np.isnan(values)
    anomalies = np.nan_to_num(values - np.nanmean(values, axis=0))
    counts, found = np.maximum(seen.T.astype(float) @ seen, 1), []
    while len(found) < n:
        eigenvalues, vectors = np.linalg.eigh(anomalies.T @ anomalies / counts)
        found += [(eigenvalues[-k], vectors[:, -k]) for k in range(1, 2 if recursive else n + 1)]
        first = vectors[:, -1]
        scores = anomalies @ first / np.maximum(seen @ first**2, 1e-12)
        anomalies = anomalies - seen * np.outer(scores, first)
    eigenvalues, vectors = map(np.array, zip(*found, strict=True))
    return eigenvalues * len(field) / (len(field) - 1), vectors.T


def assert_follows_definition(method, field, n, tolerance):
    result = method(field, n, weights=None)
    variance, vectors = by_definition(field, n, method is rseof)
    own = result.vectors.values.reshape(n, -1).T
    np.testing.assert_allclose(result.variance, variance, rtol=tolerance)
    np.testing.assert_allclose(own, vectors * np.sign((own * vectors).sum(0)), atol=tolerance)


def assert_matches_sinkr(result, reference, prefix):
    vectors, eigenvalues, scores = (
        reference[f"{prefix}_{name}"].isel(mode=slice(result.n))
        for name in ("patterns", "eigenvalues", "pcs")
    )
    signs = np.sign((vectors * result.vectors).sum(vectors.dims[1]))
    unbiased = reference.sizes["time"] / (reference.sizes["time"] - 1)
    total = float(reference[f"{prefix}_total_variance"])
    assert abs(result.vectors - signs * vectors).max() < 1e-8
    assert abs(result.scores - signs * scores).max() < 1e-8
    np.testing.assert_allclose(result.variance, eigenvalues * unbiased, rtol=1e-9)
    np.testing.assert_allclose(result.variance_fraction, eigenvalues / total, rtol=1e-9)
    rebuilt = reference[f"{prefix}_centre"] + xr.dot(scores, vectors, dim="mode")
    assert abs(result.reconstruct() - rebuilt).max() < 1e-8
    assert abs(result.mean + xr.dot(result.pcs, result.patterns, dim="mode") - rebuilt).max() < 1e-8


@pytest.mark.parametrize(
    ("method", "prefix", "n"), [(lseof, "lseof_eigen", 24), (rseof, "rseof", 50)]
)
def test_beckers_rixen_matches_sinkr(reference, method, prefix, n):
    assert_matches_sinkr(method(reference["observed"], n), reference, prefix)


@both
@pytest.mark.parametrize("dense_cells", [300, 0])
def test_kaplan_matches_sinkr(shared, monkeypatch, method, dense_cells):
    monkeypatch.setattr(pairwise, "DENSE_CELLS", dense_cells)
    kaplan = xr.load_dataset(shared / "reference" / "kaplan_gappy_reference.nc")
    assert_matches_sinkr(method(kaplan["observed"], 10), kaplan, method.__name__)


@both
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-9), ("float32", 1e-4)])
@pytest.mark.parametrize("held", [0, covariance.HELD_ENTRIES])
def test_iterative_solver_follows_the_definition(monkeypatch, method, dtype, tolerance, held):
    monkeypatch.setattr(covariance, "HELD_ENTRIES", held)
    field = cloudy(ocean(land=False, **LARGE)).astype(dtype)
    assert_follows_definition(method, field, 4, tolerance)


@both
@sizes
@pytest.mark.parametrize(
    "options", [{}, {"standardize": True}, {"anomaly": "month", "detrend": True}, {"center": False}]
)
def test_a_complete_field_gives_pca(method, size, options):
    field = ocean(**size)
    field[5] = np.nan
    result, expected = method(field, 3, **options), xeof.pca(field, 3, **options)
    for member in ("vectors", "patterns", "pcs", "variance", "variance_fraction", "mean"):
        xr.testing.assert_allclose(getattr(result, member), getattr(expected, member), atol=1e-6)


def test_float32_keeps_weak_modes_beside_a_huge_one():
    field = ocean(**LARGE).astype("float32")
    result, expected = lseof(field, 4, center=False), xeof.pca(field, 4, center=False)
    assert result.vectors.dtype == result.pcs.dtype == np.float32
    assert result.variance[0] > 1e5 * result.variance[3]
    xr.testing.assert_allclose(result.vectors, expected.vectors, atol=1e-4)


@both
@pytest.mark.parametrize("cells", [40, 400])
def test_groups_of_cells_that_never_overlap(method, cells):
    """The short record has the weaker modes, but would dominate a guess from the cells' counts."""
    rng, half = np.random.default_rng(0), cells // 2
    values = np.full((200, cells), np.nan)
    values[:10, :half] = rng.standard_normal((10, 9)) @ rng.standard_normal((9, half))
    values[10:, half:] = 2 * rng.standard_normal((190, 2)) @ rng.standard_normal((2, half))
    assert_follows_definition(method, xr.DataArray(values, dims=("time", "x")), 3, 1e-8)


@both
@sizes
def test_patterns_at_zero_weight_are_the_limit_of_small_weights(method, size):
    field = cloudy(ocean(**size))
    results = [
        method(field, 3, weights=xr.where(field.lat == field.lat[-1], weight, 1.0))
        for weight in (0, 1e-10)
    ]
    assert abs(results[0].vectors.isel(lat=-1)).max() < 1e-12
    assert abs(results[0].patterns.isel(lat=-1)).max() > 0.1
    xr.testing.assert_allclose(results[0].patterns, results[1].patterns, atol=1e-6)


@both
def test_weights_act_as_a_scaling_of_the_cells(method):
    field = cloudy(ocean(**SMALL))
    weighted = method(field, 3)
    root = np.sqrt(weighted.weights)
    scaled = method(field * root, 3, weights=None)
    xr.testing.assert_allclose(weighted.scores, scaled.scores)
    xr.testing.assert_allclose(weighted.reconstruct() * root, scaled.reconstruct())


def test_too_many_modes_name_the_positive_count(reference):
    with pytest.raises(ValueError, match=r"only 24 positive.*lseof\(n=24\)"):
        lseof(reference["observed"], 25)


@both
@sizes
def test_modes_beyond_the_rank_are_refused_and_left_out_by_default(method, size):
    field = ocean(modes=2, noise=0, **size)
    assert method(field).n == 2
    with pytest.raises(ValueError, match=r"too many.*n=2\)"):
        method(field, 3)


@pytest.mark.parametrize("remaining", [0.5, 0.05, 0.01])
def test_rseof_stops_at_the_first_mode_that_leaves_little_enough(reference, remaining):
    observed = reference["observed"]
    result = rseof(observed, remaining=remaining)
    left = [
        float(((observed - result.reconstruct(n)) ** 2).mean("time").sum())
        for n in (0, result.n - 1, result.n)
    ]
    assert left[2] <= remaining * left[0] < left[1]


def test_n_caps_remaining(reference):
    assert rseof(reference["observed"], 9, remaining=0.05).n < 9
    assert rseof(reference["observed"], 2, remaining=0.01).n == 2


def test_rseof_warns_if_all_modes_leave_too_much():
    field = cloudy(ocean(times=6, noise=1, **SMALL))
    with pytest.warns(xeof.ConvergenceWarning, match="remaining"):
        assert rseof(field, remaining=1e-9).n == 5


@pytest.mark.parametrize("remaining", [0, 1, 5, -0.1, "5%", np.nan])
def test_remaining_must_be_a_share(reference, remaining):
    with pytest.raises(ValueError, match=r"rseof\(remaining=0.05\)"):
        rseof(reference["observed"], remaining=remaining)


@both
def test_past_the_limit_only_the_first_samples_are_read(method):
    read = []

    def image(block, block_id):
        read.append(block_id[0])
        return block

    lazy = dask.array.ones((1000, 300, 300), chunks=(1, -1, -1), dtype="float32")
    field = xr.DataArray(lazy.map_blocks(image, meta=lazy._meta), dims=("time", "y", "x"))
    with pytest.raises(ValueError, match=r"90,000 cells.*65,000.*dineof"):
        method(field, 3)
    assert max(read) < 10


def test_the_limit_counts_cells_with_data():
    values = np.full((12, 70_000), np.nan, "float32")
    values[:, :20] = np.random.default_rng(0).standard_normal((12, 20))
    field = xr.DataArray(values, dims=("time", "x"))
    assert lseof(field, 2).vectors.count() == 40
    field[-1] = 1
    with pytest.raises(ValueError, match="70,000 cells"):
        lseof(field, 2)


def test_a_large_matrix_is_not_held(monkeypatch):
    monkeypatch.setattr(covariance, "HELD_ENTRIES", 2**18)
    field = cloudy(ocean(times=16, ny=64, nx=80)).astype("float32")
    lseof(field[:, :5, :5], 1)
    tracemalloc.start()
    with threadpool_limits(1):
        lseof(field, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    upper_triangle = field[0].size ** 2 * 4 / 2
    assert peak < 0.7 * upper_triangle


@both
@given(st.integers(1, 24), st.integers(1, 24), st.permutations(["time", "lat", "lon"]))
def test_storage_does_not_change_the_answer(method, steps, rows, order):
    field = cloudy(ocean(times=24, ny=18, nx=20))
    stored = field.isel(time=slice(None, None, -1), lat=slice(None, None, -1)).transpose(*order)
    result, expected = method(stored.chunk(time=steps + 5, lat=rows + 3), 2), method(field, 2)
    assert result.reconstruct().chunks is not None
    assert abs(result.patterns - expected.patterns).max() < 1e-9
    assert abs(result.pcs - expected.pcs).max() < 1e-9


@both
def test_threads_do_not_change_a_bit(method):
    field, results = cloudy(ocean(times=20, ny=36, nx=36)).astype("float32"), []
    for threads in (1, 3):
        with threadpool_limits(threads):
            results.append(method(field, 2).to_dataset())
    xr.testing.assert_identical(*results)


def test_on_a_cluster(cluster):
    from distributed import Client

    field = cloudy(ocean(**SMALL))
    with Client(cluster):
        results = [method(field.chunk(time=10), 2).patterns for method in (lseof, rseof)]
    for method, patterns in zip((lseof, rseof), results, strict=True):
        xr.testing.assert_allclose(patterns, method(field, 2).patterns)


@both
def test_a_dataset_saves_reopens_and_plots(method, tmp_path):
    data = xr.Dataset(
        {"sst": cloudy(ocean(**SMALL)), "air": cloudy(ocean(seed=1, **SMALL), seed=1)}
    )
    before = data.copy(deep=True)
    result = method(data, 2)
    result.to_netcdf(tmp_path / "modes.nc")
    reopened = xeof.open_result(tmp_path / "modes.nc")
    assert reopened.method == method.__name__
    xr.testing.assert_identical(reopened.reconstruct(), result.reconstruct())
    xr.testing.assert_identical(data, before)
    assert reopened.plot().axes


@pytest.mark.parametrize("method", [Lseof(), Rseof()], ids=["lseof", "rseof"])
def test_scores_of_the_training_data_are_the_fitted_ones(reference, method):
    values = (reference["observed"] - reference["observed"].mean("time")).values
    values[3] = np.nan
    anomalies, area = Blocks.split(values), np.linspace(0, 2, 50)
    gappy = pairwise.Gappy.gather(anomalies, area, False, lambda: None)
    modes = gappy.modes(method.expansion(gappy, 6))
    scores = pairwise.gappy_scores(anomalies, area, modes.vectors, method.deflates)
    assert np.isnan(scores[3]).all()
    np.testing.assert_allclose(scores, modes.pcs * np.sqrt(modes.variance), atol=1e-10)
