"""The manual's links lead somewhere, and it leaves out no page, command, script or folder."""

import re
import subprocess
import sys

import pytest

from harness import ROOT
from manual import FENCE, PAGES


def prose(page):
    return FENCE.sub("", page.read_text())


def links_of(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    parts = [target.partition("#") for target in targets if "://" not in target]
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in parts]


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def help_of(*command):
    return subprocess.check_output([ROOT / "build/pumice", *command, "--help"], text=True)


def missing_from(text, names):
    return sorted(name for name in names if not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in links_of(page):
        assert path.exists()
        assert not anchor or anchor in anchors_of(path), path


def test_the_readme_links_to_every_page():
    assert {page.resolve() for page in PAGES[1:]} - {path for path, _ in links_of(PAGES[0])} == set()


def test_every_command_and_flag_is_described():
    commands = re.findall(r"(?m)^  ([a-z-]+) ", help_of().partition("Subcommands")[2])
    assert len(commands) > 10
    assert missing_from((ROOT / "docs/cli.md").read_text(), [f"pumice {name}" for name in commands]) == []
    flags = {flag for name in commands for flag in re.findall(r"(?m)^  (?:-\w,)?(--[a-z-]+)", help_of(name))}
    assert missing_from("".join(page.read_text() for page in PAGES), flags) == []


def test_the_api_references_are_current(tmp_path):
    subprocess.run([sys.executable, ROOT / "scripts/api-reference", tmp_path], check=True)
    for name in "python-reference.md", "cpp-reference.md":
        is_current = (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text()
        assert is_current, f"docs/{name} is out of date: run .venv/bin/python scripts/api-reference"


def test_every_script_and_part_is_described():
    scripts = [f"scripts/{file.name}" for file in (ROOT / "scripts").iterdir() if not file.suffix]
    assert missing_from((ROOT / "docs/contributing.md").read_text(), scripts) == []
    parts = [*ROOT.glob("src/*/"), *ROOT.glob("src/targets/*/")]
    folders = [str(part.relative_to(ROOT)) for part in parts if part.is_dir()]
    assert missing_from((ROOT / "docs/architecture.md").read_text(), folders) == []
