"""The report as text: the verdict first, then each error in full, and the harmless in brief."""

from __future__ import annotations

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wheelguard.formats.terminal import plain, verbatim
from wheelguard.formats.words import (
    changed,
    is_prominent,
    origin_lines,
    process_name,
    totals,
    what_happened,
)
from wheelguard.model import Change, Distribution, Finding, Fix, Origin, Report, Run
from wheelguard.prose import counted, listing

_STYLES = {
    "error": "bold red",
    "warning": "yellow",
    "note": "cyan",
    "clean": "bold green",
    "conflicts": "bold red",
    "incomplete": "bold yellow",
    "ok": "green",
    "verified": "green",
    "untested": "dim",
    "unavailable": "dim",
}
_MOST_RUNS = 12
_MOST_BRIEF = 10


def render(report: Report, *, verbose: bool = False) -> RenderableType:
    """With ``verbose``, every finding is in full, and failed runs show their output."""
    blocks: list[RenderableType] = [_verdict(report)]
    processes = [run for run in report.runs if run.process]
    if processes:
        blocks.append(_indented(_processes(processes, verbose)))
    if orders := [run for run in report.runs if not run.process]:
        title = [plain("The imports that matter, by themselves", "bold")] * bool(processes)
        blocks.append(Group(*title, _indented(_runs(orders, verbose))))
    if stuck := [run for run in processes if run.outcome in ("crash", "timeout") and run.stack]:
        blocks += map(_stack, stuck)
    full = [finding for finding in report.findings if verbose or is_prominent(finding, report)]
    shown: set[str] = set()
    blocks += [_finding(finding, report.runs, shown) for finding in full]
    shown_ids = {each.id for each in full}
    if brief := [each for each in report.findings if not (each.id in shown_ids or each.accepted)]:
        blocks.append(_brief(brief))
    accepted = [each for each in report.findings if each.accepted and each.severity != "note"]
    if accepted and not verbose:
        blocks.append(_accepted(accepted))
    if report.changes:
        blocks.append(_changes(report.changes))
    if verbose:
        blocks += [_details(run) for run in report.runs if run.outcome != "ok" and run not in stuck]
    if bundling := [dist for dist in report.distributions if _bundled(dist) or _decodes(dist)]:
        blocks.append(_inventory(bundling))
    blocks.append(Group(*_footer(report)))
    return Group(*(part for block in blocks for part in (block, Text())))


def _styled(word: str) -> Text:
    return plain(word, _STYLES.get(word, "red"))


def _indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, 2), expand=False)


def _grid(columns: int) -> Table:
    table = Table.grid(padding=(0, 2))
    for _ in range(columns):
        table.add_column(overflow="fold")
    return table


def _verdict(report: Report) -> Text:
    names = listing(
        [f"{dist.name} {dist.version}" for dist in report.distributions if dist.target], 4
    )
    summary = totals(report) + (f" in {names}" if names else "")
    rules = {each.rule for each in report.findings if each.severity == "error"}
    is_mere_failure = report.verdict == "conflicts" and rules == {"unexplained-failure"}
    return Text.assemble(
        _styled("failed" if is_mere_failure else report.verdict), ": ", plain(summary)
    )


def _runs(runs: Sequence[Run], verbose: bool) -> RenderableType:
    listed = runs if verbose or len(runs) <= _MOST_RUNS else [r for r in runs if r.outcome != "ok"]
    listed = listed if verbose else listed[:_MOST_RUNS]
    table = _grid(3)
    for run in listed:
        order = ", ".join(run.order) if len(run.order) <= 6 else listing(run.order, 4)
        table.add_row(plain(order), _styled(run.outcome), plain(what_happened(run)))
    if rest := Counter(run.outcome for run in runs if run not in listed):
        outcomes = ", ".join(f"{number} {outcome}" for outcome, number in rest.items())
        table.add_row(plain(counted(rest.total(), "more run")), plain(""), plain(outcomes))
    return table


def _processes(runs: Sequence[Run], verbose: bool) -> RenderableType:
    table = _grid(3)
    failed_first = sorted(runs, key=lambda run: run.outcome == "ok")
    listed = runs if verbose or len(runs) <= _MOST_RUNS else failed_first[:_MOST_RUNS]
    for run in listed:
        table.add_row(plain(process_name(run)), _styled(run.outcome), plain(what_happened(run)))
    if len(listed) < len(runs):
        table.add_row(plain(f"{len(runs) - len(listed)} more"), plain(""), plain(""))
    return table


def _stack(run: Run) -> RenderableType:
    lines = textwrap.indent(run.stack.strip("\n"), "  ")
    return Group(plain(process_name(run), "bold"), verbatim(lines, "dim"))


def _heading(finding: Finding) -> Text:
    label = plain(f"{finding.severity}[{finding.rule}]", _STYLES[finding.severity])
    return Text.assemble(label, ": ", plain(finding.message.partition("\n")[0]))


def _finding(finding: Finding, runs: Sequence[Run], shown: set[str]) -> RenderableType:
    heading = Text.assemble(_heading(finding), plain(f" ({finding.evidence})", "dim"))
    parts: list[RenderableType] = [plain(text) for text in finding.message.split("\n")[1:]]
    if finding.accepted:
        parts.append(plain(f"Accepted: {finding.accepted}"))
    if trail := _trail(finding, runs):
        parts.append(plain(trail, "dim"))
    if finding.origins:
        parts.append(_origins(finding.origins))
    blocks = list(map(_indented, parts))
    if finding.reproduction and finding.reproduction not in shown:
        shown.add(finding.reproduction)
        code = verbatim(textwrap.indent(finding.reproduction.rstrip(), " " * 4), "cyan")
        blocks.append(Group(_indented(plain("To reproduce it", "bold")), code))
    blocks += [_fixes(finding.fixes, shown)] if finding.fixes else []
    return Group(heading, *(piece for block in blocks for piece in (Text(), block)))


def _origins(origins: Sequence[Origin]) -> RenderableType:
    table = _grid(2)
    for origin in origins:
        table.add_row(plain(origin.distribution), plain("\n".join(origin_lines(origin))))
    return Group(plain("Who brought them in", "bold"), _indented(table))


def _trail(finding: Finding, runs: Sequence[Run]) -> str:
    """Where it failed, for a failure with no known cause or a script that never passed."""
    run = next((run for run in runs if run.order in finding.orders[:1] and run.step), None)
    if run is None or finding.severity != "error" or run.process:  # the user has seen its output
        return ""
    alike = [probe for each in runs for probe in each.probes if probe.name == run.step]
    never_passed = bool(alike) and all(probe.outcome != "ok" for probe in alike)
    if finding.rule != "unexplained-failure" and not never_passed:
        return ""
    return "\n".join([*run.output.strip().splitlines()[-4:], *run.stack.strip().splitlines()[-8:]])


def _fixes(fixes: Sequence[Fix], shown: set[str]) -> RenderableType:
    """A fix's lines after the first are code to paste, so they are never wrapped."""
    by_reader = defaultdict(list)
    for fix in fixes:
        reader = f"If you ship {fix.distribution}" if fix.distribution else "If you use them"
        by_reader[reader].append(fix)
    lines: list[RenderableType] = []
    for reader, its_fixes in by_reader.items():
        lines.append(_indented(plain(reader, "bold")))
        for fix in its_fixes:
            advice, _, code = fix.text.partition("\n")
            row = _grid(2)
            row.columns[0].width = len("untested")
            repeated = bool(code) and code in shown
            row.add_row(
                _styled(fix.status),
                plain(f"{advice.rstrip(':')}, as above" if repeated else advice),
            )
            lines.append(_indented(_indented(row)))
            if code and not repeated:
                lines.append(verbatim(textwrap.indent(code, " " * 16), "cyan"))
            shown.add(code)
    return Group(*lines)


def _brief(findings: Sequence[Finding]) -> RenderableType:
    warnings = [finding for finding in findings if finding.severity == "warning"]
    lines = [_heading(finding) for finding in warnings[:_MOST_BRIEF]]
    unseen = len(findings) - len(lines)
    noun = "more finding" if len(warnings) > _MOST_BRIEF else "note"
    subjects = ["these"] * bool(lines) + [counted(unseen, noun)] * bool(unseen)
    return Group(*lines, plain(f"--verbose explains {listing(subjects)}.", "dim"))


def _accepted(findings: Sequence[Finding]) -> RenderableType:
    lines: list[RenderableType] = []
    for reason in dict.fromkeys(finding.accepted for finding in findings):
        lines.append(plain(f"Accepted: {reason}", "bold"))
        lines += (_indented(_heading(each)) for each in findings if each.accepted == reason)
    return Group(*lines)


def _changes(changes: Sequence[Change]) -> RenderableType:
    table = _grid(2)
    for name in dict.fromkeys(change.distribution for change in changes):
        own = (changed(change) for change in changes if change.distribution == name)
        table.add_row(plain(name), plain("\n".join(own)))
    return Group(plain("Since the baseline", "bold"), _indented(table))


def _details(run: Run) -> RenderableType:
    parts = [plain(text.strip("\n")) for text in (run.output, run.stack) if text.strip()]
    return Group(plain(f"import {', '.join(run.order)}", "bold"), *map(_indented, parts))


def _bundled(dist: Distribution) -> list[str]:
    versioned = {library.name for library in dist.libraries if library.version}
    names = (
        f"{' '.join(filter(None, [library.name, library.version]))} "
        f"({library.linkage}{'' if library.exported else ', hidden'})"
        for library in dist.libraries
        if library.linkage != "system" and (library.version or library.name not in versioned)
    )
    return list(dict.fromkeys(names))


def _decodes(dist: Distribution) -> list[str]:
    return [name for name, presence in dist.capabilities.items() if presence == "present"]


def _inventory(dists: Sequence[Distribution]) -> RenderableType:
    table = _grid(2)
    for dist in dists:
        entries = _entries(_bundled(dist))
        if decodes := _decodes(dist):
            entries.append_text(
                plain("\n" * bool(entries) + f"decodes {', '.join(decodes)}", "dim")
            )
        table.add_row(plain(f"{dist.name} {dist.version}"), entries)
    return Group(plain("Bundled", "bold"), _indented(table))


def _entries(entries: Sequence[str], width: int = 64) -> Text:
    lines = [""]
    for entry in entries:
        if lines[-1] and len(lines[-1]) + len(entry) > width:
            lines.append("")
        lines[-1] += f"{entry}, "
    return plain("\n".join(line.rstrip() for line in lines).rstrip(","))


def _footer(report: Report) -> Iterator[Text]:
    for skipped in report.skipped:
        yield Text.assemble(plain("skipped", "yellow"), plain(f" {skipped.file}: {skipped.reason}"))
    yield from map(plain, report.notes)
    host = report.host
    where = f"Python {host.python}, {host.libc}, {host.machine}."
    yield plain(f"{report.coverage} {where}".strip(), "dim")
