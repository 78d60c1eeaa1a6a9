"""Find a regular expression that would keep a scan busy for hours, by trying it in a subprocess.

Python cannot interrupt a match in a thread, so this has to be known before the scan starts.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Sequence

#: Sound patterns take milliseconds. The rest is for the start of Python on a busy machine.
_TIME_LIMIT = 5
_REPEATS = 100
#: A member of each common class of characters, and a part of a version.
_COMMON_PIECES = ("a", "A", "0", "_", " ", ".", "0.", ".0", "a_")
_MOST_WORDS = 12
_WORD = re.compile(r"[\w :/-]+|\.")
#: The classes and the counts, which are no literal text.
_NOT_LITERAL = re.compile(r"\\[A-Za-z]|\[[^]]*\]|\{[^}]*\}|\(\?:|(?<!\\)\.")
_REPETITION = re.compile(r"[*+{]")

_PROGRAM = """
import json, re, sys
for pattern, starts, endings in json.load(sys.stdin):
    match = re.compile(pattern).match
    for start in starts:
        for ending in endings:
            match(start + ending)
    print(flush=True)
"""


def first_slow(patterns: Sequence[str]) -> str | None:
    """Return the first pattern that does not finish on texts that nearly match it."""
    repeating = [pattern for pattern in patterns if _REPETITION.search(pattern)]
    if not repeating:
        return None
    trials = [(pattern, *_hard_texts(pattern)) for pattern in repeating]
    try:
        subprocess.run(
            [sys.executable, "-IS", "-c", _PROGRAM],
            input=json.dumps(trials).encode(),
            capture_output=True,
            timeout=_TIME_LIMIT,
            check=False,
        )
    except subprocess.TimeoutExpired as expired:
        finished = (expired.stdout or b"").count(b"\n")
        if finished < len(repeating):
            return repeating[finished]
    return None


def _hard_texts(pattern: str) -> tuple[list[str], list[str]]:
    """Return starts that may lead to a repetition, and long endings that fail at the last byte."""
    words = _WORD.findall(_NOT_LITERAL.sub("|", pattern))[:_MOST_WORDS]
    starts = {""}
    for first in range(len(words)):
        for last in range(first, len(words)):
            starts.add("".join(words[first : last + 1]))
    endings = {piece * _REPEATS + "\n\1" for piece in (*_COMMON_PIECES, *words)}
    return sorted(starts), sorted(endings)
