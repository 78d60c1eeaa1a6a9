"""Choose the pairs of targets that must be tried together, without comparing every pair.

``scan`` does this for thousands of packages. So names are kept as arrays of hashes, and the names
that several claims share are found with NumPy.
"""

from __future__ import annotations

import functools
import itertools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from wheelguard.rules.process_view import ProcessView
from wheelguard.rules.registry import find_claims

#: Where more pairs than this contend for just the same names, each target meets only a few others.
_MOST_PAIRS_ALIKE = 100
_MOST_PARTNERS = 3

#: A name's hash has the name's length above its CRC-32.
_CHECKSUM_BITS = np.uint64(32)
#: So many names fit into the processor's cache.
_NAMES_IN_A_BATCH = 1024
_NO_COPY = -1

#: The indices of two targets. The first imposes names that the second uses.
_Pair = tuple[int, int]
_Hashes = npt.NDArray[np.uint64]


class _HashedClaim(NamedTuple):
    """A ``NameClaim`` in a compact form, which is equal in all the processes that have it."""

    #: The number of the rule that made the claim.
    rule: int
    is_imposed: bool
    path: str
    copy: str
    #: The distribution on whose behalf the file runs.
    party: str | None
    #: The sorted hashes of the names. Unlike an array, bytes can be part of a key.
    hashes: bytes

    def __reduce__(self) -> tuple[object, tuple[object, ...]]:
        """Receive equal claims from workers as one object. Targets share a dependency's claims."""
        return _shared_claim, tuple(self)


@functools.lru_cache(maxsize=65536)
def _shared_claim(*fields: Any) -> _HashedClaim:
    return _HashedClaim(*fields)


@dataclass(frozen=True)
class TargetClaims:
    """The claims of one target's process, in a compact form."""

    claims: frozenset[_HashedClaim]
    #: The target's own distribution.
    party: str | None
    file_count: int

    @classmethod
    def of(cls, process: ProcessView) -> TargetClaims:
        """Apply the rules to the process of one target."""
        claims = []
        for rule, claim in find_claims(process):
            party = process.reached.get(claim.path) or process.loader_of(claim.path)
            claims.append(
                _HashedClaim(
                    rule=rule,
                    is_imposed=claim.is_imposed,
                    path=claim.path,
                    copy=claim.copy,
                    party=party.name if party else None,
                    hashes=_hash_names(claim.names),
                )
            )
        dist = next(iter(process.targets.values()))
        return cls(
            claims=frozenset(claims),
            party=dist.name if dist else None,
            file_count=len(process.bindings.objects),
        )


@functools.lru_cache(maxsize=8192)
def _hash_names(names: frozenset[str]) -> bytes:
    """Return a sorted array of hashes. A collision only adds a pair."""
    checksums: list[int] = []
    lengths: list[int] = []
    remaining = iter(names)
    while batch := list(itertools.islice(remaining, _NAMES_IN_A_BATCH)):
        # One call of encode for many names is much faster than one call for each name.
        encoded = "\0".join(batch).encode("utf-8", "surrogatepass").split(b"\0")
        checksums += map(zlib.crc32, encoded)
        lengths += map(len, encoded)
    hashes = np.array(lengths, np.uint64) << _CHECKSUM_BITS | np.array(checksums, np.uint64)
    return np.sort(hashes).tobytes()


@dataclass(frozen=True)
class SuspectPairs:
    """Pairs of targets, each in the order that is at risk."""

    pairs: list[_Pair]
    #: False if pairs were left out because other pairs have the same cause.
    is_exhaustive: bool


def suspect_pairs(exposures: Sequence[TargetClaims], *, names_every_party: bool) -> SuspectPairs:
    """Return pairs of indices. A file that several targets load is tried with one of them.

    A system library is imposed in the same way by whoever loads it. ``names_every_party`` keeps a
    pair for each of those packages.
    """
    chooser = _PairChooser(exposures)
    claims = chooser.sorted_claims()
    if not names_every_party:
        claims = _one_party_for_each_imposed_file(claims)

    claims_by_rule: dict[int, list[_HashedClaim]] = defaultdict(list)
    for claim in claims:
        claims_by_rule[claim.rule].append(claim)
    for claims_of_rule in claims_by_rule.values():
        for imposed, used in _contending_claims(claims_of_rule):
            chooser.add_pairs(imposed, used)
    return chooser.result()


def _one_party_for_each_imposed_file(claims: Iterable[_HashedClaim]) -> list[_HashedClaim]:
    distinct = {}
    for claim in claims:
        key = claim._replace(party=None) if claim.is_imposed else claim
        distinct[key] = claim
    return list(distinct.values())


class _PairChooser:
    """Turns claims that contend for a name into pairs of the targets that have those claims."""

    def __init__(self, exposures: Sequence[TargetClaims]) -> None:
        self._exposures = exposures
        self._pairs: set[_Pair] = set()
        self._left_out: set[_Pair] = set()

        #: For each claim, the targets that have it, the best to try first. The best belongs to the
        #: claim's own distribution. After those come the targets that load the fewest files.
        self._holders: dict[_HashedClaim, list[int]] = defaultdict(list)
        targets = sorted(range(len(exposures)), key=lambda target: exposures[target].file_count)
        for target in targets:
            exposure = exposures[target]
            for claim in exposure.claims:
                if claim.party == exposure.party:
                    self._holders[claim].insert(0, target)
                else:
                    self._holders[claim].append(target)

    def sorted_claims(self) -> list[_HashedClaim]:
        """Return the claims of all targets, each once, in the order of their best targets."""
        holders = self._holders
        return sorted(
            holders, key=lambda claim: (holders[claim][0], claim.path, claim.copy, claim.rule)
        )

    def add_pairs(self, imposed: Iterable[_HashedClaim], used: Iterable[_HashedClaim]) -> None:
        """Pair the targets that impose some names with the targets that use those names."""
        imposers = self._group_by_target(imposed)
        users = self._group_by_target(used)
        has_too_many = len(imposers) * len(users) > _MOST_PAIRS_ALIKE
        limit = _MOST_PARTNERS if has_too_many else len(users)

        # Generators, so that the partners beyond the limit cost nothing.
        for imposer in imposers:
            self._add_partners((self._pairs_between(imposer, user) for user in users), limit)
        for user in users:
            self._add_partners((self._pairs_between(imposer, user) for imposer in imposers), limit)

    def result(self) -> SuspectPairs:
        """Return all the pairs that were added."""
        # A pair that one of its targets left out may have been added for the other target.
        return SuspectPairs(sorted(self._pairs), is_exhaustive=self._left_out <= self._pairs)

    def _group_by_target(self, claims: Iterable[_HashedClaim]) -> list[list[_HashedClaim]]:
        groups: dict[int, list[_HashedClaim]] = defaultdict(list)
        for claim in claims:
            best_target = self._holders[claim][0]
            groups[best_target].append(claim)
        return list(groups.values())

    def _add_partners(self, pairs_by_partner: Iterable[set[_Pair]], limit: int) -> None:
        """Add one target's pairs with its first partners, and note if a further partner exists."""
        partners = 0
        for pairs in pairs_by_partner:
            if not pairs:
                continue
            if partners == limit:
                self._left_out |= pairs
                return
            self._pairs |= pairs
            partners += 1

    def _pairs_between(
        self, imposed_claims: Sequence[_HashedClaim], used_claims: Sequence[_HashedClaim]
    ) -> set[_Pair]:
        pairs = set()
        for imposed in imposed_claims:
            for used in used_claims:
                if imposed.copy == used.copy:
                    continue
                # A target that imposes the same names itself has shown the result alone.
                user = self._best_target(having=used, lacking=imposed)
                if user is None:
                    continue
                # A target that also loads the file at risk may have loaded it first, and safely.
                imposer = self._best_target(having=imposed, lacking=used)
                if imposer is None:
                    imposer = self._holders[imposed][0]
                pairs.add((imposer, user))
        return pairs

    def _best_target(self, *, having: _HashedClaim, lacking: _HashedClaim) -> int | None:
        for target in self._holders[having]:
            if lacking not in self._exposures[target].claims:
                return target
        return None


def _contending_claims(
    claims: Sequence[_HashedClaim],
) -> Iterator[tuple[list[_HashedClaim], list[_HashedClaim]]]:
    """Yield the claims that impose one set of names, with those that use an overlapping set."""
    # Claims that contend for just the same names are handled as one group.
    imposed_groups: dict[bytes, list[_HashedClaim]] = defaultdict(list)
    used_groups: dict[bytes, list[_HashedClaim]] = defaultdict(list)
    for claim, names in zip(claims, _contended_names(claims), strict=True):
        if names.size:
            groups = imposed_groups if claim.is_imposed else used_groups
            groups[names.tobytes()].append(claim)

    imposed_sets = list(imposed_groups)
    index = _SetIndex(imposed_sets)
    for used_set, users in used_groups.items():
        for number in index.overlapping(_as_array(used_set)):
            yield imposed_groups[imposed_sets[number]], users


class _SetIndex:
    """Finds the sets that have a name. There may be millions of names, so it has only arrays."""

    def __init__(self, sets: Sequence[bytes]) -> None:
        names = _as_array(b"".join(sets))
        sizes = np.array([_as_array(hashes).size for hashes in sets], np.intp)
        order = names.argsort()
        #: The names of all sets, sorted, and the number of the set that each came from.
        self._names = names[order]
        self._set_numbers = np.arange(len(sets)).repeat(sizes)[order]

    def overlapping(self, names: _Hashes) -> list[int]:
        """Return the numbers of the sets that have any of some names."""
        starts = self._names.searchsorted(names, side="left")
        lengths = self._names.searchsorted(names, side="right") - starts
        # Each name has a run of positions. This lists the positions of all runs, one after another.
        places_in_list = lengths.cumsum() - lengths
        positions = (starts - places_in_list).repeat(lengths) + np.arange(lengths.sum())
        return sorted(set(self._set_numbers[positions].tolist()))


def _contended_names(claims: Sequence[_HashedClaim]) -> list[_Hashes]:
    """Keep, of each claim's names, those that are imposed and used, and have several copies."""
    imposed = _imposed_names(claims)
    if not imposed.size:
        return [imposed for _ in claims]

    copies = {claim.copy for claim in claims}
    copy_numbers = {copy: number for number, copy in enumerate(copies)}

    # These three arrays have one entry for each imposed name.
    last_copy = np.full(imposed.size, _NO_COPY)
    has_several_copies = np.zeros(imposed.size, np.bool_)
    is_used = np.zeros(imposed.size, np.bool_)

    positions_by_claim = []
    for claim in claims:
        positions = _positions_in(imposed, _as_array(claim.hashes))
        positions_by_claim.append(positions)
        if not positions.size:
            continue
        copy = copy_numbers[claim.copy]
        earlier = last_copy[positions]
        had_another_copy = (earlier != _NO_COPY) & (earlier != copy)
        has_several_copies[positions[had_another_copy]] = True
        last_copy[positions] = copy
        if not claim.is_imposed:
            is_used[positions] = True

    is_contended = is_used & has_several_copies
    contended = []
    for positions in positions_by_claim:
        contended_positions = positions[is_contended[positions]]
        contended.append(imposed[contended_positions])
    return contended


def _imposed_names(claims: Iterable[_HashedClaim]) -> _Hashes:
    """Return the sorted hashes of all the names that some claims impose."""
    hashes = b"".join(claim.hashes for claim in claims if claim.is_imposed)
    # A repeated hash does no harm, since a search always finds the first.
    return np.sort(_as_array(hashes))


def _positions_in(sorted_names: _Hashes, names: _Hashes) -> npt.NDArray[np.intp]:
    """Return the positions of those names that a sorted array has."""
    # For a name that is greater than all, the search gives the position after the end.
    positions = np.minimum(sorted_names.searchsorted(names), sorted_names.size - 1)
    is_found = sorted_names[positions] == names
    found: npt.NDArray[np.intp] = positions[is_found]
    return found


def _as_array(hashes: bytes) -> _Hashes:
    return np.frombuffer(hashes, np.uint64)
