"""One function for each command: call its module, write the result, return the exit status.

Each function imports its own module, so that no command pays for the imports of another.
"""

from __future__ import annotations

import dataclasses
import gc
import inspect
import os
import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from wheelguard.cli.output import Output, progress
from wheelguard.cli.reporting import Reporter, selected, uses_configured_targets
from wheelguard.environment.wheels import is_path, is_wheels
from wheelguard.errors import WheelguardError
from wheelguard.host.facilities import require_linux
from wheelguard.reporting.settings import Settings
from wheelguard.reporting.settings import find as find_settings
from wheelguard.text.escapes import json_without_commands, printable
from wheelguard.text.prose import suggestion

if TYPE_CHECKING:
    from wheelguard.commands.check.command import CheckOptions

T = TypeVar("T")


def _options(kind: Callable[..., T], arguments: Namespace, **overrides: object) -> T:
    """Build a command's options from the arguments that have the same names."""
    fields = inspect.signature(kind).parameters
    values = {name: value for name, value in vars(arguments).items() if name in fields}
    if "hashes" in fields:  # hashing reads whole files, and only these formats show the result
        values["hashes"] = getattr(arguments, "format", None) in ("json", "cyclonedx")
    return kind(**(values | overrides))


def check(arguments: Namespace) -> int:
    """Run ``wheelguard check``."""
    from wheelguard.commands.check.command import check

    reporter = Reporter(arguments)
    settings = reporter.settings
    options = _check_options(arguments, settings)
    # With no targets there is no order of the user's, and the alphabet's would test too little.
    orders = arguments.orders or (settings.orders if options.targets else "auto")
    return reporter.run_job(check, dataclasses.replace(options, orders=orders))


def fix(arguments: Namespace) -> int:
    """Run ``wheelguard fix``."""
    from wheelguard.commands.fix import install_lines, summary
    from wheelguard.commands.fix.command import fix

    settings = find_settings()
    options, provenance = selected(_check_options(arguments, settings), arguments)
    with progress():
        result = fix(options, Path(arguments.wheel_dir), settings, provenance)
    steps = install_lines.instructions(result.written, options, result.after.host, result.python)
    Output(None).write(summary.render(result, steps if result.written else ()))
    return result.exit_status


def _check_options(arguments: Namespace, settings: Settings) -> CheckOptions:
    from wheelguard.commands.check.command import CheckOptions

    targets = settings.targets if uses_configured_targets(arguments) else arguments.targets
    # Requirements from the settings would replace a named environment with a scratch environment.
    is_own_project = uses_configured_targets(arguments) or any(map(is_wheels, targets))
    return _options(
        CheckOptions,
        arguments,
        targets=targets,
        requirements=arguments.requirements or (settings.requirements if is_own_project else ()),
        probes=arguments.probes or settings.probes,
        require=getattr(arguments, "require", ()) or settings.require,
    )


def scan(arguments: Namespace) -> int:
    """Run ``wheelguard scan``."""
    from wheelguard.commands.scan.command import ScanOptions, scan

    # A scan starts no user code, keeps nearly all that it allocates, and does no linear algebra.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    reporter = Reporter(arguments)
    settings = reporter.settings
    targets = settings.targets if uses_configured_targets(arguments) else arguments.targets
    if uses_configured_targets(arguments) and settings.requirements:
        targets = [*filter(is_path, targets)] or targets  # only check installs the requirements
    require = arguments.require or settings.require
    return reporter.run_job(
        scan, _options(ScanOptions, arguments, targets=targets, require=require)
    )


def run(arguments: Namespace) -> int:
    """Run ``wheelguard run``."""
    require_linux("run", "Use check, and give your script with --probe.")
    from wheelguard.commands.run.command import RunOptions, run

    command = arguments.words[arguments.words[:1] == ["--"] :]
    if not command:
        raise WheelguardError("run needs a command, as in: wheelguard run -- python train.py")
    reporter = Reporter(arguments, sys.stderr if arguments.format == "text" else None)
    if reporter.baseline:
        reporter.baseline.read()  # a bad baseline must not lose the report of a long run
    with progress():
        result = run(_options(RunOptions, arguments, command=command))
    status = reporter.write(result.report)
    if arguments.pass_status:
        return result.command_status
    if result.is_interrupted:
        raise KeyboardInterrupt
    return status


def report(arguments: Namespace) -> int:
    """Run ``wheelguard report``."""
    from wheelguard.reporting import saved

    reporter = Reporter(arguments)
    return reporter.write(saved.load(arguments.file))


def repair(arguments: Namespace) -> int:
    """Run ``wheelguard repair``."""
    require_linux("repair", "Use fix, which writes a guard for your environment.")
    from wheelguard.commands.repair import RepairOptions, repair

    with progress():
        summary = repair(_options(RepairOptions, arguments))
    Output(None).write(printable("\n  ".join(summary)) + "\n")
    return 0


def matrix(arguments: Namespace) -> int:
    """Run ``wheelguard matrix``."""
    from wheelguard.commands.matrix import scenario, summary
    from wheelguard.commands.matrix.runner import exit_status, run_case

    output = Output(arguments.output)
    cases = scenario.collect(arguments.scenarios or ["matrix"], arguments.all)
    left_out = list(dict.fromkeys(case.scenario for case, is_chosen in cases if not is_chosen))
    results = []
    for case in (case for case, is_chosen in cases if is_chosen):
        with progress():
            results.append(run_case(case, arguments.timeout, arguments.jobs))
        if arguments.format == "text":
            output.write(summary.render_result(results[-1], verbose=arguments.verbose))
    if arguments.format == "text":
        output.write(summary.render(results, left_out))
    else:
        output.write(json_without_commands(summary.to_json(results)))
    output.close()
    return exit_status(results)


def explain(arguments: Namespace) -> int:
    """Run ``wheelguard explain``."""
    from rich.markdown import Markdown

    from wheelguard.reporting.pages import pages

    known = pages()
    if arguments.rule is None:
        lines = (f"- **{rule}**: {page.splitlines()[0]}" for rule, page in known.items())
        Output(None).write(Markdown("\n".join(lines)))
    elif arguments.rule in known:
        Output(None).write(Markdown(f"**{arguments.rule}**\n\n{known[arguments.rule]}"))
    else:
        hint = suggestion(arguments.rule, list(known))
        raise WheelguardError(f"there is no rule named {arguments.rule!r}. {hint}")
    return 0
