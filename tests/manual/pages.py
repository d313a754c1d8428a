"""The project's Markdown files, with their code blocks, links and anchors."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from tests.support.tools import ROOT

FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<text>.*?)^(?P=indent)```$", re.MULTILINE | re.DOTALL)
CODE_SPAN = re.compile(r"(`+).+?\1")
FILE_NAME = re.compile(r"(?:#|//|--) ([\w./-]+\.(?:toml|json|sql|yaml))\n")


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    # Where it stands in its page, with its fences.
    start: int
    end: int

    @property
    def file_name(self) -> str | None:
        """A block that the reader saves names its file in a comment on the first line."""
        named = FILE_NAME.match(self.text)
        return named[1] if named and self.language != "sh" else None

    @property
    def commands(self) -> list[str]:
        """A command may span lines, as with a here-document or a backslash."""
        commands, command = [], ""
        for line in self.text.splitlines(keepends=True):
            command += line
            if not command.strip() or command.lstrip().startswith("#"):
                command = ""
            elif _is_whole(command):
                commands.append(command.strip())
                command = ""
        assert not command, f"this command does not end: {command}"
        return commands


def _is_whole(command: str) -> bool:
    parsed = subprocess.run(["bash", "-n"], input=command, capture_output=True, text=True)
    return parsed.returncode == 0 and not parsed.stderr and not command.endswith("\\\n")


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = str(path.relative_to(ROOT))
        self.text = path.read_text()

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def blocks(self) -> list[Block]:
        def block(found: re.Match[str]) -> Block:
            text = re.sub(f"(?m)^{found['indent']}", "", found["text"])
            return Block(found["language"], text, found.start(), found.end())

        return [block(found) for found in FENCE.finditer(self.text)]

    def blocks_in(self, language: str) -> list[Block]:
        return [block for block in self.blocks if block.language == language]

    def output_of(self, commands: Block) -> Block | None:
        """The `text` block that follows with no words between."""
        for block in self.blocks_in("text"):
            if block.start > commands.end and not self.text[commands.end : block.start].strip():
                return block
        return None

    @cached_property
    def prose(self) -> str:
        return FENCE.sub("", self.text)

    @cached_property
    def sections(self) -> dict[str, str]:
        """The text under each heading of the second level."""
        parts = re.split(r"(?m)^## (.*)\n", self.text)
        return dict(zip(parts[1::2], parts[2::2], strict=True))

    @cached_property
    def links(self) -> list[str]:
        """Those without a scheme, to pages, folders and images."""
        targets = re.findall(r"\]\(([^)\s]+)\)", CODE_SPAN.sub("", self.prose))
        return [target for target in targets if not re.match(r"[a-z]+:", target)]

    @cached_property
    def anchors(self) -> set[str]:
        """As GitHub derives them from the headings."""
        seen: Counter[str] = Counter()
        anchors = set()
        for heading in re.findall(r"(?m)^#{1,6} (.*)", self.prose):
            words = re.sub(r"\[(.*?)\]\(.*?\)", r"\1", heading).strip().lower()
            anchor = re.sub(r"[^\w -]", "", words).replace(" ", "-")
            anchors.add(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
            seen[anchor] += 1
        return anchors


def files_named(suffix: str, top: Path = ROOT) -> list[Path]:
    """Leaves out hidden folders and build output."""
    found = []
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name != "target" and not name.startswith(".")]
        found += [Path(folder, name) for name in names if name.endswith(suffix)]
    return sorted(found)


PAGES = [Page(path) for path in files_named(".md")]
MANUAL = [page for page in PAGES if page.name == "README.md" or page.name.startswith("docs/")]
