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

from wheelguard.execution.crash_location import files_running, instruction_at
from wheelguard.execution.executor import STACK_SIGNAL
from wheelguard.execution.records import IllegalInstruction
from wheelguard.host.proc_files import read_proc

_LIBC = ctypes.CDLL(None)
_PTRACE_CONT = 7
_PTRACE_GETSIGINFO = 0x4202
_PTRACE_SEIZE = 0x4206
_PTRACE_LISTEN = 0x4208
#: ``__WALL``: wait for any kind of child.
_WAIT_ALL = 0x40000000
#: What ``/proc/PID/syscall`` starts with when the thread is in no system call.
_NO_SYSTEM_CALL = "-1"

_FAULT_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
_JOB_STOP_SIGNALS = (signal.SIGSTOP, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_INTERRUPT_SIGNALS = (signal.SIGINT, signal.SIGHUP)
#: For these signals, the report can say in which library the process was.
_LOCATED_SIGNALS = (*_FAULT_SIGNALS, *_INTERRUPT_SIGNALS, signal.SIGALRM, STACK_SIGNAL)

#: Some runtimes fault as a matter of course. A fault counts if the process ends this soon after.
_DYING_SECONDS = 5.0
#: An older interrupt was meant for this process alone, and not for the command.
_RECENT_INTERRUPT_SECONDS = 3.0
# How long a process may take to begin writing its stacks, and then to finish.
_DUMP_START_SECONDS = 1.0
_DUMP_FINISH_SECONDS = 0.1
_DUMP_POLL_SECONDS = 0.01
#: How long the tracing thread may take to see that its process has ended.
_JOIN_SECONDS = 1.0


class _SignalInfo(ctypes.Structure):
    """``siginfo_t``, up to the sender's id. A pointer in the union sets where that id is."""

    class _Details(ctypes.Union):
        _fields_ = (("sender", ctypes.c_int), ("address", ctypes.c_void_p))

    _fields_ = (
        ("number", ctypes.c_int),
        ("errno", ctypes.c_int),
        ("code", ctypes.c_int),
        ("details", _Details),
        ("rest", ctypes.c_char * 128),  # the kernel writes 128 bytes in all
    )


@dataclass(frozen=True)
class Fault:
    """A fatal signal, and the files whose code was running: the innermost, then its caller's."""

    signal: int
    files: tuple[str, ...]
    time: float
    #: For a SIGILL that no program has sent, the instruction.
    instruction: IllegalInstruction | None = None


class SignalTracer:
    """Traces the signals of one process. Where the system forbids ``ptrace``, it learns nothing."""

    def __init__(self, pid: int, folder: Path) -> None:
        self.pid = pid
        #: The exit status, as ``subprocess`` gives it.
        self.status: int | None = None
        self.fault: Fault | None = None
        #: The files in whose code the process was when an alarm or a request for its stack came.
        self.waiting_in: tuple[str, ...] = ()
        #: When the process last got Ctrl-C or SIGHUP from outside the command.
        self.interrupted_at: float | None = None

        self._folder = folder
        self._stacks_file = folder / "stacks"
        self._has_delayed_alarm = False
        # All requests of ptrace must come from one thread. When that ends, the process is let go.
        self._thread = threading.Thread(target=self._trace, daemon=True)
        self._thread.start()

    @property
    def was_interrupted(self) -> bool:
        """Whether the process has just got Ctrl-C or SIGHUP from outside the command."""
        interrupted_at = self.interrupted_at  # another thread may reset it
        if interrupted_at is None:
            return False
        return time.monotonic() < interrupted_at + _RECENT_INTERRUPT_SECONDS

    def wait_for_status(self) -> None:
        """Give the tracer a moment to record the status of a process that has ended."""
        self._thread.join(_JOIN_SECONDS)

    def ask_for_stack(self) -> None:
        """Have the process write the Python stacks of its threads."""
        if not self._prepare_for_stack():
            return
        if hasattr(_LIBC, "tgkill"):  # to the main thread, even while that is held
            _LIBC.tgkill(self.pid, self.pid, STACK_SIGNAL)
        else:
            _LIBC.kill(self.pid, STACK_SIGNAL)

    def _prepare_for_stack(self) -> bool:
        """Empty the file of stacks, and say whether the process can be asked for its stacks."""
        # A process that has lost its handler would die of the request.
        if not self._has_handler(STACK_SIGNAL):
            return False
        try:
            os.truncate(self._stacks_file, 0)
        except OSError:
            return False
        return True

    def _has_handler(self, number: int) -> bool:
        match = re.search(r"SigCgt:\s*(\w+)", read_proc(self.pid, "status"))
        if match is None:
            return False
        caught_signals = int(match[1], 16)
        return bool(caught_signals & (1 << (number - 1)))

    def _trace(self) -> None:
        is_attached = self._ptrace(_PTRACE_SEIZE)
        # The process may end, and its folder may be removed, at any moment.
        with contextlib.suppress(OSError):
            (self._folder / "seen").touch()  # the process waits for this file
            if is_attached:
                self._follow()

    def _follow(self) -> None:
        """Handle each stop of the process, until the process ends."""
        # With WNOWAIT, the status stays for the real parent to collect.
        options = os.WEXITED | os.WSTOPPED | os.WNOWAIT | _WAIT_ALL
        while change := os.waitid(os.P_PID, self.pid, options):
            ptrace_event = change.si_status >> 8
            number = change.si_status & 0xFF
            if change.si_code not in (os.CLD_TRAPPED, os.CLD_STOPPED):
                self._record_end(number if change.si_code == os.CLD_EXITED else -number)
                return

            if not ptrace_event:
                self._record_location(number)
                self._deliver(number)
            elif number in _JOB_STOP_SIGNALS:  # job control: the process must stay stopped
                self._ptrace(_PTRACE_LISTEN)
            else:
                self._ptrace(_PTRACE_CONT)

    def _record_end(self, status: int) -> None:
        self.status = status
        if not self._has_recent_fault():
            self.fault = None

    def _has_recent_fault(self) -> bool:
        return self.fault is not None and time.monotonic() - self.fault.time < _DYING_SECONDS

    def _record_location(self, number: int) -> None:
        """Record in which files the process was when a signal came."""
        if number not in _LOCATED_SIGNALS:
            return
        # The process may be killed meanwhile. Its location then stays unknown.
        with contextlib.suppress(OSError, ValueError):
            # An emulator faults as a matter of course, and its registers are not the program's.
            if self._is_emulated():
                return
            system_call, *_, stack_pointer, program_counter = read_proc(self.pid, "syscall").split()
            is_fault = number in _FAULT_SIGNALS
            # A handler raises a fault's signal again, by a system call and from somewhere else.
            if is_fault and system_call != _NO_SYSTEM_CALL and self._has_recent_fault():
                return

            files = files_running(
                self.pid,
                program_counter=int(program_counter, 16),
                stack_pointer=int(stack_pointer, 16),
            )
            instruction = None
            if number == signal.SIGILL and system_call == _NO_SYSTEM_CALL:
                instruction = instruction_at(self.pid, int(program_counter, 16))
            if is_fault:
                self.fault = Fault(number, files, time=time.monotonic(), instruction=instruction)
                self.ask_for_stack()  # a package may have taken faulthandler's place
            else:
                self.waiting_in = files

    def _is_emulated(self) -> bool:
        program = os.readlink(f"/proc/{self.pid}/exe")
        return os.path.basename(program).startswith("qemu-")

    def _deliver(self, number: int) -> None:
        """Deliver a signal. A new interrupt, and a fatal alarm, wait for the stack first."""
        needs_stack = False
        if number in _INTERRUPT_SIGNALS and self._is_from_outside():
            needs_stack = not self.was_interrupted
            self.interrupted_at = time.monotonic()
        elif number == signal.SIGALRM and not self._has_handler(number):
            needs_stack = not self._has_delayed_alarm
            self._has_delayed_alarm = True

        if needs_stack and self._prepare_for_stack():
            self._ptrace(_PTRACE_CONT, STACK_SIGNAL)
            threading.Thread(target=self._send_after_stack, args=[number], daemon=True).start()
        else:
            self._ptrace(_PTRACE_CONT, number)

    def _send_after_stack(self, number: int) -> None:
        """Send a signal again, once the process is back in the call that the signal interrupts.

        The tracer must not wait for this. A signal that came while the process is held for another
        would not interrupt ``read``, and Python would not handle it before the next line of input.
        """
        self._wait_for_dump_to_start()
        time.sleep(_DUMP_FINISH_SECONDS)
        if self.status is None:
            with contextlib.suppress(OSError):
                os.kill(self.pid, number)

    def _wait_for_dump_to_start(self) -> None:
        deadline = time.monotonic() + _DUMP_START_SECONDS
        try:
            while self._stacks_file.stat().st_size == 0 and time.monotonic() < deadline:
                time.sleep(_DUMP_POLL_SECONDS)
        except OSError:  # the process has ended, and its folder was archived
            return

    def _is_from_outside(self) -> bool:
        """Say whether neither wheelguard nor a watched process sent the signal that is held."""
        info = _SignalInfo()
        self._ptrace(_PTRACE_GETSIGINFO, ctypes.addressof(info))
        sender = info.details.sender
        is_watched = self._folder.with_name(str(sender)).exists()
        return sender != os.getpid() and not is_watched

    def _ptrace(self, request: int, data: int = 0) -> bool:
        """Make a request of ``ptrace``, and say whether it succeeded."""
        return bool(_LIBC.ptrace(request, self.pid, None, ctypes.c_void_p(data)) == 0)
