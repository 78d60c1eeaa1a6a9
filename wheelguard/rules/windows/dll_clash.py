"""The loader uses a DLL of the same base name in place of the DLL that a file expects."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.actions import snippets
from wheelguard.actions.action import FixAction
from wheelguard.actions.imports import LoadLibraryFirst
from wheelguard.actions.process import ManualStep
from wheelguard.experiments.process import RunAroundImport, Snippet
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.windows import system_dlls
from wheelguard.loader.windows.search import imports_from
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.name_clashes import recorded_links
from wheelguard.rules.name_clashes.builds import is_same_build
from wheelguard.rules.name_clashes.clash import Clash, ClashGroup, Link, lacking_symbols
from wheelguard.rules.name_clashes.description import clash_hazard
from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.windows import cpp_runtime, delvewheel

#: What Python says when a DLL lacks an import, and when a DLL's initialiser crashes.
_CLUES = ("procedure could not be found", "initialization routine failed", "access violation")


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the base names. The first DLL with a name serves every later file."""
    yield from recorded_links.claims(
        process, offered_name=_offered_name, requested_name=_requested_name
    )
    yield from cpp_runtime.claims(process)


def _offered_name(library: BinaryFile) -> str | None:
    name = library.name.lower()
    return None if system_dlls.is_never_searched(name) else name


def _requested_name(_user: BinaryFile, needed: str) -> str | None:
    return None if system_dlls.is_never_searched(needed) else needed


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the clashes, with one hazard for each library and pair of parties."""
    for group in recorded_links.find_clashes(process, _judge):
        yield _hazard(process, group)


def _judge(process: ProcessView, link: Link) -> Clash | None:
    # An old runtime does harm even if it is the file that the user expects.
    old_runtime = cpp_runtime.judge(link)
    if old_runtime is not None:
        return old_runtime
    if link.intended is not None and is_same_build(link.intended, link.loaded):
        return None

    absent = link.loaded.pe.lacks(imports_from(link.user, link.name))
    if absent:
        # A delayed import fails only when it is called.
        are_delayed = absent.isdisjoint(link.user.pe.imports_by_dll.get(link.name, ()))
        if are_delayed or link.loaded.owner is link.user.owner:
            return lacking_symbols(link, absent, Risk.POSSIBLE)
        return lacking_symbols(link, absent, Risk.LIKELY)

    if system_dlls.is_redistributable(link.name):
        return _judge_redistributable(link)
    if link.intended is None:
        return None
    return recorded_links.judge_by_version(process, link)


def _judge_redistributable(link: Link) -> Clash | None:
    version = link.loaded.pe.file_version
    if link.loaded.owner is None or not version:
        return None
    # Microsoft supports every runtime that is at least as new as the linker.
    if version[:2] >= link.user.pe.linker_version:
        return None
    problem = (
        f"is older than the linker of {link.user.name}, but it has every symbol that is needed"
    )
    return Clash(link, Risk.LOW, problem)


def _hazard(process: ProcessView, group: ClashGroup) -> Hazard:
    clash = group.worst
    link = clash.link
    actions: list[FixAction] = []
    undo = None

    target = recorded_links.providing_import(process, link)
    loading = _code_to_load_intended(link)
    if target and loading is not None:
        dll = _describe_intended(link)
        undo = RunAroundImport(target, loading).described_as(f"{dll} is loaded first")
        earlier = fixes.imports_before(process, target)
        if earlier is not None:
            actions.append(
                LoadLibraryFirst(target, dll, loading, earlier=earlier, order=process.order)
            )
    if link.intended is link.loaded and link.loaded.owner is None:
        actions.append(ManualStep("install the latest Visual C++ Redistributable"))
    actions += recorded_links.pins(link)
    actions += _publishers_fixes(link)

    return clash_hazard(
        process,
        group,
        recorded_links.origin_of(process, link),
        fixes=actions,
        undo=undo,
        clues=_CLUES if clash.risk is Risk.LIKELY else (),
    )


def _code_to_load_intended(link: Link) -> Snippet | None:
    """Return Python source that loads the intended DLL, on any machine that has the DLL."""
    if link.intended is link.loaded:
        return None
    if link.intended is None:
        comes_with_windows = system_dlls.is_guaranteed(link.name)
        if not comes_with_windows and not system_dlls.is_redistributable(link.name):
            return None
    elif link.intended.owner is not None:
        return snippets.around("load-dll", name=link.intended.label)
    return snippets.around("load-system-dll", name=link.name)


def _describe_intended(link: Link) -> str:
    if link.intended is not None and link.intended.owner is not None:
        return link.intended.label
    return f"the system's {link.name}"


def _publishers_fixes(link: Link) -> list[FixAction]:
    actions = []
    if link.intended is link.loaded and link.loaded.owner is not None:
        advice = f"ship {link.name} from your compiler's release"
        actions.append(fixes.rebuild(link.loaded.owner, advice))
    else:
        for file in (link.loaded, link.intended):
            if file is not None and file.owner is not None:
                actions.append(delvewheel.mangle(file))

    expects_system_copy = link.intended is None or link.intended.owner is None
    if expects_system_copy and link.user.owner is not None:
        is_dll = not link.user.is_extension
        actions.append(delvewheel.vendor(link.user.owner, link.name, for_a_dll=is_dll))
    return actions
