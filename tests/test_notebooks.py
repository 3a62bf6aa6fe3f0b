"""Every notebook runs from the bundled data, and is stored with its figures."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[1] / "notebooks"
every_notebook = pytest.mark.parametrize(
    "path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem
)


@pytest.fixture
def run(monkeypatch):
    # The kernel would otherwise inherit a backend that shows nothing.
    monkeypatch.delenv("MPLBACKEND", raising=False)
    options = {"timeout": 300, "resources": {"metadata": {"path": FOLDER}}}
    return lambda notebook: NotebookClient(notebook, **options).execute()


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
    assert figures(run(notebook)) == stored


def test_a_summary_shows_once_however_it_is_called(run):
    sources = [
        "import xeof; result = xeof.datasets.beckers_rixen()['truth'].eof.pca(1)",
        "result.plot()",
        "figure = result.plot()",
        "figure",
    ]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(s) for s in sources])
    assert figures(run(notebook)) == [0, 1, 1, 1]
