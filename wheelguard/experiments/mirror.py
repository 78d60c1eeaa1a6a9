"""Make scratch copies of libraries, in a tree of links that looks like the environment."""

from __future__ import annotations

import mmap
import os
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wheelguard.binary.elf.symbols import STB_GLOBAL, STV_HIDDEN
from wheelguard.inventory.binary_file import BinaryFile

EditAction = Literal["hide", "demote", "rename"]


class FileEdit(NamedTuple):
    """A change to a scratch copy of a file.

    ``hide`` and ``demote`` (from unique to global) take symbols, and ``rename`` takes sonames.
    """

    file: BinaryFile
    action: EditAction
    names: frozenset[str]


def mirror(edits: Sequence[FileEdit], folder: Path) -> tuple[tuple[str, str], ...]:
    """Pair each installed folder with its stand-in, in which the edited files are copies.

    A file is never changed where it is: uv links installed files to its cache, so that would
    change them in every environment on the machine.
    """
    by_file: dict[BinaryFile, list[FileEdit]] = defaultdict(list)
    for edit in dict.fromkeys(edits):
        by_file[edit.file].append(edit)
    # Every folder with a library of theirs is a real one, so that $ORIGIN/.. stays in the mirror.
    folders = {
        Path(dist.place(file)).parent
        for dist in {file.owner for file in by_file}
        if dist
        for file in dist.native_files
    }
    folders = {Path(os.path.normpath(each)) for each in folders}
    real = {parent for each in folders for parent in (each, *each.parents)}
    for each in sorted(real):
        stand_in = folder / each.relative_to("/")
        stand_in.mkdir(exist_ok=True)
        for entry in each.iterdir() if os.access(each, os.R_OK) else ():
            if entry not in real:
                (stand_in / entry.name).symlink_to(entry)
    for file, its_edits in by_file.items():
        _write_copy(file, its_edits, folder / file.path.lstrip("/"))
    return tuple((str(each), str(folder / each.relative_to("/"))) for each in sorted(folders))


def private_name(soname: str) -> str:
    """Return another name of the same length, which can be written over the old one."""
    return soname[0].swapcase() + soname[1:] if soname[0].isalpha() else f"_{soname[1:]}"


def _write_copy(file: BinaryFile, edits: list[FileEdit], copy: Path) -> None:
    if copy.parent.resolve() != copy.parent:  # a link on the way would lead to the original
        raise OSError(f"{file.label} is behind a link, and cannot be mirrored")
    copy.unlink()
    shutil.copyfile(file.path, copy)
    symbols = file.elf.symbols
    with copy.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as data:
        for edit in edits:
            if edit.action == "rename":
                for name in edit.names:
                    _rename(data, file, name)
                    if file.name == name:
                        copy.with_name(private_name(name)).symlink_to(copy)
                continue
            for at in symbols.visibility_offsets(edit.names):
                if edit.action == "hide":
                    data[at] = data[at] & ~3 | STV_HIDDEN
                    data[at - 1] &= 0xF  # and local: glibc before 2.24 ignores visibility
                else:  # the byte before has the binding in its upper half
                    data[at - 1] = STB_GLOBAL << 4 | data[at - 1] & 0xF


def _rename(data: mmap.mmap, file: BinaryFile, name: str) -> None:
    start = file.elf.symbols.strings_offset
    table = start, start + len(file.elf.symbols.strings)
    is_linked = name in (*file.names, *file.native.needed)  # or else the file gives it to dlopen
    old, new = (os.fsencode(each) + b"\0" for each in (name, private_name(name)))
    for low, high in [table] if is_linked else file.native.constants:
        data[low:high] = data[low:high].replace(old, new)
