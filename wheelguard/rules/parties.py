"""Name the distributions and the files that a hazard concerns."""

from __future__ import annotations

from collections.abc import Iterable

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy


def distinct(owners: Iterable[Dist | None]) -> list[Dist]:
    """Return each distribution once, in order. A file of the system has None, which is dropped."""
    return [dist for dist in dict.fromkeys(owners) if dist]


def plain_copy(file: BinaryFile) -> Copy:
    """Describe a file for a finding that is about no particular library."""
    return Copy(file.owner_name, library=None, version=None, file=file.label)
