"""All that the API reference lists is documented."""

import inspect
from functools import cached_property

import pytest

import xeof


def public_names(module):
    """Those in `__all__`, or else those that the module defines, as autosummary finds them."""
    if hasattr(module, "__all__"):
        return module.__all__
    return [
        name
        for name, own in vars(module).items()
        if not name.startswith("_") and getattr(own, "__module__", None) == module.__name__
    ]


def public(is_kind):
    return [
        pytest.param(getattr(module, name), id=f"{module.__name__}.{name}")
        for module in (xeof, xeof.files, xeof.plots, xeof.datasets)
        for name in public_names(module)
        if is_kind(getattr(module, name))
    ]


@pytest.mark.parametrize("function", public(inspect.isroutine))
def test_every_function_has_an_example(function):
    assert ">>>" in (function.__doc__ or "")


@pytest.mark.parametrize("cls", public(inspect.isclass))
def test_every_class_and_member_has_a_docstring(cls):
    assert cls.__doc__
    bases = [base for base in cls.__mro__ if base.__module__.partition(".")[0] == "xeof"]
    members = {name: getattr(cls, name, None) for base in bases for name in vars(base)}
    undocumented = [
        name
        for name, member in members.items()
        if not name.startswith("_")
        and (inspect.isroutine(member) or isinstance(member, property | cached_property))
        and not inspect.getdoc(member)
    ]
    assert undocumented == []
