"""A distribution vendors a common library under its ordinary soname."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, signature_for_file
from wheelguard.model import Copy
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.publisher.public_library import is_public
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class _UnmangledFile:
    """A file that is a common library, and has that library's ordinary soname."""

    file: BinaryFile
    soname: str
    library: str
    version: str | None

    def for_report(self) -> Copy:
        """Describe the file for a finding."""
        return Copy(self.file.owner_name, self.library, self.version, self.file.label)


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the common libraries that have their ordinary sonames, with one hazard for each."""
    by_library: dict[str, list[_UnmangledFile]] = defaultdict(list)
    for file in view.files:
        unmangled = _as_unmangled(file)
        if unmangled:
            by_library[unmangled.library].append(unmangled)
    for library, copies in by_library.items():
        files = [copy.file for copy in copies]
        versions = {copy.version for copy in copies if copy.version}
        if not is_public(view, library, files, versions):
            yield _hazard(view, library, copies)


def _as_unmangled(file: BinaryFile) -> _UnmangledFile | None:
    """Recognise the soname of a library that has a signature, or that manylinux allows."""
    soname = file.native.soname
    if not soname or is_hashed(soname) or not file.is_library:
        return None
    is_system_name = soname in manylinux.allowed_libraries(frozenset())
    whole = next((copy for copy in file.libraries if copy.whole), None)
    if whole and (is_system_name or signature_for_file(soname)):
        return _UnmangledFile(file, soname, library=whole.signature.name, version=whole.version)
    if is_system_name:
        return _UnmangledFile(file, soname, library=soname.partition(".so")[0], version=None)
    return None


def _hazard(view: DistributionView, library: str, copies: list[_UnmangledFile]) -> Hazard:
    example = copies[0]
    sonames = list(dict.fromkeys(copy.soname for copy in copies))
    explanation = (
        f"{example.file.label} has the soname {example.soname}. The loader keeps one file for each "
        f"soname. The whole process uses the first {listing(sonames)} that is loaded, whether from "
        "this wheel, another wheel or the system."
    )
    return Hazard(
        rule="unmangled-soname",
        risk=Risk.POSSIBLE,
        summary=f"{view.dist.name} vendors {library} under its ordinary soname",
        explanation=explanation,
        distributions=(view.dist.name,),
        library=library,
        copies=tuple(copy.for_report() for copy in copies),
        fixes=(fixes.rename_library(view.catalog, example.file, example.soname),),
    )
