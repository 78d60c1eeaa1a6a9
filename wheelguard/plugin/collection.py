"""Add a test for each import order and each scenario. These tests belong to no file."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client
from wheelguard.plugin.jobs import PlannedTest
from wheelguard.plugin.options import PluginOptions, read_options
from wheelguard.text.prose import suggestion

#: Takes the place of the file name in node ids.
_ROOT = "wheelguard"


def add_planned_tests(config: pytest.Config) -> None:
    """Plan the tests that the command line selects, and arrange for pytest to collect them."""
    selectors = _take_selectors(config)
    if not selectors and _is_limited_to_files(config):
        return
    try:
        options = read_options(config)
        tests = _select(client.plan(options), selectors)
    except WheelguardError as error:
        raise pytest.UsageError(f"wheelguard: {error}") from None
    if tests:
        config.pluginmanager.register(CollectionPlugin(tests, options), "wheelguard-collection")


class CollectionPlugin:
    """Adds the planned tests to those that pytest collects."""

    def __init__(self, tests: Mapping[str, PlannedTest], options: PluginOptions) -> None:
        self._tests = tests
        self._options = options

    # pytest 7 may come with a pluggy that has no `wrapper`.
    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Add the tests below the session, so that ``-k``, ``--lf`` and the like see them."""
        outcome = yield
        if not isinstance(collector, pytest.Session) or outcome.excinfo:
            return
        parent = Wheelguard.from_parent(
            collector, name=_ROOT, nodeid=_ROOT, tests=self._tests, options=self._options
        )
        outcome.get_result().result.append(parent)


class Wheelguard(pytest.Collector):
    """The parent of the planned tests. ``pytest --collect-only`` prints this class's name."""

    def __init__(
        self, *, tests: Mapping[str, PlannedTest], options: PluginOptions, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._tests = tests
        self._options = options

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the tests in the order of the plan."""
        for nodeid, test in self._tests.items():
            # By default, pytest 9.2 makes an id with brackets that --lf does not recognise.
            yield Check.from_parent(
                self, name=test.name, nodeid=nodeid, test=test, options=self._options
            )


class Check(pytest.Item):
    """One planned test, which shares no state with the other tests."""

    def __init__(self, *, test: PlannedTest, options: PluginOptions, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._test = test
        self._options = options
        self.add_marker("wheelguard")
        if test.skip_reason:
            self.add_marker(pytest.mark.skip(reason=test.skip_reason))

    def runtest(self) -> None:
        """Run the test's job in a worker process."""
        if self._test.warning:
            self.warn(pytest.PytestWarning(self._test.warning))
        client.run_test(self, self._test.job, self._options)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the location and the heading that pytest shows for a failure."""
        return self.config.rootpath / _ROOT, 0, self.name


def _take_selectors(config: pytest.Config) -> list[str]:
    """Remove the plugin's node ids from pytest's arguments, and return them.

    pytest would take these node ids for file names.
    """
    selectors = [argument for argument in config.args if argument.startswith(f"{_ROOT}::")]
    config.args[:] = [argument for argument in config.args if argument not in selectors]
    return selectors


def _is_limited_to_files(config: pytest.Config) -> bool:
    """Say whether the command line asks only for files or single tests of the user's own."""
    if config.getoption("wheelguard") or config.getoption("wheelguard_scenarios"):
        return False
    if not config.getoption("file_or_dir"):
        # config.args then holds the testpaths of the ini file, or the working folder.
        return False
    for argument in config.args:
        path, _, _ = argument.partition("::")
        if not (config.invocation_params.dir / path).is_file():
            return False
    return True


def _select(tests: Sequence[PlannedTest], selectors: Sequence[str]) -> dict[str, PlannedTest]:
    """Return the tests that any selector matches, by node id. Without selectors, return all."""
    tests_by_id = {f"{_ROOT}::{test.name}": test for test in tests}
    if not selectors:
        return tests_by_id

    selected_ids: set[str] = set()
    for selector in selectors:
        matching = [nodeid for nodeid in tests_by_id if _matches(nodeid, selector)]
        if not matching:
            hint = suggestion(selector, list(tests_by_id))
            raise WheelguardError(f"there is no test {selector}. {hint}")
        selected_ids.update(matching)
    return {nodeid: test for nodeid, test in tests_by_id.items() if nodeid in selected_ids}


def _matches(nodeid: str, selector: str) -> bool:
    """Say whether a selector is a test's node id, with or without the part in brackets."""
    without_brackets, _, _ = nodeid.partition("[")
    return selector in (nodeid, without_brackets)
