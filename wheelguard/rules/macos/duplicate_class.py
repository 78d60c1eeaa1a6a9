"""Two images register an Objective-C class of the same name."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.library_copies import copy_of, library_of
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

_WARNING = "is implemented in both"


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """The runtime has one table of classes for the whole process."""
    for file in process.files:
        for is_imposed in (True, False):
            yield NameClaim(is_imposed, file.path, file.path, file.macho.objc_classes)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find the shared classes, with one hazard for each pair of files."""
    first: dict[str, BinaryFile] = {}
    shared: dict[tuple[BinaryFile, BinaryFile], list[str]] = defaultdict(list)
    for file in (file for file in process.files if file.owner):
        for name in sorted(file.macho.objc_classes):
            if first.setdefault(name, file) is not file:
                shared[first[name], file].append(name)
    for pair, classes in shared.items():
        yield _hazard(
            process, sorted(pair, key=lambda file: (file.owner_name, file.label)), classes
        )


def _hazard(process: ProcessView, files: list[BinaryFile], classes: list[str]) -> Hazard:
    dists = [dist for dist in dict.fromkeys(file.owner for file in files) if dist]
    names = [dist.name for dist in dists]
    count = f"{len(classes)} Objective-C class{'es' * (len(classes) > 1)}"
    libraries = [library_of(file) for file in files if not file.is_extension]
    advice = "give the classes a prefix of your own, or build without the code that has them"
    # A wheel may ship its code a second time, as a library for programs that are not Python.
    objects = process.bindings.objects
    is_opened = all(objects[file.path].cause.route for file in files) or process.is_observed
    return Hazard(
        rule="duplicate-class",
        risk=Risk.POSSIBLE,
        summary=(
            f"{listing(names)} both register {count}"
            if len(names) > 1
            else f"{names[0]} registers {count} twice"
        ),
        explanation=(
            f"{listing([file.label for file in files])} each define {listing(classes)}. The "
            f'Objective-C runtime prints "Class {classes[0]} {_WARNING}", and a lookup by name '
            "finds only one of the two. Casts can then fail, and code that uses the classes can "
            "crash. No import order helps."
        ),
        distributions=tuple(names),
        library=min(libraries, default=None),
        symbols=tuple(classes),
        copies=tuple(map(copy_of, files)),
        fixes=(
            *fixes.pin(dists, "only one file has the classes"),
            *(fixes.rebuild(dist, advice) for dist in dists),
        ),
        is_mild=len(dists) == 1 and not is_opened,
        signs=FailureSigns(
            affects=process.targets_using(file.path for file in files),
            clues=frozenset(classes[:50]),
        ),
    )
