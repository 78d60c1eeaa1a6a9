"""The report as Markdown, for a job summary or a bug report to a publisher."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from wheelguard import __version__
from wheelguard.formats import alerts
from wheelguard.formats.markup import bullets, code, table, text
from wheelguard.formats.words import (
    changed,
    is_prominent,
    origin_lines,
    process_name,
    totals,
    what_happened,
)
from wheelguard.model import Distribution, Finding, Report, Run
from wheelguard.prose import listing

#: An issue or a comment takes this many characters, and a job summary 1 MiB. These are bytes.
_LONGEST = 65_536
_LONGEST_FINDING, _LONGEST_OUTPUT, _MOST_OUTPUTS = 16_000, 2000, 3
_CUT = "*Some of this is left out for its length. The JSON report has it all.*"


def render(report: Report) -> str:
    """Where there is too much, the least severe findings are the first to go."""
    findings = alerts.alerting(report)
    full = [each for each in findings if each.severity != "note" or is_prominent(each, report)]
    shown = set(map(id, full))
    notes = [_headline(each) for each in findings if id(each) not in shown]
    accepted = [f"{_headline(each)}. {each.accepted}" for each in report.findings if each.accepted]
    rest = [
        _section("Environment", _host(report)),
        *_listed("Skipped", [f"{each.file}: {each.reason}" for each in report.skipped]),
        *_listed("Since the baseline", [f"{c.distribution} {changed(c)}" for c in report.changes]),
        *_inventory(report.distributions),
        *_runs(report.runs),
        *_listed("Accepted", accepted),
        *_listed("Notes", [*notes, *report.notes]),
    ]
    closing = _fitted(rest, _LONGEST // 2)
    sections = (finding_section(each, _LONGEST_FINDING) for each in full)
    opening = _fitted([_verdict(report), *sections], _LONGEST - _size(closing) - 1)
    return f"{opening}\n\n{closing}\n"


def finding_section(finding: Finding, most: int) -> str:
    """One finding in full, in at most so many bytes."""
    return _fitted(_finding(finding), most)


def _fitted(blocks: Iterable[str], most: int) -> str:
    """The blocks that fit. None is cut, since half a command is another command."""
    kept, room, is_whole = [], most - _size(_CUT), True
    for block in filter(None, blocks):
        if _size(block) <= room:
            kept.append(block)
            room -= _size(block)
        else:
            is_whole = False
    return "\n\n".join(kept if is_whole else [*kept, _CUT])


def _size(block: str) -> int:
    return len(block.encode()) + len("\n\n")


def _section(title: str, *blocks: str) -> str:
    return "\n\n".join([f"### {title}", *blocks])


def _listed(title: str, items: Sequence[str]) -> list[str]:
    return [_section(title, bullets(items))] if items else []


def _verdict(report: Report) -> str:
    names = listing([f"{d.name} {d.version}" for d in report.distributions if d.target], 4)
    lines = [
        f"## wheelguard: {report.verdict}",
        text(totals(report) + f" in {names}" * bool(names)),
    ]
    if report.verdict == "incomplete" or not report.is_complete:
        lines.append(f"**{alerts.INCOMPLETE}**")
    return "\n\n".join(lines)


def _headline(finding: Finding) -> str:
    title = finding.message.partition("\n")[0]
    return f"{finding.severity} ({finding.rule}): {title}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"### {text(_headline(finding), 400)}"
    yield from map(text, finding.message.split("\n")[1:])
    yield text(f"Evidence: {finding.evidence}. Id: {finding.id}.")
    if finding.symbols:
        yield text(f"Symbols: {listing(finding.symbols, 8)}.")
    if finding.origins:
        lines = [f"{o.distribution}: {line}" for o in finding.origins for line in origin_lines(o)]
        yield f"**Who brought them in**\n\n{bullets(lines)}"
    if finding.reproduction:
        yield f"**To reproduce it**\n\n{code(finding.reproduction, 'python')}"
    elif finding.orders and finding.severity == "error":
        orders = [", ".join(order) for order in finding.orders[:4] if order]
        yield f"**Import orders that show it**\n\n{bullets(orders)}" * bool(orders)
    for fix in finding.fixes:
        advice, _, lines_of_code = fix.text.partition("\n")
        label = f"**{text(alerts.reader(fix), 200)}** ({fix.status}): {text(advice)}"
        yield f"{label}\n\n{code(lines_of_code)}" if lines_of_code else label


def _host(report: Report) -> str:
    host = report.host
    return bullets(
        [
            f"Python {host.python}, {host.libc}, {host.machine}",
            *(f"{name}={value}" for name, value in host.environment.items()),
            f"wheelguard {__version__}. {report.coverage}",
        ]
    )


def _inventory(dists: Sequence[Distribution]) -> Iterator[str]:
    def bundled(dist: Distribution) -> str:
        names = (
            f"{' '.join(filter(None, [each.name, each.version]))} ({each.linkage})"
            for each in sorted(dist.libraries, key=lambda each: not each.version)
            if each.linkage != "system"
        )
        return listing(list(dict.fromkeys(names)), 16)

    if dists:
        ordered = sorted(dists, key=lambda dist: not dist.target)
        rows = [(dist.wheel or dist.name, dist.version, bundled(dist)) for dist in ordered]
        yield _section("Distributions", table(["Distribution", "Version", "Bundles"], rows))


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    def name(run: Run) -> str:
        return f"process {process_name(run)}" if run.process else f"import {', '.join(run.order)}"

    failed_first = sorted(runs, key=lambda run: run.outcome == "ok")
    if runs:
        rows = [
            (name(run), run.outcome, what_happened(run).replace("\n", "; ")) for run in failed_first
        ]
        yield _section("Runs", table(["Run", "Outcome", "Detail"], rows))
    for run in failed_first[:_MOST_OUTPUTS]:
        ends = [each[-_LONGEST_OUTPUT:] for each in (run.output, run.stack) if each.strip()]
        if ends and run.outcome != "ok":
            yield "\n\n".join([f"**The end of {text(name(run), 200)}**", *map(code, ends)])
