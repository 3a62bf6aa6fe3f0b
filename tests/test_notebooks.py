"""Every notebook runs from the bundled data, and is stored with its figures."""

import os
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
every_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)
AFRESH = """\
%reset -f
__spec__ = None  # The reset takes it too, and multiprocessing needs it.
%config InlineBackend.print_figure_kwargs = {"bbox_inches": None, "dpi": 30}
"""
"""No name is left from another notebook. Cropping a figure would lay it out twice."""


def notebook_of(*sources):
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])


@contextmanager
def kernel():
    """Yields a function that runs a notebook in one new kernel."""
    client = NotebookClient(notebook_of(), timeout=300, resources={"metadata": {"path": FOLDER}})

    def run(notebook):
        client.nb = notebook
        for index, cell in enumerate(notebook.cells):
            client.execute_cell(cell, index)
        return notebook

    # The kernel would otherwise inherit a backend that shows nothing.
    with client.setup_kernel(env={k: v for k, v in os.environ.items() if k != "MPLBACKEND"}):
        yield run


@pytest.fixture(scope="module")
def run():
    """The notebooks share a kernel, since its imports take longer than some of them do."""
    with kernel() as run:
        yield run


def figures(notebook):
    """The number of figures under each code cell."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [sum("image/png" in out.get("data", {}) for out in cell.outputs) for cell in cells]


@every_notebook
def test_it_is_stored_with_a_figure_and_no_complaint(path):
    notebook = nbformat.read(path, as_version=4)
    assert any(figures(notebook))
    for output in (output for cell in notebook.cells for output in cell.get("outputs", [])):
        assert output.output_type != "error"
        assert "Warning" not in output.get("text", "")


@every_notebook
def test_it_runs_and_draws_the_stored_figures(path, run):
    notebook = nbformat.read(path, as_version=4)
    stored = figures(notebook)
    run(notebook_of(AFRESH))
    assert figures(run(notebook)) == stored


def test_a_summary_shows_once_however_it_is_called():
    sources = [
        "import xeof; result = xeof.datasets.beckers_rixen()['truth'].eof.pca(1)",
        "result.plot()",
        "figure = result.plot()",
        "figure",
    ]
    with kernel() as run:
        assert figures(run(notebook_of(*sources))) == [0, 1, 1, 1]
