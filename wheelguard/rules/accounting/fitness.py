"""Find the files that are gone, left over, or built for another Python, machine or C library."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from wheelguard.binary.magic import MAGIC_SIZE, system_of
from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist, Leftover, extension_name
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import SYSTEM_NAMES, Platform, glibc_of, platforms_of
from wheelguard.environment.wheels import PythonTag, parse_wheel_path
from wheelguard.imports.modules import Modules
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.linux.hosts import program_of
from wheelguard.rules.accounting.obstacle import Fault, Obstacle

#: The machines whose names are the same in tags, in interpreters and in native files.
_KNOWN_MACHINES = ("x86_64", "i686", "aarch64")
_MACHINE_ALIASES = {"arm64": "aarch64", "i386": "i686"}
#: The ABI tag in the name of an extension for one release of CPython.
_CPYTHON_SUFFIX = re.compile(r"\.(?:cpython-|cp)(?P<release>\d+t?)[dmu]*(?:-(?P<platform>.+))?")
_CPYTHON_ABI = re.compile(r"cp(?P<release>\d+t?)[dmu]*")
_GLIBC_VERSION = re.compile(r"GLIBC_(\d+)\.(\d+)")


def unfit_files(
    dist: Dist, catalog: Catalog, modules: Modules, interpreter: Interpreter | None
) -> dict[str, Obstacle]:
    """Return what is wrong with a distribution's own files, by the names of those files.

    A wheel is judged by its tags, and an installed distribution by its interpreter.
    """
    obstacles = list(_from_metadata(dist))
    if dist.wheel:
        obstacles += _against_tags(dist, catalog)
    elif interpreter:
        obstacles += _against_interpreter(dist, catalog, modules, interpreter)
    if catalog.site.linux.is_root:
        obstacles += _against_root(dist, catalog)

    by_file: dict[str, Obstacle] = {}
    for obstacle in obstacles:
        by_file.setdefault(obstacle.file, obstacle)
    return by_file


def _from_metadata(dist: Dist) -> Iterator[Obstacle]:
    for file in dist.missing_files:
        yield Obstacle(Fault.GONE, file, "is listed in RECORD, but is not on disk")
    for leftover in dist.leftovers:
        yield Obstacle(Fault.LEFTOVER, leftover.file, _describe_leftover(leftover))


def _describe_leftover(leftover: Leftover) -> str:
    if leftover.replaced_by:
        return (
            f"is from release {leftover.version}, but release {leftover.replaced_by} was "
            "written over the other files"
        )
    if leftover.version:
        return "is imported in place of a source file that has changed since the installation"
    return "is not listed in RECORD, and is imported in place of the listed file"


def _against_interpreter(
    dist: Dist, catalog: Catalog, modules: Modules, interpreter: Interpreter
) -> Iterator[Obstacle]:
    site = catalog.site
    program = program_of(interpreter, catalog) if dist.native_files else None
    stated_machine = interpreter.machine if interpreter.system == "linux" else None
    here = Platform(
        interpreter.system,
        # The program tells more than the kernel does, which may also run 32-bit code.
        architecture=program.native.architecture if program else stated_machine,
        is_musl=interpreter.libc == "musl",
    )
    absent = {module.file for module in modules.absent(dist).values()}
    for name in dist.native_files:
        path = site.path(dist, name)
        file = catalog.get(path)
        obstacle = _for_another_machine(name, path, catalog, here, "this Python")
        if obstacle is None and name in absent and (file is None or file.is_extension):
            reason = f"is not imported by this Python, which looks for *{interpreter.suffixes[0]}"
            obstacle = Obstacle(_fault_of_suffix(name, interpreter.suffixes[0]), name, reason)
        if obstacle is None and file and interpreter.is_glibc and _needs_musl(file):
            reason = "is built for musl, but this Python uses glibc"
            obstacle = Obstacle(Fault.OTHER_C_LIBRARY, name, reason, library=_needs_musl(file))
        if obstacle:
            yield obstacle


def _against_root(dist: Dist, catalog: Catalog) -> Iterator[Obstacle]:
    root = catalog.site.linux
    there = Platform("linux", root.machine, root.is_musl)
    for name in dist.native_files:
        path = catalog.site.path(dist, name)
        file = catalog.get(path)
        if obstacle := _for_another_machine(name, path, catalog, there, "the root"):
            yield obstacle
        elif file and root.is_musl and "libc.so.6" in file.native.needed:
            yield Obstacle(Fault.OTHER_C_LIBRARY, name, "is built for glibc, but the root has musl")
        elif file and not root.is_musl and _needs_musl(file):
            reason = "is built for musl, but the root has glibc"
            yield Obstacle(Fault.OTHER_C_LIBRARY, name, reason, library=_needs_musl(file))


def _fault_of_suffix(name: str, wanted_suffix: str) -> Fault:
    if ("-musl" in name) != ("-musl" in wanted_suffix):
        return Fault.OTHER_C_LIBRARY
    return Fault.OTHER_PYTHON


def _for_another_machine(
    name: str, path: str, catalog: Catalog, wanted: Platform, whose: str
) -> Obstacle | None:
    file = catalog.get(path)
    system = file.native.system if file else _system_of(path, catalog)
    if system is not None and system != wanted.system:
        reason = f"is for {SYSTEM_NAMES[system]}, but {whose} is for {SYSTEM_NAMES[wanted.system]}"
        return Obstacle(Fault.OTHER_MACHINE, name, reason)
    if file is None or not _are_different_machines(file.native.architecture, wanted.architecture):
        return None
    reason = f"is for {file.native.architecture}, but {whose} is for {wanted.architecture}"
    return Obstacle(Fault.OTHER_MACHINE, name, reason)


def _are_different_machines(found: str, wanted: str | None) -> bool:
    if wanted is None or found == wanted:
        return False
    # The rarer machines have several names.
    return found in _KNOWN_MACHINES or wanted in _KNOWN_MACHINES


def _system_of(path: str, catalog: Catalog) -> System | None:
    if path in catalog.unreadable:
        return None  # the report counts this file as skipped
    try:
        return system_of(catalog.site.read_start(path, MAGIC_SIZE))
    except OSError:
        return None


def _needs_musl(file: BinaryFile) -> str:
    """Return the name by which a file needs musl, or an empty string."""
    for name in file.native.needed:
        if name.startswith(("libc.musl-", "ld-musl-")):
            return name
    return ""


def _against_tags(dist: Dist, catalog: Catalog) -> Iterator[Obstacle]:
    platforms = platforms_of(dist.platforms)
    if platforms:
        platform = dist.platform if dist.platform in platforms else platforms[0]
        for name in dist.native_files:
            path = catalog.site.path(dist, name)
            obstacle = _for_another_machine(name, path, catalog, platform, "the wheel's tag")
            file = catalog.get(path)
            if obstacle is None and file and file.native.system == "linux":
                obstacle = _against_c_library(file, dist.platforms)
            if obstacle:
                yield obstacle

    assert dist.wheel is not None
    pythons = parse_wheel_path(Path(dist.wheel)).pythons
    for files in _extensions_by_module(dist, catalog):
        if not platforms and _has_files_for_other_systems(files, dist):
            continue
        if obstacle := _against_python_tags(files, pythons, platforms):
            yield from (Obstacle(obstacle.fault, file.label, obstacle.reason) for file in files)


def _against_c_library(file: BinaryFile, tags: frozenset[str]) -> Obstacle | None:
    promised = glibc_of(tags)
    if promised and _needs_musl(file):
        reason = "is built for musl, but the wheel's tag is for glibc"
        return Obstacle(Fault.OTHER_C_LIBRARY, file.label, reason)
    if all(tag.startswith("musllinux") for tag in tags) and "libc.so.6" in file.native.needed:
        reason = "is built for glibc, but the wheel's tag is for musl"
        return Obstacle(Fault.OTHER_C_LIBRARY, file.label, reason)

    needed = (0, 0)
    for version in file.elf.needed_versions.values():
        match = _GLIBC_VERSION.match(version.name)
        if match and not version.is_weak:
            needed = max(needed, (int(match[1]), int(match[2])))
    if promised and needed > promised:
        reason = (
            f"needs glibc {needed[0]}.{needed[1]}, but the wheel's tag allows "
            f"glibc {promised[0]}.{promised[1]}"
        )
        return Obstacle(Fault.TAGS_PROMISE_MORE, file.label, reason)
    return None


def _extensions_by_module(dist: Dist, catalog: Catalog) -> list[list[BinaryFile]]:
    """Group the alternative files of each extension module that has no source to fall back on."""
    groups: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in catalog.files(dist):
        match = extension_name(file.name, dist.system)
        if match and file.is_extension:
            groups[file.label.removesuffix(file.name) + match[1]].append(file)
    return [files for stem, files in groups.items() if f"{stem}.py" not in dist.package_of]


def _has_files_for_other_systems(files: Sequence[BinaryFile], dist: Dist) -> bool:
    """Say whether a wheel for any system has more builds of a module than this system can read."""
    start = files[0].label.removesuffix(files[0].name) + files[0].name.partition(".")[0]
    builds = [name for name in dist.files if name.startswith(f"{start}.")]
    return sum(name.endswith((".so", ".pyd")) for name in builds) > len(files)


def _against_python_tags(
    files: Sequence[BinaryFile], pythons: Sequence[PythonTag], platforms: Sequence[Platform]
) -> Obstacle | None:
    """Judge the alternative files of one extension module by their names."""
    label = files[0].label
    releases = set()
    for file in files:
        suffix = _CPYTHON_SUFFIX.fullmatch(file.name[file.name.index(".") :].rpartition(".")[0])
        if suffix is None:
            releases.add("any")
        elif _fits_platform(suffix["platform"] or "", platforms):
            releases.add(suffix["release"])
    if not releases:
        return Obstacle(Fault.OTHER_MACHINE, label, "is named for another machine than the tag's")
    if not platforms and len(files) == 1:
        return Obstacle(
            Fault.TAGS_PROMISE_MORE, label, "is native code, but the tag is for any system"
        )
    if "any" in releases:
        return None

    for python in pythons:
        tag = f"{python.interpreter}-{python.abi}"
        exact = _CPYTHON_ABI.fullmatch(python.interpreter if python.abi == "none" else python.abi)
        if exact and exact["release"] not in releases:
            reason = f"is not imported by the Python of the tag {tag}"
            fault = Fault.OTHER_PYTHON if len(pythons) == 1 else Fault.TAGS_PROMISE_MORE
            return Obstacle(fault, label, reason)
        # With files for several releases, the wheel's Requires-Python may cover just those.
        if not exact and len(releases) == 1:
            reason = f"is imported by only one release of Python, but the tag {tag} allows others"
            return Obstacle(Fault.TAGS_PROMISE_MORE, label, reason)
    return None


def _fits_platform(suffix_platform: str, platforms: Sequence[Platform]) -> bool:
    """Say whether a part of a name, such as ``x86_64-linux-gnu``, fits one of the platforms."""
    machine, is_linux, _ = suffix_platform.partition("-linux")
    if not is_linux or not platforms:
        return True
    machine = _MACHINE_ALIASES.get(machine, machine)
    return any(not _are_different_machines(machine, other.architecture) for other in platforms)
