"""The report as Markdown, for a job summary or a bug report to a publisher."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelguard import __version__
from wheelguard.model import Distribution, Finding, Report, Run
from wheelguard.reporting.formats import alerts, bundled, words
from wheelguard.reporting.formats.markup import bullets, code, table, text
from wheelguard.text.prose import listing, versioned

#: In bytes. An issue or a comment takes this many characters, and a job summary takes 1 MiB.
_LONGEST = 65_536
_LONGEST_FINDING, _LONGEST_OUTPUT, _MOST_OUTPUTS = 16_000, 2000, 3
_MOST_LIBRARIES, _LONGEST_CELL = 24, 1600
_CUT = "*Some parts are left out for length. The JSON report has everything.*"


def render(report: Report) -> str:
    """Render the report. If it is too long, the least severe findings are left out first."""
    findings = alerts.alerting(report)
    full = [
        each for each in findings if each.severity != "note" or words.is_prominent(each, report)
    ]
    shown = set(map(id, full))
    notes = [_headline(each) for each in findings if id(each) not in shown]
    accepted = [f"{_headline(each)}. {each.accepted}" for each in report.findings if each.accepted]
    changes = [f"{name} {line}" for name, line in words.change_lines(report.changes)]
    rest = [
        _section("Environment", _host(report)),
        *_listed("Skipped", [f"{each.file}: {each.reason}" for each in report.skipped]),
        *_listed("Since the baseline", changes),
        *_inventory(report.distributions),
        *_runs(report.runs),
        *_listed("Accepted", accepted),
        *_listed("Notes", [*report.notes, *notes]),
    ]
    closing = f"\n\n{alerts.fitted(rest, _LONGEST // 2, _CUT, _size)}\n"
    sections = (finding_section(each, _LONGEST_FINDING) for each in full)
    opening = alerts.fitted([_verdict(report), *sections], _LONGEST - _size(closing), _CUT, _size)
    return opening + closing


def finding_section(finding: Finding, most: int) -> str:
    """Render one finding in full, in at most ``most`` bytes."""
    return alerts.fitted(_finding(finding), most, _CUT, _size)


def _size(text: str) -> int:
    return len(text.encode())


def _section(title: str, *blocks: str) -> str:
    return "\n\n".join([f"### {title}", *blocks])


def _listed(title: str, items: Sequence[str]) -> list[str]:
    return [_section(title, bullets(items))] if items else []


def _verdict(report: Report) -> str:
    lines = [f"## wheelguard: {words.verdict(report)}", text(words.summary(report))]
    if words.is_incomplete(report):
        lines.append(f"**{words.INCOMPLETE}**")
    return "\n\n".join(lines)


def _headline(finding: Finding) -> str:
    return f"{finding.severity} ({finding.rule}): {words.headline(finding)}"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"### {text(_headline(finding), 400)}"
    yield from map(text, finding.message.split("\n")[1:])
    yield text(f"Evidence: {finding.evidence}. Id: {finding.id}.")
    if finding.symbols:
        yield text(f"Symbols: {listing(finding.symbols, 8)}.")
    if finding.origins:
        lines = [f"{o.distribution}: {n}" for o in finding.origins for n in words.origin_lines(o)]
        yield f"**Where the packages come from**\n\n{bullets(lines)}"
    if finding.reproduction:
        yield f"**To reproduce the failure**\n\n{code(finding.reproduction, 'python')}"
    elif finding.orders and finding.severity == "error":
        orders = [", ".join(order) for order in finding.orders[:4] if order]
        yield f"**Import orders that fail**\n\n{bullets(orders)}" * bool(orders)
    for fix in finding.fixes:
        label = f"**{text(words.audience(fix), 200)}** ({fix.status}): {text(fix.advice)}"
        yield f"{label}:\n\n{code(fix.code)}" if fix.code else label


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
    def listed(entries: Sequence[bundled.Entry]) -> str:
        # The list may be cut, so what needs attention comes first.
        ordered = sorted(entries, key=lambda each: not each.remarks)
        return listing([each.text for each in ordered], _MOST_LIBRARIES)

    def contents(release: bundled.Release) -> str:
        crates = release.crate_count * bool(release.crates)
        return "; ".join(filter(None, [listed(release.common), crates]))

    releases = bundled.releases(sorted(dists, key=lambda dist: not dist.target))
    if releases:
        heads = ["Distribution", "Version", "Platforms", "Bundles"]
        rows = [(r.name, r.version, ", ".join(r.platforms), contents(r)) for r in releases]
        yield _section("Distributions", table(heads, rows, _LONGEST_CELL))
    differences = [
        (versioned(release.name, release.version), ", ".join(platforms), listed(entries))
        for release in releases
        for platforms, entries in release.differences
    ]
    if differences:
        heads = ["Release", "Only in", "Bundles"]
        yield _section("Where the platforms differ", table(heads, differences, _LONGEST_CELL))


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    def name(run: Run) -> str:
        if run.process:
            return f"process {words.process_name(run)}"
        return f"import {', '.join(run.order)}"

    failed_first = sorted(runs, key=lambda run: run.outcome == "ok")
    if runs:
        rows = [
            (name(run), run.outcome, words.what_happened(run).replace("\n", "; "))
            for run in failed_first
        ]
        yield _section("Runs", table(["Run", "Outcome", "Detail"], rows))
    for run in failed_first[:_MOST_OUTPUTS]:
        ends = [each[-_LONGEST_OUTPUT:] for each in (run.output, run.stack) if each.strip()]
        if ends and run.outcome != "ok":
            yield "\n\n".join([f"**The last output of {text(name(run), 200)}**", *map(code, ends)])
