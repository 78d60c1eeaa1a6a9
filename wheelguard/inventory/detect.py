"""Find the copies of known libraries in one file."""

from __future__ import annotations

import re
from dataclasses import dataclass

from wheelguard.elf import Buffer, Elf
from wheelguard.inventory.capabilities import known
from wheelguard.inventory.signature import Signature, for_file, signatures


@dataclass(frozen=True)
class Found:
    """A copy of a library in a file."""

    signature: Signature
    version: str | None
    #: The file is this library, and does not merely contain it.
    whole: bool
    exported: bool


@dataclass(frozen=True)
class Contents:
    """All that is learnt from a file's constants."""

    libraries: tuple[Found, ...]
    #: The texts that the signatures look for and that the file holds.
    texts: frozenset[str] = frozenset()


def detect(name: str, elf: Elf, data: Buffer) -> Contents:
    """At most one copy for each family of forks."""
    constants = b"" if elf.packed else b"\0".join(data[a:b] for a, b in elf.constants)
    named = for_file(elf.soname or name) or for_file(name)

    def holds(text: str) -> bool:
        return text.encode() in constants

    def exports(signature: Signature) -> bool:
        return any(symbol in elf.symbols.exports for symbol in signature.defines)

    chosen: dict[str, Signature] = {}
    exported = set()
    for signature in signatures().values():
        family = signature.family.name
        if exports(signature):
            exported.add(family)
        # Callers share a fork's marks, so marks only choose among forks of a copy that is there.
        if (
            signature is named
            or exports(signature)
            or any(all(map(holds, texts)) for texts in signature.texts)
            or (family in chosen and any(map(holds, signature.marks)))
        ):
            chosen[family] = signature
    libraries = tuple(
        Found(
            signature,
            _version(signature, constants),
            whole=named is not None and named.family.name == family,
            exported=family in exported,
        )
        for family, signature in chosen.items()
    )
    return Contents(
        libraries, frozenset(t for info in known().values() for t in info.texts if holds(t))
    )


def _version(signature: Signature, constants: bytes) -> str | None:
    """The version from the first pattern that matches, unless its matches disagree."""
    for pattern in signature.versions:
        if found := set(re.findall(pattern.encode(), constants)):
            return found.pop().decode() if len(found) == 1 else None
    return None
