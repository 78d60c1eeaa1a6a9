"""The loader merges the ``STB_GNU_UNIQUE`` variables of two different builds."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator

from wheelguard.environment.distribution import STANDARD_LIBRARY, SYSTEM, Dist
from wheelguard.experiments.bindings import EditCopy
from wheelguard.experiments.experiment import combine
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import signatures
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, SharedStateHazard
from wheelguard.rules.names import RUNTIME, namespace, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted

_FLAGS = "-fno-gnu-unique -fvisibility=hidden, and link it with -Wl,--exclude-libs,ALL"
#: A file, the file whose instance it gets, and the symbol.
_Merge = tuple[BinaryFile, BinaryFile, str]


def _state_variables(file: BinaryFile) -> frozenset[str]:
    """Return a file's unique variables that hold the state of a library's build.

    Every C++ program has instances of the standard library's templates, which are the same
    everywhere. They are a build's state only in a file that holds the runtime itself.
    """
    runtime = signatures()[RUNTIME]
    has_runtime = any(found.signature is runtime for found in file.libraries)
    return frozenset(
        name
        for name in file.elf.symbols.unique_variables
        if not runtime.owns(name)
        or (has_runtime and runtime.keeps_state(name) and not name.startswith(("_ZZ", "_ZGV")))
    )


def _unique_symbols(file: BinaryFile) -> frozenset[str]:
    return file.elf.symbols.unique


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """The first file that defines a unique variable imposes it, and another can be before it."""
    defined: set[str] = set()
    for file in process.files:
        names = file.shared(_state_variables).difference(defined)
        defined |= names
        yield from (
            NameClaim(is_imposed, file.path, file.path, names) for is_imposed in (True, False)
        )


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find merged variables, with one hazard for each pair of parties and shared library."""
    merges = _merges(process, _state_variables)
    return (_hazard(process, *key, pairs) for key, pairs in merges if key[0] is not key[1])


def find_every(process: ProcessView) -> Iterator[Hazard]:
    """Find all merged symbols, also constants and those of two loads from one distribution."""
    merges = _merges(process, _unique_symbols)
    return (_hazard(process, *key, pairs) for key, pairs in merges if key[0] or key[1])


def _merges(
    process: ProcessView, symbols_of: Callable[[BinaryFile], frozenset[str]]
) -> Iterator[tuple[tuple[Dist | None, Dist | None, bool], list[_Merge]]]:
    """Group the merges by who came first, who came second, and whether they concern the runtime."""
    merged: dict[tuple[Dist | None, Dist | None, bool], list[_Merge]] = defaultdict(list)
    for path, providers in process.bindings.bound.items():
        if not (user := process.catalog.get(path)) or not (own := user.shared(symbols_of)):
            continue
        for other, symbols in providers.items():
            provider = process.catalog.get(other)
            if not provider or path not in process.bindings.objects:
                continue
            names = own & symbols & provider.shared(symbols_of) if provider is not user else ()
            if names and (provider.owner is not user.owner or process.is_apart(path, other)):
                for name in sorted(names):
                    is_runtime = signatures()[RUNTIME].owns(name)
                    key = process.loader_of(other), process.loader_of(path), is_runtime
                    merged[key].append((user, provider, name))
    return ((key, sorted(pairs, key=lambda pair: pair[2])) for key, pairs in merged.items())


def _needing_state(process: ProcessView, runtime: BinaryFile, provider: BinaryFile) -> list[str]:
    """List the objects that visibly use the state of a runtime whose variables were merged."""
    pattern = re.compile(signatures()[RUNTIME].needs_state or "(?!)")

    def is_needing(path: str) -> bool:
        file, bound = process.catalog.get(path), process.bindings.bound.get(path, {})
        if file is None or file is provider or runtime.path not in bound:
            return False
        # A wheel's runtime has every function for facets, whether or not anything calls them.
        is_shared = runtime.owner is None and file is not runtime
        names = filter(pattern.match, file.elf.symbols.references)
        return any(is_shared or "_facet" not in name for name in names)

    return list(filter(is_needing, process.reached))


def _hazard(
    process: ProcessView,
    first: Dist | None,
    second: Dist | None,
    is_runtime: bool,
    pairs: list[_Merge],
) -> Hazard:
    user, provider, example = pairs[0]
    symbols = tuple(dict.fromkeys(name for _, _, name in pairs))
    known = (
        f.signature for f in (*user.libraries, *provider.libraries) if f.signature.owns(example)
    )
    library = RUNTIME if is_runtime else next((each.family.name for each in known), None)
    what = library or f"{namespace(example) or 'C++'} code"
    needing = _needing_state(process, user, provider) if is_runtime else []
    # The system's library is loaded on behalf of one package, and harms the ones that use it.
    users = needing if needing and user.owner is None else [each.path for each, _, _ in pairs]
    victims = list(dict.fromkeys(map(process.loader_of, users)))
    advice = []
    for file in (user, provider):
        if file.owner:
            text = f"hide the variables: compile {file.name} with {_FLAGS}"
            advice.append(fixes.rebuild(file.owner, text))
        else:
            text = f"use {SYSTEM.name}'s copy everywhere"
            advice.insert(0, fixes.preload(process, text, file.name))
    # It is harmless when the system's runtime takes over variables that a wheel has not used.
    are_related = process.depends(first, second) and not is_runtime
    is_harmless = are_related or user.owner is None or first is None
    modules = process.module_for(users[0]), process.module_for(provider.path)
    culprit_target = process.bindings.objects[provider.path].cause.target
    brought_by = process.targets.get(culprit_target or "")
    later, other = ((file.owner or SYSTEM).name for file in (user, provider))
    return SharedStateHazard(
        rule="unique-symbol",
        risk=Risk.LIKELY if needing and first else Risk.LOW if is_harmless else Risk.POSSIBLE,
        summary=(
            f"{later}'s {what} shares variables with {other}'s build"
            if later != other
            else f"two builds of {what} in {later} share variables"
        ),
        explanation=(
            f"There are two builds of {what}: in {user.label}, and in {provider.label}, which "
            f"{(first or STANDARD_LIBRARY).name} loads first. The loader merges "
            f"{counted(len(symbols), 'unique variable')} of the two builds "
            f"({symbol_listing(symbols)}), even with RTLD_LOCAL. The code of each build then "
            "reads values that the other build wrote."
        ),
        distributions=tuple(dict.fromkeys(d.name for d in (brought_by, first, *victims) if d)),
        at_risk=() if user.owner else tuple(d.name for d in victims if d and d is not first),
        library=library,
        symbols=symbols,
        is_mild=all(map(_is_local_number, pairs)),
        copies=(_copy(provider, library, symbols), _copy(user, library, ())),
        fixes=tuple(advice),
        reorder=process.reordering(modules[0], culprit_target or modules[1]),
        undo=combine(
            EditCopy(file, "demote", frozenset(symbols))
            for file in dict.fromkeys(one if one.owner else other for one, other, _ in pairs)
            if file.owner
        ),
        identity=Identity(
            subjects=tuple(file.owner.name for file in (provider, user) if file.owner),
            source=("unique-symbol", other, what),
            variant=provider.path,
        ),
        signs=FailureSigns(
            affects=process.targets_using(users),
            clues=frozenset(filter(None, [library, namespace(example)])),
        ),
    )


def _is_local_number(merge: _Merge) -> bool:
    """Say whether a variable is a flag or number inside a function, and so holds no object."""
    user, _, name = merge
    return name.startswith("_ZZ") and name in user.elf.symbols.small_variables


def _copy(file: BinaryFile, library: str | None, symbols: tuple[str, ...]) -> Copy:
    version = next((f.version for f in file.libraries if f.signature.name == library), None)
    return Copy(file.owner_name, library, version, file.label, symbols)
