"""Find the references that the loader binds to another copy of a library.

Two files that define the same name are not yet a conflict. A reference counts only if it is bound
to another file than the one that the object's own dependencies would give it.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from wheelguard.environment.distribution import Dist
from wheelguard.inventory.signature import Signature, signatures
from wheelguard.rules.linux.interpositions import Interposition, find_interpositions
from wheelguard.rules.names import RUNTIME, TEMPLATES
from wheelguard.rules.process_view import ProcessView

#: How the loader finds the other copy. "global": in the global scope. "local": among the files of
#: one ``dlopen``. "capture": like "local", but a system library finds a wheel's copy.
Route = Literal["global", "capture", "local"]


@dataclass(frozen=True, eq=False)
class Crossing:
    """All references of one victim that are bound to one culprit's copy of a library."""

    #: Whose code has the references. None stands for the standard library.
    victim: Dist | None
    #: Whose copy the references are bound to. None stands for the system.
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
        if self.library is None:
            return None
        return signatures().get(self.library)

    @property
    def is_split(self) -> bool:
        """Whether code of both copies runs."""
        # A compiler inlines parts of template code, and those parts always stay.
        if self.library == TEMPLATES:
            return True
        return bool(self.stayed)

    @property
    def crossed(self) -> frozenset[str]:
        """The symbols that any of the objects takes from the culprit's copy."""
        symbols: frozenset[str] = frozenset()
        for interposition in self.interpositions:
            symbols |= interposition.crossed
        return symbols

    @property
    def stayed(self) -> frozenset[str]:
        """The symbols that any of the objects takes from the intended copy."""
        symbols: frozenset[str] = frozenset()
        for interposition in self.interpositions:
            symbols |= interposition.stayed
        return symbols


class _CrossingKey(NamedTuple):
    """What the interpositions of one crossing have in common."""

    victim: Dist | None
    culprit: Dist | None
    library: str | None
    route: Route
    is_within_wheel: bool


class _Relevance(NamedTuple):
    """The sort key of an interposition. The most relevant has the smallest key."""

    splits_no_interface: bool
    crosses_completely: bool
    is_library_calling_itself: bool
    negated_size: int
    path: str


#: Tells whether to examine the bindings from the file at one path to the file at another.
_BindingFilter = Callable[[ProcessView, str, str], bool]


def find_crossings(process: ProcessView) -> list[Crossing]:
    """Return the crossings that go through the global scope, and are known to be a risk."""
    crossings = _gather(process, _is_global_and_unrelated, is_exhaustive=False)
    return [crossing for crossing in crossings if _is_risk(process, crossing)]


def find_captures(process: ProcessView) -> list[Crossing]:
    """Return the crossings from a system library into the wheel that loaded the library."""
    return [
        crossing
        for crossing in _gather(process, _is_capture, is_exhaustive=False)
        if not crossing.is_within_wheel and crossing.library != TEMPLATES
    ]


def find_every_crossing(process: ProcessView) -> list[Crossing]:
    """Return the crossings of every route, with the weak definitions and the type information."""
    crossings = _gather(process, _involves_a_package, is_exhaustive=True)
    return [crossing for crossing in crossings if not _must_stay_merged(crossing)]


def _is_global_and_unrelated(process: ProcessView, user: str, provider: str) -> bool:
    if process.is_runtime(provider) or not process.through_global_scope(user, provider):
        return False
    if process.owner(user) is not process.owner(provider):
        return True
    return process.is_apart(user, provider)


def _is_capture(process: ProcessView, user: str, provider: str) -> bool:
    return process.owner(user) is None and _route(process, user, provider) == "capture"


def _involves_a_package(process: ProcessView, user: str, provider: str) -> bool:
    if process.loader_of(user) is None and process.loader_of(provider) is None:
        return False
    return process.through_global_scope(user, provider) or process.owner(provider) is not None


def _is_risk(process: ProcessView, crossing: Crossing) -> bool:
    first = crossing.interpositions[0]
    is_cxx_support_code = crossing.library in (RUNTIME, TEMPLATES)
    if crossing.is_within_wheel:
        # The files of one build share much code on purpose, so only a named library counts.
        if crossing.library is None or is_cxx_support_code:
            return False
        return process.is_apart(first.user.path, first.provider.path)
    if crossing.victim is crossing.culprit:
        return False
    if crossing.culprit is None:
        # All code is built for the system's C++ runtime, even if a file has pieces of its own.
        if is_cxx_support_code:
            return False
        # One system library in place of another is not a matter of the wheels.
        if first.intended.owner is None:
            return False
    return True


def _must_stay_merged(crossing: Crossing) -> bool:
    """Tell whether a crossing is only the inline code that one build has linked together."""
    return crossing.is_within_wheel and crossing.route == "local" and crossing.library == TEMPLATES


def _route(process: ProcessView, user: str, provider: str) -> Route:
    if process.through_global_scope(user, provider):
        return "global"
    if process.owner(user) is None and process.owner(provider) is not None:
        return "capture"
    return "local"


def _gather(
    process: ProcessView, is_wanted: _BindingFilter, *, is_exhaustive: bool
) -> list[Crossing]:
    """Group the interpositions of the wanted bindings into crossings."""
    groups: dict[_CrossingKey, list[Interposition]] = defaultdict(list)
    for user, provider in _bound_pairs(process, is_wanted):
        victim = process.reached.get(user, process.loader_of(user))
        culprit = process.owner(provider)
        route = _route(process, user, provider)
        # Of an object that nothing calls, only the constructors run. A captured system library is
        # different, because a later package may call it.
        is_idle = user not in process.reached and route != "capture"

        by_library = find_interpositions(process, user, provider, is_exhaustive=is_exhaustive)
        for library, interposition in by_library:
            if is_idle and not is_exhaustive and not interposition.shares_objects:
                continue
            is_within_wheel = culprit is not None and interposition.intended.owner is culprit
            key = _CrossingKey(victim, culprit, library, route, is_within_wheel)
            groups[key].append(_without_calls(interposition) if is_idle else interposition)

    return [
        Crossing(
            victim=key.victim,
            culprit=key.culprit,
            library=key.library,
            route=key.route,
            is_within_wheel=key.is_within_wheel,
            interpositions=sorted(interpositions, key=_relevance),
        )
        for key, interpositions in groups.items()
    ]


def _bound_pairs(process: ProcessView, is_wanted: _BindingFilter) -> Iterator[tuple[str, str]]:
    """Yield the paths of each loaded object and of each other object to which it is bound."""
    loaded = process.bindings.objects
    for user, providers in process.bindings.bound.items():
        if user not in loaded:
            continue
        for provider in providers:
            if provider != user and provider in loaded and is_wanted(process, user, provider):
                yield user, provider


def _without_calls(interposition: Interposition) -> Interposition:
    return dataclasses.replace(interposition, stayed=frozenset(), split_interfaces=frozenset())


def _relevance(interposition: Interposition) -> _Relevance:
    user = interposition.user
    is_library = any(copy.whole for copy in user.libraries)
    return _Relevance(
        splits_no_interface=not interposition.split_interfaces,
        crosses_completely=not interposition.stayed,
        is_library_calling_itself=is_library and user is interposition.intended,
        negated_size=-len(interposition.crossed),
        path=user.path,
    )
