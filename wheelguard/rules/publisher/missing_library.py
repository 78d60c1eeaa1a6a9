"""A needed library is neither shipped, nor in a dependency, nor allowed by the manylinux."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.linux import changed_soname
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find missing libraries. The result is certain only if every dependency could be read."""
    dist = view.dist
    allowed = manylinux.allowed_libraries(dist.platforms)
    shipped = {name for file in view.files for name in (file.name, file.native.soname)}
    shipped.update(file.rpartition("/")[2] for file in dist.native_files)
    needers: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for name in file.native.needed:
            if name not in shipped and name not in allowed and not manylinux.is_loader(name):
                needers[name].append(file)
    yield from _out_of_reach(view, shipped)
    if not needers:
        return
    dependencies, unread = view.catalog.site.dependencies(dist)
    # No policy applies to a package that conda or a source build made for this system.
    is_local = dist.wheel is None and not any("linux" in tag[4:] for tag in dist.platforms)
    changed: dict[Dist | None, list[changed_soname.SonameChange]] = defaultdict(list)
    for name, files in sorted(needers.items()):
        if any(_provides(view, each, name) for each in dependencies):
            continue
        found = view.search.find(name, files[:1])
        changes = [] if found else [changed_soname.change_of(name, [f], view.search) for f in files]
        for change in filter(None, changes):
            changed[change.shipped.owner].append(change)
        if not (any(changes) or (is_local and found)):
            yield _hazard(view, name, files, unread, is_here=found is not None)
    for group in changed.values():
        # For a file that is loaded, the rule for processes has reported the change.
        if not any(change.user.path in view.loaded for change in group):
            yield changed_soname.hazard(group, view.catalog.site, is_loaded=False)


def _out_of_reach(view: DistributionView, shipped: set[str | None]) -> Iterator[Hazard]:
    """Find the libraries that are shipped, but that an import neither preloads nor finds."""
    loaded = [file for file in view.files if file.path in view.loaded]
    present = filter(None, map(view.catalog.get, view.loaded))
    absent = shipped - {name for file in present for name in (file.name, file.native.soname)}
    lost = {name: file for file in loaded for name in file.native.needed if name in absent}
    # A file inherits the search path of the file that needs it, so try each distinct path.
    users = {(f.path.rpartition("/")[0], f.elf.rpath, f.elf.runpath): f for f in loaded}.values()
    for name, file in lost.items():
        if not any(view.search.find(name, [file, other]) for other in users):
            advice = f"add the library's folder to the -Wl,-rpath of {file.name}, using $ORIGIN"
            yield Hazard(
                rule="missing-library",
                risk=Risk.POSSIBLE,
                summary=f"{view.dist.name} ships {name} where the loader does not look",
                explanation=(
                    f"{file.label} needs {name}, but no search path or preload provides the "
                    "library."
                ),
                distributions=(view.dist.name,),
                library=stem(name),
                fixes=(fixes.rebuild(view.dist, advice),),
                signs=FailureSigns(clues=frozenset([name])),
            )


def _provides(view: DistributionView, dist: Dist, name: str) -> bool:
    alike = (file for file in dist.native_files if stem(file) == stem(name))
    files = (view.catalog.get(view.catalog.site.path(dist, file)) for file in alike)
    return any(file and name in (file.name, file.native.soname) for file in files)


def _hazard(
    view: DistributionView, name: str, files: list[BinaryFile], unread: list[str], *, is_here: bool
) -> Hazard:
    is_loaded = any(file.path in view.loaded for file in files)
    if unread:
        risk, rest = Risk.LOW, f"An unread dependency may provide it: {listing(unread, 4)}."
    elif is_loaded:
        # An installed package has to work only on this system, and a wheel on every system.
        risk = Risk.POSSIBLE if is_here and view.dist.wheel is None else Risk.LIKELY
        rest = "The import fails on every system that lacks the library."
    else:
        risk, rest = Risk.POSSIBLE, "No import that needs the library was found."
    repair = fixes.command("auditwheel", "repair", view.dist.wheel or "dist/YOUR.whl")
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{view.dist.name} needs {name}, but does not ship it",
        explanation=(
            f"{name} is needed by {listing([file.label for file in files])}, and "
            f"{manylinux.title(view.dist.platforms)} does not guarantee that a system has "
            f"it. {rest}" + (" This system has the library." if is_here else "")
        ),
        distributions=(view.dist.name,),
        library=stem(name),
        fixes=(
            fixes.rebuild(view.dist, f"vendor {name}", [repair]),
            fixes.rebuild(view.dist, f"or declare a dependency on a wheel that ships {name}"),
        ),
        # On a system that lacks the library, this hazard also explains a failed import.
        signs=FailureSigns(clues=frozenset([] if is_here else [name])),
    )
