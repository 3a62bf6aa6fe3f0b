"""What holds for every member of every kind of result."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import xeof
from tests.support.kinds import answers_of, data_of, fit, mask, result_of
from tests.support.members import NEED_THE_FIELD, QUICK, answers, arrays, assert_same_answers, calls
from tests.support.results import reopened

FILLS = ["dineof", "classic", "fill", "dataset", "domain"]
MODAL = ["pca", "lseof", "rseof", *FILLS, "fpca"]
DYNAMICS = ["mca", "cca", "side", "hilbert", "extended", "pop"]
STATES = [
    *((kind, "fresh") for kind in DYNAMICS),
    *((kind, "fresh") for kind in [*MODAL, "fanova", "significance", "image"]),
    *((kind, "rotated") for kind in MODAL),
    *((kind, "without its field") for kind in FILLS),
]
TURN = {"patterns", "vectors", "harmonics", "scores", "pcs", "variance", "variance_fraction"}
TURN |= {"north_error", "project", "orient", "correlation", "evaluate", "without_field"}
TURN |= {"reconstruct", "heading", "rotation", "regress", "match", "explained_fraction"}
"""The members that a rotation changes."""


def refusals(kind, state):
    """The members that must refuse, and words of their advice."""
    found = {}
    if kind in MODAL and kind not in ("pca", "dineof", "fpca"):
        found |= {"climatology": "anomaly='month'", "trend": "detrend=True"}
    if state == "rotated":
        found |= {"rotate": "already rotated"} if kind == "fpca" else {"significance": "Test first"}
    elif kind == "fpca":
        found["rotation"] = "Call rotate()"
    if kind in FILLS:
        found["flow"] = "at least 12 by 12"
    if state == "without its field":
        found |= dict.fromkeys(NEED_THE_FIELD, "holds only the model")
    return found


@pytest.mark.parametrize(("kind", "state"), STATES)
def test_every_member_answers_in_every_state_and_the_same_when_reopened(kind, state, tmp_path):
    result, data, fresh = result_of(kind), data_of(kind), answers_of(kind)
    if state != "fresh":
        result = result.rotate() if state == "rotated" else result.without_field()
    if (kind, state) == ("dataset", "without its field"):
        data[0] = data[0].where(mask())  # The mask goes with the field.
    found = fresh if state == "fresh" else answers(result, *data)
    public = {name for name in dir(type(result)) if not name.startswith("_")}
    assert public == {*found, "describe", "plot", "to_dataset", "to_netcdf"}, "See members.calls."

    advice = {name: words for name, words in refusals(kind, state).items() if name in found}
    refused = {name: str(own) for name, own in found.items() if isinstance(own, Exception)}
    assert refused.keys() == advice.keys(), refused
    assert all(advice[name] in text for name, text in refused.items()), refused

    changed = {"fresh": set(fresh), "rotated": TURN}.get(state, {"validation"}) | set(advice)
    assert_same_answers(found, {k: v for k, v in fresh.items() if k not in changed}, 1e-2)

    back = reopened(result, tmp_path)
    assert_same_answers(answers(back, *data), found, 1e-4)
    assert back.describe() == result.describe()
    xr.testing.assert_identical(back.to_dataset(), result.to_dataset())
    figure = (result if state == "fresh" else back).plot()
    plt.close(figure)
    assert any(axes.has_data() for axes in figure.axes)


def test_every_class_of_result_is_among_the_kinds():
    classes = {getattr(xeof, name) for name in xeof.__all__}
    results = {own for own in classes if hasattr(own, "to_netcdf")} - {xeof.Grouped}
    assert results == {type(result_of(kind)) for kind, _ in STATES}


def scribble(value):
    """Overwrite, in place, all that can be reached."""
    if isinstance(value, tuple):
        for item in value:
            scribble(item)
    elif isinstance(value, dict):
        value.clear()
    elif isinstance(value, xr.DataArray | xr.Dataset):
        own = [value.variable] if isinstance(value, xr.DataArray) else []
        for variable in [*own, *(value.coords if own else value).variables.values()]:
            if variable.values.flags.writeable and not isinstance(variable, xr.IndexVariable):
                variable.values[...] = 1
            variable.attrs.update(units="scribbled", comment="scribbled")
        value.attrs["title"] = "scribbled"


@pytest.mark.parametrize("kind", ["pca", "lseof", "dataset", "fpca", "fanova", "significance"])
def test_editing_the_input_or_a_member_leaves_the_result_alone(kind):
    data = data_of(kind)[0]
    result = fit(kind, data)
    scribble(data)
    expected = {k: v for k, v in answers_of(kind).items() if k != "significance"}
    for _ in range(2):
        each = calls(result, *data_of(kind))
        found = {k: each[k]() for k, v in expected.items() if not isinstance(v, Exception)}
        assert_same_answers(found, {name: expected[name] for name in found})
        scribble((*found.values(), result.to_dataset()))


def test_a_fill_keeps_its_observations_when_the_input_is_edited():
    data = data_of("classic")[0]
    result = fit("classic", data)
    data[:18] *= 1.01
    expected = answers_of("classic")["correlation"]
    xr.testing.assert_allclose(result.correlation(), expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["pca", "lseof", "rseof"])
def test_a_result_that_only_refers_to_its_input_notices_an_edit(kind):
    data = data_of(kind)[0]
    result = fit(kind, data)
    data[:18] *= 1.01
    with pytest.raises(ValueError, match="have been changed since"):
        result.correlation()


def test_editing_a_coordinate_leaves_the_result_alone():
    data = data_of("pca")[0].assign_coords(depth=("lat", np.arange(7.0), {"units": "m"}))
    result = data.eof.pca(2)
    for holder in (data, result.patterns, result.reconstruct(), result.to_dataset()):
        scribble(holder)
        assert holder["depth"].values.tolist() == [1] * 7
    assert result.patterns["depth"].values.tolist() == list(range(7))
    assert result.patterns["depth"].attrs == {"units": "m"}


@pytest.mark.parametrize(
    ("kind", "dims"),
    [("classic", ["lat"]), ("classic", ["time"]), ("rseof", []), ("fpca", []), ("fanova", ["lat"])],
    ids=str,
)
def test_a_coordinate_never_stands_in_for_a_member(kind, dims, tmp_path):
    """The data get a coordinate for each name in a result, in its tables and in its file."""
    plain, data = result_of(kind), data_of(kind)
    expected = dict(arrays(answers_of(kind)))
    names = {key.rpartition("/")[2] for key in expected} | set(plain.to_dataset().variables)
    names = (names | {"trial"}) - {"mode", "lag", "group_label", "lat", "lon", "time", "month"}
    data = [
        own.assign_coords(dict.fromkeys(names, (dims, np.full([own.sizes[d] for d in dims], 7.0))))
        for own in data
    ]
    result = fit(kind, data[0])
    for own in (result, reopened(result, tmp_path)):
        found = dict(arrays(answers(own, *data)))
        assert found.keys() == expected.keys()
        for key, array in expected.items():
            atol = 1e-4 * np.nanstd(array.values)
            np.testing.assert_allclose(found[key], array, 1e-6, atol, err_msg=key)
        field = found["/residuals" if kind == "fanova" else "/reconstruct"]
        assert all((field.coords[name] == 7).all() for name in names)


def test_significance_of_a_result_without_its_field_asks_for_the_data():
    result, data = result_of("dineof"), data_of("dineof")[0]
    with pytest.raises(ValueError, match=r"significance\("):
        result.without_field().significance(**QUICK)
    few = {"permutations": 19, "resamples": 0}
    xr.testing.assert_allclose(
        result.without_field().significance(data, **few).p_value, result.significance(**few).p_value
    )
