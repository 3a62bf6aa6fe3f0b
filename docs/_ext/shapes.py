"""Let a docstring open with a shape, as in "(mode, *space): the patterns".

reStructuredText would read the star as emphasis, and napoleon would take all that comes before a
property's first colon for its type.
"""

import inspect
import re
from typing import Any

from sphinx.application import Sphinx

CODE_OR_STAR = re.compile(r"(`+[^`]*`+)|\*")


def mend(app: Sphinx, kind: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    if kind == "property":
        lines[:] = [*(inspect.getdoc(thing) or "").splitlines(), ""]
    if lines:
        lines[0] = CODE_OR_STAR.sub(lambda found: found[1] or r"\*", lines[0])


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("autodoc-process-docstring", mend, priority=600)  # After napoleon.
    return {"parallel_read_safe": True}
