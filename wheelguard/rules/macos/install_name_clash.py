"""The loader uses a loaded dylib for its install name, in place of the file that is meant."""

from __future__ import annotations

from collections.abc import Iterator
from posixpath import basename

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.macos.search import RPATH, is_system, linked_path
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
    return _contested_name(library.macho.install_name or "")


def _requested_name(user: BinaryFile, needed: str) -> str | None:
    return _contested_name(linked_path(needed, user))


def _contested_name(path: str) -> str | None:
    """Return the file name of a path that can match an install name.

    Only the file name is compared, since a run path makes an ``@rpath`` name an absolute one.
    """
    is_relative_to_a_file = path.startswith("@") and not path.startswith(RPATH)
    if is_relative_to_a_file or is_system(path):
        return None
    return basename(path)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, with one hazard for each library and pair of parties."""
    for group in recorded_links.find_clashes(process, _judge):
        link = group.worst.link
        actions = recorded_links.pins(link)
        if link.user.owner is not None:
            advice = f"link to {link.name} by @loader_path, which no other package can take over"
            actions.append(delocate.vendor(link.user.owner, advice))
        yield clash_hazard(process, group, recorded_links.origin_of(process, link), fixes=actions)


def _judge(process: ProcessView, link: Link) -> Clash | None:
    if link.intended is not None and is_same_build(link.intended, link.loaded):
        return None
    user = link.user.macho
    loaded = link.loaded.macho
    imports = user.imports_by_dylib.get(linked_path(link.name, link.user), frozenset())
    required = imports - user.optional_imports
    if link.intended is not None:
        required &= link.intended.native.exports
    absent = required - loaded.exports
    if not absent:
        # Without the file that is meant, such as Homebrew's, there is no release to compare with.
        return recorded_links.judge_by_version(process, link) if link.intended else None

    # A dylib that the file re-exports may have the symbols.
    has_reexports = any(dylib.is_reexported for dylib in loaded.dylibs)
    if has_reexports or link.loaded.owner is link.user.owner:
        return lacking_symbols(link, absent, Risk.POSSIBLE)
    return lacking_symbols(link, absent, Risk.LIKELY)
