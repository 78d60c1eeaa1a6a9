"""Limit the time and the memory of this process, as far as its system can."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import signal
import sys

if sys.platform == "win32":
    #: ``SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX | SEM_NOOPENFILEERRORBOX``
    _NO_ERROR_BOXES = 0x8003
    _CURRENT_PROCESS = -1
    _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
    _JOB_OBJECT_LIMIT_PROCESS_MEMORY = 0x100
    _JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION = 0x400

    class _JobLimits(ctypes.Structure):
        """The structure ``JOBOBJECT_EXTENDED_LIMIT_INFORMATION``, with unused fields grouped."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", ctypes.c_uint32),
            ("working_set", ctypes.c_size_t * 2),
            ("processes", ctypes.c_uint32),
            ("affinity", ctypes.c_size_t),
            ("classes", ctypes.c_uint32 * 2),
            ("counters", ctypes.c_uint64 * 6),
            ("memory", ctypes.c_size_t),
            ("other_memory", ctypes.c_size_t * 3),
        )

    @functools.cache
    def _own_job() -> ctypes.c_void_p:
        """Put this process into a new job object, and return the job's handle."""
        kernel = ctypes.WinDLL("kernel32")
        # A dialogue would keep a crashed worker alive until somebody closes it.
        kernel.SetErrorMode(_NO_ERROR_BOXES)
        kernel.CreateJobObjectW.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(_CURRENT_PROCESS))
        return job

    def limit_process(seconds: float, memory: int) -> None:
        """Limit the memory of this process. On Windows, only the parent watches the time."""
        job_limits = _JobLimits(
            flags=_JOB_OBJECT_LIMIT_PROCESS_MEMORY | _JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION,
            memory=min(memory, sys.maxsize),
        )
        ctypes.WinDLL("kernel32").SetInformationJobObject(
            _own_job(),
            _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION,
            ctypes.byref(job_limits),
            ctypes.sizeof(job_limits),
        )

else:
    import resource

    def limit_process(seconds: float, memory: int) -> None:
        """Limit the processor time from now on, and the memory. macOS may ignore the latter."""
        # The default action ends the process even inside LIEF, where no Python handler could run.
        signal.signal(signal.SIGPROF, signal.SIG_DFL)
        signal.setitimer(signal.ITIMER_PROF, seconds)
        _set_soft_limit(resource.RLIMIT_CORE, 0)
        _set_soft_limit(resource.RLIMIT_AS, memory)

    def _set_soft_limit(kind: int, value: int) -> None:
        # The hard limit is kept, because the next file may be larger and need a higher soft limit.
        _, hard_limit = resource.getrlimit(kind)
        # The call fails if the hard limit is lower than the value. The earlier limit then stays.
        with contextlib.suppress(ValueError, OSError, OverflowError):
            resource.setrlimit(kind, (value, hard_limit))
