"""Recognise the files, namespaces and symbols that are named after their own project."""

from __future__ import annotations

import re

from wheelguard.environment.distribution import Dist

_SEPARATOR = re.compile(r"[-._]")
#: Shorter words, and these common ones, would match the names of other projects.
_SHORTEST_WORD = 3
_COMMON_WORDS = frozenset({"python", "lib"})


class ProjectNames:
    """The words in the names of a distribution and of its modules."""

    def __init__(self, dist: Dist) -> None:
        words: set[str] = set()
        for name in (dist.name, *dist.modules):
            words.update(_SEPARATOR.split(name.lower()))
        self._words = tuple(word for word in words - _COMMON_WORDS if len(word) >= _SHORTEST_WORD)

    def __contains__(self, name: object) -> bool:
        """Tell whether a name starts with one of the words, or is one of them without ``py``."""
        if not isinstance(name, str):
            return False
        name = name.lower().lstrip("_")
        return name.startswith(self._words) or f"py{name}" in self._words


def first_word(file: str) -> str:
    """Return the first word of a file's name: ``arrow`` for ``libarrow_flight.so.17``."""
    return _SEPARATOR.split(file.removeprefix("lib"))[0]
