"""Add a test for each import order and each scenario. These tests belong to no file."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client, options
from wheelguard.plugin.client import PlannedTest
from wheelguard.text.prose import suggestion

#: Takes the place of the file name in node ids.
_ROOT = "wheelguard"


class CollectionPlugin:
    """Adds the planned tests to those that pytest collects."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            self._tests = _selected(config)
        except WheelguardError as error:
            raise pytest.UsageError(f"wheelguard: {error}") from None

    @pytest.hookimpl(hookwrapper=True)  # pytest 7 may come with a pluggy that has no `wrapper`
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, None]:
        """Add the tests below the session, so that ``-k``, ``--lf`` and the like see them."""
        outcome = yield
        if isinstance(collector, pytest.Session) and self._tests and not outcome.excinfo:
            outcome.get_result().result.append(
                Wheelguard.from_parent(collector, name=_ROOT, nodeid=_ROOT, tests=self._tests)
            )


class Wheelguard(pytest.Collector):
    """The parent of the planned tests."""

    def __init__(self, *, tests: Mapping[str, PlannedTest], **node: Any) -> None:
        super().__init__(**node)
        self._tests = tests

    def collect(self) -> Iterator[pytest.Item]:
        """Yield the tests in the order of the plan."""
        for nodeid, test in self._tests.items():
            # By default, pytest 9.2 makes an id with brackets that --lf does not recognise.
            yield Check.from_parent(self, name=test.name, nodeid=nodeid, test=test)


class Check(pytest.Item):
    """One planned test. It shares no state with the other tests."""

    def __init__(self, *, test: PlannedTest, **node: Any) -> None:
        super().__init__(**node)
        self._test = test
        self.add_marker("wheelguard")
        if test.skip:
            self.add_marker(pytest.mark.skip(reason=test.skip))

    def runtest(self) -> None:
        """Run the test's job in a worker process."""
        if self._test.warning:
            self.warn(pytest.PytestWarning(self._test.warning))
        client.run_test(self, self._test.job, self._test.options, **self._test.arguments)

    def reportinfo(self) -> tuple[Path, int, str]:
        """Return the location and the heading that pytest shows for a failure."""
        return self.config.rootpath / _ROOT, 0, self.name


def _selected(config: pytest.Config) -> dict[str, PlannedTest]:
    """Return the planned tests that the command line selects, by node id."""
    # pytest would take these node ids for file names, so they are removed from its arguments.
    named = [each for each in config.args if each.startswith(f"{_ROOT}::")]
    config.args[:] = [each for each in config.args if each not in named]
    is_typed = any(map(config.getoption, ["wheelguard", "wheelguard_scenarios"]))
    names_only_files = config.getoption("file_or_dir") and all(
        (config.invocation_params.dir / each.partition("::")[0]).is_file() for each in config.args
    )
    if names_only_files and not (named or is_typed):
        return {}
    chosen = options.read(config)
    tests = {f"{_ROOT}::{test.name}": test for test in client.plan(chosen)}

    def matches(node: str, word: str) -> bool:
        return word in (node, node.partition("[")[0])

    for word in named:
        if not any(matches(node, word) for node in tests):
            raise WheelguardError(f"there is no test {word}. {suggestion(word, list(tests))}")
    return {
        node: t for node, t in tests.items() if not named or any(matches(node, w) for w in named)
    }
