"""The result of a rule for what a distribution may bundle."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from wheelguard.model import Fix, Library, Severity


@dataclass(frozen=True, kw_only=True)
class Violation:
    """One bundled copy that breaks a rule."""

    rule: Literal["denied-library", "outdated-library", "unlisted-license"]
    severity: Severity
    library: Library
    #: The summary is one line, and the explanation is a paragraph.
    summary: str
    explanation: str
    fixes: tuple[Fix, ...] = ()
    #: False if the rule could not be decided, because the copy's version is unknown.
    is_certain: bool = True
    #: True if one change removes all of a distribution's violations of this rule.
    has_one_cause: bool = False
