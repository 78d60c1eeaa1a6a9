"""The pytest plugin. Every start of pytest loads this file, so other imports are delayed.

This file must work with any pytest, so that it breaks no suite that does not use wheelguard.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from wheelguard.plugin.fixture import ImportOrder

#: The options that ask for tests.
_TEST_OPTIONS = ("wheelguard", "wheelguard_scenarios")
#: The hidden parameter through which ``import_order`` gets each order.
_ORDER_PARAMETER = "_wheelguard_order"


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the options. Each overrides an ini key of the same name."""
    group = parser.getgroup("wheelguard", "conflicts between native libraries")

    def add_single(name: str, metavar: str, summary: str) -> None:
        group.addoption(_flag(name), metavar=metavar, help=summary)
        parser.addini(name, summary)

    def add_repeatable(name: str, metavar: str, summary: str) -> None:
        group.addoption(_flag(name), action="append", metavar=metavar, help=summary)
        parser.addini(name, summary, type="args")

    add_repeatable("wheelguard", "TARGET,...", "make a test of each import order of these packages")
    add_single("wheelguard_python", "PATH", "the environment under test (default: pytest's own)")
    add_single("wheelguard_orders", "auto|all|given", "which orders to test (default: auto)")
    add_single("wheelguard_timeout", "SECONDS", "the limit for one import or probe (default: 90)")
    add_repeatable(
        "wheelguard_scenarios", "PATH", "make a test of each scenario in this file or folder"
    )

    slow_summary = "also run the scenarios that are marked slow"
    group.addoption("--wheelguard-slow", action="store_true", help=slow_summary)
    parser.addini("wheelguard_slow", slow_summary, type="bool", default=False)


def pytest_configure(config: pytest.Config) -> None:
    """Declare the marker."""
    config.addinivalue_line(
        "markers",
        "wheelguard(*targets, orders=None, python=None): the packages for the import_order fixture",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    """Plan the tests before xdist starts its workers, so that bad input is one error."""
    config = session.config
    if not _needs_plan(config):
        return
    problem = _pytest_problem()
    if problem:
        raise pytest.UsageError(f"wheelguard: {problem}")

    from wheelguard.plugin.collection import add_planned_tests

    add_planned_tests(config)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Repeat a test that takes the fixture for each order."""
    if _ORDER_PARAMETER not in metafunc.fixturenames:
        return
    problem = _pytest_problem()
    if problem:
        metafunc.parametrize(_ORDER_PARAMETER, [problem], ids=["no-order"])
        return

    from wheelguard.plugin.fixture import order_parameters

    metafunc.parametrize(_ORDER_PARAMETER, order_parameters(metafunc))


@pytest.fixture
def import_order(
    _wheelguard_order: ImportOrder | str, request: pytest.FixtureRequest
) -> ImportOrder:
    """Give one order of the targets. ``import_order.run(code)`` runs code after those imports."""
    # For bad input, the parameter is a message. That fails only the tests that take the fixture.
    if isinstance(_wheelguard_order, str):
        pytest.fail(f"wheelguard: {_wheelguard_order}", pytrace=False)

    from wheelguard.plugin.fixture import for_test

    return for_test(_wheelguard_order, request.node)


def _flag(ini_key: str) -> str:
    return "--" + ini_key.replace("_", "-")


def _needs_plan(config: pytest.Config) -> bool:
    """Say whether the command line or the ini file gives the plugin something to plan."""
    # Planning checks the interpreter, even if there are no targets.
    if config.getoption("wheelguard_python"):
        return True
    return any(config.getoption(name) or config.getini(name) for name in _TEST_OPTIONS)


def _pytest_problem() -> str | None:
    """Return a message if this pytest is too old for the plugin."""
    # StashKey came with pytest 7.0, as did all else that the plugin needs.
    if hasattr(pytest, "StashKey"):
        return None
    return f"the plugin needs pytest 7 or later, and this is pytest {pytest.__version__}"
