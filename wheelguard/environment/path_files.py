"""Find the folders that ``.pth`` files add to the import path. The files are read, never run.

A plain line names its folder. A line of code computes the folder, often in a module that it
imports. If such code changes the path, a folder counts when the code spells out every part of it.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelguard.host import limits, paths

_CHANGES_PATH = re.compile(r"\bpath(\.(append|insert|extend)\(|\s*\+=|\[[^]\n]*\]\s*=)|addsitedir")
_IMPORTED = re.compile(r"""\b(?:import|from)[ \t]+([\w., \t]+)|__import__\(['"]([\w.]+)""")
_QUOTED = re.compile(r"""(?=(?:'([^'\n]*)'|"([^"\n]*)"))""")
_VERSIONED = re.compile(r"python\d[\d.]*t?")


@dataclass(frozen=True)
class PathFiles:
    """Reads the ``.pth`` files of one site-packages folder. Names are relative to that folder."""

    #: Gives a file's first bytes, or raises ``OSError``.
    read: Callable[[str, int], bytes]
    #: Gives the names in a folder. Anything else has none.
    entries: Callable[[str], Collection[str]]

    def folders(self, files: Iterable[str]) -> list[str]:
        """Return the existing folders that the ``.pth`` files among some files add."""
        found: list[str] = []
        for file in sorted(f for f in files if f.endswith(".pth") and "/" not in f):
            for line in self._text(file).splitlines():
                if line.startswith(("import ", "import\t")):
                    found += self._computed(line)
                elif line.strip() and not line.startswith("#"):
                    found.append(paths.normal(line.rstrip()))
        return [folder for folder in dict.fromkeys(found) if self.entries(folder)]

    def _computed(self, line: str) -> Iterator[str]:
        names = re.findall(r"[\w.]+", " ".join(map("".join, _IMPORTED.findall(line))))
        # In "from a import b", the module may be a.b.
        stems = [name.replace(".", "/") for name in dict.fromkeys(names)][: limits.MAX_PTH_MODULES]
        stems += [f"{one}/{other}" for one, other in itertools.pairwise(stems)]
        sources = (self._text(stem + end) for stem in stems for end in (".py", "/__init__.py"))
        if not (code := list(filter(_CHANGES_PATH.search, [line, *sources]))):
            return
        texts = ["".join(each) for each in _QUOTED.findall("\n".join([line, *code]))]
        if _CHANGES_PATH.search(line):  # an installer writes such a line, with whole paths
            own = map("".join, _QUOTED.findall(line))
            yield from (
                paths.normal(text) for text in own if re.match(r"/.+/|[A-Za-z]:[\\/].", text)
            )
        quoted = {part for text in texts for part in text.split("/")}
        words = quoted.union(*(stem.split("/") for stem in stems))
        for folder in self._deepest(words):
            last = folder.rpartition("/")[2]
            is_spelled = last in quoted or _VERSIONED.fullmatch(last)
            if is_spelled and "__init__.py" not in self.entries(folder):
                yield folder

    def _deepest(self, words: Collection[str]) -> Iterator[str]:
        """Yield the longest paths that consist of the words and of names like ``python3.12``."""
        pending = [""]
        for folder in pending:
            names = (n for n in self.entries(folder) if n in words or _VERSIONED.fullmatch(n))
            inside = (posixpath.join(folder, name) for name in sorted(names))
            below = list(filter(self.entries, inside))
            if below and len(pending) < limits.MAX_PTH_FOLDERS:
                pending += below
            elif folder:
                yield folder

    def _text(self, file: str) -> str:
        try:
            return self.read(file, limits.MAX_PTH_SIZE).decode("utf-8-sig", "replace")
        except (OSError, ValueError):
            return ""


def with_added_folders(path: Sequence[str]) -> tuple[str, ...]:
    """Extend an import path by the folders that the ``.pth`` files on it would add."""
    found = list(path)
    for root in found:
        if root.endswith("-packages"):
            files = _on_disk(root)
            added = (os.path.join(root, each) for each in files.folders(files.entries("")))
            found += [each for each in map(paths.normal, added) if each not in found]
    return tuple(found)


def _on_disk(root: str) -> PathFiles:
    def read(name: str, size: int) -> bytes:
        if not os.path.isfile(path := os.path.join(root, name)):  # a pipe would wait for ever
            return b""
        with open(path, "rb") as file:
            return file.read(size)

    def entries(folder: str) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            return os.listdir(os.path.join(root, folder))
        return []

    return PathFiles(read, entries)
