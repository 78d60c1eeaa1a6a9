"""Trace one process with ``ptrace``, to learn how it ends and in which library it faults.

Only its main thread is traced, and it is held only while a signal is on its way to it.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from wheelguard.execution.command.crash_location import files_running
from wheelguard.execution.executor import STACK_SIGNAL
from wheelguard.host.process_tree.linux import read_proc

FATAL = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_LIBC = ctypes.CDLL(None)
_STOPS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_CONT, _GETSIGINFO, _SEIZE, _LISTEN, _ANY_CHILD = 7, 0x4202, 0x4206, 0x4208, 0x40000000
#: Some runtimes fault as a matter of course. A fault counts if the process ends this soon after.
_DYING_SECONDS = 5.0
_DUMP_SECONDS, _MOST_DUMP_SECONDS = 0.1, 1.0
_INTERRUPTS = (signal.SIGINT, signal.SIGHUP)
#: An older interrupt was meant for this process alone, and not for the command.
_RECENT_SECONDS = 3.0


@dataclass(frozen=True)
class Fault:
    """A fatal signal, and the files whose code was running: the innermost, then its caller's."""

    signal: int
    files: tuple[str, ...]
    time: float


class Tracer:
    """Traces one process. Where the system forbids ``ptrace``, it learns nothing."""

    def __init__(self, pid: int, folder: Path) -> None:
        self.pid, self._folder = pid, folder
        #: As ``subprocess`` gives it.
        self.status: int | None = None
        self.fault: Fault | None = None
        #: The files in whose code it was when an alarm or a request for its stack came.
        self.waiting_in: tuple[str, ...] = ()
        #: When it last got Ctrl-C or SIGHUP from outside the command.
        self.interrupted_at: float | None = None
        self._has_delayed_alarm = False
        self.thread = threading.Thread(target=self._trace, daemon=True)
        self.thread.start()

    @property
    def was_interrupted(self) -> bool:
        """Whether it has just got Ctrl-C or SIGHUP from outside the command."""
        moment = self.interrupted_at
        return moment is not None and time.monotonic() < moment + _RECENT_SECONDS

    def ask_for_stack(self) -> None:
        """Have it write the Python stacks of its threads."""
        if self._ready_for_stack():
            if hasattr(_LIBC, "tgkill"):  # to the main thread, even while that is held
                _LIBC.tgkill(self.pid, self.pid, STACK_SIGNAL)
            else:
                _LIBC.kill(self.pid, STACK_SIGNAL)

    def _ready_for_stack(self) -> bool:
        """Empty the file of stacks, unless the process has lost its handler and would die."""
        with contextlib.suppress(OSError):
            if self._catches(STACK_SIGNAL):
                os.truncate(self._folder / "stacks", 0)
                return True
        return False

    def _catches(self, number: int) -> bool:
        caught = re.search(r"SigCgt:\s*(\w+)", read_proc(self.pid, "status"))
        return bool(caught and int(caught[1], 16) >> (number - 1) & 1)

    def _trace(self) -> None:
        """Make all requests from this one thread. When it ends, the process is let go."""
        is_seized = self._request(_SEIZE)
        with contextlib.suppress(OSError):
            (self._folder / "seen").touch()
            # The status stays for the real parent to collect.
            options = os.WEXITED | os.WSTOPPED | os.WNOWAIT | _ANY_CHILD
            while is_seized and (change := os.waitid(os.P_PID, self.pid, options)):
                event, number = divmod(change.si_status, 256)
                if change.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
                    self.status = number if change.si_code == os.CLD_EXITED else -number
                    if self.fault and time.monotonic() - self.fault.time > _DYING_SECONDS:
                        self.fault = None
                    return
                if event:  # job control
                    self._request(_LISTEN if number in _STOPS else _CONT)
                else:
                    self._look(number)
                    self._pass_on(number)

    def _look(self, number: int) -> None:
        if number not in (*FATAL, signal.SIGALRM, *_INTERRUPTS, STACK_SIGNAL):
            return
        with contextlib.suppress(OSError, ValueError):
            # An emulator faults as a matter of course, and its registers are not the program's.
            if os.path.basename(os.readlink(f"/proc/{self.pid}/exe")).startswith("qemu-"):
                return
            call, *_, stack, place = read_proc(self.pid, "syscall").split()
            registers, now = (int(place, 16), int(stack, 16)), time.monotonic()
            # A handler raises a fault's signal again, by a system call and from somewhere else.
            is_echo = call != "-1" and self.fault and now - self.fault.time < _DYING_SECONDS
            if number in FATAL and not is_echo:
                self.fault = Fault(number, files_running(self.pid, *registers), now)
                self.ask_for_stack()  # a package may have taken faulthandler's place
            elif number not in FATAL:
                self.waiting_in = files_running(self.pid, *registers)

    def _pass_on(self, number: int) -> None:
        """Deliver a signal. A new interrupt, and a fatal alarm, wait for the stack first."""
        needs_stack = False
        if number in _INTERRUPTS and self._is_from_outside():
            needs_stack, self.interrupted_at = not self.was_interrupted, time.monotonic()
        elif number == signal.SIGALRM and not self._catches(number):
            needs_stack, self._has_delayed_alarm = not self._has_delayed_alarm, True
        if needs_stack and self._ready_for_stack():
            self._request(_CONT, STACK_SIGNAL)
            threading.Thread(target=self._send_after_stack, args=[number], daemon=True).start()
        else:
            self._request(_CONT, number)

    def _send_after_stack(self, number: int) -> None:
        """Send a signal again, once the process is back in the call that the signal interrupts.

        The tracer must not wait for this. A signal that came while the process is held for another
        would not interrupt ``read``, and Python would not handle it before the next line of input.
        """
        with contextlib.suppress(OSError):
            deadline = time.monotonic() + _MOST_DUMP_SECONDS
            while not (self._folder / "stacks").stat().st_size and time.monotonic() < deadline:
                time.sleep(_DUMP_SECONDS / 10)
        time.sleep(_DUMP_SECONDS)
        if self.status is None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def _is_from_outside(self) -> bool:
        """Say whether neither wheelguard nor a watched process sent the signal that is held."""
        info = (ctypes.c_int * 32)()
        self._request(_GETSIGINFO, ctypes.addressof(info))
        sender = info[4 if ctypes.sizeof(ctypes.c_void_p) == 8 else 3]
        return sender != os.getpid() and not self._folder.with_name(str(sender)).exists()

    def _request(self, kind: int, data: int = 0) -> bool:
        return bool(_LIBC.ptrace(kind, self.pid, None, ctypes.c_void_p(data)) == 0)
