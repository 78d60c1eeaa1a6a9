"""Read from a stopped thread's memory which library's code it is in."""

from __future__ import annotations

import os
import platform
import re
import struct
from pathlib import Path
from typing import NamedTuple

from wheelguard.execution.records import IllegalInstruction

#: Libraries that die or wait on behalf of their callers.
_RUNTIME_LIBRARY = re.compile(r"(?:ld-|lib(?:c|pthread|m|stdc\+\+|gcc_s)[.-])[^/]*$")
#: A line of ``/proc/PID/maps`` for executable code from a file.
_CODE_MAPPING = re.compile(r"(?m)^(\w+)-(\w+) ..x. \S+ \S+ \S+ +(/.*)$")
_STACK_BYTES_TO_SEARCH = 4096
_LONGEST_INSTRUCTION = 15

# Instructions of x86_64. Each ends in a displacement, which counts from the instruction's end.
_DISPLACEMENT_SIZE = 4
_POINTER_SIZE = 8
_DIRECT_CALL = b"\xe8"
_CALL_THROUGH_POINTER = b"\xff\x15"
#: A jump through a pointer, as each entry of a PLT begins. ``endbr64`` and ``bnd`` may come first.
_PLT_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25....", re.DOTALL)
_LONGEST_PLT_JUMP = 11


class CodePlace(NamedTuple):
    """An address in a form that is the same in every process."""

    file: str
    #: The distance from the start of the file's code.
    offset: int


class CodeMap:
    """The files whose code a process has mapped."""

    def __init__(self, pid: int) -> None:
        maps = os.fsdecode(Path(f"/proc/{pid}/maps").read_bytes())
        self._mappings: list[tuple[range, str]] = [
            (range(int(start, 16), int(end, 16)), file)
            for start, end, file in _CODE_MAPPING.findall(maps)
        ]

    def file_at(self, address: int) -> str | None:
        """Return the file whose code is at an address."""
        place = self.place_of(address)
        return place.file if place else None

    def place_of(self, address: int) -> CodePlace | None:
        """Return the file whose code is at an address, and the position in that code."""
        for addresses, file in self._mappings:
            if address in addresses:
                return CodePlace(file, address - addresses.start)
        return None


def files_running(pid: int, *, program_counter: int, stack_pointer: int) -> tuple[str, ...]:
    """Name the file at the program counter, and for a runtime library also its caller."""
    code = CodeMap(pid)
    innermost = code.file_at(program_counter)
    files = []
    if innermost is not None:
        files.append(innermost)

    needs_caller = innermost is None or is_runtime(innermost)
    if needs_caller and platform.machine() == "x86_64":  # no other instructions are decoded
        with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
            caller = _find_caller(
                memory.fileno(), code, stack_pointer, is_bad_jump=innermost is None
            )
        if caller is not None:
            files.append(caller)
    return tuple(files)


def instruction_at(pid: int, address: int) -> IllegalInstruction | None:
    """Read the instruction at which a process got SIGILL, if its code comes from a file."""
    file = CodeMap(pid).file_at(address)
    if file is None:
        return None
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        code = os.pread(memory.fileno(), _LONGEST_INSTRUCTION, address)
    return IllegalInstruction(file, code, platform.machine())


def is_runtime(file: str) -> bool:
    """Say whether a file is the loader, or a part of the C or C++ runtime."""
    return _RUNTIME_LIBRARY.match(os.path.basename(file)) is not None


def _find_caller(
    memory: int, code: CodeMap, stack_pointer: int, *, is_bad_jump: bool
) -> str | None:
    """Find the file that called into a runtime library, or jumped to where there is no code.

    The stack is not unwound. The caller is the first return address on the stack whose call leads
    into a runtime library.
    """
    stack = os.pread(memory, _STACK_BYTES_TO_SEARCH, stack_pointer)
    for depth, (address,) in enumerate(struct.iter_unpack("P", stack)):
        file = code.file_at(address)
        if file is None or is_runtime(file):
            continue
        # After a call through a bad pointer, the return address is at the top of the stack.
        if is_bad_jump and depth == 0:
            return file
        callee = _file_called_before(memory, code, address)
        if callee is not None and is_runtime(callee):
            return file
    return None


def _file_called_before(memory: int, code: CodeMap, return_address: int) -> str | None:
    """Name the library that the call before a return address goes to, if it is another library."""
    callee = address_called_before(memory, return_address)
    return None if callee is None else code.file_at(callee)


def address_called_before(memory: int, return_address: int) -> int | None:
    """Return the function that the call before a return address goes to, if that is imported."""
    try:
        pointer_address = _import_slot(memory, return_address)
        if pointer_address is None:
            return None
        pointer = os.pread(memory, _POINTER_SIZE, pointer_address)
    except (OSError, OverflowError):  # the word on the stack only looked like a return address
        return None
    return int.from_bytes(pointer, "little")


def _import_slot(memory: int, return_address: int) -> int | None:
    """Return the address of the pointer through which the call before a return address goes."""
    opcode_size = len(_CALL_THROUGH_POINTER)
    opcode = os.pread(memory, opcode_size, return_address - _DISPLACEMENT_SIZE - opcode_size)
    if opcode == _CALL_THROUGH_POINTER:
        return _displaced_address(memory, return_address)
    if not opcode.endswith(_DIRECT_CALL):
        return None

    plt_entry = _displaced_address(memory, return_address)
    jump = _PLT_JUMP.match(os.pread(memory, _LONGEST_PLT_JUMP, plt_entry))
    if jump is None:
        return None
    return _displaced_address(memory, plt_entry + jump.end())


def _displaced_address(memory: int, instruction_end: int) -> int:
    """Return the address that the displacement at the end of an instruction refers to."""
    displacement = os.pread(memory, _DISPLACEMENT_SIZE, instruction_end - _DISPLACEMENT_SIZE)
    return instruction_end + int.from_bytes(displacement, "little", signed=True)
