"""Split the text of a module into its definitions, and find those that may load a library."""

from __future__ import annotations

import bisect
import re
from collections.abc import Iterable, Iterator

from wheelguard.imports.loading_words import LOADERS
from wheelguard.imports.modules import Module

_RENAMED_LOADER = re.compile(rb"(?:find_library|CDLL|PyDLL) +as +(\w+)")
#: The start of a top-level statement. It captures the name of a function or a class.
_TOP_LEVEL = re.compile(rb"\n(?:(?:def|class) +(\w+)|[A-Za-z_@])")
_DOCSTRING_OR_COMMENT = re.compile(rb'"""[^"]*(?:"(?!"")[^"]*)*"""|\n[ \t]*#[^\n]*')
#: Captures the function that a line calls, maybe in an assignment or after ``try:``.
_CALL_LINE = re.compile(rb"(?m)^(?=(?=\w)(?:[\w, ]+= *|try:\s+(?:[\w, ]+= *)?)?(\w+)\()")
_ASSIGNMENT = re.compile(rb"(?m)^(\w+) *= *([\w.]+)")
_ALIAS = re.compile(rb" +as +(\w+)")
_WORD_CHARACTER = re.compile(rb"\w")
#: Through how many of a module's own functions a call of a loader is surely followed.
_ROUNDS = 3


class ModuleParts:
    """The top-level functions and classes of a module, and the text that its import runs."""

    def __init__(self, module: Module) -> None:
        source = module.source
        self._code = _DOCSTRING_OR_COMMENT.sub(b"", b"\n" + source)
        #: The offset of each top-level statement, and the name that it defines, if any.
        self._starts: list[int] = []
        self._names: list[bytes | None] = []
        for start in _TOP_LEVEL.finditer(self._code):
            self._starts.append(start.start())
            self._names.append(start[1])
        self.top_level = self._top_level_text()

        self._renamed_loaders: list[bytes] = []
        #: The functions and classes whose own text has a word for loading.
        self._direct_loaders: set[bytes] = set()
        if module.mentions(LOADERS):
            self._renamed_loaders = _RENAMED_LOADER.findall(source)
            for word in LOADERS:
                self._direct_loaders |= self._definitions_at(_offsets_of(word, self._code))
        self._users: dict[bytes, set[bytes]] = {}

    def loaders(self, imported: Iterable[bytes]) -> frozenset[bytes]:
        """Return the names that stand for something which may load, given the imported ones."""
        names = {*imported, *self._renamed_loaders}
        candidates = set(self._direct_loaders)
        for name in names:
            candidates |= self._users_of(name)
        defined = [name for name in dict.fromkeys(self._names) if name]
        for _ in range(_ROUNDS):
            for name in defined:
                if name in candidates and name not in names:
                    names.add(name)
                    candidates |= self._users_of(name)

        # An object of such a class, or another name for such a function, loads too.
        for target, value in _ASSIGNMENT.findall(self.top_level):
            if value.rpartition(b".")[2] in names or has_loading_word(value):
                names.add(target)
        return frozenset(names)

    def calls_importing_function(self) -> bool:
        """Tell whether a top-level line calls one of the module's functions that has an import."""
        importing = self._definitions_at(_offsets_of(b" import ", self._code))
        if not importing:
            return False
        return not importing.isdisjoint(_CALL_LINE.findall(self.top_level))

    def _top_level_text(self) -> bytes:
        texts = []
        ends = [*self._starts[1:], len(self._code)]
        for start, end, name in zip(self._starts, ends, self._names, strict=False):
            text = self._code[start:end]
            if name is None:
                if not text.startswith((b"\nfrom ", b"\nimport ", b"\n__all__")):
                    texts.append(text)
            elif text.startswith(b"\nclass"):
                # The lines before the first method run when the class is defined.
                texts.append(text.partition(b":")[2].partition(b" def ")[0])
        return b"".join(texts)

    def _users_of(self, name: bytes) -> set[bytes]:
        """Return the functions and classes that use a name."""
        if name not in self._users:
            self._users[name] = self._definitions_at(_uses_of(name, self._code))
        return self._users[name]

    def _definitions_at(self, offsets: Iterable[int]) -> set[bytes]:
        """Return the functions and classes that some offsets lie in."""
        names = set()
        for offset in offsets:
            index = bisect.bisect_right(self._starts, offset) - 1
            if index >= 0 and (name := self._names[index]):
                names.add(name)
        return names


def mentioned_in(source: bytes, names: Iterable[bytes]) -> frozenset[bytes]:
    """Return those of some names that a source has, and the aliases that it gives them."""
    found = set()
    for name in names:
        for end in _ends_of_word(source, name):
            found.add(name)
            if alias := _ALIAS.match(source, end):
                found.add(alias[1])
    return frozenset(found)


def has_loading_word(text: bytes) -> bool:
    """Tell whether a text has a word with which code looks for a library or opens one."""
    return any(word in text for word in LOADERS)


def uses(text: bytes, names: Iterable[bytes]) -> bool:
    """Tell whether a text calls one of some names, passes it on, or reads an attribute of it."""
    return any(next(_uses_of(name, text), None) is not None for name in names if name in text)


def _ends_of_word(text: bytes, name: bytes) -> Iterator[int]:
    """Yield the offset after each word that ends in a name."""
    for start in _offsets_of(name, text):
        end = start + len(name)
        if not _WORD_CHARACTER.match(text, end):
            yield end


def _uses_of(name: bytes, text: bytes) -> Iterator[int]:
    # A pattern for each name would take longer to compile than to search for.
    for end in _ends_of_word(text, name):
        start = end - len(name)
        before = text[start - 1 : start] if start > 0 else b""
        is_passed_on = before in (b"(", b"@")
        is_whole_word = not _WORD_CHARACTER.match(before)
        if is_passed_on or (is_whole_word and text.startswith((b"(", b"."), end)):
            yield start


def _offsets_of(part: bytes, text: bytes) -> Iterator[int]:
    offset = text.find(part)
    while offset >= 0:
        yield offset
        offset = text.find(part, offset + 1)
