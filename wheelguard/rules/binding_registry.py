"""Two extensions register one type in a shared pybind11 or nanobind registry."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.catalog import Catalog
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import listing

_TYPE_NAME = re.compile(rb"(?<=\0)N?\d{1,2}(?!pybind11|nanobind|__gnu)[A-Za-z_]\w+(?=\0)")


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find a type that was registered twice. Only a failed run can show this."""
    failure = process.failure_saying(PATTERNS["type-registered"])
    if failure is None or not (found := re.search(PATTERNS["type-registered"], failure.text)):
        return
    name, second = found[1], process.last_opened(failure)
    names_registry = re.search(PATTERNS["type-registry"], failure.text)
    if second is None or not (second.traits.registry or names_registry):
        return
    earlier = [
        file
        for file in process.files
        if file.owner and file is not second and file.traits.registry == second.traits.registry
        if file.traits.registry or file.is_extension
    ]
    # The message has the type's Python name, which can differ between the two modules.
    ours = _types(second, process.catalog)
    earlier.sort(
        key=lambda f: (
            f.owner is second.owner,
            not process.catalog.contains_text(f, name),
            -len(_types(f, process.catalog) & ours),
        )
    )
    files = [*earlier[:1], second]
    dists = [dist for dist in dict.fromkeys(file.owner for file in files) if dist]
    key = second.traits.registry
    advice = "add py::module_local() to each class_ and enum_ that binds another project's type"
    if re.search(PATTERNS["nanobind"], failure.text):
        advice = "build with NB_DOMAIN set to your project's name"
    yield Hazard(
        rule="binding-registry",
        risk=Risk.LIKELY,
        summary=f"the C++ type {name} is registered twice, by {listing([d.name for d in dists])}",
        explanation=(
            f"The types of {listing([file.label for file in files])} are in one registry for the "
            f"whole process{f' ({key})' if key else ''}. The registry accepts each C++ type only "
            "once, so the second import fails. The dynamic loader is not involved."
        ),
        distributions=tuple(dist.name for dist in dists),
        copies=tuple(Copy(f.owner_name, None, None, f.label) for f in files),
        fixes=(
            *fixes.pin(dists, f"only one module registers {name}"),
            *(fixes.rebuild(dist, advice) for dist in dists),
        ),
        signs=FailureSigns(clues=frozenset([found[0]]), is_decisive=True),
    )


def rivals(files: Iterable[BinaryFile], catalog: Catalog) -> list[BinaryFile]:
    """List the extensions that share a registry, and the name of a C++ type, with another package.

    For each pair of packages, these are the two that share the most names. To have a name is not
    to register the type, so this only says which extensions should meet in a run.
    """
    registries: dict[str, list[BinaryFile]] = defaultdict(list)
    for file in files:
        if file.traits.registry and file.is_extension:
            registries[file.traits.registry].append(file)
    found: dict[tuple[str | None, str | None], tuple[BinaryFile, BinaryFile]] = {}
    for users in registries.values():
        if len({file.owner for file in users}) > 1:
            types = {file.path: _types(file, catalog) for file in users}
            pairs = [(len(types[a.path] & types[b.path]), a, b) for a, b in combinations(users, 2)]
            for count, one, other in sorted(pairs, key=lambda each: each[0]):
                if count and one.owner is not other.owner:
                    found[one.owner_name, other.owner_name] = one, other
    return list({file.path: file for pair in found.values() for file in pair}.values())


def _types(file: BinaryFile, catalog: Catalog) -> set[bytes]:
    return set(_TYPE_NAME.findall(catalog.constants(file)))
