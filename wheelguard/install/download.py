"""Get the wheel of one requirement from an index.

uv has no command that downloads a wheel, and only uv knows the user's indexes and credentials. So
uv unpacks the wheel into a cache of its own, and the files are packed again from there.
"""

from __future__ import annotations

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from wheelguard.environment import wheels
from wheelguard.environment.archive import Archive
from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheel_selection import best_wheel
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.projects.declared import declared_requirements
from wheelguard.install.projects.markers import ProjectParts
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.uv_settings import absolute_location
from wheelguard.text import toml

#: A zip entry keeps a file's Unix mode in the upper half of its external attributes.
_ZIP_MODE_SHIFT = 16


@dataclass(frozen=True)
class Download:
    """A wheel that holds the published files, though it may have been packed again."""

    wheel: wheels.Wheel
    #: The hash of the published archive, if the index gave one.
    sha256: str | None = None


def installed_wheel(dist: Dist, interpreter: Interpreter, folder: Path, home: Path) -> Download:
    """Find or fetch the wheel that a distribution was installed from."""
    if dist.origin.endswith(".whl") and Path(dist.origin).is_file():
        found = Download(wheels.parse_wheel_path(Path(dist.origin)))
    elif dist.is_on_indexes:
        found = download(f"{dist.name}=={dist.version}", interpreter, folder, home)
    else:
        raise WheelguardError(f"{dist.name} was not installed from a wheel")

    different_file = _first_difference(dist, Archive(found.wheel))
    if different_file:
        raise WheelguardError(
            f"the installed {dist.name} does not come from {found.wheel.path.name}: "
            f"{different_file} differs. Give wheelguard repair the wheel that was installed."
        )
    return found


def _first_difference(dist: Dist, archive: Archive) -> str | None:
    """Return the first file that is not the same in site-packages and in the wheel."""
    for file in dict.fromkeys([*dist.native_files, *archive.members]):
        # An installer rewrites scripts, bytecode and some of the metadata.
        if file.startswith(("../", f"{archive.dist_info}/")) or file.endswith(".pyc"):
            continue
        installed = Path(dist.place(file))
        member = archive.members.get(file)
        if member is None or not installed.is_file():
            return file
        if zlib.crc32(installed.read_bytes()) != member.CRC:
            return file
    return None


def download(requirement: str, interpreter: Interpreter, folder: Path, home: Path) -> Download:
    """Put the wheel that an installer would choose into an empty folder.

    ``home`` is the folder of the project whose indexes apply.
    """
    failure = f"could not fetch a wheel of {requirement} for Python {interpreter.version}"
    options = [
        "--no-deps",
        "--only-binary=:all:",
        f"--python={interpreter.executable}",
        *_index_options(requirement, home),
    ]

    requirement_file = folder / "wanted.in"
    requirement_file.write_text(requirement, "utf-8")
    lock_file = folder / "pylock.toml"
    arguments = [str(requirement_file), f"--output-file={lock_file}", *options]
    scratch.uv("pip", "compile", *arguments, failure=failure, home=home.absolute())

    lock = toml.load(lock_file)
    if not lock.get("packages"):
        raise WheelguardError(f"{failure}: its marker does not apply")
    [package] = lock["packages"]
    chosen = _keep_best_wheel(package, interpreter, folder)
    lock_file.write_text(toml.dumps(lock), "utf-8")

    links = folder / "links"
    arguments = [
        f"--requirement={lock_file}",
        *options,
        f"--target={links}",
        f"--cache-dir={folder / 'cache'}",
        "--link-mode=symlink",
    ]
    scratch.uv("pip", "install", *arguments, failure=failure, home=home.absolute())

    # The link leads into uv's cache, where the files are still laid out as in the wheel.
    metadata = next(links.glob("*.dist-info/METADATA")).resolve()
    _pack(metadata.parent.parent, chosen.wheel.path)
    return chosen


def _index_options(requirement: str, home: Path) -> list[str]:
    """Return uv's option for the index that a project ties a package to, if there is one."""
    file = home / "pyproject.toml"
    try:
        with reading(file):
            pyproject = Pyproject(file)
            all_parts = ProjectParts(extras=tuple(pyproject.extras), groups=tuple(pyproject.groups))
            for line, index in declared_requirements(pyproject, all_parts).indexes.items():
                if wheels.requirement_name(line) == wheels.requirement_name(requirement):
                    url = absolute_location(index["url"], home.absolute())
                    return [f"--index={index['name']}={url}"]
    except WheelguardError:
        # Without a readable project, uv's own settings choose the index.
        pass
    return []


def _keep_best_wheel(package: dict[str, Any], interpreter: Interpreter, folder: Path) -> Download:
    """Remove all files but the best wheel from a package of a ``pylock.toml``.

    Returns that wheel, with the path that it is to have in ``folder``.
    """
    # A requirement with a URL or a path has an archive in place of a list of wheels.
    listed = package.get("wheels") or [package["archive"]]
    entries = {wheels.parse_wheel_path(folder / _file_name(entry)): entry for entry in listed}
    wheel = best_wheel(list(entries), interpreter)
    best_entry = entries[wheel]

    if "wheels" in package:
        package["wheels"] = [best_entry]
    package.pop("sdist", None)
    # toml.dumps would write this date as text.
    best_entry.pop("upload-time", None)
    return Download(wheel, sha256=best_entry.get("hashes", {}).get("sha256"))


def _file_name(entry: dict[str, Any]) -> str:
    """Return the file name of a wheel or an archive in a ``pylock.toml``."""
    for key in ("name", "path"):
        if entry.get(key):
            return Path(entry[key]).name
    return Path(unquote(urlsplit(entry["url"]).path)).name


def _pack(tree: Path, wheel_file: Path) -> None:
    """Write the files of a tree, with their modes, into a new wheel."""
    files = sorted(path for path in tree.rglob("*") if path.is_file())
    with zipfile.ZipFile(wheel_file, "w") as archive:
        for file in files:
            entry = zipfile.ZipInfo(str(file.relative_to(tree)))
            entry.external_attr = file.stat().st_mode << _ZIP_MODE_SHIFT
            archive.writestr(entry, file.read_bytes())
