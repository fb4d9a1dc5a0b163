"""The manual's Python examples run, its links lead somewhere, and it names every export."""

import re
import runpy
from pathlib import Path

import pytest

import dpo
import krrjax

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- not run -->\n+)?```python\n(.*?)```", re.DOTALL)
EXTRAS = {
    **dict.fromkeys(["README.md", "orbital.md", "ready.md", "tutorial.md"], "tblite"),
    "descriptors.md": "dscribe",
}


def examples(page):
    return [code for skipped, code in EXAMPLE.findall(page.read_text("utf-8")) if not skipped]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    if page.name in EXTRAS:
        pytest.importorskip(EXTRAS[page.name])
    monkeypatch.chdir(tmp_path)
    Path("example.py").write_text("\n".join(examples(page)), "utf-8")
    runpy.run_path("example.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("package", [krrjax, dpo])
def test_the_reference_names_every_export(package):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    names = [f"{package.__name__}.{name}" for name in package.__all__]
    assert [name for name in names if name not in reference] == []
