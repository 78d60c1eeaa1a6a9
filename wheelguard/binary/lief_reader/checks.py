"""What both readers check. LIEF reads what it can of a damaged file, and does not say so."""

from __future__ import annotations

from wheelguard.binary.native_file import FormatError
from wheelguard.host import limits


def text(name: str | bytes) -> str:
    """Return a name as text. LIEF gives bytes for a name that is not UTF-8."""
    return name if isinstance(name, str) else name.decode("utf-8", "replace")


def library_name(name: str | bytes) -> str:
    """Return the name of a needed library, or a folder to search."""
    if not 0 < len(name) <= limits.MAX_NAME_LENGTH:
        raise FormatError("the name of a library or a folder is empty, or too long")
    return text(name)


def check_range(offset: int, size: int, data: bytes, what: str) -> None:
    """Refuse a part that is not wholly in the file."""
    if size and offset + size > len(data):
        raise FormatError(f"the file is cut short: {what} runs past its end")


def check_count(count: int, limit: int, what: str) -> None:
    """Refuse a count that is above its limit."""
    if count > limit:
        raise FormatError(f"the file has more than {limit:,} {what}")
