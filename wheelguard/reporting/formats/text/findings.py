"""Findings in full as text: what broke, why, and the fixes."""

from __future__ import annotations

import dataclasses
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Group, RenderableType
from rich.text import Text

from wheelguard.model import CODE_INDENT, Finding, Fix, Origin, Report, Run
from wheelguard.reporting.formats import words
from wheelguard.reporting.formats.causes import CauseGroup
from wheelguard.reporting.formats.terminal import plain, verbatim
from wheelguard.reporting.formats.text.layout import (
    INDENT,
    grid,
    indented,
    style_of,
    styled,
    titled,
)

#: Under a cause in a report on many targets.
_MOST_FURTHER_HEADINGS = 3
_LAST_OUTPUT_LINES = 4
_LAST_STACK_LINES = 8
_STATUS_WIDTH = len("untested")
_REPRODUCTION_INDENT = " " * (2 * INDENT)
#: One level deeper than the advice, which follows two levels, the status and a gap.
_FIX_CODE_INDENT = " " * (_STATUS_WIDTH + 4 * INDENT)


def heading(finding: Finding) -> Text:
    """Return a finding's severity, rule and headline."""
    label = plain(f"{finding.severity}[{finding.rule}]", style_of(finding.severity))
    return Text.assemble(label, ": ", plain(words.headline(finding)))


def fix_list(finding: Finding, shown: set[str]) -> RenderableType:
    """List a finding's fixes. ``shown`` collects the code, so that each piece is printed once."""
    lines: list[RenderableType] = []
    for audience, fixes in words.fixes_by_audience(finding).items():
        lines.append(indented(plain(audience, "bold")))
        for fix in fixes:
            if not fix.code:
                lines.append(_fix_row(fix, ending=""))
            elif fix.code in shown:
                lines.append(_fix_row(fix, ending=", as above"))
            else:
                lines.append(_fix_row(fix, ending=":"))
                lines.append(verbatim(textwrap.indent(fix.code, _FIX_CODE_INDENT), "cyan"))
                shown.add(fix.code)
    return Group(*lines)


def _fix_row(fix: Fix, *, ending: str) -> RenderableType:
    row = grid([[styled(fix.status), plain(fix.advice + ending)]])
    row.columns[0].width = _STATUS_WIDTH
    return indented(row, levels=2)


class FindingRenderer:
    """Lays out the findings of one report, and prints each piece of code only once."""

    def __init__(self, report: Report, shown_code: Iterable[str] = ()) -> None:
        self._report = report
        self._shown_code = set(shown_code)

    def finding(self, finding: Finding, related: Sequence[Text] = ()) -> RenderableType:
        """Explain one finding. ``related`` has lines on the other findings of its cause."""
        blocks = list(self._explanation(finding))
        if related:
            blocks.append(indented(titled("The same cause also gives", related)))
        if finding.reproduction and finding.reproduction not in self._shown_code:
            blocks.append(_reproduction(finding.reproduction))
            self._shown_code.add(finding.reproduction)
        if finding.fixes:
            blocks.append(fix_list(finding, self._shown_code))

        title = Text.assemble(heading(finding), plain(f" ({finding.evidence})", "dim"))
        parts: list[RenderableType] = [title]
        for block in blocks:
            parts += [Text(), block]
        return Group(*parts)

    def cause(self, group: CauseGroup) -> Iterator[RenderableType]:
        """Explain each prominent finding of a cause, and count the other findings."""
        prominent = self._prominent_others(group)
        yield self.finding(group.lead, _count_the_rest(group, named=prominent))
        for finding in prominent:
            yield self.finding(finding)

    def shortened_cause(self, group: CauseGroup) -> RenderableType:
        """Explain only the leading finding of a cause, with its main fixes."""
        named = self._prominent_others(group)[:_MOST_FURTHER_HEADINGS]
        related = [heading(finding) for finding in named] + _count_the_rest(group, named=named)
        lead = dataclasses.replace(group.lead, fixes=self._main_fixes(group))
        return self.finding(lead, related)

    def _prominent_others(self, group: CauseGroup) -> list[Finding]:
        return [finding for finding in group.others if words.is_prominent(finding, self._report)]

    def _main_fixes(self, group: CauseGroup) -> tuple[Fix, ...]:
        """Choose the fix of "What to do" and one more for a publisher, without reordering them."""
        fixes = group.lead.fixes
        best = group.best_fix
        chosen = [] if best is None else [best]

        # A program's author needs a choice, since one fix may not suit the program.
        if any(run.process for run in self._report.runs):
            chosen += [fix for fix in fixes if fix.audience == "user" and fix.status == "verified"]

        for_publishers = [fix for fix in fixes if fix.audience == "publisher" and fix != best]
        if for_publishers:
            chosen.append(for_publishers[0])

        # Every fix has failed. The first still shows what was tried.
        if fixes and not chosen:
            chosen.append(fixes[0])
        return tuple(dict.fromkeys(chosen))

    def _explanation(self, finding: Finding) -> Iterator[RenderableType]:
        blocks: list[RenderableType] = []
        for paragraph in words.explanation(finding):
            if blocks and paragraph.startswith(CODE_INDENT):
                blocks[-1] = Group(blocks[-1], verbatim(paragraph, "cyan"))
            else:
                blocks.append(indented(plain(paragraph)))
        yield from blocks
        if finding.accepted:
            yield indented(plain(f"Accepted: {finding.accepted}"))
        if output := _last_output(finding, self._report.runs):
            yield indented(plain(output, "dim"))
        if finding.origins:
            yield indented(_origins(finding.origins))


def _count_the_rest(group: CauseGroup, *, named: Sequence[Finding]) -> list[Text]:
    """Return a line on the findings of a cause that are not named, or no line if there are none."""
    rest = [finding for finding in group.others if finding not in named]
    if not rest:
        return []
    return [plain(group.summarize(rest))]


def _reproduction(source: str) -> RenderableType:
    code = textwrap.indent(source.rstrip(), _REPRODUCTION_INDENT)
    return Group(indented(plain("To reproduce the failure", "bold")), verbatim(code, "cyan"))


def _origins(origins: Sequence[Origin]) -> RenderableType:
    rows = [
        [plain(origin.distribution), plain("\n".join(words.origin_lines(origin)))]
        for origin in origins
    ]
    return titled("Where the packages come from", [grid(rows)])


def _last_output(finding: Finding, runs: Sequence[Run]) -> str:
    """Return the end of an error's output, if the cause is unknown or the probe never passed."""
    if finding.severity != "error":
        return ""
    run = _first_failed_run(finding, runs)
    # The user has already seen the output of their own command.
    if run is None or run.process:
        return ""
    if finding.rule != "unexplained-failure" and not _probe_never_passed(run.step, runs):
        return ""

    output = run.output.strip().splitlines()[-_LAST_OUTPUT_LINES:]
    stack = run.stack.strip().splitlines()[-_LAST_STACK_LINES:]
    return "\n".join(output + stack)


def _first_failed_run(finding: Finding, runs: Sequence[Run]) -> Run | None:
    """Return the failed run of a finding's first import order."""
    if not finding.orders:
        return None
    for run in runs:
        if run.step and run.order == finding.orders[0]:
            return run
    return None


def _probe_never_passed(step: str | None, runs: Sequence[Run]) -> bool:
    """Tell whether a step is a probe that failed in every order, which may be the probe's fault."""
    outcomes: list[str] = []
    for run in runs:
        outcomes.extend(probe.outcome for probe in run.probes if probe.name == step)
    return bool(outcomes) and "ok" not in outcomes
