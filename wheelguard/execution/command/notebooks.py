"""Rewrite a kernel's journal, so that its frames name the cells of a notebook."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.notebook_cells import NotebookCell, find_cells
from wheelguard.execution.events import Event

#: The cells by the file names that the kernel has made up for them.
_CellsByFile = Mapping[str, NotebookCell]
#: A frame as an event has it: a file, a line number, and fields that depend on the kind of event.
_RecordedFrame = tuple[Any, ...]

#: A frame as ``faulthandler`` writes it. The match ends before the function's name.
_DUMPED_FRAME = re.compile(
    r'(?m)^(?P<indent> +)File "(?P<file>.*)", line (?P<line>\d+)(?= in (?P<function>.*))'
)
_BETWEEN_THREADS = re.compile(r"\n\n|\n(?=Fatal Python error)")
#: A name such as ``<timed exec>``, under which a cell magic compiles the cell's body.
_MAGIC_BODY_FILE = re.compile(r"<(?!frozen|decorator).*")


def with_cell_names(journal: Journal, commands: Iterable[Sequence[str]]) -> Journal:
    """Return a journal in which each cell is a file such as ``/work/train.ipynb:cell 3``.

    Cells count from 1, text cells included. ``commands`` are searched for the notebook's name.
    """
    cells = find_cells(journal, commands)
    if not cells:
        return journal
    events = [_renamed_event(event, cells) for event in journal.events]
    dump = _dump_without_kernel(_renamed_dump(journal.dump, cells), cells)
    return dataclasses.replace(journal, events=events, dump=dump)


def _renamed_event(event: Event, cells: _CellsByFile) -> Event:
    event = dict(event)  # parsed events are cached, and so shared with other journals
    if event["event"] == "source" and event["name"] in cells:
        cell = cells[event["name"]]
        event.update(name=cell.name, text=cell.text, is_cell=True)
    if event.get("line"):
        [event["line"]] = _renamed_frames([event["line"]], cells)
    if "stack" in event:
        event["stack"] = _renamed_frames(event["stack"], cells)
    if "chain" in event:
        event["chain"] = [
            (message, _traceback_without_kernel(_renamed_frames(frames, cells), cells))
            for message, frames in event["chain"]
        ]
    return event


def _renamed_dump(dump: str, cells: _CellsByFile) -> str:
    """Rename the frames in what ``faulthandler`` wrote, which has the innermost frame first."""
    frames = [(match["file"], int(match["line"])) for match in _DUMPED_FRAME.finditer(dump)]
    outermost_first = _renamed_frames(frames[::-1], cells)

    def next_renamed_frame(match: re.Match[str]) -> str:
        file, line = outermost_first.pop()
        return f'{match["indent"]}File "{file}", line {line}'

    return _DUMPED_FRAME.sub(next_renamed_frame, dump)


def _renamed_frames(frames: Sequence[_RecordedFrame], cells: _CellsByFile) -> list[_RecordedFrame]:
    """Give each frame in a cell that cell's name and line. The outermost frame comes first."""
    renamed = []
    # Below a cell with a cell magic, the first file with a made-up name is that cell's body.
    magic_cell = None
    body_file = None
    for frame in frames:
        file = frame[0]
        if file in cells:
            cell = cells[file]
            magic_cell = cell if cell.has_cell_magic else None
            body_file = None
            renamed.append(_moved_frame(frame, cell.name, cell.offset))
            continue

        if magic_cell and body_file is None and _MAGIC_BODY_FILE.fullmatch(file):
            body_file = file
        if magic_cell and file == body_file:
            # The body starts on the line after the magic.
            renamed.append(_moved_frame(frame, magic_cell.name, magic_cell.offset + 1))
        else:
            renamed.append(frame)
    return renamed


def _moved_frame(frame: _RecordedFrame, file: str, offset: int) -> _RecordedFrame:
    """Return a frame in another file, and ``offset`` lines further down."""
    _, line, *rest = frame
    if rest and isinstance(rest[-1], tuple):  # the span of the running expression
        rest[-1] = tuple((row + offset, column) for row, column in rest[-1])
    return (file, line + offset, *rest)


def _traceback_without_kernel(
    frames: list[_RecordedFrame], cells: _CellsByFile
) -> list[_RecordedFrame]:
    """Leave out the frames outside the outermost cell. They are the kernel's own."""
    for index, (file, _line, function, _span) in enumerate(frames):
        if _runs_cell(file, function, cells):
            return frames[index:]
    return frames


def _dump_without_kernel(dump: str, cells: _CellsByFile) -> str:
    """Leave out the kernel's own frames and threads, if a cell was running."""
    kept = []
    is_cell_running = False
    for thread in _BETWEEN_THREADS.split(dump):
        cell_frames = [
            match
            for match in _DUMPED_FRAME.finditer(thread)
            if _runs_cell(match["file"], match["function"], cells)
        ]
        if cell_frames:
            is_cell_running = True
            outermost = cell_frames[-1]
            kept.append(thread[: outermost.end("function")])
        elif not _is_kernel_thread(thread, cells):
            kept.append(thread)

    if not is_cell_running:
        return dump
    return "\n\n".join(kept) + "\n"


def _is_kernel_thread(text: str, cells: _CellsByFile) -> bool:
    """Say whether a part of a dump is a thread that has nothing to do with the user's code."""
    if not _DUMPED_FRAME.search(text):  # a heading
        return False
    if "Current thread" in text:  # the thread that got the signal
        return False
    return not any(f'"{cell.name}"' in text for cell in cells.values())


def _runs_cell(file: str, function: str, cells: _CellsByFile) -> bool:
    """Say whether a renamed frame runs the top level of a cell."""
    return function == "<module>" and any(file == cell.name for cell in cells.values())
