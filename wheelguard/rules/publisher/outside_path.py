"""A macOS file needs a library from outside its wheel, its dependencies and the system."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.loader.macos.search import LOADER_PATH, RPATH, is_system
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the dylibs that only some Macs have, and run paths that can replace a shipped one."""
    dependencies, unread = view.catalog.site.dependencies(view.dist)
    files = (file for dist in (view.dist, *dependencies) for file in dist.files)
    shipped = {file.rpartition("/")[2] for file in files}
    shipped.update(file.native.soname or "" for file in view.files)
    needers: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for path in (each.path for each in file.macho.dylibs if not each.is_weak):
            if _is_outside(view, file, path, shipped):
                needers[path].append(file)
    for path, users in sorted(needers.items()):
        yield _missing(view, path, users, unread * (not path.startswith("/")))
    if open_to := [file for file in view.files if _looks_outside_first(view, file)]:
        yield _replaceable(view, open_to)


def _is_outside(view: DistributionView, file: BinaryFile, path: str, shipped: set[str]) -> bool:
    if is_system(path) or (path.startswith("/") and path in _install_names(view)):
        return False
    if view.search.find(path, [file]):
        # A package that conda or a source build made has to work only on this system.
        return False
    if path.startswith(RPATH):  # another file's run paths, or an earlier load, may provide it
        is_swift = path.startswith(f"{RPATH}libswift") and any(map(is_system, file.macho.rpaths))
        return not is_swift and path.rpartition("/")[2] not in shipped
    return path.startswith(("/", LOADER_PATH)) or path.rpartition("/")[2] not in shipped


def _install_names(view: DistributionView) -> set[str | None]:
    """A dylib that is loaded first answers for its install name, even for an absolute one."""
    return {file.macho.install_name for file in view.files}


def _outside_folders(file: BinaryFile) -> list[str]:
    return [
        each for each in file.macho.rpaths if each.startswith("/") and not is_system(f"{each}/")
    ]


def _looks_outside_first(view: DistributionView, file: BinaryFile) -> bool:
    is_first = bool(file.macho.rpaths) and file.macho.rpaths[0] in _outside_folders(file)
    paths = (each.path for each in file.macho.dylibs if each.path.startswith(RPATH))
    found = (view.search.find(path, [file]) for path in paths if is_first)
    return any(each and each.owner for each in found)


def _missing(
    view: DistributionView, path: str, files: list[BinaryFile], unread: list[str]
) -> Hazard:
    name = path.rpartition("/")[2]
    folders = _outside_folders(files[0]) if path.startswith(RPATH) else []
    if unread and not folders:
        risk, rest = Risk.LOW, f"An unread dependency may provide it: {listing(unread, 4)}."
    elif any(file.path in view.loaded for file in files):
        # Run paths such as Homebrew's show that the publisher asks users to install the library.
        risk = Risk.POSSIBLE if folders else Risk.LIKELY
        rest = "The import fails on every Mac that lacks the file."
    else:
        risk, rest = Risk.POSSIBLE, "No import that needs the library was found."
    where = f" It is looked for in {listing(folders)}." if folders else ""
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{view.dist.name} needs {name} from outside its wheel",
        explanation=(
            f"{path} is needed by {listing([file.label for file in files])}, and macOS does not "
            f"include it.{where} {rest}"
        ),
        distributions=(view.dist.name,),
        library=stem(name),
        fixes=(delocate.vendor(view.dist, f"vendor {name}"),),
        signs=FailureSigns(clues=frozenset([f"Library not loaded: {path}"])),
    )


def _replaceable(view: DistributionView, files: list[BinaryFile]) -> Hazard:
    return Hazard(
        rule="unsafe-binary",
        risk=Risk.POSSIBLE,
        summary=f"{view.dist.name} looks for its libraries outside its wheel first",
        explanation=(
            f"The first run path of {listing([file.label for file in files])} is an "
            "absolute folder "
            f"({files[0].macho.rpaths[0]}). On a Mac with a library of the same name there, "
            "dyld loads "
            "that file in place of the wheel's."
        ),
        distributions=(view.dist.name,),
        fixes=(delocate.vendor(view.dist, "remove the absolute run paths"),),
        identity=Identity(subjects=(view.dist.name, "run path")),
    )
