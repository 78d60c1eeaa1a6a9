"""Find the lines of a test file on which some source text was written as a string."""

from __future__ import annotations

import ast
import linecache
import re
from collections.abc import Sequence

from wheelguard.plugin.source_map import Place
from wheelguard.text.python_source import parse_source


def places_of(text: str, callers: Sequence[Place]) -> list[Place]:
    """Return a place for each line of the text, or none if no caller's file has such a string.

    Of equal strings, the nearest to the call is taken.
    """
    bare = "".join(text.split())
    for file, call in callers:
        written = linecache.getlines(file)
        tree = parse_source("".join(written).encode())
        nodes = (node for node in (ast.walk(tree) if tree else ()) if isinstance(node, ast.expr))
        spans = [(e.lineno, e.end_lineno or e.lineno) for e in nodes if _can_give(e, bare)]
        if spans:
            first, last = min(spans, key=lambda span: max(span[0] - call, call - span[1]))
            return [(file, first + at) for at in _offsets(text, written[first - 1 : last])]
    return []


def _can_give(node: ast.expr, bare: str) -> bool:
    """Say whether a string or an f-string can give a text, apart from its white space."""
    if isinstance(node, ast.Constant):
        return isinstance(node.value, str) and "".join(node.value.split()) == bare
    if not isinstance(node, ast.JoinedStr):
        return False
    fixed = [
        "".join(str(e.value).split()) if isinstance(e, ast.Constant) else None for e in node.values
    ]
    pattern = "".join(".*" if each is None else re.escape(each) for each in fixed)
    return any(fixed) and re.fullmatch(pattern, bare) is not None


def _offsets(text: str, written: Sequence[str]) -> list[int]:
    """Find each line of a text among the lines of its string, which may be fewer or more."""
    offsets, at = [], -1
    for line in map(str.strip, text.split("\n")):
        following = min(at + 1, len(written) - 1)
        candidates = [*range(following, len(written)), max(at, 0)] if line else []
        # A line with an escape or a placeholder is not there as it is.
        at = next((each for each in candidates if line in written[each]), following)
        offsets.append(at)
    return offsets
