"""A distribution vendors a common library under its ordinary soname."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.signature import for_file, is_hashed
from wheelguard.model import Copy
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.publisher.public_library import is_public
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find such libraries. A library is common if it has a signature or manylinux allows it."""
    vendored = defaultdict(list)
    for file in view.files:
        soname = file.native.soname
        if not soname or is_hashed(soname) or not file.is_library:
            continue
        whole = next((found for found in file.libraries if found.whole), None)
        if (whole and for_file(soname)) or soname in manylinux.allowed_libraries(frozenset()):
            name = whole.signature.name if whole else soname.partition(".so")[0]
            vendored[name].append((file, soname, whole.version if whole else None))
    for library, copies in vendored.items():
        versions = {version for _, _, version in copies if version}
        if is_public(view, library, [file for file, _, _ in copies], versions):
            continue
        file, soname, _ = copies[0]
        sonames = listing(list(dict.fromkeys(each for _, each, _ in copies)))
        yield Hazard(
            rule="unmangled-soname",
            risk=Risk.POSSIBLE,
            summary=f"{view.dist.name} vendors {library} under its ordinary soname",
            explanation=(
                f"{file.label} has the soname {soname}. The loader keeps one file for each soname. "
                f"The whole process uses the first {sonames} that is loaded, whether from this "
                "wheel, "
                "another wheel or the system."
            ),
            distributions=(view.dist.name,),
            library=library,
            copies=tuple(Copy(f.owner_name, library, version, f.label) for f, _, version in copies),
            fixes=(fixes.rename_library(view.catalog, file, soname),),
        )
