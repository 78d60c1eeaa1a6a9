"""Read from ``/proc`` in which file's code a sleeping thread waits. The thread is not disturbed."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import struct
from typing import NamedTuple

from wheelguard.execution.crash_location import (
    CodeMap,
    CodePlace,
    address_called_before,
    is_runtime,
)
from wheelguard.host.proc_files import read_proc

#: The functions of the C library in which a thread can sleep for long.
_WAITING_FUNCTIONS = (
    "syscall", "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait",
    "pthread_barrier_wait", "pthread_join", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock",
    "sem_wait", "sem_timedwait", "sem_clockwait", "cnd_wait", "cnd_timedwait",
    "read", "recv", "accept", "poll", "ppoll", "select", "epoll_wait", "epoll_pwait",
    "sleep", "usleep", "nanosleep", "clock_nanosleep", "pause", "sigwait", "waitpid",
)  # fmt: skip
_MUTEX_FUNCTION = "pthread_mutex_lock"
#: The frames of the C library's waits are much smaller than this.
_STACK_BYTES_TO_SEARCH = 1024
_SIZE_OF_SYSCALL_FUNCTION = 64


class SleepingPlace(NamedTuple):
    """The registers of a thread that is in a system call."""

    stack_pointer: int
    program_counter: int


def sleeping_place(pid: int, thread: int) -> SleepingPlace | None:
    """Return where a thread sleeps. None if it runs, or if Linux does not say."""
    words = read_proc(pid, f"task/{thread}/syscall").split()
    # A thread that is stopped outside a system call has the number -1, and one that has ended
    # has no registers.
    if len(words) < 3 or words[0] == "-1" or int(words[-1], 16) == 0:
        return None
    return SleepingPlace(int(words[-2], 16), int(words[-1], 16))


def is_python(file: str) -> bool:
    """Say whether a file is the interpreter, or a module of the standard library."""
    folder, name = os.path.split(file)
    if folder.endswith("/lib-dynload"):
        return True
    return name.startswith("libpython3") or (name.startswith("python") and ".so" not in name)


class WaitLocator:
    """Finds the files in which the threads of one process wait. Raises ``OSError`` if it ends."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._code = CodeMap(pid)

    def file_of(self, place: SleepingPlace) -> str | None:
        """Name the file that has asked for a wait. The C and C++ runtimes only pass that on."""
        innermost = self._code.file_at(place.program_counter)
        if innermost is None or not is_runtime(innermost):
            return innermost
        with open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory:
            return self._caller(memory.fileno(), place)

    def _caller(self, memory: int, place: SleepingPlace) -> str | None:
        """Search the stack. It is not unwound, so it also has what earlier calls have left."""
        stack = os.pread(memory, _STACK_BYTES_TO_SEARCH, place.stack_pointer)
        candidates = []
        for (address,) in struct.iter_unpack("P", stack[: len(stack) - len(stack) % 8]):
            file = self._code.file_at(address)
            if file is not None and not is_runtime(file):
                candidates.append((address, file))
        if not candidates:
            return None

        nearest_address, nearest = candidates[0]
        # The function syscall has no frame, so its return address is at the top of the stack.
        if stack.startswith(struct.pack("P", nearest_address)) and self._is_in_syscall(place):
            return nearest
        if platform.machine() == "x86_64":  # no other instructions are decoded
            for address, file in candidates:
                if self._follows_waiting_call(memory, address, file):
                    return file
        return nearest

    def _is_in_syscall(self, place: SleepingPlace) -> bool:
        here = self._code.place_of(place.program_counter)
        start = _own_place("syscall")
        if here is None or start is None or here.file != start.file:
            return False
        return 0 <= here.offset - start.offset < _SIZE_OF_SYSCALL_FUNCTION

    def _follows_waiting_call(self, memory: int, return_address: int, file: str) -> bool:
        callee = address_called_before(memory, return_address)
        place = None if callee is None else self._code.place_of(callee)
        if place is None:
            return False
        if any(place == _own_place(name) for name in _WAITING_FUNCTIONS):
            return True
        if is_python(file):
            # Python locks a mutex whenever it gives up the GIL, which leaves such an address.
            return False
        return place == _own_place(_MUTEX_FUNCTION) or "libstdc++" in place.file


@functools.cache
def _own_place(function: str) -> CodePlace | None:
    """Find a function in this process's C library, which the other processes use too."""
    pointer = getattr(ctypes.CDLL(None), function, None)
    if pointer is None:
        return None
    return _own_code().place_of(ctypes.cast(pointer, ctypes.c_void_p).value or 0)


@functools.cache
def _own_code() -> CodeMap:
    return CodeMap(os.getpid())
