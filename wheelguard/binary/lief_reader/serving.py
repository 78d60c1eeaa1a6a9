"""The main loop of a worker: take a file, set the limits for its size, and answer."""

from __future__ import annotations

import os
import pickle
import signal
from typing import NamedTuple

from wheelguard.binary.lief_reader.own_limits import limit_process
from wheelguard.binary.native_file import FormatError, System
from wheelguard.host import limits


class Job(NamedTuple):
    """What is sent before the bytes of a file."""

    system: System
    #: The offset of these bytes in a universal file.
    start: int
    size: int
    wanted: frozenset[str]

    @property
    def seconds(self) -> float:
        """The limit on the processor's time."""
        return limits.READER_SECONDS + limits.READER_SECONDS_PER_MB * self.size / limits.MB

    @property
    def memory(self) -> int:
        """The limit on memory."""
        return limits.READER_MEMORY + limits.READER_MEMORY_PER_BYTE * self.size


def serve() -> None:
    """Say whether LIEF is there. Then answer each job with a record or an exception."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    jobs, answers = os.fdopen(0, "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what LIEF prints is no answer

    def send(answer: object) -> None:
        answers.write(pickle.dumps(answer))
        answers.flush()

    try:
        import lief

        from wheelguard.binary.lief_reader.macho import read_macho
        from wheelguard.binary.lief_reader.pe import read_pe
    except ImportError as error:
        send(str(error))
        return
    lief.logging.disable()
    send(True)
    while jobs.peek(1):
        job: Job = pickle.load(jobs)
        limit_process(job.seconds, job.memory)
        try:
            if job.system == "windows":
                send(read_pe(jobs.read(job.size), job.wanted))
            else:
                send(read_macho(jobs.read(job.size), job.wanted, job.start))
        except (FormatError, MemoryError) as error:
            send(error)
        except Exception as error:  # LIEF's own exceptions have many types
            send(FormatError(f"LIEF cannot read the file: {error}"))
