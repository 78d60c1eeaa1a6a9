"""The report as text: the verdict and what to do, each cause of errors, then the rest in brief."""

from __future__ import annotations

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from wheelguard.model import CODE_INDENT, Change, Distribution, Finding, Fix, Report
from wheelguard.reporting.formats import words
from wheelguard.reporting.formats.causes import CauseGroup, by_cause, install_fixes
from wheelguard.reporting.formats.terminal import plain, verbatim
from wheelguard.reporting.formats.text.findings import FindingRenderer, fix_list, heading
from wheelguard.reporting.formats.text.inventory import inventory_rows
from wheelguard.reporting.formats.text.layout import grid, indented, styled, titled
from wheelguard.reporting.formats.text.runs import output_blocks, run_blocks
from wheelguard.reporting.formats.text.system import system_rows
from wheelguard.text.prose import counted, listing

__all__ = ["fix_list", "footer", "heading", "render"]

#: So many causes get a line "What to do". A report on many targets explains only these in full.
_MOST_MAIN_CAUSES = 3
_MOST_BRIEF = 10
#: With more changed releases of little interest, one line stands for all of them.
_MOST_MINOR_RELEASES = 6


def render(report: Report, *, verbose: bool = False) -> RenderableType:
    """Lay out the report. ``verbose`` adds every finding in full, every run, and the inventory."""
    parts: list[RenderableType] = []
    for block in _blocks(report, verbose=verbose):
        parts += [block, Text()]
    return Group(*parts)


def _blocks(report: Report, *, verbose: bool) -> Iterator[RenderableType]:
    groups = by_cause(finding for finding in report.findings if not finding.accepted)
    prominent = [group for group in groups if words.is_prominent(group.lead, report)]

    installs = install_fixes(prominent)
    renderer = FindingRenderer(report, shown_code=[fix.code for fix in installs])

    yield _opening(report, prominent, installs)
    yield from run_blocks(report, prominent, verbose=verbose)

    if verbose:
        for finding in report.findings:
            yield renderer.finding(finding)
    else:
        yield from _causes(report, groups, prominent, renderer)
        if accepted := _accepted(report.findings):
            yield accepted

    if report.changes:
        yield _changes(report, verbose=verbose)
    if verbose:
        yield from output_blocks(report.runs)

    if rows := system_rows(report, verbose=verbose):
        yield titled("System libraries", [grid(rows)])
    rows = inventory_rows(_listed_distributions(report, verbose=verbose), verbose=verbose)
    if rows:
        yield titled("Bundled", [grid(rows)])
    yield Group(*footer(report))


def _opening(
    report: Report, prominent: Sequence[CauseGroup], installs: Sequence[Fix]
) -> RenderableType:
    headline = Text.assemble(styled(words.verdict(report)), ": ", plain(words.summary(report)))
    lines: list[RenderableType] = [headline]
    if report.source:
        lines.append(plain(report.source, "dim"))

    # One line removes all the errors of missing libraries, so it is given whole and first.
    for fix in installs:
        lines.append(_what_to_do(f"{fix.advice} ({fix.status}){':' if fix.code else ''}"))
        if fix.code:
            lines.append(verbatim(textwrap.indent(fix.code, CODE_INDENT), "cyan"))

    others = [group for group in prominent if not group.needs_installation]
    errors = [group for group in others[:_MOST_MAIN_CAUSES] if group.lead.severity == "error"]
    # Two causes may have the same fix.
    for action in dict.fromkeys(group.what_to_do for group in errors):
        if action:
            lines.append(_what_to_do(action))
    return Group(*lines)


def _what_to_do(action: str) -> Text:
    return Text.assemble(plain("What to do: ", "bold"), plain(action))


def _causes(
    report: Report,
    groups: Sequence[CauseGroup],
    prominent: Sequence[CauseGroup],
    renderer: FindingRenderer,
) -> Iterator[RenderableType]:
    """Explain the prominent causes, and list the others in brief."""
    if words.is_large(report):
        # The heading of a missing library says it all, and the opening has the line to run.
        explained = [group for group in prominent if not group.needs_installation]
        explained = explained[:_MOST_MAIN_CAUSES]
        for group in explained:
            yield renderer.shortened_cause(group)
    else:
        explained = list(prominent)
        for group in explained:
            yield from renderer.cause(group)

    others = [group for group in groups if group not in explained]
    if others:
        yield _brief_list(others)


def _brief_list(groups: Sequence[CauseGroup]) -> RenderableType:
    """List the headings of the errors and warnings, and count what is left out."""
    serious = [group for group in groups if group.lead.severity != "note"]
    most_important = sorted(serious, key=_importance)[:_MOST_BRIEF]
    listed = [group for group in serious if group in most_important]

    lines: list[RenderableType] = []
    for group in listed:
        lines.append(heading(group.lead))
        if group.others:
            lines.append(indented(plain(f"The same cause gives {group.summarize(group.others)}.")))

    subjects = []
    if listed:
        has_error = any(group.lead.severity == "error" for group in listed)
        subjects.append("these findings" if has_error else "these warnings")
    left_out = sum(len(group.findings) for group in groups if group not in listed)
    if left_out:
        noun = "more finding" if len(listed) < len(serious) else "note"
        subjects.append(counted(left_out, noun))
    lines.append(plain(f"--verbose explains {listing(subjects)}.", "dim"))
    return Group(*lines)


def _importance(group: CauseGroup) -> tuple[bool, bool]:
    """Sort errors first, and then conflicts before the many warnings about single files."""
    return group.lead.severity != "error", not group.lead.orders


def _accepted(findings: Sequence[Finding]) -> RenderableType | None:
    """List the accepted errors and warnings under their reasons, if there are any."""
    headings_by_reason = defaultdict(list)
    for finding in findings:
        if finding.accepted and finding.severity != "note":
            headings_by_reason[finding.accepted].append(heading(finding))
    if not headings_by_reason:
        return None
    lists = [titled(f"Accepted: {reason}", lines) for reason, lines in headings_by_reason.items()]
    return Group(*lists)


def _changes(report: Report, *, verbose: bool) -> RenderableType:
    changes = list(report.changes)
    minor = [] if verbose else _minor_releases(report)
    if len(minor) > _MOST_MINOR_RELEASES:
        changes = [change for change in changes if change not in minor]

    lines_by_name = defaultdict(list)
    for name, line in words.change_lines(changes, verbose=verbose):
        lines_by_name[name].append(line)
    rows = [[plain(name), plain("\n".join(lines))] for name, lines in lines_by_name.items()]
    parts: list[RenderableType] = [grid(rows)] if rows else []
    if len(minor) > _MOST_MINOR_RELEASES:
        names = listing([change.name for change in minor], _MOST_MINOR_RELEASES)
        more = "more " if rows else ""
        parts.append(plain(f"{len(minor)} {more}releases changed: {names}. -v lists them."))
    return titled("Since the baseline", parts)


def _minor_releases(report: Report) -> list[Change]:
    """Return the changed releases that have no part in a finding, and no native code in use."""
    important = {dist.name for dist in report.distributions if dist.libraries}
    for finding in report.findings:
        important.update(finding.distributions)
    releases = [change for change in report.changes if change.kind == "release"]
    return [change for change in releases if change.name not in important]


def _listed_distributions(report: Report, *, verbose: bool) -> Sequence[Distribution]:
    """Return the distributions whose bundled libraries are listed."""
    if verbose:
        return report.distributions
    # By default only a scan lists libraries, and only for the packages that the user has named.
    if report.runs:
        return []
    return [dist for dist in report.distributions if dist.named]


def footer(report: Report) -> Iterator[Text]:
    """Yield what was skipped, the notes, and what the result covers."""
    for skipped in report.skipped:
        yield Text.assemble(plain("skipped", "yellow"), plain(f" {skipped.file}: {skipped.reason}"))
    for note in report.notes:
        # The opening lines have the source.
        if note != report.source:
            yield plain(note)
    where = f"{report.host.describe()}."
    yield plain(f"{report.coverage} {where}".strip(), "dim")
