"""Find a system's dynamic loader, and read from its file what is built into it."""

from __future__ import annotations

import os
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from posixpath import basename
from typing import NamedTuple

from wheelguard.binary.native_file import Buffer
from wheelguard.system.file_tree import FileTree
from wheelguard.system.loader_cache import ByteOrder

#: These programs name the loader that the system's own programs use.
_COMMON_PROGRAMS = ("/bin/sh", "/usr/bin/env")
_PLAIN_FOLDERS = ("/lib64", "/usr/lib64", "/lib", "/usr/lib")
_LOADER_NAME = r"ld(?:-linux[\w-]*|-musl-\w+|64)?\.so\.\d"
#: A program has the path of its loader right behind its headers.
_LOADER_PATH = re.compile(rf"/[\w/.+-]{{0,200}}/{_LOADER_NAME}(?=\0)".encode())
_HEADERS_SIZE = 4096
#: glibc's loader has its default folders one after the other, each with a slash at its end.
_FOLDER_LIST = re.compile(rb"(?:/(?:[\w.+-]{1,80}/){0,6}lib\w{0,3}/(?:[\w.+-]{1,80}/)?\0)+")
#: By ``e_machine``, and by whether the code has 64 bits.
_MACHINES = {
    (3, False): "i686",
    (21, True): "ppc64le",
    (22, True): "s390x",
    (40, False): "armv7l",
    (62, True): "x86_64",
    (183, True): "aarch64",
    (243, True): "riscv64",
    (258, True): "loongarch64",
}


class Processor(NamedTuple):
    """What the header of an ELF file says about the machine that the file is for."""

    number: int
    is_64_bit: bool
    byte_order: ByteOrder

    @property
    def name(self) -> str:
        """The name that the tags of wheels have for the machine."""
        if self == (21, True, ">"):
            return "ppc64"
        return _MACHINES.get((self.number, self.is_64_bit), f"ELF machine {self.number}")


@dataclass(frozen=True)
class DynamicLoader:
    """The loader of glibc or of musl. musl's loader is also its C library."""

    path: str
    processor: Processor

    @property
    def is_musl(self) -> bool:
        """Whether the loader is musl's."""
        return basename(self.path).startswith("ld-musl-")

    @property
    def path_file(self) -> str:
        """The file in which musl's loader finds its folders, such as /etc/ld-musl-x86_64.path."""
        return f"/etc/{basename(self.path).partition('.')[0]}.path"


def contents(tree: FileTree, path: str) -> Buffer:
    """Return a file's contents. They are empty if the file is missing or cannot be read."""
    try:
        return tree.read(path)
    except OSError:
        return b""


def processor_of(tree: FileTree, path: str) -> Processor | None:
    """Return the machine of an ELF file, or None if there is no such file."""
    header = bytes(contents(tree, path)[:20])
    if len(header) < 20 or not header.startswith(b"\x7fELF"):
        return None
    byte_order: ByteOrder = ">" if header[5] == 2 else "<"
    [number] = struct.unpack_from(f"{byte_order}H", header, 18)
    return Processor(number, is_64_bit=header[4] == 2, byte_order=byte_order)


def find_loader(tree: FileTree) -> DynamicLoader | None:
    """Return the loader of a system's own programs. A system may have others beside it."""
    for program in _COMMON_PROGRAMS:
        named = _LOADER_PATH.search(contents(tree, program)[:_HEADERS_SIZE])
        if named and (processor := processor_of(tree, os.fsdecode(named[0]))):
            return DynamicLoader(os.fsdecode(named[0]), processor)

    # An image may have no shell, and even nothing but libraries.
    loaders = []
    for path in _files_named_like_loaders(tree):
        if processor := processor_of(tree, path):
            loaders.append(DynamicLoader(path, processor))

    def preference(loader: DynamicLoader) -> tuple[bool, bool]:
        return loader.processor.name == tree.machine, loader.processor.is_64_bit

    return max(loaders, key=preference, default=None)


def _files_named_like_loaders(tree: FileTree) -> Iterator[str]:
    for folder in usual_folders(tree):
        for name in tree.names_in(folder):
            if re.fullmatch(_LOADER_NAME, name):
                yield f"{folder}/{name}"


def usual_folders(tree: FileTree) -> list[str]:
    """List the folders in which distributions keep libraries, with those of Debian's multiarch."""
    folders = list(_PLAIN_FOLDERS)
    for parent in ("/lib", "/usr/lib"):
        folders += [f"{parent}/{name}" for name in tree.names_in(parent) if "-linux-gnu" in name]
    return folders


def built_in_folders(tree: FileTree, loader: DynamicLoader) -> list[str]:
    """Return the folders that glibc's loader searches last. Each distribution has its own."""
    folder_lists = _FOLDER_LIST.findall(contents(tree, loader.path))
    if not folder_lists:
        return usual_folders(tree)
    longest = os.fsdecode(max(folder_lists, key=len))
    return longest.removesuffix("/\0").split("/\0")
