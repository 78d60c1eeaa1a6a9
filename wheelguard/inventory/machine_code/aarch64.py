"""Follow the AArch64 instructions with which a function returns or stores a constant.

The positions of the bits are those of the A64 encodings in Arm's Architecture Reference Manual.
"""

from __future__ import annotations

import struct
from typing import NamedTuple

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.inventory.machine_code.store import INT_SIZE, ConstantStore

ARGUMENT_REGISTERS = (0, 1, 2, 3, 4, 5, 6, 7)
_RESULT_REGISTER = 0
_FRAME_POINTER = 29
#: One number names two registers. As an address it is the stack pointer, and as a value it is zero.
_STACK_POINTER = 31
_ZERO_REGISTER = 31
#: The vector registers are tracked under the numbers 32 to 63.
_FIRST_VECTOR_REGISTER = 32

_INSTRUCTION_SIZE = 4
_PAGE_SIZE = 4096
_RET = 0xD65F03C0


class _Encoding(NamedTuple):
    """The fixed bits of a group of instructions."""

    mask: int
    value: int

    def matches(self, instruction: int) -> bool:
        """Tell whether an instruction belongs to the group."""
        return instruction & self.mask == self.value


_HINT = _Encoding(0xFFFFF01F, 0xD503201F)  # nop, bti and the like
_SAVE_OR_RESTORE_FRAME = _Encoding(0xFE007FFF, 0xA8007BFD)  # stp or ldp of x29 and x30
_MOVE_WIDE = _Encoding(0x5F800000, 0x52800000)  # movz, movk
_FORM_ADDRESS = _Encoding(0x1F000000, 0x10000000)  # adr, adrp
_ADD_NUMBER = _Encoding(0x7F800000, 0x11000000)  # add
_LOAD = _Encoding(0xBBC00000, 0xB9400000)  # ldr of four or eight bytes
_STORE = _Encoding(0xBBC00000, 0xB9000000)  # str of four or eight bytes
_STORE_PAIR = _Encoding(0x7FC00000, 0x29000000)  # stp
_BRANCH = _Encoding(0x1C000000, 0x14000000)


def return_value(image: MemoryImage, code: bytes, address: int) -> int | None:
    """Return the number or address that the function at an address returns."""
    registers = _RegisterTracker(image)
    for index, instruction in enumerate(_instructions(code)):
        if instruction == _RET:
            return registers.values.get(_RESULT_REGISTER)
        is_known = registers.step(instruction, address + index * _INSTRUCTION_SIZE)
        if not is_known:
            return None
    return None


def find_stores(image: MemoryImage, code: bytes, address: int) -> list[ConstantStore]:
    """Return the constants that the code at an address stores."""
    registers = _RegisterTracker(image)
    for index, instruction in enumerate(_instructions(code)):
        registers.step(instruction, address + index * _INSTRUCTION_SIZE)
    return registers.stores


def length_until_return(code: bytes) -> int:
    """Return the length of the code before its first return, or 0 if there is no return."""
    instructions = _instructions(code)
    if _RET not in instructions:
        return 0
    return instructions.index(_RET) * _INSTRUCTION_SIZE


def _instructions(code: bytes) -> tuple[int, ...]:
    count = len(code) // _INSTRUCTION_SIZE
    return struct.unpack_from(f"<{count}I", code)


class _RegisterTracker:
    """Tracks the known values of registers in code that has no branches."""

    def __init__(self, image: MemoryImage) -> None:
        self._image = image
        self.values: dict[int, int] = {}
        self.stores: list[ConstantStore] = []

    def step(self, instruction: int, address: int) -> bool:
        """Follow one instruction, and tell whether it is a known instruction."""
        if _HINT.matches(instruction) or _SAVE_OR_RESTORE_FRAME.matches(instruction):
            return True
        if _BRANCH.matches(instruction):
            return False

        target = _target_register(instruction)
        if _MOVE_WIDE.matches(instruction):
            self._set(target, self._moved_value(instruction))
        elif _FORM_ADDRESS.matches(instruction):
            self._set(target, _formed_address(instruction, address))
        elif _ADD_NUMBER.matches(instruction):
            self._set(target, self._sum(instruction))
        elif _LOAD.matches(instruction):
            self._load(_memory_access(instruction))
        elif _STORE.matches(instruction):
            self._store(_memory_access(instruction))
        elif _STORE_PAIR.matches(instruction):
            for access in _pair_accesses(instruction):
                self._store(access)
        else:
            # Most instructions name the register that they overwrite in the same bits.
            self._set(target, None)
            return False
        return True

    def _set(self, register: int, value: int | None) -> None:
        """Record a register's new value. None means that the value is not known."""
        if value is None or register == _ZERO_REGISTER:
            self.values.pop(register, None)
        else:
            self.values[register] = value

    def _moved_value(self, instruction: int) -> int | None:
        """Return the result of ``movz``, or of ``movk``, which keeps the register's other bits."""
        shift = 16 * _field(instruction, low=21, width=2)
        number = _field(instruction, low=5, width=16) << shift
        is_movk = _is_set(instruction, bit=29)
        if not is_movk:
            return number
        old_value = self.values.get(_target_register(instruction))
        if old_value is None:
            return None
        return (old_value & ~(0xFFFF << shift)) | number

    def _sum(self, instruction: int) -> int | None:
        base = self.values.get(_base_register(instruction))
        if base is None:
            return None
        number = _field(instruction, low=10, width=12)
        is_shifted = _is_set(instruction, bit=22)
        if is_shifted:
            number <<= 12
        return base + number

    def _load(self, access: _MemoryAccess) -> None:
        base = self.values.get(access.base_register)
        if base is None:
            self._set(access.register, None)
            return
        raw = self._image.memory(base + access.offset, access.size)
        self._set(access.register, int.from_bytes(raw, "little"))

    def _store(self, access: _MemoryAccess) -> None:
        if access.base_register in (_FRAME_POINTER, _STACK_POINTER):  # a local variable
            return
        value = 0 if access.register == _ZERO_REGISTER else self.values.get(access.register)
        if value is None:
            return
        for start in range(0, access.size, INT_SIZE):
            part = _field(value, low=8 * start, width=8 * INT_SIZE)
            self.stores.append(ConstantStore(access.base_register, access.offset + start, part))


class _MemoryAccess(NamedTuple):
    """A transfer of ``size`` bytes between a register and ``[base_register + offset]``."""

    register: int
    base_register: int
    offset: int
    size: int


def _memory_access(instruction: int) -> _MemoryAccess:
    """Decode ``ldr`` or ``str``."""
    register = _target_register(instruction)
    is_vector = _is_set(instruction, bit=26)
    if is_vector:
        register += _FIRST_VECTOR_REGISTER
    size = 8 if _is_set(instruction, bit=30) else 4
    return _MemoryAccess(
        register=register,
        base_register=_base_register(instruction),
        offset=size * _field(instruction, low=10, width=12),
        size=size,
    )


def _pair_accesses(instruction: int) -> tuple[_MemoryAccess, _MemoryAccess]:
    """Decode ``stp``, which stores two registers next to each other."""
    size = 8 if _is_set(instruction, bit=31) else 4
    first = _MemoryAccess(
        register=_target_register(instruction),
        base_register=_base_register(instruction),
        offset=size * _signed(_field(instruction, low=15, width=7), width=7),
        size=size,
    )
    second_register = _field(instruction, low=10, width=5)
    return first, first._replace(register=second_register, offset=first.offset + size)


def _formed_address(instruction: int, address: int) -> int:
    """Return the result of ``adr``, or of ``adrp``, which counts in pages."""
    high_bits = _field(instruction, low=5, width=19)
    low_bits = _field(instruction, low=29, width=2)
    distance = _signed((high_bits << 2) | low_bits, width=21)
    is_adrp = _is_set(instruction, bit=31)
    if is_adrp:
        return (address // _PAGE_SIZE + distance) * _PAGE_SIZE
    return address + distance


def _target_register(instruction: int) -> int:
    return _field(instruction, low=0, width=5)


def _base_register(instruction: int) -> int:
    return _field(instruction, low=5, width=5)


def _field(value: int, *, low: int, width: int) -> int:
    """Return ``width`` bits of a value, starting at the bit ``low``."""
    return (value >> low) & ((1 << width) - 1)


def _is_set(value: int, *, bit: int) -> bool:
    return bool(value & (1 << bit))


def _signed(value: int, *, width: int) -> int:
    """Read a field of ``width`` bits as a number in two's complement."""
    if _is_set(value, bit=width - 1):
        return value - (1 << width)
    return value
