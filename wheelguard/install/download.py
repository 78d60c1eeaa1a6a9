"""Get the wheel of one requirement from an index.

uv has no command that downloads a wheel, and only uv knows the user's indexes and credentials. So
uv unpacks the wheel into a cache of its own, and the files are packed again from there.
"""

from __future__ import annotations

import datetime
import json
import math
import os
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelguard.environment import wheels
from wheelguard.environment.archive import Archive
from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheel_selection import best_wheel
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.origins import (
    OneFile,
    OneIndex,
    PackageOrigin,
    SearchedIndexes,
    find_origins,
)
from wheelguard.install.projects.pip_options import PipOption, parse_options
from wheelguard.install.projects.requirement_files import RequirementsCopier
from wheelguard.text import toml

#: A zip entry keeps a file's Unix mode in the upper half of its external attributes.
_ZIP_MODE_SHIFT = 16
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url")
_ONE_WHEEL = ("--no-deps", "--only-binary=:all:")


@dataclass(frozen=True)
class Download:
    """A wheel that holds the published files, though it may have been packed again."""

    wheel: wheels.Wheel
    #: The hash of the published archive, if the index gave one.
    sha256: str | None = None


@dataclass(frozen=True)
class LocatedWheel:
    """A wheel that uv has found, and that is not downloaded yet."""

    #: The wheel, with the path that it is to have.
    download: Download
    #: The size in bytes and the time of the upload, if the index tells them.
    size: int | None
    published: datetime.datetime | None
    #: What ``uv pip install`` needs in order to fetch the wheel.
    arguments: Sequence[str]
    variables: Mapping[str, str] = field(repr=False)
    home: Path

    def install(self, *options: str, failure: str, deadline: float = math.inf) -> None:
        """Install the wheel alone. The options say where."""
        arguments = ["pip", "install", *self.arguments, *options]
        scratch.uv(
            *arguments, failure=failure, env=self.variables, home=self.home, deadline=deadline
        )


@dataclass(frozen=True)
class _UvRequest:
    """What makes uv take a package from one origin."""

    #: For ``uv pip compile``.
    arguments: list[str]
    #: The indexes whose names or URLs give uv the credentials.
    indexes: Sequence[str] = ()
    #: The index that takes the place of PyPI, even if uv's own settings name another.
    default_index: str | None = None


def installed_wheel(
    dist: Dist, interpreter: Interpreter, folder: Path, home: Path, files: Sequence[str] = ()
) -> Download:
    """Find or fetch the wheel that a distribution was installed from."""

    def require_same_files(found: Download) -> None:
        different_file = _first_difference(dist, Archive(found.wheel))
        if different_file:
            raise WheelguardError(
                f"the installed {dist.name} does not come from {found.wheel.path.name}: "
                f"{different_file} differs. Give wheelguard repair the wheel that was installed."
            )

    if dist.origin.endswith(".whl") and Path(dist.origin).is_file():
        found = Download(wheels.parse_wheel_path(Path(dist.origin)))
        require_same_files(found)
        return found
    if not dist.is_on_indexes:
        raise WheelguardError(f"{dist.name} was not installed from a wheel")

    requirement = _parse(f"{dist.name}=={dist.version}")
    origins = _recorded_origins(dist) or find_origins(requirement, interpreter, home, files)
    return _first_download(requirement, origins, interpreter, folder, home, require_same_files)


def _recorded_origins(dist: Dist) -> list[PackageOrigin]:
    """Return the URL or the source code that the installer has recorded, if there is any."""
    if not dist.origin or not dist.metadata_folder:
        return []
    try:
        url = json.loads(Path(dist.metadata_folder, "direct_url.json").read_bytes())["url"]
    except (OSError, ValueError, KeyError):
        return []
    if url.startswith("file:") and dist.origin.endswith(".whl"):
        return []  # the file is gone, and may have been a download from an index
    return [OneFile(url)]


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
    parsed = _parse(requirement)
    origins = find_origins(parsed, interpreter, home, named_files=())
    return _first_download(parsed, origins, interpreter, folder, home)


def _parse(requirement: str) -> Requirement:
    try:
        return Requirement(requirement)
    except InvalidRequirement as error:
        raise WheelguardError(f"{requirement!r} is not a valid requirement: {error}") from None


def _first_download(
    requirement: Requirement,
    origins: Sequence[PackageOrigin],
    interpreter: Interpreter,
    folder: Path,
    home: Path,
    validate: Callable[[Download], None] | None = None,
) -> Download:
    """Return the first wheel that can be fetched and is valid, or raise the first error."""
    errors = []
    for origin in origins:
        attempt = Path(tempfile.mkdtemp(dir=folder))
        try:
            found = _download_from(origin, requirement, interpreter, attempt, home)
            if validate:
                validate(found)
        except WheelguardError as error:
            errors.append(error)
        else:
            return found
    raise errors[0]


def _download_from(
    origin: PackageOrigin,
    requirement: Requirement,
    interpreter: Interpreter,
    folder: Path,
    home: Path,
) -> Download:
    located = locate(origin, requirement, interpreter, folder, home)
    links = folder / "links"
    located.install(
        f"--python={interpreter.executable}",
        f"--target={links}",
        f"--cache-dir={folder / 'cache'}",
        "--link-mode=symlink",
        failure=_failure_to_fetch(requirement, interpreter),
    )

    # The link leads into uv's cache, where the files are still laid out as in the wheel.
    metadata = next(links.glob("*.dist-info/METADATA")).resolve()
    _pack(metadata.parent.parent, located.download.wheel.path)
    return located.download


def _failure_to_fetch(requirement: Requirement, interpreter: Interpreter) -> str:
    return f"could not fetch a wheel of {requirement} for Python {interpreter.version}"


def locate(
    origin: PackageOrigin,
    requirement: Requirement,
    interpreter: Interpreter,
    folder: Path,
    home: Path,
    *,
    options: Sequence[str] = (),
    settings: Mapping[str, object] | None = None,
    deadline: float = math.inf,
) -> LocatedWheel:
    """Find the wheel that an installer would choose. The empty ``folder`` has to stay.

    ``options`` and ``settings`` tell uv how to choose among the releases.
    """
    failure = _failure_to_fetch(requirement, interpreter)
    match origin:
        case OneIndex():
            request = _request_for_index(origin, requirement, folder)
        case OneFile():
            request = _request_for_file(origin, requirement, folder)
        case SearchedIndexes():
            request = _request_for_search(origin, requirement, interpreter, folder)

    # Other users could read the credentials in an argument, and the lock file will have none.
    variables = dict(os.environ)
    if request.indexes:
        variables["UV_INDEX"] = " ".join([*request.indexes, os.environ.get("UV_INDEX", "")]).strip()
    if request.default_index:
        variables["UV_DEFAULT_INDEX"] = request.default_index

    lock_file = folder / "pylock.toml"
    arguments = [*request.arguments, f"--output-file={lock_file}", *_ONE_WHEEL, *options]
    scratch.uv(
        *("pip", "compile", *arguments, f"--python={interpreter.executable}"),
        failure=failure,
        env=variables,
        home=home.absolute(),
        settings=settings,
        deadline=deadline,
    )

    lock = toml.load(lock_file)
    name = canonicalize_name(requirement.name)
    lock["packages"] = [package for package in lock.get("packages", []) if package["name"] == name]
    if not lock["packages"]:
        raise WheelguardError(f"{failure}: its marker does not apply")
    [package] = lock["packages"]
    chosen, entry = _keep_best_wheel(package, interpreter, folder)
    # toml.dumps would write this date as text.
    published = entry.pop("upload-time", None)
    lock_file.write_text(toml.dumps(lock), "utf-8")

    hosts = [option for option in request.arguments if option.startswith("--allow-insecure-host")]
    return LocatedWheel(
        download=chosen,
        size=entry.get("size"),
        published=published,
        arguments=[f"--requirement={lock_file}", *_ONE_WHEEL, *hosts],
        variables=variables,
        home=home.absolute(),
    )


def _request_for_index(index: OneIndex, requirement: Requirement, folder: Path) -> _UvRequest:
    # Poetry allows characters in the name of an index that uv refuses.
    name = re.sub(r"[^\w.-]", "-", index.name)
    table = {"name": name, "url": index.url, "explicit": True}
    if index.is_flat:
        table["format"] = "flat"
    # With an option, uv would go on to the next index if this one lacked the package.
    document = {
        "project": {
            "name": "wheelguard-wanted",
            "version": "0",
            "dependencies": [str(requirement)],
        },
        "tool": {"uv": {"sources": {requirement.name: {"index": name}}, "index": [table]}},
    }
    file = folder / "pyproject.toml"
    file.write_text(toml.dumps(document), "utf-8")
    is_remote = index.url.startswith(("http://", "https://"))
    return _UvRequest([str(file)], indexes=[f"{name}={index.url}"] if is_remote else [])


def _request_for_file(origin: OneFile, requirement: Requirement, folder: Path) -> _UvRequest:
    if not urlsplit(origin.location).path.endswith(".whl"):
        raise WheelguardError(f"{requirement.name} is built from source code, so it has no wheel")
    url = origin.location if "://" in origin.location else Path(origin.location).as_uri()
    line = f"{requirement.name} @ {url}"
    if requirement.marker:
        line += f" ; {requirement.marker}"
    file = folder / "wanted.in"
    file.write_text(line, "utf-8")
    return _UvRequest([str(file)])


def _request_for_search(
    origin: SearchedIndexes, requirement: Requirement, interpreter: Interpreter, folder: Path
) -> _UvRequest:
    file = folder / "wanted.in"
    file.write_text(str(requirement), "utf-8")
    options_file = folder / "indexes.in"
    options_file.write_text("\n".join(origin.option_lines), "utf-8")

    # The copier collects the options of the files, and of all the files that they include.
    copier = RequirementsCopier(folder, interpreter, builds=False)
    for original in (options_file, *origin.requirement_files):
        copier.copy(original)

    arguments = [str(file)]
    pip_options: list[PipOption] = []
    for argument in copier.uv_arguments():
        if not argument.startswith("--requirement="):
            arguments.append(argument)
            continue
        # uv pip compile takes its files without an option.
        included = argument.removeprefix("--requirement=")
        arguments.append(included)
        if os.path.isfile(included):
            for line in Path(included).read_text("utf-8").splitlines():
                if line.startswith(_INDEX_OPTIONS):
                    pip_options += parse_options(line)

    indexes = []
    default_index = None
    for option in pip_options:
        if option.name == "--extra-index-url":
            indexes.append(os.path.expandvars(option.value))
        else:
            default_index = os.path.expandvars(option.value)
    return _UvRequest(arguments, indexes, default_index)


def _keep_best_wheel(
    package: dict[str, Any], interpreter: Interpreter, folder: Path
) -> tuple[Download, dict[str, Any]]:
    """Remove all files but the best wheel from a package of a ``pylock.toml``.

    Returns that wheel, with the path that it is to have in ``folder``, and its entry.
    """
    # A requirement with a URL or a path has an archive in place of a list of wheels.
    listed = package.get("wheels") or [package["archive"]]
    entries = {wheels.parse_wheel_path(folder / _file_name(entry)): entry for entry in listed}
    wheel = best_wheel(_latest_builds(entries), interpreter)
    best_entry = entries[wheel]

    if "wheels" in package:
        package["wheels"] = [best_entry]
    package.pop("sdist", None)
    return Download(wheel, sha256=best_entry.get("hashes", {}).get("sha256")), best_entry


def _latest_builds(offered: Iterable[wheels.Wheel]) -> list[wheels.Wheel]:
    """Keep only the highest build number of the wheels that have the same tags, as pip does."""
    latest = {}
    for wheel in sorted(offered, key=lambda wheel: parse_wheel_filename(wheel.path.name)[2]):
        latest[wheel.pythons, wheel.platforms] = wheel
    return list(latest.values())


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
