"""Read the names of the Objective-C classes that a Mach-O file registers."""

from __future__ import annotations

import lief

from wheelguard.binary.lief_reader.checks import as_text, check_count
from wheelguard.binary.memory_image import MappedRegions
from wheelguard.host import limits

_MAX_CLASSES = 100_000
_POINTER_SIZE = 8
#: The offset in ``objc_class`` of the pointer to the class's constant part, ``class_ro_t``.
_CONSTANT_PART_OFFSET = 32
#: Swift keeps flags in the low bits of that pointer.
_FLAG_BITS = 0b111
#: The offset in ``class_ro_t`` of the pointer to the name.
_NAME_OFFSET = 24
#: The bits of a chained fixup that hold its target. The other bits link the fixups.
_CHAINED_TARGET_BITS = (1 << 36) - 1


def read_class_names(binary: lief.MachO.Binary, image: MappedRegions) -> frozenset[str]:
    """Return the name of each class in the file's list of classes."""
    class_lists = [section for section in image.sections if section.name == b"__objc_classlist"]
    if not class_lists:
        return frozenset()
    if image.architecture == "i686":  # the offsets above hold only for pointers of 64 bits
        return frozenset()
    total_size = sum(section.size for section in class_lists)
    check_count(total_size // _POINTER_SIZE, _MAX_CLASSES, "Objective-C classes")

    reader = _ClassReader(binary, image)
    names = set()
    for section in class_lists:
        for offset in range(section.offset, section.end, _POINTER_SIZE):
            name = reader.class_name(offset)
            if name:
                names.add(name)
    return frozenset(names)


class _ClassReader:
    """Follows the pointers from the list of classes to each class's name."""

    def __init__(self, binary: lief.MachO.Binary, image: MappedRegions) -> None:
        self._image = image
        self._base = binary.imagebase
        self._has_chained_fixups = binary.dyld_chained_fixups is not None

    def class_name(self, offset: int) -> str:
        """Return the name of the class whose entry in the list is at a file offset."""
        class_address = self._target(bytes(self._image.data[offset : offset + _POINTER_SIZE]))
        constant_part = self._pointer_at(class_address + _CONSTANT_PART_OFFSET) & ~_FLAG_BITS
        name_address = self._pointer_at(constant_part + _NAME_OFFSET)
        name, _, _ = self._image.memory(name_address, limits.MAX_NAME_LENGTH).partition(b"\0")
        return as_text(name)

    def _pointer_at(self, address: int) -> int:
        return self._target(self._image.memory(address, _POINTER_SIZE))

    def _target(self, pointer: bytes) -> int:
        """Return the address that a pointer has once dyld has fixed it up."""
        target = int.from_bytes(pointer, "little")
        if self._has_chained_fixups:
            target &= _CHAINED_TARGET_BITS
        if target < self._base:  # some formats of fixups count from the base
            target += self._base
        return target
