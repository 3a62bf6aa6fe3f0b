"""Imports point one way, folders stay small, and `import xeof` loads nothing heavy."""

import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import xeof


def test_heavy_libraries_load_on_first_use():
    script = "import sys, xeof; print({'matplotlib', 'scipy', 'distributed'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"


def test_no_folder_holds_more_than_16_files():
    files = [path for path in Path(xeof.__file__).parent.rglob("*") if path.is_file()]
    counts = Counter(path.parent for path in files if path.suffix != ".pyc")
    assert max(counts.values()) <= 16, counts.most_common(1)


def test_no_files_import_each_other_even_lazily_or_for_types():
    """import-linter compares siblings, so it misses a cycle through a folder's `__init__`."""
    graph = grimp.build_graph("xeof", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "xeof.records" in imports["xeof.results"]
    TopologicalSorter(imports).prepare()
