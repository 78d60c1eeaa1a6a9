"""Find the failures of a probe that its exit status does not show, such as a worker's death.

``inside/wheelguard_probe.py`` writes the journal that is read here.
"""

from __future__ import annotations

import dataclasses
import re
import signal
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.environment.distribution import STANDARD_LIBRARY
from wheelguard.execution import failures
from wheelguard.execution.events import Event, EventLog, read_events
from wheelguard.execution.records import Failure, Frame, Step
from wheelguard.execution.stack_lines import stack_of
from wheelguard.execution.uncalled_tests import has_skipped_all_tests, uncalled_tests
from wheelguard.text.prose import listing

#: How faulthandler starts its dump, for each signal that a fault of native code gives.
_FAULTS = {
    "SIGSEGV": "Fatal Python error: Segmentation fault",
    "SIGABRT": "Fatal Python error: Aborted",
    "SIGILL": "Fatal Python error: Illegal instruction",
    "SIGBUS": "Fatal Python error: Bus error",
    "SIGFPE": "Fatal Python error: Floating",
}
#: These signals ask a process to stop. They are no accident, whoever has sent them.
_REQUESTS_TO_STOP = ("SIGTERM", "SIGINT", "SIGHUP", "SIGPIPE")
#: Only a program sends these, and a child may raise one for itself to test its handlers.
_USER_SIGNALS = ("SIGUSR1", "SIGUSR2")
#: A shell adds this to the number of the signal that has killed its command.
_SHELL_SIGNAL_OFFSET = 128
#: What Python 3.7 prints for the exception of a finalizer: the frames, and the message.
_PRINTED_FINALIZER = re.compile(r"Exception ignored in: .*\n(Traceback .*\n(?: .*\n)+(.*))")
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\r?\n(?: .*\n)+.+")
_PLACES = {
    "thread": "a thread",
    "finalizer": "a finalizer or callback",
    "task": "a task whose result was never read",
    "uncaught": "a callback",
}


class HiddenFailures:
    """The failures in the journal of one run."""

    def __init__(self, journal: Path, log: EventLog) -> None:
        self._journal = journal
        self._log = log
        self._events = read_events(journal) if journal.exists() else []
        #: By process id. A worker that was forked has two such events, and the later says more.
        self._starts = {event["child"]: event for event in self._all("started")}

    def death(self, number: int, step: Step, output: str) -> Failure | None:
        """Return the first failure of a worker, a thread or a finalizer of a step."""
        return next(self._deaths(number, step, output), None)

    def untested(self, number: int, step: Step, output: str) -> Failure | None:
        """Return a failure if a script has passed although its tests failed or never ran."""
        for event in self._all("tests failed"):
            if event["step"] == number:
                detail = f"{event['runner']} reported a failure, and the script ignored that"
                return Failure(step, outcome="error", detail=detail, output=output)

        names = uncalled_tests(self._events, number)
        if not names:
            return None
        pronoun = "them" if len(names) > 1 else "that"
        detail = f"defines {listing(names)}, and never calls {pronoun}"
        return Failure(step, outcome="error", detail=detail, output=output, is_empty_probe=True)

    def has_skipped_all_tests(self, number: int) -> bool:
        """Say whether the test runner of a script has skipped all of its tests."""
        return has_skipped_all_tests(self._events, number)

    def was_killed(self, pid: int) -> bool:
        """Say whether a worker was sent a signal, or died of one."""
        if any(event["child"] in (pid, None) for event in self._all("signalled")):
            return True
        return any(event["child"] == pid and event["status"] < 0 for event in self._all("ended"))

    def _all(self, kind: str) -> list[Event]:
        return [event for event in self._events if event["event"] == kind]

    def _deaths(self, number: int, step: Step, output: str) -> Iterator[Failure]:
        for event in self._exceptions_before_signals():
            start = self._starts.get(event["pid"])
            if (start or event)["step"] != number:
                continue
            failure = failures.from_exception(step, event, output)
            if self._counts(failure, event, start):
                yield _with_place(failure, _place_of_exception(event, start))

        if step.kind in ("script", "exit") and self._log.environment.interpreter.version.startswith(
            "3.7."
        ):
            yield from self._printed_finalizers(step, output)

        for start in self._starts.values():
            if start["step"] == number and (failure_of_child := self._ending(start, step, output)):
                yield failure_of_child

    def _printed_finalizers(self, step: Step, output: str) -> Iterator[Failure]:
        """Read the exceptions of the user's finalizers from the output, where no hook gets them."""
        for stack, message in _PRINTED_FINALIZER.findall(output):
            frames = failures.frames_in(stack)
            if self._has_users_code(frames):
                failure = Failure(
                    step, outcome="error", detail=message, output=output, stack=stack, frames=frames
                )
                yield _with_place(failure, _PLACES["finalizer"])

    def _exceptions_before_signals(self) -> Iterator[Event]:
        """Yield the exceptions, but none that a worker had after it was told to stop."""
        signalled: set[int | None] = set()
        for event in self._events:
            if event["event"] == "signalled":
                signalled.add(event["child"])
            elif event["event"] == "exception":
                is_worker = event["pid"] in self._starts
                is_stopped = is_worker and not signalled.isdisjoint([event["pid"], None])
                if not is_stopped or "AssertionError" in event["classes"]:
                    yield event

    def _counts(self, failure: Failure, event: Event, start: Event | None) -> bool:
        """Say whether an exception is the probe's, and not a library's own business."""
        if self._has_users_code(failure.frames):
            return True
        if start is not None and not self._is_started_by_user(start):
            return False
        if event["place"] == "task":
            # The traceback of a task in another process is only text.
            return "AssertionError" in failure.classes
        if not event["is_for_script"] or "SystemExit" in failure.classes:
            return False
        return event["place"] != "finalizer" or not self._is_noise_of_finalizer(failure)

    def _is_noise_of_finalizer(self, failure: Failure) -> bool:
        """Say whether a library's finalizer has raised what healthy programs often print."""
        # The first is typical of an object whose constructor has refused its arguments.
        if "AttributeError" in failure.classes or "Warning" in failure.classes:
            return True
        # Such as asyncio's "Event loop is closed", or a parent's exit handlers in a fork.
        return {self._log.owner(frame.file) for frame in failure.frames} == {STANDARD_LIBRARY}

    def _ending(self, start: Event, step: Step, output: str) -> Failure | None:
        """Return the failure of a child that was killed, or that exited with an error."""
        pid = start["child"]
        dump_file = Path(f"{self._journal}.{pid}")
        dump = dump_file.read_text("utf-8", "replace") if dump_file.exists() else ""
        status = self._status(start, dump)
        if status is None:
            return None
        traceback = self._unread_traceback(start, status, output)
        if self._is_intended(start, status, has_unread_traceback=bool(traceback)):
            return None

        signal_number = -status if status < 0 else None
        crash = failures.crash_detail(status)
        how = f"was {crash}" if crash else f"exited with status {status}"
        if traceback:
            how += f": {traceback.splitlines()[-1]}"
            if traceback not in output:
                output += traceback
        failure = failures.from_dump(
            step,
            "crash" if crash else "error",
            f"{_name_of(start)} {how}",
            output=output,
            dump=dump,
            signal_number=signal_number,
        )
        # A library may try something in a child, to learn whether that crashes.
        if self._is_started_by_user(start) or self._has_users_code(_frames_of_task(failure)):
            return failure
        return None

    def _status(self, start: Event, dump: str) -> int | None:
        """Return a child's exit status if that is known and not 0. A signal's is negative."""
        # A dump also tells of a crash where nobody has waited for the child.
        for name, first_words in _FAULTS.items():
            if dump.startswith(first_words):
                return -signal.Signals[name]

        for event in self._all("ended"):
            if event["child"] == start["child"]:
                status: int = event["status"]
                shell_signal = status - _SHELL_SIGNAL_OFFSET
                if _is_program(start) and failures.signal_name(shell_signal) in _FAULTS:
                    return -shell_signal
                return status
        return None

    def _unread_traceback(self, start: Event, status: int, output: str) -> str:
        """Return the traceback that has ended a Python child, unless the probe has read it."""
        pid = start["child"]
        if start["kind"] != "python" or status != 1:
            return ""
        if any(event["child"] == pid for event in self._all("errors read")):
            return ""
        texts = [event["text"] for event in self._all("errors captured") if event["child"] == pid]
        # A traceback in the step's output is surely this child's only if no other child has failed.
        is_only_failure = all(event["child"] == pid for event in self._all("ended"))
        if is_only_failure and any(event["child"] == pid for event in self._all("errors printed")):
            texts.append(output)
        for text in texts:
            if tracebacks := _TRACEBACK.findall(text):
                return f"{tracebacks[-1]}\n"
        return ""

    def _is_intended(self, start: Event, status: int, *, has_unread_traceback: bool) -> bool:
        """Say whether the probe has caused a child's end, or has dealt with that end."""
        pid = start["child"]
        sent = {
            event["signal"] for event in self._all("signalled") if event["child"] in (pid, None)
        }
        is_examined = any(event["child"] == pid for event in self._all("examined"))
        if failures.crash_detail(status) is None:
            # Many programs other than Python give an answer through their status, as grep does.
            # A probe that reads what a program prints may judge it by that.
            is_read = start.get("is_read", False) and not has_unread_traceback
            is_judged_otherwise = start["kind"] == "program" or is_read
            return is_examined or bool(sent) or is_judged_otherwise
        if -status in sent or failures.signal_name(-status) in _REQUESTS_TO_STOP:
            return True
        if failures.signal_name(-status) in _USER_SIGNALS:
            return is_examined
        return is_examined and _is_program(start)

    def _is_started_by_user(self, start: Event) -> bool:
        """Say whether the user's code has started a child, and no library."""
        parent = self._starts.get(start["pid"])
        for line in reversed(stack_of(start)):
            if not line.file.startswith("<") and self._log.owner(line.file) is not STANDARD_LIBRARY:
                return self._is_users_file(line.file)
        # A pool replaces its workers in a thread of its own.
        return start["kind"] == "worker" and parent is None

    def _has_users_code(self, frames: Sequence[Frame]) -> bool:
        return any(self._is_users_file(frame.file) for frame in frames)

    def _is_users_file(self, file: str) -> bool:
        if file.startswith("<") or failures.is_hidden(file):
            return False
        return self._log.owner(file).kind == "user"


def _is_program(start: Event) -> bool:
    return start["kind"] in ("python", "program")


def _name_of(start: Event) -> str:
    if _is_program(start):
        return f"the subprocess {start['name']}"
    return "a forked process" if start["kind"] == "fork" else "a worker process"


def _place_of_exception(event: Event, start: Event | None) -> str:
    place = _PLACES[event["place"]]
    if start is None:
        return place
    if event["place"] == "uncaught":
        return _name_of(start)
    return f"{place} of {_name_of(start)}"


def _with_place(failure: Failure, place: str) -> Failure:
    """Say in the first line of a failure's detail where its exception was raised."""
    first_line, newline, rest = failure.detail.partition("\n")
    return dataclasses.replace(failure, detail=f"{first_line} (in {place}){newline}{rest}")


def _frames_of_task(failure: Failure) -> Sequence[Frame]:
    """Return the frames of a worker's own work. A fork also has the frames of its parent."""
    for index in reversed(range(len(failure.frames))):
        if failure.frames[index].function == "_bootstrap":
            return failure.frames[index:]
    return ()
