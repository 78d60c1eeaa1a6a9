"""What broke or may break, and what to do about it."""

from __future__ import annotations

import typing
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from wheelguard.text.escapes import one_line

Severity = Literal["error", "warning", "note"]
Evidence = Literal["predicted", "observed", "proven"]
Audience = Literal["user", "publisher"]
FixStatus = Literal["verified", "untested", "failed"]
FixKind = Literal[
    "reorder",
    "load-local",
    "deepbind",
    "preload",
    "environment",
    "pin",
    "reinstall",
    "system-package",
    "uninstall",
    "rebuild",
    "repair",
]
RuleName = Literal[
    "binding-registry",
    "broken-install",
    "denied-library",
    "duplicate-class",
    "file-overlap",
    "global-load",
    "interposed-library",
    "leaked-symbols",
    "missing-capability",
    "missing-library",
    "noisy-fallback",
    "numpy-abi",
    "outdated-library",
    "packed-binary",
    "process-state",
    "soname-clash",
    "split-library",
    "static-tls",
    "system-library-capture",
    "threading-runtime",
    "unexplained-failure",
    "unique-symbol",
    "unlisted-license",
    "unmangled-soname",
    "unsafe-binary",
    "unsupported-cpu",
    "version-mismatch",
]

#: These rules differ only by the route of the harmful binding. The first that fits names it.
BINDING_RULES: tuple[RuleName, ...] = (
    "soname-clash",
    "unique-symbol",
    "system-library-capture",
    "split-library",
    "interposed-library",
)
#: A line of a message that starts with this is to be pasted, and so is never wrapped.
CODE_INDENT = "    "
#: Most severe first.
SEVERITIES: tuple[Severity, ...] = typing.get_args(Severity)


@dataclass(frozen=True)
class Apply:
    """A fix to replay: install ``requirements``, set ``env``, run ``prelude``, import ``order``."""

    order: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict, hash=False)
    prelude: str = ""
    requirements: tuple[str, ...] = ()


@dataclass(frozen=True)
class Fix:
    """One thing to do, as a report shows it. Code that acts on a fix uses a ``FixAction``."""

    kind: FixKind
    audience: Audience
    #: What to do, in one line.
    advice: str
    #: The lines to paste.
    code: str = ""
    status: FixStatus = "untested"
    apply: Apply | None = None
    #: The distribution whose publisher the fix is for.
    distribution: str | None = None

    @classmethod
    def of(
        cls,
        kind: FixKind,
        advice: str,
        code: Sequence[str] = (),
        *,
        status: FixStatus = "untested",
        apply: Apply | None = None,
        publisher: str | None = None,
    ) -> Fix:
        """Make a fix for users, or for the ``publisher`` of a distribution ("" for any).

        Line ends are escaped, so that no name from a wheel can become a line of code.
        """
        return cls(
            kind=kind,
            audience="user" if publisher is None else "publisher",
            advice=one_line(advice),
            code="\n".join(one_line(line) for line in code),
            status=status,
            apply=apply,
            distribution=publisher or None,
        )

    @property
    def text(self) -> str:
        """The advice and the code together, as the JSON report has them."""
        if not self.code:
            return self.advice
        return f"{self.advice}:\n{self.code}"


@dataclass(frozen=True)
class Copy:
    """A copy of the library that a finding is about. The system's has no distribution."""

    distribution: str | None
    library: str | None
    version: str | None
    file: str
    #: The references that end in this copy.
    symbols: tuple[str, ...] = ()


@dataclass(frozen=True)
class Location:
    """A line of Python source."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Import:
    """A line that imports a module; with no module, one that calls the code which does."""

    module: str | None
    location: Location


@dataclass(frozen=True)
class Origin:
    """Who brought a distribution in. Both chains start at the user's end."""

    distribution: str
    imports: tuple[Import, ...] = ()
    #: Each distribution here requires the next, and the last requires this one.
    required_by: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReplacedFinding:
    """What an ignore or a baseline knows a finding by, in a check that tries no other release."""

    id: str
    rule: RuleName
    distributions: tuple[str, ...]
    library: str | None = None
    cause: str = ""


@dataclass(frozen=True)
class Finding:
    """What broke or may break, why, and what to do. The message's first line is its headline."""

    id: str
    rule: RuleName
    severity: Severity
    evidence: Evidence
    message: str
    distributions: tuple[str, ...]
    library: str | None = None
    symbols: tuple[str, ...] = ()
    #: Where bindings cross, the copy that was used comes before the one that was meant.
    copies: tuple[Copy, ...] = ()
    location: Location | None = None
    orders: tuple[tuple[str, ...], ...] = ()
    fixes: tuple[Fix, ...] = ()
    origins: tuple[Origin, ...] = ()
    #: Python source that was seen to fail in the same way as the user's command.
    reproduction: str = ""
    #: Why it does not fail: an ignore's reason, or that the baseline has it. Empty if it counts.
    accepted: str = ""
    #: Equal for the findings that one change would remove.
    cause: str = ""
    #: The wheels that it was found in, if a party has other wheels that it was not found in.
    wheels: tuple[str, ...] = ()
    #: The findings that its failures were in before a release was proven to be their cause.
    replaces: tuple[ReplacedFinding, ...] = ()
