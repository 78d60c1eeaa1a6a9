"""The report as text: the verdict and what to do, each cause of errors, then the rest in brief."""

from __future__ import annotations

import dataclasses
import functools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from wheelguard.model import Change, Distribution, Finding, Report, Run
from wheelguard.reporting.formats import bundled, words
from wheelguard.reporting.formats.causes import CauseGroup, by_cause
from wheelguard.reporting.formats.terminal import WIDTH, plain, verbatim
from wheelguard.text.prose import counted, listing, versioned

_STYLES = {
    "error": "bold red",
    "warning": "yellow",
    "note": "cyan",
    "clean": "bold green",
    "no errors": "bold",
    "no new errors": "bold",
    "conflicts": "bold red",
    "incomplete": "bold yellow",
    "ok": "green",
    "verified": "green",
    "untested": "dim",
    "unavailable": "dim",
}
_MOST_RUNS = 12
_MOST_BRIEF = 10
#: In a report on many targets.
_MOST_IN_FULL = 3


def render(report: Report, *, verbose: bool = False) -> RenderableType:
    """Lay out the report. ``verbose`` adds every finding in full, every run, and the inventory."""
    groups = by_cause(each for each in report.findings if not each.accepted)
    prominent = [each for each in groups if words.is_prominent(each.lead, report)]
    is_short = words.is_large(report) and not verbose
    blocks: list[RenderableType] = [Group(*_opening(report, prominent))]
    processes = [run for run in report.runs if run.process]
    if processes:
        blocks.append(_indented(_runs(processes, verbose)))
    orders = [run for run in report.runs if not run.process]
    if is_short and len(orders) > _MOST_RUNS:
        orders = _telling_runs(orders, prominent)
    if orders:
        title = [plain("The relevant imports, without the command", "bold")] * bool(processes)
        blocks.append(Group(*title, _indented(_runs(orders, verbose))))
    if stuck := [run for run in processes if run.outcome in ("crash", "timeout") and run.stack]:
        blocks += map(_stack, stuck)
    shown: set[str] = set()
    if verbose:
        blocks += [_finding(finding, report.runs, shown) for finding in report.findings]
    else:
        full = prominent[: _MOST_IN_FULL if is_short else None]
        blocks += (part for each in full for part in _cause(each, report, shown, is_short))
        if brief := [each for each in groups if not any(each is other for other in full)]:
            blocks.append(_brief(brief))
    accepted = [each for each in report.findings if each.accepted and each.severity != "note"]
    if accepted and not verbose:
        blocks.append(_accepted(accepted))
    if report.changes:
        blocks.append(_changes(report.changes, verbose))
    if verbose:
        blocks += [_details(run) for run in report.runs if run.outcome != "ok" and run not in stuck]
    listed = [each for each in report.distributions if verbose or (each.named and not report.runs)]
    if inventory := list(_inventory(listed, verbose)):
        blocks.append(_titled("Bundled", inventory))
    blocks.append(Group(*footer(report)))
    return Group(*(part for block in blocks for part in (block, Text())))


def _opening(report: Report, prominent: Sequence[CauseGroup]) -> Iterator[Text]:
    yield Text.assemble(_styled(words.verdict(report)), ": ", plain(words.summary(report)))
    if report.source:
        yield plain(report.source, "dim")
    errors = (each for each in prominent[:_MOST_IN_FULL] if each.lead.severity == "error")
    for advice in dict.fromkeys(filter(None, (each.what_to_do for each in errors))):
        yield Text.assemble(plain("What to do: ", "bold"), plain(advice))


def _telling_runs(runs: Sequence[Run], prominent: Sequence[CauseGroup]) -> list[Run]:
    """Choose the shortest failed runs of the errors. With no error, one run is enough."""
    errors = (f for each in prominent for f in each.findings if f.severity == "error" and f.orders)
    firsts = {min(each.orders, key=len) for each in errors}
    failed = [run for run in runs if run.outcome != "ok"]
    failed.sort(key=lambda run: len(run.order))
    most = _MOST_IN_FULL if firsts else 1
    return ([run for run in failed if run.order in firsts] or failed)[:most]


def _cause(
    group: CauseGroup, report: Report, shown: set[str], is_short: bool
) -> Iterator[RenderableType]:
    """Tell a cause with its victims. A short report has only the first error and the best fix."""
    more = [each for each in group.others if words.is_prominent(each, report)]
    lead, listed = group.lead, more[:_MOST_IN_FULL] if is_short else []
    rest = [each for each in group.others if each not in (listed if is_short else more)]
    lines = [*map(heading, listed), *([plain(group.summarize(rest))] if rest else [])]
    also = Group(plain("The same cause also gives", "bold"), *map(_indented, lines))
    if is_short:
        theirs = [fix for fix in lead.fixes if fix.audience != "user" and fix != group.best_fix]
        # A program's author needs a choice: one fix may not suit the program.
        is_command = any(run.process for run in report.runs)
        others = (
            f for f in lead.fixes if is_command and f.audience == "user" and f.status == "verified"
        )
        best = tuple(dict.fromkeys(filter(None, [group.best_fix, *others, *theirs[:1]])))
        lead = dataclasses.replace(lead, fixes=best or lead.fixes[:1])
    yield _finding(lead, report.runs, shown, also if lines else None)
    yield from (_finding(each, report.runs, shown) for each in more if not is_short)


def _styled(word: str) -> Text:
    return plain(word, _STYLES.get(word, "red"))


def _indented(content: RenderableType) -> RenderableType:
    return Padding(content, (0, 0, 0, 2), expand=False)


def _grid(*rows: Sequence[str | Text]) -> Table:
    """Lay out rows of equal length. A string is shown as it is, and never read as markup."""
    table = Table.grid(*(Column(overflow="fold") for _ in rows[0]), padding=(0, 2))
    for row in rows:
        table.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    return table


def _titled(title: str, rows: Iterable[Sequence[str | Text]]) -> RenderableType:
    return Group(plain(title, "bold"), _indented(_grid(*rows)))


def _runs(runs: Sequence[Run], verbose: bool) -> RenderableType:
    """List import orders or processes. If there are many, the failed runs take the space."""
    listed = list(runs)
    if not verbose and len(runs) > _MOST_RUNS:
        notable = [run for run in runs if run.process or run.outcome != "ok"]
        listed = sorted(notable, key=lambda run: run.outcome == "ok")[:_MOST_RUNS]
    rows: list[Sequence[str | Text]] = [
        (_name(run), _styled(run.outcome), words.what_happened(run)) for run in listed
    ]
    if rest := Counter(run.outcome for run in runs if run not in listed):
        outcomes = ", ".join(f"{number} {outcome}" for outcome, number in rest.items())
        rows.append((counted(rest.total(), "more run"), "", outcomes))
    return _grid(*rows)


def _name(run: Run) -> str:
    if run.process:
        return words.process_name(run)
    return ", ".join(run.order) if len(run.order) <= 6 else listing(run.order, 4)


def _stack(run: Run) -> RenderableType:
    lines = textwrap.indent(run.stack.strip("\n"), "  ")
    return Group(plain(words.process_name(run), "bold"), verbatim(lines, "dim"))


def heading(finding: Finding) -> Text:
    """Return a finding's severity, rule and headline."""
    label = plain(f"{finding.severity}[{finding.rule}]", _STYLES[finding.severity])
    return Text.assemble(label, ": ", plain(words.headline(finding)))


def _finding(
    finding: Finding, runs: Sequence[Run], shown: set[str], also: RenderableType | None = None
) -> RenderableType:
    title = Text.assemble(heading(finding), plain(f" ({finding.evidence})", "dim"))
    parts: list[RenderableType] = [plain(text) for text in finding.message.split("\n")[1:]]
    if finding.accepted:
        parts.append(plain(f"Accepted: {finding.accepted}"))
    if tail := _output_tail(finding, runs):
        parts.append(plain(tail, "dim"))
    if finding.origins:
        rows = ((o.distribution, "\n".join(words.origin_lines(o))) for o in finding.origins)
        parts.append(_titled("Where the packages come from", rows))
    blocks = list(map(_indented, [*parts, *([also] if also else [])]))
    if finding.reproduction and finding.reproduction not in shown:
        shown.add(finding.reproduction)
        code = verbatim(textwrap.indent(finding.reproduction.rstrip(), " " * 4), "cyan")
        blocks.append(Group(_indented(plain("To reproduce the failure", "bold")), code))
    blocks += [fix_list(finding, shown)] if finding.fixes else []
    return Group(title, *(piece for block in blocks for piece in (Text(), block)))


def _output_tail(finding: Finding, runs: Sequence[Run]) -> str:
    """Return a run's last output, if the cause is unknown or the script never passed."""
    run = next((run for run in runs if run.order in finding.orders[:1] and run.step), None)
    if run is None or finding.severity != "error" or run.process:  # the user has seen its output
        return ""
    alike = [probe for each in runs for probe in each.probes if probe.name == run.step]
    never_passed = bool(alike) and all(probe.outcome != "ok" for probe in alike)
    if finding.rule != "unexplained-failure" and not never_passed:
        return ""
    return "\n".join([*run.output.strip().splitlines()[-4:], *run.stack.strip().splitlines()[-8:]])


def fix_list(finding: Finding, shown: set[str]) -> RenderableType:
    """List the fixes. Their code is for pasting, so it is never wrapped."""
    lines: list[RenderableType] = []
    for audience, fixes in words.fixes_by_audience(finding).items():
        lines.append(_indented(plain(audience, "bold")))
        for fix in fixes:
            ending = "" if not fix.code else ", as above" if fix.code in shown else ":"
            row = _grid((_styled(fix.status), fix.advice + ending))
            row.columns[0].width = len("untested")
            lines.append(_indented(_indented(row)))
            if fix.code and fix.code not in shown:
                lines.append(verbatim(textwrap.indent(fix.code, " " * 16), "cyan"))
                shown.add(fix.code)
    return Group(*lines)


def _brief(groups: Sequence[CauseGroup]) -> RenderableType:
    serious = [each for each in groups if each.lead.severity != "note"]
    # Where some are left out, the many warnings about single files must not hide a conflict.
    kept = sorted(serious, key=lambda each: (each.lead.severity != "error", not each.lead.orders))
    listed = [each for each in serious if any(each is other for other in kept[:_MOST_BRIEF])]
    lines: list[RenderableType] = []
    for group in listed:
        lines.append(heading(group.lead))
        if group.others:
            lines.append(_indented(plain(f"The same cause gives {group.summarize(group.others)}.")))
    unseen = sum(len(each.findings) for each in groups) - sum(len(e.findings) for e in listed)
    noun = "more finding" if len(serious) > _MOST_BRIEF else "note"
    these = "findings" if any(each.lead.severity == "error" for each in listed) else "warnings"
    subjects = [f"these {these}"] * bool(lines) + [counted(unseen, noun)] * bool(unseen)
    return Group(*lines, plain(f"--verbose explains {listing(subjects)}.", "dim"))


def _accepted(findings: Sequence[Finding]) -> RenderableType:
    lines: list[RenderableType] = []
    for reason in dict.fromkeys(finding.accepted for finding in findings):
        lines.append(plain(f"Accepted: {reason}", "bold"))
        lines += (_indented(heading(each)) for each in findings if each.accepted == reason)
    return Group(*lines)


def _changes(changes: Sequence[Change], verbose: bool) -> RenderableType:
    lines = defaultdict(list)
    for name, line in words.change_lines(changes, verbose=verbose):
        lines[name].append(line)
    return _titled("Since the baseline", ((name, "\n".join(own)) for name, own in lines.items()))


def _details(run: Run) -> RenderableType:
    parts = [plain(text.strip("\n")) for text in (run.output, run.stack) if text.strip()]
    return Group(plain(f"import {', '.join(run.order)}", "bold"), *map(_indented, parts))


def _inventory(dists: Sequence[Distribution], verbose: bool) -> Iterator[tuple[str, Text]]:
    releases = bundled.releases(dists)
    longest = max((len(versioned(each.name, each.version)) for each in releases), default=0)
    wrapped = functools.partial(_wrapped, max(WIDTH - 4 - longest, WIDTH // 2))
    for release in releases:
        lines = wrapped(each.text for each in release.common)
        if release.decodes:
            lines.append(plain(f"decodes {', '.join(release.decodes)}", "dim"))
        for platforms, entries in release.differences:
            lines += wrapped(platforms, "only in ", "bold")
            lines += wrapped((each.text for each in entries), "  ")
        if release.crates and not verbose:
            lines.append(plain(f"{release.crate_count}, which --verbose lists", "dim"))
        elif release.crates:
            lines += wrapped((each.label for each in release.crates), "Rust crates: ")
        if verbose:
            lines += (plain(line, "dim") for line in release.file_sizes())
        if len(release.wheels) > 1:
            lines[:0] = wrapped(release.platforms, f"{len(release.wheels)} wheels: ", "bold")
        elif lines and release.wheels[0].wheel:
            lines[:0] = wrapped(release.platforms, "", "dim")
        if lines:
            yield versioned(release.name, release.version), Text("\n").join(lines)


def _wrapped(width: int, entries: Iterable[str], start: str = "", style: str = "") -> list[Text]:
    """Join entries with commas, and start new lines only between entries."""
    lines: list[str] = []
    for entry in entries:
        if not lines or len(lines[-1]) + len(entry) >= width:
            lines.append("  " * bool(start) if lines else start)
        lines[-1] += f"{entry}, "
    return [plain("\n".join(map(str.rstrip, lines)).rstrip(","), style)] if lines else []


def footer(report: Report) -> Iterator[Text]:
    """Yield what was skipped, the notes, and what the result covers."""
    for skipped in report.skipped:
        yield Text.assemble(plain("skipped", "yellow"), plain(f" {skipped.file}: {skipped.reason}"))
    yield from (plain(note) for note in report.notes if note != report.source)
    host = report.host
    where = f"Python {host.python}, {host.libc}, {host.machine}."
    yield plain(f"{report.coverage} {where}".strip(), "dim")
