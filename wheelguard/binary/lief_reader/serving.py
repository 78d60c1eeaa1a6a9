"""The main loop of a worker: take a file, set the limits for its size, and answer.

The parent writes a pickled :class:`ReadRequest` and then the file's bytes to the worker's standard
input. The worker writes one pickled answer for each request to its standard output.
"""

from __future__ import annotations

import os
import pickle
import signal
from typing import BinaryIO, NamedTuple

from packaging.version import Version

from wheelguard.binary.lief_reader.own_limits import limit_process
from wheelguard.binary.native_file import FormatError, System
from wheelguard.host import limits

#: A worker's first answer, if LIEF can be imported. Otherwise that answer is an ``ImportError``.
READY = "ready"
OLDEST_LIEF = "0.17.6"

_STDIN = 0
_STDOUT = 1
_STDERR = 2


class ReadRequest(NamedTuple):
    """The message that is sent before the bytes of a file."""

    system: System
    #: The offset of these bytes in a universal file.
    start: int
    size: int
    #: The symbols whose addresses the record must have.
    wanted: frozenset[str]

    @property
    def time_limit(self) -> float:
        """The seconds of processor time that the worker may use for the file."""
        return limits.READER_SECONDS + limits.READER_SECONDS_PER_MB * self.size / limits.MB

    @property
    def memory_limit(self) -> int:
        """The bytes of memory that the worker may use for the file."""
        return limits.READER_MEMORY + limits.READER_MEMORY_PER_BYTE * self.size


def serve() -> None:
    """Answer each request with a record or an exception, until the input is closed."""
    # Ctrl-C must end the worker even inside LIEF, where no Python handler could run.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    requests = os.fdopen(_STDIN, "rb")
    # The answers get a descriptor of their own, so that nothing that LIEF prints is among them.
    answers = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)

    # The parent imports this module too, and must never load LIEF.
    try:
        import lief

        _refuse_old_release(lief.__version__)  # type: ignore[attr-defined]

        from wheelguard.binary.lief_reader.macho import read_macho
        from wheelguard.binary.lief_reader.pe import read_pe
    except ImportError as error:
        _send(answers, ImportError(str(error)))
        return
    lief.logging.disable()
    _send(answers, READY)

    while requests.peek(1):
        request: ReadRequest = pickle.load(requests)
        limit_process(request.time_limit, request.memory_limit)
        # No variable keeps the file's bytes: they would count against the next file's memory limit.
        try:
            if request.system == "windows":
                _send(answers, read_pe(requests.read(request.size), request.wanted))
            else:
                _send(
                    answers, read_macho(requests.read(request.size), request.wanted, request.start)
                )
        except (FormatError, MemoryError) as error:
            _send(answers, error)
        except Exception as error:  # LIEF's own exceptions have many types
            _send(answers, FormatError(f"LIEF cannot read the file: {error}"))


def _refuse_old_release(version: str) -> None:
    """Raise for the release that ``pyproject.toml`` admits only for the sake of glibc 2.17."""
    release = version.partition("-")[0]  # a commit's hash follows
    if Version(release) < Version(OLDEST_LIEF):
        raise ImportError(f"LIEF {release} is too old")


def _send(answers: BinaryIO, answer: object) -> None:
    answers.write(pickle.dumps(answer))
    answers.flush()
