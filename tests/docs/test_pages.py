"""The docs hold to the program."""

import re
from pathlib import Path

import pytest

from shelf.cli.reference import reference
from tests.helpers.manual import ROOT, follow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/README.md"))]


def test_the_tutorial_goes_from_an_empty_folder_to_a_dockerfile_and_the_how_to_goes_on(python_headers):
    follow("tutorial.md")
    assert "lab-gfx950-v1.0.0-r2" in Path("Dockerfile").read_text()
    follow("incident.md")


def test_the_how_to_takes_a_real_sdist_to_its_next_release_with_three_patches_and_ships_it(python_headers, monkeypatch):
    Path("gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(Path("gitconfig").absolute()))
    follow("updating.md")
    recipe = Path("recipes/markupsafe")
    assert 'sdist = "markupsafe==3.0.3"' in (recipe / "recipe.toml").read_text()
    assert sorted(path.name for path in recipe.glob("*.patch")) == ["0001-optimize.patch", "0003-name-our-build.patch"]


def test_the_command_reference_is_current():
    assert (ROOT / "docs/commands.md").read_text() == reference(), "run `make docs`"


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_each_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert listed == {page.name for page in ROOT.glob("docs/*.md")}
