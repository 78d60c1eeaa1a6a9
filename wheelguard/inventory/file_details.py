"""Add to an inventory what an SBOM and the policy need: hashes, dependencies and notices."""

from __future__ import annotations

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from wheelguard.binary.native_file import Buffer, NativeFile
from wheelguard.environment.distribution import Dist
from wheelguard.environment.wheel_site import WheelSite
from wheelguard.host import limits
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.inventory.describe import describe
from wheelguard.inventory.interface import exports_of, newest_symbol_versions
from wheelguard.inventory.license_notices import LicenseNotices
from wheelguard.inventory.own_license import own_license
from wheelguard.inventory.signature import signatures
from wheelguard.model import Distribution, Library

_CHUNK_SIZE = 1 * limits.MB


def describe_fully(
    dist: Dist, catalog: Catalog, *, target: bool, hashes: bool, exports: bool = False
) -> Distribution:
    """Describe a distribution. Hashes come from the files themselves, because RECORD can lie."""
    description = describe(dist, catalog, target=target)
    files = {file.label: file for file in catalog.files(dist)}
    providers = _labels_by_name(files.values())
    notices = LicenseNotices(dist, catalog.site)

    libraries = []
    for library in description.libraries:
        if library.linkage == "system" or library.is_crate:
            libraries.append(library)
            continue
        # A static copy has no file, and so no hash and no dependencies, of its own.
        file = files.get(library.file) if library.linkage == "vendored" else None
        detailed = replace(
            library,
            end_of_life_source=_end_of_life_source(library),
            sha256=_file_hash(file, catalog) if file and hashes else None,
            needs=_needs(file, providers) if file else (),
            is_listed=notices.is_listed(library) if target else None,
        )
        libraries.append(detailed)

    all_files = list(files.values())
    return replace(
        description,
        exports=exports_of(all_files, description) if exports else None,
        symbol_versions=newest_symbol_versions(all_files, description.needs),
        libraries=tuple(libraries),
        platform=_platform(dist),
        requires=tuple(sorted(dist.requires)),
        sha256=_wheel_hash(dist, catalog) if hashes else None,
        license=own_license(dist, catalog.site) if hashes else None,
    )


def _labels_by_name(files: Iterable[BinaryFile]) -> dict[str, list[str]]:
    """Return the labels of the files, by each name under which another file can need them."""
    labels = defaultdict(list)
    for file in files:
        for name in file.names:
            labels[name].append(file.label)
    return labels


def _needs(file: BinaryFile, providers: Mapping[str, list[str]]) -> tuple[str, ...]:
    """Return the labels of the distribution's files that a file needs, and the other sonames."""
    needs = []
    for name in file.native.needed:
        if name in providers:
            needs += providers[name]
        else:
            needs.append(name)
    return tuple(needs)


def _end_of_life_source(library: Library) -> str | None:
    signature = signatures().get(library.name)
    if signature is None or not library.end_of_life:
        return None
    return signature.end_of_life_source


def _platform(dist: Dist) -> str | None:
    """Return the platform tags, in the order of the wheel's name if there is a wheel."""
    if dist.wheel:
        return dist.wheel.removesuffix(".whl").rpartition("-")[2]
    return ".".join(sorted(dist.platforms)) or None


def _file_hash(file: BinaryFile, catalog: Catalog) -> str | None:
    try:
        return catalog.examine(file, _sha256)
    except (OSError, MemoryError):
        return None


def _sha256(data: Buffer, _native: NativeFile) -> str:
    return hashlib.sha256(data).hexdigest()


def _wheel_hash(dist: Dist, catalog: Catalog) -> str | None:
    """Return the hash of a distribution's wheel, or None if there is no wheel to read."""
    if not isinstance(catalog.site, WheelSite):
        return None
    path = catalog.site.wheel_file(dist)
    return wheel_file_hash(path) if path else None


def wheel_file_hash(path: Path) -> str | None:
    """Return the hash of a wheel file, or None if the file cannot be read."""
    digest = hashlib.sha256()
    try:
        with path.open("rb") as file:
            while chunk := file.read(_CHUNK_SIZE):
                digest.update(chunk)
    except OSError:
        return None
    return digest.hexdigest()
