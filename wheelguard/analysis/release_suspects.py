"""Name the distributions whose releases may be the cause of a failure."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

from wheelguard.actions.packages import PinAnotherRelease
from wheelguard.analysis.attribution import Attribution
from wheelguard.analysis.cases import Case
from wheelguard.analysis.ranking import RankedFailure
from wheelguard.environment.distribution import Dist, Owner

_MOST_MAIN_SUSPECTS = 5
_MOST_FURTHER_SUSPECTS = 8
_PATH = re.compile(r"(?:[A-Za-z]:)?[/\\][^\s'\"():]+")
#: A module in quotes, or the module of a class as in ``numpy.dtype``.
_MODULE = re.compile(r"""['"`](\w+)[\w.]*['"`]|(?<![\w./-])(\w+)\.\w""")


class ReleaseSuspects(NamedTuple):
    """The names of the distributions to move, the likeliest first."""

    #: Those that the failure or its hazard points to.
    main: list[str]
    #: What those depend on, and the other native code in the process.
    further: list[str]


def release_suspects(error: Attribution) -> ReleaseSuspects:
    """Take the suspects from the hazard, the traceback, the loader and the requirements."""
    case = error.case
    if case.holder.environment is None:
        return ReleaseSuspects([], [])
    site = case.holder.environment.site
    running = failing_code(error.ranked)
    parties = error.hazard.distributions if error.hazard else ()
    main = _distributions(
        [*map(site.distributions.get, parties), *running[:1], *_named_in(error.ranked)]
    )
    if running:
        main += native_dependencies(running[0], case)[:2]
    targets = _distributions(error.ranked.record.targets.values())
    # A failure counts in the shortest order that has it, so each target has a part in it.
    main = _distributions([*main, *running, *targets])

    further: list[Dist] = []
    for dist in main:
        further += site.dependencies(dist)[0]
    loaded = case.holder.loaded
    further.sort(key=lambda dist: (dist not in loaded, not dist.native_files))
    further = _distributions([*main[_MOST_MAIN_SUSPECTS:], *further, *loaded])
    main = main[:_MOST_MAIN_SUSPECTS]
    further = [dist for dist in further if dist not in main][:_MOST_FURTHER_SUSPECTS]
    return ReleaseSuspects([dist.name for dist in main], [dist.name for dist in further])


def may_be_a_release(error: Attribution) -> bool:
    """Say whether to advise a search for other releases, although no experiment speaks for it."""
    if error.case.holder.environment is None or error.case.is_flaky:
        return False
    if error.hazard:
        return any(isinstance(action, PinAnotherRelease) for action in error.hazard.fixes)
    if error.ranked.failure.site.is_users_message:
        return False
    return any(dist.is_on_indexes for dist in failing_code(error.ranked))


def failing_code(ranked: RankedFailure) -> list[Dist]:
    """List the distributions whose code was running at a failure, the innermost first."""
    failure = ranked.failure
    owners: list[Owner | None] = list(failure.site.native.values())
    if environment := ranked.record.environment:
        site = environment.site
        for frame in reversed((*failure.frames, *failure.worker_frames)):
            owners.append(site.owner(site.resolve(frame.file)))
    for group in (failure.site.called, failure.site.used):
        owners += sorted(group, key=lambda owner: owner.name)
    owners.append(ranked.record.targets.get(failure.step.target or ""))
    return _distributions(owners)


def native_dependencies(dist: Dist, case: Case) -> list[Dist]:
    """List the direct dependencies whose native code the failing process had, the latest first."""
    return [other for other in reversed(case.holder.loaded) if other.name in dist.requires]


def _named_in(ranked: RankedFailure) -> list[Dist]:
    """List the owners of the files and the modules that a failure's message names."""
    assert ranked.holder.environment is not None
    site = ranked.holder.environment.site
    text = f"{ranked.failure.detail}\n{ranked.failure.causes}"
    owners = [site.owner(site.resolve(path)) for path in _PATH.findall(text)]
    modules = {quoted or dotted for quoted, dotted in _MODULE.findall(text)}
    for dist in site.distributions.values():
        if not modules.isdisjoint(dist.package_of.values()):
            owners.append(dist)
    return _distributions(owners)


def _distributions(owners: Iterable[Owner | None]) -> list[Dist]:
    dists = []
    for owner in dict.fromkeys(owners):
        if isinstance(owner, Dist) and owner.kind == "distribution":
            dists.append(owner)
    return dists
