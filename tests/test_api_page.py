"""The API reference is current, and all that it lists is documented."""

import inspect
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

api = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "docs" / "make_api.py")))
PUBLIC = {name: own for things in api.sections().values() for name, own in things.items()}


def test_the_page_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "Run: python docs/make_api.py"


@pytest.mark.parametrize("name", PUBLIC)
def test_functions_have_an_example_and_members_a_docstring(name):
    own = PUBLIC[name]
    if inspect.isclass(own):
        assert [key for key, member in api.members(own).items() if not member.__doc__] == []
    else:
        assert ">>>" in own.__doc__
