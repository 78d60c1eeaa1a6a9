"""Catch SIGILL on Linux, to learn which instruction the processor has refused.

This loads ctypes, so it is used only where nothing else can tell: in a second run of an import
order that has died of the signal, and in a command that runs under an emulator.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

SIGILL = 4
SA_SIGINFO = 4
SIGNAL_SET_BYTES = 128
LONGEST_INSTRUCTION = 15
#: A function for x86_64 that aligns the stack, and calls the function whose address is put in.
ALIGNING_CALL = (
    "55"  # push rbp
    "4889e5"  # mov rbp, rsp
    "4883e4f0"  # and rsp, -16
    "48b8{address}"  # mov rax, address
    "ffd0"  # call rax
    "c9"  # leave
    "c3"  # ret
)


class InstructionCatcher:
    """Reports an illegal instruction, and then lets the process die as it would have.

    The handler is Python code and needs the GIL. So a thread that faults waits for ever if
    another thread holds the GIL while it waits for the first.
    """

    def __init__(self, report: Callable[[dict[str, Any]], None], *, is_emulated: bool) -> None:
        self.report = report
        self.is_emulated = is_emulated

    def install(self) -> None:
        """Put the handler before that of faulthandler. The catcher must then be kept alive."""
        import ctypes

        class SignalInfo(ctypes.Structure):
            _fields_ = (
                ("number", ctypes.c_int),
                ("errno", ctypes.c_int),
                ("code", ctypes.c_int),
                ("address", ctypes.c_size_t),
            )

        handler_type = ctypes.CFUNCTYPE(
            None, ctypes.c_int, ctypes.POINTER(SignalInfo), ctypes.c_void_p
        )

        class SignalAction(ctypes.Structure):
            _fields_ = (
                ("handler", ctypes.c_void_p),
                ("mask", ctypes.c_char * SIGNAL_SET_BYTES),
                ("flags", ctypes.c_int),
                ("restorer", ctypes.c_void_p),
            )

        # PyDLL keeps the GIL, so that no other thread faults while the handler is half done.
        self.libc = ctypes.PyDLL(None)
        self.read_memory = ctypes.string_at
        self.handler = handler_type(self.handle)
        address = ctypes.cast(self.handler, ctypes.c_void_p).value
        assert address is not None
        if self.is_emulated and os.uname().machine == "x86_64":
            address = self.with_aligned_stack(address)
        action = SignalAction(handler=address, flags=SA_SIGINFO)
        self.previous_action = ctypes.pointer(SignalAction())
        self.libc.sigaction(SIGILL, ctypes.pointer(action), self.previous_action)

    def with_aligned_stack(self, address: int) -> int:
        """Wrap a handler: qemu 7.2 gives it a misaligned stack, on which Python would crash."""
        import ctypes
        import mmap

        code = bytes.fromhex(ALIGNING_CALL.format(address=address.to_bytes(8, "little").hex()))
        protection = mmap.PROT_READ | mmap.PROT_WRITE | mmap.PROT_EXEC
        self.wrapper = mmap.mmap(-1, len(code), flags=mmap.MAP_PRIVATE, prot=protection)
        self.wrapper.write(code)
        return ctypes.addressof(ctypes.c_char.from_buffer(self.wrapper))

    def handle(self, number: int, info: Any, context: object) -> None:
        """Report the instruction. On return it runs again, and the earlier handler gets it."""
        is_sent_by_a_program = info.contents.code <= 0
        try:
            if not is_sent_by_a_program:
                self.describe(info.contents.address)
        except OSError:  # the crash then stays unexplained
            pass
        finally:
            self.libc.sigaction(SIGILL, self.previous_action, None)
        if is_sent_by_a_program:  # such a signal would not come again by itself
            self.libc["raise"](SIGILL)

    def describe(self, address: int) -> None:
        """Report the file and the code at an address, if the code comes from a file."""
        with open("/proc/self/maps", "rb") as maps:
            lines = os.fsdecode(maps.read()).splitlines()
        for line in lines:
            start, end = (int(text, 16) for text in line.split()[0].split("-"))
            _, slash, path = line.partition(" /")
            if slash and start <= address < end:
                code = self.read_memory(address, min(LONGEST_INSTRUCTION, end - address))
                self.report(
                    {
                        "file": f"/{path}",
                        "code": code.hex(),
                        "machine": os.uname().machine,
                        "is_emulated": self.is_emulated,
                    }
                )
                return
