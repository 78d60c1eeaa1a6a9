"""Find the files of an editable install, which lie outside site-packages."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from wheelguard.environment.ownership import InstalledMetadata, walk
from wheelguard.host import paths
from wheelguard.text.python_source import parse_literal

_MAPPING = re.compile(r"(?m)^MAPPING\b[^=\n]*= *(\{.*\})$")


def files_of(
    root: str, claim: InstalledMetadata, located: Mapping[str, Sequence[str]]
) -> tuple[str, list[str]] | None:
    """Return the source folder of an editable install, and its files relative to that folder.

    ``located`` is where imports find each name. The install's own records are tried first, since
    imports also find other parts of a namespace package, and ``-S`` disables import hooks.
    """
    folders, names = list(_search_path(root, claim)), claim.editable
    usual = claim.origin, f"{claim.origin}/src"
    places = (
        list(_mapped(root, claim))
        or _existing((folder, name) for folder in folders for name in names)
        or _existing(os.path.split(place) for name in names for place in located.get(name, ()))
        or _existing((folder, name) for folder in usual for name in names)
        or _existing((folder, name) for folder in folders for name in _packages(folder))
    )
    places = [place for place in places if not f"{place[0]}/".startswith(f"{root}/")]
    if not places:
        return None
    home = places[0][0]
    tops = (paths.slashed(os.path.relpath(f"{folder}/{top}", home)) for folder, top in places)
    return home, list(dict.fromkeys(file for top in tops for file in walk(home, top)))


def _existing(candidates: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Return the packages, modules and ``.libs`` folders that exist for each folder and name."""
    places = []
    for folder, name in candidates:
        above, _, last = name.rpartition("/")
        with contextlib.suppress(OSError, ValueError):
            places += [
                (folder, paths.slashed(os.path.join(above, entry)))
                for entry in sorted(os.listdir(f"{folder}/{above}"))
                if last in (entry, entry.partition(".")[0]) and not entry.endswith("-info")
            ]
    return places


def _installed_texts(root: str, claim: InstalledMetadata, pattern: str) -> Iterator[str]:
    for top in claim.tops:
        if re.fullmatch(pattern, top):
            with contextlib.suppress(OSError):
                yield os.fsdecode(Path(root, top).read_bytes())


def _search_path(root: str, claim: InstalledMetadata) -> Iterator[str]:
    """Yield the folders that the install's ``.pth`` files add to the path."""
    for text in _installed_texts(root, claim, r".*\.pth"):
        lines = (os.path.join(root, line.rstrip()) for line in text.splitlines() if line.strip())
        yield from map(paths.real, filter(os.path.isdir, lines))


def _mapped(root: str, claim: InstalledMetadata) -> Iterator[tuple[str, str]]:
    """Yield the paths in the import hook that setuptools writes. The hook is read, not run."""
    for text in _installed_texts(root, claim, r"__editable__.*_finder\.py"):
        with contextlib.suppress(AttributeError, SyntaxError, TypeError, ValueError):
            for module, path in parse_literal("".join(_MAPPING.findall(text))).items():
                name, place = module.replace(".", "/"), paths.slashed(path)
                is_alike = place.endswith(f"/{name}")
                split = (place[: -len(name) - 1], name) if is_alike else os.path.split(place)
                yield from _existing([split])


def _packages(folder: str) -> list[str]:
    """Return all packages in a folder and in its namespace packages."""
    patterns = "*/__init__.py", "*/*/__init__.py"
    found = (file.parent.relative_to(folder) for p in patterns for file in Path(folder).glob(p))
    return sorted(each.as_posix() for each in found if all(map(str.isidentifier, each.parts)))
