"""A needed DLL is neither shipped, nor in a dependency, nor a part of Windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import is_hashed, signature_for_file, stem
from wheelguard.loader.windows import system_dlls
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.publisher import unread_dependencies
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.windows import delvewheel
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find missing DLLs. A delayed import needs its DLL only if it is called, and is left out."""
    dependencies, unread = view.catalog.site.dependencies(view.dist)
    shipped = _shipped_names(view, dependencies)
    users_of: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for name in file.pe.imports_by_dll:
            if name not in shipped and not system_dlls.is_guaranteed(name):
                users_of[name].append(file)

    # One installer provides the whole C++ runtime, so its DLLs share a finding.
    runtime_dlls = sorted(name for name in users_of if system_dlls.is_redistributable(name))
    if runtime_dlls:
        yield _runtime_hazard(view, runtime_dlls, users_of[runtime_dlls[0]])

    for name, users in sorted(users_of.items()):
        if name in runtime_dlls:
            continue
        if not view.dist.wheel and view.search.find(name, [users[0]]):
            # A package that conda or a source build made has to work only on this system.
            continue
        yield _hazard(view, name, users, unread)


def _shipped_names(view: DistributionView, dependencies: Iterable[Dist]) -> set[str]:
    """Return the lower-case names of the native files of a distribution and its dependencies."""
    names = {file.name.lower() for file in view.files}  # a plugin may need its program
    for dist in (view.dist, *dependencies):
        names.update(file.rpartition("/")[2].lower() for file in dist.native_files)
    return names


def _runtime_hazard(view: DistributionView, names: list[str], users: list[BinaryFile]) -> Hazard:
    explanation = (
        f"The wheel uses {listing(names)} and has no copy. Most machines have the Redistributable, "
        "but Windows and Python do not include it. Another package's copy can also take its place."
    )
    return Hazard(
        rule="missing-library",
        risk=Risk.LOW,
        summary=f"{view.dist.name} needs the Visual C++ Redistributable",
        explanation=explanation,
        distributions=(view.dist.name,),
        fixes=(_vendoring_fix(view, names[0], users),),
        identity=Identity(subjects=(view.dist.name, "redistributable")),
    )


def _hazard(
    view: DistributionView, name: str, users: list[BinaryFile], unread: list[str]
) -> Hazard:
    if unread:
        risk = Risk.LOW
        consequence = unread_dependencies.may_provide(unread)
    elif view.loads_any(users):
        # Windows has thousands of DLLs, so an unknown name may still be one of them.
        risk = Risk.LIKELY if _is_third_party(name) else Risk.POSSIBLE
        consequence = (
            "The import fails on every machine that lacks the DLL. Python does not search PATH."
        )
    else:
        risk = Risk.POSSIBLE
        consequence = "No import that needs the DLL was found."
    explanation = (
        f"{name} is needed by {listing([file.label for file in users])}, and is not known as a "
        f"part of Windows. {consequence}"
    )

    change = f"or declare a dependency on a wheel that ships {name}, and pass --exclude for it"
    clues = frozenset([name, "specified module could not be found", "Module not found"])
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{view.dist.name} needs {name}, but does not ship it",
        explanation=explanation,
        distributions=(view.dist.name,),
        library=stem(name),
        fixes=(_vendoring_fix(view, name, users), fixes.rebuild(view.dist, change)),
        signs=FailureSigns(clues=clues),
        unread=tuple(unread) if view.dist.wheel or view.loads_any(users) else (),
    )


def _is_third_party(name: str) -> bool:
    """Say whether a DLL's name shows that the DLL is no part of Windows."""
    if signature_for_file(name):  # a library with a signature
        return True
    return is_hashed(name) or name.startswith("lib")


def _vendoring_fix(view: DistributionView, name: str, users: list[BinaryFile]) -> FixAction:
    is_for_a_dll = not all(file.is_extension for file in users)
    return delvewheel.vendor(view.dist, name, for_a_dll=is_for_a_dll)
