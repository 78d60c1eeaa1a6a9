"""A file asks for an executable stack, or has a search path outside the installation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePath

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.linux.search import expand_origin
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.linux import executable_stack
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find executable stacks and unsafe search paths, with one hazard for each of the two."""
    with_executable_stack = [file for file in view.files if _asks_for_executable_stack(file)]
    if with_executable_stack:
        yield _stack_hazard(view.dist, with_executable_stack)

    # site-packages is three levels below the environment's own folder.
    prefix = os.path.normpath(f"{view.dist.root}/../../..")
    outside_entries = {}
    for file in view.files:
        entries = _entries_outside(file, prefix)
        if entries:
            outside_entries[file] = entries
    if outside_entries:
        yield _search_path_hazard(view.dist, outside_entries)


def _asks_for_executable_stack(file: BinaryFile) -> bool:
    if not file.is_library:
        return False
    if not file.elf.has_code:
        # linux/executable_stack.py reports a file with only data, where the loader refuses it.
        return False
    return file.elf.executable_stack


def _stack_hazard(dist: Dist, files: list[BinaryFile]) -> Hazard:
    explanation = (
        f"Loading {listing([file.label for file in files])} makes every stack of the process "
        "executable. The loader of glibc 2.41 and later refuses such a file."
    )
    return Hazard(
        rule="unsafe-binary",
        risk=Risk.POSSIBLE,
        summary=f"{dist.name} asks for an executable stack",
        explanation=explanation,
        distributions=(dist.name,),
        fixes=executable_stack.publishers_fixes(dist, files),
        identity=Identity(subjects=executable_stack.subjects(dist.name)),
        signs=FailureSigns(clues=frozenset(["executable stack"])),
    )


def _search_path(file: BinaryFile) -> tuple[str, ...]:
    # The loader ignores DT_RPATH in a file that has DT_RUNPATH.
    return file.elf.rpath if file.elf.runpath is None else file.elf.runpath


def _entries_outside(file: BinaryFile, prefix: str) -> list[str]:
    """List the entries of a file's search path that lead out of a folder."""
    outside = []
    for entry in dict.fromkeys(_search_path(file)):
        folder = os.path.normpath(expand_origin(entry, file.path))
        if not PurePath(folder).is_relative_to(prefix):
            outside.append(entry)
    return outside


def _search_path_hazard(dist: Dist, outside_entries: dict[BinaryFile, list[str]]) -> Hazard:
    folders: list[str] = []
    commands = []
    for file, entries in outside_entries.items():
        # To the loader, an empty entry means the working folder.
        folders.extend(entry or "the working folder" for entry in entries)
        commands.append(_removal_command(file, entries))

    labels = [file.label for file in outside_entries]
    distinct_folders = list(dict.fromkeys(folders))
    explanation = (
        f"The search path of {listing(labels)} has {listing(distinct_folders)}. "
        "On a user's machine, a library in such a folder can replace the intended library."
    )
    return Hazard(
        rule="unsafe-binary",
        risk=Risk.POSSIBLE,
        summary=f"{dist.name} searches for libraries outside its installation",
        explanation=explanation,
        distributions=(dist.name,),
        fixes=(fixes.rebuild(dist, "keep only the entries that start with $ORIGIN", commands),),
        identity=Identity(subjects=(dist.name, "search path")),
    )


def _removal_command(file: BinaryFile, unwanted: list[str]) -> str:
    """Return the command that removes some entries from a file's search path."""
    path = fixes.path(file)
    kept = ":".join(entry for entry in _search_path(file) if entry not in unwanted)
    if not kept:
        return fixes.command("patchelf", "--remove-rpath", path)
    if file.elf.runpath is None:
        # Without this option patchelf writes DT_RUNPATH, which needed libraries do not inherit.
        return fixes.command("patchelf", "--force-rpath", "--set-rpath", kept, path)
    return fixes.command("patchelf", "--set-rpath", kept, path)
