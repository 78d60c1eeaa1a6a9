"""The whole report, and its form as a JSON document."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from wheelguard.model.documents import from_plain, to_plain
from wheelguard.model.findings import Finding
from wheelguard.model.inventory import Change, Distribution, SystemLibrary
from wheelguard.model.runs import ExperimentRun, Run

SCHEMA_VERSION = 1

Verdict = Literal["clean", "conflicts", "incomplete"]


@dataclass(frozen=True)
class Host:
    """Where the result holds: the same packages can behave differently elsewhere."""

    interpreter: str
    python: str
    libc: str
    machine: str
    environment: dict[str, str] = field(default_factory=dict)
    #: The folder or archive of ``--root``. The C library, machine and variables are then its own.
    root: str | None = None

    def describe(self) -> str:
        """Return words such as ``Python 3.11.9, glibc 2.36, x86_64``."""
        text = f"Python {self.python}, {self.libc}, {self.machine}"
        return f"{text}, in the root {self.root}" if self.root else text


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
    #: The probes that never ran, because a step before them failed.
    unreached: tuple[str, ...] = ()
    #: The lowest severity that fails the job, from ``--fail-on`` or the project's settings.
    fail_on: str = "error"
    system_libraries: tuple[SystemLibrary, ...] = ()
    #: The distribution whose wheel files the report is about, if there is one such.
    subject: str | None = None

    @property
    def ok(self) -> bool:
        """True when the job was complete, and found no error that is not accepted.

        With ``fail-on = "warning"``, a warning counts like an error.
        """
        if self.fail_on == "warning":
            for finding in self.findings:
                if finding.severity == "warning" and not finding.accepted:
                    return False
        return self.verdict == "clean"

    def to_json(self) -> str:
        """The report as a JSON document."""
        return json.dumps(as_document(self), indent=2) + "\n"

    def __str__(self) -> str:
        """The report as text. Another process renders it, so this one loads no native code."""
        from wheelguard.host import subprocess_api

        answer = subprocess_api.call("wheelguard.reporting.formats.text_worker", [], self.to_json())
        return str(answer["text"])


def as_document(report: Report) -> dict[str, Any]:
    """Return the report as plain data."""
    return {"schema_version": SCHEMA_VERSION, **to_plain(report)}


def from_document(document: dict[str, Any]) -> Report:
    """Rebuild the records from the data that :func:`as_document` gave."""
    report: Report = from_plain(Report, document)
    return report
