"""Work out the constant that a tiny function returns or stores, without running the function.

Only the few x86 and AArch64 instructions that compilers emit for such functions are known.
"""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.binary.memory_image import MemoryImage
from wheelguard.inventory.machine_code import aarch64, x86
from wheelguard.inventory.machine_code.store import ConstantStore

#: A function that only returns a constant is shorter than this.
_MAX_GETTER_SIZE = 64
_MAX_FUNCTION_SIZE = 512


def return_value(image: MemoryImage, address: int) -> int | None:
    """Return the number or address that a function returns, if the function does nothing else."""
    address = _function_start(image, address)
    code = image.memory(address, _MAX_GETTER_SIZE)
    if image.architecture == "x86_64":
        return x86.return_value_64(code, address)
    if image.architecture == "i686":
        return x86.return_value_32(code)
    if image.architecture == "aarch64":
        return aarch64.return_value(image, code, address)
    return None


def stored_fields(
    image: MemoryImage, address: int, size: int | None, offsets: Sequence[int]
) -> list[int] | None:
    """Return the 32-bit constants that some code writes to these offsets of a structure."""
    stores = _find_stores(image, address, size, first_offset=offsets[0])
    values = {store.offset: store.value for store in stores}
    return _select(values, offsets)


def output_arguments(
    image: MemoryImage, address: int, size: int | None, count: int
) -> list[int] | None:
    """Return the constants that a function writes through its first ``int *`` arguments."""
    all_stores = _find_stores(image, address, size, first_offset=0)
    stores = [store for store in all_stores if store.offset == 0]
    # Unoptimised code loads each pointer in turn into the register 0, and stores through that.
    if len(stores) == count and all(store.register == 0 for store in stores):
        return [store.value for store in stores]

    if image.architecture == "x86_64":
        registers = x86.argument_registers(image.system)
    else:
        registers = aarch64.ARGUMENT_REGISTERS
    values = {store.register: store.value for store in stores}
    return _select(values, registers[:count])


def _select(values: dict[int, int], keys: Sequence[int]) -> list[int] | None:
    """Return the value of each key, or None if any is missing."""
    if any(key not in values for key in keys):
        return None
    return [values[key] for key in keys]


def _find_stores(
    image: MemoryImage, address: int, size: int | None, first_offset: int
) -> list[ConstantStore]:
    """Return the 32-bit constants that some code stores. ``first_offset`` is the first wanted."""
    if size is None:  # PE and Mach-O do not state the size of a function
        address = _function_start(image, address)
        size = _function_size(image, address)
    code = image.memory(address, min(size, _MAX_FUNCTION_SIZE))
    if image.architecture == "x86_64":
        return x86.find_stores(image, code, address, pair_offset=first_offset)
    if image.architecture == "aarch64":
        return aarch64.find_stores(image, code, address)
    return []


def _function_start(image: MemoryImage, address: int) -> int:
    """Follow the jump that Microsoft's incremental linker exports in place of a function."""
    if image.system == "windows" and image.architecture != "aarch64":
        return x86.follow_jump(image, address)
    return address


def _function_size(image: MemoryImage, address: int) -> int:
    """Return the length of the code up to the first return, or 0 if no return is near."""
    code = image.memory(address, _MAX_FUNCTION_SIZE)
    if image.architecture == "aarch64":
        return aarch64.length_until_return(code)
    return x86.length_until_return(code)
