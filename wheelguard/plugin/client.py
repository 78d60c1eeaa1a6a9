"""Send jobs to the worker process, and turn its answers into the outcomes of tests."""

from __future__ import annotations

import json
import os
import sys
import warnings
from dataclasses import asdict
from typing import Any

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.host import subprocess_api
from wheelguard.plugin.jobs import JobKind, PlanJob, PlannedTest, WorkerJob, WorkerResult
from wheelguard.plugin.options import PluginOptions

# With one place for all tests, pytest's summary shows each warning once.
_WARNING_FILE = "wheelguard"
_WARNING_LINE = 0


def ask(kind: JobKind, options: PluginOptions, **fields: object) -> Any:
    """Send a job's kind and fields to a new worker process, and return the answer as plain data."""
    request = json.dumps({"kind": kind, "fields": fields, "options": asdict(options)})
    # With many folders of tests, the path is too long for a command line.
    path = json.dumps(session_path())
    return subprocess_api.call("wheelguard.plugin.worker", [request], path)["answer"]


def session_path() -> tuple[str, ...]:
    """Return the import path of pytest's process, as it is now."""
    # Python's import ignores an entry that is no string.
    return tuple(os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))


def plan(options: PluginOptions) -> list[PlannedTest]:
    """Return the tests for the targets and the scenarios that the options name."""
    return [PlannedTest.from_data(data) for data in ask(PlanJob.kind, options)]


def run_test(test: pytest.Item, job: WorkerJob, options: PluginOptions) -> str:
    """Run a job as a test, and return its output. A failure shows the worker's text only."""
    __tracebackhide__ = True
    try:
        outcome, text, warning_lines = ask(job.kind, options, **asdict(job))
        result = WorkerResult(outcome, text, warning_lines)
    except WheelguardError as error:
        result = WorkerResult("failed", f"wheelguard: {error}")

    for warning in result.warnings:
        _warn(test, warning)
    if result.outcome == "skipped":
        pytest.skip(result.text)
    if result.outcome == "xfailed":
        pytest.xfail(result.text)
    if result.outcome == "failed":
        pytest.fail(result.text, pytrace=False)
    return result.text


def _warn(test: pytest.Item, text: str) -> None:
    """Add a warning to pytest's summary. A filter can hide it, but cannot make it fail the test."""
    warning = pytest.PytestWarning(text)
    try:
        warnings.warn_explicit(
            warning, category=pytest.PytestWarning, filename=_WARNING_FILE, lineno=_WARNING_LINE
        )
    except pytest.PytestWarning:
        # A filter such as -W error has raised the warning, so it goes to the summary directly.
        message = warnings.WarningMessage(
            warning, category=pytest.PytestWarning, filename=_WARNING_FILE, lineno=_WARNING_LINE
        )
        test.ihook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": message,
                "when": "runtest",
                "nodeid": test.nodeid,
                "location": None,
            }
        )
