"""Work out from a journal how its process failed."""

from __future__ import annotations

import dataclasses
import os
import re
import signal
from collections.abc import Sequence

from wheelguard.execution.command.journals import Journal
from wheelguard.execution.command.session import Session
from wheelguard.execution.command.waiting import SHELL_SIGNAL_OFFSET
from wheelguard.execution.events import Event
from wheelguard.execution.failures import frames_in, from_dump, from_exception, signal_name
from wheelguard.execution.records import Failure, IllegalInstruction, Step

#: How ``faulthandler`` begins a dump, and the words that follow for each signal.
_FATAL_ERROR = "Fatal Python error: "
_CRASH_SIGNALS = {
    "Segmentation fault": signal.SIGSEGV,
    "Aborted": signal.SIGABRT,
    "Bus error": signal.SIGBUS,
    "Illegal instruction": signal.SIGILL,
    "Floating": signal.SIGFPE,
}
_UP_TO_CRASH_STACKS = re.compile(rf"(?s).*?{_FATAL_ERROR}.*?\n\n")
#: The signals with which a program ends its own workers.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)

_INTERPRETER = re.compile(r"python|(ba|da|z)?sh$")
_TRACEBACK_HEADER = "Traceback (most recent call last):\n"
#: The last line of a traceback. The group is the exception's class without its module.
_EXCEPTION_LINE = re.compile(r"(?m)^(?:\w+\.)*(\w+)(?:: .*)?$")
_MOST_EXCEPTIONS = 8
#: A message of this length does not appear in another by chance.
_DISTINCTIVE_LENGTH = 16


def name_of(command: Sequence[str]) -> str:
    """Name a command: ``train.py`` for ``python -u train.py``, ``pip`` for ``python -m pip``."""
    program = os.path.basename(command[0])
    if not _INTERPRETER.match(program):
        return program

    # A later -c or -m is taken to be an option of the script.
    first_options = command[1:3]
    if "-c" in first_options:
        return f"{program} -c"
    if "-m" in first_options:
        module_index = command.index("-m") + 1
        if module_index < len(command):
            return os.path.basename(command[module_index])

    for word in command[1:]:
        if word.endswith((".py", ".sh")) or os.path.isfile(word):
            return os.path.basename(word)
    return program


def failures_of(journal: Journal, session: Session) -> list[Failure]:
    """List what went wrong in one process, as far as it can have to do with the command's end."""
    if not journal.events:  # not watched: all that is known is how the command ended
        return [command_failure(session)] if session.failed else []
    if journal.is_running:
        return _failures_of_running_process(journal, session)

    status = _exit_status(journal, session)
    signal_number = _fatal_signal(journal, status)
    if signal_number is not None:
        failures = _failures_from_signal(signal_number, journal, session)
        if failures:
            return failures

    exceptions = _relevant_exceptions(journal, session, status)
    if exceptions:
        return _failures_from_exceptions(exceptions, journal, session)
    if _is_error_status(status):
        return [_exit_status_failure(status, session)]
    return []


def native_files(journal: Journal, failure: Failure) -> tuple[str, ...]:
    """Name the files that were running when a process crashed or hung, the innermost first."""
    if failure.outcome == "timeout":
        return journal.waiting_in
    if journal.fault is not None and journal.fault.signal == failure.signal:
        return journal.fault.files
    return ()


def describe_normal_end(journal: Journal, session: Session) -> str:
    """Say how a process that did not fail ended. The text is empty if it just returned."""
    if journal.is_running:
        return "left running"
    status = _exit_status(journal, session)
    if status is not None and status < 0:
        return f"sent {signal_name(-status)}"
    return ""


def command_failure(session: Session) -> Failure:
    """Read the failure from the status and the output, where no journal tells more."""
    step = _command_step(session)
    if session.stopped:
        return Failure(step, outcome="timeout", detail=_stop_detail(session), output=session.output)

    signal_number = _killing_signal(session.status)
    if signal_number is not None:
        return Failure(
            step,
            outcome="crash",
            detail=f"killed by {signal_name(signal_number)}",
            output=session.output,
            signal=signal_number,
        )

    exception = _last_printed_exception(session.output)
    if exception is not None:
        return from_exception(step, exception, session.output)
    return _exit_status_failure(session.status, session)


def passed_on(journal: Journal, session: Session) -> list[Event]:
    """List the exceptions that a process caught, and that another process then died of."""
    if session.status == 0 or session.stopped:
        return []
    fatal_messages = _fatal_messages(session)
    caught = [event for event in journal.all("exception") if "is_fatal" not in event]
    return [event for event in caught if _is_quoted(event, fatal_messages)]


def _command_step(session: Session) -> Step:
    return Step("script", name_of(session.command))


def _stop_detail(session: Session) -> str:
    state = "interrupted" if session.stopped == "interrupt" else "still running"
    return f"{state} after {session.seconds:.1f} seconds"


def _is_error_status(status: int | None) -> bool:
    return status is not None and status > 0


def _exit_status_failure(status: int | None, session: Session) -> Failure:
    step = _command_step(session)
    return Failure(step, outcome="error", detail=f"exit status {status}", output=session.output)


def _killing_signal(status: int) -> int | None:
    """Return the signal that killed the command, or the last program of a shell script."""
    if status < 0:
        return -status
    # A program may also choose such a status itself, so only the usual causes of a crash count.
    number = status - SHELL_SIGNAL_OFFSET
    if number in _CRASH_SIGNALS.values() or number == signal.SIGKILL:
        return number
    return None


def _last_printed_exception(output: str) -> Event | None:
    """Make an event from the last traceback in some output."""
    _, header, last_traceback = output.rpartition(_TRACEBACK_HEADER)
    if not header:
        return None
    match = _EXCEPTION_LINE.search(last_traceback)
    if match is None:
        return None
    message, class_name = match.group(0, 1)
    return {
        "chain": [(message, frames_in(last_traceback))],
        "classes": [class_name],
        "missing": None,
    }


def _exit_status(journal: Journal, session: Session) -> int | None:
    """Return an ended process's status as ``subprocess`` gives it, or None if nobody saw it."""
    if journal.pid == session.pid:
        return session.status
    if journal.status is not None:
        return journal.status
    # Without a tracer, only the process's own events can tell.
    exits = journal.all("exit")
    return exits[-1]["status"] if exits else None


def _fatal_signal(journal: Journal, status: int | None) -> int | None:
    if status is not None and status < 0:
        return -status
    # The process's own handler for the fault chose a status, and Python never got to its exit.
    if journal.fault and status and not journal.all("exit"):
        return journal.fault.signal

    _, _, description = journal.dump.partition(_FATAL_ERROR)
    for words, number in _CRASH_SIGNALS.items():
        if description.startswith(words):
            return number
    return None


def _failures_of_running_process(journal: Journal, session: Session) -> list[Failure]:
    if not session.stopped:  # the command ended by itself, and left this process behind
        return _failures_from_exceptions(passed_on(journal, session), journal, session)
    hang = from_dump(
        _command_step(session),
        "timeout",
        _stop_detail(session),
        output=session.output,
        dump=journal.dump,
    )
    return [hang]


def _failures_from_signal(number: int, journal: Journal, session: Session) -> list[Failure]:
    """List the failures of a process that a signal killed. A worker may be killed on purpose."""
    if number in _STOP_SIGNALS and journal.pid != session.pid:
        return []
    if number == signal.SIGKILL:
        # Another process may have killed this worker, and then died of the worker's exception.
        quoted = passed_on(journal, session)
        if quoted:
            return _failures_from_exceptions(quoted, journal, session)

    is_alarm = number == signal.SIGALRM  # the program has set a time limit of its own
    failure = from_dump(
        _command_step(session),
        "timeout" if is_alarm else "crash",
        f"killed by {signal_name(number)}",
        output=session.output,
        dump=journal.dump if is_alarm else _crash_dump(journal, number),
        signal_number=number,
    )
    if number == signal.SIGILL:
        failure = dataclasses.replace(failure, instruction=_illegal_instruction(journal))
    return [failure]


def _illegal_instruction(journal: Journal) -> IllegalInstruction | None:
    """Return the instruction that the tracer saw, or that an emulated process has reported."""
    reported = journal.all("illegal instruction")
    if reported:
        return IllegalInstruction.from_event(reported[-1])
    return journal.fault.instruction if journal.fault else None


def _crash_dump(journal: Journal, number: int) -> str:
    """Return the stacks that were written for a fatal signal. Other signals leave none."""
    is_traced_fault = journal.fault is not None and journal.fault.signal == number
    if number in _CRASH_SIGNALS.values() or is_traced_fault:
        return _UP_TO_CRASH_STACKS.sub("", journal.dump, count=1)
    return ""


def _relevant_exceptions(journal: Journal, session: Session, status: int | None) -> list[Event]:
    """List the exceptions that count. A caught exception may still be why the command failed."""
    events = journal.all("exception")
    fatal = [event for event in events if "is_fatal" in event]
    if fatal:
        return [] if status == 0 else fatal

    # The process has formatted a traceback for these, or Python has printed one.
    shown = [event for event in events if "is_glimpsed" not in event]
    process_failed = _is_error_status(status)
    if session.status == 0 or session.stopped:
        if process_failed:
            return shown
        # No error status needs explaining, so only what the program never handled counts.
        return [event for event in shown if "is_ignored" in event]

    # Another process died of an exception. This one matters only if that exception came from here.
    if not process_failed and _fatal_messages(session):
        return passed_on(journal, session)
    if shown:
        return shown
    return [event for event in events if _is_quoted(event, session.output)]


def _fatal_messages(session: Session) -> str:
    """Join the messages of all exceptions that ended a process, and of their causes."""
    messages: list[str] = []
    for journal in session.journals:
        for event in journal.all("exception"):
            if "is_fatal" in event:
                messages.extend(message for message, _ in event["chain"])
    return "\n".join(messages)


def _is_quoted(event: Event, text: str) -> bool:
    """Say whether a text has an exception's class and message, or a long message alone."""
    message, _frames = event["chain"][0]
    first_line = message.partition("\n")[0]
    words = first_line.partition(": ")[2]
    if words not in text:
        return False
    class_name = event["classes"][0]
    return class_name in text or len(words) >= _DISTINCTIVE_LENGTH


def _failures_from_exceptions(
    events: Sequence[Event], journal: Journal, session: Session
) -> list[Failure]:
    # An exception may have been seen at several points on its way up. The last has the most frames.
    distinct: dict[object, Event] = {}
    for event in events:
        message, frames = event["chain"][0]
        innermost_frame = frames[-1] if frames else None
        distinct[message, innermost_frame] = event
    latest = list(distinct.values())[-_MOST_EXCEPTIONS:]

    step = _command_step(session)
    sources = {event["name"]: event["text"] for event in journal.all("source")}
    return [from_exception(step, event, session.output, sources) for event in latest]
