"""One function for each command: build its options, call it, and write the result.

Each function imports its own command, so that no command pays for the imports of another.
"""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from wheelguard.cli import options
from wheelguard.cli.arguments import Arguments, CommandName
from wheelguard.cli.debug_log import debug_log
from wheelguard.cli.output import Output
from wheelguard.cli.progress_display import ProgressDisplay
from wheelguard.cli.report_writer import ReportWriter
from wheelguard.commands import configuration
from wheelguard.commands.baseline import Baseline, finish_with_baseline, run_with_baseline
from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.disk import reporting_full_disk
from wheelguard.host.facilities import require_linux
from wheelguard.inventory.signature import NO_OWN_SIGNATURES, use_own_signatures
from wheelguard.reporting.settings import Settings
from wheelguard.reporting.settings import find as find_settings
from wheelguard.text.escapes import json_without_commands, printable

if TYPE_CHECKING:
    from wheelguard.commands.check.command import CheckOptions


def run_command(arguments: Arguments) -> int:
    """Run the command that the arguments name, and return its exit status."""
    debug = arguments[options.DEBUG]
    quiet = arguments[options.QUIET]
    with contextlib.ExitStack() as stack:
        if debug:
            stack.enter_context(debug_log(with_steps=not quiet))
        # This names the temporary folder. Code that writes elsewhere names its own path.
        stack.enter_context(reporting_full_disk())
        stack.callback(use_own_signatures, NO_OWN_SIGNATURES)
        function = _FUNCTIONS[arguments.command]
        return function(arguments, ProgressDisplay(quiet=quiet, debug=debug))


def _check(arguments: Arguments, display: ProgressDisplay) -> int:
    from wheelguard.commands.check.command import check

    writer = ReportWriter(arguments)
    baseline = _baseline(arguments)
    given = dataclasses.replace(
        _options_of_check_and_fix(arguments),
        require=arguments[options.REQUIRE],
        diagnose=not arguments[options.NO_DIAGNOSE],
        with_popular=arguments[options.WITH_POPULAR],
        hashes=writer.shows_hashes,
        is_brief=writer.is_brief and baseline is None,
        baseline=baseline.file if baseline and baseline.list_kind else None,
    )
    settings = configuration.settings_for(given, has_requirements=bool(given.requirements))
    settings = _with_fail_on(settings, arguments)
    use_own_signatures(settings.signatures)
    chosen, provenance = configuration.for_check(given, settings, orders=arguments[options.ORDERS])
    with display.showing():
        if baseline and baseline.list_kind:
            from wheelguard.commands.check.earlier import check_since

            report = check_since(chosen, baseline, settings)
        else:
            report = run_with_baseline(check, chosen, baseline)
        report = finish_with_baseline(report, settings, baseline, provenance, chosen.targets)
    return writer.write(report)


def _fix(arguments: Arguments, display: ProgressDisplay) -> int:
    from wheelguard.commands.fix import install_lines, repair_limits, summary
    from wheelguard.commands.fix.command import fix

    baseline = _baseline(arguments)
    given = _options_of_check_and_fix(arguments)
    settings = configuration.settings_for(given, has_requirements=bool(given.requirements))
    use_own_signatures(settings.signatures)
    chosen, provenance = configuration.for_check(
        given, settings, orders=arguments[options.ORDERS] or "auto"
    )
    folder = arguments[options.FIX_WHEEL_DIR]
    wheel_dir = None if folder is None else Path(folder)
    with display.showing():
        result = fix(
            chosen,
            wheel_dir,
            settings,
            provenance,
            applies=arguments[options.APPLY],
            baseline=baseline,
        )
    host = result.after.host
    steps = []
    if (result.written or result.pins) and not result.applied:
        steps = install_lines.instructions(result.written, chosen, host, result.python, result.pins)
    limits = list(repair_limits.describe_limits(result.written, chosen, host))
    Output().write(summary.render(result, steps, limits))
    return result.exit_status


def _options_of_check_and_fix(arguments: Arguments) -> CheckOptions:
    from wheelguard.commands.check.command import CheckOptions

    return CheckOptions(
        targets=arguments[options.TARGETS],
        python=arguments[options.PYTHON],
        requirements=arguments[options.WITH],
        requirement_files=arguments[options.FILES_TO_INSTALL],
        extras=arguments[options.EXTRA],
        groups=arguments[options.GROUP],
        dev=not arguments[options.NO_DEV],
        probes=arguments[options.PROBE],
        samples=arguments[options.SAMPLE],
        repeat=arguments[options.REPEAT],
        budget=arguments[options.BUDGET],
        try_pins=arguments[options.TRY_PINS],
        timeout=arguments[options.STEP_TIMEOUT],
        jobs=arguments[options.JOBS],
    )


def _scan(arguments: Arguments, display: ProgressDisplay) -> int:
    from wheelguard.commands.scan.command import ScanOptions, scan

    # A scan does no linear algebra, and starts no user code that would inherit this variable.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

    writer = ReportWriter(arguments)
    baseline = _baseline(arguments)
    given = ScanOptions(
        targets=arguments[options.TARGETS],
        python=arguments[options.PYTHON],
        requirement_files=arguments[options.FILES_TO_SCAN],
        extras=arguments[options.EXTRA],
        groups=arguments[options.GROUP],
        dev=not arguments[options.NO_DEV],
        root=arguments[options.ROOT],
        platform=arguments[options.PLATFORM],
        python_version=arguments[options.PYTHON_VERSION],
        require=arguments[options.REQUIRE],
        cache=not arguments[options.NO_CACHE],
        hashes=writer.shows_hashes,
        is_brief=writer.is_brief and baseline is None,
    )
    settings = _with_fail_on(configuration.settings_for(given), arguments)
    use_own_signatures(settings.signatures)
    chosen, provenance = configuration.for_scan(given, settings)
    with display.showing():
        if baseline and baseline.list_kind:
            from wheelguard.commands.scan.earlier import scan_since

            report = scan_since(chosen, baseline)
        else:
            report = run_with_baseline(scan, chosen, baseline)
        report = finish_with_baseline(report, settings, baseline, provenance, chosen.targets)
    return writer.write(report)


def _run(arguments: Arguments, display: ProgressDisplay) -> int:
    require_linux("run", "Use check, and give your script with --probe.")
    from wheelguard.commands.run.command import RunOptions, run

    command = _users_command(arguments)
    # A report in text goes to standard error, so that the command keeps its output.
    stream = sys.stderr if arguments[options.FORMAT] == "text" else sys.stdout
    writer = ReportWriter(arguments, stream)
    settings = _with_fail_on(find_settings(), arguments)
    use_own_signatures(settings.signatures)
    baseline = _baseline(arguments)
    if baseline:
        with display.showing():
            baseline.read()  # a bad baseline must not lose the report of a long run
    run_options = RunOptions(
        command=command,
        timeout=arguments[options.COMMAND_TIMEOUT],
        require=settings.require,
        rerun=arguments[options.RERUN],
        budget=arguments[options.BUDGET],
        hashes=writer.shows_hashes,
    )

    # Only --debug sees this step. The display must not start while the command has the terminal.
    progress.show("Running the command")
    with display.showing():
        result = run(run_options)
    status = writer.write(finish_with_baseline(result.report, settings, baseline))
    if arguments[options.PASS_STATUS]:
        return result.command_status
    if result.is_interrupted:
        raise KeyboardInterrupt
    return status


def _users_command(arguments: Arguments) -> list[str]:
    words = arguments[options.COMMAND_WORDS]
    if words and words[0] == "--":  # argparse leaves the separator in a remainder
        words = words[1:]
    if not words:
        raise WheelguardError("run needs a command, as in: wheelguard run -- python train.py")
    return words


def _report(arguments: Arguments, display: ProgressDisplay) -> int:
    from wheelguard.reporting import saved

    writer = ReportWriter(arguments)
    settings = _with_fail_on(find_settings(), arguments)
    use_own_signatures(settings.signatures)
    baseline = _baseline(arguments)
    report = saved.load(arguments[options.SAVED_REPORT])
    with display.showing():  # a baseline of wheels is scanned
        report = finish_with_baseline(report, settings, baseline)
    return writer.write(report)


def _with_fail_on(settings: Settings, arguments: Arguments) -> Settings:
    """Let ``--fail-on`` replace the setting."""
    threshold = arguments[options.FAIL_ON]
    if threshold is None:
        return settings
    return dataclasses.replace(settings, fail_on=threshold)


def _baseline(arguments: Arguments) -> Baseline | None:
    file = arguments[options.BASELINE]
    if not file:
        return None
    baseline = Baseline(file)
    if baseline.list_kind and arguments.command in ("run", "report"):
        raise WheelguardError(
            f"the baseline {file} lists packages, and {arguments.command} cannot compare with "
            "those. Use check or scan, or name a saved report."
        )
    return baseline


def _repair(arguments: Arguments, display: ProgressDisplay) -> int:
    require_linux("repair", "Use fix, which writes a guard for your environment.")
    from wheelguard.commands.repair.command import RepairOptions, repair

    repair_options = RepairOptions(
        wheel=arguments[options.WHEEL],
        wheel_dir=arguments[options.WHEEL_DIR],
        requirements=arguments[options.REPAIR_WITH],
        python=arguments[options.REPAIR_PYTHON],
    )
    with display.showing():
        lines = repair(repair_options)
    Output().write(printable("\n  ".join(lines)) + "\n")
    return 0


def _matrix(arguments: Arguments, display: ProgressDisplay) -> int:
    from wheelguard.commands.matrix import scenario, summary
    from wheelguard.commands.matrix.runner import exit_status, run_case

    output = Output(arguments[options.OUTPUT])
    is_text = arguments[options.MATRIX_FORMAT] == "text"
    cases, left_out = scenario.choose(
        arguments[options.SCENARIOS], with_slow=arguments[options.ALL_SCENARIOS]
    )
    results = []
    for case in cases:
        with display.showing():
            result = run_case(
                case, timeout=arguments[options.STEP_TIMEOUT], jobs=arguments[options.JOBS]
            )
        results.append(result)
        if is_text:
            output.write(summary.render_result(result, verbose=arguments[options.VERBOSE]))
    if is_text:
        output.write(summary.render(results, left_out))
    else:
        output.write(json_without_commands(summary.to_json(results)))
    output.close()
    return exit_status(results)


def _explain(arguments: Arguments, display: ProgressDisplay) -> int:
    from rich.markdown import Markdown

    from wheelguard.commands.explain import describe_rule, list_rules

    rule = arguments[options.RULE]
    page = list_rules() if rule is None else describe_rule(rule)
    Output().write(Markdown(page))
    return 0


_FUNCTIONS: dict[CommandName, Callable[[Arguments, ProgressDisplay], int]] = {
    "check": _check,
    "fix": _fix,
    "scan": _scan,
    "run": _run,
    "repair": _repair,
    "matrix": _matrix,
    "report": _report,
    "explain": _explain,
}
