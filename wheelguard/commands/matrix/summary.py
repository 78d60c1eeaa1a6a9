"""Render the results of the scenarios."""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Sequence

from rich.console import Group, RenderableType
from rich.rule import Rule
from rich.table import Table
from rich.text import Text

from wheelguard.commands.matrix.runner import CaseStatus, ScenarioResult
from wheelguard.model import SCHEMA_VERSION, as_document
from wheelguard.reporting.formats import text
from wheelguard.reporting.formats.terminal import plain
from wheelguard.text.prose import listing

_LABELS: dict[CaseStatus, str] = {
    "met": "as expected",
    "unmet": "NOT as expected",
    "not-run": "not run",
    "broken": "broken",
}
_STYLES: dict[CaseStatus, str] = {
    "met": "green",
    "unmet": "bold red",
    "not-run": "yellow",
    "broken": "bold red",
}
_MOST_NAMES_LISTED = 6


def render_result(result: ScenarioResult, *, verbose: bool) -> RenderableType:
    """Render one case's report under a heading."""
    parts: list[RenderableType] = [_heading(result.case.name)]
    if result.case.description:
        parts.append(plain(" ".join(result.case.description.split()), "dim"))
    parts.append(Text())
    if result.report:
        parts.append(text.render(result.report, verbose=verbose))
    else:
        parts.append(Text.assemble(_label(result), ": ", plain(result.detail)))
        parts.append(Text())
    return Group(*parts)


def render(results: Sequence[ScenarioResult], left_out: Sequence[str]) -> RenderableType:
    """Render a line for each case, a table for each grid, and the totals."""
    parts: list[RenderableType] = [_heading("summary"), _case_lines(results)]
    for _, group in itertools.groupby(results, key=lambda result: result.case.scenario):
        of_scenario = list(group)
        is_grid = bool(of_scenario[0].case.cell)
        if is_grid and any(result.report for result in of_scenario):
            parts += [Text(), _grid(of_scenario)]
    parts += [Text(), plain(_totals(results))]
    if left_out:
        names = listing(left_out, _MOST_NAMES_LISTED)
        parts.append(plain(f"Left out as slow, without --all: {names}.", "dim"))
    return Group(*parts)


def to_json(results: Sequence[ScenarioResult]) -> str:
    """Return a JSON document that has each case with its report."""
    scenarios = [
        {
            "name": result.case.scenario,
            "cell": dict(result.case.cell),
            "expect": result.case.expect,
            "status": result.status,
            "detail": result.detail,
            "report": as_document(result.report) if result.report else None,
        }
        for result in results
    ]
    return json.dumps({"schema_version": SCHEMA_VERSION, "scenarios": scenarios}, indent=2) + "\n"


def _heading(title: str) -> Rule:
    return Rule(plain(title, "bold"), characters="=", align="left")


def _label(result: ScenarioResult) -> Text:
    return plain(_LABELS[result.status], _STYLES[result.status])


def _short_detail(result: ScenarioResult) -> str:
    detail = result.detail.partition("\n")[0].rstrip(":")
    if result.status == "unmet":
        return f"{detail}, but expected {result.case.expect}"
    return detail


def _case_lines(results: Sequence[ScenarioResult]) -> Table:
    table = Table.grid(padding=(0, 2))
    for result in results:
        if result.case.cell and result.status == "met":
            continue  # the table of its grid says enough
        table.add_row(plain(result.case.name), _label(result), plain(_short_detail(result)))
    return table


def _totals(results: Sequence[ScenarioResult]) -> str:
    if not results:
        return "No scenario was run."
    counts = Counter(result.status for result in results)
    totals = [f"{counts[status]} {label}" for status, label in _LABELS.items() if counts[status]]
    return ", ".join(totals) + "."


def _grid(results: Sequence[ScenarioResult]) -> Table:
    """Build a table with a column for each version of the last package."""
    table = Table(box=None, pad_edge=False)
    table.add_column(plain(results[0].case.scenario))
    for package, version in dict.fromkeys(result.case.cell[-1] for result in results):
        table.add_column(plain(f"{package} {version}"))
    for other_versions, row in itertools.groupby(results, key=lambda result: result.case.cell[:-1]):
        title = ", ".join(f"{package} {version}" for package, version in other_versions)
        table.add_row(plain(title), *(_grid_cell(result) for result in row))
    return table


def _grid_cell(result: ScenarioResult) -> Text:
    if result.report:
        return plain(_short_detail(result), _STYLES[result.status])
    return _label(result)
