"""The loader merges the ``STB_GNU_UNIQUE`` variables of two different builds."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import STANDARD_LIBRARY, SYSTEM, Dist
from wheelguard.experiments.bindings import EditCopy
from wheelguard.experiments.experiment import Experiment, combine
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
#: How the mangled names of a function's static variable, and of a guard variable, start.
_LOCAL_VARIABLE = "_ZZ"
_GUARD_VARIABLE = "_ZGV"

#: Returns those unique symbols of a file that are to be examined.
_SymbolChooser = Callable[[BinaryFile], frozenset[str]]


class _MergedSymbol(NamedTuple):
    """A symbol that ``user`` defines, and for which it gets the instance of ``provider``."""

    user: BinaryFile
    provider: BinaryFile
    name: str


class _MergeKey(NamedTuple):
    """What the merged symbols of one hazard have in common."""

    #: The parties that load the provider and the user.
    first: Dist | None
    second: Dist | None
    #: The symbols belong to the C++ runtime.
    is_runtime: bool


class _StateUsers(NamedTuple):
    """The objects that visibly use the merged state of the C++ runtime."""

    paths: list[str]
    #: How likely that use is to fail.
    risk: Risk


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the unique variables of the file that defines each of them first."""
    defined: set[str] = set()
    for file in process.files:
        names = file.shared(_state_variables).difference(defined)
        defined |= names
        # The file imposes its variables on later imports, and an earlier import can take them.
        yield NameClaim(is_imposed=True, path=file.path, copy=file.path, names=names)
        yield NameClaim(is_imposed=False, path=file.path, copy=file.path, names=names)


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find merged variables, with one hazard for each pair of parties and shared library."""
    for key, merged in _group_merged_symbols(process, _state_variables).items():
        if key.first is not key.second:
            yield _hazard(process, key, merged)


def find_every(process: ProcessView) -> Iterator[Hazard]:
    """Find all merged symbols, also constants and those of two loads from one distribution."""
    for key, merged in _group_merged_symbols(process, _unique_symbols).items():
        if key.first is not None or key.second is not None:
            yield _hazard(process, key, merged)


def _state_variables(file: BinaryFile) -> frozenset[str]:
    """Return a file's unique variables that hold the state of a library's build.

    Every C++ program has instances of the standard library's templates, which are the same
    everywhere. They are a build's state only in a file that holds the runtime itself.
    """
    runtime = signatures()[RUNTIME]
    has_runtime = any(copy.signature is runtime for copy in file.libraries)

    def holds_state(name: str) -> bool:
        if not runtime.owns(name):
            return True
        if not has_runtime or name.startswith((_LOCAL_VARIABLE, _GUARD_VARIABLE)):
            return False
        return runtime.keeps_state(name)

    return frozenset(name for name in file.elf.symbols.unique_variables if holds_state(name))


def _unique_symbols(file: BinaryFile) -> frozenset[str]:
    return file.elf.symbols.unique


def _group_merged_symbols(
    process: ProcessView, choose: _SymbolChooser
) -> dict[_MergeKey, list[_MergedSymbol]]:
    """Return the merged symbols of each hazard, sorted by their names."""
    runtime = signatures()[RUNTIME]
    groups: dict[_MergeKey, list[_MergedSymbol]] = defaultdict(list)
    for symbol in _merged_symbols(process, choose):
        key = _MergeKey(
            first=process.loader_of(symbol.provider.path),
            second=process.loader_of(symbol.user.path),
            is_runtime=runtime.owns(symbol.name),
        )
        groups[key].append(symbol)
    for group in groups.values():
        group.sort(key=lambda symbol: symbol.name)
    return groups


def _merged_symbols(process: ProcessView, choose: _SymbolChooser) -> Iterator[_MergedSymbol]:
    for user_path, providers in process.bindings.bound.items():
        user = process.catalog.get(user_path)
        if user is None or user_path not in process.bindings.objects:
            continue
        defined = user.shared(choose)
        if not defined:
            continue
        for provider_path, bound in providers.items():
            provider = process.catalog.get(provider_path)
            if provider is None or provider is user:
                continue
            names = defined & bound & provider.shared(choose)
            if not names:
                continue
            # Files of one owner that load together are taken to be one build.
            if provider.owner is user.owner and not process.is_apart(user_path, provider_path):
                continue
            for name in sorted(names):
                yield _MergedSymbol(user, provider, name)


def _hazard(process: ProcessView, key: _MergeKey, merged: list[_MergedSymbol]) -> Hazard:
    example = merged[0]
    user = example.user
    provider = example.provider
    symbols = tuple(dict.fromkeys(symbol.name for symbol in merged))
    library = RUNTIME if key.is_runtime else _library_that_owns(example)
    subject = library or f"{namespace(example.name) or 'C++'} code"

    state_users = _users_of_runtime_state(process, user, provider) if key.is_runtime else None
    if state_users and user.owner is None:
        # The system's library is loaded on behalf of one package, and harms the ones that use it.
        affected = state_users.paths
    else:
        affected = [symbol.user.path for symbol in merged]
    victims = list(dict.fromkeys(process.loader_of(path) for path in affected))
    at_risk: tuple[str, ...] = ()
    if user.owner is None:
        at_risk = tuple(dist.name for dist in victims if dist and dist is not key.first)

    providing_target = process.bindings.objects[provider.path].cause.target
    parties = [process.targets.get(providing_target or ""), key.first, *victims]
    providing_import = providing_target or process.module_for(provider.path)

    return SharedStateHazard(
        rule="unique-symbol",
        risk=_risk(process, key, user, state_users),
        summary=_summary(example, subject),
        explanation=(
            f"There are two builds of {subject}: in {user.label}, and in {provider.label}, which "
            f"{(key.first or STANDARD_LIBRARY).name} loads first. The loader merges "
            f"{counted(len(symbols), 'unique variable')} of the two builds "
            f"({symbol_listing(symbols)}), even with RTLD_LOCAL. The code of each build then "
            "reads values that the other build wrote."
        ),
        distributions=tuple(dict.fromkeys(dist.name for dist in parties if dist)),
        at_risk=at_risk,
        library=library,
        symbols=symbols,
        is_mild=all(_is_local_number(symbol) for symbol in merged),
        copies=(_copy(provider, library, symbols), _copy(user, library)),
        fixes=tuple(_fixes(process, example)),
        reorder=process.reordering(process.module_for(affected[0]), providing_import),
        undo=_demotion(merged),
        identity=Identity(
            subjects=tuple(file.owner.name for file in (provider, user) if file.owner),
            source=("unique-symbol", (provider.owner or SYSTEM).name, subject),
            variant=provider.path,
        ),
        signs=FailureSigns(
            affects=process.targets_using(affected),
            clues=frozenset(word for word in (library, namespace(example.name)) if word),
        ),
    )


def _library_that_owns(symbol: _MergedSymbol) -> str | None:
    for copy in (*symbol.user.libraries, *symbol.provider.libraries):
        if copy.signature.owns(symbol.name):
            return copy.signature.family.name
    return None


def _users_of_runtime_state(
    process: ProcessView, runtime: BinaryFile, provider: BinaryFile
) -> _StateUsers | None:
    """Find the objects that are most at risk from a runtime whose variables were merged."""
    signature = signatures()[RUNTIME]
    uses = [(signature.needs_state, Risk.LIKELY), (signature.may_need_state, Risk.POSSIBLE)]
    for pattern, risk in uses:
        paths = _objects_that_refer_to(pattern, process, runtime, provider) if pattern else []
        if risk is Risk.POSSIBLE and runtime.path in paths:
            paths.remove(runtime.path)  # the runtime's streams always refer to each other
        if paths:
            return _StateUsers(paths, risk)
    return None


def _objects_that_refer_to(
    symbols: str, process: ProcessView, runtime: BinaryFile, provider: BinaryFile
) -> list[str]:
    """List the users of a runtime that refer to a symbol which fits a regular expression."""
    pattern = re.compile(symbols)
    users = []
    for path in process.reached:
        file = process.catalog.get(path)
        if file is None or file is provider:
            continue
        if runtime.path not in process.bindings.bound.get(path, {}):
            continue
        references = [name for name in file.elf.symbols.references if pattern.match(name)]
        # A wheel's runtime has every function for facets, whether or not anything calls them.
        if runtime.owner is not None or file is runtime:
            references = [name for name in references if "_facet" not in name]
        if references:
            users.append(path)
    return users


def _risk(
    process: ProcessView, key: _MergeKey, user: BinaryFile, state_users: _StateUsers | None
) -> Risk:
    # The interpreter or the standard library has loaded the provider, so no package is at fault.
    if key.first is None:
        return Risk.LOW
    if state_users:
        return state_users.risk
    # It is harmless when the system's runtime takes over variables that a wheel has not used.
    if user.owner is None:
        return Risk.LOW
    # A package means to share code with its dependency, but not the C++ runtime.
    if process.depends(key.first, key.second) and not key.is_runtime:
        return Risk.LOW
    return Risk.POSSIBLE


def _summary(example: _MergedSymbol, subject: str) -> str:
    earlier = (example.provider.owner or SYSTEM).name
    later = (example.user.owner or SYSTEM).name
    if later == earlier:
        return f"two builds of {subject} in {later} share variables"
    return f"{later}'s {subject} shares variables with {earlier}'s build"


def _fixes(process: ProcessView, example: _MergedSymbol) -> list[FixAction]:
    actions = []
    for file in (example.user, example.provider):
        if file.owner is not None:
            change = f"hide the variables: compile {file.name} with {_FLAGS}"
            actions.append(fixes.rebuild(file.owner, change))
        else:
            goal = f"use {SYSTEM.name}'s copy everywhere"
            actions.insert(0, fixes.preload(process, goal, file.name))
    return actions


def _demotion(merged: Sequence[_MergedSymbol]) -> Experiment:
    """Return the undo: in one file of each pair, the symbols are no longer unique."""
    files = []
    for symbol in merged:
        # Only a wheel's file can be replaced by an edited copy.
        if symbol.user.owner is not None:
            files.append(symbol.user)
        elif symbol.provider.owner is not None:
            files.append(symbol.provider)
    names = frozenset(symbol.name for symbol in merged)
    return combine(EditCopy(file, "demote", names) for file in dict.fromkeys(files))


def _is_local_number(symbol: _MergedSymbol) -> bool:
    """Tell whether a variable is a flag or number inside a function, and so holds no object."""
    if not symbol.name.startswith(_LOCAL_VARIABLE):
        return False
    return symbol.name in symbol.user.elf.symbols.small_variables


def _copy(file: BinaryFile, library: str | None, symbols: tuple[str, ...] = ()) -> Copy:
    versions = [copy.version for copy in file.libraries if copy.signature.name == library]
    return Copy(
        distribution=file.owner_name,
        library=library,
        version=versions[0] if versions else None,
        file=file.label,
        symbols=symbols,
    )
