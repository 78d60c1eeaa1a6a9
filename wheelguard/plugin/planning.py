"""Plan the tests for the plugin's options. This runs in the worker."""

from __future__ import annotations

from pathlib import Path
from typing import cast

from wheelguard.commands.check.one_order import modules_with_warnings
from wheelguard.commands.check.orders import check_feasible, needs_suspect_pairs, plan_orders
from wheelguard.commands.check.probe_files import script_steps
from wheelguard.commands.matrix import scenario as scenario_files
from wheelguard.commands.matrix.scenario import ScenarioCase
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.plugin.jobs import OrderJob, PairsJob, PlannedTest, ScenarioJob
from wheelguard.plugin.options import PluginOptions
from wheelguard.reporting import settings
from wheelguard.rules import missing_capability


def order_tests(options: PluginOptions) -> list[PlannedTest]:
    """Return a test for each target alone, and then the tests of the import orders.

    Bad input raises here, so that the user gets one usage error and not a failure of every test.
    """
    if not options.targets:
        # This only checks that the interpreter exists.
        find_interpreter(options.python)
        return []

    project_settings = settings.find(Path(options.root))
    # This only checks that the project's probes can be read.
    script_steps(project_settings.probes)
    missing_capability.validate(project_settings.require)
    # PluginOptions has refused any other word. It cannot import the type, as pytest starts.
    mode = cast(settings.OrdersSetting, options.orders or project_settings.orders)
    warnings_by_module = modules_with_warnings(options.targets, options.python, options.timeout)
    modules = tuple(warnings_by_module)
    check_feasible(modules, mode)

    tests = []
    for module, warning in warnings_by_module.items():
        job = OrderJob([module], is_full=len(modules) == 1)
        tests.append(PlannedTest(f"alone[{module}]", job, warning=warning))

    # The suspect pairs are known only after the controls have run, so one test stands for them all.
    plan = plan_orders(modules, mode, find_suspects=list)
    for order in plan.orders:
        tests.append(PlannedTest(f"order[{'-'.join(order)}]", OrderJob(order, is_full=True)))
    if needs_suspect_pairs(modules, mode):
        tests.append(PlannedTest("suspect-pairs", PairsJob(modules)))
    return tests


def scenario_tests(options: PluginOptions) -> list[PlannedTest]:
    """Return a test for each case of the scenario files."""
    tests = []
    files_by_name: dict[str, Path] = {}
    for case, is_chosen in scenario_files.collect(options.scenarios, options.slow):
        name = case_name(case)
        first_file = files_by_name.setdefault(name, case.file)
        if not first_file.samefile(case.file):
            raise WheelguardError(f"{first_file} and {case.file} would give their tests one name")

        job = ScenarioJob(file=str(case.file), name=name)
        skip_reason = "" if is_chosen else "it is marked slow; --wheelguard-slow runs it"
        tests.append(PlannedTest(f"scenario[{name}]", job, skip_reason=skip_reason))
    return tests


def case_name(case: ScenarioCase) -> str:
    """Return the name of a case in a node id: the scenario's name, then the cell of its grid."""
    words = [case.scenario]
    for package, version in case.cell:
        words += [package, version]
    return "-".join(words)
