"""Write docs/api.md from the docstrings: `python docs/make_api.py`."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xeof
from xeof.propagation import Propagated

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Written from the docstrings by `python docs/make_api.py`. The examples run as tests. They assume
`import numpy as np`, `import xarray as xr` and `import xeof`.

Each method is also on the accessor: `xeof.pca(da, 3)` is `da.eof.pca(3)`."""
INTERNAL = {"baseline_at", "facts", "heading", "member", "replaced", "restore", "saved", "wrap"}
INTERNAL |= {"add", "add_curves", "add_each", "dim", "fields", "scatter", "stacked"}
"""Members that the package's own modules share, and that users have no need of."""


def sections() -> dict[str, dict[str, Any]]:
    """The public functions and classes, by heading and then by full name."""
    top = {f"xeof.{name}": getattr(xeof, name) for name in xeof.__all__}
    functions = {name: own for name, own in top.items() if inspect.isfunction(own)}
    methods = {n: f for n, f in functions.items() if not f.__module__.startswith("xeof.files")}
    classes = [(name, own) for name, own in top.items() if inspect.isclass(own)]
    # A base class comes before those that add to it.
    classes.sort(
        key=lambda pair: (
            issubclass(pair[1], Warning),
            not issubclass(pair[1], xeof.Result),
            pair[0] != "xeof.Result",
        )
    )
    return {
        "Methods": methods,
        "Results": dict(classes) | {"Propagated": Propagated},
        "Files": {name: own for name, own in functions.items() if name not in methods},
        "Plots": {f"xeof.plots.{name}": getattr(xeof.plots, name) for name in xeof.plots.__all__},
        "Example data": {
            f"xeof.datasets.{name}": own
            for name, own in inspect.getmembers(xeof.datasets, inspect.isfunction)
            if not name.startswith("_")
        },
    }


def members(cls: type) -> dict[str, Any]:
    """The public members of a class, less those that its entry leaves to `Result`."""
    shown = () if cls is xeof.Result or not issubclass(cls, xeof.Result) else xeof.Result.__mro__
    found: dict[str, Any] = {}
    for base in cls.__mro__:
        if base.__module__.startswith("xeof") and base not in shown:
            found |= {name: own for name, own in vars(base).items() if name not in found}
    return {
        name: own
        for name, own in found.items()
        if not name.startswith("_") and name not in INTERNAL
        if inspect.isfunction(own) or isinstance(own, property)
    }


def call(name: str, thing: Any) -> str:
    """The name, and for a function its parameters without their types."""
    if not inspect.isfunction(thing):
        return name
    parameters = inspect.signature(thing).parameters.values()
    plain = [own.replace(annotation=own.empty) for own in parameters if own.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def markdown(docstring: str) -> str:
    """A NumPy-style docstring, with its parameters as a list and its examples fenced."""
    text = re.sub(r"^(\w[\w ]*)\n-{3,}\n", r"**\1**\n\n", docstring, flags=re.M)
    paragraphs = []
    for paragraph in text.split("\n\n"):
        if paragraph.startswith(">>>"):
            paragraph = f"```pycon\n{paragraph}\n```"
        elif not paragraph.startswith(" "):
            paragraph = re.sub(r"^(\S.*)\n {4}", _item, paragraph.replace("``", "`"), flags=re.M)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def _item(match: re.Match[str]) -> str:
    name, _, kind = match[1].partition(" : ")
    return f"- `{name}`{f' ({kind})' if kind else ''}: "


def entry(name: str, thing: Any, level: int) -> Iterator[str]:
    yield f"{'#' * level} `{name}`"
    if inspect.isfunction(thing):
        yield f"```text\n{textwrap.fill(call(name, thing), 100, subsequent_indent='    ')}\n```"
    yield markdown(inspect.getdoc(thing) or "")
    if inspect.isclass(thing):
        if thing is not xeof.Result and issubclass(thing, xeof.Result):
            yield "It also has the members of [`xeof.Result`](#xeofresult)."
        for member, own in members(thing).items():
            yield from entry(f"{thing.__name__}.{member}", own, level + 1)


def page() -> str:
    contents, body = ["| | |\n|---|---|"], []
    for heading, things in sections().items():
        links = (f"[`{n.split('.')[-1]}`](#{n.replace('.', '').lower()})" for n in things)
        contents.append(f"| {heading} | {', '.join(links)} |")
        body.append(f"## {heading}")
        body += [text for name, thing in things.items() for text in entry(name, thing, 3)]
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
