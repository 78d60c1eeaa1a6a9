"""Start and reuse the processes that run LIEF, and end those that take too long.

The pools of the standard library cannot keep the promise that a bad file costs only that file:

- When a worker of a ``ProcessPoolExecutor`` dies, every pending task fails and the pool is broken.
  ``multiprocessing.Pool`` waits for the lost task for ever. Here a death is routine, because the
  limits on time and memory end the worker.
- Neither pool can end the one worker whose task hangs, or tell by which signal a worker died.
- Both start workers through ``multiprocessing``. Its ``fork`` is unsafe here, because several
  threads read files. Its ``spawn`` and ``forkserver`` import the caller's main module again, which
  would rerun an unguarded script that uses wheelguard's API.

So each worker is a plain subprocess. The callers' threads do the scheduling: a thread takes an idle
worker, or starts a new worker.
"""

from __future__ import annotations

import atexit
import contextlib
import logging
import os
import pickle
import signal
import subprocess
import sys
import threading
from typing import IO, cast

from wheelguard.binary import magic
from wheelguard.binary.lief_reader.serving import OLDEST_LIEF, READY, ReadRequest
from wheelguard.binary.lief_reader.universal import find_slice
from wheelguard.binary.native_file import Buffer, FormatError, ReaderError, System
from wheelguard.binary.parsed_file import ParsedFile
from wheelguard.host import limits

logger = logging.getLogger(__name__)

#: The code that a worker runs. Its arguments are the module search path of this process.
_WORKER_CODE = (
    "import sys; sys.path[:] = sys.argv[1:]; "
    "from wheelguard.binary.lief_reader.serving import serve; serve()"
)
_SECONDS_TO_START = 120

#: The workers that wait for a file. ``append`` and ``pop`` are atomic, so no lock is needed.
_idle_workers: list[_Worker] = []
#: In a forked process, the workers of its parent. They are kept so that nothing closes them.
_inherited_workers: list[_Worker] = []


class _CrashError(ReaderError):
    """The worker has died, and not because of a limit."""


def parse(
    data: Buffer, system: System, architecture: str | None, wanted: frozenset[str]
) -> ParsedFile:
    """Return the record of a PE or Mach-O file, with the addresses of the wanted symbols."""
    if magic.system_of(data) != system:
        format_name = "PE" if system == "windows" else "Mach-O"
        raise FormatError(f"not a {format_name} file")
    start, end = find_slice(data, architecture)
    if system == "macos" and bytes(data[start : start + magic.MAGIC_SIZE]) not in magic.THIN:
        raise FormatError("a slice of the universal file is not a Mach-O file")

    request = ReadRequest(system=system, start=start, size=end - start, wanted=wanted)
    # The views are released at once, because a mapped file cannot be closed while one exists.
    with memoryview(data) as whole, whole[start:end] as content:
        return _read_in_a_worker(request, content)


def _read_in_a_worker(request: ReadRequest, content: memoryview) -> ParsedFile:
    worker = _take_idle_worker()
    if worker is not None:
        try:
            return worker.read(request, content)
        except _CrashError:
            # An earlier file may have damaged the worker's memory. Only the crash of a new worker
            # shows that this file is at fault.
            logger.debug("a reused LIEF worker crashed, so a new worker reads the file again")
    return _Worker().read(request, content)


def _take_idle_worker() -> _Worker | None:
    try:
        return _idle_workers.pop()
    except IndexError:
        return None


class _Worker:
    """A process that reads one file at a time, and ends when its input is closed."""

    def __init__(self) -> None:
        # With -I, no module comes from the current folder unless this process would take it too.
        search_path = [str(folder) for folder in sys.path if str(folder)]
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-c", _WORKER_CODE, *search_path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        logger.debug("started a LIEF worker as process %d", self._process.pid)
        self._input = cast(IO[bytes], self._process.stdin)
        self._output = cast(IO[bytes], self._process.stdout)
        self._has_timed_out = False

        answer = self._exchange(timeout=_SECONDS_TO_START)
        if answer != READY:
            self.close()
            reason = "its process ended"
            if answer is not None:
                reason = (
                    f"{answer}. Install lief {OLDEST_LIEF} or later, or scan this file on a "
                    "system for which LIEF has a wheel"
                )
            raise ReaderError(f"LIEF, which reads PE and Mach-O files, did not start: {reason}")

    def read(self, request: ReadRequest, content: memoryview) -> ParsedFile:
        """Return the record of one file. A worker that is still sound becomes idle again."""
        timeout = request.time_limit * limits.READER_PATIENCE
        answer = self._exchange(pickle.dumps(request), content, timeout=timeout)
        if isinstance(answer, ParsedFile):
            _idle_workers.append(self)
            return answer
        if isinstance(answer, FormatError):
            _idle_workers.append(self)
            raise answer

        self.close()
        if isinstance(answer, MemoryError):
            megabytes = request.memory_limit // limits.MB
            raise ReaderError(f"LIEF needs more than {megabytes:,} MB for the file")
        if self._has_timed_out or self._has_used_up_processor_time():
            raise ReaderError(f"LIEF needs more than {request.time_limit:.0f} s for the file")
        raise _CrashError("LIEF crashed on the file, which is probably corrupt")

    def close(self) -> None:
        """End the process."""
        self._process.kill()
        self._process.wait()
        self._output.close()
        with contextlib.suppress(OSError):  # closing flushes, and nobody reads the pipe any more
            self._input.close()

    def _exchange(self, *messages: bytes | memoryview, timeout: float) -> object:
        """Send the messages and return the answer, or None if the worker has ended."""
        # Pipes have no portable timeout. Killing the worker ends a blocked write or read.
        timer = threading.Timer(timeout, self._kill_after_timeout)
        timer.daemon = True
        timer.start()
        try:
            self._input.writelines(messages)
            self._input.flush()
            return pickle.load(self._output)
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        except BaseException:
            # After an interruption such as Ctrl-C, half a message may be left in a pipe.
            self.close()
            raise
        finally:
            timer.cancel()

    def _kill_after_timeout(self) -> None:
        self._has_timed_out = True
        self._process.kill()

    def _has_used_up_processor_time(self) -> bool:
        """Tell whether the worker was ended by its own timer, which Windows lacks."""
        return sys.platform != "win32" and self._process.returncode == -signal.SIGPROF


@atexit.register
def close_workers() -> None:
    """End the workers that wait for a file."""
    while worker := _take_idle_worker():
        worker.close()


def _forget_workers() -> None:
    """Keep a forked process from using the workers, whose pipes its parent still uses."""
    _inherited_workers.extend(_idle_workers)
    _idle_workers.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_workers)
