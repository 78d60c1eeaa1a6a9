"""A process tree on Windows: a job object, which no descendant can leave."""

from __future__ import annotations

import contextlib
import ctypes
import subprocess
import time
from collections.abc import Iterator, Sequence
from ctypes import c_int64, c_size_t, c_uint32
from pathlib import Path
from typing import Any

from wheelguard.host import win32
from wheelguard.host.win32 import Handle

_CREATE_SUSPENDED, _CREATE_NEW_PROCESS_GROUP = 0x4, 0x200
_DIE_ON_UNHANDLED_EXCEPTION, _KILL_ON_JOB_CLOSE = 0x400, 0x2000
_BASIC_ACCOUNTING, _EXTENDED_LIMITS = 1, 9
_ENDING_SECONDS = 5.0


class _BasicLimits(ctypes.Structure):
    """JOBOBJECT_BASIC_LIMIT_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 2),
        ("flags", c_uint32),
        ("working_set", c_size_t * 2),
        ("processes", c_uint32),
        ("affinity", c_size_t),
        ("classes", c_uint32 * 2),
    )


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION."""

    _fields_ = (("basic", _BasicLimits), ("io", c_int64 * 6), ("memory", c_size_t * 4))


class _Accounting(ctypes.Structure):
    """JOBOBJECT_BASIC_ACCOUNTING_INFORMATION."""

    _fields_ = (
        ("times", c_int64 * 4),
        ("page_faults", c_uint32),
        ("total", c_uint32),
        ("active", c_uint32),
        ("terminated", c_uint32),
    )


class JobObject:
    """If wheelguard is killed, its handle closes, and Windows ends the members."""

    def __init__(self) -> None:
        self.handle = Handle(win32.call("CreateJobObjectW", None, None, result=Handle))
        self._limit(_KILL_ON_JOB_CLOSE)

    def kill(self) -> None:
        """Kill every member, and wait: a file cannot be removed while a process has it open."""
        win32.call("TerminateJobObject", self.handle, 1)
        deadline = time.monotonic() + _ENDING_SECONDS
        while self._active() and time.monotonic() < deadline:
            time.sleep(0.005)

    def forbid_dumps(self) -> None:
        """Keep Windows Error Reporting from holding a crashed process."""
        self._limit(_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)

    def _limit(self, flags: int) -> None:
        limits = _Limits(_BasicLimits(flags=flags))
        about = _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits)
        win32.call("SetInformationJobObject", self.handle, *about)

    def _active(self) -> int:
        counts = _Accounting()
        about = _BASIC_ACCOUNTING, ctypes.byref(counts), ctypes.sizeof(counts), None
        win32.call("QueryInformationJobObject", self.handle, *about)
        return int(counts.active)


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], JobObject]]:
    """Start a process, and kill its tree at the end. It joins the job before it runs any code."""
    job, flags = JobObject(), _CREATE_SUSPENDED | _CREATE_NEW_PROCESS_GROUP * detached
    try:
        with subprocess.Popen(command, creationflags=flags, **options) as process:
            try:
                handle = Handle(int(vars(process)["_handle"]))
                win32.call("AssignProcessToJobObject", job.handle, handle)
                # subprocess has closed the thread's handle, which ResumeThread would need.
                win32.function("NtResumeProcess", library="ntdll")(handle)
                yield process, job
            finally:
                job.kill()
                process.kill()
                process.wait()
    finally:
        win32.close(job.handle.value)
