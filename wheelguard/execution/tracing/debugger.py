"""Receive the debug events of a process on Windows, and write down each DLL that comes or goes.

The process stands still until an event is handled, so the file is never behind. It also has the
DLLs of an import that fails or crashes, which a list of modules would miss.
"""

from __future__ import annotations

import ctypes
import threading
from ctypes import c_uint32
from typing import BinaryIO

from wheelguard.host import paths, win32
from wheelguard.host.win32 import Handle

# Each line of the trace is one of these signs and a path.
LOADED = "+"
UNLOADED = "-"

_EXCEPTION_DEBUG_EVENT = 1
_CREATE_PROCESS_DEBUG_EVENT = 3
_EXIT_PROCESS_DEBUG_EVENT = 5
_LOAD_DLL_DEBUG_EVENT = 6
_UNLOAD_DLL_DEBUG_EVENT = 7

_DBG_CONTINUE = 0x00010002
_DBG_EXCEPTION_NOT_HANDLED = 0x80010001
_EXCEPTION_BREAKPOINT = 0x80000003
_EXCEPTION_INVALID_HANDLE = 0xC0000008
_DWORD_MASK = 0xFFFFFFFF

_WAIT_MILLISECONDS = 200
_LONGEST_PATH = 32768


class _DebugEvent(ctypes.Structure):
    """DEBUG_EVENT. The fields that are needed here stand at the start of its union."""

    _fields_ = (
        ("kind", c_uint32),
        ("pid", c_uint32),
        ("thread", c_uint32),
        ("words", Handle * 40),
    )

    def word(self, index: int) -> int:
        """Return a pointer-sized word of the union. ctypes gives None for a null pointer."""
        return self.words[index] or 0


class Debugger(threading.Thread):
    """The thread that debugs a process. Windows gives events only to the thread that attached."""

    def __init__(self, pid: int, trace_file: str) -> None:
        super().__init__(daemon=True)
        self._pid = pid
        self._trace_file = trace_file
        #: Set when the DLLs of the start-up are written down, or when attaching has failed.
        self.is_ready = threading.Event()
        self.must_stop = threading.Event()
        self._paths_by_address: dict[int, str] = {}

    def run(self) -> None:
        try:
            if win32.function("DebugActiveProcess")(self._pid):
                with open(self._trace_file, "wb", buffering=0) as trace:
                    self._follow(trace)
        finally:
            self.is_ready.set()

    def _follow(self, trace: BinaryIO) -> None:
        event = _DebugEvent()
        while event.kind != _EXIT_PROCESS_DEBUG_EVENT:
            if win32.function("WaitForDebugEvent")(ctypes.byref(event), _WAIT_MILLISECONDS):
                status = c_uint32(self._handle_event(event, trace))
                win32.function("ContinueDebugEvent")(event.pid, event.thread, status)
            elif self.must_stop.is_set():
                return

    def _handle_event(self, event: _DebugEvent, trace: BinaryIO) -> int:
        """Handle an event, and return the status with which the process is to go on."""
        if event.kind == _EXCEPTION_DEBUG_EVENT:
            return self._handle_exception(code=event.word(0) & _DWORD_MASK)

        # Closing the handle of the file in an event is the debugger's duty.
        if event.kind == _CREATE_PROCESS_DEBUG_EVENT:
            win32.close(event.word(0))
        elif event.kind == _LOAD_DLL_DEBUG_EVENT:
            self._record_load(trace, file_handle=event.word(0), address=event.word(1))
            win32.close(event.word(0))
        elif event.kind == _UNLOAD_DLL_DEBUG_EVENT:
            self._record_unload(trace, address=event.word(0))
        return _DBG_CONTINUE

    def _handle_exception(self, code: int) -> int:
        """Swallow the two exceptions that come only because there is a debugger."""
        # The first breakpoint follows the events for the DLLs that were loaded before attaching.
        if code == _EXCEPTION_BREAKPOINT and not self.is_ready.is_set():
            self.is_ready.set()
            return _DBG_CONTINUE
        if code == _EXCEPTION_INVALID_HANDLE:
            return _DBG_CONTINUE
        return _DBG_EXCEPTION_NOT_HANDLED

    def _record_load(self, trace: BinaryIO, file_handle: int, address: int) -> None:
        path = _path_of(file_handle)
        if path:
            self._paths_by_address[address] = path
            _write_line(trace, LOADED, path)

    def _record_unload(self, trace: BinaryIO, address: int) -> None:
        path = self._paths_by_address.pop(address, None)
        if path:
            _write_line(trace, UNLOADED, path)


def _write_line(trace: BinaryIO, sign: str, path: str) -> None:
    trace.write(f"{sign}{path}\n".encode(errors="surrogatepass"))


def _path_of(file_handle: int) -> str:
    buffer = ctypes.create_unicode_buffer(_LONGEST_PATH)
    win32.function("GetFinalPathNameByHandleW")(Handle(file_handle), buffer, _LONGEST_PATH, 0)
    return paths.slashed(buffer.value)
