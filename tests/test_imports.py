"""Imports point one way, and `import xeof` loads nothing heavy."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import xeof

PACKAGE = Path(xeof.__file__).parent
ALLOWED = {
    "blocks": {"blocks"},
    "core": {"blocks", "core"},
    "labelled": {"blocks", "core", "labelled", "plots"},
    "plots": {"blocks", "core", "labelled", "plots"},
    "methods": {"blocks", "core", "labelled", "plots", "methods"},
}
BANNED = {"blocks": {"xarray", "pandas"}, "core": {"xarray", "pandas", "dask", "distributed"}}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", ["blocks", "core", "labelled", "methods"])
def test_a_layer_imports_only_those_below_it(layer):
    paths = list((PACKAGE / layer).rglob("*.py"))
    assert paths
    for path in paths:
        for package, *rest in imports(path):
            assert package not in BANNED.get(layer, ()), path
            assert package != "xeof" or (rest and rest[0] in ALLOWED[layer]), path


def test_heavy_libraries_load_on_first_use():
    script = "import sys, xeof; print({'matplotlib', 'scipy', 'distributed'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"
