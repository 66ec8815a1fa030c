"""The documentation's code runs, its links resolve, and its tables are complete."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import skorch.callbacks

import leitnerskl

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
PYTHON_BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FENCED_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
RELATIVE_LINK = re.compile(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)")
MARKS = dict.fromkeys(["text", "images"], (pytest.mark.network, pytest.mark.slow))
MARKS["model-selection"] = (pytest.mark.slow,)


def extract_code(page):
    """Join a page's `python` blocks, preserving their line numbers for tracebacks."""
    text, code = page.read_text("utf-8"), ""
    for block in PYTHON_BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


def read_prose(page):
    return FENCED_BLOCK.sub("", page.read_text("utf-8"))


def extract_anchors(page):
    """Return the anchors that GitHub and MyST generate for a page's headings."""
    headings = re.findall(r"^#+ (.*)$", read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=MARKS.get(page.stem, ()))
        for page in PAGES
        if extract_code(page)
    ],
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = tmp_path / page.name
    script.write_text(extract_code(page), encoding="utf-8")
    plt.switch_backend("agg")
    try:
        runpy.run_path(str(script), run_name="__main__")
    finally:
        plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    for path, anchor in RELATIVE_LINK.findall(read_prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"


def test_referenced_example_scripts_exist():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    paths = set(re.findall(r"examples/[\w/]+\.py", text))
    assert {path for path in paths if not (ROOT / path).exists()} == set()


def test_api_reference_lists_every_public_name():
    listed = re.findall(r"~leitnerskl\.(\w+)", (DOCS / "api.md").read_text("utf-8"))
    assert set(listed) == set(leitnerskl.__all__)


def test_callback_table_lists_every_skorch_callback():
    first_cells = re.findall(r"^\|(.*?)\|", read_prose(DOCS / "skorch.md"), re.MULTILINE)
    listed = set(re.findall(r"`(\w+)`", "".join(first_cells)))
    assert set(skorch.callbacks.__all__) - listed == {"Callback"}
