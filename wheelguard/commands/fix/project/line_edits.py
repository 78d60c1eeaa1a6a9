"""The edits of a requirements file. They keep its comments and its other lines."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.commands.fix.project.edit import Edit, Instruction
from wheelguard.install.projects.requirement_files import COMMENT, LOGICAL_LINE


@dataclass(frozen=True)
class AddLines(Edit):
    """Add lines at the end of a file."""

    lines: Sequence[str]

    def instruction(self) -> Instruction:
        return Instruction(f"For new environments, add to {self.file}", list(self.lines))

    def applied_to(self, text: str) -> str:
        if text and not text.endswith("\n"):
            text += "\n"
        return text + "".join(f"{line}\n" for line in self.lines)


@dataclass(frozen=True)
class ReplaceLine(Edit):
    """Replace or remove a requirement, with the lines that backslashes join to it."""

    name: str
    #: The old line, without its comment and its backslashes.
    old: str
    new: str = ""

    def instruction(self) -> Instruction:
        if not self.new:
            start = self.old.split(" --")[0].strip()
            return Instruction(f"In {self.file}, remove the line that starts with", [start])
        return Instruction(f"In {self.file}, replace the line of {self.name} with", [self.new])

    def applied_to(self, text: str) -> str:
        for match in LOGICAL_LINE.finditer(text):
            written = COMMENT.sub("", match.group()).rstrip()
            if written.replace("\\\n", " ").split() != self.old.split():
                continue
            if not self.new:
                return text[: match.start()] + text[match.end() + 1 :]
            indent = len(written) - len(written.lstrip())
            return text[: match.start() + indent] + self.new + text[match.start() + len(written) :]
        raise ValueError(f"it has no line for {self.name}")
