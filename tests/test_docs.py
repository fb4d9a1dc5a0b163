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


def anchors(page):
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", it.lower()).replace(" ", "-") for it in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    assert [link for link in links if not leads_somewhere(*link)] == []


@pytest.mark.parametrize("package", [krrjax, dpo])
def test_the_reference_names_every_export(package):
    reference = (ROOT / "docs" / "api.md").read_text("utf-8")
    named = re.findall(rf"`{package.__name__}\.(\w+)", reference)
    assert set(package.__all__) - set(named) == set()
