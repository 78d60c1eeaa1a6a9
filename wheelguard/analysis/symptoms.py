"""Read what a failure's signal and messages say, apart from any hazard."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence

from wheelguard.environment.distribution import STANDARD_LIBRARY
from wheelguard.execution.records import CommandRecord, Failure, ObservedRecord
from wheelguard.model import Outcome

#: Stands for the signals that Windows lacks. No failure has a negative signal.
_NO_SUCH_SIGNAL = -1
SIGKILL = getattr(signal, "SIGKILL", _NO_SUCH_SIGNAL)
_SIGALRM = getattr(signal, "SIGALRM", _NO_SUCH_SIGNAL)
_SIGBUS = getattr(signal, "SIGBUS", _NO_SUCH_SIGNAL)
#: The signals that a fault of native code gives.
_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)

_NO_SHARED_MEMORY = re.compile(
    r"(insufficient|out of|unable to|not enough).*(shared memory|\bshm\b)|No space left on",
    re.IGNORECASE,
)
#: "cannot allocate memory in static TLS block" is the loader's message, and no lack of memory.
_NO_MEMORY = re.compile(
    r"MemoryError|bad_alloc|out of memory|Cannot allocate memory(?! in)", re.IGNORECASE
)
#: What a library prints when it fails. Source lines in a traceback, and warnings, are not that.
_COMPLAINT = re.compile(
    r"^(?![ >]|.*warn).*(?:error|fatal|fail|cannot|unable|what\(\)).*$",
    re.IGNORECASE | re.MULTILINE,
)
#: A file name such as ``photo.png``, which must not count as naming a library.
_DATA_FILE = re.compile(r"\S*\.(?!so\b)[A-Za-z]\w{1,3}\b(?![.:]\w)")
#: How much of the output is searched for the reason why a process ended.
_LAST_LINES = 3


def outcome(failure: Failure) -> Outcome:
    """Return a failure's outcome. A failed assertion is the user's own test of a result."""
    return "wrong-result" if "AssertionError" in failure.classes else failure.outcome


def is_worker(record: ObservedRecord) -> bool:
    """Say whether a process works for another: a worker, or a notebook's kernel."""
    return isinstance(record, CommandRecord) and record.role.kind != "main"


def is_from_outside(failure: Failure) -> bool:
    """Say whether a process was killed by a signal that no fault of native code gives."""
    if failure.outcome != "crash" or failure.signal is None:
        return False
    return failure.signal not in _FAULTS


def was_stopped(failure: Failure) -> bool:
    """Say whether a command's process was stopped while it ran, and not by an alarm of its own."""
    return failure.outcome == "timeout" and failure.signal != _SIGALRM


def library_words(failure: Failure) -> str:
    """Return what libraries said about a failure, without the user's own words."""
    if failure.step.kind != "script":
        return failure.text

    messages = _complaints(failure)
    if not failure.site.is_users_message:
        messages += [failure.detail, failure.causes]
    text = _DATA_FILE.sub("", "\n".join(messages))
    file_names = [file.rpartition("/")[2] for file in failure.site.native]
    return "\n".join([text, *file_names])


def _complaints(failure: Failure) -> list[str]:
    """List the lines in which native libraries said that something went wrong."""
    # The output also has the traceback, which repeats the messages of the exceptions.
    lines = [failure.detail.partition("\n")[0], *failure.causes.splitlines()]
    raised = [line for line in lines if line.strip()]  # an empty line is a part of every line
    complaints = []
    for line in _COMPLAINT.findall(failure.output):
        if not any(message in line for message in raised):
            complaints.append(line)
    return complaints


def is_same(in_command: Failure, in_order: Failure, record: ObservedRecord) -> bool:
    """Say whether a failure of the user's command is the same as a failure of an import order.

    ``record`` is the run of the import order.
    """
    if in_command.step.kind == "import":
        return _is_same_import_failure(in_command, in_order)

    if in_order.step.kind in ("import", "exit"):
        # Such a crash may leave no stack, and then the command's step is not known.
        if in_command.frames or in_command.signal is None:
            return False
        return in_command.signal == in_order.signal

    # The program may have survived a library's message, and failed elsewhere later.
    probed = record.targets.get(in_order.step.target or "") or STANDARD_LIBRARY
    involved = in_command.site.used | in_command.site.called
    if in_command.frames and probed not in involved:
        return False

    is_raised_by_library = bool(in_command.classes) and not in_command.site.is_users_message
    if is_raised_by_library and in_command.symptom == in_order.symptom:
        return True

    # A progress bar may stand before a library's message, on the same line.
    endings = tuple(_complaints(in_order))
    return any(line.endswith(endings) for line in _complaints(in_command))


def _is_same_import_failure(first: Failure, second: Failure) -> bool:
    if first.step.name != second.step.name:
        return False
    if first.key == second.key:
        return True
    if first.classes and second.classes:
        return first.classes[0] == second.classes[0] and first.symptom == second.symptom

    # Corrupt memory gives a crash in one run, and an exception from native code in the next.
    if first.classes:
        return bool(first.site.called)
    if second.classes:
        return bool(second.site.called)
    return True


def got_past(cured: Failure, later: Failure, trial: Sequence[ObservedRecord]) -> bool:
    """Say whether a run got past the place of one failure, before it failed in another place."""
    if cured.step.name != later.step.name:
        return any(cured.step.name in record.passed for record in trial)

    # The outermost frame in which the two stacks differ decides.
    for before, after in zip(cured.frames, later.frames, strict=False):
        if before.file != after.file:
            return False
        if before.line != after.line:
            return before.line < after.line
    return False


def hint(failure: Failure) -> str:
    """Say what may have run out, or who may have ended the process. Empty if nothing is known.

    A hint never rules out an experiment.
    """
    if failure.missing is not None:
        return f"The module {failure.missing} is not installed."

    if failure.classes:
        last_words = failure.detail
    else:
        last_words = "\n".join(failure.output.splitlines()[-_LAST_LINES:])

    if failure.signal == _SIGBUS or _NO_SHARED_MEMORY.search(last_words):
        return (
            "A program often ends this way when shared memory or a disk is full. See df -h "
            "/dev/shm; Docker gives 64 MB unless --shm-size says more."
        )
    if _NO_MEMORY.search(last_words):
        return "It seems to have run out of memory."
    if failure.signal == signal.SIGILL and failure.instruction is None:
        return (
            "The processor may lack a feature that the code needs, but the instruction was not "
            "seen. run sees it only in the main thread, and check --probe also in other threads."
        )
    if not is_from_outside(failure):
        return ""
    if failure.signal == SIGKILL:
        return (
            "That signal comes from outside, usually from the kernel when memory runs out: see "
            "dmesg, and the container's limit."
        )
    return "That signal is sent by a process or by the system, and is no fault of native code."
