"""The ``import_order`` fixture: a test's own code, under each order."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client, options, scripts

_PLANS = pytest.StashKey[dict[options.Options, "list[ImportOrder] | str"]]()


@dataclass(frozen=True)
class ImportOrder:
    """One order of the targets, on the interpreter under test."""

    modules: tuple[str, ...]
    python: str
    timeout: float | None

    def run(self, code: scripts.Code, *arguments: object) -> None:
        """Import the modules in a fresh process, run the code there, and fail the test if it fails.

        ``code`` is source text, a script's path, or a self-contained function. A function is called
        with the ``arguments``, which must be literals or paths.
        """
        __tracebackhide__ = True
        with tempfile.TemporaryDirectory(prefix="wheelguard-") as folder:
            client.conclude(
                "script",
                modules=self.modules,
                python=self.python,
                timeout=self.timeout,
                file=str(scripts.as_file(code, arguments, Path(folder))),
            )


def parameters(metafunc: pytest.Metafunc) -> list[object]:
    """One for each order. Bad input gives one with the message, which only fails that test."""
    marks = [pytest.mark.wheelguard]

    def skipped(reason: str) -> list[object]:
        return [pytest.param(None, id="no-order", marks=[*marks, pytest.mark.skip(reason=reason)])]

    if sys.platform != "linux":
        return skipped(client.OFF_LINUX)
    config = metafunc.config
    try:
        chosen = options.read(config)
        markers = list(metafunc.definition.iter_markers("wheelguard"))
        for marker in reversed(markers):
            chosen = options.marked(chosen, marker, config.rootpath)
    except WheelguardError as error:
        return [pytest.param(str(error), id="no-order", marks=marks)]
    if not chosen.targets:
        return skipped("import_order needs targets, from --wheelguard or the wheelguard marker")
    plans = config.stash.setdefault(_PLANS, {})
    if chosen not in plans:
        plans[chosen] = _plan(chosen)
    if isinstance(plan := plans[chosen], str):
        return [pytest.param(plan, id="no-order", marks=marks)]
    return [pytest.param(order, id="-".join(order.modules), marks=marks) for order in plan]


def _plan(chosen: options.Options) -> list[ImportOrder] | str:
    try:
        plan = client.plan(chosen)
    except WheelguardError as error:
        return str(error)
    orders = plan["orders"] or [plan["modules"]]
    return [ImportOrder(tuple(order), chosen.python, chosen.timeout) for order in orders]
