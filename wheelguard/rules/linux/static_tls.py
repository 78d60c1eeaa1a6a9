"""The libraries need more static TLS than the loader has spare."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wheelguard.actions.action import FixAction
from wheelguard.actions.process import PreloadOnceInstalled
from wheelguard.environment.distribution import Dist
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import SetVariable
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.library_copies import unnamed_copy
from wheelguard.rules.linux.tls_demand import TUNABLE, glibc_of, requests_of, reserve_of
from wheelguard.rules.linux.tls_reserve import EM_386, EM_ARM, EM_X86_64, TlsRefusal, TlsReserve
from wheelguard.rules.linux.tls_shortage import TlsShortage
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing

_LOADER_ERRORS = PATTERNS["static-tls"]
#: From this release on, the most used systems have backported the limit for TLS descriptors.
_MOSTLY_BACKPORTED = (2, 28)
_MOST_COPIES = 8
#: The bytes of the reserve that one name of a claim stands for.
_BYTES_PER_NAME = 8
#: The machines on which GCC calls the dialect without descriptors "gnu", and not "trad".
_MACHINES_WITH_GNU_DIALECT = (EM_386, EM_ARM, EM_X86_64)
#: LD_PRELOAD has no way to quote these characters.
_PRELOAD_SEPARATOR = re.compile("[ :]")


@dataclass(frozen=True, kw_only=True)
class _ShortageAccount:
    """The parts of the hazard that depend on whether TLS descriptors caused the shortage."""

    summary: str
    explanation: str
    distributions: list[Dist]
    files: list[BinaryFile]
    rebuilds: list[FixAction]
    reorder: tuple[str, str] | None = None


class _RoomSetting(NamedTuple):
    """An environment variable that makes room, as an undo and as advice."""

    undo: Experiment | None
    advice: FixAction | None


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """Yield the bytes of the reserve that a target takes, and those that it needs.

    A first import takes bytes from the start of the reserve, and a second import needs those at
    the end. So the two ranges overlap exactly if the reserve is too small for both.
    """
    requests = process.shared(requests_of)
    if not requests:
        return
    reserve = process.shared(reserve_of)
    taken, refusals = reserve.allocate(requests)
    if not taken or refusals:
        return

    taken_bytes = 0
    needed_bytes = 0
    for request, size in taken.items():
        taken_bytes += size
        # Descriptors that come after the last required block can do without room.
        if request.is_required:
            needed_bytes = taken_bytes

    largest = max(taken, key=lambda request: taken[request])
    path = largest.file.path
    copy = repr([request.file.path for request in taken])
    from_start = _names_of_bytes(0, taken_bytes)
    at_end = _names_of_bytes(reserve.size - needed_bytes, reserve.size)
    yield NameClaim(is_imposed=True, path=path, copy=copy, names=from_start)
    yield NameClaim(is_imposed=False, path=path, copy=copy, names=at_end)


def _names_of_bytes(start: int, end: int) -> frozenset[str]:
    return frozenset(str(offset // _BYTES_PER_NAME) for offset in range(start, end))


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find a lack of static TLS: by the loader's error in a run, or else by the model."""
    failure = process.failure_saying(_LOADER_ERRORS)
    if process.is_observed:
        is_short = failure is not None
    else:
        requests = process.shared(requests_of)
        is_short = bool(requests) and process.shared(reserve_of).refuses(requests)
    if is_short:
        yield _hazard(TlsShortage(process, failure))


def _hazard(shortage: TlsShortage) -> Hazard:
    refusal = shortage.refusal_by_descriptors
    if refusal is None:
        account = _account_of_sizes(shortage)
    else:
        account = _account_of_descriptors(shortage, refusal)

    summary = account.summary
    is_mild = False
    if shortage.is_only_on_old_glibc:
        summary = f"before glibc 2.32, {summary}"
        is_mild = glibc_of(shortage.process) >= _MOSTLY_BACKPORTED

    setting = _tunable_setting(shortage) if _has_tunable(shortage) else _preload_setting(shortage)
    actions = list(account.rebuilds)
    if setting.advice is not None:
        actions.insert(0, setting.advice)

    return Hazard(
        rule="static-tls",
        risk=_risk(shortage),
        summary=summary,
        explanation=account.explanation,
        distributions=tuple(dist.name for dist in account.distributions),
        copies=tuple(unnamed_copy(file) for file in account.files),
        fixes=tuple(actions),
        reorder=account.reorder,
        is_mild=is_mild,
        undo=setting.undo,
        signs=FailureSigns(clues=frozenset(_LOADER_ERRORS.split("|")), is_decisive=True),
    )


def _risk(shortage: TlsShortage) -> Risk:
    if shortage.failure is not None:
        return Risk.LIKELY
    if shortage.is_certain and not shortage.is_only_on_old_glibc:
        return Risk.LIKELY
    return Risk.POSSIBLE


def _general_summary(distributions: Sequence[Dist]) -> str:
    names = listing([dist.name for dist in distributions])
    return f"static TLS runs out for {names or 'the process'}"


def _account_of_sizes(shortage: TlsShortage) -> _ShortageAccount:
    """Describe a shortage among the files that require static TLS."""
    process = shortage.process
    files = [*shortage.largest_files, *shortage.named_files]
    parties = dict.fromkeys(process.loader_of(file.path) for file in files)
    distributions = [party for party in parties if party]
    if not distributions:
        distributions = process.suspects_of(shortage.failure)

    rebuilds = [
        fixes.rebuild(file.owner, f"build {file.name} with -ftls-model=global-dynamic")
        for file in shortage.largest_files
        if file.owner
    ]
    return _ShortageAccount(
        summary=_general_summary(distributions),
        explanation=_explain_sizes(shortage),
        distributions=distributions,
        files=shortage.required_files,
        rebuilds=rebuilds,
    )


def _explain_sizes(shortage: TlsShortage) -> str:
    needs = [f"{file.label} ({file.elf.tls_size:,})" for file in shortage.required_files]
    listed = f": {listing(needs, most=4)}" if needs else ""
    total = shortage.required_bytes
    spare = shortage.reserve.size
    start = (
        "Libraries that access thread-local variables at fixed offsets share a block whose "
        f"size is set at start-up. About {spare:,} bytes are free"
    )
    if total > spare:
        return f"{start}, but {total:,} are needed{listed}."
    if shortage.is_explained_by_size:
        return f"{start}. {total:,} are needed, and more for their alignment{listed}."
    return (
        f"{start}, and wheelguard counts only {total:,} that are needed{listed}. So the size "
        "does not explain the error. The loader also refuses a block that is aligned too "
        "strictly or already in use, and before glibc 2.22 it limits the number of blocks."
    )


def _account_of_descriptors(shortage: TlsShortage, refusal: TlsRefusal) -> _ShortageAccount:
    """Describe a shortage in which TLS descriptors took the room that another file requires."""
    culprits = shortage.culprits(refusal)
    victim = shortage.victim(refusal, culprits)
    other_culprits = [dist for dist in culprits if dist is not victim]
    distributions = list(culprits)
    if victim is not None and victim not in culprits:
        distributions.append(victim)

    if other_culprits and victim is not None:
        names = listing([dist.name for dist in other_culprits])
        verb = "uses" if len(other_culprits) == 1 else "use"
        summary = f"{names} {verb} up the static TLS that {victim.name} needs"
    else:
        summary = _general_summary(distributions)

    takers = [request.file for request in refusal.taken if shortage.party_of(request) in culprits]
    takers.sort(key=lambda file: file.elf.tls_size, reverse=True)
    return _ShortageAccount(
        summary=summary,
        explanation=_explain_descriptors(shortage, refusal),
        distributions=distributions,
        files=[*takers[: _MOST_COPIES - 1], refusal.request.file],
        rebuilds=_rebuilds_without_descriptors(refusal, culprits),
        reorder=shortage.better_order(refusal, other_culprits),
    )


def _explain_descriptors(shortage: TlsShortage, refusal: TlsRefusal) -> str:
    file_counts = Counter(shortage.party_of(request) for request in refusal.taken)
    takers = []
    for party, size in shortage.bytes_by_party(refusal).most_common():
        name = party.name if party else "the interpreter and the system"
        takers.append(f"{name} ({size:,} bytes in {counted(file_counts[party], 'file')})")

    file = refusal.request.file
    reserve = shortage.reserve
    text = (
        f"{file.label} needs {file.elf.tls_size:,} bytes of static TLS, a block whose size is "
        f"set at start-up. About {reserve.size:,} bytes are spare, and "
        f"{sum(refusal.taken.values()):,} are already taken, by {listing(takers, most=4)}. Files "
        "that use TLS descriptors do not need that room, but "
    )
    if reserve.share is not None:
        return f"{text}glibc gives them up to {reserve.share:,} bytes of it."
    text += "glibc before 2.32 gives it to them until none is left."
    if shortage.is_glibc_assumed:
        oldest = ".".join(str(number) for number in glibc_of(shortage.process))
        text += f" The wheels' tags allow glibc {oldest} and later."
    if not TlsReserve.tunable().refuses(shortage.requests):
        text += " There is room from 2.32 on, and with a backport of that change, as in RHEL 8."
    return text


def _rebuilds_without_descriptors(refusal: TlsRefusal, culprits: Sequence[Dist]) -> list[FixAction]:
    """Advise the publishers whose descriptors took the room to build without descriptors."""
    users = {
        request.user.owner: request.user for request in refusal.taken if not request.is_required
    }
    actions = []
    for dist, user in users.items():
        if dist is None or dist not in culprits:
            continue
        dialect = "gnu" if user.elf.machine in _MACHINES_WITH_GNU_DIALECT else "trad"
        change = f"build without TLS descriptors: GCC's -mtls-dialect={dialect}"
        actions.append(fixes.rebuild(dist, change))
    return actions


def _has_tunable(shortage: TlsShortage) -> bool:
    """Tell whether a glibc that runs out of room can have the tunable that enlarges the reserve."""
    if shortage.reserve.share is not None:
        return True
    return shortage.is_glibc_assumed and not shortage.is_only_on_old_glibc


def _tunable_setting(shortage: TlsShortage) -> _RoomSetting:
    process = shortage.process
    value = process.glibc_search.tunables_with(TUNABLE, shortage.sufficient_share())
    return _RoomSetting(
        undo=SetVariable("GLIBC_TUNABLES", value),
        advice=fixes.export(process, "enlarge the block (glibc 2.32+)", "GLIBC_TUNABLES", value),
    )


def _preload_setting(shortage: TlsShortage) -> _RoomSetting:
    files = shortage.files_to_preload()
    paths = [file.path for file in files]
    if not paths or any(_PRELOAD_SEPARATOR.search(path) for path in paths):
        return _RoomSetting(undo=None, advice=None)

    names = listing([file.name for file in files])
    preloading = SetVariable("LD_PRELOAD", ":".join(paths))
    undo = preloading.described_as(f"the loader counts {names} at start-up")
    # Other programs inherit the variable, and cannot load an extension module.
    if any(file.is_extension for file in files):
        return _RoomSetting(undo, advice=None)
    # A file in a wheel that is not installed has no path yet.
    if any(file.owner and file.owner.wheel for file in files):
        return _RoomSetting(undo, PreloadOnceInstalled(tuple(file.label for file in files)))
    return _RoomSetting(undo, fixes.preload(shortage.process, f"load {names} at start-up", *paths))
