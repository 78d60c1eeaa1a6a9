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
    if _has_unwatched_worker(journal, step):
        # Such a worker runs only what the script hands to it.
        if script["looks_up_names"]:
            return []
        tests = [test for test in tests if not test["is_named"] and not test["is_decorated"]]
        if not tests:
            return []
    if not calls:
        if has_skipped_all_tests(journal, step):
            return []
        if tests and script["asserts"]:
            # The script has checks of its own, and may call a test only under a condition.
            return [test["name"] for test in tests if not test["is_named"]]
        return [function["name"] for function in tests or _meant_to_run(script)]

    called = {call["function"] for call in calls}
    runners = {call["runner"] for call in calls}
    return [
        test["name"]
        for test in tests
        if test["function"] not in called and not _is_skipped(test, runners)
    ]


def has_skipped_all_tests(journal: Sequence[Event], step: int) -> bool:
    """Say whether unittest or pytest has passed a script's tests without calling any of them."""
    kinds = {event["event"] for event in journal if event["step"] == step}
    if "tests may be skipped" not in kinds or "called" in kinds:
        return False
    for event in journal:
        if event["step"] == step and event["event"] == "defined":
            return any(function["is_test"] for function in event["functions"])
    return False


def _may_have_missed_calls(journal: Sequence[Event], step: int) -> bool:
    if any(event["event"] == "calls missed" for event in journal):
        return True
    # A Python that ignores PYTHONPATH, as with -I, is not traced, and may have run the tests.
    traced = {event["folder"] for event in journal if event["event"] == "tracing"}
    pythons = [child for child in _children(journal, step) if child["kind"] == "python"]
    return any(python["folder"] not in traced for python in pythons)


def _has_unwatched_worker(journal: Sequence[Event], step: int) -> bool:
    return any(child.get("is_unwatched") for child in _children(journal, step))


def _children(journal: Sequence[Event], step: int) -> list[Event]:
    """List the starts of the processes that a script has made, other than by an import."""
    starts = [event for event in journal if event["event"] == "started"]
    return [start for start in starts if start["step"] == step and not start["in_import"]]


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
        is_spare_helper = function["takes_arguments"] and script["asserts"]
        if function["name"] == "main" or (is_unused_check and not is_spare_helper):
            meant.append(function)
    return meant
