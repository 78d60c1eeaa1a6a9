"""The ``import_order`` fixture: run a test's own code after each import order."""

from __future__ import annotations

import itertools
import sys
import tempfile
import traceback
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client, options, scripts
from wheelguard.plugin.source_map import Place

_PLANS = pytest.StashKey[dict[options.PluginOptions, "list[ImportOrder] | str"]]()


@dataclass(frozen=True)
class ImportOrder:
    """One order of the targets, on the interpreter under test."""

    modules: tuple[str, ...]
    python: str
    timeout: float | None
    _test: pytest.Item | None = field(default=None, repr=False, compare=False)

    def run(self, code: scripts.Code, *arguments: object) -> str:
        """Import the modules in a fresh process, run the code there, and fail the test if it fails.

        ``code`` is source text, a script's path, or a self-contained function. A function is called
        with the ``arguments``, which must be literals or paths. Returns what the code printed, to
        standard output and standard error.
        """
        __tracebackhide__ = True
        assert self._test is not None
        chosen = options.PluginOptions(
            self.python, self.timeout, root=str(self._test.config.rootpath)
        )
        with tempfile.TemporaryDirectory(prefix="wheelguard-") as folder:
            script = scripts.as_script(code, arguments, _callers(self._test), Path(folder))
            return client.run_test(
                self._test, "script", chosen, modules=self.modules, **asdict(script)
            )


def for_test(order: ImportOrder, test: pytest.Item) -> ImportOrder:
    """Return an order that reports its failures and warnings as those of a test."""
    return replace(order, _test=test)


def _callers(test: pytest.Item) -> list[Place]:
    """List the lines that have led to ``run``: those of the test's file first, then the others."""
    stack = traceback.walk_stack(sys._getframe(2))
    outside = itertools.takewhile(lambda e: e[0].f_globals.get("__package__") != "_pytest", stack)
    places = [(frame.f_code.co_filename, line) for frame, line in outside]
    return sorted(places, key=lambda place: place[0] != str(test.path)) or [(str(test.path), 1)]


def parameters(metafunc: pytest.Metafunc) -> list[object]:
    """Return a parameter for each order. For bad input, it is a message that fails the test."""

    def parameter(value: object, name: str = "no-order", skip: str = "") -> object:
        marks = [pytest.mark.skip(reason=skip)] if skip else []
        return pytest.param(value, id=name, marks=[pytest.mark.wheelguard, *marks])

    try:
        chosen = options.read(metafunc.config)
        for marker in reversed(list(metafunc.definition.iter_markers("wheelguard"))):
            chosen = options.with_marker(chosen, marker)
    except WheelguardError as error:
        return [parameter(str(error))]
    if not chosen.targets:
        reason = "import_order needs targets, from --wheelguard or the wheelguard marker"
        return [parameter(None, skip=reason)]
    plans = metafunc.config.stash.setdefault(_PLANS, {})
    if chosen not in plans:
        plans[chosen] = _full_orders(chosen)
    if isinstance(plan := plans[chosen], str):
        return [parameter(plan)]
    return [parameter(order, "-".join(order.modules)) for order in plan]


def _full_orders(chosen: options.PluginOptions) -> list[ImportOrder] | str:
    """Return the planned orders that have every target, or the message of an error."""
    try:
        tests = client.plan(replace(chosen, scenarios=()))
    except WheelguardError as error:
        return str(error)
    orders = (test.arguments["modules"] for test in tests if test.arguments.get("is_full"))
    return [ImportOrder(tuple(order), chosen.python, chosen.timeout) for order in orders]
