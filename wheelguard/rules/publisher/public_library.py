"""Tell a library that a project publishes from a copy that the project merely vendors."""

from __future__ import annotations

from collections.abc import Sequence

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
    """Tell whether other projects are meant to link against a library, and so need its soname.

    A wrapper is often named after the library that it vendors, so the name alone shows nothing.
    """
    dist, system = view.dist, manylinux.allowed_libraries(frozenset())
    if any(file.is_grafted or file.native.soname in system for file in files):
        return False
    words = {first_word(name).lower() for name in (library, *(file.name for file in files))}

    def ships(suffixes: tuple[str, ...]) -> bool:
        paths = (path.lower().split("/") for path in dist.files if path.endswith(suffixes))
        # The top folder is the package, whose name says nothing about a file in it.
        return any(first_word(part) in words for path in paths for part in path[1:])

    project = ProjectNames(dist)
    is_namesake = any(word in project for word in words)
    is_same_release = any(each.split(".")[:2] == dist.version.split(".")[:2] for each in versions)
    if ships(HEADERS):
        return is_same_release or (is_namesake and (not versions or ships(_BUILD_FILES)))
    # A wheel that has no code to use the library exists to provide it.
    sources = (view.catalog.site.path(dist, file) for file in dist.files if file.endswith(".py"))
    return (
        is_namesake
        and is_same_release
        and not any(file.is_extension for file in view.files)
        and not any(map(view.catalog.site.size, sources))
    )
