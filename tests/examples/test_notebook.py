"""The notebook examples/tour.ipynb executes and displays its outputs."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK_PATH = Path(__file__).parents[2] / "examples" / "tour.ipynb"
WIDGET_MIME_TYPE = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def notebook(tmp_path_factory):
    working_directory = tmp_path_factory.mktemp("tour")
    client = NotebookClient(
        nbformat.read(NOTEBOOK_PATH, 4), resources={"metadata": {"path": working_directory}}
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MPLBACKEND", raising=False)
        patch.setenv("IPYTHONDIR", str(working_directory))
        return client.execute()


def get_outputs(notebook, source=""):
    return [
        output
        for cell in notebook.cells
        if source in cell.source
        for output in cell.get("outputs", [])
    ]


def get_display_data(notebook, mime_type, source=""):
    return [
        output.data[mime_type]
        for output in get_outputs(notebook, source)
        if mime_type in output.get("data", {})
    ]


def test_notebook_is_stored_without_outputs():
    assert not get_outputs(nbformat.read(NOTEBOOK_PATH, 4))


@pytest.mark.slow
def test_notebook_displays_figures_without_warnings(notebook):
    assert not [output.text for output in get_outputs(notebook) if output.get("name") == "stderr"]
    assert len(get_display_data(notebook, "image/png")) == 4


@pytest.mark.slow
@pytest.mark.parametrize("source", ["verbose=True", "compare_schedules("])
def test_progress_bar_is_one_completed_widget(notebook, source):
    (view,) = get_display_data(notebook, WIDGET_MIME_TYPE, source)
    models = notebook.metadata.widgets["application/vnd.jupyter.widget-state+json"]["state"]
    children = models[view["model_id"]]["state"]["children"]
    parts = [models[child.removeprefix("IPY_MODEL_")] for child in children]
    (bar,) = (part["state"] for part in parts if part["model_name"] == "FloatProgressModel")
    assert (bar["value"], bar["bar_style"]) == (bar["max"], "success")


@pytest.mark.slow
def test_comparison_displays_as_html_table(notebook):
    (table,) = get_display_data(notebook, "text/html", "compare_schedules(")
    assert "<table" in table
    assert "leitner" in table
