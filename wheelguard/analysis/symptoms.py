"""Read what a failure's signal and messages say, apart from any hazard."""

from __future__ import annotations

import re
import signal
from collections.abc import Sequence

from wheelguard.environment.distribution import STANDARD_LIBRARY
from wheelguard.execution.records import CommandRecord, Failure, ObservedRecord
from wheelguard.model import Outcome

_FAULTS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGILL, signal.SIGFPE)
#: Windows has neither, and no failure has a negative signal.
SIGKILL, _SIGBUS = (getattr(signal, name, -1) for name in ("SIGKILL", "SIGBUS"))
_NO_SHARED_MEMORY = re.compile(
    r"(insufficient|out of|unable to|not enough).*(shared memory|\bshm\b)|No space left on", re.I
)
_NO_MEMORY = re.compile(r"MemoryError|bad_alloc|out of memory|Cannot allocate memory(?! in)", re.I)
#: What a library prints when it fails. Source lines in a traceback, and warnings, are not that.
_COMPLAINT = re.compile(r"(?mi)^(?![ >]|.*warn).*(?:error|fatal|fail|cannot|unable|what\(\)).*$")
_DATA_FILE = re.compile(r"\S*\.(?!so\b)[A-Za-z]\w{1,3}\b(?![.:]\w)")


def outcome(failure: Failure) -> Outcome:
    """Return a failure's outcome. A failed assertion is the user's own test of a result."""
    return "wrong-result" if "AssertionError" in failure.classes else failure.outcome


def is_worker(record: ObservedRecord) -> bool:
    """Say whether a process works for another: a worker, or a notebook's kernel."""
    return isinstance(record, CommandRecord) and record.role.kind != "main"


def complaints(failure: Failure) -> list[str]:
    """List the lines in which native libraries said that something went wrong."""
    own = [failure.detail, *failure.causes.splitlines()]
    lines = _COMPLAINT.findall(failure.output)
    return [line for line in lines if not any(each.partition("\n")[0] in line for each in own)]


def library_words(failure: Failure) -> str:
    """Return what libraries said of a failure, without the user's own words."""
    if failure.step.kind != "script":
        return failure.text
    raised = [] if failure.site.is_users_message else [failure.detail, failure.causes]
    said = _DATA_FILE.sub("", "\n".join([*complaints(failure), *raised]))
    return "\n".join([said, *(file.rpartition("/")[2] for file in failure.site.native)])


def is_same(one: Failure, other: Failure, record: ObservedRecord) -> bool:
    """Say whether a failure of the user's command is the same as one in an import order."""
    if one.step.kind == "import":  # corrupt memory gives a crash here, and an exception there
        is_native = all(not each.classes or each.site.called for each in (one, other))
        is_varied = is_native and not (one.classes and other.classes)
        is_alike = (one.classes[:1], one.symptom) == (other.classes[:1], other.symptom)
        return one.step.name == other.step.name and (is_varied or is_alike or one.key == other.key)
    if other.step.kind in ("import", "exit"):  # such a crash may leave no stack
        return not one.frames and one.signal is not None and one.signal == other.signal
    # The program may have survived a library's message, and failed of something else later.
    probed = record.targets.get(other.step.target or "") or STANDARD_LIBRARY
    if one.frames and probed not in one.site.used | one.site.called:
        return False
    is_raised = bool(one.classes) and not one.site.is_users_message and one.symptom == other.symptom
    # A progress bar may stand before a library's message, on the same line.
    endings = tuple(complaints(other))
    return is_raised or any(line.endswith(endings) for line in complaints(one))


def is_past(cured: Failure, later: Failure, trial: Sequence[ObservedRecord]) -> bool:
    """Say whether a run got past the place of one failure, before it failed in another."""
    if cured.step.name != later.step.name:
        return any(cured.step.name in record.passed for record in trial)
    pairs = zip(cured.frames, later.frames, strict=False)
    one, other = next((pair for pair in pairs if pair[0][:2] != pair[1][:2]), (None, None))
    return bool(one and other and one.file == other.file and one.line < other.line)


def is_from_outside(failure: Failure) -> bool:
    """Say whether it was killed by a signal that no fault of native code gives."""
    return failure.outcome == "crash" and failure.signal not in (None, *_FAULTS)


def hint(failure: Failure) -> str:
    """Say what may have run out, or who may have ended it. This never rules out an experiment."""
    last_words = failure.detail if failure.classes else "\n".join(failure.output.splitlines()[-3:])
    if failure.missing is not None:
        return f"The module {failure.missing} is not installed."
    if failure.signal == _SIGBUS or _NO_SHARED_MEMORY.search(last_words):
        return (
            "A program often ends this way when shared memory or a disk is full. See df -h "
            "/dev/shm; Docker gives 64 MB unless --shm-size says more."
        )
    if _NO_MEMORY.search(last_words):
        return "It seems to have run out of memory."
    if failure.signal == SIGKILL and is_from_outside(failure):
        return (
            "That signal comes from outside, usually from the kernel when memory runs out: see "
            "dmesg, and the container's limit."
        )
    if is_from_outside(failure):
        return "That signal is sent by a process or by the system, and is no fault of native code."
    return ""
