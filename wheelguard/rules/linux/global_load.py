"""A distribution loads libraries with ``RTLD_GLOBAL``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.loader.bindings import GlobalLoad
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import GLOBAL_LOAD, Hazard, Identity, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing, versioned


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the targets that load globally. The risk is high if they expose a known library."""
    loads: dict[Dist, list[GlobalLoad]] = defaultdict(list)
    for load in process.bindings.global_loads:
        if (opener := process.opener(load)) and opener in process.targets.values():
            loads[opener].append(load)
    for dist, its_loads in loads.items():
        yield _hazard(process, dist, its_loads)


def _hazard(process: ProcessView, dist: Dist, loads: list[GlobalLoad]) -> Hazard:
    files = [file for load in loads for path in load.paths if (file := process.catalog.get(path))]
    copies = [
        Copy(file.owner.name, found.signature.name, found.version, file.label)
        for file in files
        for found in file.libraries
        if file.owner and found.exported and not found.signature.family.best_shared
    ]
    exposing = {copy.file for copy in copies}
    label = process.catalog.site.label
    load = max(loads, key=lambda each: any(label(path) in exposing for path in each.paths))
    names = (each.root.rpartition("/")[2] if each.root else "a library" for each in loads)
    opened = listing(list(dict.fromkeys(names)))
    with_version = {copy.library for copy in copies if copy.version}
    shown = (copy for copy in copies if copy.version or copy.library not in with_version)
    known = dict.fromkeys(versioned(str(copy.library), copy.version) for copy in shown)
    is_absent = not files and all(each.root for each in loads)
    if files:
        effect = (
            f"puts {counted(len(files), 'file')} into the global scope. The loader searches that "
            "scope before the libraries of every package that is imported later."
        )
    elif is_absent:
        effect = "asks for a file that is neither in the wheel nor on this system."
    else:
        effect = "loads a file into the global scope, but the source does not show which file."
    return Hazard(
        rule="global-load",
        risk=Risk.LIKELY if copies else Risk.LOW if is_absent else Risk.POSSIBLE,
        summary=f"{dist.name} opens {opened} with RTLD_GLOBAL",
        explanation=(
            f"{load.cause.location or f'The native code of {dist.name}'} {effect}"
            + (f" The global files export {listing(list(known), 6)}." if known else "")
        ),
        distributions=(dist.name,),
        copies=tuple(copies),
        location=load.cause.location,
        fixes=tuple(fixes.load_locally(process, load)),
        identity=Identity(source=(GLOBAL_LOAD, dist.name)),
        scope=Scope.WHEEL,
    )
