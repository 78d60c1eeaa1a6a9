"""Change a copy of a native file with patchelf."""

from __future__ import annotations

import os
import re
import shutil
import sysconfig
from collections.abc import Iterable, Mapping
from pathlib import Path

from wheelguard.binary import elf
from wheelguard.errors import WheelguardError
from wheelguard.host.tools import run_tool
from wheelguard.repair.plan import FileChanges

INSTALL = "pip install 'wheelguard[repair]'"
_MIN_VERSION = (0, 19, 1)


def find_patchelf() -> str:
    """Return the patchelf that was installed with wheelguard, or else the patchelf on ``PATH``."""
    beside_python = shutil.which("patchelf", path=sysconfig.get_path("scripts"))
    on_path = shutil.which("patchelf")
    problem = "there is none"
    for program in (beside_python, on_path):
        if program is None:
            continue
        version = run_tool([program, "--version"], f"{program} does not run")
        numbers = tuple(int(number) for number in re.findall(r"\d+", version))
        if numbers >= _MIN_VERSION:
            return program
        problem = f"{program} is {version}"
    oldest = ".".join(str(number) for number in _MIN_VERSION)
    raise WheelguardError(f"repair needs patchelf {oldest} or later, and {problem}. Run: {INSTALL}")


def patch(program: str, changes: FileChanges, data: bytes, folder: Path) -> bytes:
    """Return a file's contents with the changes applied. Temporary files go into ``folder``."""
    if not changes.changes_contents:
        return data
    label = changes.file.label
    if not elf.Image(data).sections:
        raise WheelguardError(f"{label} has no section headers, which patchelf needs. Rebuild it.")

    copy = folder / "object"
    copy.write_bytes(data)
    symbol_map = folder / "names"
    lines = [f"{old} {new}\n" for old, new in changes.symbols.items()]
    symbol_map.write_text("".join(lines), encoding="ascii")
    for options in _options_for_each_run(changes, symbol_map):
        run_tool([program, *options, copy], f"patchelf could not change {label}")

    patched = copy.read_bytes()
    if not _is_as_planned(changes, patched):
        raise WheelguardError(f"patchelf did not change {label} as planned")
    return patched


def _options_for_each_run(changes: FileChanges, symbol_map: Path) -> list[list[str]]:
    """Return patchelf's options, with one run for each kind of change."""
    runs = []
    if changes.symbols:
        runs.append(["--rename-dynamic-symbols", os.fspath(symbol_map)])
    if changes.needed:
        options = []
        for old, new in changes.needed.items():
            options.extend(["--replace-needed", old, new])
        runs.append(options)
    if changes.soname and changes.changes_soname:
        runs.append(["--set-soname", changes.soname])
    if changes.clears_stack_flag:
        runs.append(["--clear-execstack"])
    return runs


def _is_as_planned(changes: FileChanges, data: bytes) -> bool:
    """Check that a patched file has the planned changes. The probes may never load this file."""
    old = changes.file.elf
    try:
        new = elf.read(data)
    except elf.ElfError:
        return False
    if new.soname != changes.soname:
        return False
    if changes.clears_stack_flag and new.executable_stack:
        return False
    if list(new.needed) != _renamed(old.needed, changes.needed):
        return False
    if new.symbols.exports != set(_renamed(old.symbols.exports, changes.symbols)):
        return False
    if new.symbols.references != set(_renamed(old.symbols.references, changes.symbols)):
        return False
    return _symbol_versions(new, new_names={}) == _symbol_versions(old, new_names=changes.symbols)


def _renamed(names: Iterable[str], new_names: Mapping[str, str]) -> list[str]:
    return [new_names.get(name, name) for name in names]


def _symbol_versions(file: elf.Elf, new_names: Mapping[str, str]) -> set[tuple[str, int]]:
    """Return the name and the version's index of each export and each reference."""
    symbols = file.symbols
    used = symbols.exported | symbols.referenced
    names = _renamed(symbols.names[used].tolist(), new_names)
    return set(zip(names, symbols.version[used].tolist(), strict=True))
