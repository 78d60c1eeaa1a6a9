"""Find the references that the loader binds to another copy of a library.

Two files that define the same name are not yet a conflict. A reference counts only if it is bound
to another file than the one that the object's own dependencies would give it.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.signature import Signature, signatures
from wheelguard.rules.linux.interpositions import Interposition, interpositions
from wheelguard.rules.names import RUNTIME, TEMPLATES
from wheelguard.rules.process_view import ProcessView

#: How the other copy is found: in the global scope, or among the files of one ``dlopen``. There,
#: it is a capture if a system library finds a wheel's copy.
Route = Literal["global", "capture", "local"]


@dataclass(frozen=True, eq=False)
class Crossing:
    """All references of one party that are bound to one party's other copy of a library."""

    #: A victim of None is the standard library. A culprit of None is the system.
    victim: Dist | None
    culprit: Dist | None
    library: str | None
    route: Route
    #: Both copies are the culprit's.
    is_within_wheel: bool
    #: The most relevant comes first.
    interpositions: list[Interposition] = field(default_factory=list)

    @property
    def signature(self) -> Signature | None:
        """The signature of the library, if the library is known."""
        return signatures().get(self.library or "")

    @property
    def is_split(self) -> bool:
        """Whether both copies run. A compiler inlines parts of template code, so those stay."""
        return bool(self.stayed) or self.library == TEMPLATES

    @property
    def crossed(self) -> frozenset[str]:
        """The symbols that any of the objects takes from the culprit's copy."""
        return frozenset().union(*(each.crossed for each in self.interpositions))

    @property
    def stayed(self) -> frozenset[str]:
        """The symbols that any of the objects takes from the intended copy."""
        return frozenset().union(*(each.stayed for each in self.interpositions))


def find_crossings(process: ProcessView) -> list[Crossing]:
    """Return the crossings that go through the global scope, and are known to be a risk."""

    def counts(user: str, provider: str) -> bool:
        if process.is_runtime(provider) or not process.through_global_scope(user, provider):
            return False
        return process.owner(user) is not process.owner(provider) or process.is_apart(
            user, provider
        )

    def is_risk(crossing: Crossing) -> bool:
        if crossing.is_within_wheel:  # the files of one build share much code on purpose
            each = crossing.interpositions[0]
            is_library = crossing.library not in (None, RUNTIME, TEMPLATES)
            return is_library and process.is_apart(each.user.path, each.provider.path)
        # All code is built for the system's C++ runtime, even if a file has pieces of its own.
        is_runtime = crossing.library in (RUNTIME, TEMPLATES) and not crossing.culprit
        is_system = crossing.interpositions[0].intended.owner is crossing.culprit
        return crossing.victim is not crossing.culprit and not (is_runtime or is_system)

    return list(filter(is_risk, _gather(process, counts, is_exhaustive=False)))


def find_captures(process: ProcessView) -> list[Crossing]:
    """Return the crossings from a system library into the wheel that loaded it."""

    def counts(user: str, provider: str) -> bool:
        return _route(process, user, provider) == "capture"

    found = _gather(process, counts, is_exhaustive=False)
    return [each for each in found if not (each.is_within_wheel or each.library == TEMPLATES)]


def find_every_crossing(process: ProcessView) -> list[Crossing]:
    """Return the crossings of every route, with the weak definitions and the type information."""

    def counts(user: str, provider: str) -> bool:
        is_global = process.through_global_scope(user, provider)
        is_ours = bool(process.loader_of(user) or process.loader_of(provider))
        return is_ours and (is_global or bool(process.owner(provider)))

    found = _gather(process, counts, is_exhaustive=True)
    # Inline code that one build has linked together must stay merged.
    return [
        each
        for each in found
        if not (each.is_within_wheel and each.route == "local" and each.library == TEMPLATES)
    ]


def _route(process: ProcessView, user: str, provider: str) -> Route:
    is_captured = process.owner(user) is None and process.owner(provider) is not None
    local: Route = "capture" if is_captured else "local"
    return "global" if process.through_global_scope(user, provider) else local


def _gather(
    process: ProcessView,
    counts: Callable[[str, str], bool],
    *,
    is_exhaustive: bool,
) -> list[Crossing]:
    found: dict[tuple[Dist | None, Dist | None, str | None, Route, bool], Crossing] = {}
    for path, providers in process.bindings.bound.items():
        if path not in process.bindings.objects:
            continue
        victim = process.reached.get(path, process.loader_of(path))
        for provider in providers:
            if provider != path and provider in process.bindings.objects and counts(path, provider):
                route, culprit = _route(process, path, provider), process.owner(provider)
                for library, each in interpositions(process, path, provider, is_exhaustive):
                    # A later package may call a system library. Of another object that nothing
                    # calls, only the constructors run.
                    is_idle = route != "capture" and path not in process.reached
                    if is_idle and not (is_exhaustive or each.shares_objects):
                        continue
                    is_within = culprit is not None and each.intended.owner is culprit
                    key = victim, culprit, library, route, is_within
                    found.setdefault(key, Crossing(*key)).interpositions.append(
                        _without_calls(each) if is_idle else each
                    )
    for crossing in found.values():
        crossing.interpositions.sort(key=_relevance)
    return list(found.values())


def _without_calls(each: Interposition) -> Interposition:
    return dataclasses.replace(each, stayed=frozenset(), split_interfaces=frozenset())


def _relevance(each: Interposition) -> tuple[bool, bool, bool, int, str]:
    inner = each.user is each.intended and any(found.whole for found in each.user.libraries)
    return not each.split_interfaces, not each.stayed, inner, -len(each.crossed), each.user.path
