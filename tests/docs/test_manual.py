"""The manual keeps up with the code. Its examples run as doctests."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_api_reference_is_what_the_docstrings_say():
    expected = runpy.run_path(str(ROOT / "docs" / "make_api.py"))["page"]()
    up_to_date = (ROOT / "docs" / "api.md").read_text(encoding="utf-8") == expected
    assert up_to_date, "docs/api.md is out of date: run `python docs/make_api.py`"


def test_the_readme_lists_every_page():
    readme = prose(PAGES[0])
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor and target.suffix == ".md":
            assert anchor in anchors(target), f"{path}#{anchor}"


def linked_tests(text):
    return re.findall(r"\[`?(test_\w+)`?\]\(([^)#]+\.py)\)", text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_linked_tests_exist(page):
    for name, path in linked_tests(prose(page)):
        source = (page.parent / path).read_text(encoding="utf-8")
        assert re.search(rf"^def {name}\(", source, flags=re.M), f"{name} is not in {path}"


def test_every_step_of_the_derivation_links_to_a_test():
    _, *sections = prose(ROOT / "docs" / "derivation.md").split("\n## ")
    assert sections
    assert [text.splitlines()[0] for text in sections if not linked_tests(text)] == []
