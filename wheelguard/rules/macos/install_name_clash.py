"""A loaded dylib answers for an ``@rpath`` name, in place of the file on the run path."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.macos.search import RPATH
from wheelguard.rules import name_clashes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.name_clashes import Clash, Link
from wheelguard.rules.process_view import ProcessView


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """The first dylib with an install name serves every later file that asks for that name."""
    return name_clashes.claims(process, _rpath_name)


def _rpath_name(file: BinaryFile, needed: str) -> str | None:
    path = f"{RPATH}{needed}" if needed else file.macho.install_name or ""
    is_used = not needed or any(each.path == path for each in file.macho.dylibs)
    return path if is_used and path.startswith(RPATH) else None


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, one for each library and pair of parties."""
    clashes = filter(None, (_judged(process, link) for link in name_clashes.links(process)))
    for clash, hazard in name_clashes.worst(process, clashes):
        advice = f"link to {clash.link.name} by @loader_path, and not by @rpath"
        owner = clash.link.user.owner
        own = [delocate.vendor(owner, advice)] if owner else []
        yield dataclasses.replace(hazard, fixes=(*hazard.fixes, *own))


def _judged(process: ProcessView, link: Link) -> Clash | None:
    user, intended, loaded = link.user, link.intended, link.loaded
    if intended is None or name_clashes.is_same_build(intended, loaded):
        return None
    imports = user.macho.imports_by_dylib.get(loaded.macho.install_name or "", frozenset())
    required = (imports - user.macho.optional_imports) & intended.native.exports
    is_complete = not any(each.is_reexported for each in loaded.macho.dylibs)
    if absent := required - loaded.native.exports:
        is_certain = is_complete and loaded.owner is not user.owner
        return name_clashes.lacking(link, absent, Risk.LIKELY if is_certain else Risk.POSSIBLE)
    return name_clashes.by_version(process, link)
