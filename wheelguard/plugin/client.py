"""Send jobs to the worker process, and turn its answers into the outcomes of tests."""

from __future__ import annotations

import json
import warnings
from dataclasses import asdict, dataclass, field
from typing import Any

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.host import subprocess_api
from wheelguard.plugin.options import PluginOptions


@dataclass(frozen=True)
class PlannedTest:
    """A test: a job for the worker, or the reason to skip the test."""

    options: PluginOptions
    name: str
    job: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    skip: str = ""
    warning: str = ""


def ask(job: str, options: PluginOptions, **arguments: object) -> Any:
    """Call a function of ``worker.py`` in a new process, and return its result."""
    request = json.dumps([job, asdict(options), arguments])
    return subprocess_api.call("wheelguard.plugin.worker", [request])["answer"]


def plan(options: PluginOptions) -> list[PlannedTest]:
    """Return the tests for the targets and the scenarios that the options name."""
    return [PlannedTest(options, **test) for test in ask("plan", options)]


def run_test(test: pytest.Item, job: str, options: PluginOptions, **arguments: object) -> str:
    """Run a job as a test, and return its output. A failure shows the worker's text only."""
    __tracebackhide__ = True
    try:
        outcome, text, cautions = ask(job, options, **arguments)
    except WheelguardError as error:
        outcome, text, cautions = "failed", f"wheelguard: {error}", []
    for each in cautions:
        _warn(test, each)
    if outcome == "skipped":
        pytest.skip(text)
    if outcome == "xfailed":
        pytest.xfail(text)
    if outcome != "passed":
        pytest.fail(text, pytrace=False)
    return str(text)


def _warn(test: pytest.Item, text: str) -> None:
    """Add a warning to pytest's summary. A filter can hide it, but cannot make it fail the test."""
    # With one place for all tests, the summary shows each warning once.
    warning = pytest.PytestWarning(text)
    about = pytest.PytestWarning, "wheelguard", 0
    try:
        warnings.warn_explicit(warning, *about)
    except pytest.PytestWarning:
        recorded = warnings.WarningMessage(warning, *about)
        test.ihook.pytest_warning_recorded.call_historic(
            kwargs={
                "warning_message": recorded,
                "when": "runtest",
                "nodeid": test.nodeid,
                "location": None,
            }
        )
