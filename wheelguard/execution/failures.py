"""Make the record of a failure from an exception, a crash or a hang, and find where it happened."""

from __future__ import annotations

import dataclasses
import re
import signal
import traceback
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from wheelguard.environment.distribution import STANDARD_LIBRARY, Owner
from wheelguard.execution.events import Event, EventLog
from wheelguard.execution.records import AbsentName, Failure, FailureSite, Frame, Step
from wheelguard.execution.stack_sources import StackSources
from wheelguard.host import paths
from wheelguard.model import Outcome

_PACKAGE_FOLDER = Path(__file__).resolve().parent.parent
#: The frames of the hooks, the built-in probes and the import system, which no user wants to see.
_HIDDEN_FRAME = re.compile(
    rf"{re.escape(_PACKAGE_FOLDER.as_posix())}/(execution|probes)/|<frozen importlib"
    r"|/hooks/(wheelguard_\w+|sitecustomize)\.py"
)
#: A frame as ``traceback`` or ``faulthandler`` prints it.
_PRINTED_FRAME = re.compile(r'(?m)^ +File "(.*)", line (\d+),? in (.*)$')
_WINDOWS_DUMP_START = re.compile(r"(?m)^(Windows fatal exception: |Timeout \()")
#: On Windows, the code of the exception that has ended a process is its exit status.
_FIRST_WINDOWS_EXCEPTION = 0x80000000
_WINDOWS_EXCEPTIONS = {
    0x80000003: "a breakpoint",
    0xC0000005: "an access violation",
    0xC000001D: "an illegal instruction",
    0xC0000094: "a division by zero",
    0xC00000FD: "a stack overflow",
    0xC0000374: "heap corruption",
    0xC0000409: "abort or a failed security check",
    0xE06D7363: "an uncaught C++ exception",
}


def from_exception(
    step: Step, event: Event, output: str, sources: Mapping[str, str] | None = None
) -> Failure:
    """Make the failure that an event describes. ``sources`` has the code that is in no file."""
    # The exception itself comes first, and then the exceptions that led to it.
    chain = [(message, _shown_frames(frames)) for message, frames in event["chain"]]
    (detail, own_frames), *causes = chain
    tracebacks = [
        _format_traceback(message, frames, sources or {}) for message, frames in reversed(chain)
    ]
    return Failure(
        step=step,
        outcome="error",
        detail=detail,
        output=output,
        stack="\nThat led to this exception:\n\n".join(tracebacks),
        frames=own_frames,
        worker_frames=_worker_frames(causes[0][0]) if causes else (),
        classes=tuple(event["classes"]),
        causes="\n".join(message for message, _ in causes),
        missing=event["missing"],
        absent=AbsentName(*event["absent"]) if event.get("absent") else None,
    )


def _worker_frames(cause: str) -> tuple[Frame, ...]:
    """Read a worker's frames, which a pool gives as the text of the exception's cause."""
    class_name, _, text = cause.partition(":")
    if not class_name.endswith("RemoteTraceback"):
        return ()
    last_traceback = text.rpartition("Traceback (most recent call last):")[2]
    return _shown_frames(frames_in(last_traceback))


def _shown_frames(recorded: Iterable[Sequence[Any]]) -> tuple[Frame, ...]:
    """Convert the frames of an event, and leave out those that no user wants to see."""
    frames = []
    for file, line, function, span in recorded:
        frame = Frame(file=paths.slashed(file), line=line, function=function, span=span)
        if not is_hidden(frame.file):
            frames.append(frame)
    return tuple(frames)


def is_hidden(file: str) -> bool:
    """Say whether a file is a part of wheelguard's hooks or probes, or of the import system."""
    return _HIDDEN_FRAME.search(paths.slashed(file)) is not None


def _format_traceback(message: str, frames: Sequence[Frame], sources: Mapping[str, str]) -> str:
    if not frames:
        return f"{message}\n"
    lines = traceback.format_list([_frame_summary(frame, sources) for frame in frames])
    return "".join(["Traceback (most recent call last):\n", *lines, f"{message}\n"])


def _frame_summary(frame: Frame, sources: Mapping[str, str]) -> traceback.FrameSummary:
    source_lines = sources.get(frame.file, "").splitlines()
    text = None  # then traceback reads the line from the file
    if 1 <= frame.line <= len(source_lines):
        text = source_lines[frame.line - 1]
    return traceback.FrameSummary(frame.file, frame.line, frame.function, line=text)


def from_dump(
    step: Step,
    outcome: Outcome,
    detail: str,
    *,
    output: str,
    dump: str,
    signal_number: int | None = None,
) -> Failure:
    """Make the failure of a process that died or hung. ``dump`` is what faulthandler wrote."""
    stack = _shown_stacks(dump)
    innermost_first = frames_in(_failing_thread(stack))
    return Failure(
        step=step,
        outcome=outcome,
        detail=detail,
        output=output,
        stack=stack,
        frames=tuple(reversed(innermost_first)),
        signal=signal_number,
    )


def _shown_stacks(dump: str) -> str:
    """Cut a dump down to the frames that a user wants to see."""
    # On Windows, an earlier dump may be that of a fault which native code has handled.
    starts = [match.start() for match in _WINDOWS_DUMP_START.finditer(dump)]
    if starts:
        dump = dump[starts[-1] :]

    stacks, _, _ = dump.partition("\nExtension mod")
    lines = stacks.splitlines(keepends=True)
    return "".join(line for line in lines if not is_hidden(line))


def _failing_thread(stacks: str) -> str:
    """Return the stack of the thread that got the signal, or else that of the main thread."""
    threads = stacks.strip().split("\n\n")
    for thread in threads:
        if "Current thread" in thread:
            return thread
    return threads[-1]  # faulthandler writes the main thread last


def frames_in(text: str) -> tuple[Frame, ...]:
    """Read the frames of a printed stack."""
    return tuple(
        Frame(file=paths.slashed(file), line=int(line), function=function)
        for file, line, function in _PRINTED_FRAME.findall(text)
    )


def signal_name(number: int) -> str:
    """Return a signal's name, such as ``SIGSEGV``, or ``signal 40`` for a signal with no name."""
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"


def crash_detail(status: int) -> str | None:
    """Say what has killed a process with some exit status. None if the process has exited."""
    if status < 0:
        return f"killed by {signal_name(-status)}"
    if status >= _FIRST_WINDOWS_EXCEPTION:
        cause = _WINDOWS_EXCEPTIONS.get(status, "an unhandled exception")
        return f"killed by {cause} (0x{status:08X})"
    return None


def with_site(failure: Failure, log: EventLog, native: Sequence[str] = ()) -> Failure:
    """Add the site to a failure. ``native`` are the files that it crashed or hung in."""
    sources = StackSources(log)
    frames = [frame for frame in failure.frames if log.owner(frame.file) is not STANDARD_LIBRARY]
    user_frames = sources.user_frames(frames)

    if user_frames:
        innermost = user_frames[-1]
        location = log.location((innermost.file, innermost.line))
        uses = sources.uses_of_statement(user_frames)
        running = frames[frames.index(innermost) :]
    else:
        location = None
        uses = []
        running = frames

    called = sources.called_owners(failure, frames)
    site = FailureSite(
        location=location,
        native={log.label(file): log.owner(file) for file in native},
        called=called,
        used=sources.owners(uses) | {log.owner(frame.file) for frame in running},
        is_users_message=_is_users_message(failure, user_frames, called),
        has_tiny_floats=any(use.has_tiny_floats for use in uses),
    )
    return dataclasses.replace(failure, site=site)


def _is_users_message(
    failure: Failure, user_frames: Sequence[Frame], called: frozenset[Owner]
) -> bool:
    """Say whether the user's own code chose the words of a failure."""
    # A testing library may raise the assertion, but the assertion is about the user's values.
    if "AssertionError" in failure.classes:
        return True
    # Native code has no frames, so its exceptions seem to come from the line that called it.
    if called:
        return False
    return bool(user_frames) and failure.frames[-1] is user_frames[-1]
