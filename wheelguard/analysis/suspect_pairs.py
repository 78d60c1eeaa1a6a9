"""Choose the pairs of targets that must be tried together, without comparing every pair."""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.registry import find_claims

#: Where more pairs contend for just the same names, each target meets only a few partners.
_MOST_ALIKE, _MOST_PARTNERS = 100, 3

_Pair = tuple[int, int]
_Hashes = npt.NDArray[np.uint64]


class _Key(NamedTuple):
    """A claim, apart from the process that has it."""

    rule: int
    is_imposed: bool
    path: str
    copy: str
    #: The distribution on whose behalf the file runs.
    party: str | None
    hashes: bytes

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """Unpickle equal keys as one object. Many processes share the claims of a dependency."""
        return _shared_key, tuple(self)


@functools.lru_cache(maxsize=1 << 16)
def _shared_key(*fields: Any) -> _Key:
    return _Key(*fields)


@dataclass(frozen=True)
class Exposure:
    """The claims of one target's process, in a compact form."""

    claims: frozenset[_Key]
    #: The target's own distribution, and the number of files in the process.
    party: str | None
    size: int

    @classmethod
    def of(cls, process: ProcessView) -> Exposure:
        """Apply the rules to the process of one target."""
        keys = []
        for rule, claim in find_claims(process):
            party = process.reached.get(claim.path) or process.loader_of(claim.path)
            name = party.name if party else None
            keys.append(_Key(rule, *claim[:3], name, _hashed(claim.names)))
        dist = next(iter(process.targets.values()))
        return cls(frozenset(keys), dist.name if dist else None, len(process.bindings.objects))


@functools.lru_cache(maxsize=8192)
def _hashed(names: frozenset[str]) -> bytes:
    """Return a sorted array of hashes. A collision only adds a pair."""
    encoded = "\0".join(names).encode("utf-8", "surrogatepass").split(b"\0") if names else []
    checksums, sizes = (np.fromiter(map(each, encoded), np.uint64) for each in (zlib.crc32, len))
    return np.sort(checksums | sizes << np.uint64(32)).tobytes()


@dataclass(frozen=True)
class SuspectPairs:
    """Pairs of targets, each in the order that is at risk."""

    pairs: list[_Pair]
    #: False if pairs were left out because other pairs have the same cause.
    is_exhaustive: bool


def suspect_pairs(exposures: Sequence[Exposure], *, names_every_party: bool) -> SuspectPairs:
    """Return pairs of indices. A file that several targets load is tried with one of them.

    A system library is imposed in the same way by whoever loads it. ``names_every_party`` keeps a
    pair for each of them.
    """
    holders: dict[_Key, list[int]] = defaultdict(list)
    for number in sorted(range(len(exposures)), key=lambda each: exposures[each].size):
        for key in exposures[number].claims:
            is_own = key.party == exposures[number].party
            holders[key].insert(0 if is_own else len(holders[key]), number)
    keys = sorted(holders, key=lambda key: (holders[key][0], key.path, key.copy, key.rule))

    if not names_every_party:
        keys = list({k._replace(party=None) if k.is_imposed else k: k for k in keys}.values())

    def pairs_of(ours: list[_Key], theirs: list[_Key]) -> set[_Pair]:
        found = set()
        for imposed, used in itertools.product(ours, theirs):
            # A target that imposes the same names itself has shown the result alone.
            users = (each for each in holders[used] if imposed not in exposures[each].claims)
            if imposed.copy != used.copy and (user := next(users, None)) is not None:
                # A target that also loads the file at risk may have loaded it first, and safely.
                others = (each for each in holders[imposed] if used not in exposures[each].claims)
                found.add((next(others, holders[imposed][0]), user))
        return found

    pairs, left_out = set[_Pair](), set[_Pair]()
    for rule in dict.fromkeys(key.rule for key in keys):
        for sides in _contending([key for key in keys if key.rule == rule]):
            imposing, using = (_by_target(side, holders) for side in sides)
            most = _MOST_PARTNERS if len(imposing) * len(using) > _MOST_ALIKE else len(using)
            rows = [_first(map(pairs_of, itertools.repeat(e), using), most) for e in imposing]
            columns = [_first(map(pairs_of, imposing, itertools.repeat(e)), most) for e in using]
            for taken, further in (*rows, *columns):
                pairs |= taken
                left_out |= further
    return SuspectPairs(sorted(pairs), left_out <= pairs)


def _first(partners: Iterable[set[_Pair]], most: int) -> tuple[set[_Pair], set[_Pair]]:
    """Return the pairs with the first partners that give any, and those with the next partner."""
    found = list(itertools.islice(filter(None, partners), most + 1))
    return set().union(*found[:most]), set().union(*found[most:])


def _contending(keys: Sequence[_Key]) -> Iterator[tuple[list[_Key], list[_Key]]]:
    """Yield the claims that impose one set of names with those that use an overlapping set."""
    contended = _contended_names(keys)
    classes: dict[bool, dict[bytes, list[_Key]]] = {True: {}, False: {}}
    for key, names in zip(keys, contended, strict=True):
        if len(names):
            classes[key.is_imposed].setdefault(names.tobytes(), []).append(key)
    imposers: dict[int, list[bytes]] = defaultdict(list)
    for imposed in classes[True]:
        for name in np.frombuffer(imposed, np.uint64).tolist():
            imposers[name].append(imposed)
    for used, users in classes[False].items():
        names = np.frombuffer(used, np.uint64).tolist()
        for imposed in dict.fromkeys(each for name in names for each in imposers[name]):
            yield classes[True][imposed], users


def _contended_names(keys: Sequence[_Key]) -> list[_Hashes]:
    """Keep, of each claim's names, those that are imposed and used, and have several copies."""
    arrays = [np.frombuffer(key.hashes, np.uint64) for key in keys]
    numbers = {copy: number for number, copy in enumerate({key.copy for key in keys})}
    own = [array for key, array in zip(keys, arrays, strict=True) if key.is_imposed]
    # A repeated hash does no harm, since a search always finds the first.
    if not len(imposed := np.sort(np.concatenate([np.zeros(0, np.uint64), *own]))):
        return [imposed] * len(keys)
    places = []
    first = np.full(len(imposed), -1)
    is_used, has_copies = np.zeros((2, len(imposed)), np.bool_)
    for key, array in zip(keys, arrays, strict=True):
        at = np.minimum(imposed.searchsorted(array), len(imposed) - 1)
        places.append(at := at[imposed[at] == array])
        if len(at):
            has_copies[at] |= (first[at] >= 0) & (first[at] != numbers[key.copy])
            first[at] = numbers[key.copy]
            is_used[at] |= not key.is_imposed
    is_contended = is_used & has_copies
    return [imposed[at[is_contended[at]]] for at in places]


def _by_target(keys: Sequence[_Key], holders: Mapping[_Key, Sequence[int]]) -> list[list[_Key]]:
    groups: dict[int, list[_Key]] = defaultdict(list)
    for key in keys:
        groups[holders[key][0]].append(key)
    return list(groups.values())
