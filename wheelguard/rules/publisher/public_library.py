"""Tell a library that a project publishes from a copy that the project merely vendors."""

from __future__ import annotations

from collections.abc import Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import manylinux
from wheelguard.rules.exports.name_lookups import HEADERS
from wheelguard.rules.exports.project_names import ProjectNames, first_word
from wheelguard.rules.publisher.distribution_view import DistributionView

#: The files with which a build system finds a library.
_BUILD_FILES = (".pc", ".cmake")


def is_public(
    view: DistributionView, library: str, files: Sequence[BinaryFile], versions: set[str]
) -> bool:
    """Say whether other projects are meant to link against a library, and so need its soname.

    A wrapper is often named after the library that it vendors, so the name alone shows nothing.
    """
    dist = view.dist
    if any(file.is_grafted for file in files):
        # A repair tool has copied the file in from elsewhere.
        return False
    system_libraries = manylinux.allowed_libraries(frozenset())
    if any(file.native.soname in system_libraries for file in files):
        # Other projects take such a library from the system.
        return False

    words = {first_word(file.name).lower() for file in files}
    words.add(first_word(library).lower())
    project_names = ProjectNames(dist)
    is_namesake = any(word in project_names for word in words)
    is_same_release = any(_release(version) == _release(dist.version) for version in versions)

    if not _ships(dist, HEADERS, words):
        # A wheel that has no code to use the library exists to provide it.
        return is_namesake and is_same_release and not _has_python_code(view)
    if is_same_release:
        return True
    if not is_namesake:
        return False
    if not versions:
        # The library's version is not known, so it may well be the project's.
        return True
    return _ships(dist, _BUILD_FILES, words)


def _release(version: str) -> list[str]:
    """Return the major and minor part of a version."""
    return version.split(".")[:2]


def _ships(dist: Dist, suffixes: tuple[str, ...], words: set[str]) -> bool:
    """Say whether a distribution has a kind of file whose name or folder starts with some word."""
    for path in dist.files:
        if not path.endswith(suffixes):
            continue
        # The top folder is the package, whose name says nothing about a file in it.
        _package, *parts = path.lower().split("/")
        if any(first_word(part) in words for part in parts):
            return True
    return False


def _has_python_code(view: DistributionView) -> bool:
    """Say whether a distribution has an extension module, or a Python file that is not empty."""
    if any(file.is_extension for file in view.files):
        return True
    site = view.catalog.site
    sources = (site.path(view.dist, file) for file in view.dist.files if file.endswith(".py"))
    return any(site.size(source) for source in sources)
