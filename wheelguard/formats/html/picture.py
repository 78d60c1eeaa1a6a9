"""Lay out the pictures: who has a copy of which library, and which bindings cross."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelguard.formats.terminal import printable
from wheelguard.model import Copy, Finding, Report
from wheelguard.prose import counted

#: The name of the column for the host's copies. No distribution's name has a space.
SYSTEM = "the system"
#: These rules' findings have two copies: the one that the loader took, then the one that was meant.
_ROUTES = (
    "soname-clash",
    "unique-symbol",
    "system-library-capture",
    "split-library",
    "interposed-library",
)
_TONES = ("error", "warning", "note")
_MOST_ROWS_TOGETHER, _MOST_WIDE_COLUMNS = 10, 7
_LETTER = 7.3  # the width of one, in the pictures' fixed-width type


@dataclass(frozen=True)
class Crossing:
    """What was meant for one copy ends in another."""

    meant: Copy
    taken: Copy
    label: str


@dataclass
class Mark:
    """A package's copies of one library."""

    versions: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    is_exported: bool = False
    tone: str = "note"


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
        """That of its worst finding."""
        return min((mark.tone for mark in self.marks.values()), key=_TONES.index, default="note")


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
    """SVG does not wrap, so a long name loses its middle."""
    text = printable(text).replace("\n", " ")
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - (most - 1) // 2 :]}"


def tone(finding: Finding) -> str:
    """An accepted finding is drawn as quietly as a note."""
    return "note" if finding.accepted else finding.severity


def crossing(finding: Finding) -> Crossing | None:
    """None if the finding is not about a binding."""
    if finding.rule not in _ROUTES or len(finding.copies) != 2:
        return None
    taken, meant = finding.copies
    count = len(taken.symbols)
    label = f"{counted(count, 'reference')} cross{'es' * (count == 1)}"
    if finding.rule == "unique-symbol":
        label = f"{counted(count, 'variable')} merged"
    return Crossing(meant, taken, label if count else "replaced by")


def charts(report: Report) -> tuple[Chart | None, Chart | None]:
    """The chart to show, and one of the harmless rest if both together would be long."""
    rows = sorted(_rows(report), key=lambda row: (_TONES.index(row.tone), row.library))
    notable = [row for row in rows if row.tone != "note"]
    if len(rows) <= _MOST_ROWS_TOGETHER:
        return _chart(rows), None
    return _chart(notable), _chart(rows[len(notable) :])


def _rows(report: Report) -> list[Row]:
    """The libraries that several packages bundle, and those with a finding between two owners."""
    rows: dict[str, Row] = {}
    for dist in report.distributions:
        for library in dist.libraries:
            if library.linkage != "system":
                mark = rows.setdefault(library.name, Row(library.name)).marks[dist.name]
                _add(mark, library.version, library.file)
                mark.is_exported |= library.exported
    for number, finding in enumerate(report.findings, 1):
        if len({copy.distribution for copy in finding.copies}) < 2:
            continue
        found = crossing(finding)
        if found or finding.library:
            name = finding.library or "shared code"
            row = rows.setdefault(finding.library or f"finding {number}", Row(name))
            _enter(row, finding, found, number)
    return [row for row in rows.values() if len(row.marks) > 1]


def _enter(row: Row, finding: Finding, found: Crossing | None, number: int) -> None:
    for copy in finding.copies:
        mark = row.marks[copy.distribution or SYSTEM]
        mark.is_exported |= not mark.files  # the inventory does not know it, but the loader did
        mark.tone = min(mark.tone, tone(finding), key=_TONES.index)
        _add(mark, copy.version, copy.file)
    if found:
        start, end = (copy.distribution or SYSTEM for copy in (found.meant, found.taken))
        title = finding.message.partition("\n")[0]
        arrow = Arrow(start, end, len(found.taken.symbols), tone(finding), number, title)
        twins = [each for each in row.arrows if (each.start, each.end) == (start, end)]
        row.arrows = [each for each in row.arrows if each not in twins]
        row.arrows.append(min([*twins, arrow], key=lambda each: _TONES.index(each.tone)))


def _add(mark: Mark, version: str | None, file: str) -> None:
    if version and version not in mark.versions:
        mark.versions.append(version)
    if file not in mark.files:
        mark.files.append(file)


def _chart(rows: Sequence[Row]) -> Chart | None:
    if not rows:
        return None
    owners = {owner for row in rows for owner in row.marks}
    names = sorted(owners, key=lambda name: (name == SYSTEM, name.lower()))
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
    """Long arrows pass over short ones. With no numbers on them, like ones share a height."""
    lanes: dict[object, int] = {}
    rises = {}
    for arrow in sorted(arrows, key=lambda each: abs(columns[each.end] - columns[each.start])):
        lane = lanes.setdefault(arrow if is_wide else (arrow.end, arrow.tone), len(lanes))
        rises[arrow] = 18 + lane * (14 if is_wide else 7)
    return dict(sorted(rises.items(), key=lambda item: -_TONES.index(item[0].tone)))


def _widest(names: Sequence[str], most: int) -> int:
    return round(max(len(shortened(name, most)) for name in names) * _LETTER)
