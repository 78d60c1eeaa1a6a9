"""The report as Markdown, for a job summary or a bug report to a publisher."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from wheelguard import __version__
from wheelguard.model import CODE_INDENT, Distribution, Finding, Fix, Origin, Report, Run
from wheelguard.reporting.formats import alerts, bundled, markup, words
from wheelguard.text.prose import listing, versioned

#: In bytes. An issue or a comment takes this many characters, and a job summary takes 1 MiB.
_LONGEST_DOCUMENT = 65_536
_LONGEST_FINDING = 16_000
#: In characters.
_LONGEST_OUTPUT = 2000
_LONGEST_INVENTORY_CELL = 1600
_LONGEST_HEADLINE = 400
_LONGEST_LABEL = 200

_MOST_OUTPUTS = 3
_MOST_LIBRARIES = 24
_MOST_SYMBOLS = 8
_MOST_ORDERS = 4
_SHORTENED = "*Some parts are left out for length. The JSON report has everything.*"


def render(report: Report) -> str:
    """Render the report. If it is too long, the least severe findings are left out first."""
    in_full = []
    in_brief = []
    for finding in alerts.open_findings(report):
        if finding.severity != "note" or words.is_prominent(finding, report):
            in_full.append(finding)
        else:
            in_brief.append(finding)

    # The appendix is measured first, so that many findings cannot push the environment out.
    appendix = _join_within(_appendix(report, in_brief), _LONGEST_DOCUMENT // 2)
    ending = f"\n\n{appendix}\n"
    sections = [finding_section(finding) for finding in in_full]
    body = _join_within([_verdict(report), *sections], _LONGEST_DOCUMENT - _byte_length(ending))
    return body + ending


def finding_section(finding: Finding) -> str:
    """Render one finding in full, without the paragraphs that would make it too long."""
    return _join_within(_finding_paragraphs(finding), _LONGEST_FINDING)


def _join_within(paragraphs: Iterable[str], limit: int) -> str:
    return alerts.join_within(paragraphs, limit=limit, measure=_byte_length, remark=_SHORTENED)


def _byte_length(text: str) -> int:
    return len(text.encode())


def _section(title: str, body: str) -> str:
    return f"### {title}\n\n{body}"


def _captioned(caption: str, body: str) -> str:
    return f"**{caption}**\n\n{body}"


def _verdict(report: Report) -> str:
    paragraphs = [f"## wheelguard: {words.verdict(report)}", markup.text(words.summary(report))]
    if words.is_incomplete(report):
        paragraphs.append(f"**{words.INCOMPLETE}**")
    return "\n\n".join(paragraphs)


def _headline(finding: Finding) -> str:
    return f"{finding.severity} ({finding.rule}): {words.headline(finding)}"


def _finding_paragraphs(finding: Finding) -> Iterator[str]:
    yield f"### {markup.text(_headline(finding), _LONGEST_HEADLINE)}"
    for paragraph in words.explanation(finding):
        if paragraph.startswith(CODE_INDENT):
            yield markup.code(paragraph.removeprefix(CODE_INDENT))
        else:
            yield markup.text(paragraph)
    yield markup.text(f"Evidence: {finding.evidence}. Id: {finding.id}.")
    if finding.symbols:
        yield markup.text(f"Symbols: {listing(finding.symbols, _MOST_SYMBOLS)}.")
    if finding.origins:
        yield _origins(finding.origins)

    if finding.reproduction:
        yield _captioned("To reproduce the failure", markup.code(finding.reproduction, "python"))
    elif finding.severity == "error":
        orders = [", ".join(order) for order in finding.orders[:_MOST_ORDERS] if order]
        if orders:
            yield _captioned("Import orders that fail", markup.bullets(orders))

    for fix in finding.fixes:
        yield _fix(fix)


def _origins(origins: Sequence[Origin]) -> str:
    lines = []
    for origin in origins:
        for line in words.origin_lines(origin):
            lines.append(f"{origin.distribution}: {line}")
    return _captioned("Where the packages come from", markup.bullets(lines))


def _fix(fix: Fix) -> str:
    audience = markup.text(words.audience(fix), _LONGEST_LABEL)
    advice = f"**{audience}** ({fix.status}): {markup.text(fix.advice)}"
    return f"{advice}:\n\n{markup.code(fix.code)}" if fix.code else advice


def _appendix(report: Report, in_brief: Sequence[Finding]) -> Iterator[str]:
    """Yield the sections that follow the findings."""
    yield _environment(report)

    if report.skipped:
        files = [f"{skipped.file}: {skipped.reason}" for skipped in report.skipped]
        yield _section("Skipped", markup.bullets(files))
    if report.changes:
        changes = [f"{name} {change}" for name, change in words.change_lines(report.changes)]
        yield _section("Since the baseline", markup.bullets(changes))
    if report.distributions:
        yield from _inventory(report.distributions)
    if report.runs:
        yield from _runs(report.runs)

    accepted = [finding for finding in report.findings if finding.accepted]
    if accepted:
        reasons = [f"{_headline(finding)}. {finding.accepted}" for finding in accepted]
        yield _section("Accepted", markup.bullets(reasons))
    notes = list(report.notes) + [_headline(finding) for finding in in_brief]
    if notes:
        yield _section("Notes", markup.bullets(notes))


def _environment(report: Report) -> str:
    host = report.host
    lines = [host.describe()]
    lines.extend(f"{name}={value}" for name, value in host.environment.items())
    lines.append(f"wheelguard {__version__}. {report.coverage}")
    return _section("Environment", markup.bullets(lines))


def _inventory(dists: Sequence[Distribution]) -> Iterator[str]:
    targets_first = sorted(dists, key=lambda dist: not dist.target)
    releases = bundled.releases(targets_first)

    rows = [
        [release.name, release.version, ", ".join(release.platforms), _common_contents(release)]
        for release in releases
    ]
    headers = ["Distribution", "Version", "Platforms", "Bundles"]
    yield _section("Distributions", markup.table(headers, rows, _LONGEST_INVENTORY_CELL))

    differences = []
    for release in releases:
        label = versioned(release.name, release.version)
        for platforms, entries in release.differences.items():
            differences.append([label, ", ".join(platforms), _entry_listing(entries)])
    if differences:
        headers = ["Release", "Only in", "Bundles"]
        table = markup.table(headers, differences, _LONGEST_INVENTORY_CELL)
        yield _section("Where the platforms differ", table)


def _common_contents(release: bundled.ReleaseInventory) -> str:
    parts = []
    if release.common_libraries:
        parts.append(_entry_listing(release.common_libraries))
    if release.crates:
        parts.append(release.crate_summary)
    return "; ".join(parts)


def _entry_listing(entries: Sequence[bundled.InventoryEntry]) -> str:
    # The list may be cut, so what needs attention comes first.
    ordered = sorted(entries, key=lambda entry: not entry.remarks)
    return listing([entry.text for entry in ordered], _MOST_LIBRARIES)


def _runs(runs: Sequence[Run]) -> Iterator[str]:
    failed = [run for run in runs if run.outcome != "ok"]
    passed = [run for run in runs if run.outcome == "ok"]
    rows = [
        [_run_name(run), run.outcome, words.what_happened(run).replace("\n", "; ")]
        for run in failed + passed
    ]
    yield _section("Runs", markup.table(["Run", "Outcome", "Detail"], rows))

    for run in failed[:_MOST_OUTPUTS]:
        printed = [text for text in (run.output, run.stack) if text.strip()]
        if printed:
            name = markup.text(_run_name(run), _LONGEST_LABEL)
            blocks = [markup.code(text[-_LONGEST_OUTPUT:]) for text in printed]
            yield _captioned(f"The last output of {name}", "\n\n".join(blocks))


def _run_name(run: Run) -> str:
    if run.process:
        return f"process {words.process_name(run.process)}"
    return f"import {', '.join(run.order)}"
