"""Read from the source code which packages the lines on a failing stack call."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist, Owner, is_native
from wheelguard.execution.events import EventLog
from wheelguard.execution.records import Failure, Frame
from wheelguard.imports.uses import SourceReader, Uses
from wheelguard.text.python_source import parse_source

#: The functions of ctypes through which a library is opened.
_CTYPES_OPENERS = ("__init__", "LoadLibrary", "dlopen", "_load_library")
#: These are raised before a function starts, so no native code has run.
_WRONG_ARGUMENTS = re.compile(r"TypeError: [\w.<>]+\(\) (takes|missing|got) |ctypes.ArgumentError")


class StackSources:
    """The source code behind the frames of one process."""

    def __init__(self, log: EventLog) -> None:
        self._log = log

    def user_frames(self, frames: Iterable[Frame]) -> list[Frame]:
        """Return the frames that run the user's own code."""
        return [frame for frame in frames if self._log.owner(frame.file).kind == "user"]

    def uses_of_statement(self, user_frames: Sequence[Frame]) -> list[Uses]:
        """Find where the values in the user's innermost statement come from."""
        innermost = user_frames[-1]
        return self._with_callers(self._reader(innermost).results(innermost.line), user_frames)

    def called_owners(self, failure: Failure, frames: Sequence[Frame]) -> frozenset[Owner]:
        """Find whose native call was running. ``frames`` leaves the standard library out."""
        if not frames or _WRONG_ARGUMENTS.match(failure.detail):
            return frozenset()
        frame = frames[-1]
        owner = self._log.owner(frame.file)

        stdlib_frames = _frames_called_by(frame, failure.frames)
        is_opening_library = _opens_library(stdlib_frames)
        if stdlib_frames and not is_opening_library:
            return frozenset([STANDARD_LIBRARY])
        if is_native(frame.file):  # Cython adds frames for its compiled code
            return frozenset([owner])
        if is_opening_library and isinstance(owner, Dist):
            return frozenset([owner])

        span = None if is_opening_library else frame.span
        callee = self._reader(frame).callee(frame.line, span)
        if not isinstance(owner, Dist):
            return self.owners(self._with_callers(callee, self.user_frames(frames)))
        if _may_be_own_native_code(callee):
            return self.owners([callee]) | {owner}
        return self.owners([callee])

    def owners(self, uses: Iterable[Uses]) -> frozenset[Owner]:
        """Return the owners of the packages that some lines lead to."""
        packages: set[str] = set()
        for use in uses:
            packages.update(use.packages)
        if not packages:
            return frozenset()

        site = self._log.environment.site
        dists = [*site.distributions.values(), *site.own_code.values()]
        owners: set[Owner] = {dist for dist in dists if _is_reached_through(dist, packages)}
        if packages & sys.stdlib_module_names:
            owners.add(STANDARD_LIBRARY)
        return frozenset(owners)

    def _with_callers(self, innermost: Uses, frames: Sequence[Frame]) -> list[Uses]:
        """Add the arguments of the callers, for as long as a line depends on its arguments."""
        uses = [innermost]
        callers = frames[:-1]
        for caller in reversed(callers):
            if not uses[-1].takes_arguments:
                break
            uses.append(self._reader(caller).arguments(caller.line))
        return uses

    def _reader(self, frame: Frame) -> SourceReader:
        read_module = functools.partial(self._users_module, os.path.dirname(frame.file))
        return SourceReader(self._source_of(frame.file), read_module)

    def _source_of(self, file: str) -> bytes:
        """Return the source of a frame's file. It is empty for standard input or a lost file."""
        if file in self._log.sources:
            return self._source_with_cells(file)
        try:
            if file == "<string>":
                return self._source_on_command_line()
            return Path(self._log.cwd, file).read_bytes()
        except (OSError, ValueError):
            return b""

    def _source_with_cells(self, name: str) -> bytes:
        """Join code that is in no file with a notebook's cells, since all cells share their names.

        The code itself comes first, so that it keeps its line numbers.
        """
        own_text = self._log.sources[name]
        cell_texts = [event["text"] for event in self._log.all("source") if "is_cell" in event]

        parts = [own_text.encode(errors="replace")]
        for text in dict.fromkeys(cell_texts):
            source = text.encode(errors="replace")
            # A cell with a syntax error would make the whole unreadable.
            if text != own_text and parse_source(source):
                parts.append(source)
        return b"\n".join(parts)

    def _source_on_command_line(self) -> bytes:
        """Return the argument of ``python -c``, or nothing if the process had no such option."""
        for event in self._log.all("start"):
            command = event.get("command", ())
            if "-c" in command:
                return os.fsencode(command[command.index("-c") + 1])
        return b""

    def _users_module(self, first_folder: str, module: str) -> bytes | None:
        """Return the source of a module, if the module is the user's own."""
        file = self._find_module(first_folder, module)
        if file is None or self._log.owner(file).kind != "user":
            return None
        return Path(file).read_bytes()

    def _find_module(self, first_folder: str, module: str) -> str | None:
        folders = [first_folder]
        path_events = self._log.all("path")
        if path_events:
            folders.extend(path_events[-1]["entries"])

        for folder in folders:
            stem = f"{folder}/{module.replace('.', '/')}"
            for file in (f"{stem}.py", f"{stem}/__init__.py"):
                if os.path.isfile(file):
                    return file
        return None


def _frames_called_by(frame: Frame, stack: Sequence[Frame]) -> list[Frame]:
    """Return the frames below the last occurrence of a frame, the innermost first."""
    called = []
    for other in reversed(stack):
        if other == frame:
            break
        called.append(other)
    return called


def _opens_library(frames: Sequence[Frame]) -> bool:
    """Say whether some frames are those of ctypes while it opens a library."""
    if not frames:
        return False
    return all("/ctypes/" in frame.file and frame.function in _CTYPES_OPENERS for frame in frames)


def _may_be_own_native_code(callee: Uses) -> bool:
    """Say whether a call in a distribution's Python code may lead to its own native code."""
    # The callee came in as an argument, such as ``self``, so the source does not say whose it is.
    if callee.takes_arguments:
        return True
    if "ctypes" in callee.packages:
        return True
    return bool(callee.packages - sys.stdlib_module_names)


def _is_reached_through(dist: Dist, packages: set[str]) -> bool:
    """Say whether a call into one of some top-level packages can run a distribution's code."""
    # A library of the user's own has no module, and is called through ctypes.
    if dist.kind == "user" and not dist.modules:
        return "ctypes" in packages
    return any(module.partition(".")[0] in packages for module in dist.modules)
