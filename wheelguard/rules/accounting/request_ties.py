"""Decide what ties a failure to a library that the process asked for in vain.

Most such requests are harmless: packages look for GPU drivers and other optional back ends.
"""

from __future__ import annotations

import enum
import re
import signal
from collections.abc import Sequence
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import Failure, Frame, LoadRequest, ObservedRecord, mentions
from wheelguard.inventory.signature import stem
from wheelguard.rules.accounting.result_checks import ResultChecks
from wheelguard.rules.accounting.unmet_requests import UnmetRequest

#: The words with which programs say that a part of them is absent.
_ABSENT_PART = re.compile(
    r"librar|back.?end|plug.?in|driver|dlopen|not installed|unavailable|not available|initiali[sz]",
    re.IGNORECASE,
)
#: These also fit data and files, so they count only beside the name of the library.
_ABSENCE = re.compile(r"\bnot\b|n't|\bno\b|cannot|fail|unable|missing|need|requir|install", re.I)
#: Exceptions that are about a call's arguments or data.
_ORDINARY_EXCEPTIONS = frozenset(
    {
        "ArithmeticError",
        "AssertionError",
        "FileNotFoundError",
        "LookupError",
        "MemoryError",
        "PermissionError",
        "SyntaxError",
        "TypeError",
        "ValueError",
    }
)
_ABOUT_NAMES = frozenset({"AttributeError", "ImportError", "NameError", "NotImplementedError"})
_NO_SUCH_THING = re.compile(r"does not exist|no such|(n't|not) (be )?load|incompatible", re.I)
_INTERFACE_FILE = re.compile(r"/(ctypes|cffi)/\w+\.py$")
#: How much of the output is searched for the reason why a process ended.
_LAST_LINES = 5


class Tie(enum.IntEnum):
    """Why a failure is put down to a request, from the weakest reason to the strongest."""

    #: The package failed right after the request.
    FOLLOWS = enum.auto()
    #: The package's own words name the library.
    NAMES = enum.auto()
    #: The failing line tests or uses the result of the request.
    USES_RESULT = enum.auto()
    #: The failure has the loader's message, or it uses the result and also names the library.
    STATED = enum.auto()


class RequestTies:
    """The ties of one failure."""

    def __init__(
        self, failure: Failure, record: ObservedRecord, site: Site, checks: ResultChecks
    ) -> None:
        self._failure = failure
        self._record = record
        self._site = site
        self._checks = checks

    @property
    def frames(self) -> Sequence[Frame]:
        """The frames of the process in which the failure began."""
        return self._failure.worker_frames or self._failure.frames

    @cached_property
    def words(self) -> str:
        """What was said about the failure. An earlier message has been survived."""
        failure = self._failure
        if failure.classes and not re.fullmatch(r"SystemExit(: \d+)?", failure.detail):
            return failure.detail
        lines = [line for line in failure.output.splitlines() if line.strip()]
        return "\n".join(lines[-_LAST_LINES:])

    @cached_property
    def stated(self) -> str:
        """The text in which a message of the loader is the reason for the failure."""
        failure = self._failure
        if failure.outcome != "error":
            return ""  # a library may log the loader's message, go on, and crash later
        if not failure.classes or "SystemExit" in failure.classes:
            return self.words.rpartition("\n")[2]
        # An exception in the code that does without the library has such a cause too.
        if self.frames and self._checks.passes_error_on(self.frames[-1]):
            return f"{failure.detail}\n{failure.causes}"
        return failure.detail

    def tie(self, unmet: UnmetRequest) -> Tie | None:
        """Return the strongest tie to an unmet request, or None if the two are unrelated."""
        failure = self._failure
        if any(_has_loaders_message(self.stated, request) for request in unmet.requests):
            return Tie.STATED
        if unmet.dist is None or failure.outcome not in ("error", "crash"):
            return None

        is_named = self._names(unmet)
        if any(self._uses_result(request) for request in unmet.requests):
            return Tie.STATED if is_named else Tie.USES_RESULT
        if failure.missing is not None or failure.site.is_users_message:
            return None
        if is_named and not self.frames and failure.outcome == "error":
            return Tie.NAMES  # a bare exit status does not show whose code was running
        if not self._is_in_code_of(unmet.dist):
            return None
        if is_named:
            return Tie.NAMES
        return Tie.FOLLOWS if self._follows(unmet) else None

    def _uses_result(self, request: LoadRequest) -> bool:
        """Say whether the failing line makes a request, or depends on the request's result."""
        # ctypes and cffi raise on behalf of the line that calls them.
        callers = [frame for frame in self.frames if not _INTERFACE_FILE.search(frame.file)]
        if not callers or not request.stack:
            return False
        frame = callers[-1]
        if frame is not self.frames[-1]:
            line = request.stack[-1]
            if (self._site.resolve(frame.file), frame.line) == (line.file, line.number):
                return True
        return self._checks.depends_on(self._failure, frame, request.stack)

    def _names(self, unmet: UnmetRequest) -> bool:
        """Say whether the failure's words say that one of the libraries is absent."""
        names = {stem(library.name) for library in unmet.obstacle.missing}
        names.update(stem(request.name) for request in unmet.requests if not request.path)
        own_names = unmet.dist.top_names if unmet.dist else ()
        # The exception's class and the paths of files say nothing about a library.
        text = re.sub(r"\A[\w.]+: |\S*/", "", self.words)
        for line in text.splitlines():
            if not _ABSENCE.search(line) and not _ABSENT_PART.search(line):
                continue
            for name in names:
                short = name.removeprefix("lib")
                if mentions(line, name):
                    return True
                # "CUDA" or "PNG" is in many messages that are not about a library.
                if short not in own_names and mentions(line, short) and _says_absent(line):
                    return True
        return False

    def _follows(self, unmet: UnmetRequest) -> bool:
        """Say whether a package has failed in the way that it would for lack of a library."""
        failure = self._failure
        if not _ORDINARY_EXCEPTIONS.isdisjoint(failure.classes):
            return False
        request = unmet.requests[-1]
        speaks_of_absence = _ABSENT_PART.search(self.words) is not None
        is_right_after = self._is_same_call(request) and self._is_last_load(request)
        if unmet.obstacle.misfit:
            # A package that hides the loader's error fails when it first misses the file's code.
            is_about_a_name = not _ABOUT_NAMES.isdisjoint(failure.classes)
            if is_about_a_name or self._is_same_call(request) or _NO_SUCH_THING.search(self.words):
                return True
        if unmet.is_shipped_file:
            return is_right_after or speaks_of_absence
        if not is_right_after:
            return False
        if speaks_of_absence:
            return True
        if request.stack or failure.classes:
            return False
        # Native code has stopped without a word. In a command, any time may have passed before.
        if self._record.is_command and failure.signal not in (None, signal.SIGABRT):
            return False
        return not self.words

    def _is_in_code_of(self, dist: Dist) -> bool:
        """Say whether a failure came out of a distribution's code, and not a user's callback."""
        failure = self._failure
        if dist in failure.site.called or dist in failure.site.native.values():
            return True
        frames = [frame for frame in self.frames if not frame.file.startswith("<")]
        if not frames:
            return self._record.targets.get(failure.step.target or "") is dist
        environment = self._record.environment
        for frame in reversed(frames):
            path = self._site.resolve(frame.file)
            if self._site.owner(path) is dist:
                return True
            # What fails in the import of another package is that package's own matter.
            if frame.function == "<module>":
                return False
            if environment and environment.owner(path).kind == "user":
                return False
        return False

    def _is_same_call(self, request: LoadRequest) -> bool:
        """Say whether a request was made in the import or the user's call that has failed."""
        failure = self._failure
        if not self._record.is_command and request.step != failure.step:
            return False
        if not request.stack:
            # A constructor has run in the load of its library, and so in no later call.
            opened = request.attempt.cause.opened if request.attempt else None
            return opened is None or failure.step.kind == "import"

        running = {(self._site.resolve(frame.file), frame.line) for frame in self.frames}
        for line in request.stack:
            if self._site.owner(line.file):
                break
            if (
                running
                and not line.file.startswith("<")
                and (line.file, line.number) not in running
            ):
                return False
        return True

    def _is_last_load(self, request: LoadRequest) -> bool:
        """Say whether no distribution's file has been loaded since a request."""
        for later in reversed(self._record.requests):
            if later is request:
                break
            if not later.has_failed and later.path and self._site.owner(later.path):
                return False
        return True


def _says_absent(line: str) -> bool:
    return bool(_ABSENT_PART.search(line) or re.search(r"not (be )?found|find|install", line))


def _has_loaders_message(text: str, request: LoadRequest) -> bool:
    attempt = request.attempt
    if attempt is None:
        return False
    if attempt.unfound:
        pattern = rf"(?<![\w/.+-]){re.escape(attempt.unfound)}: cannot open shared object file"
        return re.search(pattern, text) is not None
    return bool(attempt.error) and attempt.error in text
