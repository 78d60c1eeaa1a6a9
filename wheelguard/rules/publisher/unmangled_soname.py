"""A distribution vendors a common library under its ordinary soname."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.signature import for_file, is_hashed
from wheelguard.model import Copy
from wheelguard.prose import listing
from wheelguard.rules import fixes, policy
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.publisher.subject import Subject


def find(subject: Subject) -> Iterator[Hazard]:
    """Common means that it has a signature, or that every manylinux system has it."""
    vendored = defaultdict(list)
    for file in subject.files:
        soname = file.elf.soname
        if not soname or is_hashed(soname) or not file.is_library:
            continue
        whole = next((found for found in file.libraries if found.whole), None)
        if (whole and for_file(soname)) or soname in policy.allowed_libraries(frozenset()):
            name = whole.signature.name if whole else soname.partition(".so")[0]
            vendored[name].append((file, soname, whole.version if whole else None))
    for library, copies in vendored.items():
        file, soname, _ = copies[0]
        yield subject.hazard(
            "unmangled-soname",
            Risk.POSSIBLE,
            f"vendors {library} under its ordinary soname",
            f"{file.label} answers to {soname}. The loader keeps one file for each soname, so "
            f"whichever {listing(list(dict.fromkeys(each for _, each, _ in copies)))} comes first, "
            "this wheel's, another's or the system's, serves the whole process.",
            [fixes.rename_library(subject.catalog, file, soname).text],
            library=library,
            copies=(Copy(subject.dist.name, library, version, f.label) for f, _, version in copies),
        )
