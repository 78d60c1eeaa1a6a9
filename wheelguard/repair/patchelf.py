"""Carry out an edit with patchelf, on a copy."""

from __future__ import annotations

import os
import re
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from wheelguard.binary import elf
from wheelguard.errors import WheelguardError
from wheelguard.host.tools import run_tool
from wheelguard.repair.plan import FileChanges

INSTALL = "pip install 'wheelguard[repair]'"
_MIN_VERSION = (0, 19, 1)


def find_patchelf() -> str:
    """Return the patchelf that was installed with wheelguard, or else the patchelf on ``PATH``."""
    places = (sysconfig.get_path("scripts"), None)
    problem = "there is none"
    for program in filter(None, (shutil.which("patchelf", path=place) for place in places)):
        version = run_tool([program, "--version"], f"{program} does not run")
        if tuple(map(int, re.findall(r"\d+", version)[:3])) >= _MIN_VERSION:
            return program
        problem = f"{program} is {version}"
    oldest = ".".join(map(str, _MIN_VERSION))
    raise WheelguardError(f"repair needs patchelf {oldest} or later, and {problem}. Run: {INSTALL}")


def patch(program: str, edit: FileChanges, data: bytes, folder: Path) -> bytes:
    """Apply an edit to a file's contents, and return the new contents."""
    if not edit.changes_contents:
        return data
    label, old_soname = edit.file.label, edit.file.native.soname
    if not elf.Image(data).sections:
        raise WheelguardError(f"{label} has no section headers, which patchelf needs. Rebuild it.")
    copy, names = folder / "object", folder / "names"
    copy.write_bytes(data)
    names.write_text("".join(f"{old} {new}\n" for old, new in edit.symbols.items()), "ascii")
    steps: list[list[str]] = [
        ["--rename-dynamic-symbols", os.fspath(names)] if edit.symbols else [],
        [word for pair in edit.needed.items() for word in ("--replace-needed", *pair)],
        ["--set-soname", edit.soname] if edit.soname and edit.soname != old_soname else [],
        ["--clear-execstack"] if edit.clears_stack_flag else [],
    ]
    for step in filter(None, steps):
        run_tool([program, *step, copy], f"patchelf could not change {label}")
    patched = copy.read_bytes()
    if not _is_as_planned(edit, patched):
        raise WheelguardError(f"patchelf did not change {label} as planned")
    return patched


def _is_as_planned(edit: FileChanges, data: bytes) -> bool:
    """Check that a patched file has the planned changes. The probes may never load this file."""
    try:
        old, new = edit.file.elf, elf.read(data)
    except elf.ElfError:
        return False
    return (
        new.soname == edit.soname
        and not (edit.clears_stack_flag and new.executable_stack)
        and new.needed == tuple(edit.needed.get(name, name) for name in old.needed)
        and _versions(new, {}) == _versions(old, edit.symbols)
        and new.symbols.exports == {edit.symbols.get(n, n) for n in old.symbols.exports}
        and new.symbols.references == {edit.symbols.get(n, n) for n in old.symbols.references}
    )


def _versions(file: elf.Elf, renamed: Mapping[str, str]) -> set[tuple[str, int]]:
    symbols = file.symbols
    used = symbols.exported | symbols.referenced
    names = (renamed.get(name, name) for name in symbols.names[used].tolist())
    return set(zip(names, symbols.version[used].tolist(), strict=True))
