"""The result of a rule for what a distribution may bundle."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.model import Fix, Library


@dataclass(frozen=True)
class Violation:
    """One bundled copy that breaks a rule."""

    rule: str
    library: Library
    #: The summary is one line, and the explanation is a paragraph.
    summary: str
    explanation: str
    fixes: tuple[Fix, ...]
    #: False if the rule could not be decided, because the copy's version is unknown.
    is_certain: bool = True
    #: One change removes all of a distribution's violations of this rule.
    has_one_cause: bool = False
