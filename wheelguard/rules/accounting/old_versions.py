"""Describe the symbol versions, such as ``GLIBC_2.34``, that a system is too old for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.accounting.obstacle import Fault, Obstacle

_NUMBERED = re.compile(r"(?P<series>\D*)(?P<number>\d{1,9}(\.\d{1,9})*)")


@dataclass(frozen=True)
class LackingVersion:
    """A version that a file needs, and that the library which it gets does not define."""

    user: BinaryFile
    #: The name by which the user asks for the provider.
    library: str
    provider: BinaryFile
    version: str

    def reason(self) -> str:
        """Complete a sentence that starts with the user's name."""
        defined = self.provider.elf.defined_versions.values()
        alike = [name for name in defined if _series(name) == _series(self.version)]
        newest = max(alike, key=_number, default=None)
        if newest is None or _number(newest) > _number(self.version):
            return f"needs {self.version}, which {self.provider.path} does not have"
        return f"needs {self.version}, but the newest version in {self.provider.path} is {newest}"


def lacking_versions(
    user: BinaryFile, by_name: Mapping[str, BinaryFile]
) -> Iterator[LackingVersion]:
    """Yield what a file needs in vain of the libraries in ``by_name`` that are in no wheel."""
    for version in user.elf.needed_versions.values():
        provider = by_name.get(version.file)
        # Among the wheels, the copy that is used depends on the order of the imports.
        if provider is None or provider.owner or version.is_weak:
            continue
        defined = provider.elf.defined_versions.values()
        if defined and version.name not in defined:
            yield LackingVersion(user, version.file, provider, version.name)


def old_libraries(lacking: Iterable[LackingVersion]) -> Obstacle | None:
    """Return one obstacle with the highest version of each series. The loader may name a lower."""
    highest: dict[str, LackingVersion] = {}
    for need in sorted(lacking, key=lambda need: _number(need.version), reverse=True):
        highest.setdefault(_series(need.version), need)
    if not highest:
        return None

    needs = sorted(highest.values(), key=lambda need: (need.library, not _number(need.version)))
    first = needs[0]
    sentences = [first.reason()]
    for need in needs[1:]:
        subject = "It also" if need.user is first.user else need.user.label
        sentences.append(f"{subject} {need.reason()}")
    return Obstacle(
        Fault.OLD_LIBRARY,
        first.user.label,
        ". ".join(sentences),
        library=first.library,
        versions=tuple(need.version for need in needs),
    )


def _series(version: str) -> str:
    """Return a version's name without its number: ``GLIBC_`` for ``GLIBC_2.34``."""
    match = _NUMBERED.fullmatch(version)
    return match["series"] if match else version


def _number(version: str) -> tuple[int, ...]:
    match = _NUMBERED.fullmatch(version)
    if match is None:
        return ()
    return tuple(int(part) for part in match["number"].split("."))
