"""A file asks for an executable stack, or has a search path outside the installation."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import PurePath

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.linux.search import expand
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.linux import executable_stack
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find both faults, with one hazard for each."""
    dist = view.dist
    # A file with only data is reported where the loader refuses it, by rules/executable_stack.py.
    libraries = (file for file in view.files if file.is_library and file.elf.has_code)
    if stacks := [file for file in libraries if file.elf.executable_stack]:
        yield Hazard(
            rule="unsafe-binary",
            risk=Risk.POSSIBLE,
            summary=f"{dist.name} asks for an executable stack",
            explanation=(
                f"Loading {listing([file.label for file in stacks])} makes every stack of the "
                "process "
                "executable. The loader of glibc 2.41 and later refuses such a file."
            ),
            distributions=(dist.name,),
            fixes=executable_stack.publishers_fixes(dist, stacks),
            identity=Identity(subjects=executable_stack.subjects(dist.name)),
            signs=FailureSigns(clues=frozenset(["executable stack"])),
        )

    # site-packages is three levels below the environment's own folder.
    prefix = os.path.normpath(f"{dist.root}/../../..")
    outside = {file: found for file in view.files if (found := _outside(file, prefix))}
    if outside:
        folders = list(
            dict.fromkeys(f or "the working folder" for each in outside.values() for f in each)
        )
        commands = [_without(file, found) for file, found in outside.items()]
        yield Hazard(
            rule="unsafe-binary",
            risk=Risk.POSSIBLE,
            summary=f"{dist.name} searches for libraries outside its installation",
            explanation=(
                f"The search path of {listing([f.label for f in outside])} has {listing(folders)}. "
                "On a user's machine, a library in such a folder can replace the intended library."
            ),
            distributions=(dist.name,),
            fixes=(fixes.rebuild(dist, "keep only the entries that start with $ORIGIN", commands),),
            identity=Identity(subjects=(dist.name, "search path")),
        )


def _search_path(file: BinaryFile) -> tuple[str, ...]:
    return file.elf.rpath if file.elf.runpath is None else file.elf.runpath


def _outside(file: BinaryFile, prefix: str) -> list[str]:
    paths = {each: os.path.normpath(expand(each, file.path)) for each in _search_path(file)}
    return [each for each, path in paths.items() if not PurePath(path).is_relative_to(prefix)]


def _without(file: BinaryFile, folders: list[str]) -> str:
    if kept := ":".join(folder for folder in _search_path(file) if folder not in folders):
        force = ["--force-rpath"] if file.elf.runpath is None else []
        return fixes.command("patchelf", *force, "--set-rpath", kept, fixes.path(file))
    return fixes.command("patchelf", "--remove-rpath", fixes.path(file))
