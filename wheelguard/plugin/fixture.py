"""The ``import_order`` fixture: run a test's own code after each import order."""

from __future__ import annotations

import inspect
import tempfile
import traceback
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import pytest

from wheelguard.errors import WheelguardError
from wheelguard.plugin import client, scripts
from wheelguard.plugin.jobs import OrderJob, ScriptJob
from wheelguard.plugin.options import PluginOptions, read_options, with_marker
from wheelguard.plugin.source_map import WrittenAt

#: The id of a test's only parameter, if there are no orders to repeat the test for.
_NO_ORDER_ID = "no-order"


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
        test = self._test
        assert test is not None, "the fixture gives each order its test"
        options = PluginOptions(self.python, self.timeout, root=str(test.config.rootpath))
        with tempfile.TemporaryDirectory(prefix="wheelguard-") as folder:
            script = scripts.as_script(code, arguments, _callers(test), Path(folder))
            return client.run_test(test, ScriptJob(self.modules, asdict(script)), options)


#: The full orders for each set of options and import path, or the message of an error. Planning
#: starts a process, and many tests have the same options.
_PLANS = pytest.StashKey[dict[tuple[PluginOptions, tuple[str, ...]], list[ImportOrder] | str]]()


def for_test(order: ImportOrder, test: pytest.Item) -> ImportOrder:
    """Return an order that reports its failures and warnings as those of a test."""
    return replace(order, _test=test)


def _callers(test: pytest.Item) -> list[WrittenAt]:
    """List the lines that have led to ``run``: those of the test's file first, then the others."""
    test_file = str(test.path)
    in_test_file = []
    elsewhere = []
    for frame, line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_globals.get("__name__") == __name__:
            continue
        if frame.f_globals.get("__package__") == "_pytest":
            # This frame has called the test.
            break
        place = WrittenAt(frame.f_code.co_filename, line)
        if place.file == test_file:
            in_test_file.append(place)
        else:
            elsewhere.append(place)

    callers = in_test_file + elsewhere
    return callers or [WrittenAt(test_file, 1)]


def order_parameters(metafunc: pytest.Metafunc) -> list[object]:
    """Return a test's parameter for each order.

    For bad input, the only parameter is a message, with which the fixture fails the test.
    """
    try:
        options = _options_of_test(metafunc)
    except WheelguardError as error:
        return [_parameter(str(error), _NO_ORDER_ID)]

    if not options.targets:
        reason = "import_order needs targets, from --wheelguard or the wheelguard marker"
        marks = [pytest.mark.wheelguard, pytest.mark.skip(reason=reason)]
        return [pytest.param(None, id=_NO_ORDER_ID, marks=marks)]

    plans = metafunc.config.stash.setdefault(_PLANS, {})
    key = options, client.session_path()
    if key not in plans:
        plans[key] = _full_orders(options)
    plan = plans[key]
    if isinstance(plan, str):
        return [_parameter(plan, _NO_ORDER_ID)]
    return [_parameter(order, "-".join(order.modules)) for order in plan]


def _parameter(value: ImportOrder | str, parameter_id: str) -> object:
    # The marker lets `-m "not wheelguard"` leave the test out.
    return pytest.param(value, id=parameter_id, marks=[pytest.mark.wheelguard])


def _options_of_test(metafunc: pytest.Metafunc) -> PluginOptions:
    """Return the options, overridden by the markers of a test, its class and its module."""
    options = read_options(metafunc.config)
    # pytest lists the nearest marker first, and the nearest must be applied last.
    markers = list(metafunc.definition.iter_markers("wheelguard"))
    for marker in reversed(markers):
        options = with_marker(options, marker)
    return options


def _full_orders(options: PluginOptions) -> list[ImportOrder] | str:
    """Return the planned orders that have every target, or the message of an error."""
    try:
        tests = client.plan(replace(options, scenarios=()))
    except WheelguardError as error:
        return str(error)

    orders = []
    for test in tests:
        if isinstance(test.job, OrderJob) and test.job.is_full:
            orders.append(ImportOrder(tuple(test.job.modules), options.python, options.timeout))
    return orders
