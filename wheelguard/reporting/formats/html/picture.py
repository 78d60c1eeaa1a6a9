"""Lay out the pictures: who has a copy of which library, and which bindings cross."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from wheelguard.environment.distribution import SYSTEM
from wheelguard.model import BINDING_RULES, SEVERITIES, Copy, Finding, Report, Severity
from wheelguard.reporting.formats.words import headline
from wheelguard.text.escapes import printable
from wheelguard.text.prose import counted

_MOST_ROWS_TOGETHER = 10
_MOST_WIDE_COLUMNS = 7

#: In letters. The templates shorten the labels to these lengths.
LONGEST_LIBRARY_LABEL = 18
LONGEST_UPRIGHT_LABEL = 16
LONGEST_SLANTED_LABEL = 24

#: In pixels. The pictures use a font of fixed width.
_LETTER_WIDTH = 7.3
_LIBRARY_LABEL_GAP = 12
_COLUMN_LABEL_GAP = 4
_LEAST_WIDE_COLUMN = 78
_NARROW_COLUMN = 30
_UPRIGHT_LABEL_HEIGHT = 30
_SLANTED_LABEL_GAP = 24
_BOTTOM_MARGIN = 2
_LOWEST_RISE = 18
#: A label at 45 degrees takes about this share of its length, both upwards and to the right.
_SLANT = 0.72


@dataclass(frozen=True)
class BindingFigure:
    """The picture in a finding: references that were intended for one copy use another."""

    intended: Copy
    used: Copy
    label: str


@dataclass
class ChartMark:
    """A package's copies of one library."""

    versions: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    is_exported: bool = False
    tone: Severity = "note"

    def add(self, version: str | None, file: str) -> None:
        """Record one more copy."""
        if version and version not in self.versions:
            self.versions.append(version)
        if file not in self.files:
            self.files.append(file)


@dataclass(frozen=True)
class ChartArrow:
    """An arrow from the column of the intended copy to the column of the copy that is used."""

    start: str
    end: str
    symbol_count: int
    tone: Severity
    finding_number: int
    title: str


@dataclass
class ChartRow:
    """One library, with a mark for each package that has it."""

    library: str
    marks: dict[str, ChartMark] = field(default_factory=lambda: defaultdict(ChartMark))
    arrows: list[ChartArrow] = field(default_factory=list)

    @property
    def tone(self) -> Severity:
        """The severity of the library's worst finding."""
        tones = [mark.tone for mark in self.marks.values()]
        return min(tones, key=SEVERITIES.index, default="note")

    def add_arrow(self, arrow: ChartArrow) -> None:
        """Add an arrow. Of two arrows with the same start and end, only the more severe stays."""
        for other in self.arrows:
            if other.start == arrow.start and other.end == arrow.end:
                self.arrows.remove(other)
                self.arrows.append(min(other, arrow, key=_severity_rank))
                return
        self.arrows.append(arrow)


class PlacedRow(NamedTuple):
    """A row with its positions, in pixels."""

    row: ChartRow
    #: The middle of the row's marks.
    y: int
    #: How far each arrow rises above the marks, in the order of drawing.
    rises: dict[ChartArrow, int]


@dataclass(frozen=True)
class Chart:
    """Rows and columns, in pixels. Only a wide chart has room for the versions."""

    rows: list[PlacedRow]
    #: The middle of each package's column.
    columns: dict[str, int]
    is_wide: bool
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class _ChartSpacing:
    """The distances in a chart, in pixels."""

    is_wide: bool
    column_width: int
    row_height: int
    #: Between two arrows of one row.
    lane_height: int
    top: int
    right: int


def shortened(text: str, longest: int) -> str:
    """Cut the middle out of a long name, because SVG does not wrap text."""
    text = printable(text).replace("\n", " ")
    if len(text) <= longest:
        return text
    head_length = longest // 2
    tail_length = longest - head_length - 1
    return f"{text[:head_length]}\N{HORIZONTAL ELLIPSIS}{text[len(text) - tail_length :]}"


def tone(finding: Finding) -> Severity:
    """Return the severity that colours a finding. An accepted finding is drawn like a note."""
    return "note" if finding.accepted else finding.severity


def binding_figure(finding: Finding) -> BindingFigure | None:
    """Return a finding's picture, or None if the finding is not about a binding."""
    if finding.rule not in BINDING_RULES or len(finding.copies) != 2:
        return None
    used, intended = finding.copies
    if not used.symbols:
        label = "replaced by"
    elif finding.rule == "unique-symbol":
        label = f"{counted(len(used.symbols), 'variable')} merged"
    else:
        label = f"{counted(len(used.symbols), 'reference')} redirected"
    return BindingFigure(intended=intended, used=used, label=label)


def charts(report: Report) -> tuple[Chart | None, Chart | None]:
    """Return the main chart, and a second for harmless libraries if one chart would be long."""
    rows = sorted(_rows(report), key=lambda row: (SEVERITIES.index(row.tone), row.library))
    if len(rows) <= _MOST_ROWS_TOGETHER:
        return _chart(rows), None
    notable = [row for row in rows if row.tone != "note"]
    harmless = [row for row in rows if row.tone == "note"]
    return _chart(notable), _chart(harmless)


def _rows(report: Report) -> list[ChartRow]:
    """Return the libraries that several packages bundle, or that have a finding between owners."""
    rows = _inventory_rows(report)
    for number, finding in enumerate(report.findings, start=1):
        owners = {copy.distribution for copy in finding.copies}
        if len(owners) < 2:
            continue
        if finding.library:
            row = rows.setdefault(finding.library, ChartRow(finding.library))
            _add_finding(row, finding, number)
        elif binding_figure(finding):
            # Code of no known library shares its row with no other finding.
            row = ChartRow("shared code")
            rows[f"finding {number}"] = row
            _add_finding(row, finding, number)
    return [row for row in rows.values() if len(row.marks) > 1]


def _inventory_rows(report: Report) -> dict[str, ChartRow]:
    rows: dict[str, ChartRow] = {}
    for dist in report.distributions:
        for library in dist.bundled:
            # No loader sees a crate, so its copies cannot conflict.
            if library.is_crate:
                continue
            row = rows.setdefault(library.name, ChartRow(library.name))
            mark = row.marks[dist.name]
            mark.add(library.version, library.file)
            if library.exported:
                mark.is_exported = True
    return rows


def _add_finding(row: ChartRow, finding: Finding, number: int) -> None:
    for copy in finding.copies:
        mark = row.marks[_owner(copy)]
        # The inventory does not have this copy. The loader has seen it, so it is exported.
        if not mark.files:
            mark.is_exported = True
        mark.tone = min(mark.tone, tone(finding), key=SEVERITIES.index)
        mark.add(copy.version, copy.file)

    figure = binding_figure(finding)
    if figure is not None:
        arrow = ChartArrow(
            start=_owner(figure.intended),
            end=_owner(figure.used),
            symbol_count=len(figure.used.symbols),
            tone=tone(finding),
            finding_number=number,
            title=headline(finding),
        )
        row.add_arrow(arrow)


def _owner(copy: Copy) -> str:
    return copy.distribution or SYSTEM.name


def _chart(rows: Sequence[ChartRow]) -> Chart | None:
    if not rows:
        return None
    owners = _column_names(rows)
    spacing = _spacing(owners)

    libraries = [row.library for row in rows]
    x = _label_width(libraries, LONGEST_LIBRARY_LABEL) + _LIBRARY_LABEL_GAP
    columns = {}
    for owner in owners:
        columns[owner] = x + spacing.column_width // 2
        x += spacing.column_width

    y = spacing.top
    placed = []
    for row in rows:
        rises = _rises(row.arrows, columns, spacing)
        y += max(rises.values(), default=0)
        placed.append(PlacedRow(row, y=y + spacing.row_height // 2, rises=rises))
        y += spacing.row_height

    return Chart(
        rows=placed,
        columns=columns,
        is_wide=spacing.is_wide,
        top=spacing.top,
        width=x + spacing.right,
        height=y + _BOTTOM_MARGIN,
    )


def _column_names(rows: Sequence[ChartRow]) -> list[str]:
    """Return the packages in alphabetical order, followed by the system."""
    owners: set[str] = set()
    for row in rows:
        owners.update(row.marks)
    return sorted(owners, key=lambda name: (name == SYSTEM.name, name.lower()))


def _spacing(owners: Sequence[str]) -> _ChartSpacing:
    if len(owners) <= _MOST_WIDE_COLUMNS:
        label_width = _label_width(owners, LONGEST_UPRIGHT_LABEL)
        return _ChartSpacing(
            is_wide=True,
            column_width=max(_LEAST_WIDE_COLUMN, label_width + _COLUMN_LABEL_GAP),
            row_height=36,
            lane_height=14,
            top=_UPRIGHT_LABEL_HEIGHT,
            right=0,
        )

    # Narrow columns have no room for upright names, so the names slant upwards and to the right.
    slanted_size = round(_label_width(owners, LONGEST_SLANTED_LABEL) * _SLANT)
    return _ChartSpacing(
        is_wide=False,
        column_width=_NARROW_COLUMN,
        row_height=26,
        lane_height=7,
        top=slanted_size + _SLANTED_LABEL_GAP,
        right=slanted_size,
    )


def _rises(
    arrows: Sequence[ChartArrow], columns: dict[str, int], spacing: _ChartSpacing
) -> dict[ChartArrow, int]:
    """Return the height of each arrow. Long arrows pass over short arrows."""

    def length(arrow: ChartArrow) -> int:
        return abs(columns[arrow.end] - columns[arrow.start])

    lanes: dict[Hashable, int] = {}
    rises = {}
    for arrow in sorted(arrows, key=length):
        # In a narrow chart arrows have no numbers, so those with one end and colour can merge.
        key = arrow if spacing.is_wide else (arrow.end, arrow.tone)
        lane = lanes.setdefault(key, len(lanes))
        rises[arrow] = _LOWEST_RISE + lane * spacing.lane_height

    # SVG paints later elements over earlier ones, so the most severe arrow comes last.
    drawing_order = sorted(rises, key=_severity_rank, reverse=True)
    return {arrow: rises[arrow] for arrow in drawing_order}


def _severity_rank(arrow: ChartArrow) -> int:
    return SEVERITIES.index(arrow.tone)


def _label_width(names: Sequence[str], longest: int) -> int:
    """Return the pixels that the widest of some names takes, once it is shortened."""
    letters = max(len(shortened(name, longest)) for name in names)
    return round(letters * _LETTER_WIDTH)
