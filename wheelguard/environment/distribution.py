"""One distribution: its files, and the names that import it."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from packaging.utils import canonicalize_name

from wheelguard.binary.magic import system_of
from wheelguard.binary.native_file import System
from wheelguard.environment.platforms import HOST, Platform, host_architecture, platforms_of

if TYPE_CHECKING:
    from packaging.markers import Marker

_SHARED_OBJECT = re.compile(r"\.so(\.\d[\w.+-]*)?$")
_FRAMEWORK_VERSION = re.compile(r"/Versions/[^/]+$")
#: The file name of an extension module: the module's name, and perhaps an ABI tag.
_SO_NAME = re.compile(r"(\w+)(\.(?:abi3\w*|cpython-[\w-]+|pypy[\w-]+))?\.so")
_PYD_NAME = re.compile(r"(\w+)(\.(?:abi3|cp\d|pypy)[\w-]*)?\.(?i:pyd)")
ONLY_FOR_AN_EXTRA = re.compile(r"""; *extra *== *['"][\w.-]+['"]$""")
#: Words of the environment markers that depend on the machine or on the Python.
_MACHINE_OR_PYTHON = re.compile("python|machine|implement")
_REQUIREMENT_NAME = re.compile(r"[\w.-]*")
#: How many bytes of a native file show its format.
_MAGIC_SIZE = 4

#: The environment markers that depend only on the system.
MARKERS = {
    "linux": {"os_name": "posix", "platform_system": "Linux", "sys_platform": "linux"},
    "macos": {"os_name": "posix", "platform_system": "Darwin", "sys_platform": "darwin"},
    "windows": {"os_name": "nt", "platform_system": "Windows", "sys_platform": "win32"},
}


def is_native(name: str, system: System = HOST) -> bool:
    """Tell whether a file is named like a shared library of a system."""
    if system == "windows":
        return name.lower().endswith((".dll", ".pyd"))
    if system == "macos":
        if ".dSYM/" in name:  # debug information has the name of its library
            return False
        if name.endswith(".dylib") or is_framework(name):
            return True
    # This runs for every file of a site, and the first test is much faster than the second.
    return ".so" in name and _SHARED_OBJECT.search(name) is not None


def is_framework(path: str) -> bool:
    """Tell whether a file is the library of a macOS framework."""
    folder, _, name = path.rpartition("/")
    if folder.endswith(".dylibs"):
        # delocate copies the library out of its framework, under its name without a suffix.
        return "." not in name
    if ".framework" not in folder:
        return False
    # The library is NAME.framework/NAME or NAME.framework/Versions/A/NAME.
    framework = _FRAMEWORK_VERSION.sub("", folder)
    return framework.rpartition("/")[2] == f"{name}.framework"


def extension_name(base: str, system: System = HOST) -> re.Match[str] | None:
    """Match the file name of an extension module. The groups are the module and any ABI tag."""
    pattern = _PYD_NAME if system == "windows" else _SO_NAME
    return pattern.fullmatch(base)


def required_names(requirements: Iterable[str], system: System = HOST) -> frozenset[str]:
    """Return the names in ``Requires-Dist`` lines, without those for extras and other systems."""
    from packaging.requirements import Requirement  # it is slow, and a cached scan needs none

    names = set()
    for line in requirements:
        if ONLY_FOR_AN_EXTRA.search(line):  # most lines are, and to parse them all is slow
            continue
        try:
            requirement = Requirement(line)
            applies = _may_apply(requirement.marker, system)
        except (ValueError, KeyError, RecursionError):  # the line cannot be parsed or evaluated
            continue
        if applies:
            names.add(canonicalize_name(requirement.name))
    return frozenset(names)


def _may_apply(marker: Marker | None, system: System) -> bool:
    """Tell whether a requirement with this marker can be needed on a system, without extras."""
    if marker is None:
        return True
    text = str(marker)
    # The machine and the Python that a wheel is for need not be this host's. packaging cannot list
    # the variables of a marker, so its text is searched. A marker with an extra never applies.
    if "extra" not in text and _MACHINE_OR_PYTHON.search(text):
        return True
    return marker.evaluate({"extra": "", **MARKERS[system]})


@dataclass(frozen=True, eq=False)
class Owner:
    """The owner of a file, under the name that a report uses."""

    name: str
    kind: Literal["distribution", "user", "standard-library", "system"] = field(
        default="distribution", kw_only=True
    )


STANDARD_LIBRARY = Owner("the standard library", kind="standard-library")
SYSTEM = Owner("the system", kind="system")
USER_CODE = Owner("your code", kind="user")


@dataclass(frozen=True)
class Leftover:
    """A native file that has stayed when another release was written over its package."""

    file: str
    #: The release that the file is from, or an empty string if no ``RECORD`` lists the file.
    version: str = ""
    #: The release that was written over the others, if metadata names it.
    replaced_by: str = ""


@dataclass(frozen=True, eq=False)
class Dist(Owner):
    """An owner whose files are known: a distribution, or a module of the user's own."""

    version: str
    #: The folder that the files are relative to.
    root: str
    files: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    #: The platform tags of the wheel.
    platforms: frozenset[str] = frozenset()
    #: The files that each other distribution also installs, with other contents.
    overlaps: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    #: The wheel's file name, if the wheel is read in place and not installed.
    wheel: str | None = None
    #: The folders below the root that are on the import path too, as a ``.pth`` file can arrange.
    import_folders: tuple[str, ...] = ()
    #: For an editable install, the path of each file that is not below the root.
    places: Mapping[str, str] = field(default_factory=dict)
    #: The distribution that has the files, if this is only a second name for it.
    alias_of: str | None = None
    #: False if the name comes from a folder or from conda. On an index, the same name may then
    #: belong to an unrelated project.
    is_on_indexes: bool = True
    #: The file or folder that the distribution was installed from, if that was no index.
    origin: str = ""
    #: The path of the ``.dist-info`` folder, or an empty string.
    metadata_folder: str = ""
    #: The platform to scan for, if that is not left to the tags.
    scanned_for: Platform | None = None
    #: The native files and the Python sources that ``RECORD`` lists, and that are not on disk.
    missing_files: tuple[str, ...] = ()
    leftovers: tuple[Leftover, ...] = ()

    @cached_property
    def platform(self) -> Platform:
        """The platform whose native files count. Those of other systems are only data."""
        if self.scanned_for:
            return self.scanned_for
        tagged = platforms_of(self.platforms)
        for_this_system = [platform for platform in tagged if platform.system == HOST]
        if len(for_this_system) == 1:
            return for_this_system[0]
        if for_this_system:  # a universal2 wheel, for example
            return Platform(HOST, host_architecture())
        # The tags in an installed WHEEL file can be wrong, so a file must confirm them.
        for platform in tagged:
            if self._has_code_for(platform.system):
                return platform
        return Platform(HOST)

    @property
    def system(self) -> System:
        """The operating system of :attr:`platform`."""
        return self.platform.system

    def _has_code_for(self, system: System) -> bool:
        for file in self.files:
            if not is_native(file, system):
                continue
            try:
                with open(self.place(file), "rb") as stream:
                    magic = stream.read(_MAGIC_SIZE)
            except OSError:
                continue
            if system_of(magic) == system:
                return True
        return False

    def place(self, file: str) -> str:
        """Return the path of one of the distribution's files, with links unresolved."""
        if file in self.places:
            return self.places[file]
        return f"{self.root}/{file}"

    @cached_property
    def requires(self) -> frozenset[str]:
        """The names of the declared dependencies."""
        return required_names(self.requirements, self.system)

    @cached_property
    def may_require(self) -> frozenset[str]:
        """The names of the dependencies, with those of every extra and every system."""
        names = set()
        for line in self.requirements:
            if match := _REQUIREMENT_NAME.match(line):
                names.add(canonicalize_name(match.group()))
        return frozenset(names)

    @cached_property
    def native_files(self) -> tuple[str, ...]:
        """The shared libraries and extension modules."""
        system = self.system
        return tuple(file for file in self.files if is_native(file, system))

    @cached_property
    def missing_native_files(self) -> tuple[str, ...]:
        """The shared libraries and extension modules that are listed, but are not on disk."""
        return tuple(file for file in self.missing_files if not file.endswith(".py"))

    @cached_property
    def top_names(self) -> frozenset[str]:
        """The top-level files and folders in every import folder, without their suffixes.

        Scripts, which lie under ``..``, and hidden folders such as ``.libs`` have the empty name.
        """
        tops = {file.partition("/")[0] for file in self.files}
        if self.import_folders:
            for file in self.files:
                tops.update(path.partition("/")[0] for path in self.import_paths(file))
        return frozenset(top.partition(".")[0] for top in tops)

    @cached_property
    def missing_top_names(self) -> frozenset[str]:
        """The same as :attr:`top_names`, for the files that are not on disk."""
        return frozenset(re.split("[/.]", file)[0] for file in self.missing_files)

    def import_paths(self, file: str) -> list[str]:
        """Return a file's path from the root, and then from each import folder that holds it."""
        if not self.import_folders:
            return [file]
        folders = [folder for folder in self.import_folders if file.startswith(f"{folder}/")]
        paths = [file]
        for folder in sorted(folders, key=len):
            paths.append(file.removeprefix(f"{folder}/"))
        return paths

    def top_modules(self, files: Collection[str]) -> dict[str, str]:
        """Map each file of code among some files to the top-level module that it is part of."""
        system = self.system
        packages = self._regular_packages(files)
        # A folder has many files, and all of them are in the same package.
        outermost_packages: dict[str, str | None] = {}
        modules = {}
        for file in files:
            if not file.endswith(".py") and not is_native(file, system):
                continue
            path = self._main_import_path(file, packages) if self.import_folders else file
            folder = path.rpartition("/")[0]
            if folder not in outermost_packages:
                outermost_packages[folder] = _outermost_package(path, packages)
            package = outermost_packages[folder]
            module = _own_module(path, system) if package is None else package
            if module:
                modules[file] = module
        return modules

    def _regular_packages(self, files: Iterable[str]) -> set[str]:
        """Return the folders that have an ``__init__`` module, as seen from each import folder."""
        packages = set()
        for file in files:
            if "__init__." not in file:
                continue
            name = file.rpartition("/")[2]
            if name.startswith("__init__.") and not name.endswith(".pyi"):
                for path in self.import_paths(file):
                    packages.add(path.rpartition("/")[0])
        return packages

    def _main_import_path(self, file: str, packages: set[str]) -> str:
        """Choose the one of :meth:`import_paths` by which a file is meant to be imported."""
        paths = self.import_paths(file)
        # A package stays the top, even if a folder inside it is on the import path too.
        for path in paths:
            if path.partition("/")[0] in packages:
                return path
        return paths[-1]

    @cached_property
    def package_of(self) -> dict[str, str]:
        """For each file of code, the top-level module that the file is part of."""
        return self.top_modules(self.files)

    @cached_property
    def modules(self) -> tuple[str, ...]:
        """The modules to import in order to use the distribution.

        Modules with native code, public modules and the module with the distribution's own name
        are preferred. In a namespace package the first regular package counts as the top.
        """
        # A package that is gone is still the one that a user would import.
        top_of = self.package_of or self.top_modules(self.missing_files)
        all_modules = sorted(set(top_of.values()))
        native_files = [file for file in self.native_files if file in top_of]
        with_native_code = sorted({top_of[file] for file in native_files})
        public_with_native_code = _public(with_native_code)

        by_preference = (
            self._named_like_distribution(public_with_native_code),
            public_with_native_code,
            self._named_like_distribution(all_modules),
            with_native_code,
            _public(all_modules),
        )
        for modules in by_preference:
            if modules:
                return tuple(modules)
        return tuple(all_modules)

    def _named_like_distribution(self, modules: Iterable[str]) -> list[str]:
        return [module for module in modules if canonicalize_name(module) == self.name]


def _public(modules: Iterable[str]) -> list[str]:
    return [module for module in modules if not module.startswith("_")]


def _outermost_package(path: str, packages: set[str]) -> str | None:
    """Name the outermost regular package above a file. The name is empty if it is not valid."""
    *folders, _file_name = path.split("/")
    for depth in range(1, len(folders) + 1):
        if "/".join(folders[:depth]) in packages:
            return _module_name(folders[:depth]) or ""
    return None


def _own_module(path: str, system: System) -> str | None:
    """Return the module that a file outside all regular packages is, if it is one."""
    *folders, file_name = path.split("/")
    stem, _, suffix = file_name.partition(".")
    if suffix != "py" and not extension_name(file_name, system):
        return None
    # Outside a regular package, lib*.so with no ABI tag is a plain library.
    if suffix == "so" and stem.startswith("lib"):
        return None
    return _module_name([*folders, stem])


def _module_name(parts: list[str]) -> str | None:
    """Join the parts of a module's name. Return None if no import statement can name it."""
    if all(part.isidentifier() for part in parts):
        return ".".join(parts)
    return None
