"""Packages that exchange a library's objects bundle different versions of it."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.signature import Signature
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.names import interface, readable
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import versioned

_CopyInFile = tuple[BinaryFile, LibraryCopy]


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find differing copies, if one package depends on the other or an error names the library."""
    yield from _with_a_dependency(process)
    by_library: dict[Signature, dict[Dist, _CopyInFile]] = defaultdict(dict)
    for file in process.files:
        for found in file.libraries if file.owner else ():
            copies = by_library[found.signature.family]
            if file.owner and (file.owner not in copies or not copies[file.owner][1].version):
                copies[file.owner] = file, found
    failure = process.failure_saying(PATTERNS["version-mismatch"])
    for signature, copies in by_library.items():
        is_named = failure is not None and failure.mentions(signature.name)
        for (one, first), (other, second) in itertools.combinations(copies.items(), 2):
            releases = [_release(found) for _, found in (first, second)]
            may_differ = first[1].version != second[1].version or None in releases
            do_differ = None not in releases and releases[0] != releases[1]
            is_handed_over = signature.exchanged and process.depends(one, other)
            if (is_named and may_differ) or (is_handed_over and do_differ):
                yield _hazard(process, signature, first, second, is_named=is_named)


def _with_a_dependency(process: ProcessView) -> Iterator[Hazard]:
    """Find a file that was linked against another version of a dependency's library."""
    failure = process.failure_saying(PATTERNS["unresolved"])
    if not failure or not (found := re.search(PATTERNS["unresolved"], failure.text)):
        return
    user = process.catalog.get(process.catalog.site.resolve(found["user"] or found["needer"]))
    if user is None or user.owner is None:
        return
    others = [
        f for f in process.closure(user.path) if f.owner and f.owner.name in user.owner.requires
    ]
    # The symbol should come from the file that has other symbols of the same interface.
    group = interface(found["symbol"] or "")
    others.sort(key=lambda f: not (group and f.native.has_in_a_symbol(group)))
    if not others or (supplier := others[0].owner) is None:
        return
    lacking = (
        readable([found["symbol"]])[0] if found["symbol"] else f"the version {found['version']}"
    )
    yield Hazard(
        rule="version-mismatch",
        risk=Risk.POSSIBLE,
        summary=f"{user.owner.name} was built against another release of {supplier.name}",
        explanation=(
            f"{user.label} needs {lacking}, which is missing from the libraries of "
            f"{versioned(supplier.name, supplier.version)} ({others[0].label})."
        ),
        distributions=(supplier.name, user.owner.name),
        symbols=tuple(filter(None, [found["symbol"]])),
        fixes=(
            *fixes.pin([supplier, user.owner], "the two releases match"),
            fixes.rebuild(
                user.owner, f"require the release of {supplier.name} that you build against"
            ),
        ),
        signs=FailureSigns(
            affects=process.targets_using([user.path]),
            clues=frozenset([found["symbol"] or found["version"]]),
            is_stated=True,
        ),
    )


def _release(found: LibraryCopy) -> tuple[str, ...] | None:
    """Return the major and minor version. A patch release does not change structure layouts."""
    return tuple(found.version.split(".")[:2]) if found.version else None


def _hazard(
    process: ProcessView,
    signature: Signature,
    first: _CopyInFile,
    second: _CopyInFile,
    *,
    is_named: bool,
) -> Hazard:
    name, failures = signature.name, process.failures
    dists = [file.owner for file, _ in (first, second) if file.owner]
    versions = [found.version or "of an unknown version" for _, found in (first, second)]
    has_crashed = any(result.outcome == "crash" for result in failures)
    return Hazard(
        rule="version-mismatch",
        risk=Risk.LIKELY if has_crashed and not is_named else Risk.POSSIBLE,
        summary=f"{dists[0].name} and {dists[1].name} bundle different versions of {name}",
        explanation=(
            f"{first[0].label} has {name} {versions[0]}, and {second[0].label} has {name} "
            f"{versions[1]}. An object that one copy creates can have the wrong layout for the "
            "other copy. Some packages check the versions and refuse to start."
        ),
        distributions=tuple(sorted(dist.name for dist in dists)),
        library=name,
        copies=tuple(
            Copy(dist.name, found.signature.name, found.version, file.label)
            for dist, (file, found) in zip(dists, (first, second), strict=True)
        ),
        fixes=(
            *fixes.pin(dists, f"both have the same version of {name}"),
            fixes.rebuild(
                dists[1], f"require the releases of {dists[0].name} that have your {name}"
            ),
        ),
        signs=FailureSigns(
            affects=process.targets_using([first[0].path, second[0].path]),
            clues=frozenset([name] if is_named else []),
            is_stated=is_named,
        ),
        scope=Scope.PROCESS,
    )
