"""Get the wheel of one requirement from an index.

uv has no command that downloads a wheel, and only uv knows the user's indexes and credentials. So
uv unpacks the wheel into a cache of its own, and the files are packed again from there.
"""

from __future__ import annotations

import contextlib
import functools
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
from wheelguard.install.projects.declared import Declared, reading
from wheelguard.install.projects.markers import Parts
from wheelguard.text import toml


@dataclass(frozen=True)
class Download:
    """A wheel with the published files. Only ``sha256`` tells of the published archive."""

    wheel: wheels.Wheel
    sha256: str | None = None


def installed_wheel(dist: Dist, interpreter: Interpreter, folder: Path, home: Path) -> Download:
    """Find or fetch the wheel that a distribution was installed from."""
    if dist.origin.endswith(".whl") and Path(dist.origin).is_file():
        found = Download(wheels.named_like(Path(dist.origin)))
    elif dist.is_on_indexes:
        found = download(f"{dist.name}=={dist.version}", interpreter, folder, home)
    else:
        raise WheelguardError(f"{dist.name} was not installed from a wheel")
    if file := _first_difference(dist, Archive(found.wheel)):
        raise WheelguardError(
            f"the installed {dist.name} does not come from {found.wheel.path.name}: {file} "
            "differs. Give wheelguard repair the wheel that was installed."
        )
    return found


def _first_difference(dist: Dist, archive: Archive) -> str | None:
    """Compare the files in site-packages. An installer rewrites scripts and some metadata."""
    for file in dict.fromkeys([*dist.native_files, *archive.members]):
        if not file.startswith(("../", f"{archive.dist_info}/")) and not file.endswith(".pyc"):
            path, member = Path(dist.place(file)), archive.members.get(file)
            if not (member and path.is_file() and zlib.crc32(path.read_bytes()) == member.CRC):
                return file
    return None


def _own_index(requirement: str, home: Path) -> list[str]:
    """Return uv's option for the index that a project ties a package to, if it does."""
    with contextlib.suppress(WheelguardError), reading(file := home / "pyproject.toml"):
        declared = Declared(file)
        parts = Parts(tuple(declared.extras), tuple(declared.groups))
        for line, index in declared.listing(parts).indexes.items():
            if wheels.name_in(line) == wheels.name_in(requirement):
                url = index["url"] if "://" in index["url"] else home.absolute() / index["url"]
                return [f"--index={index['name']}={url}"]
    return []


def download(requirement: str, interpreter: Interpreter, folder: Path, home: Path) -> Download:
    """Put the wheel that an installer would choose into an empty folder.

    ``home`` is the folder of the project whose indexes apply.
    """
    failure = f"could not fetch a wheel of {requirement} for Python {interpreter.version}"
    wanted, lock = folder / "wanted.in", folder / "pylock.toml"
    wanted.write_text(requirement, "utf-8")
    options = ["--no-deps", "--only-binary=:all:", f"--python={interpreter.executable}"]
    options += _own_index(requirement, home)
    uv = functools.partial(scratch.uv, failure=failure, home=home.absolute())
    uv("pip", "compile", wanted, f"--output-file={lock}", *options)

    document = toml.load(lock)
    if not document.get("packages"):
        raise WheelguardError(f"{failure}: its marker does not apply")
    [package] = document["packages"]
    listed = package.get("wheels") or [package["archive"]]
    entries = {wheels.named_like(folder / _file_name(each)): each for each in listed}
    wheel = best_wheel(list(entries), interpreter)
    package.update({"wheels": [entries[wheel]]} if "wheels" in package else {})
    package.pop("sdist", None)
    entries[wheel].pop("upload-time", None)
    lock.write_text(toml.dumps(document), "utf-8")

    links = folder / "links"
    places = f"--target={links}", f"--cache-dir={folder / 'cache'}", "--link-mode=symlink"
    uv("pip", "install", f"--requirement={lock}", *options, *places)
    _pack(next(links.glob("*.dist-info/METADATA")).resolve().parent.parent, wheel.path)
    return Download(wheel, entries[wheel].get("hashes", {}).get("sha256"))


def _file_name(entry: dict[str, Any]) -> str:
    place = entry.get("name") or entry.get("path") or unquote(urlsplit(entry["url"]).path)
    return Path(place).name


def _pack(tree: Path, path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        for file in sorted(each for each in tree.rglob("*") if each.is_file()):
            entry = zipfile.ZipInfo(str(file.relative_to(tree)))
            entry.external_attr = file.stat().st_mode << 16
            archive.writestr(entry, file.read_bytes())
