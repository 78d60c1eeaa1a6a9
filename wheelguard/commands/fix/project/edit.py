"""The interface of an edit, from which both the printed lines and the new file are made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


class Instruction(NamedTuple):
    """A sentence that says what to do, and the lines to paste."""

    sentence: str
    lines: list[str]


@dataclass(frozen=True)
class Edit(ABC):
    """One change to one of a project's files."""

    file: Path

    @abstractmethod
    def instruction(self) -> Instruction:
        """Say how to make the edit by hand."""

    @abstractmethod
    def applied_to(self, text: str) -> str:
        """Return the file's text with the edit. All lines end in a line feed, before and after."""
