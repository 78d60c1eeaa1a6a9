"""One function for each command: call the pipeline, write the result, return the exit status.

Each imports its own stages, so that no command waits for another's.
"""

from __future__ import annotations

import difflib
import gc
import os
import sys
from argparse import Namespace

from wheelguard.cli.output import Output, progress
from wheelguard.errors import WheelguardError
from wheelguard.formats import text
from wheelguard.model import SEVERITIES, Report


def check(arguments: Namespace) -> int:
    """``wheelguard check``."""
    from wheelguard.pipeline import check as pipeline

    output = Output(arguments.output)
    options = pipeline.Options(
        targets=arguments.targets,
        python=arguments.python,
        requirements=arguments.requirements,
        requirement_files=arguments.requirement_files,
        probes=arguments.probes,
        samples=arguments.samples,
        require=arguments.require,
        orders=arguments.orders,
        timeout=arguments.timeout,
        jobs=arguments.jobs,
        diagnose=not arguments.no_diagnose,
        budget=arguments.budget,
        try_pins=arguments.try_pins,
    )
    with progress() as update:
        report = pipeline.check(options, update)
    return _deliver(report, output, arguments)


def scan(arguments: Namespace) -> int:
    """``wheelguard scan``."""
    from wheelguard.pipeline import scan as pipeline

    # A scan starts no user code, keeps nearly all that it allocates, and does no linear algebra.
    gc.set_threshold(200_000)
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    output = Output(arguments.output)
    options = pipeline.Options(
        arguments.targets,
        arguments.python,
        arguments.require,
        cache=not arguments.no_cache,
        requirement_files=arguments.requirement_files,
    )
    with progress() as update:
        report = pipeline.scan(options, update)
    return _deliver(report, output, arguments)


def run(arguments: Namespace) -> int:
    """``wheelguard run``."""
    from wheelguard.pipeline import run as pipeline

    command = arguments.words[arguments.words[:1] == ["--"] :]
    if not command:
        raise WheelguardError("run needs a command, as in: wheelguard run -- python train.py")
    output = Output(arguments.output, sys.stderr if arguments.format == "text" else None)
    options = pipeline.Options(command, arguments.timeout, arguments.rerun, arguments.budget)
    report, is_interrupted = pipeline.run(options, progress)
    status = _deliver(report, output, arguments)
    if is_interrupted:
        raise KeyboardInterrupt
    return status


def repair(arguments: Namespace) -> int:
    """``wheelguard repair``."""
    from wheelguard.formats.terminal import printable
    from wheelguard.pipeline import repair as pipeline

    options = pipeline.Options(
        arguments.wheel, arguments.wheel_dir, arguments.requirements, arguments.python
    )
    with progress() as update:
        repaired = pipeline.repair(options, update)
    Output(None).write(printable("\n  ".join([f"Wrote {repaired.path}", *repaired.summary])) + "\n")
    return 0


def matrix(arguments: Namespace) -> int:
    """``wheelguard matrix``."""
    from wheelguard.matrix import scenario, summary
    from wheelguard.matrix.run import exit_status, run_case

    output = Output(arguments.output)
    chosen, left_out = scenario.collect(arguments.scenarios or ["matrix"], arguments.all)
    results = []
    for case in chosen:
        with progress() as update:
            results.append(run_case(case, arguments.timeout, arguments.jobs, update))
        if arguments.format == "text":
            output.write(summary.render_result(results[-1], verbose=arguments.verbose))
    if arguments.format == "text":
        output.write(summary.render(results, left_out))
    else:
        output.write(summary.to_json(results))
    output.close()
    return exit_status(results)


def explain(arguments: Namespace) -> int:
    """``wheelguard explain``."""
    from rich.markdown import Markdown

    from wheelguard.pages import pages

    known = pages()
    if arguments.rule is None:
        lines = (f"- **{rule}**: {page.splitlines()[0]}" for rule, page in known.items())
        Output(None).write(Markdown("\n".join(lines)))
    elif arguments.rule in known:
        Output(None).write(Markdown(f"**{arguments.rule}**\n\n{known[arguments.rule]}"))
    else:
        close = difflib.get_close_matches(arguments.rule, known, n=1)
        hint = f"Did you mean {close[0]!r}?" if close else "wheelguard explain lists them."
        raise WheelguardError(f"there is no rule named {arguments.rule!r}. {hint}")
    return 0


def _deliver(report: Report, output: Output, arguments: Namespace) -> int:
    as_json = arguments.format == "json"
    output.write(report.to_json() if as_json else text.render(report, verbose=arguments.verbose))
    output.close()
    if report.verdict == "incomplete":
        return 2
    failing = (
        ()
        if arguments.fail_on == "never"
        else SEVERITIES[: SEVERITIES.index(arguments.fail_on) + 1]
    )
    return int(any(finding.severity in failing for finding in report.findings))
