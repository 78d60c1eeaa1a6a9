"""Build the report's inventory of one distribution."""

from __future__ import annotations

from dataclasses import replace

from wheelguard.environment.distribution import Dist
from wheelguard.inventory import releases, unknown_libraries
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.bundled_copy import BundledCopy, share_within_builds
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.embedded_sboms import SbomComponent, read_components
from wheelguard.inventory.sbom_matching import merge_components
from wheelguard.inventory.signature import Signature, signature_for_file, signatures, stem
from wheelguard.model import DeclaredComponent, Distribution, Library


def describe(dist: Dist, catalog: Catalog, *, target: bool) -> Distribution:
    """List a distribution's bundled libraries, known system libraries and decoders."""
    files = catalog.files(dist)
    needed_names: set[str] = set()
    shipped_names: set[str] = set()
    for file in files:
        needed_names.update(file.native.needed)
        shipped_names.update(file.names)
    outside_names = sorted(needed_names - shipped_names)
    system_libraries = _known_libraries(outside_names)

    copies = []
    for file in files:
        copies += _copies_in(file, dist, needed_names)
    share_within_builds(copies)
    components = read_components(dist, catalog.site)
    unmatched = merge_components(copies, components, needed=system_libraries.values())

    libraries = [_bundled_library(copy, catalog.site.size(copy.file.path)) for copy in copies]
    for soname, signature in system_libraries.items():
        libraries.append(_system_library(soname, signature))
    libraries.sort(key=lambda library: (library.name, library.linkage, library.file))

    capabilities = catalog.capabilities(dist)
    declared = [_declared(component) for component in unmatched]
    return Distribution(
        name=dist.name,
        version=dist.version,
        target=target,
        wheel=dist.wheel,
        libraries=tuple(libraries),
        capabilities={name: found.presence for name, found in capabilities.items()},
        capability_evidence={name: found.evidence for name, found in capabilities.items()},
        needs=tuple(outside_names),
        declared=tuple(dict.fromkeys(declared)),
        platform=".".join(sorted(dist.platforms)) or None,
    )


def _known_libraries(sonames: list[str]) -> dict[str, Signature]:
    """Return the signature of each soname that has one."""
    known = {}
    for soname in sonames:
        signature = signature_for_file(soname)
        if signature is not None:
            known[soname] = signature
    return known


def _copies_in(file: BinaryFile, dist: Dist, needed_names: set[str]) -> list[BundledCopy]:
    """Return the libraries and crates in a file. The file may itself be an unknown library."""
    copies = [
        BundledCopy(
            name=library.signature.name,
            file=file,
            is_vendored=library.whole,
            exported=library.exported,
            signature=library.signature,
            version=library.version,
            license=library.stated_license,
        )
        for library in file.libraries
    ]
    # A library such as zlib-rs is found twice, by its signature and as a crate, but is one copy.
    by_release = {(copy.name, copy.version): copy for copy in copies}

    is_known_library = any(copy.is_vendored for copy in copies)
    if not is_known_library and unknown_libraries.is_library(file, dist, needed_names):
        unknown_library = BundledCopy(
            name=stem(file.name), file=file, is_vendored=True, exported=file.native.has_exports
        )
        copies.append(unknown_library)

    for crate in file.crates:
        name = _crate_name(crate.name)
        copy = by_release.get((name, crate.version))
        if copy is None:
            copy = BundledCopy(
                name=name, file=file, is_vendored=False, exported=False, version=crate.version
            )
            copies.append(copy)
        copy.crate = crate
        copy.purl = crate.purl
    return copies


def _crate_name(name: str) -> str:
    """Return the name under which the report lists a crate.

    A crate must not pass for the C library of its name: the crate ``openssl`` 0.10 is no old
    OpenSSL.
    """
    signature = signatures().get(name)
    if signature is None or name in signature.crates:
        return name
    return f"rust-{name}"


def _bundled_library(copy: BundledCopy, file_size: int) -> Library:
    library = Library(
        name=copy.name,
        version=copy.version,
        linkage="vendored" if copy.is_vendored else "static",
        exported=copy.exported,
        file=copy.file.label,
        license=copy.license,
        size=file_size if copy.is_vendored else None,
        purl=copy.purl,
        soname=copy.file.native.soname if copy.is_vendored else None,
    )
    signature = copy.signature
    if signature is None and copy.is_vendored:
        return _as_unknown(library, copy.file)
    if signature is None:
        return library
    last_day = releases.end_of_life(signature, copy.version)
    return replace(
        library,
        license=copy.license or releases.license_of(signature, copy.version),
        cpe=releases.cpe_of(signature, copy.version),
        end_of_life=last_day.isoformat() if last_day else None,
    )


def _as_unknown(library: Library, file: BinaryFile) -> Library:
    """Mark a library that has no signature. A version from the wheel's SBOM beats its name's."""
    shown = None if library.version else unknown_libraries.shown_version(file)
    return replace(
        library,
        version=library.version or shown,
        is_unknown=True,
        is_version_from_name=shown is not None,
    )


def _system_library(soname: str, signature: Signature) -> Library:
    return Library(name=signature.name, version=None, linkage="system", exported=False, file=soname)


def _declared(component: SbomComponent) -> DeclaredComponent:
    return DeclaredComponent(
        name=_crate_name(component.name) if component.is_crate else component.name,
        version=component.version,
        purl=component.purl,
        license=component.license,
        cpe=component.cpe,
    )
