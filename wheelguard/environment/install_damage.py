"""Compare a ``RECORD`` with the disk: what is gone, and what is left from another release."""

from __future__ import annotations

from collections import defaultdict

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import Leftover, extension_name, is_native, required_names
from wheelguard.environment.file_access import FileAccess
from wheelguard.environment.file_owners import FileOwners
from wheelguard.environment.metadata import InstalledMetadata, ListedFiles


class InstallDamage:
    """The differences between the metadata in one folder of the import path and its files."""

    def __init__(self, root: str, owners: FileOwners, access: FileAccess) -> None:
        self._access = access
        self._root = root
        self._owners = owners
        self._claims: dict[str, list[InstalledMetadata]] = defaultdict(list)
        for claim in owners.files:
            self._claims[claim.name].append(claim)

    def missing_files(self, claim: InstalledMetadata) -> tuple[str, ...]:
        """Return the native files and the sources that are listed, but are not on disk."""
        if claim.editable_names or self._other_releases(claim):
            return ()  # an upgrade that leaves the old metadata behind still removes old files
        missing = []
        for top, listed in claim.tops.items():
            absent = listed.keys() - self._owners.on_disk
            if not absent or top in ("", "..") or self._is_foreign(top, claim):
                continue
            for file in absent:
                if self._is_lost_code(file, listed) and not self._was_namespace(file, claim):
                    missing.append(file)
        return tuple(sorted(missing))

    def leftovers(self, claim: InstalledMetadata) -> tuple[Leftover, ...]:
        """Return the native files that do not belong to the release of the sources beside them."""
        others = self._other_releases(claim)
        if not others:
            return tuple(self._shadowing_extensions(claim))
        leftovers = []
        for other in others:
            leftovers += self._left_by(claim, newer=other)
            leftovers += self._left_by(other, newer=claim)
        return tuple(leftovers)

    def _other_releases(self, claim: InstalledMetadata) -> list[InstalledMetadata]:
        same_name = self._claims[claim.name]
        return [other for other in same_name if other is not claim and other.lists_files]

    def _is_foreign(self, top: str, claim: InstalledMetadata) -> bool:
        """Say whether a top-level name is another distribution's, which a ``RECORD`` may list."""
        name = canonicalize_name(top.partition(".")[0])
        if name == claim.name:
            return False
        if name in self._claims:
            # Variants such as onnxruntime-gpu share the package, and only one need be installed.
            return not claim.name.startswith(name)
        return name in required_names(claim.requirements)

    def _is_lost_code(self, file: str, listed: ListedFiles) -> bool:
        if not is_native(file):
            # Packing tools drop empty files, and replace sources with their bytecode.
            _hash, size = listed[file]
            if not file.endswith(".py") or size == "0" or f"{file}c" in self._owners.on_disk:
                return False
        # The listing of the disk does not follow a link to a folder.
        return not self._access.is_file(f"{self._root}/{file}")

    def _was_namespace(self, file: str, claim: InstalledMetadata) -> bool:
        """Say whether a lost file only declared a namespace, which Python imports without it.

        Each distribution in the namespace lists the file, so uninstalling any one removes it.
        """
        folder, _, name = file.rpartition("/")
        if name != "__init__.py" or canonicalize_name(folder.replace("/", "-")) == claim.name:
            return False
        for other in claim.tops[file.partition("/")[0]]:
            if other != file and other.rpartition("/")[0] == folder:
                return False
        return self._access.is_folder(f"{self._root}/{folder}")

    def _left_by(self, older: InstalledMetadata, *, newer: InstalledMetadata) -> list[Leftover]:
        """List the native files of one release, if another release has replaced its sources."""
        old_files = _listed_files(older)
        new_files = _listed_files(newer)
        is_overwritten = any(
            file.endswith(".py") and self._has_other_size(file, old_files)
            for file in old_files.keys() & new_files.keys()
        )
        if not is_overwritten or older.version == newer.version:
            return []
        only_old = (old_files.keys() - new_files.keys()) & self._owners.on_disk
        return [
            Leftover(file, version=older.version, replaced_by=newer.version)
            for file in sorted(only_old)
            if is_native(file)
        ]

    def _shadowing_extensions(self, claim: InstalledMetadata) -> list[Leftover]:
        """List the extensions that an import prefers to a file which was installed after them."""
        leftovers = []
        for file in self._owners.files[claim]:
            if not file.endswith((".so", ".pyd")):
                continue
            folder, slash, name = file.rpartition("/")
            match = extension_name(name)
            if match is None:
                continue
            stem = f"{folder}{slash}{match[1]}"
            if file in claim.tops.get(file.partition("/")[0], {}):
                source = f"{stem}.py"
                if self._has_other_size(source, claim.tops.get(source.partition("/")[0], {})):
                    leftovers.append(Leftover(file, version=claim.version))
                continue
            for shadowed in (f"{stem}.py", f"{stem}.abi3.so", f"{stem}.so"):
                is_listed = shadowed in claim.tops.get(shadowed.partition("/")[0], {})
                # Debian renames an extension after its RECORD is written, so that one file remains.
                is_other_extension = bool(match[2]) and shadowed in self._owners.on_disk
                if is_listed and (is_other_extension or shadowed.endswith(".py")):
                    leftovers.append(Leftover(file))
                    break
        return leftovers

    def _has_other_size(self, file: str, listed: ListedFiles) -> bool:
        _hash, size = listed.get(file, ("", ""))
        if not size or file not in self._owners.on_disk:
            return False
        return size != str(self._access.size(f"{self._root}/{file}"))


def _listed_files(claim: InstalledMetadata) -> ListedFiles:
    files: ListedFiles = {}
    for listed in claim.tops.values():
        files.update(listed)
    return files
