"""Advice for the publisher of a Windows wheel, with the options of delvewheel."""

from __future__ import annotations

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes


def _repair(dist: Dist, *options: str) -> list[str]:
    return [fixes.command("delvewheel", "repair", *options, dist.wheel or "dist/YOUR.whl")]


def vendor(dist: Dist, name: str, *, for_a_dll: bool = False) -> FixAction:
    """Advise vendoring. By default, delvewheel follows only what extension modules need."""
    options = ["--analyze-existing"] * for_a_dll
    advice = f"vendor {name} under a mangled name, from the folder that has it"
    return fixes.rebuild(dist, advice, _repair(dist, "--add-path", "FOLDER", *options))


def mangle(file: BinaryFile) -> FixAction:
    """Advise a unique name. delvewheel renames only the DLLs that it copies into the wheel."""
    assert file.owner is not None
    advice = (
        f"leave {file.name} out of the build's wheel, and let delvewheel add it under a mangled "
        "name (no --no-mangle for it)"
    )
    options = "--add-path", "FOLDER", "--analyze-existing"
    return fixes.rebuild(file.owner, advice, _repair(file.owner, *options))
