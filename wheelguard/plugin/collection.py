"""The tests that belong to no file: one for each order, and one for each scenario."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client, options
from wheelguard.prose import suggestion

#: It stands where other node ids have their file.
_ROOT = "wheelguard"


@dataclass(frozen=True)
class _Planned:
    """A test: a job for the worker, or the reason to skip it."""

    name: str
    job: str = ""
    arguments: dict[str, object] = field(default_factory=dict)
    skip: str = ""
    warning: str = ""

    @property
    def nodeid(self) -> str:
        return f"{_ROOT}::{self.name}"


class Collection:
    """Adds the planned tests to what pytest collects."""

    def __init__(self, config: pytest.Config) -> None:
        try:
            self._tests = _selected(config)
        except WheelguardError as error:
            raise pytest.UsageError(f"wheelguard: {error}") from None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        """They are children of the session, so that ``-k``, ``--lf`` and the rest see them."""
        report = yield
        if isinstance(collector, pytest.Session) and self._tests:
            report.result.append(
                Wheelguard.from_parent(collector, name=_ROOT, nodeid=_ROOT, tests=self._tests)
            )
        return report


class Wheelguard(pytest.Collector):
    """The parent of the tests."""

    def __init__(self, *, tests: Sequence[_Planned], **node: Any) -> None:
        super().__init__(**node)
        self._tests = tests

    def collect(self) -> Iterator[pytest.Item]:
        """In the order of the plan."""
        for test in self._tests:
            # Left to itself, pytest 9.2 makes an id with brackets that --lf does not recognise.
            yield Check.from_parent(self, name=test.name, nodeid=test.nodeid, test=test)


class Check(pytest.Item):
    """One test. It shares nothing with the others."""

    def __init__(self, *, test: _Planned, **node: Any) -> None:
        super().__init__(**node)
        self._test = test
        self.add_marker("wheelguard")
        if test.skip:
            self.add_marker(pytest.mark.skip(reason=test.skip))

    def runtest(self) -> None:
        """All the work is the worker's."""
        if self._test.warning:
            self.warn(pytest.PytestWarning(self._test.warning))
        client.conclude(self._test.job, **self._test.arguments)

    def reportinfo(self) -> tuple[Path, int, str]:
        """The name heads a failure."""
        return self.config.rootpath / _ROOT, 0, self.name


def _selected(config: pytest.Config) -> list[_Planned]:
    """pytest would look for a file by these tests' node ids, so they come off its arguments."""
    named = [each for each in config.args if each.startswith(f"{_ROOT}::")]
    config.args[:] = [each for each in config.args if each not in named]
    is_typed = any(map(config.getoption, ["wheelguard", "wheelguard_scenarios"]))
    is_narrow = config.args_source is pytest.Config.ArgsSource.ARGS and all(
        (config.invocation_params.dir / each.partition("::")[0]).is_file() for each in config.args
    )
    if is_narrow and not (named or is_typed):
        return []
    chosen = options.read(config)
    if sys.platform != "linux":
        is_asked = chosen.targets or chosen.scenarios
        return [_Planned("all", skip=client.OFF_LINUX)] if is_asked else []
    tests = {test.nodeid: test for test in (*_orders(chosen), *_scenarios(chosen))}

    def is_meant(node: str, word: str) -> bool:
        return word in (node, node.partition("[")[0])

    for word in named:
        if not any(is_meant(node, word) for node in tests):
            raise WheelguardError(f"there is no test {word}. {suggestion(word, list(tests))}")
    return [t for node, t in tests.items() if not named or any(is_meant(node, w) for w in named)]


def _orders(chosen: options.Options) -> Iterator[_Planned]:
    plan = client.plan(chosen)
    modules, common = (
        plan["modules"],
        {"python": chosen.python, "timeout": chosen.timeout, "root": chosen.root},
    )
    for order in (*([name] for name in modules), *plan["orders"]):
        name = f"{'alone' if len(order) == 1 else 'order'}[{'-'.join(order)}]"
        arguments = {"modules": order, "is_full": len(order) == len(modules), **common}
        warning = plan["warnings"][order[0]] if len(order) == 1 else ""
        yield _Planned(name, "order", arguments, warning=warning)
    if plan["has_pairs"]:
        yield _Planned("suspect-pairs", "pairs", {"modules": modules, **common})


def _scenarios(chosen: options.Options) -> Iterator[_Planned]:
    if not chosen.scenarios:
        return
    for case in client.ask("scenarios", paths=chosen.scenarios, slow=chosen.slow):
        arguments = {"file": case["file"], "name": case["name"], "timeout": chosen.timeout}
        skip = "it is marked slow; --wheelguard-slow runs it" if case["is_left_out"] else ""
        yield _Planned(f"scenario[{case['name']}]", "scenario", arguments, skip)
