"""Match the components of a wheel's own SBOMs to the copies in its files.

An SBOM only fills gaps. Where it contradicts the files, the files decide.
"""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.bundled_copy import BundledCopy, group_into_builds, share_within_builds
from wheelguard.inventory.embedded_sboms import SbomComponent
from wheelguard.inventory.rust_crates import Crate
from wheelguard.inventory.sbom_names import (
    component_keys,
    copy_keys,
    is_same_release,
    names_library,
    release_of,
)
from wheelguard.inventory.signature import Signature

#: The folders in ``/`` and in ``/usr`` from which auditwheel may have copied a library.
_LIBRARY_FOLDERS = (
    "lib64",
    "lib",
    "lib/arm-linux-gnueabihf",
    "lib/x86_64-linux-gnu",
    "lib/aarch64-linux-gnu",
    "lib/i386-linux-gnu",
    "lib/powerpc64le-linux-gnu",
    "lib/s390x-linux-gnu",
    "lib/riscv64-linux-gnu",
)
#: The hash that the last repair added to a file's name.
_LAST_HASH = re.compile(r"-[0-9a-f]{8}(?=\.|$)")
#: The end of a file's name, of which the group is also in the soname.
_FULL_VERSION = re.compile(r"(\.so\.\d+)\..*")
#: The C library's release at the end of a crate's version, as in ``2.0.13+zstd.1.5.6``.
_WRAPPED_RELEASE = re.compile(r"\+(?:[a-z]\w*[-.])?(\d+\.\d+\.\d+)(?:-0-g\w+)?$", re.ASCII)


class _ComponentMatch(NamedTuple):
    """A component that the files say something about."""

    component: SbomComponent
    #: The copies that the component describes. Empty if the files contradict the component, or
    #: leave open which copy it describes.
    copies: list[BundledCopy]


def merge_components(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent], needed: Iterable[Signature]
) -> list[SbomComponent]:
    """Complete the copies, and return the components about which the files say nothing.

    ``needed`` are the libraries that the files take from the system, and so do not bundle.
    """
    unmatched = list(components)
    # The most exact kind of match comes first, and a component is matched only once.
    for find_matches in (_match_by_path, _match_packages, _match_upstream, _match_crates):
        matches = list(find_matches(copies, unmatched))
        _apply_matches(matches, copies)
        matched = {match.component for match in matches}
        unmatched = [component for component in unmatched if component not in matched]
    _complete_from_wrappers(copies, components)

    unmatched = [component for component in unmatched if not component.is_optional]
    if not unmatched:
        return []
    # The files have already shown whether these libraries are bundled.
    decided = set(needed)
    decided.update(copy.signature.family for copy in copies if copy.signature)
    return [component for component in unmatched if not _names_any(component, decided)]


def _names_any(component: SbomComponent, libraries: Iterable[Signature]) -> bool:
    return any(names_library(component, signature) for signature in libraries)


def _apply_matches(matches: Sequence[_ComponentMatch], all_copies: Sequence[BundledCopy]) -> None:
    """Complete each matched copy, unless its components disagree about the release."""
    components_by_copy: dict[BundledCopy, list[SbomComponent]] = defaultdict(list)
    for match in matches:
        for copy in match.copies:
            components_by_copy[copy].append(match.component)
    if not components_by_copy:
        return

    for copy, components in components_by_copy.items():
        releases = {release_of(component) for component in components}
        if len(releases) == 1:
            _complete(copy, components[0])
    share_within_builds(all_copies)


def _match_by_path(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> Iterator[_ComponentMatch]:
    """Match auditwheel's components, whose references end in a hash of the file's former path."""
    packages = [component for component in components if component.is_system_package]
    if not packages:
        return

    by_hash = defaultdict(list)
    for copy in copies:
        if copy.is_vendored and copy.file.is_grafted:
            for path in _possible_former_paths(copy.file):
                by_hash[hashlib.sha256(path.encode(errors="ignore")).hexdigest()].append(copy)

    for package in packages:
        found = by_hash.get(package.reference.rpartition("#")[2])
        if not found:
            continue
        file_names = {copy.file.name for copy in found}
        if len(file_names) == 1:
            yield _ComponentMatch(package, found)
        else:  # two different files may have come from that path
            yield _ComponentMatch(package, [])


def _possible_former_paths(file: BinaryFile) -> Iterator[str]:
    """Yield the paths that a grafted file may have had on the system that built the wheel."""
    names = set()
    for hashed_name in file.names:
        name = _LAST_HASH.sub("", hashed_name)
        names.add(name)
        names.add(_FULL_VERSION.sub(r"\1", name))
    for folder in _LIBRARY_FOLDERS:
        for name in names:
            yield f"/{folder}/{name}"
            yield f"/usr/{folder}/{name}"


def _match_packages(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> Iterator[_ComponentMatch]:
    """Match the packages of Linux distributions by name. They supply only shared libraries."""
    vendored = [copy for copy in copies if copy.is_vendored]
    packages = [component for component in components if component.is_system_package]
    return _match_by_name(vendored, packages)


def _match_upstream(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> Iterator[_ComponentMatch]:
    """Match the releases of C and C++ projects by name. Their copies may be static too."""
    libraries = [copy for copy in copies if copy.crate is None]
    releases = [component for component in components if component.is_upstream]
    return _match_by_name(libraries, releases)


def _match_by_name(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> Iterator[_ComponentMatch]:
    if not components:
        return
    by_key = defaultdict(list)
    for copy in copies:
        for key in copy_keys(copy):
            by_key[key].append(copy)

    for component in components:
        namesakes: list[BundledCopy] = []
        for key in sorted(component_keys(component)):
            namesakes += by_key.get(key, [])
        if namesakes:
            distinct = list(dict.fromkeys(namesakes))
            yield _ComponentMatch(component, _choose_described(component, distinct))


def _choose_described(component: SbomComponent, namesakes: list[BundledCopy]) -> list[BundledCopy]:
    """Choose the copies that a component is about, among the copies that have its name."""
    release = release_of(component)
    agreeing = [copy for copy in namesakes if is_same_release(copy.version, release)]
    if agreeing:
        return agreeing
    if any(copy.version for copy in namesakes):
        return []  # the component is about another copy, or it is wrong

    builds = group_into_builds(namesakes)
    if len(builds) == 1:
        return builds[0]
    if builds:
        return []  # nothing tells which of the builds is meant
    # A static copy inside another project's library was not chosen by this wheel's build.
    return [copy for copy in namesakes if not copy.file.is_grafted]


def _match_crates(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> Iterator[_ComponentMatch]:
    """Match crates by their exact name and version."""
    by_crate = defaultdict(list)
    for copy in copies:
        if copy.crate is not None:
            by_crate[copy.crate].append(copy)
    for component in components:
        if component.is_crate:
            found = by_crate.get(_as_crate(component))
            if found:
                yield _ComponentMatch(component, found)


def _as_crate(component: SbomComponent) -> Crate:
    return Crate(component.name, component.version or "")


def _complete_from_wrappers(
    copies: Sequence[BundledCopy], components: Sequence[SbomComponent]
) -> None:
    """Take a static C library's version from the crate that compiles it."""
    listed_crates = [_as_crate(component) for component in components if component.is_crate]
    for copy in copies:
        if copy.is_vendored or copy.version:
            continue
        if copy.signature is None or not copy.file.crates:
            continue
        wrapper_names = copy.signature.crates
        wrappers = [crate for crate in copy.file.crates if crate.name in wrapper_names]
        if not wrappers:  # a crate that cannot panic leaves no path in the file
            wrappers = [crate for crate in listed_crates if crate.name in wrapper_names]
        releases = {_wrapped_release(crate) for crate in wrappers}
        if len(releases) == 1:
            copy.version = releases.pop()


def _wrapped_release(crate: Crate) -> str | None:
    match = _WRAPPED_RELEASE.search(crate.version)
    return match[1] if match else None


def _complete(copy: BundledCopy, component: SbomComponent) -> None:
    """Fill in what a component knows about a copy, and the files do not."""
    if copy.crate is not None:
        if not copy.license:
            copy.license = component.license
        return
    if copy.purl:  # an earlier and more exact match has completed the copy
        return
    release = release_of(component)
    if copy.version and not is_same_release(copy.version, release):
        return

    if not copy.version and _is_package_of(component, copy):
        copy.version = release
    # Only a distribution's purl tells a scanner more than a CPE name does.
    has_cpe = copy.signature is not None and copy.signature.cpe is not None
    if component.is_system_package or not has_cpe:
        copy.purl = component.purl
    if copy.signature is None:
        copy.license = component.license


def _is_package_of(component: SbomComponent, copy: BundledCopy) -> bool:
    """Tell whether a package is that of a copy's library, and does not merely hold the file."""
    if copy.signature is None:
        return True
    if copy.signature.mixed_releases:
        return names_library(component, copy.signature)
    package_keys = component_keys(component)
    for library_key in copy_keys(copy):
        if any(library_key in package_key for package_key in package_keys):
            return True
    return False
