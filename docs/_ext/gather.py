"""Bring the README, the notebooks and the other pages outside docs/ into the Sphinx site.

Pages link to each other by their paths in the repository, so that they work on a git host. Sphinx
reads only docs/, so outside pages are copied to docs/generated/ and all links are pointed there.
"""

import base64
import json
import os
import re
import shutil
from pathlib import Path

from sphinx.application import Sphinx

DOCS = Path(__file__).resolve().parents[1]
ROOT, GENERATED = DOCS.parent, DOCS / "generated"
README, GALLERY = ROOT / "README.md", GENERATED / "gallery.md"

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"), key=lambda p: (p.stem != "quick_start", p))
OUTSIDE = [ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *ROOT.glob("data/*.md"), *NOTEBOOKS]
COPIES = {path: GENERATED / path.relative_to(ROOT) for path in OUTSIDE}
ORIGINALS = {copy: path for path, copy in COPIES.items()}
PAGES = COPIES | {README: DOCS / "index.md", ROOT / "notebooks": GALLERY}
"""The page of the site that stands for a path in the repository."""

LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
"""The path of a relative Markdown link."""

GALLERY_PAGE = """\
# Gallery

Each example is a notebook in the repository's `notebooks` folder, and runs on the bundled data.

````{{grid}} 1 2 2 2
:gutter: 3

{cards}
````

```{{toctree}}
:hidden:

{contents}
```
"""
CARD = """\
```{{grid-item-card}} {title}
:img-top: {name}.png
:class-img-top: thumbnail
:link: {name}
:link-type: doc
```
"""


def card(path: Path) -> str:
    """Write a notebook's thumbnail, and return its card in the gallery.

    The thumbnail is the stored figure of the cell tagged "thumbnail", or else the first one.
    """
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    tagged = [cell for cell in cells if "thumbnail" in cell["metadata"].get("tags", [])]
    outputs = (
        output.get("data", {}) for cell in tagged + cells for output in cell.get("outputs", [])
    )
    figure = next(output["image/png"] for output in outputs if "image/png" in output)
    COPIES[path].with_suffix(".png").write_bytes(base64.b64decode("".join(figure)))
    title = "".join(cells[0]["source"]).splitlines()[0].removeprefix("# ")
    return CARD.format(title=title, name=f"notebooks/{path.stem}")


def generate(*_: object) -> None:
    """Start from nothing, so that a removed notebook or function leaves no page behind."""
    shutil.rmtree(GENERATED, ignore_errors=True)
    for path, copy in COPIES.items():
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    cards = "\n".join(map(card, NOTEBOOKS))
    contents = "\n".join(f"notebooks/{path.stem}" for path in NOTEBOOKS)
    GALLERY.write_text(GALLERY_PAGE.format(cards=cards, contents=contents), encoding="utf-8")


def relink(text: str, original: Path, page: Path) -> str:
    """`text`, whose links were relative to `original`, as it must read at `page`."""

    def moved(link: re.Match[str]) -> str:
        target = (original.parent / link[0]).resolve()
        if not target.exists():
            return link[0]  # Sphinx reports it, unless it is code that only looks like a link.
        return Path(os.path.relpath(PAGES.get(target, target), page.parent)).as_posix()

    return LINK.sub(moved, text)


def read(app: Sphinx, name: str, source: list[str]) -> None:
    page = Path(app.env.doc2path(name))
    source[0] = relink(source[0], ORIGINALS.get(page, page), page)
    if page == PAGES[README]:
        app.env.note_dependency(README)
        source[0] = f"{relink(README.read_text(encoding='utf-8'), README, page)}\n{source[0]}"


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("config-inited", generate)
    app.connect("source-read", read)
    return {"parallel_read_safe": True}
