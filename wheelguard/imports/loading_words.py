"""Find the words with which Python source may load a library, in few passes over the text."""

from __future__ import annotations

import re

#: With one of these, code looks for a library or opens one.
LOADERS = (b"find_library", b"CDLL", b"PyDLL", b"dlopen(", b"LoadLibrary", b"load_library(")
#: With one of these, code opens a library or sets the ``dlopen`` flags.
OPENERS = (b"DLL(", b"dlopen", b"LoadLibrary(", b"load_library(", b"RTLD_")
#: With one of these, code may make the symbols of a library global.
GLOBAL_FLAGS = (b"RTLD_GLOBAL", b"setdlopenflags")

#: Matches inside DLL, RTLD_ and LoadLibrary. A pattern that starts with one rare letter is quick.
_CAPITAL_PART = re.compile(rb"L(?:(?<=DL)L|(?<=RTL)D_|(?<=LoadL)ibrary)")


def words_in(source: bytes) -> frozenset[bytes]:
    """Return those of the words above that a text has."""
    # Each word has one of these three parts, and nearly every module has none of them.
    if not (_CAPITAL_PART.search(source) or b"_library" in source or b"dlopen" in source):
        return frozenset()
    return frozenset(word for word in (*LOADERS, *OPENERS, *GLOBAL_FLAGS) if word in source)
