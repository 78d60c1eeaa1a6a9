"""Packages that exchange a library's objects bundle different versions of it."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import Signature
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.accounting.dependency_links import symbol_obstacle, version_obstacle
from wheelguard.rules.accounting.obstacle import Obstacle
from wheelguard.rules.dependencies.requirements import Requirements
from wheelguard.rules.dependencies.suppliers import SymbolSupplier, is_of_runtime, symbol_supplier
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView


@dataclass(frozen=True)
class _OwnedCopy:
    """A distribution's copy of a library."""

    dist: Dist
    file: BinaryFile
    library: str
    version: str | None

    @property
    def release(self) -> list[str] | None:
        """The major and minor version. A patch release does not change structure layouts."""
        return self.version.split(".")[:2] if self.version else None

    def for_report(self) -> Copy:
        """Describe the copy for a finding."""
        return Copy(self.dist.name, self.library, self.version, self.file.label)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find differing copies, if one package depends on the other or an error names the library."""
    yield from _unresolved_in_dependency(process)

    failure = process.failure_saying(PATTERNS["version-mismatch"])
    for signature, copies in _copies_by_library(process).items():
        is_named = failure is not None and failure.mentions(signature.name)
        for first, second in itertools.combinations(copies.values(), 2):
            if is_named and _may_differ(first, second):
                yield _hazard(process, signature.name, first, second, is_named=True)
            elif signature.exchanged and _exchange_across_releases(process, first, second):
                yield _hazard(process, signature.name, first, second, is_named=False)


def _copies_by_library(process: ProcessView) -> dict[Signature, dict[Dist, _OwnedCopy]]:
    """Return one loaded copy for each library and distribution, with a version if any has one."""
    by_library: dict[Signature, dict[Dist, _OwnedCopy]] = defaultdict(dict)
    for file in process.files:
        dist = file.owner
        if dist is None:
            continue
        for copy in file.libraries:
            copies = by_library[copy.signature.family]
            if dist not in copies or not copies[dist].version:
                copies[dist] = _OwnedCopy(dist, file, copy.signature.name, copy.version)
    return by_library


def _may_differ(first: _OwnedCopy, second: _OwnedCopy) -> bool:
    if not first.version or not second.version:
        return True
    return first.version != second.version


def _exchange_across_releases(process: ProcessView, first: _OwnedCopy, second: _OwnedCopy) -> bool:
    """Say whether one package depends on the other, and their releases are known to differ."""
    if not process.depends(first.dist, second.dist):
        return False
    if first.release is None or second.release is None:
        return False
    return first.release != second.release


def _hazard(
    process: ProcessView, library: str, first: _OwnedCopy, second: _OwnedCopy, *, is_named: bool
) -> Hazard:
    """Describe two copies. ``is_named`` says that the message of a failure names the library."""
    has_crashed = any(failure.outcome == "crash" for failure in process.failures)
    unknown = "of an unknown version"
    explanation = (
        f"{first.file.label} has {library} {first.version or unknown}, and {second.file.label} has "
        f"{library} {second.version or unknown}. An object that one copy creates can have the "
        "wrong layout for the other copy. Some packages check the versions and refuse to start."
    )

    actions = fixes.pin([first.dist, second.dist], f"both have the same version of {library}")
    change = f"require the releases of {first.dist.name} that have your {library}"
    actions.append(fixes.rebuild(second.dist, change))

    signs = FailureSigns(
        affects=process.targets_using([first.file.path, second.file.path]),
        clues=frozenset([library]) if is_named else frozenset(),
        is_stated=is_named,
    )
    return Hazard(
        rule="version-mismatch",
        risk=Risk.LIKELY if has_crashed and not is_named else Risk.POSSIBLE,
        summary=f"{first.dist.name} and {second.dist.name} bundle different versions of {library}",
        explanation=explanation,
        distributions=tuple(sorted([first.dist.name, second.dist.name])),
        library=library,
        copies=(first.for_report(), second.for_report()),
        fixes=tuple(actions),
        signs=signs,
        scope=Scope.PROCESS,
    )


def _unresolved_in_dependency(process: ProcessView) -> Iterator[Hazard]:
    """Find a file that was linked against another version of a dependency's library."""
    failure = process.failure_saying(PATTERNS["unresolved"])
    if failure and (hazard := explain_unresolved(process, failure.text)):
        yield hazard


def explain_unresolved(process: ProcessView, text: str) -> Hazard | None:
    """Put the loader's message in a text down to a dependency, if one should have the symbol."""
    message = re.search(PATTERNS["unresolved"], text)
    if message is None:
        return None
    # The loader has one message for a missing symbol, and another for a missing symbol version.
    user_path = message["user"] or message["needer"]
    user = process.catalog.get(process.catalog.site.resolve(user_path))
    if user is None:
        return None
    obstacle = _unresolved_obstacle(process, user, message)
    if obstacle is None or obstacle.misfit is None:
        return None

    hazard = obstacle.misfit.hazard(f"{obstacle}.", Risk.POSSIBLE, process.order)
    signs = FailureSigns(
        affects=process.targets_using([user.path]),
        clues=frozenset([message["symbol"] or message["version"]]),
        is_stated=True,
    )
    return dataclasses.replace(hazard, symbols=obstacle.symbols, signs=signs)


def _unresolved_obstacle(
    process: ProcessView, user: BinaryFile, message: re.Match[str]
) -> Obstacle | None:
    """Find the file of a dependency from which a user expected a symbol or a version."""
    dist = user.owner
    if dist is None:
        return None
    requirements = Requirements(process.catalog.site, process.interpreter)
    linked = [file for file in process.closure(user.path) if file.owner_name in dist.requires]
    symbol = message["symbol"]
    if not symbol:
        for file in linked:
            if file.name in message.string:
                return version_obstacle(user, message["version"], file, requirements)
        return None

    for dependency in dict.fromkeys(file.owner for file in linked if file.owner):
        unused = [file for file in process.catalog.files(dependency) if file not in linked]
        if any(symbol in file.native.exports for file in unused):
            return None  # the dependency fits, but the loader took another copy of its library

    supplier = symbol_supplier([symbol], linked)
    if supplier is None and linked and not is_of_runtime(symbol):
        supplier = SymbolSupplier(linked[0], symbol)
    return symbol_obstacle(user, [symbol], supplier, requirements) if supplier else None
