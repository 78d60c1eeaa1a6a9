"""The checks that the PE reader and the Mach-O reader share.

LIEF reads what it can of a damaged file, and does not report the damage.
"""

from __future__ import annotations

from wheelguard.binary.native_file import FormatError
from wheelguard.host import limits


def as_text(name: str | bytes) -> str:
    """Return a name as text. LIEF gives bytes for a name that is not UTF-8."""
    if isinstance(name, str):
        return name
    return name.decode("utf-8", errors="replace")


def library_name(name: str | bytes) -> str:
    """Check and return the name of a needed library, or of a folder to search."""
    if not 0 < len(name) <= limits.MAX_NAME_LENGTH:
        raise FormatError("the name of a library or a folder is empty, or too long")
    return as_text(name)


def check_range(offset: int, size: int, data: bytes, what: str) -> None:
    """Raise ``FormatError`` if a part of the file runs past the file's end."""
    if size and offset + size > len(data):
        raise FormatError(f"the file is cut short: {what} runs past its end")


def check_count(count: int, limit: int, what: str) -> None:
    """Raise ``FormatError`` if a count is above its limit."""
    if count > limit:
        raise FormatError(f"the file has more than {limit:,} {what}")
