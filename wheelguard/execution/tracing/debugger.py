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

LOADED, UNLOADED = "+", "-"
_EXCEPTION, _CREATE_PROCESS, _EXIT_PROCESS, _LOAD_DLL, _UNLOAD_DLL = 1, 3, 5, 6, 7
_CONTINUE, _NOT_HANDLED = 0x00010002, 0x80010001
_BREAKPOINT, _INVALID_HANDLE = 0x80000003, 0xC0000008
_WAIT_MILLISECONDS = 200
_LONGEST_PATH = 32768


class _Event(ctypes.Structure):
    """DEBUG_EVENT. The fields that are needed here stand at the start of its union."""

    _fields_ = (("kind", c_uint32), ("pid", c_uint32), ("thread", c_uint32), ("words", Handle * 40))


class Debugger(threading.Thread):
    """Windows gives the events only to the thread that has attached."""

    def __init__(self, pid: int, file: str) -> None:
        super().__init__(daemon=True)
        self._pid, self._file = pid, file
        #: The DLLs of the start-up are written down, or it could not attach.
        self.is_ready = threading.Event()
        self.must_stop = threading.Event()
        self._by_address: dict[int, str] = {}

    def run(self) -> None:
        try:
            if win32.function("DebugActiveProcess")(self._pid):
                with open(self._file, "wb", buffering=0) as trace:
                    self._follow(trace)
        finally:
            self.is_ready.set()

    def _follow(self, trace: BinaryIO) -> None:
        event = _Event()
        while event.kind != _EXIT_PROCESS:
            if win32.function("WaitForDebugEvent")(ctypes.byref(event), _WAIT_MILLISECONDS):
                answer = c_uint32(self._handle(event, trace))
                win32.function("ContinueDebugEvent")(event.pid, event.thread, answer)
            elif self.must_stop.is_set():
                return

    def _handle(self, event: _Event, trace: BinaryIO) -> int:
        first, second = (each or 0 for each in event.words[:2])
        if event.kind == _EXCEPTION:
            code = first & 0xFFFFFFFF
            # These two come only because there is a debugger. All others take their usual course.
            if code == _BREAKPOINT and not self.is_ready.is_set():
                self.is_ready.set()
            elif code != _INVALID_HANDLE:
                return _NOT_HANDLED
        elif event.kind == _LOAD_DLL and (path := _path_of(first)):
            self._by_address[second] = path
            trace.write(f"{LOADED}{path}\n".encode(errors="surrogatepass"))
        elif event.kind == _UNLOAD_DLL and (path := self._by_address.pop(first, "")):
            trace.write(f"{UNLOADED}{path}\n".encode(errors="surrogatepass"))
        if event.kind in (_CREATE_PROCESS, _LOAD_DLL):
            win32.close(first)
        return _CONTINUE


def _path_of(file: int) -> str:
    text = ctypes.create_unicode_buffer(_LONGEST_PATH)
    win32.function("GetFinalPathNameByHandleW")(Handle(file), text, _LONGEST_PATH, 0)
    return paths.slashed(text.value)
