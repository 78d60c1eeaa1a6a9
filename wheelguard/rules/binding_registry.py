"""Two extensions register one type in a shared pybind11 or nanobind registry."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from wheelguard.execution.records import Failure
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.parties import distinct, plain_copy
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

#: A mangled type name as run-time type information stores it, without the binding tools' own types.
_TYPE_NAME = re.compile(rb"(?<=\0)N?\d{1,2}(?!pybind11|nanobind|__gnu)[A-Za-z_]\w+(?=\0)")


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find a type that was registered twice. Only a failed run can show this."""
    failure = process.failure_saying(PATTERNS["type-registered"])
    if failure is None:
        return
    second = process.last_opened(failure)
    if second is None:
        return
    if not second.traits.registry and not re.search(PATTERNS["type-registry"], failure.text):
        # Neither the file nor the message shows that a binding tool is involved.
        return
    yield _hazard(process, failure, second)


def _hazard(process: ProcessView, failure: Failure, second: BinaryFile) -> Hazard:
    """Describe the failure of the second extension that registers a type."""
    message = re.search(PATTERNS["type-registered"], failure.text)
    assert message is not None
    type_name = message[1]
    first = _first_registrant(process, second, type_name)
    files = [first, second] if first else [second]
    dists = distinct(file.owner for file in files)
    names = [dist.name for dist in dists]

    registry_key = f" ({second.traits.registry})" if second.traits.registry else ""
    explanation = (
        f"The types of {listing([file.label for file in files])} are in one registry for the "
        f"whole process{registry_key}. The registry accepts each C++ type only once, so the "
        "second import fails. The dynamic loader is not involved."
    )

    if re.search(PATTERNS["nanobind"], failure.text):
        change = "build with NB_DOMAIN set to your project's name"
    else:
        change = "add py::module_local() to each class_ and enum_ that binds another project's type"
    actions = fixes.pin(dists, f"only one module registers {type_name}")
    actions.extend(fixes.rebuild(dist, change) for dist in dists)

    return Hazard(
        rule="binding-registry",
        risk=Risk.LIKELY,
        summary=f"the C++ type {type_name} is registered twice, by {listing(names)}",
        explanation=explanation,
        distributions=tuple(names),
        copies=tuple(plain_copy(file) for file in files),
        fixes=tuple(actions),
        signs=FailureSigns(clues=frozenset([message[0]]), is_decisive=True),
    )


def _first_registrant(
    process: ProcessView, second: BinaryFile, type_name: str
) -> BinaryFile | None:
    """Return the loaded file that is likeliest to have registered a type first."""
    catalog = process.catalog
    second_types = _type_names(second, catalog)

    def likelihood(file: BinaryFile) -> tuple[bool, bool, int]:
        is_other_package = file.owner is not second.owner
        has_name = catalog.contains_text(file, type_name)
        # The message has the type's Python name, which can differ between the two modules.
        common_types = _type_names(file, catalog) & second_types
        return is_other_package, has_name, len(common_types)

    candidates = [file for file in process.files if _may_share_registry(file, second)]
    return max(candidates, key=likelihood, default=None)


def _may_share_registry(file: BinaryFile, second: BinaryFile) -> bool:
    if file is second or file.owner is None:
        return False
    if file.traits.registry != second.traits.registry:
        return False
    if file.traits.registry:
        return True
    # Neither file shows the key of its registry, so any extension may be the other party.
    return file.is_extension


def extensions_with_common_types(files: Iterable[BinaryFile], catalog: Catalog) -> list[BinaryFile]:
    """List the extensions that share a registry, and the name of a C++ type, with another package.

    For each pair of packages, these are the two that share the most names. A file can have a name
    without registering the type, so the result only says which extensions should meet in a run.
    """
    by_registry: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in files:
        if file.traits.registry and file.is_extension:
            by_registry[file.traits.registry].append(file)

    best_pairs = {}
    for extensions in by_registry.values():
        # A pair with more common names comes later, and so replaces the earlier pair.
        for one, other in _pairs_with_common_types(extensions, catalog):
            best_pairs[one.owner_name, other.owner_name] = (one, other)

    by_path = {}
    for one, other in best_pairs.values():
        by_path[one.path] = one
        by_path[other.path] = other
    return list(by_path.values())


def _pairs_with_common_types(
    extensions: list[BinaryFile], catalog: Catalog
) -> list[tuple[BinaryFile, BinaryFile]]:
    """List the pairs from different packages that have type names in common, the fewest first."""
    if len({file.owner for file in extensions}) == 1:
        return []  # there is no need to read the files
    types = {file: _type_names(file, catalog) for file in extensions}
    counts = {}
    for one, other in combinations(extensions, 2):
        if one.owner is other.owner:
            continue
        common = types[one] & types[other]
        if common:
            counts[one, other] = len(common)
    return sorted(counts, key=lambda pair: counts[pair])


def _type_names(file: BinaryFile, catalog: Catalog) -> set[bytes]:
    return set(_TYPE_NAME.findall(catalog.constants(file)))
