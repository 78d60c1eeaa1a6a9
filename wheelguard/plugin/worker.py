"""The plugin's jobs. Each runs in a process of its own, and answers with plain data."""

from __future__ import annotations

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from wheelguard.cli import with_error_handling
from wheelguard.commands.check import command as check
from wheelguard.commands.check.one_order import modules_of, run_order
from wheelguard.commands.check.orders import check_feasible, plan_orders
from wheelguard.commands.check.probe_files import script_steps
from wheelguard.commands.matrix import scenario as scenario_files
from wheelguard.commands.matrix.runner import run_case
from wheelguard.environment.interpreter import find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.execution.failures import frames_in
from wheelguard.execution.records import Order
from wheelguard.model import SCHEMA_VERSION, Finding, Report, Run, as_document, from_document
from wheelguard.plugin.options import PluginOptions
from wheelguard.plugin.source_map import Place, Script
from wheelguard.reporting import settings
from wheelguard.reporting.acceptance import accept
from wheelguard.reporting.formats import terminal, text
from wheelguard.reporting.formats.words import what_happened
from wheelguard.text.escapes import clipped, printable

_MOST_LINES, _LONGEST_LINE = 40, 1000


class Answer(NamedTuple):
    """How a test ended."""

    outcome: Literal["passed", "failed", "skipped", "xfailed"]
    #: The output of a test that passed, or else the reason.
    text: str = ""
    #: For pytest's summary.
    warnings: Sequence[str] = ()


def main() -> int:
    """Run the job in the first argument: a JSON list of its name, options and arguments."""

    def answer() -> int:
        job, options, arguments = json.loads(sys.argv[1])
        result = globals()[job](PluginOptions(**options), **arguments)
        print(json.dumps({"schema_version": SCHEMA_VERSION, "answer": result}, indent=2))
        return 0

    return with_error_handling(answer)


def plan(options: PluginOptions) -> list[dict[str, Any]]:
    """Return the fields of each ``PlannedTest``."""
    return [*_order_tests(options), *_scenario_tests(options)]


def _order_tests(options: PluginOptions) -> Iterator[dict[str, Any]]:
    if not options.targets:
        find_interpreter(options.python)
        return
    project = settings.find(Path(options.root))
    script_steps(project.probes)
    orders = options.orders or project.orders
    warnings = modules_of(options.targets, options.python, options.timeout)
    modules = tuple(warnings)
    check_feasible(modules, orders)
    for name, warning in warnings.items():
        arguments = {"modules": [name], "is_full": len(modules) == 1}
        yield {"name": f"alone[{name}]", "job": "order", "arguments": arguments, "warning": warning}
    # Suspect pairs are known only after the controls. An empty order stands for all of them.
    plan = plan_orders(modules, orders, lambda: [()])
    for each in (*plan.orders, *plan.suspects):
        if each:
            arguments = {"modules": each, "is_full": True}
            yield {"name": f"order[{'-'.join(each)}]", "job": "order", "arguments": arguments}
        else:
            yield {"name": "suspect-pairs", "job": "pairs", "arguments": {"modules": modules}}


def _scenario_tests(options: PluginOptions) -> Iterator[dict[str, Any]]:
    files: dict[str, Path] = {}
    for case, is_chosen in scenario_files.collect(options.scenarios, options.slow):
        name = _name(case)
        if not (other := files.setdefault(name, case.file)).samefile(case.file):
            raise WheelguardError(f"{other} and {case.file} would give their tests one name")
        skip = "" if is_chosen else "it is marked slow; --wheelguard-slow runs it"
        arguments = {"file": str(case.file), "name": name}
        yield {"name": f"scenario[{name}]", "job": "scenario", "arguments": arguments, "skip": skip}


def order(options: PluginOptions, modules: list[str], is_full: bool) -> Answer:
    """Test one import order in one process. If the order fails, run a whole check to explain it."""
    project = settings.find(Path(options.root))
    probes = project.probes if is_full else ()
    result = run_order(tuple(modules), options.python, options.timeout, probes, is_test=False)
    if result.run.outcome == "ok":
        return Answer("passed", "", _warnings(result.findings, options))
    report = accept(_check(options, modules, probes), project.ignores, None)
    least, warnings = min(2, len(modules)), _warnings(report.findings, options)
    if own := _errors(report, lambda part: len(part) >= least and _is_within(part, modules)):
        return _verdict(report, own, warnings)
    if alone := _errors(report, lambda part: len(part) == 1):
        culprit = next(part[0] for part in alone[0].orders if len(part) == 1)
        reason = f"{culprit} fails alone too, which wheelguard::alone[{culprit}] reports"
        return Answer("skipped", reason, warnings)
    flaky = "It is flaky: the same order passed on a rerun."
    return Answer("failed", f"{_what_failed(result.run)}\n\n{flaky}", warnings)


def pairs(options: PluginOptions, modules: list[str]) -> Answer:
    """Test the suspect pairs by themselves, because a third package can hide a conflict."""
    report = accept(_check(options, modules, ()), settings.find(Path(options.root)).ignores, None)
    errors = _errors(report, lambda part: len(part) == 2)
    return _verdict(report, errors, _warnings(report.findings, options))


def script(options: PluginOptions, modules: list[str], **fields: Any) -> Answer:
    """Test a ``Script`` after the imports. The built-in probes run only to explain a failure."""
    code = Script(**fields)
    try:
        result = run_order(
            tuple(modules), options.python, options.timeout, [code.file], is_test=True
        )
        if result.run.outcome == "ok":
            warnings = [*_warnings(result.findings, options), *map(printable, result.untested)]
            return Answer("passed", result.output, list(map(code.translate, warnings)))
        report = from_document(
            code.translate_data(as_document(_check(options, modules, [code.file])))
        )
    except WheelguardError as error:
        return Answer(
            "failed", printable(f"{_label(code.call, options)}: {code.translate(str(error))}")
        )
    errors = _errors(report, lambda part: _is_within(part, modules))
    # A finding with neither a cause nor a fix would only repeat the traceback.
    errors = [each for each in errors if each.rule != "unexplained-failure" or each.fixes]
    parts = [_code_failed(result.run, code, options), *([_show(report, errors)] if errors else [])]
    return Answer("failed", "\n\n".join(parts), _warnings(report.findings, options))


def scenario(options: PluginOptions, file: str, name: str) -> Answer:
    """Test that one case of a scenario meets its expectation."""
    case = next(each for each in scenario_files.read(Path(file)) if _name(each) == name)
    result = run_case(case, options.timeout, None)
    if result.status == "met":
        return Answer("passed")
    said = printable(f"{case.name}: {result.detail}")
    if result.report is None:
        return Answer("skipped" if result.status == "not-run" else "failed", said)
    shown = terminal.to_string(text.render(result.report)).rstrip()
    return Answer("failed", f"{said}, but expected {case.expect}\n\n{shown}")


def _name(case: scenario_files.ScenarioCase) -> str:
    return "-".join([case.scenario, *map("-".join, case.cell)])


def _check(options: PluginOptions, modules: list[str], probes: Sequence[str]) -> Report:
    """Check the modules in all orders, because causes and fixes come from comparing orders."""
    chosen = check.CheckOptions(modules, options.python, probes=probes, timeout=options.timeout)
    return check.check(chosen)


def _is_within(part: Order, modules: list[str]) -> bool:
    return part == tuple(name for name in modules if name in part)


def _errors(report: Report, fits: Callable[[Order], bool]) -> list[Finding]:
    return [f for f in report.findings if f.severity == "error" and any(map(fits, f.orders))]


def _verdict(report: Report, errors: list[Finding], warnings: Sequence[str]) -> Answer:
    if failing := [each for each in errors if not each.accepted]:
        return Answer("failed", f"{_headline(failing[0])}\n\n{_show(report, failing)}", warnings)
    if errors:
        return Answer(
            "xfailed", f"{_headline(errors[0])}: {printable(errors[0].accepted)}", warnings
        )
    return Answer("passed", "", warnings)


def _warnings(findings: Sequence[Finding], options: PluginOptions) -> list[str]:
    """Give a line for each warning that the project does not ignore."""
    ignores = settings.find(Path(options.root)).ignores
    return [
        _headline(each)
        for each in findings
        if each.severity == "warning" and not any(ignore.fits(each) for ignore in ignores)
    ]


def _headline(finding: Finding) -> str:
    return printable(f"{finding.rule}: {finding.message.splitlines()[0]}")


def _show(report: Report, errors: list[Finding]) -> str:
    """Render the report with only these findings, and without the inventory."""
    names = (dataclasses.replace(d, libraries=(), capabilities={}) for d in report.distributions)
    narrowed = dataclasses.replace(report, findings=tuple(errors), distributions=tuple(names))
    return terminal.to_string(text.render(narrowed)).rstrip()


def _what_failed(run: Run) -> str:
    return _with_details(
        f"{what_happened(run)} (import {', '.join(run.order)})", run.output, run.stack
    )


def _code_failed(run: Run, code: Script, options: PluginOptions) -> str:
    """Describe a failure of a test's code, starting with the test's line at which it happened."""
    lines = [each.line for each in frames_in(run.stack) if each.file == code.file]
    # A traceback ends with the innermost line. The stack of a crash or a hang starts with it.
    innermost = lines[-1:] if run.outcome == "error" else lines[:1]
    call = _label(code.call, options)
    place = _label(code.place(innermost[0]), options) if innermost else call
    step = "" if run.step == os.path.basename(code.file) else f"{run.step}: "
    detail = clipped(code.translate(run.detail), _LONGEST_LINE)
    headline = f"{place}: {step}{detail} (import {', '.join(run.order)})"
    called = f"import_order.run was called at {call}." * (call != place)
    return _with_details(headline, code.translate(run.output), code.translate(run.stack), called)


def _label(place: Place, options: PluginOptions) -> str:
    return f"{place[0].removeprefix(f'{options.root}/')}:{place[1]}"


def _with_details(headline: str, *details: str) -> str:
    tails = (each.rstrip().rsplit("\n", _MOST_LINES)[-_MOST_LINES:] for each in details)
    said = ("\n".join(clipped(line, _LONGEST_LINE) for line in tail) for tail in tails)
    return printable("\n\n".join(filter(None, [headline, *said])))
