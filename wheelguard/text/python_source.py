"""Parse Python source and literals, from any thread."""

from __future__ import annotations

import ast
import os
import threading
import warnings
from typing import Any

#: In some releases of Python 3.11 and 3.12, two threads that parse at once get a SystemError.
_PARSER_LOCK = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A child that is forked while another thread parses would inherit a lock that nobody releases.
    os.register_at_fork(
        before=_PARSER_LOCK.acquire,
        after_in_parent=_PARSER_LOCK.release,
        after_in_child=_PARSER_LOCK.release,
    )


def parse_source(source: bytes) -> ast.Module | None:
    """Parse Python source without warnings. Return None if this Python cannot parse it."""
    try:
        with _PARSER_LOCK, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def parse_literal(text: str) -> Any:
    """Return the value of a literal, as ``ast.literal_eval`` does."""
    with _PARSER_LOCK:
        return ast.literal_eval(text)
