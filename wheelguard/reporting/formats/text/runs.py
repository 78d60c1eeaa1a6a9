"""The runs of a report as text: a table of the outcomes, and what the failed runs printed."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType

from wheelguard.model import Report, Run
from wheelguard.reporting.formats import words
from wheelguard.reporting.formats.causes import CauseGroup
from wheelguard.reporting.formats.terminal import plain, verbatim
from wheelguard.reporting.formats.text.layout import INDENT, grid, indented, styled, titled
from wheelguard.text.prose import counted, listing

_MOST_RUNS = 12
#: In a report on many targets.
_MOST_EXAMPLE_RUNS = 3
#: A longer order is shortened to a list of _SHORTENED_ORDER items.
_LONGEST_ORDER = 6
_SHORTENED_ORDER = 4


def run_blocks(
    report: Report, prominent: Sequence[CauseGroup], *, verbose: bool
) -> Iterator[RenderableType]:
    """Yield the tables of processes and of import orders, and the stacks of crashes and hangs."""
    processes = [run for run in report.runs if run.process]
    if processes:
        yield indented(_table(processes, verbose=verbose))

    orders = [run for run in report.runs if not run.process]
    if not verbose and words.is_large(report) and len(orders) > _MOST_RUNS:
        orders = _example_failures(orders, prominent)
    if orders:
        repeats = [] if verbose else _repeated_failures(orders, prominent)
        table = _table(orders, verbose=verbose, left_out=repeats)
        if processes:
            yield titled("The relevant imports, without the command", [table])
        else:
            yield indented(table)

    for run in processes:
        if _has_fatal_stack(run):
            stack = textwrap.indent(run.stack.strip("\n"), " " * INDENT)
            yield Group(plain(_run_name(run), "bold"), verbatim(stack, "dim"))


def output_blocks(runs: Sequence[Run]) -> Iterator[RenderableType]:
    """Yield the output and the stack of each failed run whose stack is not shown already."""
    for run in runs:
        if run.outcome == "ok" or _has_fatal_stack(run):
            continue
        printed = [plain(text.strip("\n")) for text in (run.output, run.stack) if text.strip()]
        yield titled(f"import {', '.join(run.order)}", printed)


def _has_fatal_stack(run: Run) -> bool:
    """Tell whether a process of the user's command crashed or hung at a known place."""
    if run.process is None or not run.stack:
        return False
    return run.outcome in ("crash", "timeout")


def _example_failures(runs: Sequence[Run], prominent: Sequence[CauseGroup]) -> list[Run]:
    """Choose the shortest failed runs that show the errors."""
    others = [group for group in prominent if not group.needs_installation]
    if prominent and not others:
        return []  # each heading names the failed step and its missing library

    shortest_orders = set()
    for group in others:
        for finding in group.findings:
            if finding.severity == "error" and finding.orders:
                shortest_orders.add(min(finding.orders, key=len))

    failed = [run for run in runs if run.outcome != "ok"]
    failed.sort(key=lambda run: len(run.order))
    # With no error to show, one failed run is enough.
    if not shortest_orders:
        return failed[:1]
    examples = [run for run in failed if run.order in shortest_orders]
    if not examples:
        examples = failed
    return examples[:_MOST_EXAMPLE_RUNS]


def _repeated_failures(runs: Sequence[Run], prominent: Sequence[CauseGroup]) -> list[Run]:
    """List the runs that only fail for a missing library as an earlier run has, in any order."""
    lacking_orders: set[tuple[str, ...]] = set()
    for group in prominent:
        if group.needs_installation:
            for finding in group.findings:
                lacking_orders.update(finding.orders)

    told = set()
    repeats = []
    for run in runs:
        if run.outcome == "ok":
            continue
        failure = words.what_happened(run)
        if failure in told:
            repeats.append(run)
        elif run.order in lacking_orders:
            told.add(failure)
    return repeats


def _table(runs: Sequence[Run], *, verbose: bool, left_out: Sequence[Run] = ()) -> RenderableType:
    """List import orders or processes. If there are many, the failed runs take the space."""
    listed = [run for run in runs if run not in left_out]
    if not verbose and len(listed) > _MOST_RUNS:
        failed = [run for run in listed if run.outcome != "ok"]
        passed_processes = [run for run in runs if run.outcome == "ok" and run.process]
        listed = (failed + passed_processes)[:_MOST_RUNS]

    rows = [
        [plain(_run_name(run)), styled(run.outcome), plain(words.what_happened(run))]
        for run in listed
    ]
    unlisted = Counter(run.outcome for run in runs if run not in listed)
    if unlisted:
        outcomes = ", ".join(f"{count} {outcome}" for outcome, count in unlisted.items())
        rows.append([plain(counted(unlisted.total(), "more run")), plain(""), plain(outcomes)])
    return grid(rows)


def _run_name(run: Run) -> str:
    if run.process:
        return words.process_name(run.process)
    if len(run.order) > _LONGEST_ORDER:
        return listing(run.order, _SHORTENED_ORDER)
    return ", ".join(run.order)
