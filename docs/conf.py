"""The site: `uv run --group docs sphinx-build -W docs docs/_build`."""

import sys
from importlib import metadata
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "xeof"
release = metadata.version("xeof")
extensions = ["sphinx.ext.autosummary", "sphinx.ext.napoleon", "myst_nb", "sphinx_design"]
extensions += ["gather", "shapes"]  # In _ext.
exclude_patterns = ["_build", "_templates", "jupyter_execute"]
templates_path = ["_templates"]

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3
nb_execution_mode = "off"

default_role = "code"
smartquotes = False  # In "auto", the quotes are Python's.
autosummary_ignore_module_all = False
autodoc_typehints = "none"  # Annotations name internal modules.
napoleon_use_param = False  # Keeps entries such as "tol, max_iter" together.
napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"xeof {release}"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_show_copyright = html_copy_source = False
