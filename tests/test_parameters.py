"""One table checks every call, and its errors say which parameter is wrong and what would do."""

import inspect
import pickle

import pytest
import xarray as xr

import xeof
from tests.support.fields import ocean
from xeof.cli.messages import spell
from xeof.parameters import RULES

FIELD = ocean(12, 4, 5)
METHODS = ["pca", "lseof", "rseof", "dineof", "fill", "eofs", "fpca"]


def test_every_rule_passes_its_own_example_and_refuses_nonsense():
    for name, rule in RULES.items():
        rule.check(name, rule.example)
        for nonsense in (object(), float("nan"), [1, 2, -3]):
            with pytest.raises(xeof.InputError, match=f"^{name}="):
                rule.check(name, nonsense)


@pytest.mark.parametrize("method", METHODS)
def test_every_keyword_in_the_table_is_checked_by_every_method_that_takes_it(method):
    function = getattr(xeof, method)
    names = RULES.keys() & inspect.signature(function).parameters.keys()
    assert {"n", "transform"} < names
    for name in names:
        with pytest.raises(xeof.InputError, match=rf"as in {method}\({name}=") as caught:
            function(FIELD, **{name: [1, 2, -3]})
        assert caught.value.parameter == name


@pytest.mark.parametrize(
    "option", [{"detrend": "none"}, {"center": "no"}, {"standardize": "False"}], ids=str
)
def test_text_is_not_taken_for_true(option):
    ((name, text),) = option.items()
    with pytest.raises(xeof.InputError, match=f"{name}='{text}' must be True or False"):
        FIELD.eof.pca(2, **option)
    with pytest.raises(xeof.InputError, match=f"{name}='{text}' must be True or False"):
        xr.Dataset({"a": FIELD, "b": FIELD}).eof.pca(2, **{name: {"a": True, "b": text}})


@pytest.mark.parametrize("method", METHODS)
def test_an_unknown_keyword_is_named_with_the_method(method):
    with pytest.raises(TypeError, match=rf"^{method}\(\).*'detrended'"):
        getattr(FIELD.eof, method)(2, detrended=True)


def test_the_advice_of_an_error_works_and_survives_the_trip_from_a_worker():
    with pytest.raises(xeof.InputError) as caught:
        FIELD.eof.pca(40)
    error = pickle.loads(pickle.dumps(caught.value))
    (advice,) = error.advice
    assert (error.parameter, advice.name, str(error)) == ("n", "n", str(caught.value))
    assert FIELD.eof.pca(n=advice.value).n == advice.value


@pytest.mark.parametrize(
    ("option", "given", "advised"),
    [
        ({"n": 0}, "-n 0", "-n 3"),
        ({"detrend": "none"}, "--detrend none", "--detrend"),
        ({"min_coverage": 2.0}, "--min-coverage 2", "--min-coverage 0.05"),
        ({"bounds": (3, 1)}, "--bounds 3 1", "--bounds -1.8 inf"),
        ({"base_period": "the 90s"}, "--base-period 'the 90s'", "--base-period 1991 2020"),
    ],
)
def test_the_command_line_spells_advice_as_options(option, given, advised):
    with pytest.raises(xeof.InputError) as caught:
        FIELD.eof.fill(**option)
    text = caught.value.spelled(spell)
    assert text.startswith(f"{given} must be") and text.endswith(f"as in {advised}.")
