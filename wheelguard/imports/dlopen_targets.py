"""Decide which native files a call of ``dlopen`` means, from the strings in its argument."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Iterable
from posixpath import basename, dirname

from wheelguard.binary.native_file import System
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.environment.site import Site
from wheelguard.imports.modules import Module

_LIBRARY_SUFFIX = {"linux": ".so", "windows": ".dll", "macos": ".dylib"}
#: A longer string is taken for a message or a docstring, and not for a path.
_MAX_PATH_LENGTH = 255
#: A glob, a template for ``format`` or ``%``, or a suffix alone.
_INCOMPLETE_NAME = re.compile(r"[*{%]|^\.")
_END_OF_WORD_STEM = re.compile(r"[.*{%]")
#: auditwheel and delvewheel put a hash between the stem and the suffix.
_END_OF_FILE_STEM = re.compile(r"\.|-[0-9a-f]{8}")


class _NameClues:
    """What the strings that flow into a ``dlopen`` call say about the name of the file."""

    def __init__(self, texts: set[str], system: System) -> None:
        self._words = _path_parts(texts, system)
        #: Complete file names, such as ``libz.so.1``.
        self.file_names: set[str] = set()
        #: Glob patterns, such as ``libz*.so``.
        self._patterns: list[str] = []
        #: The starts of names that the code completes at run time, such as ``libz`` or ``z``.
        self._stems: set[str] = set()

        for word in self._words:
            if is_native(word, system) and not _INCOMPLETE_NAME.search(word):
                self.file_names.add(word)
                continue
            if "*" in word and _LIBRARY_SUFFIX[system] in word:
                self._patterns.append(word)
            stem = _END_OF_WORD_STEM.split(word)[0].rstrip("-")
            if stem not in ("", "lib"):
                self._stems.add(stem)

    def matches_stem(self, file: str) -> bool:
        """Tell whether a file's stem is among the strings, with or without ``lib`` before it."""
        stem = _END_OF_FILE_STEM.split(basename(file))[0]
        return stem in self._stems or stem.removeprefix("lib") in self._stems

    def matches_pattern(self, file: str) -> bool:
        """Tell whether one of the glob patterns selects a file."""
        is_folder_named = basename(dirname(file)) in self._words
        for pattern in self._patterns:
            # A pattern such as lib*.so fits any library, so it counts only in a named folder.
            prefix, _, _ = pattern.partition("*")
            if len(prefix) <= len("lib") and not is_folder_named:
                continue
            if fnmatch.fnmatch(basename(file), pattern):
                return True
        return False


def _path_parts(texts: set[str], system: System) -> set[str]:
    parts: set[str] = set()
    for text in texts:
        if len(text) <= _MAX_PATH_LENGTH:
            path = text.replace("\\", "/") if system == "windows" else text
            parts.update(path.split("/"))
    return parts


def files_named(texts: set[str], dist: Dist, site: Site) -> list[str]:
    """Return matching paths in the site, or else a system library's name, or else nothing.

    ``dist`` is the distribution that makes the call. Its own files are preferred.
    """
    clues = _NameClues(texts, dist.system)
    # The site is searched only if the caller has no such file, so that the result does not depend
    # on every other distribution that has one.
    own_paths = _select(site, [dist], lambda file: basename(file) in clues.file_names)
    if own_paths and site.distribution(dist.name) is dist:
        return own_paths
    if paths := _select(site, [dist], clues.matches_pattern):
        return paths
    if paths := _select(site, [dist], clues.matches_stem):
        return paths
    if paths := _copies_in_other_dists(_files_by_name(clues.file_names, site), dist, site):
        return paths
    if paths := _select(site, _direct_dependencies(dist, site), clues.matches_pattern):
        return paths
    # Of several names that no package has, the source does not tell which one is opened.
    if len(clues.file_names) == 1:
        return list(clues.file_names)
    return []


def missing_files_named(texts: set[str], dist: Dist, site: Site) -> list[str]:
    """Return the paths of the caller's own libraries that match, but are gone from the disk."""
    clues = _NameClues(texts, dist.system)
    if any(basename(file) in clues.file_names for file in dist.native_files):
        return []

    def matches(file: str) -> bool:
        is_named = basename(file) in clues.file_names
        return is_named or clues.matches_pattern(file) or clues.matches_stem(file)

    if any(matches(file) for file in dist.native_files):
        return []
    return [site.path(dist, file) for file in dist.missing_native_files if matches(file)]


def _files_by_name(names: set[str], site: Site) -> dict[Dist, list[str]]:
    """Return the native files that have one of the base names, by distribution."""
    dists = set()
    for name in names:
        for dist, file in site.native_files_like(name):
            if basename(file) == name:
                dists.add(dist)
    files = {}
    for dist in sorted(dists, key=lambda dist: dist.name):
        files[dist] = [file for file in dist.native_files if basename(file) in names]
    return files


def _copies_in_other_dists(matches: dict[Dist, list[str]], caller: Dist, site: Site) -> list[str]:
    """Return the paths of those matches that a call in the distribution ``caller`` may mean."""
    accepted = set()
    for dist, files in matches.items():
        # Windows may have a DLL of the name, so an unrelated package's copy is not what is meant.
        if caller.system != "windows" or dist.name in caller.requires:
            accepted.update(files)
    return _select(site, matches, lambda file: file in accepted)


def folders_named(texts: set[str], module: Module) -> list[str]:
    """Return the folders with DLLs that a call of ``os.add_dll_directory`` may mean.

    These are the folders of the package or its dependencies whose names are among the strings,
    or else the module's own folder.
    """
    words: set[str] = set()
    for text in texts:
        words.update(re.split(r"[/\\]", text))
    words.discard("")

    def is_dll_in_named_folder(file: str) -> bool:
        return file.lower().endswith(".dll") and basename(dirname(file)) in words

    site = module.site
    dlls = _select(site, [module.dist], is_dll_in_named_folder)
    if not dlls:
        dlls = _select(site, _direct_dependencies(module.dist, site), is_dll_in_named_folder)
    if not dlls:
        return [dirname(module.path)]
    return list(dict.fromkeys(dirname(dll) for dll in dlls))


def _select(site: Site, dists: Iterable[Dist], is_wanted: Callable[[str], bool]) -> list[str]:
    """Return the paths of the wanted native files of some distributions."""
    paths: list[str] = []
    for dist in dists:
        paths.extend(site.path(dist, file) for file in dist.native_files if is_wanted(file))
    return paths


def _direct_dependencies(dist: Dist, site: Site) -> list[Dist]:
    """Return the direct dependencies of a distribution that are in the site."""
    required = (site.distribution(name) for name in sorted(dist.requires))
    return [dependency for dependency in required if dependency is not None]
