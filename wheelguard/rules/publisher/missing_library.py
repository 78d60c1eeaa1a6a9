"""A needed library is neither shipped, nor in a dependency, nor allowed by the manylinux."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.rules import fixes, manylinux
from wheelguard.rules.accounting.linking import is_shipped, may_be_in_a_dependency
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.linux import changed_soname
from wheelguard.rules.publisher import unread_dependencies
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find missing libraries. The result is certain only if every dependency could be read."""
    shipped = _names_of(view.files)
    shipped.update(file.rpartition("/")[2] for file in view.dist.native_files)
    yield from _out_of_reach(view, shipped)

    # A library that is gone from the disk is a broken installation, and no fault of the wheel.
    shipped.update(file.rpartition("/")[2] for file in view.dist.missing_native_files)
    allowed = manylinux.allowed_libraries(view.dist.platforms)
    users_of: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for name in file.native.needed:
            if name not in shipped and name not in allowed and not manylinux.is_loader(name):
                users_of[name].append(file)
    if users_of:
        yield from _not_shipped(view, users_of)


def _names_of(files: Iterable[BinaryFile]) -> set[str]:
    """Return the file names and the sonames of some files."""
    names: set[str] = set()
    for file in files:
        names.update(file.names)
    return names


def _not_shipped(view: DistributionView, users_of: dict[str, list[BinaryFile]]) -> Iterator[Hazard]:
    """Report each needed library that no dependency provides, as missing or as renamed."""
    dependencies, unread = view.catalog.site.dependencies(view.dist)
    changes_by_owner: dict[Dist | None, list[changed_soname.SonameChange]] = defaultdict(list)
    for name, users in sorted(users_of.items()):
        if any(_provides(view, dependency, name) for dependency in dependencies):
            continue
        if view.search.find(name, [users[0]]):
            if not _is_local_build(view.dist):
                yield _hazard(view, name, users, unread, is_on_this_system=True)
            continue
        changes = _soname_changes(view, name, users)
        for change in changes:
            changes_by_owner[change.shipped.owner].append(change)
        if not changes and not _is_the_systems_fault(view, name, users):
            yield _hazard(view, name, users, unread, is_on_this_system=False)

    for changes in changes_by_owner.values():
        # For a file that is loaded, the rule for processes has reported the change.
        if not view.loads_any(change.user for change in changes):
            yield changed_soname.hazard(changes, view.catalog.site, is_loaded=False)


def _is_the_systems_fault(view: DistributionView, name: str, users: list[BinaryFile]) -> bool:
    """Say whether the finding about the system says all that matters of a library that it lacks."""
    if not view.is_system_known or is_shipped(name, view.catalog):
        return False
    if _may_be_in_a_dependency(view, name):
        return False
    # The publisher of a local build also wants to hear about a file that no import loads.
    return view.loads_any(users) or _is_from_index(view.dist)


def _may_be_in_a_dependency(view: DistributionView, name: str) -> bool:
    search = view.search
    return isinstance(search, GlibcSearch) and may_be_in_a_dependency(name, view.dist, search)


def _is_from_index(dist: Dist) -> bool:
    return dist.wheel is None and not dist.origin


def _is_local_build(dist: Dist) -> bool:
    """Say whether conda or a source build made a package for this system, under no policy."""
    if dist.wheel is not None:
        return False
    return not any(tag.startswith(("manylinux", "musllinux")) for tag in dist.platforms)


def _soname_changes(
    view: DistributionView, name: str, users: list[BinaryFile]
) -> list[changed_soname.SonameChange]:
    """List the cases in which a needed library is installed, but under another soname."""
    changes = (changed_soname.find_change(name, [user], view.search) for user in users)
    return [change for change in changes if change]


def _provides(view: DistributionView, dependency: Dist, name: str) -> bool:
    """Say whether a dependency has a library with a file name or soname."""
    library = stem(name)
    for path in dependency.native_files:
        if stem(path) != library:  # read only the files that may match
            continue
        file = view.catalog.get(view.catalog.site.path(dependency, path))
        if file and name in file.names:
            return True
    return False


def _hazard(
    view: DistributionView,
    name: str,
    users: list[BinaryFile],
    unread: list[str],
    *,
    is_on_this_system: bool,
) -> Hazard:
    dist = view.dist
    is_decided = False
    if view.is_system_known:
        is_decided = is_on_this_system or not _may_be_in_a_dependency(view, name)
    if unread:
        risk = Risk.LOW
        consequence = unread_dependencies.may_provide(unread)
    elif view.loads_any(users):
        # An installed package has to work only on this system, and a wheel on every system.
        is_for_this_system = dist.wheel is None or view.is_system_known
        risk = Risk.POSSIBLE if is_on_this_system and is_for_this_system else Risk.LIKELY
        consequence = "The import fails on every system that lacks the library."
    else:
        # For a package from an index, only a public module that cannot load is worth a warning.
        risk = Risk.LOW if _is_from_index(dist) and not is_on_this_system else Risk.POSSIBLE
        consequence = "No import that needs the library was found."
    explanation = (
        f"{name} is needed by {listing([file.label for file in users])}, and "
        f"{manylinux.policy_name(dist.platforms)} does not guarantee that a system has it. "
        f"{consequence}"
    )

    if is_on_this_system:
        explanation += " This system has the library."
        signs = FailureSigns()
    else:
        # On a system that lacks the library, this hazard also explains a failed import.
        signs = FailureSigns(clues=frozenset([name]))

    repair = fixes.command("auditwheel", "repair", dist.wheel or "dist/YOUR.whl")
    actions = (
        fixes.rebuild(dist, f"vendor {name}", [repair]),
        fixes.rebuild(dist, f"or declare a dependency on a wheel that ships {name}"),
    )
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{dist.name} needs {name}, but does not ship it",
        explanation=explanation,
        distributions=(dist.name,),
        library=stem(name),
        fixes=actions,
        signs=signs,
        # Where the system is known, its loader decides whether the library is there.
        unread=tuple(unread) if dist.wheel and not is_decided else (),
    )


def _out_of_reach(view: DistributionView, shipped: set[str]) -> Iterator[Hazard]:
    """Find the libraries that are shipped, but that an import neither preloads nor finds."""
    in_process = (view.catalog.get(path) for path in view.loaded)
    not_loaded = shipped - _names_of(file for file in in_process if file)

    loaded_files = [file for file in view.files if file.path in view.loaded]
    user_of = {}
    for file in loaded_files:
        for name in file.native.needed:
            if name in not_loaded:
                user_of[name] = file

    # A file inherits the search path of the file that needs it, so try each distinct path.
    parents = _one_for_each_search_path(loaded_files)
    for name, user in user_of.items():
        if not any(view.search.find(name, [user, parent]) for parent in parents):
            yield _out_of_reach_hazard(view.dist, name, user)


def _one_for_each_search_path(files: list[BinaryFile]) -> list[BinaryFile]:
    by_search_path = {}
    for file in files:
        origin = file.path.rpartition("/")[0]
        by_search_path[origin, file.elf.rpath, file.elf.runpath] = file
    return list(by_search_path.values())


def _out_of_reach_hazard(dist: Dist, name: str, user: BinaryFile) -> Hazard:
    explanation = f"{user.label} needs {name}, but no search path or preload provides the library."
    change = f"add the library's folder to the -Wl,-rpath of {user.name}, using $ORIGIN"
    return Hazard(
        rule="missing-library",
        risk=Risk.POSSIBLE,
        summary=f"{dist.name} ships {name} where the loader does not look",
        explanation=explanation,
        distributions=(dist.name,),
        library=stem(name),
        fixes=(fixes.rebuild(dist, change),),
        signs=FailureSigns(clues=frozenset([name])),
    )
