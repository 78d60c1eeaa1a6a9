"""Recognise the x86 instructions with which a function returns or stores a constant.

x86 instructions differ in length, so they are not decoded one by one. Regular expressions match the
few sequences that compilers emit.
"""

from __future__ import annotations

import re

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.binary.native_file import System
from wheelguard.inventory.machine_code.store import INT_SIZE, ConstantStore

_SYSTEM_V_ARGUMENTS = (7, 6, 2, 1)  # rdi, rsi, rdx, rcx
_WINDOWS_ARGUMENTS = (1, 2, 8, 9)  # rcx, rdx, r8, r9
#: The bits of a ModRM byte that name the register which holds the address.
_BASE_REGISTER_BITS = 0b111
#: With the prefix REX.B, those bits name r8 to r15.
_FIRST_EXTENDED_REGISTER = 8
_JUMP_SIZE = 5

_RETURN_64 = re.compile(
    rb"(?:\xf3\x0f\x1e\xfa)?"  # endbr64
    rb"\x55?"  # push rbp
    rb"(?:\x48\x89\xe5)?"  # mov rbp, rsp
    rb"(?:\xb8(?P<number>.{4})"  # mov eax, number
    rb"|\x48\x8d\x05(?P<distance>.{4}))"  # or: lea rax, [rip + distance]
    rb"(?:\x48\x89\xe5)?"  # mov rbp, rsp
    rb"\x5d?"  # pop rbp
    rb"\xf3?\xc3",  # ret
    re.DOTALL,
)
_RETURN_32 = re.compile(
    rb"(?:\xf3\x0f\x1e\xfb)?"  # endbr32
    rb"\xb8(?P<number>.{4})"  # mov eax, number
    rb"\xc3",  # ret
    re.DOTALL,
)
#: ``ret``, unless the byte ends a move between registers. To stop too early only loses a version.
_RET = re.compile(rb"(?<![\x89\x8b])\xc3")
_JUMP = re.compile(rb"\xe9(?P<distance>.{4})", re.DOTALL)
_SINGLE_STORE = re.compile(
    rb"(?P<rex>\x41?)\xc7"  # mov dword
    rb"(?:(?P<plain_modrm>[\0-\3\6\7])"  # [register]
    rb"|(?P<offset_modrm>[\x40-\x43\x45-\x47]|\x44\x24)(?P<offset>.))"  # or: [register + offset]
    rb"(?P<number>.{4})",
    re.DOTALL,
)
#: A compiler may load two neighbouring constants into one register, and store both at once.
#: This is the start of a pattern, which :func:`_paired_stores` completes.
_PAIR_LOAD = (
    rb"(?:[\x48\x49][\xb8-\xbf](?P<numbers>.{8})"  # movabs register, numbers
    rb"|(?:[\x48\x4c]\x8b|\x0f[\x10\x28\x6f\x7e])"  # or a load of eight bytes or more
    rb"[\x05\x0d\x15\x1d\x25\x2d\x35\x3d](?P<distance>.{4}))"  # from [rip + distance]
)
#: A store of eight bytes or more at ``[register + offset]``, without the byte for the offset.
_PAIR_STORE = rb"(?:[\x48\x49\x4c\x4d]\x89|\x0f[\x11\x13\xd6])(?P<modrm>[\x40-\x7f])\x24?"


def argument_registers(system: System) -> tuple[int, ...]:
    """Return the numbers of the registers that hold a function's first arguments on x86-64."""
    return _WINDOWS_ARGUMENTS if system == "windows" else _SYSTEM_V_ARGUMENTS


def return_value_64(code: bytes, address: int) -> int | None:
    """Return the number or address that the x86-64 function at an address returns."""
    match = _RETURN_64.match(code)
    if match is None:
        return None
    if match["number"] is not None:
        return _unsigned(match["number"])
    return _target(match, address)


def return_value_32(code: bytes) -> int | None:
    """Return the number or address that a 32-bit function returns."""
    match = _RETURN_32.match(code)
    if match is None:
        return None
    return _unsigned(match["number"])


def follow_jump(image: MemoryImage, address: int) -> int:
    """Return the target of the jump at an address, or that address if there is no jump."""
    match = _JUMP.match(image.memory(address, _JUMP_SIZE))
    if match is None:
        return address
    return _target(match, address)


def length_until_return(code: bytes) -> int:
    """Return the length of the code up to its first return, or 0 if there is no return."""
    match = _RET.search(code)
    return match.end() if match else 0


def find_stores(
    image: MemoryImage, code: bytes, address: int, pair_offset: int
) -> list[ConstantStore]:
    """Return the constants that x86-64 code stores. Pairs are only found at ``pair_offset``."""
    return _paired_stores(image, code, address, pair_offset) + _single_stores(code, image.system)


def _paired_stores(
    image: MemoryImage, code: bytes, address: int, offset: int
) -> list[ConstantStore]:
    # Other instructions may lie between the load and the store. They may be the next load, so the
    # store is matched by looking ahead.
    store = _PAIR_STORE + re.escape(bytes([offset]))
    pattern = re.compile(_PAIR_LOAD + rb"(?=.{0,32}?" + store + rb")", re.DOTALL)

    stores = []
    for match in pattern.finditer(code):
        numbers = match["numbers"]
        if numbers is None:
            numbers = image.memory(_target(match, address), 2 * INT_SIZE)
        register = match["modrm"][0] & _BASE_REGISTER_BITS
        stores.append(ConstantStore(register, offset, _unsigned(numbers[:INT_SIZE])))
        stores.append(ConstantStore(register, offset + INT_SIZE, _unsigned(numbers[INT_SIZE:])))
    return stores


def _single_stores(code: bytes, system: System) -> list[ConstantStore]:
    stores = []
    for match in _SINGLE_STORE.finditer(code):
        if match["plain_modrm"] is not None:
            modrm = match["plain_modrm"]
            offset = 0
        else:
            modrm = match["offset_modrm"]
            offset = _unsigned(match["offset"])
        register = modrm[0] & _BASE_REGISTER_BITS
        # What looks like the prefix may be the last byte of the previous instruction. It is
        # believed only on Windows, where r8 and r9 are among the first arguments.
        if match["rex"] and system == "windows":
            register += _FIRST_EXTENDED_REGISTER
        stores.append(ConstantStore(register, offset, _unsigned(match["number"])))
    return stores


def _unsigned(raw: bytes) -> int:
    return int.from_bytes(raw, "little")


def _target(match: re.Match[bytes], code_address: int) -> int:
    """Return the address that a matched distance leads to. It counts from the instruction's end."""
    distance = int.from_bytes(match["distance"], "little", signed=True)
    return code_address + match.end("distance") + distance
