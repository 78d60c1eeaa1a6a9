"""A system library's own references are bound to the wheel that loaded the library first."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.actions import snippets
from wheelguard.environment.distribution import SYSTEM
from wheelguard.experiments.process import RunAroundImport
from wheelguard.loader.linux.search import system_cache
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Identity, Risk, SharedStateHazard
from wheelguard.rules.linux.crossing_hazard import CrossingDescription
from wheelguard.rules.linux.crossings import Crossing, find_captures
from wheelguard.rules.names import RUNTIME, TEMPLATES, interface, symbol_listing
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted


@dataclass(frozen=True)
class _Capture:
    """The captured state of a system library, which can harm the library's other users."""

    crossing: Crossing
    #: Variables of which the system's library now uses the wheel's instance.
    variables: frozenset[str]
    #: Interfaces that keep state and now run partly in the wheel's code.
    interfaces: frozenset[str | None]

    def users(self, process: ProcessView) -> dict[str, bool]:
        """Return other parties' objects that use this state, and whether each uses a variable."""
        library, found = self.crossing.interpositions[0].user.path, dict[str, bool]()
        if not (self.variables or self.interfaces):
            return found
        for path, providers in process.bindings.bound.items():
            if library in providers and path != library and path in process.reached:
                if process.reached[path] is self.crossing.culprit:
                    continue
                used = providers[library]
                # The C++ runtime has many separate parts. Any other library is one whole.
                is_whole = self.variables and self.crossing.library != RUNTIME
                if is_whole or not self.variables.isdisjoint(used):
                    found[path] = True
                elif self.interfaces and not self.interfaces.isdisjoint(map(interface, used)):
                    found[path] = False
        # Where some use a variable, they are the ones at risk.
        return {path: True for path in found if found[path]} or found


def _capture(crossing: Crossing) -> _Capture:
    signature, crossed = crossing.signature, crossing.crossed
    stateful = frozenset(filter(signature.keeps_state, crossed)) if signature else crossed
    variables = stateful & crossing.interpositions[0].intended.native.variables
    interfaces = {interface(name) for name in stateful if not name.startswith("__")} - {None}
    return _Capture(crossing, variables, frozenset(interfaces))


def _captures(process: ProcessView) -> list[_Capture]:
    crossings = find_captures(process)
    return [_capture(c) for c in crossings if not CrossingDescription(process, c).is_same_release]


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """A capture imposes its state on the other parties that use that part of the library."""
    for capture in process.shared(_captures):
        example, culprit = capture.crossing.interpositions[0], capture.crossing.culprit
        is_whole = capture.variables and capture.crossing.library != RUNTIME
        parts = {*capture.variables, *capture.interfaces, *([""] if is_whole else [])}
        names = frozenset(f"{example.user.path} {part}" for part in parts)
        yield NameClaim(True, example.provider.path, str(culprit and culprit.name), names)
    for path, party in process.reached.items():
        for library, used in process.bindings.bound.get(path, {}).items():
            if library != path and not (process.owner(library) or process.is_runtime(library)):
                yield NameClaim(False, path, str(party and party.name), _parts(library, used))


@functools.lru_cache(maxsize=4096)
def _parts(library: str, symbols: frozenset[str]) -> frozenset[str]:
    return frozenset(f"{library} {part}" for part in {"", *symbols, *map(interface, symbols)})


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find captures. They put later users of the system's library at risk, but not the wheel."""
    return (_hazard(process, capture) for capture in process.shared(_captures))


def hazard(process: ProcessView, crossing: Crossing) -> Hazard:
    """Describe any capture."""
    return _hazard(process, _capture(crossing))


def _hazard(process: ProcessView, capture: _Capture) -> Hazard:
    crossing, users = capture.crossing, capture.users(process)
    description = CrossingDescription(process, crossing)
    # Many wheels have pieces of the runtime, so those matter only if another package uses them.
    is_risky = users or (capture.interfaces and description.name not in (None, RUNTIME))
    example, culprit = description.example, crossing.culprit
    assert culprit is not None
    victims = [dist.name for dist in dict.fromkeys(map(process.reached.get, users)) if dist]
    crossed = sorted(crossing.crossed)
    stateful = capture.variables or {n for n in crossed if interface(n) in capture.interfaces}
    examples = symbol_listing(sorted(crossed, key=lambda name: name not in stateful), 4)
    library = example.user
    own, system = map(description.describe, (example.provider, example.intended))
    system = description.library if crossing.library in (None, TEMPLATES) else system
    target = process.bindings.objects[library.path].cause.target
    # Advice names what the user imports, which may only bring the affected file in.
    importers = (process.bindings.objects[path].cause.target for path in users)
    later = (name for name in importers if name and name != target)
    first = next(later, None) or next(filter(None, map(process.module_for, users)), None)
    preload = library.name if library.name in system_cache() else library.path
    # If the library is opened alone first, it binds to itself, and nothing else changes.
    opening = snippets.around("open-first", name=library.path)
    effect = "Whoever uses the library later gets a mix of both copies."
    if not (capture.variables or capture.interfaces):
        effect = "These functions keep no state, so the mix should be harmless."
    return SharedStateHazard(
        rule="system-library-capture",
        risk=Risk.LIKELY if any(users.values()) else Risk.POSSIBLE if is_risky else Risk.LOW,
        summary=f"{culprit.name} replaces parts of {SYSTEM.name}'s {description.library}",
        explanation=(
            f"{example.provider.label} exports its own {own} and is the first to load "
            f"{system} ({library.label}). The loader therefore binds "
            f"{counted(len(crossed), 'reference')} inside {library.name} to {culprit.name}'s "
            f"copy ({examples}). This happens even without RTLD_GLOBAL. {effect}"
        ),
        distributions=(culprit.name, *victims),
        at_risk=tuple(victims),
        library=description.name,
        symbols=tuple(crossed),
        copies=(
            description.copy(example.provider, crossed),
            description.copy(example.intended),
        ),
        fixes=(
            fixes.preload(process, f"load {SYSTEM.name}'s copy first", preload),
            description.hide_symbols(example.provider),
        ),
        reorder=process.reordering(first, process.module_of(culprit)),
        undo=(
            RunAroundImport(target, opening).described_as(f"{library.name} is loaded first")
            if target
            else None
        ),
        identity=Identity(subjects=(culprit.name,)),
        signs=FailureSigns(
            affects=process.targets_using(users),
            through_stdlib=any(process.reached[path] is None for path in users),
            clues=description.clues,
            formats=frozenset(crossing.signature.formats if crossing.signature else ()),
        ),
    )
