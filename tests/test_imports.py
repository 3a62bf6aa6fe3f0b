"""Imports point one way, and `import xeof` loads nothing heavy."""

import subprocess
import sys


def test_heavy_libraries_load_on_first_use():
    script = "import sys, xeof; print({'matplotlib', 'scipy', 'distributed'} & set(sys.modules))"
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert run.stdout.strip() == "set()"
