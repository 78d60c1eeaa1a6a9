"""A distribution vendors a common DLL under its ordinary name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.signature import for_file, is_hashed
from wheelguard.loader.windows import system_dlls
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.library_copies import copy_of, library_of, version_of
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.publisher.public_library import is_public
from wheelguard.rules.windows import delvewheel
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find such DLLs. A DLL is common if it has a signature, or is a part of the C++ runtime."""
    vendored = defaultdict(list)
    for file in view.files:
        name = file.name.lower()
        if not name.endswith(".dll") or is_hashed(name) or system_dlls.is_guaranteed(name):
            continue
        is_known = for_file(name) and any(found.whole for found in file.libraries)
        if is_known or system_dlls.is_redistributable(name):
            vendored[library_of(file)].append(file)
    for library, files in vendored.items():
        if is_public(view, library, files, set(filter(None, map(version_of, files)))):
            continue
        names = listing(list(dict.fromkeys(file.name for file in files)))
        yield Hazard(
            rule="unmangled-soname",
            risk=Risk.POSSIBLE,
            summary=f"{view.dist.name} vendors {library} under its ordinary DLL name",
            explanation=(
                f"The wheel has {files[0].label}. Windows keeps one DLL for each base name. The "
                "whole "
                f"process uses the first {names} that is loaded, whether from this wheel, another "
                "wheel or the system."
            ),
            distributions=(view.dist.name,),
            library=library,
            copies=tuple(map(copy_of, files)),
            fixes=(delvewheel.mangle(files[0]),),
        )
