"""A DLL of the same base name answers in place of the one that a file expects."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from wheelguard.actions import snippets
from wheelguard.actions.imports import LoadLibraryFirst
from wheelguard.actions.process import ManualStep
from wheelguard.experiments.process import RunAroundImport, Snippet
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.windows import system_dlls
from wheelguard.loader.windows.search import imports_from
from wheelguard.rules import fixes, name_clashes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.name_clashes import Clash, Link
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.windows import cpp_runtime, delvewheel

#: What Python says when a DLL lacks an import, and when a DLL's initialiser crashes.
_CLUES = ("procedure could not be found", "initialization routine failed", "access violation")


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """The first DLL of a base name serves every later file."""
    yield from name_clashes.claims(process, _base_name)
    yield from cpp_runtime.claims(process)


def _base_name(file: BinaryFile, needed: str) -> str | None:
    name = needed or file.name.lower()
    return None if system_dlls.is_runtime(name) else name


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, one for each library and pair of parties."""
    clashes = filter(None, (_judged(process, link) for link in name_clashes.links(process)))
    for clash, hazard in name_clashes.worst(process, clashes):
        yield _with_fixes(process, clash, hazard)


def _judged(process: ProcessView, link: Link) -> Clash | None:
    user, intended, loaded = link.user, link.intended, link.loaded
    if too_old := cpp_runtime.clash(link):
        return too_old
    if intended and name_clashes.is_same_build(intended, loaded):
        return None
    if absent := loaded.pe.lacks(imports_from(user, link.name)):
        is_at_once = not absent.isdisjoint(user.pe.imports_by_dll.get(link.name, ()))
        is_certain = is_at_once and loaded.owner is not user.owner
        return name_clashes.lacking(link, absent, Risk.LIKELY if is_certain else Risk.POSSIBLE)
    if system_dlls.is_redistributable(link.name):
        # Microsoft supports every runtime that is at least as new as the linker.
        if user.pe.linker_version <= (loaded.pe.file_version or ())[:2] or not loaded.owner:
            return None
        problem = f"is older than the linker of {user.name}, but it has every symbol that is needed"
        return Clash(link, Risk.LOW, problem) if loaded.pe.file_version else None
    return name_clashes.by_version(process, link) if intended else None


def _with_fixes(process: ProcessView, clash: Clash, hazard: Hazard) -> Hazard:
    link, advice, undo = clash.link, list(hazard.fixes), None
    user, intended, loaded = link.user, link.intended, link.loaded
    target = name_clashes.provider_module(process, link)
    if intended is not loaded and target and (loading := _loading_first(link)):
        which = intended.label if intended and intended.owner else f"the system's {link.name}"
        earlier = fixes.imports_before(process, target)
        if earlier is not None:
            advice.insert(
                0, LoadLibraryFirst(target, which, loading, earlier=earlier, order=process.order)
            )
        undo = RunAroundImport(target, loading).described_as(f"{which} is loaded first")
    if intended is loaded and not loaded.owner:
        advice.insert(0, ManualStep("install the latest Visual C++ Redistributable"))
    if intended is loaded and loaded.owner:
        advice.append(fixes.rebuild(loaded.owner, f"ship {link.name} from your compiler's release"))
    else:
        advice += (delvewheel.mangle(f) for f in (loaded, intended) if f and f.owner)
    if user.owner and not (intended and intended.owner):
        advice.append(delvewheel.vendor(user.owner, link.name, for_a_dll=not user.is_extension))
    clues = hazard.signs.clues.union(_CLUES if clash.risk is Risk.LIKELY else ())
    signs = dataclasses.replace(hazard.signs, clues=clues)
    return dataclasses.replace(hazard, fixes=tuple(advice), undo=undo, signs=signs)


def _loading_first(link: Link) -> Snippet | None:
    """Return Python source that loads the intended DLL, on any machine that has it."""
    if link.intended and link.intended.owner:
        return snippets.around("load-dll", name=link.intended.label)
    is_of_system = link.intended or system_dlls.is_redistributable(link.name)
    if is_of_system or system_dlls.is_guaranteed(link.name):
        return snippets.around("load-system-dll", name=link.name)
    return None
