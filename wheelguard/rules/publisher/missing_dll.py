"""A needed DLL is neither shipped, nor in a dependency, nor a part of Windows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.actions.action import FixAction
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import for_file, is_hashed, stem
from wheelguard.loader.windows import system_dlls
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.rules.windows import delvewheel
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find missing DLLs. A delayed import needs its DLL only if it is called, and is left out."""
    dependencies, unread = view.catalog.site.dependencies(view.dist)
    files = (file for dist in (view.dist, *dependencies) for file in dist.native_files)
    shipped = {file.rpartition("/")[2].lower() for file in files}
    shipped.update(file.name.lower() for file in view.files)  # a plugin may need its program
    needers: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for name in file.pe.imports_by_dll:
            if name not in shipped and not system_dlls.is_guaranteed(name):
                needers[name].append(file)
    # One installer provides the whole C++ runtime, so its DLLs share a finding.
    if runtime := sorted(filter(system_dlls.is_redistributable, needers)):
        yield _runtime_hazard(view, runtime, needers[runtime[0]])
    for name in sorted(needers.keys() - {*runtime}):
        # A package that conda or a source build made has to work only on this system.
        if view.dist.wheel or not view.search.find(name, needers[name][:1]):
            yield _hazard(view, name, needers[name], unread)


def _runtime_hazard(view: DistributionView, names: list[str], files: list[BinaryFile]) -> Hazard:
    return Hazard(
        rule="missing-library",
        risk=Risk.LOW,
        summary=f"{view.dist.name} needs the Visual C++ Redistributable",
        explanation=(
            f"The wheel uses {listing(names)} and has no copy. Most machines have the "
            "Redistributable, "
            "but Windows and Python do not include it. Another package's copy can also "
            "take its place."
        ),
        distributions=(view.dist.name,),
        fixes=(_vendoring(view, names[0], files),),
        identity=Identity(subjects=(view.dist.name, "redistributable")),
    )


def _hazard(
    view: DistributionView, name: str, files: list[BinaryFile], unread: list[str]
) -> Hazard:
    if unread:
        risk, rest = Risk.LOW, f"An unread dependency may provide it: {listing(unread, 4)}."
    elif not any(file.path in view.loaded for file in files):
        risk, rest = Risk.POSSIBLE, "No import that needs the DLL was found."
    else:
        # Windows has thousands of DLLs, so an unknown name may still be one of them.
        is_foreign = for_file(name) or is_hashed(name) or name.startswith("lib")
        risk = Risk.LIKELY if is_foreign else Risk.POSSIBLE
        rest = "The import fails on every machine that lacks the DLL. Python does not search PATH."
    other = f"or declare a dependency on a wheel that ships {name}, and pass --exclude for it"
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{view.dist.name} needs {name}, but does not ship it",
        explanation=(
            f"{name} is needed by {listing([file.label for file in files])}, and is not known as a "
            f"part of Windows. {rest}"
        ),
        distributions=(view.dist.name,),
        library=stem(name),
        fixes=(_vendoring(view, name, files), fixes.rebuild(view.dist, other)),
        signs=FailureSigns(
            clues=frozenset([name, "specified module could not be found", "Module not found"])
        ),
    )


def _vendoring(view: DistributionView, name: str, files: list[BinaryFile]) -> FixAction:
    is_for_a_dll = not all(file.is_extension for file in files)
    return delvewheel.vendor(view.dist, name, for_a_dll=is_for_a_dll)
