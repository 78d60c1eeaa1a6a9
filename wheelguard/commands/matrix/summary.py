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

from wheelguard.commands.matrix.runner import ScenarioResult
from wheelguard.model import SCHEMA_VERSION, as_document
from wheelguard.reporting.formats import text
from wheelguard.reporting.formats.terminal import plain
from wheelguard.text.prose import listing

_LABELS = {
    "met": ("as expected", "green"),
    "unmet": ("NOT as expected", "bold red"),
    "not-run": ("not run", "yellow"),
    "broken": ("broken", "bold red"),
}


def render_result(result: ScenarioResult, *, verbose: bool) -> RenderableType:
    """Render one case's report under a heading."""
    parts: list[RenderableType] = [_heading(result.case.name)]
    if result.case.description:
        parts.append(plain(" ".join(result.case.description.split()), "dim"))
    if result.report:
        return Group(*parts, Text(), text.render(result.report, verbose=verbose))
    return Group(*parts, Text(), Text.assemble(_label(result), ": ", plain(result.detail)), Text())


def render(results: Sequence[ScenarioResult], left_out: Sequence[str]) -> RenderableType:
    """Render a line for each case, a table for each grid, and the totals."""
    table = Table.grid(padding=(0, 2))
    grids: list[RenderableType] = []
    for _, group in itertools.groupby(results, lambda result: result.case.scenario):
        cases = list(group)
        if cases[0].case.cell and any(result.report for result in cases):
            grids += [Text(), _grid(cases)]
        for result in cases:
            if not (result.case.cell and result.status == "met"):
                table.add_row(plain(result.case.name), _label(result), plain(_found(result)))
    counts = Counter[str](result.status for result in results)
    totals = [
        f"{counts[status]} {label}" for status, (label, _) in _LABELS.items() if counts[status]
    ]
    lines = [plain((", ".join(totals) or "No scenario was run") + ".")]
    if left_out:
        lines.append(plain(f"Left out as slow, without --all: {listing(left_out, 6)}.", "dim"))
    return Group(_heading("summary"), table, *grids, Text(), *lines)


def to_json(results: Sequence[ScenarioResult]) -> str:
    """Return a JSON document that has each case with its report."""
    scenarios = [
        {
            "name": result.case.scenario,
            "cell": dict(result.case.cell),
            "expect": result.case.expect,
            "status": result.status,
            "detail": result.detail,
            "report": result.report and as_document(result.report),
        }
        for result in results
    ]
    return json.dumps({"schema_version": SCHEMA_VERSION, "scenarios": scenarios}, indent=2) + "\n"


def _heading(title: str) -> Rule:
    return Rule(plain(title, "bold"), characters="=", align="left")


def _label(result: ScenarioResult) -> Text:
    return plain(*_LABELS[result.status])


def _found(result: ScenarioResult) -> str:
    detail = result.detail.partition("\n")[0].rstrip(":")
    return f"{detail}, but expected {result.case.expect}" if result.status == "unmet" else detail


def _grid(results: list[ScenarioResult]) -> Table:
    """Build a table with a column for each version of the last package."""
    columns = dict.fromkeys(result.case.cell[-1] for result in results)
    table = Table(box=None, pad_edge=False)
    table.add_column(plain(results[0].case.scenario))
    for column in columns:
        table.add_column(plain(" ".join(column)))
    for row, cells in itertools.groupby(results, lambda result: result.case.cell[:-1]):
        found = (
            plain(_found(each), _LABELS[each.status][1]) if each.report else _label(each)
            for each in cells
        )
        table.add_row(plain(", ".join(map(" ".join, row))), *found)
    return table
