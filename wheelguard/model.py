"""The records of a report. They mirror ``report.schema.json`` and import nothing native."""

from __future__ import annotations

import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Literal

from wheelguard.text.escapes import one_line

SCHEMA_VERSION = 1

Verdict = Literal["clean", "conflicts", "incomplete"]
Severity = Literal["error", "warning", "note"]
Evidence = Literal["predicted", "observed", "proven"]
Outcome = Literal["ok", "error", "crash", "timeout", "wrong-result", "unavailable"]
Linkage = Literal["static", "vendored", "system"]
Presence = Literal["present", "absent", "unknown"]
ChangeKind = Literal["library", "capability", "system-library", "size", "crate"]
Audience = Literal["user", "publisher"]
FixStatus = Literal["verified", "failed", "untested"]
FixKind = Literal[
    "reorder",
    "load-local",
    "deepbind",
    "preload",
    "environment",
    "pin",
    "uninstall",
    "rebuild",
    "repair",
]

#: These rules differ only by the route of the harmful binding. The first that fits names it.
BINDING_RULES = (
    "soname-clash",
    "unique-symbol",
    "system-library-capture",
    "split-library",
    "interposed-library",
)
#: Most severe first.
SEVERITIES: tuple[Severity, ...] = typing.get_args(Severity)


@dataclass(frozen=True)
class Host:
    """Where the result holds: the same packages can behave differently elsewhere."""

    interpreter: str
    python: str
    libc: str
    machine: str
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Library:
    """One copy of a library in a distribution, or its need for the system's copy."""

    name: str
    version: str | None
    linkage: Linkage
    exported: bool
    file: str
    #: An SPDX expression, and the library's CPE 2.3 name with its version.
    license: str | None = None
    cpe: str | None = None
    #: The bytes of a vendored file. A static copy has no size of its own.
    size: int | None = None
    #: The day on which the maintenance of its release line ends or has ended, as YYYY-MM-DD.
    end_of_life: str | None = None
    #: The package that it was taken from, as the wheel's own SBOM or Rust's records name it.
    purl: str | None = None
    #: Where ``end_of_life`` was announced.
    end_of_life_source: str | None = None
    #: The hash of a vendored file. Only a JSON report and an SBOM have it.
    sha256: str | None = None
    #: What a vendored file needs: files of the distribution, and sonames from outside.
    needs: tuple[str, ...] = ()
    #: Whether a licence file or the metadata names it. None if that was not looked up.
    is_listed: bool | None = None

    @property
    def is_crate(self) -> bool:
        """Whether it is only a Rust crate. One that exports a C library's symbols is a library."""
        return (self.purl or "").startswith("pkg:cargo/") and not self.exported

    @property
    def has_ended(self) -> bool:
        """Whether the maintenance of its release line has ended by today."""
        return self.end_of_life is not None and self.end_of_life < date.today().isoformat()


@dataclass(frozen=True)
class DeclaredComponent:
    """Something that a wheel's own SBOM lists, and that its files neither show nor contradict."""

    name: str
    version: str | None = None
    purl: str | None = None
    license: str | None = None
    cpe: str | None = None


@dataclass(frozen=True)
class Distribution:
    """A distribution and what it bundles."""

    name: str
    version: str
    #: False for one that was only loaded by a target.
    target: bool = True
    #: The wheel's file name, if it was read from one.
    wheel: str | None = None
    libraries: tuple[Library, ...] = ()
    capabilities: dict[str, Presence] = field(default_factory=dict)
    capability_evidence: dict[str, str] = field(default_factory=dict)
    #: The sonames that it needs from outside.
    needs: tuple[str, ...] = ()
    #: False if the user did not name it, so that the text of a scan does not list its libraries.
    named: bool = True
    #: The platform tags of its wheel, joined with dots as in a file name.
    platform: str | None = None
    #: The names of its declared dependencies.
    requires: tuple[str, ...] = ()
    #: The hash of the wheel, if it was read from one. Only a JSON report and an SBOM have it.
    sha256: str | None = None
    #: Only ``--with-popular`` has installed it, so it is no part of what the user ships.
    is_neighbour: bool = False
    declared: tuple[DeclaredComponent, ...] = ()

    @property
    def bundled(self) -> list[Library]:
        """Its static and vendored copies."""
        return [each for each in self.libraries if each.linkage != "system"]


@dataclass(frozen=True)
class Hook:
    """Python source to run before and after the import of a module."""

    module: str
    before: str
    after: str = ""


@dataclass(frozen=True)
class Apply:
    """A fix to replay: install ``requirements``, set ``env``, run ``prelude``, import ``order``."""

    order: tuple[str, ...]
    env: dict[str, str] = field(default_factory=dict, hash=False)
    prelude: str = ""
    requirements: tuple[str, ...] = ()
    #: The same fix for any import order, as a guard applies it. It is no part of a saved report.
    hooks: tuple[Hook, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Fix:
    """One thing to do. ``distribution`` says which publisher a publisher's fix is for."""

    kind: FixKind
    audience: Audience
    text: str
    status: FixStatus = "untested"
    apply: Apply | None = None
    distribution: str | None = None

    @classmethod
    def of(
        cls,
        kind: FixKind,
        advice: str,
        code: Sequence[str] = (),
        *,
        apply: Apply | None = None,
        publisher: str | None = None,
    ) -> Fix:
        """Make a fix for users, or for the ``publisher`` of a distribution ("" for any).

        Line ends are escaped, so that no name from a wheel can become a line of code.
        """
        text = "\n".join(map(one_line, [f"{advice}:", *code] if code else [advice]))
        audience: Audience = "user" if publisher is None else "publisher"
        return cls(kind, audience, text, apply=apply, distribution=publisher or None)

    @property
    def advice(self) -> str:
        """What to do, in words: the first line of ``text``."""
        first, _, code = self.text.partition("\n")
        return first.removesuffix(":") if code else first

    @property
    def code(self) -> str:
        """The lines to paste: the rest of ``text``."""
        return self.text.partition("\n")[2]

    def with_remark(self, remark: str) -> Fix:
        """Return the fix with a remark in brackets after its advice."""
        longer = Fix.of(self.kind, f"{self.advice} ({remark})", self.code.splitlines())
        return dataclasses.replace(self, text=longer.text)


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
class Finding:
    """What broke or may break, why, and what to do. The message's first line is its headline."""

    id: str
    rule: str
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


@dataclass(frozen=True)
class ProbeResult:
    """How one probe ended."""

    name: str
    outcome: Outcome
    detail: str = ""


@dataclass(frozen=True)
class Process:
    """One process of the user's command. ``library`` is the file in whose code it died or hung."""

    pid: int
    parent: int | None
    command: tuple[str, ...]
    is_fork: bool = False
    signal: str | None = None
    library: str | None = None
    #: How many processes did just this.
    count: int = 1


@dataclass(frozen=True)
class Run:
    """One import order and its probes. ``step`` and ``detail`` describe the first failure."""

    order: tuple[str, ...]
    outcome: Outcome
    step: str | None = None
    detail: str = ""
    output: str = ""
    stack: str = ""
    probes: tuple[ProbeResult, ...] = ()
    process: Process | None = None
    #: How often the order ran, and how many of those runs failed.
    repeats: int = 1
    failed_repeats: int = 0


@dataclass(frozen=True)
class ExperimentRun:
    """A further run that diagnosis made. ``step`` is the first that failed."""

    title: str
    order: tuple[str, ...]
    outcome: Outcome
    step: str | None = None
    detail: str = ""


@dataclass(frozen=True)
class Skipped:
    """A file that could not be read."""

    file: str
    reason: str


@dataclass(frozen=True)
class Note:
    """A sentence on what limits a result. In a report, only its text remains."""

    text: str
    #: ``untested`` says that something was meant to be tested or watched, and was not.
    kind: Literal["untested", "general"] = "general"


@dataclass(frozen=True)
class Change:
    """A difference from the baseline. What came has no ``before``, and what went no ``after``."""

    distribution: str
    kind: ChangeKind
    name: str
    before: str | None
    after: str | None
    #: The platforms that it concerns, if other wheels of the distribution do not have it.
    platforms: tuple[str, ...] = ()


@dataclass(frozen=True)
class Report:
    """Everything that one command found."""

    verdict: Verdict
    host: Host
    distributions: tuple[Distribution, ...] = ()
    findings: tuple[Finding, ...] = ()
    runs: tuple[Run, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    coverage: str = ""
    notes: tuple[str, ...] = ()
    experiments: tuple[ExperimentRun, ...] = ()
    changes: tuple[Change, ...] = ()
    #: The requirements and lock files that were read, as they were named.
    inputs: tuple[str, ...] = ()
    #: False if something could not be read, even where an error decides the verdict.
    is_complete: bool = True
    #: The notes which say that something was not tested or watched.
    untested: tuple[str, ...] = ()
    #: The note which says where the packages were taken from, if wheelguard has chosen that.
    source: str = ""

    @property
    def ok(self) -> bool:
        """True when the job was complete, and found no error that is not accepted."""
        return self.verdict == "clean"

    def to_json(self) -> str:
        """The report as a JSON document."""
        return json.dumps(as_document(self), indent=2) + "\n"

    def __str__(self) -> str:
        """The report as text. Another process renders it, so this one loads no native code."""
        from wheelguard.host import subprocess_api

        return str(
            subprocess_api.call("wheelguard.reporting.formats.text_worker", [], self.to_json())[
                "text"
            ]
        )


def as_document(report: Report) -> dict[str, Any]:
    """The report as plain data."""
    return {"schema_version": SCHEMA_VERSION, **_plain(report)}


def _plain(value: Any) -> Any:
    """Like ``dataclasses.asdict``, whose deep copy of every string slows a large scan."""
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, tuple | list):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    names = (each.name for each in dataclasses.fields(value) if each.name != "hooks")
    return {name: _plain(getattr(value, name)) for name in names}


def from_document(document: dict[str, Any]) -> Report:
    """Rebuild the records from the data that :func:`as_document` gave."""
    report: Report = _rebuild(Report, document)
    return report


_type_hints: Callable[[Any], dict[str, Any]] = functools.cache(typing.get_type_hints)


def _rebuild(kind: Any, value: Any) -> Any:
    if isinstance(value, list):
        return tuple(_rebuild(typing.get_args(kind)[0], item) for item in value)
    if isinstance(value, dict):
        for record in (kind, *typing.get_args(kind)):
            if isinstance(record, type) and dataclasses.is_dataclass(record):
                hints = _type_hints(record)
                return record(**{k: _rebuild(hints[k], v) for k, v in value.items() if k in hints})
    return value
