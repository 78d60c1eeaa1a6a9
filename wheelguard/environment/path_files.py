"""Find the folders that ``.pth`` files add to the import path. The files are read, never run.

A plain line names its folder. A line of code computes the folder, often in a module that it
imports. If such code changes the path, a folder counts when the code spells out every part of it.
"""

from __future__ import annotations

import itertools
import os
import posixpath
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

from wheelguard.environment.file_access import FileAccess
from wheelguard.host import limits, paths

_CHANGES_PATH = re.compile(r"\bpath(\.(append|insert|extend)\(|\s*\+=|\[[^]\n]*\]\s*=)|addsitedir")
_IMPORTED = re.compile(r"""\b(?:import|from)[ \t]+([\w., \t]+)|__import__\(['"]([\w.]+)""")
#: The lookahead tries every quote as an opening one, so that a stray quote hides no string.
_QUOTED = re.compile(r"""(?=(?:'([^'\n]*)'|"([^"\n]*)"))""")
_ABSOLUTE_PATH = re.compile(r"/.+/|[A-Za-z]:[\\/].")
#: A folder such as ``python3.12``. Code computes that name, and does not spell it out.
_VERSIONED_FOLDER = re.compile(r"python\d[\d.]*t?")


@dataclass(frozen=True)
class PathFiles:
    """Reads the ``.pth`` files of one site-packages folder. Names are relative to that folder."""

    #: Returns a file's first bytes, or raises ``OSError``.
    read: Callable[[str, int], bytes]
    #: Returns the names in a folder, and no names for anything else.
    entries: Callable[[str], Collection[str]]

    def folders(self, files: Iterable[str]) -> list[str]:
        """Return the existing folders that the ``.pth`` files among some files add."""
        pth_files = [file for file in files if file.endswith(".pth") and "/" not in file]
        folders = []
        for file in sorted(pth_files):
            for line in self._read_text(file).splitlines():
                if line.startswith(("import ", "import\t")):
                    folders.extend(self._computed_folders(line))
                elif line.strip() and not line.startswith("#"):
                    folders.append(paths.normal(line.rstrip()))
        return [folder for folder in dict.fromkeys(folders) if self.entries(folder)]

    def _computed_folders(self, line: str) -> list[str]:
        """Return the folders that a line of code, or a module that it imports, seems to add."""
        modules = _imported_module_paths(line)
        sources = self._sources_that_change_the_path(modules)
        if _CHANGES_PATH.search(line):
            # An installer writes such a line, with whole paths.
            strings = _quoted_strings(line)
            folders = [paths.normal(text) for text in strings if _ABSOLUTE_PATH.match(text)]
        elif sources:
            folders = []
        else:
            return []
        return folders + self._spelled_folders([line, *sources], modules)

    def _sources_that_change_the_path(self, modules: Iterable[str]) -> list[str]:
        sources = []
        for module in modules:
            for file in (f"{module}.py", f"{module}/__init__.py"):
                source = self._read_text(file)
                if _CHANGES_PATH.search(source):
                    sources.append(source)
        return sources

    def _spelled_folders(self, sources: Iterable[str], modules: Iterable[str]) -> list[str]:
        """Return the folders whose every part is in a string of the code, or in a module's name."""
        quoted_words = set()
        for text in _quoted_strings("\n".join(sources)):
            quoted_words.update(text.split("/"))
        # Code often starts from a module's own folder, through __file__ or __path__.
        words = set(quoted_words)
        for module in modules:
            words.update(module.split("/"))

        folders = []
        for folder in self._deepest_folders(words):
            is_spelled = _is_named_by(quoted_words, posixpath.basename(folder))
            is_package = "__init__.py" in self.entries(folder)
            if is_spelled and not is_package:
                folders.append(folder)
        return folders

    def _deepest_folders(self, words: Collection[str]) -> list[str]:
        """Return the longest paths that consist of the words and of names like ``python3.12``."""
        deepest = []
        pending = deque([""])
        folder_count = 1
        while pending:
            folder = pending.popleft()
            subfolders = self._subfolders(folder, words)
            if subfolders and folder_count < limits.MAX_PTH_FOLDERS:
                pending.extend(subfolders)
                folder_count += len(subfolders)
            elif folder:
                deepest.append(folder)
        return deepest

    def _subfolders(self, folder: str, words: Collection[str]) -> list[str]:
        names = sorted(name for name in self.entries(folder) if _is_named_by(words, name))
        children = [posixpath.join(folder, name) for name in names]
        return [child for child in children if self.entries(child)]

    def _read_text(self, file: str) -> str:
        try:
            return self.read(file, limits.MAX_PTH_SIZE).decode("utf-8-sig", "replace")
        except (OSError, ValueError):
            return ""


def _is_named_by(words: Collection[str], name: str) -> bool:
    return name in words or _VERSIONED_FOLDER.fullmatch(name) is not None


def _quoted_strings(code: str) -> list[str]:
    return [single or double for single, double in _QUOTED.findall(code)]


def _imported_module_paths(line: str) -> list[str]:
    """Return the paths, without a suffix, of the modules that a line of code may import."""
    names = []
    for in_statement, in_call in _IMPORTED.findall(line):
        names.extend(re.findall(r"[\w.]+", in_statement or in_call))
    names = list(dict.fromkeys(names))[: limits.MAX_PTH_MODULES]
    modules = [name.replace(".", "/") for name in names]
    # In "from a import b", the module may be a.b.
    submodules = [f"{package}/{name}" for package, name in itertools.pairwise(modules)]
    return modules + submodules


def with_added_folders(path: Sequence[str], access: FileAccess) -> tuple[str, ...]:
    """Extend an import path by the folders that the ``.pth`` files on it would add."""
    extended = list(path)
    # An added folder can be another site-packages, with .pth files of its own.
    pending = deque(path)
    while pending:
        root = pending.popleft()
        if not root.endswith("-packages"):
            continue
        reader = _reader_for(root, access)
        for name in reader.folders(reader.entries("")):
            folder = paths.normal(os.path.join(root, access.place(name)))
            if folder not in extended:
                extended.append(folder)
                pending.append(folder)
    return tuple(extended)


def _reader_for(root: str, access: FileAccess) -> PathFiles:
    def read(name: str, size: int) -> bytes:
        return access.read(os.path.join(root, access.place(name)), size)

    def entries(folder: str) -> list[str]:
        return access.names_in(os.path.join(root, access.place(folder)))

    return PathFiles(read, entries)
