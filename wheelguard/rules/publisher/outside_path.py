"""A macOS file needs a library from outside its wheel, its dependencies and the system."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.loader.macos.search import LOADER_PATH, RPATH, is_system
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk
from wheelguard.rules.macos import delocate
from wheelguard.rules.publisher import unread_dependencies
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the dylibs that only some Macs have, and run paths that can replace a shipped dylib."""
    dependencies, unread = view.catalog.site.dependencies(view.dist)
    shipped = {file.native.soname for file in view.files if file.native.soname}
    for dist in (view.dist, *dependencies):
        shipped.update(file.rpartition("/")[2] for file in dist.files)

    users_of: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in view.files:
        for dylib in file.macho.dylibs:
            # dyld goes on without a weak dylib that it cannot find.
            if not dylib.is_weak and _is_outside(view, file, dylib.path, shipped):
                users_of[dylib.path].append(file)
    for path, users in sorted(users_of.items()):
        yield _missing_hazard(view, path, users, unread)

    replaceable = [file for file in view.files if _looks_outside_first(view, file)]
    if replaceable:
        yield _replaceable_hazard(view, replaceable)


def _is_outside(view: DistributionView, user: BinaryFile, path: str, shipped: set[str]) -> bool:
    """Say whether a needed path leads out of the wheel, its dependencies and the system."""
    if is_system(path):
        return False
    if path.startswith("/") and any(file.macho.install_name == path for file in view.files):
        # A dylib that is loaded first is used for its install name, even for an absolute one.
        return False
    if view.search.find(path, [user]):
        # A package that conda or a source build made has to work only on this system.
        return False
    if path.startswith(("/", LOADER_PATH)):
        # Such a path names exactly one place.
        return True
    if path.startswith(f"{RPATH}libswift") and any(map(is_system, user.macho.rpaths)):
        # macOS includes Swift's runtime.
        return False
    # Another file's run paths, or an earlier load, may provide a dylib that is shipped.
    return path.rpartition("/")[2] not in shipped


def _outside_folders(file: BinaryFile) -> list[str]:
    """Return a file's absolute run paths, without those of the system."""
    absolute = [folder for folder in file.macho.rpaths if folder.startswith("/")]
    return [folder for folder in absolute if not is_system(f"{folder}/")]


def _looks_outside_first(view: DistributionView, file: BinaryFile) -> bool:
    """Say whether dyld searches a folder of the Mac before it finds a dylib of a wheel."""
    run_paths = file.macho.rpaths
    if not run_paths or run_paths[0] not in _outside_folders(file):
        return False
    for dylib in file.macho.dylibs:
        if dylib.path.startswith(RPATH):
            found = view.search.find(dylib.path, [file])
            if found and found.owner:
                return True
    return False


def _missing_hazard(
    view: DistributionView, path: str, users: list[BinaryFile], unread: list[str]
) -> Hazard:
    name = path.rpartition("/")[2]
    folders = _outside_folders(users[0]) if path.startswith(RPATH) else []
    # No dependency can provide a file in an absolute folder.
    is_in_absolute_folder = path.startswith("/") or bool(folders)
    is_undecided = bool(unread) and not is_in_absolute_folder
    if is_undecided:
        risk = Risk.LOW
        consequence = unread_dependencies.may_provide(unread)
    elif view.loads_any(users):
        # Run paths such as Homebrew's show that the publisher asks users to install the library.
        risk = Risk.POSSIBLE if folders else Risk.LIKELY
        consequence = "The import fails on every Mac that lacks the file."
    else:
        risk = Risk.POSSIBLE
        consequence = "No import that needs the library was found."

    labels = listing([file.label for file in users])
    sentences = [f"{path} is needed by {labels}, and macOS does not include it."]
    if folders:
        sentences.append(f"It is looked for in {listing(folders)}.")
    sentences.append(consequence)
    return Hazard(
        rule="missing-library",
        risk=risk,
        summary=f"{view.dist.name} needs {name} from outside its wheel",
        explanation=" ".join(sentences),
        distributions=(view.dist.name,),
        library=stem(name),
        fixes=(delocate.vendor(view.dist, f"vendor {name}"),),
        signs=FailureSigns(clues=frozenset([f"Library not loaded: {path}"])),
        unread=tuple(unread) if is_undecided and (view.dist.wheel or view.loads_any(users)) else (),
    )


def _replaceable_hazard(view: DistributionView, files: list[BinaryFile]) -> Hazard:
    explanation = (
        f"The first run path of {listing([file.label for file in files])} is an absolute folder "
        f"({files[0].macho.rpaths[0]}). On a Mac with a library of the same name there, dyld loads "
        "that file in place of the wheel's."
    )
    return Hazard(
        rule="unsafe-binary",
        risk=Risk.POSSIBLE,
        summary=f"{view.dist.name} looks for its libraries outside its wheel first",
        explanation=explanation,
        distributions=(view.dist.name,),
        fixes=(delocate.vendor(view.dist, "remove the absolute run paths"),),
        identity=Identity(subjects=(view.dist.name, "run path")),
    )
