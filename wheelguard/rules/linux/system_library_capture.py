"""A system library's own references are bound to the wheel that loaded the library first."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.actions import snippets
from wheelguard.environment.distribution import STANDARD_LIBRARY, SYSTEM
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import RunAroundImport
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, SharedStateHazard
from wheelguard.rules.linux.crossing_description import CrossingDescription
from wheelguard.rules.linux.crossing_fixes import hide_symbols
from wheelguard.rules.linux.crossings import Crossing, find_captures
from wheelguard.rules.names import RUNTIME, TEMPLATES, interface, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted

#: In a claim, the part that stands for any use of a library.
_WHOLE_LIBRARY = ""


@dataclass(frozen=True)
class _Capture:
    """The captured state of a system library, which can harm the library's other users."""

    crossing: Crossing
    #: Variables of which the system's library now uses the wheel's instance.
    variables: frozenset[str]
    #: Interfaces that keep state and now run partly in the wheel's code.
    interfaces: frozenset[str]

    @classmethod
    def of(cls, crossing: Crossing) -> _Capture:
        """Find the state among the symbols of a crossing."""
        stateful = crossing.crossed
        signature = crossing.signature
        if signature is not None:
            stateful = frozenset(name for name in stateful if signature.keeps_state(name))
        interfaces = {interface(name) for name in stateful if not name.startswith("__")}
        return cls(
            crossing,
            variables=stateful & crossing.interpositions[0].intended.native.variables,
            interfaces=frozenset(name for name in interfaces if name is not None),
        )

    @property
    def library(self) -> BinaryFile:
        """The system's file whose references are captured."""
        return self.crossing.interpositions[0].user

    @property
    def has_state(self) -> bool:
        """Whether any captured symbol keeps state."""
        return bool(self.variables or self.interfaces)

    @property
    def affects_every_use(self) -> bool:
        """Whether the captured variables matter to all users of the library."""
        # The C++ runtime has many separate parts. Any other library is one whole.
        return bool(self.variables) and self.crossing.library != RUNTIME


class _UsersAtRisk(NamedTuple):
    """The objects of other parties that use the captured state."""

    paths: list[str]
    #: They use a captured variable, and not only the functions of a captured interface.
    use_variables: bool


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the parts of system libraries that a wheel captures, and those that objects use."""
    for capture in process.shared(_captures):
        parts = {*capture.variables, *capture.interfaces}
        if capture.affects_every_use:
            parts.add(_WHOLE_LIBRARY)
        yield NameClaim(
            is_imposed=True,
            path=capture.crossing.interpositions[0].provider.path,
            copy=(capture.crossing.culprit or SYSTEM).name,
            names=frozenset(f"{capture.library.path} {part}" for part in parts),
        )

    for path, party in process.reached.items():
        for library, symbols in process.bindings.bound.get(path, {}).items():
            if library == path or process.owner(library) or process.is_runtime(library):
                continue
            yield NameClaim(
                is_imposed=False,
                path=path,
                copy=(party or STANDARD_LIBRARY).name,
                names=_used_parts(library, symbols),
            )


@functools.lru_cache(maxsize=4096)
def _used_parts(library: str, symbols: frozenset[str]) -> frozenset[str]:
    interfaces = {interface(symbol) for symbol in symbols}
    return frozenset(f"{library} {part}" for part in {_WHOLE_LIBRARY, *symbols, *interfaces})


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find captures. They put later users of the system's library at risk, but not the wheel."""
    for capture in process.shared(_captures):
        yield _hazard(process, capture)


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe a capture, even if the two copies are the same release."""
    return _hazard(process, _Capture.of(crossing))


def _captures(process: ProcessView) -> list[_Capture]:
    return [
        _Capture.of(crossing)
        for crossing in find_captures(process)
        if not CrossingDescription(process, crossing).is_same_release
    ]


def _users_at_risk(process: ProcessView, capture: _Capture) -> _UsersAtRisk:
    if not capture.has_state:
        return _UsersAtRisk([], use_variables=False)
    library = capture.library.path
    variable_users = []
    interface_users = []
    for path, providers in process.bindings.bound.items():
        if path == library or library not in providers:
            continue
        if path not in process.reached or process.reached[path] is capture.crossing.culprit:
            continue
        used = providers[library]
        if capture.affects_every_use or not capture.variables.isdisjoint(used):
            variable_users.append(path)
        elif capture.interfaces and any(interface(name) in capture.interfaces for name in used):
            interface_users.append(path)

    # Where some objects use a variable, only those are at risk.
    if variable_users:
        return _UsersAtRisk(variable_users, use_variables=True)
    return _UsersAtRisk(interface_users, use_variables=False)


def _hazard(process: ProcessView, capture: _Capture) -> Hazard:
    description = CrossingDescription(process, capture.crossing)
    example = description.example
    library = capture.library
    culprit = capture.crossing.culprit
    assert culprit is not None

    users = _users_at_risk(process, capture)
    parties = dict.fromkeys(process.reached[path] for path in users.paths)
    victims = tuple(dist.name for dist in parties if dist)
    victims_import = _import_of_users(process, users.paths, library)
    used = description.copy(example.provider, capture.crossing.crossed)
    is_cached = library.name in process.catalog.site.linux.cache
    to_preload = library.name if is_cached else library.path

    return SharedStateHazard(
        rule="system-library-capture",
        risk=_risk(description, capture, users),
        summary=f"{culprit.name} replaces parts of {SYSTEM.name}'s {description.library}",
        explanation=_explanation(description, capture),
        distributions=(culprit.name, *victims),
        at_risk=victims,
        library=description.reported_library,
        symbols=used.symbols,
        copies=(used, description.copy(example.intended)),
        fixes=(
            fixes.preload(process, f"load {SYSTEM.name}'s copy first", to_preload),
            hide_symbols(description, example.provider),
        ),
        reorder=process.reordering(victims_import, process.module_of(culprit)),
        undo=_open_first(process, library),
        identity=Identity(subjects=(culprit.name,)),
        signs=FailureSigns(
            affects=process.targets_using(users.paths),
            through_stdlib=None in parties,
            clues=description.clues,
            formats=description.formats,
        ),
    )


def _risk(description: CrossingDescription, capture: _Capture, users: _UsersAtRisk) -> Risk:
    if users.use_variables:
        return Risk.LIKELY
    if users.paths:
        return Risk.POSSIBLE
    # Many wheels have pieces of the runtime, so those matter only if another package uses them.
    if capture.interfaces and description.reported_library not in (None, RUNTIME):
        return Risk.POSSIBLE
    return Risk.LOW


def _explanation(description: CrossingDescription, capture: _Capture) -> str:
    example = description.example
    library = capture.library
    if capture.crossing.library in (None, TEMPLATES):
        system_copy = description.library
    else:
        system_copy = description.describe(example.intended)
    if capture.has_state:
        effect = "Whoever uses the library later gets a mix of both copies."
    else:
        effect = "These functions keep no state, so the mix should be harmless."

    symbols = _stateful_first(capture)
    return (
        f"{example.provider.label} exports its own {description.describe(example.provider)} and "
        f"is the first to load {system_copy} ({library.label}). The loader therefore binds "
        f"{counted(len(symbols), 'reference')} inside {library.name} to {description.culprit}'s "
        f"copy ({symbol_listing(symbols, most=4)}). This happens even without RTLD_GLOBAL. {effect}"
    )


def _stateful_first(capture: _Capture) -> list[str]:
    """Sort the captured symbols so that the best examples of the captured state come first."""
    symbols = capture.crossing.crossed
    stateful = capture.variables
    if not stateful:
        stateful = frozenset(name for name in symbols if interface(name) in capture.interfaces)
    return sorted(stateful) + sorted(symbols - stateful)


def _import_of_users(process: ProcessView, users: Sequence[str], library: BinaryFile) -> str | None:
    """Name the import that has to come before the wheel that captures a library."""
    objects = process.bindings.objects
    capturing_target = objects[library.path].cause.target
    # Advice names what the user imports, which may only bring the affected file in.
    for path in users:
        target = objects[path].cause.target
        if target and target != capturing_target:
            return target
    for path in users:
        module = process.module_for(path)
        if module:
            return module
    return None


def _open_first(process: ProcessView, library: BinaryFile) -> Experiment | None:
    """Return the undo. A library that is opened alone binds to itself, and nothing else changes."""
    target = process.bindings.objects[library.path].cause.target
    if not target:
        return None
    opening = RunAroundImport(target, snippets.around("open-first", name=library.path))
    return opening.described_as(f"{library.name} is loaded first")
