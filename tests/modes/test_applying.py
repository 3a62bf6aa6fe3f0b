"""Modes of any method fill new images, and `eofs` picks the method."""

import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.fields import cloudy, ocean, rmse
from tests.support.kinds import data_of, fit, result_of

TRUTH = ocean()


def test_apply_fills_the_gaps_with_the_reconstruction_and_keeps_the_rest():
    result, new = TRUTH[:40].eof.pca(4), cloudy(TRUTH[40:])
    applied = result.apply(new)
    expected = new.fillna(result.reconstruct(result.project(new)))
    xr.testing.assert_allclose(applied["filled"], expected)
    xr.testing.assert_equal(applied["was_filled"], new.isnull() & TRUTH[40:].notnull())
    assert rmse(applied["filled"].where(new.isnull()), TRUTH) < 0.1
    masked = result.apply(new, mask=new.lat > 0)
    xr.testing.assert_equal(masked["was_filled"], applied["was_filled"] & (new.lat > 0))


def test_apply_names_the_members_of_a_dataset_by_variable():
    both = xr.Dataset({"a": TRUTH, "b": 2 * TRUTH})
    applied = both.eof.pca(4).apply(both.assign(b=cloudy(both["b"])))
    assert list(applied) == ["a", "a_was_filled", "b", "b_was_filled"]
    assert applied["b_was_filled"].any() and not applied["a_was_filled"].any()
    assert rmse(applied["b"], both["b"]) < 0.2


def test_eofs_is_pca_of_a_complete_field_and_dineof_of_a_gappy_one():
    complete = xeof.eofs(TRUTH, 3, detrend=True)
    xr.testing.assert_identical(complete.to_dataset(), TRUTH.eof.pca(3, detrend=True).to_dataset())
    gappy = data_of("dineof")[0].eof.eofs(3, anomaly="month", detrend=True)
    xr.testing.assert_identical(gappy.filled, result_of("dineof").filled)


class Duck(np.lib.mixins.NDArrayOperatorsMixin):
    """An array in memory that is not NumPy's, like pint's."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.ndim = values.ndim

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values, dtype)

    def __getitem__(self, key):
        return Duck(np.asarray(self.values[key]))

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return self.__array_function__(getattr(ufunc, method), (), inputs, kwargs)

    def __array_function__(self, function, types, args, kwargs):
        out = function(*(own.values if isinstance(own, Duck) else own for own in args), **kwargs)
        return Duck(out) if isinstance(out, np.ndarray) else out

    def astype(self, dtype, **kwargs):
        return Duck(self.values.astype(dtype, **kwargs))


@pytest.mark.parametrize("kind", ["pca", "classic"])
def test_another_librarys_array_is_not_taken_for_dasks(kind):
    data, new = (own.copy(data=Duck(own.values)) for own in data_of(kind))
    assert isinstance(data.data, Duck)
    result = fit(kind, data)
    for found, expected in (
        (result.reconstruct(), result_of(kind).reconstruct()),
        (result.apply(new)["filled"], result_of(kind).apply(data_of(kind)[1])["filled"]),
    ):
        assert isinstance(found.data, np.ndarray)
        xr.testing.assert_identical(found, expected)
