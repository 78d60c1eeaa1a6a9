"""Find the notebook and the cell for each piece of code that a kernel has run.

A kernel compiles each cell under a made-up file name, which differs from run to run. The watcher
records the text, which is then looked up in the notebooks that the command may have run.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from wheelguard.execution.command.journals import Journal

#: A kernel turns lines such as ``%time f()``, ``files = !ls`` and ``f?`` into Python.
_MAGIC_LINE = re.compile(r"\s*(?:[%!?]|[\w, ]+=\s*[%!])|.*\?\s*$")
_MOST_NOTEBOOKS = 200
#: A copy with the outputs may have one more cell, for parameters. The original must still win.
_OUTPUT_COPY_PENALTY = 1.5


@dataclass(frozen=True)
class NotebookCell:
    """The place in a notebook that some code comes from."""

    name: str
    #: The number of lines in the cell that come before the code's first line.
    offset: int
    #: Python source, with the cell's own line numbers.
    text: str
    #: The cell starts with ``%%``, so the kernel runs its body under yet another name.
    has_cell_magic: bool = False


class _ExecutedCode(NamedTuple):
    """Code that a process kept in memory, with the file name that it was compiled under."""

    name: str
    text: str

    @property
    def looks_like_cell(self) -> bool:
        """Whether the name is like a path. Other generated code has a name such as ``<string>``."""
        return not self.name.startswith("<")


def find_cells(journal: Journal, commands: Iterable[Sequence[str]]) -> dict[str, NotebookCell]:
    """Map the made-up file names in a journal to cells. ``commands`` may name the notebook."""
    executed = [_ExecutedCode(event["name"], event["text"]) for event in journal.all("source")]
    if not executed:
        return {}
    executed_cells = [code for code in executed if code.looks_like_cell]

    kernel_folder = Path(journal.start["cwd"])
    named = _named_notebooks(commands, kernel_folder)
    cells = _best_named_match(named, executed, start_time=journal.start["clock"])
    if not cells:
        best = _best_match_in_folder(kernel_folder, executed)
        # Many notebooks have a cell in common, so most of the code must match.
        if 2 * len(best) > len(executed_cells):
            cells = best

    for number, code in enumerate(executed_cells, start=1):
        if code.name not in cells:
            cells[code.name] = NotebookCell(f"<executed cell {number}>", offset=0, text=code.text)
    return cells


def _named_notebooks(commands: Iterable[Sequence[str]], kernel_folder: Path) -> list[Path]:
    """List the paths that the notebooks on some command lines may have."""
    candidates = []
    for command in commands:
        for word in command:
            if word.endswith(".ipynb"):
                candidates += [Path.cwd() / word, kernel_folder / word]
    return list(dict.fromkeys(candidates))


def _best_named_match(
    notebooks: Sequence[Path], executed: Sequence[_ExecutedCode], *, start_time: float
) -> dict[str, NotebookCell]:
    """Return the cells of the notebook that has the most of the executed code."""
    matches = {}
    for path in notebooks:
        cells = _match_notebook(path, executed)
        if cells:
            matches[path] = cells
    if not matches:
        return {}

    def score(path: Path) -> float:
        is_output_copy = os.path.getmtime(path) > start_time
        if is_output_copy:
            return len(matches[path]) - _OUTPUT_COPY_PENALTY
        return len(matches[path])

    return matches[max(matches, key=score)]


def _best_match_in_folder(
    folder: Path, executed: Sequence[_ExecutedCode]
) -> dict[str, NotebookCell]:
    best: dict[str, NotebookCell] = {}
    for path in sorted(folder.glob("*.ipynb"))[:_MOST_NOTEBOOKS]:
        cells = _match_notebook(path, executed)
        if len(cells) > len(best):
            best = cells
    return best


def _match_notebook(path: Path, executed: Sequence[_ExecutedCode]) -> dict[str, NotebookCell]:
    """Look for each piece of executed code in one notebook."""
    written_cells = _read_code_cells(path)
    matches = {}
    last_match = 0
    for code in executed:
        # Of several equal cells, the first after the last match is the likeliest to have run.
        later = [number for number in written_cells if number > last_match]
        earlier = [number for number in written_cells if number <= last_match]
        for number in (*later, *earlier):
            cell = _match_cell(f"{path}:cell {number}", written_cells[number], code.text)
            if cell is not None:
                matches[code.name] = cell
                last_match = number
                break
    return matches


def _read_code_cells(path: Path) -> dict[int, str]:
    """Read the code cells by their numbers. A file that is no notebook has no cells."""
    try:
        if not path.is_file():
            return {}
        notebook = json.loads(path.read_bytes())
        return {
            number: "".join(cell["source"])
            for number, cell in enumerate(notebook["cells"], start=1)
            if cell["cell_type"] == "code"
        }
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return {}


def _match_cell(name: str, written: str, executed: str) -> NotebookCell | None:
    """Return a cell if a kernel would make the executed text out of the written text."""
    written_lines = written.rstrip().splitlines()
    executed_lines = executed.rstrip().splitlines()
    if not written_lines or not executed_lines:
        return None

    first = _count_leading_blanks(written_lines)
    if written_lines[first].lstrip().startswith("%%"):
        body = "\n".join(written_lines[first + 1 :])
        if _is_call_of_cell_magic(executed_lines, body):
            text = "\n" * (first + 1) + body
            return NotebookCell(name, offset=first, text=text, has_cell_magic=True)
        # The executed code may be the body, which some magics run as a cell of its own.
        written_lines[first] = ""

    # A kernel drops the blank lines at the start of a cell.
    offset = len(written_lines) - len(executed_lines)
    if not 0 <= offset <= _count_leading_blanks(written_lines):
        return None
    for written_line, executed_line in zip(written_lines[offset:], executed_lines, strict=True):
        if not _is_same_line(written_line, executed_line):
            return None
    return NotebookCell(name, offset=offset, text="\n" * offset + executed)


def _count_leading_blanks(lines: Sequence[str]) -> int:
    for index, line in enumerate(lines):
        if line.strip():
            return index
    return len(lines)


def _is_call_of_cell_magic(executed_lines: Sequence[str], body: str) -> bool:
    """Say whether executed code is the single call that hands a cell's body over as a string."""
    if not body or len(executed_lines) != 1:
        return False
    [line] = executed_lines
    escaped_body = repr(body)[1:-1]
    return escaped_body in line and line != body


def _is_same_line(written: str, executed: str) -> bool:
    if written.strip() == executed.strip():
        return True
    if not _MAGIC_LINE.match(written):
        return False
    # What a kernel makes of a magic line still has that line's words.
    return all(word in executed for word in re.findall(r"\w+", written))
