"""A distribution loads libraries with ``RTLD_GLOBAL``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import Hazard, Identity, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing, versioned


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the targets that load globally. The risk is high if they expose a known library."""
    by_opener: dict[Dist, list[GlobalLoad]] = defaultdict(list)
    for load in process.bindings.global_loads:
        opener = process.opener(load)
        if opener is not None and opener in process.targets.values():
            by_opener[opener].append(load)
    for opener, loads in by_opener.items():
        yield _hazard(process, opener, loads)


def _hazard(process: ProcessView, dist: Dist, loads: Sequence[GlobalLoad]) -> Hazard:
    files = _global_files(process, loads)
    copies = _exposed_copies(files)
    if files:
        risk = Risk.LIKELY if copies else Risk.POSSIBLE
        effect = (
            f"puts {counted(len(files), 'file')} into the global scope. The loader searches that "
            "scope before the libraries of every package that is imported later."
        )
    elif all(load.root for load in loads):  # the name of each file is known, but none was found
        risk = Risk.LOW
        effect = "asks for a file that is neither in the wheel nor on this system."
    else:
        risk = Risk.POSSIBLE
        effect = "loads a file into the global scope, but the source does not show which file."

    example = _most_relevant(process, loads, copies)
    where = example.cause.location or f"The native code of {dist.name}"
    explanation = f"{where} {effect}"
    if copies:
        explanation += f" The global files export {listing(_library_names(copies), most=6)}."
    opened = list(dict.fromkeys(_opened_name(load) for load in loads))

    return Hazard(
        rule="global-load",
        risk=risk,
        summary=f"{dist.name} opens {listing(opened)} with RTLD_GLOBAL",
        explanation=explanation,
        distributions=(dist.name,),
        copies=tuple(copies),
        location=example.cause.location,
        fixes=tuple(fixes.load_locally(process, example)),
        identity=Identity(source=("global-load", dist.name), global_loader=dist.name),
        scope=Scope.WHEEL,
    )


def _global_files(process: ProcessView, loads: Sequence[GlobalLoad]) -> list[BinaryFile]:
    files = []
    for load in loads:
        for path in load.paths:
            file = process.catalog.get(path)
            if file is not None:
                files.append(file)
    return files


def _exposed_copies(files: Sequence[BinaryFile]) -> list[Copy]:
    """Return the known libraries that wheels' files export, unless a library is best shared."""
    copies = []
    for file in files:
        if file.owner is None:
            continue
        for found in file.libraries:
            if found.exported and not found.signature.family.best_shared:
                copy = Copy(
                    distribution=file.owner.name,
                    library=found.signature.name,
                    version=found.version,
                    file=file.label,
                )
                copies.append(copy)
    return copies


def _most_relevant(
    process: ProcessView, loads: Sequence[GlobalLoad], copies: Sequence[Copy]
) -> GlobalLoad:
    """Return the first load that exposes one of the copies, or else the first load."""
    exposing = {copy.file for copy in copies}
    for load in loads:
        if any(process.catalog.site.label(path) in exposing for path in load.paths):
            return load
    return loads[0]


def _library_names(copies: Sequence[Copy]) -> list[str]:
    """Name the libraries. A name appears without a version only if no copy shows a version."""
    with_version = {copy.library for copy in copies if copy.version}
    names = []
    for copy in copies:
        if copy.version or copy.library not in with_version:
            names.append(versioned(str(copy.library), copy.version))
    return list(dict.fromkeys(names))


def _opened_name(load: GlobalLoad) -> str:
    if not load.root:
        return "a library"
    return load.root.rpartition("/")[2]
