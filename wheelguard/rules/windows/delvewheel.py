"""Advice for the publisher of a Windows wheel, with the options of delvewheel."""

from __future__ import annotations

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.text import shells


def vendor(dist: Dist, name: str, *, for_a_dll: bool = False) -> FixAction:
    """Advise vendoring a DLL. ``for_a_dll`` says that its user is no extension module."""
    advice = f"vendor {name} under a mangled name, from the folder that has it"
    return fixes.rebuild(dist, advice, [_repair_command(dist, analyze_existing=for_a_dll)])


def mangle(file: BinaryFile) -> FixAction:
    """Advise a unique name. delvewheel renames only the DLLs that it copies into the wheel."""
    assert file.owner is not None
    advice = (
        f"leave {file.name} out of the build's wheel, and let delvewheel add it under a mangled "
        "name (no --no-mangle for it)"
    )
    return fixes.rebuild(file.owner, advice, [_repair_command(file.owner, analyze_existing=True)])


def _repair_command(dist: Dist, *, analyze_existing: bool) -> str:
    words = ["delvewheel", "repair", "--add-path", "FOLDER"]
    if analyze_existing:
        # By default, delvewheel follows only what extension modules need.
        words.append("--analyze-existing")
    words.append(dist.wheel or "dist/YOUR.whl")
    return shells.command(words, "windows")
