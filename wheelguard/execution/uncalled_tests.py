"""Decide from the journal of a run whether a probe has called its tests."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.execution.events import Event


def uncalled_tests(journal: Sequence[Event], step: int) -> list[str]:
    """Name the tests that the script of a step has defined and forgotten."""
    events = [event for event in journal if event["step"] == step]
    script = next((event for event in events if event["event"] == "defined"), None)
    if script is None or _may_have_missed_calls(journal, step):
        return []

    calls = [event for event in journal if event["event"] == "called"]
    calls = [call for call in calls if call["file"] == script["file"]]
    tests = [function for function in script["functions"] if function["is_test"]]
    if not calls:
        return [function["name"] for function in tests or _meant_to_run(script)]

    called = {call["function"] for call in calls}
    runners = {call["runner"] for call in calls}
    return [
        test["name"]
        for test in tests
        if test["function"] not in called and not _is_skipped(test, runners)
    ]


def _may_have_missed_calls(journal: Sequence[Event], step: int) -> bool:
    for event in journal:
        if event["event"] == "calls missed":
            return True
        # Another Python, which is not watched, may have run the tests.
        if event.get("is_unwatched") and event["step"] == step and not event["in_import"]:
            return True
    return False


def _is_skipped(test: Event, runners: set[str | None]) -> bool:
    """Say whether a test was left out on purpose, in a run that has called other tests."""
    if test["is_named"] or "pytest" in runners:
        return True
    # unittest finds only methods.
    return "unittest" in runners and "." in test["name"]


def _meant_to_run(script: Event) -> list[Event]:
    """Choose the functions that hold the checks of a script which names none of them a test."""
    if not script["makes_calls"] and not script["asserts"]:
        return list(script["functions"])  # the script does nothing else

    meant = []
    for function in script["functions"]:
        is_unused_check = function["asserts"] and not function["is_named"]
        if function["name"] == "main" or is_unused_check:
            meant.append(function)
    return meant
