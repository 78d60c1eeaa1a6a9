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

# Flags of CreateProcess.
_CREATE_SUSPENDED = 0x4
_CREATE_NEW_PROCESS_GROUP = 0x200
# Limit flags of a job object.
_DIE_ON_UNHANDLED_EXCEPTION = 0x400
_KILL_ON_JOB_CLOSE = 0x2000
# Values of JOBOBJECTINFOCLASS.
_BASIC_ACCOUNTING = 1
_EXTENDED_LIMITS = 9

_KILLED_STATUS = 1
_KILL_WAIT_SECONDS = 5.0
_POLL_SECONDS = 0.005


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


class _ExtendedLimits(ctypes.Structure):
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
    """A process and its descendants.

    If wheelguard is killed, its handle to the job closes, and Windows ends the members.
    """

    def __init__(self) -> None:
        self.handle = Handle(win32.call("CreateJobObjectW", None, None, result=Handle))
        self._set_limits(_KILL_ON_JOB_CLOSE)

    def kill(self) -> None:
        """Kill every member, and wait: a file cannot be removed while a process has it open."""
        win32.call("TerminateJobObject", self.handle, _KILLED_STATUS)
        deadline = time.monotonic() + _KILL_WAIT_SECONDS
        while self._count_active() > 0 and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def forbid_dumps(self) -> None:
        """Keep Windows Error Reporting from holding a crashed process."""
        self._set_limits(_KILL_ON_JOB_CLOSE | _DIE_ON_UNHANDLED_EXCEPTION)

    def _set_limits(self, flags: int) -> None:
        limits = _ExtendedLimits(basic=_BasicLimits(flags=flags))
        win32.call(
            "SetInformationJobObject",
            self.handle,
            _EXTENDED_LIMITS,
            ctypes.byref(limits),
            ctypes.sizeof(limits),
        )

    def _count_active(self) -> int:
        counts = _Accounting()
        win32.call(
            "QueryInformationJobObject",
            self.handle,
            _BASIC_ACCOUNTING,
            ctypes.byref(counts),
            ctypes.sizeof(counts),
            None,  # lpReturnLength
        )
        return int(counts.active)


@contextlib.contextmanager
def started(
    command: Sequence[str | Path], *, detached: bool, **options: Any
) -> Iterator[tuple[subprocess.Popen[bytes], JobObject]]:
    """Start a process, and kill its tree at the end."""
    # The process starts suspended, so that it joins the job before it can start another process.
    flags = _CREATE_SUSPENDED
    if detached:
        flags |= _CREATE_NEW_PROCESS_GROUP
    job = JobObject()
    try:
        with subprocess.Popen(command, creationflags=flags, **options) as process:
            try:
                _resume_in_job(process, job)
                yield process, job
            finally:
                job.kill()
                process.kill()
                process.wait()
    finally:
        win32.close(job.handle.value)


def _resume_in_job(process: subprocess.Popen[bytes], job: JobObject) -> None:
    # Popen has no public attribute for the handle of its process.
    handle = Handle(int(vars(process)["_handle"]))
    win32.call("AssignProcessToJobObject", job.handle, handle)
    # subprocess has closed the thread's handle, which ResumeThread would need.
    resume = win32.function("NtResumeProcess", library="ntdll")
    resume(handle)
