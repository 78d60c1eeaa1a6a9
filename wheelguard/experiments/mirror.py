"""Make scratch copies of libraries, in a tree of links that looks like the environment."""

from __future__ import annotations

import hashlib
import mmap
import os
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from wheelguard.binary.elf.symbols import STB_GLOBAL, STB_LOCAL, STV_HIDDEN
from wheelguard.inventory.binary_file import BinaryFile

EditAction = Literal["hide", "demote", "rename", "rekey"]

#: A symbol's ``st_other`` has the visibility in its lowest bits.
_VISIBILITY_MASK = 0x03
#: A symbol's ``st_info`` has the type in its lower half, and the binding in its upper half.
_TYPE_MASK = 0x0F
_BINDING_SHIFT = 4
#: The key of every registry has this word.
_KEY_WORD = "internals"


class FileEdit(NamedTuple):
    """A change to a scratch copy of a file.

    ``hide`` and ``demote`` (from unique to global) take symbols, ``rename`` takes sonames, and
    ``rekey`` takes the keys of pybind11's or nanobind's registry.
    """

    file: BinaryFile
    action: EditAction
    names: frozenset[str]


def mirror(edits: Sequence[FileEdit], folder: Path) -> tuple[tuple[str, str], ...]:
    """Pair each installed folder with its stand-in, in which the edited files are copies.

    A file is never changed where it is: uv links installed files to its cache, so that would
    change them in every environment on the machine.
    """
    edits_by_file: dict[BinaryFile, list[FileEdit]] = defaultdict(list)
    for edit in dict.fromkeys(edits):
        edits_by_file[edit.file].append(edit)

    library_folders = _library_folders(edits_by_file)
    _make_link_tree(library_folders, folder)
    for file, file_edits in edits_by_file.items():
        _write_copy(file, file_edits, _mirrored(Path(file.path), folder))
    return tuple((str(path), str(_mirrored(path, folder))) for path in library_folders)


def _mirrored(path: Path, root: Path) -> Path:
    return root / path.relative_to("/")


def _library_folders(files: Collection[BinaryFile]) -> list[Path]:
    """List the folders of some files, and those in which their owners have native files."""
    owners = {file.owner for file in files if file.owner}
    # A program, or a library with an unusual name, is not among its owner's native files.
    folders = {Path(file.path).parent for file in files if file.owner}
    for dist in owners:
        for native_file in dist.native_files:
            parent = Path(dist.place(native_file)).parent
            folders.add(Path(os.path.normpath(parent)))
    return sorted(folders)


def _make_link_tree(library_folders: Iterable[Path], root: Path) -> None:
    """Make the folders and their parents below ``root``, with links to all their other entries."""
    # A library's folder must be no link, or else $ORIGIN/.. would lead out of the mirror.
    real_folders = set()
    for folder in library_folders:
        real_folders.add(folder)
        real_folders.update(folder.parents)

    for folder in sorted(real_folders):
        stand_in = _mirrored(folder, root)
        stand_in.mkdir(exist_ok=True)
        if not os.access(folder, os.R_OK):
            # A user may be allowed to pass through a parent folder, but not to list it.
            continue
        for entry in folder.iterdir():
            if entry not in real_folders:
                (stand_in / entry.name).symlink_to(entry)


def _write_copy(file: BinaryFile, edits: Iterable[FileEdit], copy: Path) -> None:
    """Replace the link at ``copy`` by an edited copy of the file."""
    if copy.parent.resolve() != copy.parent:
        # A link on the way would lead to the original.
        raise OSError(f"{file.label} is behind a link, and cannot be mirrored")
    copy.unlink()
    shutil.copyfile(file.path, copy)

    with copy.open("r+b") as opened, mmap.mmap(opened.fileno(), 0) as data:
        for edit in edits:
            if edit.action == "hide":
                _hide_symbols(data, file, edit.names)
            elif edit.action == "demote":
                _demote_symbols(data, file, edit.names)
            elif edit.action == "rekey":
                for key in edit.names:
                    _change_key(data, file, key)
            else:
                for soname in edit.names:
                    _rename_soname(data, file, soname)
                if file.name in edit.names:
                    # The loader will look for the library under its new name.
                    copy.with_name(_private_name(file.name)).symlink_to(copy)


def _hide_symbols(data: mmap.mmap, file: BinaryFile, names: frozenset[str]) -> None:
    for offset in file.elf.symbols.visibility_offsets(names):
        data[offset] = (data[offset] & ~_VISIBILITY_MASK) | STV_HIDDEN
        # glibc before 2.24 ignores the visibility, so the symbol must also be local.
        _set_binding(data, offset, STB_LOCAL)


def _demote_symbols(data: mmap.mmap, file: BinaryFile, names: frozenset[str]) -> None:
    for offset in file.elf.symbols.visibility_offsets(names):
        _set_binding(data, offset, STB_GLOBAL)


def _set_binding(data: mmap.mmap, visibility_offset: int, binding: int) -> None:
    # st_info is the byte before st_other, in 32-bit and in 64-bit files.
    info_offset = visibility_offset - 1
    data[info_offset] = (binding << _BINDING_SHIFT) | (data[info_offset] & _TYPE_MASK)


def _change_key(data: mmap.mmap, file: BinaryFile, key: str) -> None:
    """Write another key of the same length, which only the files of one distribution get."""
    digest = hashlib.sha256(os.fsencode(file.owner_name or file.label)).hexdigest()
    own_key = key.replace(_KEY_WORD, digest[: len(_KEY_WORD)], 1)
    for start, end in file.native.constants:
        data[start:end] = data[start:end].replace(key.encode(), own_key.encode())


def _rename_soname(data: mmap.mmap, file: BinaryFile, soname: str) -> None:
    regions: Sequence[tuple[int, int]]
    if soname in file.names or soname in file.native.needed:
        symbols = file.elf.symbols
        regions = [(symbols.strings_offset, symbols.strings_offset + len(symbols.strings))]
    else:
        # The file gives the name to dlopen, so the name is among its constants.
        regions = file.native.constants

    old = os.fsencode(soname) + b"\0"
    new = os.fsencode(_private_name(soname)) + b"\0"
    for start, end in regions:
        data[start:end] = data[start:end].replace(old, new)


def _private_name(soname: str) -> str:
    """Return another name of the same length, which can be written over the old name."""
    if soname[0].isalpha():
        return soname[0].swapcase() + soname[1:]
    return "_" + soname[1:]
