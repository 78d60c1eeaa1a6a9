"""The loader uses a loaded dylib for an ``@rpath`` name, in place of the file on the run path."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.macos.search import RPATH
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.name_clashes import recorded_links
from wheelguard.rules.name_clashes.builds import is_same_build
from wheelguard.rules.name_clashes.clash import Clash, Link, lacking_symbols
from wheelguard.rules.name_clashes.description import clash_hazard
from wheelguard.rules.process_view import ProcessView


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the install names. The first dylib with a name serves every later file."""
    return recorded_links.claims(
        process, offered_name=_offered_name, requested_name=_requested_name
    )


def _offered_name(library: BinaryFile) -> str | None:
    install_name = library.macho.install_name
    if install_name and install_name.startswith(RPATH):
        return install_name
    return None


def _requested_name(user: BinaryFile, needed: str) -> str | None:
    path = f"{RPATH}{needed}"
    if any(dylib.path == path for dylib in user.macho.dylibs):
        return path
    return None


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, with one hazard for each library and pair of parties."""
    for group in recorded_links.find_clashes(process, _judge):
        link = group.worst.link
        actions = recorded_links.pins(link)
        if link.user.owner is not None:
            advice = f"link to {link.name} by @loader_path, and not by @rpath"
            actions.append(delocate.vendor(link.user.owner, advice))
        yield clash_hazard(process, group, recorded_links.origin_of(process, link), fixes=actions)


def _judge(process: ProcessView, link: Link) -> Clash | None:
    if link.intended is None or is_same_build(link.intended, link.loaded):
        return None
    user = link.user.macho
    loaded = link.loaded.macho
    imports = user.imports_by_dylib.get(loaded.install_name or "", frozenset())
    required = (imports - user.optional_imports) & link.intended.native.exports
    absent = required - loaded.exports
    if not absent:
        return recorded_links.judge_by_version(process, link)

    # A dylib that the file re-exports may have the symbols.
    has_reexports = any(dylib.is_reexported for dylib in loaded.dylibs)
    if has_reexports or link.loaded.owner is link.user.owner:
        return lacking_symbols(link, absent, Risk.POSSIBLE)
    return lacking_symbols(link, absent, Risk.LIKELY)
