"""The plugin's worker. Each job runs in a process of its own, and answers with plain data.

pytest's own process must not load NumPy or other native code, so all the analysis happens here.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelguard.analysis import promises
from wheelguard.cli import with_error_handling
from wheelguard.commands.check import command as check
from wheelguard.commands.check.one_order import OrderResult, run_order
from wheelguard.commands.matrix import scenario as scenario_files
from wheelguard.commands.matrix.runner import run_case
from wheelguard.errors import WheelguardError
from wheelguard.execution.records import Order
from wheelguard.inventory.signature import use_own_signatures
from wheelguard.model import SCHEMA_VERSION, Finding, Report, as_document, from_document
from wheelguard.plugin import failure_text, import_path, planning
from wheelguard.plugin.jobs import (
    OrderJob,
    PairsJob,
    PlanJob,
    ScenarioJob,
    ScriptJob,
    WorkerJob,
    WorkerResult,
    job_from_data,
)
from wheelguard.plugin.options import PluginOptions
from wheelguard.plugin.source_map import Script
from wheelguard.reporting import settings
from wheelguard.reporting.finish import finish
from wheelguard.reporting.settings import Settings
from wheelguard.text.escapes import printable

_NEVER_FAILS = 'The project has fail-on = "never".'


def main() -> int:
    """Run the job that ``client.ask`` has put into the first argument, and print the answer."""
    return with_error_handling(_answer_request)


def _answer_request() -> int:
    request = json.loads(sys.argv[1])
    job = job_from_data(request["kind"], request["fields"])
    options = PluginOptions(**request["options"])
    session_path = json.load(sys.stdin)
    if not isinstance(job, ScenarioJob):  # a scenario has an environment of its own
        targets = options.targets if isinstance(job, PlanJob) else job.modules
        import_path.pass_on(session_path, options.python, targets)
    answer = run_job(job, options)
    # The client finds the document in the output by its first key and its indentation.
    print(json.dumps({"schema_version": SCHEMA_VERSION, "answer": answer}, indent=2))
    return 0


def run_job(job: WorkerJob, options: PluginOptions) -> list[dict[str, Any]] | WorkerResult:
    """Run a job of any kind."""
    match job:
        case PlanJob():
            return plan(options)
        case OrderJob():
            return order(options, job.modules, is_full=job.is_full)
        case PairsJob():
            return pairs(options, job.modules)
        case ScriptJob():
            return script(options, job.modules, job.script_data)
        case ScenarioJob():
            return scenario(options, job.file, job.name)


def plan(options: PluginOptions) -> list[dict[str, Any]]:
    """Return each ``PlannedTest`` as plain data."""
    tests = planning.order_tests(options) + planning.scenario_tests(options)
    return [test.as_data() for test in tests]


def order(options: PluginOptions, modules: Sequence[str], *, is_full: bool) -> WorkerResult:
    """Test one import order in one process. If the order fails, run a whole check to explain it."""
    project_settings = _start_with_settings(options)
    probes = project_settings.probes if is_full else ()
    # One target is enough to supply a capability, so only an order with all targets can lack it.
    require = project_settings.require if is_full else ()
    result = run_order(
        tuple(modules),
        options.python,
        options.timeout,
        probes,
        is_test=False,
        require=require,
        with_inventory=bool(project_settings.deny),
    )
    if result.report is not None:
        report = finish(result.report, project_settings)
        decided = _result(report)
        if not is_full:
            return decided
        untested = [printable(note) for note in report.untested]
        return decided._replace(warnings=[*decided.warnings, *untested])

    report = finish(_check(options, modules, probes, require), project_settings)

    # The failure of a single module belongs to the test of that module alone.
    min_length = 1 if len(modules) == 1 else 2

    def belongs_to_this_test(failed_order: Order) -> bool:
        return len(failed_order) >= min_length and _is_part_of(failed_order, modules)

    decided = _result(report, _errors_in_orders(report, belongs_to_this_test))
    if decided.outcome != "passed":
        return decided
    warnings = decided.warnings

    culprit = _module_that_fails_alone(report)
    if culprit:
        reason = f"{culprit} fails alone too, which wheelguard::alone[{culprit}] reports"
        return WorkerResult("skipped", reason, warnings)

    failure = failure_text.describe_failed_order(result.run)
    text = f"{failure}\n\nIt is flaky: the same order passed on a rerun."
    if report.fail_on == "never":
        return WorkerResult("xfailed", f"{text} {_NEVER_FAILS}", warnings)
    return WorkerResult("failed", text, warnings)


def pairs(options: PluginOptions, modules: Sequence[str]) -> WorkerResult:
    """Test the suspect pairs by themselves, because a third package can hide a conflict."""
    project_settings = _start_with_settings(options)
    report = finish(_check(options, modules, probes=()), project_settings)
    errors = _errors_in_orders(report, lambda failed_order: len(failed_order) == 2)
    return _result(report, errors)


def script(
    options: PluginOptions, modules: Sequence[str], script_data: Mapping[str, Any]
) -> WorkerResult:
    """Test a ``Script`` after the imports. The built-in probes run only to explain a failure."""
    code = Script.from_data(script_data)
    try:
        project_settings = _start_with_settings(options)
        result = run_order(
            tuple(modules),
            options.python,
            options.timeout,
            [code.file],
            is_test=True,
            require=project_settings.require,
            with_inventory=bool(project_settings.deny),
        )
        if result.report is not None:
            return _script_passed(result, finish(result.report, project_settings), code)
        return _script_failed(result, code, modules, options)
    except WheelguardError as error:
        call = failure_text.label(code.call, options.root)
        return WorkerResult("failed", printable(f"{call}: {code.translate(str(error))}"))


def _script_passed(result: OrderResult, report: Report, code: Script) -> WorkerResult:
    """Decide a test whose own code has passed. The project's settings may still fail it."""
    decided = _result(report, output=result.output)
    warnings = list(decided.warnings)
    warnings += [printable(note) for note in [*result.untested, *report.untested]]
    text = decided.text if decided.outcome == "passed" else code.translate(decided.text)
    return WorkerResult(decided.outcome, text, [code.translate(line) for line in warnings])


def _script_failed(
    result: OrderResult, code: Script, modules: Sequence[str], options: PluginOptions
) -> WorkerResult:
    # Only the imports and the test's code decide this test, so no setting may accept a finding.
    report = finish(_check(options, modules, [code.file], is_test=True), Settings())
    report = from_document(code.translate_data(as_document(report)))

    errors = _errors_in_orders(report, lambda failed_order: _is_part_of(failed_order, modules))
    # A finding with neither a cause nor a fix would only repeat the traceback.
    explanations = [error for error in errors if error.rule != "unexplained-failure" or error.fixes]

    text = failure_text.describe_failed_script(result.run, code, options.root)
    if explanations:
        text += f"\n\n{failure_text.render_findings(report, explanations)}"
    warnings = _warnings(finish(report, settings.find(Path(options.root))).findings)
    return WorkerResult("failed", text, warnings)


def scenario(options: PluginOptions, file: str, name: str) -> WorkerResult:
    """Test that one case of a scenario meets its expectation."""
    cases = scenario_files.read(Path(file))
    case = next(case for case in cases if planning.case_name(case) == name)
    result = run_case(case, options.timeout, jobs=None)
    if result.status == "met":
        return WorkerResult("passed")

    summary = printable(f"{case.name}: {result.detail}")
    if result.report is not None:
        report_text = failure_text.render_report(result.report)
        return WorkerResult("failed", f"{summary}, but expected {case.expect}\n\n{report_text}")
    if result.status == "not-run":
        return WorkerResult("skipped", summary)
    return WorkerResult("failed", summary)


def _start_with_settings(options: PluginOptions) -> Settings:
    """Return the project's settings, and apply its signatures in this process."""
    project_settings = settings.find(Path(options.root))
    use_own_signatures(project_settings.signatures)
    return project_settings


def _check(
    options: PluginOptions,
    modules: Sequence[str],
    probes: Sequence[str],
    require: Sequence[str] = (),
    *,
    is_test: bool = False,
) -> Report:
    """Check the modules in all orders, because causes and fixes come from comparing orders."""
    check_options = check.CheckOptions(
        modules,
        options.python,
        probes=probes,
        require=require,
        timeout=options.timeout,
        has_temporary_probe=is_test,
    )
    return check.check(check_options)


def _is_part_of(part: Order, modules: Sequence[str]) -> bool:
    """Say whether the modules of ``part`` are all among ``modules``, in the same order."""
    return part == tuple(module for module in modules if module in part)


def _errors_in_orders(report: Report, is_relevant: Callable[[Order], bool]) -> list[Finding]:
    """Return the errors that were seen in at least one relevant order."""
    errors = [finding for finding in report.findings if finding.severity == "error"]
    return [error for error in errors if any(map(is_relevant, error.orders))]


def _module_that_fails_alone(report: Report) -> str | None:
    for finding in report.findings:
        if finding.severity != "error":
            continue
        for failed_order in finding.orders:
            if len(failed_order) == 1:
                return failed_order[0]
    return None


def _result(report: Report, errors: Sequence[Finding] = (), output: str = "") -> WorkerResult:
    """Decide a test from a finished report, and from the errors of the test's own imports.

    The test is an expected failure if the project accepts all those errors, or never fails.
    """
    failing = []
    for finding in promises.failing_findings(report, report.fail_on):
        # The failure of another order belongs to the test of that order.
        # Only a whole check has runs, and so other orders.
        is_failure = finding.severity == "error" and bool(finding.orders and report.runs)
        if finding in errors or not is_failure:
            failing.append(finding)
    warnings = _warnings([finding for finding in report.findings if finding not in failing])

    if failing:
        details = failure_text.render_findings(report, failing)
        return WorkerResult("failed", f"{failure_text.headline(failing[0])}\n\n{details}", warnings)
    if errors:
        reason = errors[0].accepted or _NEVER_FAILS
        text = f"{failure_text.headline(errors[0])}: {printable(reason)}"
        return WorkerResult("xfailed", text, warnings)
    if report.fail_on == "never":
        for finding in promises.failing_findings(report, "error"):
            warnings.append(failure_text.headline(finding))
    return WorkerResult("passed", output, warnings)


def _warnings(findings: Sequence[Finding]) -> list[str]:
    """Return a line for each warning that the project does not accept."""
    lines = []
    for finding in findings:
        if finding.severity == "warning" and not finding.accepted:
            lines.append(failure_text.headline(finding))
    return lines
