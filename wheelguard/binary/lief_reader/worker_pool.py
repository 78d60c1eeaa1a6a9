"""Start and reuse the processes that run LIEF, and end those that take too long."""

from __future__ import annotations

import atexit
import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from typing import IO, cast

from wheelguard.binary.lief_reader.serving import Job
from wheelguard.binary.lief_reader.universal import find_slice
from wheelguard.binary.magic import THIN, system_of
from wheelguard.binary.native_file import Buffer, FormatError, ReaderError, System
from wheelguard.binary.parsed_file import ParsedFile
from wheelguard.host import limits

#: With ``-I``, no module comes from the current folder unless this process would take it too.
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {Job.__module__} import serve; serve()"
_SECONDS_TO_START = 120


class _CrashError(ReaderError):
    """The worker has died, and not because of a limit."""


def parse(
    data: Buffer, system: System, architecture: str | None, wanted: frozenset[str]
) -> ParsedFile:
    """Return the record of a PE or Mach-O file, with the addresses of the wanted symbols."""
    if system_of(data) != system:
        raise FormatError(f"not a {'PE' if system == 'windows' else 'Mach-O'} file")
    start, end = find_slice(data, architecture)
    if system == "macos" and bytes(data[start : start + 4]) not in THIN:
        raise FormatError("a slice of the universal file is not a Mach-O file")
    job = Job(system, start, end - start, wanted)
    with memoryview(data) as whole, whole[start:end] as content:
        # An earlier file may have damaged a worker's memory, so only a new one's crash counts.
        with contextlib.suppress(queue.Empty, _CrashError):
            return _idle.get_nowait().run(job, content)
        return _Worker().run(job, content)


class _Worker:
    """One process. It reads one file at a time, and ends when its input is closed."""

    def __init__(self) -> None:
        command = [sys.executable, "-I", "-c", _START, *filter(None, map(str, sys.path))]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._is_late = False
        if (problem := self._exchange(_SECONDS_TO_START)) is not True:
            self.close()
            reason = problem or "its process ended"
            raise ReaderError(f"LIEF, which reads PE and Mach-O files, did not start: {reason}")

    def run(self, job: Job, content: memoryview) -> ParsedFile:
        """Have one file read. The worker is used again only if that went well."""
        answer = self._exchange(job.seconds * limits.READER_PATIENCE, pickle.dumps(job), content)
        if isinstance(answer, ParsedFile):
            _idle.put(self)
            return answer
        if isinstance(answer, FormatError):
            _idle.put(self)
            raise answer
        self.close()
        if isinstance(answer, MemoryError):
            raise ReaderError(f"LIEF needs more than {job.memory // limits.MB:,} MB for the file")
        if self._is_late or -self._process.returncode == getattr(signal, "SIGPROF", None):
            raise ReaderError(f"LIEF needs more than {job.seconds:.0f} s for the file")
        raise _CrashError("LIEF crashed on the file, which is probably corrupt")

    def _exchange(self, seconds: float, *messages: bytes | memoryview) -> object:
        """Send the messages, and return the answer, or None if the worker has ended."""
        timer = threading.Timer(seconds, self._give_up)
        timer.daemon = True
        timer.start()
        try:
            self._input.writelines(messages)
            self._input.flush()
            return pickle.load(self._output)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        except BaseException:
            self.close()
            raise
        finally:
            timer.cancel()

    def _give_up(self) -> None:
        self._is_late = True
        self._process.kill()

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()
        self._output.close()
        with contextlib.suppress(OSError):
            self._input.close()


_idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
#: The workers of the parent of a forked process. They are kept, so that nothing closes them.
_inherited: list[object] = []


@atexit.register
def close_workers() -> None:
    """End the workers that wait for a file."""
    with contextlib.suppress(queue.Empty):
        while True:
            _idle.get_nowait().close()


def _forget_workers() -> None:
    _inherited.append(_idle.queue)
    queue.LifoQueue.__init__(_idle)


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_workers)
