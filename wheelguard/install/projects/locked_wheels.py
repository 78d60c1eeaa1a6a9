"""Find out from a ``pylock.toml`` which file each package will be, without downloading it."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.tags import parse_tag
from packaging.utils import canonicalize_name, canonicalize_version

from wheelguard.environment.destination import Destination
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheel_selection import supported_tags
from wheelguard.host import paths
from wheelguard.install.projects.hashed_pins import HashedPin
from wheelguard.install.projects.pylock import Pylock


@dataclass(frozen=True)
class LockedFile:
    """A wheel that a lock file names."""

    file_name: str
    #: Empty if the lock does not have it.
    sha256: str
    url: str

    @property
    def version(self) -> str:
        """The version in the file's name."""
        _name, _, rest = self.file_name.partition("-")
        return rest.partition("-")[0]

    @property
    def local_path(self) -> str | None:
        """The wheel's path, if the wheel is on this machine."""
        return paths.of_url(self.url) if self.url.startswith("file:") else None


@dataclass(frozen=True)
class LockedWheels:
    """One package of a lock, with the wheels from which uv may choose."""

    version: str
    files: tuple[LockedFile, ...] = ()
    #: The wheel's URL, if a requirement names the file and not the release on an index.
    url: str | None = None
    #: Plain data that is equal only if uv installs the same files. None if a hash is missing.
    identity: object | None = None
    #: Whether a line of the user's files has the version and the hashes already.
    is_pinned_by_user: bool = False

    def allows(self, version: str) -> bool:
        """Tell whether a release is the one that the hashes are for.

        An override in uv's settings gives another. And ``==1.0`` also takes ``1.0+cpu``, whose hash
        some releases of uv do not check then.
        """
        if not self.version:
            return True
        # A lock may say 1.0 for a file of 1.0+cpu.
        versions = [self.version, *(file.version for file in self.files)]
        return canonicalize_version(version) in map(canonicalize_version, versions)

    def pin(self, name: str) -> str:
        """Return a line for a requirements file that allows only these wheels. It may be empty."""
        if self.is_pinned_by_user:
            return ""
        words = [f"{name} @ {self.url}" if self.url else f"{name}=={self.version}"]
        if all(file.sha256 for file in self.files):
            words += [f"--hash=sha256:{file.sha256}" for file in self.files]
        return " ".join(words)


class WheelChoice:
    """What decides which of a release's wheels uv takes, and where their files go."""

    def __init__(self, interpreter: Interpreter, destination: Destination) -> None:
        #: This answers environment markers as the destination would.
        self.interpreter = destination.as_interpreter(interpreter)
        # The suffix of extension modules has the implementation, its version and the machine.
        self._context: tuple[str | None, ...] = (interpreter.suffixes[0],)
        self._tags = None
        if destination:
            # uv has its own tags for another system, so all of a release's wheels count then.
            self._context += (destination.tag, destination.python, self.interpreter.libc)
        else:
            self._tags = frozenset(supported_tags(interpreter))

    def packages(
        self, lock: Pylock, allowed_hashes: Mapping[str, Collection[str]] | None = None
    ) -> dict[str, LockedWheels]:
        """Return the packages that apply, by name. ``allowed_hashes`` are those of ``--hash``."""
        tables = lock.packages_for(self.interpreter)
        counts = Counter(canonicalize_name(table["name"]) for table in tables)
        packages: dict[str, LockedWheels] = {}
        for table in tables:
            name = canonicalize_name(table["name"])
            if counts[name] == 1:  # else uv is to refuse the lock
                allowed = allowed_hashes.get(name) if allowed_hashes else None
                packages[name] = self._package(table, lock.home, allowed)
        return packages

    def pinned_package(self, pin: HashedPin) -> LockedWheels:
        """Return the package for a pin. Its hashes are those of a release's files for all tags."""
        url = pin.requirement.url
        identity = (pin.version, url, sorted(pin.hashes), self._context, self.interpreter.libc)
        return LockedWheels(pin.version, url=url, identity=identity, is_pinned_by_user=True)

    def _package(
        self, table: dict[str, Any], home: Path, allowed_hashes: Collection[str] | None
    ) -> LockedWheels:
        url = None
        try:
            if "archive" in table:
                files = [_locked_file(table["archive"], home)]
                url = files[0].url
            else:
                files = [_locked_file(entry, home) for entry in table.get("wheels", ())]
            files = [file for file in files if self._may_take(file.file_name)]
        except (TypeError, ValueError, KeyError, AttributeError):
            files = []  # uv will say what is wrong with the package
        if allowed_hashes is not None:
            files = [file for file in files if f"sha256:{file.sha256}" in allowed_hashes]

        identity = None
        if files and all(file.sha256 for file in files):
            hashes = sorted((file.file_name, file.sha256) for file in files)
            # uv writes the URL of a direct requirement into the metadata.
            identity = (hashes, url, self._context)
        return LockedWheels(str(table.get("version", "")), tuple(files), url, identity)

    def _may_take(self, file_name: str) -> bool:
        if not file_name.endswith(".whl"):
            return False
        tags = "-".join(file_name.removesuffix(".whl").split("-")[-3:])
        return self._tags is None or not self._tags.isdisjoint(_parse_tag(tags))


#: A lock has thousands of wheels, but few different tags.
_parse_tag = functools.cache(parse_tag)


def _locked_file(entry: dict[str, Any], home: Path) -> LockedFile:
    url = (home / entry["path"]).as_uri() if "path" in entry else entry["url"]
    file_name = entry.get("name") or unquote(urlsplit(url).path).rpartition("/")[2]
    return LockedFile(file_name, entry.get("hashes", {}).get("sha256", "").lower(), url)
