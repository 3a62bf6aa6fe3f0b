"""Chunks, orders, threads and schedulers never change the answer, and dask input stays lazy."""

from collections import Counter
from functools import cache

import dask
import dask.array
import distributed
import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from tests.support.archives import Archive
from tests.support.fields import cloudy, ocean
from tests.support.kinds import data_of, result_of

SMALL = (30, 10, 12)
LARGE = (60, 100, 120)
"""Several blocks on either back end, and more cells than the search samples."""
METHODS = {
    "pca": lambda field: field.eof.pca(3),
    "dineof": lambda field: field.eof.dineof(),
    "classic": lambda field: field.eof.dineof(3, classic=True),
}
every_method = pytest.mark.parametrize("method", METHODS)
few = settings(max_examples=5)


@cache
def field_for(method, shape=SMALL):
    field = ocean(*shape, noise=0.2)
    field[:, -2:] = np.nan
    return field if method == "pca" else cloudy(field)


@cache
def expected_for(method, shape=SMALL):
    return METHODS[method](field_for(method, shape))


def like(array, reference):
    """`array` in the order of the dimensions and labels of `reference`."""
    if "lon" in array.dims:
        array = array.assign_coords(lon=array["lon"] % 360)
    return array.sel(reference.indexes).transpose(*reference.dims)


def assert_same(result, expected):
    """To rounding for pca, and to 1% of the standard deviation at the worst cell for a fill."""
    assert result.n == expected.n
    exact = not hasattr(expected, "filled")
    for name in ("variance", "patterns", "pcs") if exact else ("filled",):
        reference = getattr(expected, name)
        tolerance = (1e-9 if exact else 0.01) * reference.std().item()
        assert_allclose(like(getattr(result, name), reference), reference, rtol=0, atol=tolerance)
    if not exact:
        held, leading = expected.validation["mask"], expected.patterns[:3]
        assert_array_equal(like(result.validation["mask"], held), held)
        assert_allclose(
            like(result.patterns, leading), leading, atol=0.01 * abs(leading).max().item()
        )


def chunks_of(size):
    cuts = st.sets(st.integers(1, size - 1), max_size=3)
    return cuts.map(lambda inner: tuple(np.diff([0, *sorted(inner), size]).tolist()))


@every_method
@few
@given(chunks=st.tuples(*map(chunks_of, SMALL)))
@example(chunks=(1, -1, -1))
@example(chunks=(-1, 2, 3)).via("chunks that are all land")
def test_any_chunking(method, chunks):
    field = field_for(method)
    lazy = field.chunk(dict(zip(field.dims, chunks, strict=True)))
    assert_same(METHODS[method](lazy), expected_for(method))


@every_method
@few
@given(
    dims=st.permutations(["time", "lat", "lon"]),
    orders=st.tuples(*(st.permutations(range(size)) for size in SMALL)),
    from_greenwich=st.booleans(),
    lazy=st.booleans(),
)
def test_any_order_of_dimensions_and_labels(method, dims, orders, from_greenwich, lazy):
    field = field_for(method)
    other = field[tuple(map(list, orders))].transpose(*dims)
    other = other.copy(data=np.ascontiguousarray(other))
    if from_greenwich:
        other = other.assign_coords(lon=other["lon"].where(other["lon"] < 180, other["lon"] - 360))
    result = METHODS[method](other.chunk(time=7) if lazy else other)
    assert result.reconstruct().dims == other.dims
    expected = expected_for(method)
    assert_same(result, expected)


@every_method
def test_a_large_field_stored_another_way(method):
    field = field_for(method, LARGE)
    other = field[::-1, ::-1].roll(lon=17, roll_coords=True).transpose("lon", "time", "lat")
    assert_same(METHODS[method](other), expected_for(method, LARGE))


@every_method
@pytest.mark.parametrize("threads", [1, 3])
def test_any_thread_count(method, threads):
    expected = expected_for(method, LARGE)
    with threadpool_limits(threads):
        assert_same(METHODS[method](field_for(method, LARGE)), expected)


def test_any_thread_count_for_kriging_and_errors():
    (data, new), expected = data_of("fill"), result_of("fill")
    with threadpool_limits(3):
        result = data.eof.fill(3)
        xr.testing.assert_identical(result.filled, expected.filled)
        xr.testing.assert_identical(result.error, expected.error)
        xr.testing.assert_identical(result.apply(new), expected.apply(new))


@every_method
@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
def test_any_local_scheduler(method, scheduler):
    with dask.config.set(scheduler=scheduler):
        result = METHODS[method](field_for(method, LARGE).chunk(time=7, lon=50))
        assert_same(result, expected_for(method, LARGE))


@every_method
def test_files_on_a_cluster(method, cluster, tmp_path):
    for year, part in field_for(method, LARGE).groupby("time.year"):
        part.to_netcdf(tmp_path / f"{year}.nc")
    with distributed.Client(cluster), xr.open_mfdataset(f"{tmp_path}/*.nc") as files:
        assert_same(METHODS[method](files["sst"]), expected_for(method, LARGE))


@pytest.mark.parametrize("method", ["pca", "dineof"])
def test_the_order_and_the_storage_of_a_dataset_s_variables(method):
    first = field_for(method)
    second = first.copy(data=first.values[::-1] ** 2).assign_attrs(units="m")
    expected = METHODS[method](xr.Dataset({"a": first, "b": second}))
    result = METHODS[method](xr.Dataset({"b": second.T.chunk(time=4), "a": first}))
    for name in "ab":
        reference = expected.reconstruct()[name]
        actual = like(result.reconstruct()[name], reference)
        assert_allclose(actual, reference, atol=0.01 * reference.std().item())
    assert_allclose(result.pcs[:, :3], expected.pcs[:, :3], atol=0.01)


@every_method
def test_a_fit_reads_each_chunk_once(method):
    archive = Archive(field_for(method))
    METHODS[method](archive.open())
    assert archive.reads == Counter(range(SMALL[0]))


def test_a_filled_image_is_not_read_from_the_source_again():
    archive = Archive(field_for("dineof"))
    result = archive.open().eof.dineof()
    archive.reads.clear()
    result.filled[7].compute()
    assert not archive.reads


@every_method
def test_outputs_as_large_as_the_field_stay_lazy(method):
    lazy = field_for(method).chunk(time=4, lon=5)
    result = METHODS[method](lazy)

    def refuse(*_, **__):
        raise AssertionError("a lazy output was computed")

    with dask.config.set(scheduler=refuse):
        repr(result)
        assert np.isfinite(result.pcs.values).all()
        assert result.patterns.chunks is None
        fields = [result.reconstruct()]
        if method != "pca":
            fields += [result.filled, result.was_filled, result.validation["mask"]]
    assert [field.chunks for field in fields] == [lazy.chunks] * len(fields)
