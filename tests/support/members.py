"""Every public member of every kind of result, read through the public API alone."""

import numpy as np
import xarray as xr

import xeof

QUICK = {"permutations": 19, "resamples": 10, "cells": 30}
NEED_THE_FIELD = {
    "filled",
    "was_filled",
    "error",
    "interval",
    "sample",
    "propagate",
    "outliers",
    "flow",
}


def calls(result, data, new):
    """A call for each member. `data` are what was fitted, and `new` has the same grid."""
    own = {name: lambda name=name: getattr(result, name) for name in properties(result)}
    if isinstance(result, xeof.Result):
        own |= {
            "reconstruct": lambda: result.reconstruct(2),
            "project": lambda: result.project(new),
            "rotate": lambda: result.rotate("promax").patterns,
            "orient": lambda: result.orient(-result.pcs).pcs,
            "correlation": lambda: result.correlation(data),
            "regress": lambda: result.regress(data),
            "match": lambda: result.match(result),
            "explained_fraction": lambda: result.explained_fraction(data),
            "significance": lambda: result.significance(data, **QUICK).fraction_interval,
            "apply": lambda: result.apply(new),
        }
    if isinstance(result, xeof.FilledResult):
        own |= {
            "interval": result.interval,
            "sample": lambda: result.sample(1),
            "propagate": result.propagate,
            "outliers": result.outliers,
            "without_field": lambda: result.without_field().pcs,
        }
    if isinstance(result, xeof.FilledImage):
        own["interval"] = result.interval
    if isinstance(result, xeof.FPCAResult):
        own |= {
            "reconstruct": lambda: result.reconstruct(2),
            "project": lambda: result.project(new),
            "rotate": lambda: result.rotate().harmonics,
        }
    if isinstance(result, xeof.CoupledResult):
        own |= {
            "left": lambda: answers(result.left, data, new.isel(lat=slice(4))),
            "right": lambda: result.right.heterogeneous,
            "predict": lambda: result.predict(new.isel(lat=slice(4))),
            "rotate": lambda: result.rotate().right.patterns,
        }
    if isinstance(result, xeof.CoupledField | xeof.ComplexResult | xeof.ExtendedResult):
        own["reconstruct"] = lambda: result.reconstruct(1)
    if isinstance(result, xeof.CoupledField | xeof.POPResult):
        own["project"] = lambda: result.project(new)
    if isinstance(result, xeof.FANOVAResult):
        own |= {"interval": result.interval, "critical_f": result.critical_f}
    if isinstance(result, xeof.FPCAResult | xeof.FANOVAResult):
        own["evaluate"] = lambda: result.evaluate([1.5, 4.25])
    return own


def properties(result):
    kind = type(result)
    names = (name for name in dir(kind) if not name.startswith("_"))
    return [name for name in names if isinstance(getattr(kind, name), property)]


def answers(result, data, new):
    """What each member gives, or the error with which it refuses."""
    found = {}
    for name, call in calls(result, data, new).items():
        try:
            found[name] = call()
        except (ValueError, AttributeError) as error:
            found[name] = error
    return found


def arrays(value, name=""):
    """An answer as named DataArrays, however it is nested. Anything else gives none."""
    if isinstance(value, xr.Dataset | dict | tuple):
        for key, item in enumerate(value) if isinstance(value, tuple) else value.items():
            yield from arrays(item, f"{name}/{key}")
    elif isinstance(value, xr.DataArray):
        yield name, value
    elif isinstance(value, int | float):
        yield name, xr.DataArray(value)


def assert_same_answers(found, expected, share=0.0):
    """The same labels, types and refusals, and values within a `share` of their spread."""
    for name, value in expected.items():
        assert type(found[name]) is type(value), (name, found[name])
        if isinstance(value, Exception | str):
            assert str(found[name]) == str(value), name
        ours, theirs = dict(arrays(found[name], name)), dict(arrays(value, name))
        assert ours.keys() == theirs.keys()
        for key, array in theirs.items():
            assert ours[key].dtype == array.dtype, key
            xr.testing.assert_identical(ours[key].copy(data=array.data), array)
            tolerance = share * np.nanstd(array.values)
            np.testing.assert_allclose(ours[key], array, share / 100, tolerance, err_msg=key)
        if isinstance(value, xr.Dataset):
            np.testing.assert_equal(found[name].attrs, value.attrs, err_msg=name)
        if isinstance(value, dict) and name != "left":
            assert found[name] == value, name
