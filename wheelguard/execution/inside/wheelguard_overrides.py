"""Apply the overrides of an experiment to this process.

``RunOverrides.plan`` in ``execution/executor.py`` writes the plan, and explains its keys.
"""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from wheelguard.execution.inside import wheelguard_os as system
else:
    import wheelguard_os as system

# In an ELF symbol, the byte st_info comes just before the byte st_other.
#: The lower half of st_info is the type. The upper half is the binding, where 0 means local.
TYPE_MASK = 0x0F
#: The bits of st_other that hold the visibility.
VISIBILITY_MASK = 0b11
STV_HIDDEN = 2
#: A line of ``/proc/self/maps`` has this many columns, if the mapping is of a file.
MAPS_COLUMNS = 6


def mirrored(plan: dict[str, Any], path: Any) -> Any:
    """Return the scratch copy of a library, in an experiment that has one, or else ``path``."""
    if not plan["mirrors"] or not isinstance(path, (str, bytes, os.PathLike)):
        return path
    folder, name = os.path.split(os.fsdecode(path))
    if not folder:  # the loader searches for a bare name
        return path
    mirror = plan["mirrors"].get(os.path.realpath(folder))
    return path if mirror is None else os.path.join(mirror, name)


class SymbolHider:
    """Hides symbols of loaded files at the right moments. The pages are private to the process."""

    def __init__(self, plan: dict[str, Any]) -> None:
        #: Each entry has the fields of ``executor.HiddenSymbols``.
        self.entries = plan["hidden"]
        #: The names of the files that Python is opening now.
        self.opening: list[str] = []
        #: Each changed address, with what was in memory there before.
        self.originals: list[tuple[int, bytes]] = []

    def enter(self, path: str) -> None:
        """Note that Python begins to open a file."""
        self.opening.append(os.path.basename(path))
        self.update()

    def leave(self) -> None:
        """Note that Python has finished opening the innermost file."""
        self.opening.pop()
        self.update()

    def applies_now(self, root: str | None) -> bool:
        if not root:  # such an entry is for the time when Python opens nothing
            return not self.opening
        return os.path.basename(root) in self.opening

    def update(self) -> None:
        """Restore all symbols, and then hide those that must be hidden now."""
        due = [(file, offsets) for root, file, offsets in self.entries if self.applies_now(root)]
        if not due and not self.originals:
            return
        # Unlike a plain write, a write through this file also changes read-only pages.
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            while self.originals:
                address, original = self.originals.pop()
                os.pwrite(memory.fileno(), original, address)
            for file, offsets in due:
                self.hide(memory.fileno(), file, offsets)

    def hide(self, memory: int, file: str, offsets: tuple[int, ...]) -> None:
        """Make symbols hidden, and also local, since glibc before 2.24 ignores visibility.

        ``offsets`` says where in the file each symbol's st_other is.
        """
        start = min(offsets) - 1
        size = max(offsets) + 1 - start
        for address in addresses_in_memory(file, start, size):
            table = bytearray(os.pread(memory, size, address))
            self.originals.append((address, bytes(table)))
            for offset in offsets:
                st_other = offset - start
                st_info = st_other - 1
                table[st_info] &= TYPE_MASK
                table[st_other] = (table[st_other] & ~VISIBILITY_MASK) | STV_HIDDEN
            os.pwrite(memory, table, address)


def addresses_in_memory(file: str, offset: int, size: int) -> list[int]:
    """List each address at which a part of a file is mapped in one piece."""
    with open("/proc/self/maps", errors="surrogateescape") as maps:
        rows = [line.rstrip("\n").split(maxsplit=MAPS_COLUMNS - 1) for line in maps]

    real_path = os.path.realpath(file)
    addresses = []
    for row in rows:
        if len(row) < MAPS_COLUMNS:
            continue
        address_text, _permissions, offset_text, _device, _inode, path = row
        if path != real_path:
            continue
        mapped = system.address_range(address_text)
        address = mapped.start + offset - int(offset_text, 16)
        if mapped.start <= address <= mapped.stop - size:
            addresses.append(address)
    return addresses


def run_prelude(plan: dict[str, Any]) -> None:
    """Run a fix's Python source, if that has not happened yet."""
    source = plan["prelude"]
    plan["prelude"] = ""  # first, since the imports in the source lead here again
    exec(source, {})


def take_code_around(plan: dict[str, Any], name: str) -> list[tuple[str, str]]:
    """Remove from the plan the code to run before and after a module's import, and return it."""
    code = []
    remaining = []
    for module, before, after in plan["around"]:
        if module == name:
            code.append((before, after))
        else:
            remaining.append((module, before, after))
    plan["around"] = remaining
    return code


def override_imports(plan: dict[str, Any]) -> None:
    """Put an experiment's Python source around the imports that it names."""
    has_lazy_prelude = plan["prelude"] and plan["packages"]
    if not plan["around"] and not has_lazy_prelude:
        return
    # A finder on sys.meta_path would not see when an import ends, and others can come before it.
    machinery = vars(sys.modules["_frozen_importlib"])
    real = machinery["_find_and_load"]

    def _find_and_load(name: str, importer: Any) -> Any:
        if name.partition(".")[0] in plan["packages"]:
            run_prelude(plan)

        # The two halves of a pair share a namespace, and the pairs nest like with-blocks.
        pending = []
        for before, after in take_code_around(plan, name):
            namespace: dict[str, Any] = {}
            exec(before, namespace)
            pending.append((after, namespace))
        module = real(name, importer)
        for after, namespace in reversed(pending):
            exec(after, namespace)
        return module

    machinery["_find_and_load"] = _find_and_load
