"""The manual's pages, and the commands in their fenced blocks."""

import re
import shlex
from dataclasses import dataclass

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
FENCE = re.compile(r"(?ms)^( *)(```+|~~~+)([^\n]*)\n(.*?)^ *\2$")


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str

    def __str__(self):
        return f"{self.page}:{self.line}"

    def commands(self):
        """A Python block is one. In a shell's, each line is, with the lines that continue it."""
        if self.language != "sh":
            return [self.text]
        lines = self.text.replace("\\\n", " ").splitlines()
        return [line for line in lines if shlex.split(line, comments=True)]


def blocks_in(page, text):
    return [
        Block(
            page, text.count("\n", 0, found.start()) + 1, found[3], re.sub(f"(?m)^{found[1]}", "", found[4])
        )
        for found in FENCE.finditer(text)
    ]


def all_blocks():
    return [block for page in PAGES for block in blocks_in(str(page.relative_to(ROOT)), page.read_text())]


def programs_of(command):
    """The first word of each part of a list or a pipeline, and of each substitution."""
    words = shlex.shlex(command.replace("`", ";"), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    programs, is_first = [], True
    for word in words:
        if is_first:
            programs.append(word)
        is_first = not word.strip("&|;(")
    return programs
