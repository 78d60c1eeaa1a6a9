"""Make the record of a failure from an exception, a crash or a hang, and find where it happened."""

from __future__ import annotations

import dataclasses
import os
import re
import signal
import sys
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelguard.environment.distribution import STANDARD_LIBRARY, Dist, Owner, is_native
from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.records import Failure, FailureSite, Frame, Step
from wheelguard.host import paths
from wheelguard.imports.uses import SourceReader, Uses
from wheelguard.model import Outcome
from wheelguard.text.python_source import parse_source

_HOME = Path(__file__).resolve().parent.parent
#: The frames of the hooks, the built-in probes and the import system, which no user wants to see.
_NOT_SHOWN = re.compile(
    rf"{re.escape(_HOME.as_posix())}/(execution|probes)/|<frozen importlib"
    r"|/hooks/(wheelguard_\w+|sitecustomize)\.py"
)
_FRAME = re.compile(r'(?m)^ +File "(.*)", line (\d+),? in (.*)$')
_WINDOWS_DUMP = re.compile(r"(?m)^(Windows fatal exception: |Timeout \()")
_OPENS_LIBRARY = ("__init__", "LoadLibrary", "dlopen", "_load_library")
#: These are raised before a function starts, so no native code has run.
_WRONG_ARGUMENTS = re.compile(r"TypeError: [\w.<>]+\(\) (takes|missing|got) |ctypes.ArgumentError")


def from_exception(
    step: Step, event: Event, output: str, sources: Mapping[str, str] | None = None
) -> Failure:
    """Make the failure that an event describes. ``sources`` has the code that is in no file."""
    chain = [(said, _shown(map(_frame, frames))) for said, frames in event["chain"]]
    detail, frames = chain[0]
    tracebacks = (_traceback(*each, sources or {}) for each in chain[::-1])
    stack = "\nThat led to this exception:\n\n".join(tracebacks)
    causes = "\n".join(said for said, _ in chain[1:])
    classes, missing = tuple(event["classes"]), event["missing"]
    return Failure(step, "error", detail, output, stack, frames, classes, causes, missing)


def from_dump(
    step: Step, outcome: Outcome, detail: str, output: str, dump: str, number: int | None = None
) -> Failure:
    """Make the failure of a process that died or hung. ``dump`` is what faulthandler wrote."""
    # On Windows, an earlier dump may be that of a fault which native code has handled.
    dump = dump[max((each.start() for each in _WINDOWS_DUMP.finditer(dump)), default=0) :]
    lines = dump.partition("\nExtension mod")[0].splitlines(keepends=True)
    stack = "".join(line for line in lines if not _NOT_SHOWN.search(paths.slashed(line)))
    # The thread that got the signal, or else the main one, which comes last.
    threads = stack.strip().split("\n\n")
    frames = frames_in(next((each for each in threads if "Current thread" in each), threads[-1]))
    return Failure(step, outcome, detail, output, stack, frames[::-1], signal=number)


def frames_in(text: str) -> tuple[Frame, ...]:
    """Read the frames of a printed stack."""
    return tuple(_frame((file, int(line), name)) for file, line, name in _FRAME.findall(text))


def _frame(fields: Sequence[Any]) -> Frame:
    return Frame(paths.slashed(fields[0]), *fields[1:])


def signal_name(number: int) -> str:
    """Return ``SIGSEGV``, or ``signal 40``."""
    return {each.value: each.name for each in signal.Signals}.get(number, f"signal {number}")


def located(failure: Failure, log: EventLog, native: Sequence[str] = ()) -> Failure:
    """Add the site to a failure. ``native`` are the files that it crashed or hung in."""
    frames = [each for each in failure.frames if log.owner(each.file) is not STANDARD_LIBRARY]
    users = [frame for frame in frames if log.owner(frame.file).kind == "user"]
    sources = _Sources(log)
    results = (
        sources.follow(users, sources.reader(users[-1]).results(users[-1].line)) if users else []
    )
    below = frames[frames.index(users[-1]) :] if users else frames
    called = sources.called(failure, frames)
    site = FailureSite(
        location=log.location(users[-1][:2]) if users else None,
        native={log.label(file): log.owner(file) for file in native},
        called=called,
        used=sources.owners(results) | {log.owner(frame.file) for frame in below},
        is_users_message="AssertionError" in failure.classes
        or (bool(users) and failure.frames[-1] is users[-1] and not called),
        has_tiny_floats=any(each.has_tiny_floats for each in results),
    )
    return dataclasses.replace(failure, site=site)


class _Sources:
    """Reads from the source which packages the lines on a stack call."""

    def __init__(self, log: EventLog) -> None:
        self._log = log

    def called(self, failure: Failure, frames: Sequence[Frame]) -> frozenset[Owner]:
        """Find whose native call was running. ``frames`` leaves the standard library out."""
        if not frames or _WRONG_ARGUMENTS.match(failure.detail):
            return frozenset()
        frame, owner = frames[-1], self._log.owner(frames[-1].file)
        deeper = failure.frames[len(failure.frames) - failure.frames[::-1].index(frame) :]
        is_opening = bool(deeper) and all(
            "/ctypes/" in each.file and each.function in _OPENS_LIBRARY for each in deeper
        )
        if deeper and not is_opening:
            return frozenset([STANDARD_LIBRARY])
        if is_native(frame.file) or (is_opening and isinstance(owner, Dist)):  # Cython has frames
            return frozenset([owner])
        callee = self.reader(frame).callee(frame.line, None if is_opening else frame.span)
        if not isinstance(owner, Dist):
            users = [each for each in frames if self._log.owner(each.file).kind == "user"]
            return self.owners(self.follow(users, callee))
        is_own = callee.takes_arguments or callee.packages - sys.stdlib_module_names
        return self.owners([callee]) | ({owner} if is_own or "ctypes" in callee.packages else set())

    def follow(self, frames: Sequence[Frame], innermost: Uses) -> list[Uses]:
        """Add the arguments of the callers, for as long as a line depends on its arguments."""
        found = [innermost]
        for frame in reversed(frames[:-1]):
            if not found[-1].takes_arguments:
                break
            found.append(self.reader(frame).arguments(frame.line))
        return found

    def owners(self, found: Iterable[Uses]) -> frozenset[Owner]:
        """Return the owners of the packages that some lines lead to."""
        site, packages = self._log.environment.site, {p for each in found for p in each.packages}
        if not packages:
            return frozenset()
        dists = (*site.distributions.values(), *site.own_code.values())
        owners: set[Owner] = {
            dist
            for dist in dists
            if any(module.partition(".")[0] in packages for module in dist.modules)
            or (dist.kind == "user" and not dist.modules and "ctypes" in packages)
        }
        return frozenset(
            owners | ({STANDARD_LIBRARY} if packages & sys.stdlib_module_names else set())
        )

    def reader(self, frame: Frame) -> SourceReader:
        """Open a frame's source. It is empty if it came from standard input, or is gone."""
        log = self._log
        entries = [entry for event in log.all("path")[-1:] for entry in event["entries"]]

        def own_source(module: str) -> bytes | None:
            stems = (f"{each}/{module.replace('.', '/')}" for each in (folder, *entries))
            files = (f"{stem}{end}" for stem in stems for end in (".py", "/__init__.py"))
            file = next(filter(os.path.isfile, files), None)
            return Path(file).read_bytes() if file and log.owner(file).kind == "user" else None

        folder = os.path.dirname(frame.file)
        if frame.file in log.sources:
            # All cells share their names. This cell comes first, so that it keeps its line numbers.
            cells = [each["text"] for each in log.all("source") if "is_cell" in each]
            texts = dict.fromkeys([log.sources[frame.file], *cells])
            encoded = (text.encode(errors="replace") for text in texts)
            first = next(encoded)
            return SourceReader(b"\n".join([first, *filter(parse_source, encoded)]), own_source)
        try:
            if frame.file == "<string>":
                command = [word for event in log.all("start") for word in event.get("command", ())]
                return SourceReader(os.fsencode(command[command.index("-c") + 1]), own_source)
            return SourceReader(Path(log.cwd, frame.file).read_bytes(), own_source)
        except (OSError, ValueError):
            return SourceReader(b"", own_source)


def _shown(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    return tuple(frame for frame in frames if not _NOT_SHOWN.search(frame.file))


def _traceback(message: str, frames: Sequence[Frame], sources: Mapping[str, str]) -> str:
    def summary(frame: Frame) -> traceback.FrameSummary:
        text = sources.get(frame.file, "").splitlines()[frame.line - 1 : frame.line]
        return traceback.FrameSummary(*frame[:3], line=text[0] if text else None)

    lines = traceback.format_list(list(map(summary, frames)))
    return "".join(["Traceback (most recent call last):\n" * bool(lines), *lines, f"{message}\n"])
