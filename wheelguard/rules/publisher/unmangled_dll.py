"""A distribution vendors a common DLL under its ordinary name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, signature_for_file
from wheelguard.loader.windows import system_dlls
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.library_copies import copy_of, library_of, version_of
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.publisher.public_library import is_public
from wheelguard.rules.windows import delvewheel
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the common DLLs that have their ordinary names, with one hazard for each library."""
    by_library: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        if _is_common_dll(file):
            by_library[library_of(file)].append(file)
    for library, files in by_library.items():
        versions = (version_of(file) for file in files)
        known_versions = {version for version in versions if version}
        if not is_public(view, library, files, known_versions):
            yield _hazard(view, library, files)


def _is_common_dll(file: BinaryFile) -> bool:
    """Say whether a file has the ordinary name of a known library or of the C++ runtime."""
    name = file.name.lower()
    if not name.endswith(".dll") or is_hashed(name):
        return False
    if system_dlls.is_guaranteed(name):
        return False
    if system_dlls.is_redistributable(name):
        return True
    if not signature_for_file(name):
        return False
    return any(copy.whole for copy in file.libraries)


def _hazard(view: DistributionView, library: str, files: list[BinaryFile]) -> Hazard:
    names = list(dict.fromkeys(file.name for file in files))
    explanation = (
        f"The wheel has {files[0].label}. Windows keeps one DLL for each base name. The whole "
        f"process uses the first {listing(names)} that is loaded, whether from this wheel, another "
        "wheel or the system."
    )
    return Hazard(
        rule="unmangled-soname",
        risk=Risk.POSSIBLE,
        summary=f"{view.dist.name} vendors {library} under its ordinary DLL name",
        explanation=explanation,
        distributions=(view.dist.name,),
        library=library,
        copies=tuple(copy_of(file) for file in files),
        fixes=(delvewheel.mangle(files[0]),),
    )
