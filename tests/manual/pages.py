"""The manual's pages, and the examples in them."""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("bundles/*/docs/*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_DATA = ("csv", "json", "text")


@dataclass
class Example:
    """A Python snippet, or one command with the lines that the page says it prints."""

    code: str
    is_python: bool = False
    prints: tuple[str, ...] = ()


def name_of(page):
    return page.relative_to(ROOT).as_posix()


def examples_in(text):
    for language, block in FENCE.findall(text):
        lines = re.sub(r"\s*\\\n\s*", " ", block)
        if language == "python":
            yield Example(block, is_python=True)
        elif language == "console":
            for command, *prints in (part.splitlines() for part in re.split(r"(?m)^\$ ", lines)[1:]):
                yield Example(command, prints=tuple(prints))
        elif language == "sh":
            commands = re.split(r"\n|&&", re.sub(r"(?m)(^|\s)#.*", "", lines))
            yield from (Example(command.strip()) for command in commands if command.strip())
        elif language not in _DATA:
            raise ValueError(f"Mark this block as python, sh, console, or one of {_DATA}:\n{block}")


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}
