"""Lay out the pictures: who has a copy of which library, and which bindings cross."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelguard.environment.distribution import SYSTEM
from wheelguard.model import BINDING_RULES, SEVERITIES, Copy, Finding, Report
from wheelguard.reporting.formats.words import headline
from wheelguard.text.escapes import printable
from wheelguard.text.prose import counted

_MOST_ROWS_TOGETHER, _MOST_WIDE_COLUMNS = 10, 7
_LETTER_WIDTH = 7.3  # in pixels, in the pictures' fixed-width font


@dataclass(frozen=True)
class Crossing:
    """References that were intended for one copy are bound to another."""

    intended: Copy
    used: Copy
    label: str


@dataclass
class Mark:
    """A package's copies of one library."""

    versions: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    is_exported: bool = False
    tone: str = "note"

    def add(self, version: str | None, file: str) -> None:
        """Record one more copy."""
        if version and version not in self.versions:
            self.versions.append(version)
        if file not in self.files:
            self.files.append(file)


@dataclass(frozen=True)
class Arrow:
    """A crossing between two columns. ``number`` is that of its finding."""

    start: str
    end: str
    count: int
    tone: str
    number: int
    title: str


@dataclass
class Row:
    """One library, with a mark for each package that has it."""

    library: str
    marks: dict[str, Mark] = field(default_factory=lambda: defaultdict(Mark))
    arrows: list[Arrow] = field(default_factory=list)

    @property
    def tone(self) -> str:
        """The severity of the library's worst finding."""
        return min(
            (mark.tone for mark in self.marks.values()), key=SEVERITIES.index, default="note"
        )


class Placed(NamedTuple):
    """A row, the height of its middle, and how far each arrow rises. The worst is drawn last."""

    row: Row
    y: int
    rises: dict[Arrow, int]


@dataclass(frozen=True)
class Chart:
    """Rows and columns, in pixels. Only a wide chart has room for the versions."""

    rows: list[Placed]
    #: The middle of each package's column.
    columns: dict[str, int]
    is_wide: bool
    top: int
    width: int
    height: int


def shortened(text: str, most: int) -> str:
    """Cut the middle out of a long name, because SVG does not wrap text."""
    text = printable(text).replace("\n", " ")
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - (most - 1) // 2 :]}"


def tone(finding: Finding) -> str:
    """Return the severity that colours a finding. An accepted finding is drawn like a note."""
    return "note" if finding.accepted else finding.severity


def crossing(finding: Finding) -> Crossing | None:
    """Return a finding's two copies and its label, or None if it is not about a binding."""
    if finding.rule not in BINDING_RULES or len(finding.copies) != 2:
        return None
    used, intended = finding.copies
    count = len(used.symbols)
    label = f"{counted(count, 'reference')} redirected"
    if finding.rule == "unique-symbol":
        label = f"{counted(count, 'variable')} merged"
    return Crossing(intended, used, label if count else "replaced by")


def charts(report: Report) -> tuple[Chart | None, Chart | None]:
    """Return the main chart, and a second for harmless libraries if one chart would be long."""
    rows = sorted(_rows(report), key=lambda row: (SEVERITIES.index(row.tone), row.library))
    notable = [row for row in rows if row.tone != "note"]
    if len(rows) <= _MOST_ROWS_TOGETHER:
        return _chart(rows), None
    return _chart(notable), _chart(rows[len(notable) :])


def _rows(report: Report) -> list[Row]:
    """Return the libraries that several packages bundle, or that have a finding between owners."""
    rows: dict[str, Row] = {}
    for dist in report.distributions:
        for library in dist.libraries:
            if library.linkage != "system" and not library.is_crate:  # no loader sees a crate
                mark = rows.setdefault(library.name, Row(library.name)).marks[dist.name]
                mark.add(library.version, library.file)
                mark.is_exported |= library.exported
    for number, finding in enumerate(report.findings, 1):
        if len({copy.distribution for copy in finding.copies}) < 2:
            continue
        found = crossing(finding)
        if found or finding.library:
            name = finding.library or "shared code"
            row = rows.setdefault(finding.library or f"finding {number}", Row(name))
            _add_finding(row, finding, found, number)
    return [row for row in rows.values() if len(row.marks) > 1]


def _add_finding(row: Row, finding: Finding, found: Crossing | None, number: int) -> None:
    for copy in finding.copies:
        mark = row.marks[copy.distribution or SYSTEM.name]
        mark.is_exported |= not mark.files  # the inventory does not know it, but the loader did
        mark.tone = min(mark.tone, tone(finding), key=SEVERITIES.index)
        mark.add(copy.version, copy.file)
    if found:
        start, end = (copy.distribution or SYSTEM.name for copy in (found.intended, found.used))
        arrow = Arrow(start, end, len(found.used.symbols), tone(finding), number, headline(finding))
        twins = [each for each in row.arrows if (each.start, each.end) == (start, end)]
        row.arrows = [each for each in row.arrows if each not in twins]
        row.arrows.append(min([*twins, arrow], key=lambda each: SEVERITIES.index(each.tone)))


def _chart(rows: Sequence[Row]) -> Chart | None:
    if not rows:
        return None
    owners = {owner for row in rows for owner in row.marks}
    names = sorted(owners, key=lambda name: (name == SYSTEM.name, name.lower()))
    is_wide = len(names) <= _MOST_WIDE_COLUMNS
    left = _widest([row.library for row in rows], 18) + 12
    if is_wide:
        step, top, right = max(78, _widest(names, 16) + 4), 30, 0
    else:  # the names slant upwards and to the right
        slant = round(_widest(names, 24) * 0.72)
        step, top, right = 30, slant + 24, slant
    placed, height = [], top
    columns = {name: left + step * index + step // 2 for index, name in enumerate(names)}
    for row in rows:
        rises = _rises(row.arrows, columns, is_wide=is_wide)
        height += (36 if is_wide else 26) + max(rises.values(), default=0)
        placed.append(Placed(row, height - (18 if is_wide else 13), rises))
    return Chart(placed, columns, is_wide, top, left + step * len(names) + right, height + 2)


def _rises(arrows: Sequence[Arrow], columns: dict[str, int], *, is_wide: bool) -> dict[Arrow, int]:
    """Return the height of each arrow. Long arrows pass over short arrows."""
    lanes: dict[object, int] = {}
    rises = {}
    for arrow in sorted(arrows, key=lambda each: abs(columns[each.end] - columns[each.start])):
        lane = lanes.setdefault(arrow if is_wide else (arrow.end, arrow.tone), len(lanes))
        rises[arrow] = 18 + lane * (14 if is_wide else 7)
    return dict(sorted(rises.items(), key=lambda item: -SEVERITIES.index(item[0].tone)))


def _widest(names: Sequence[str], most: int) -> int:
    return round(max(len(shortened(name, most)) for name in names) * _LETTER_WIDTH)
