"""Two images register an Objective-C class of the same name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.library_copies import copy_of, library_of
from wheelguard.rules.parties import distinct
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: The message of a failure is searched for at most this many names of classes.
_MOST_CLUES = 50


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield a claim on each image's classes: the runtime has one table for the whole process."""
    for file in process.files:
        classes = file.macho.objc_classes
        yield NameClaim(is_imposed=True, path=file.path, copy=file.path, names=classes)
        yield NameClaim(is_imposed=False, path=file.path, copy=file.path, names=classes)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the shared classes, with one hazard for each pair of files."""
    first_definer: dict[str, BinaryFile] = {}
    classes_by_pair: dict[tuple[BinaryFile, BinaryFile], list[str]] = defaultdict(list)
    for file in process.files:
        if file.owner is None:
            continue
        for name in sorted(file.macho.objc_classes):
            first = first_definer.setdefault(name, file)
            if first is not file:
                classes_by_pair[first, file].append(name)
    for pair, classes in classes_by_pair.items():
        # The finding is the same in every import order.
        files = sorted(pair, key=lambda file: (file.owner_name, file.label))
        yield _hazard(process, files, classes)


def _hazard(process: ProcessView, files: list[BinaryFile], classes: list[str]) -> Hazard:
    dists = distinct(file.owner for file in files)
    names = [dist.name for dist in dists]
    libraries = [library_of(file) for file in files if not file.is_extension]
    explanation = (
        f"{listing([file.label for file in files])} each define {listing(classes)}. The "
        f'Objective-C runtime prints "Class {classes[0]} is implemented in both", and a lookup by '
        "name finds only one of the two. Casts can then fail, and code that uses the classes can "
        "crash. No import order helps."
    )

    actions = fixes.pin(dists, "only one file has the classes")
    change = "give the classes a prefix of your own, or build without the code that has them"
    actions.extend(fixes.rebuild(dist, change) for dist in dists)

    # A wheel may ship its code a second time, as a library for programs that are not Python.
    is_mild = len(dists) == 1 and not _are_surely_loaded(process, files)
    signs = FailureSigns(
        affects=process.targets_using(file.path for file in files),
        clues=frozenset(classes[:_MOST_CLUES]),
    )
    return Hazard(
        rule="duplicate-class",
        risk=Risk.POSSIBLE,
        summary=_summary(names, classes),
        explanation=explanation,
        distributions=tuple(names),
        library=min(libraries, default=None),
        symbols=tuple(classes),
        copies=tuple(copy_of(file) for file in files),
        fixes=tuple(actions),
        is_mild=is_mild,
        signs=signs,
    )


def _summary(names: list[str], classes: list[str]) -> str:
    noun = "classes" if len(classes) > 1 else "class"
    count = f"{len(classes)} Objective-C {noun}"
    if len(names) > 1:
        return f"{listing(names)} both register {count}"
    return f"{names[0]} registers {count} twice"


def _are_surely_loaded(process: ProcessView, files: list[BinaryFile]) -> bool:
    """Say whether a real process has loaded some files, or an import is known to open them all."""
    if process.is_observed:
        return True
    return all(process.bindings.objects[file.path].cause.route for file in files)
