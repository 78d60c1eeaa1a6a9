"""List the fixes of an error that a wheel can carry, the least invasive first."""

from __future__ import annotations

import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from wheelguard.environment.site import Site
from wheelguard.guard.record import GuardFix
from wheelguard.host.facilities import FACILITIES
from wheelguard.model import BINDING_RULES, Finding, Fix, Hook
from wheelguard.rules.fix_snippets import is_module
from wheelguard.text.prose import listing

_MOST_COMBINED = 8


class Cost(IntEnum):
    """How much a fix changes in a process that does not need it."""

    #: One package no longer changes the process: it loads locally, or its setting is restored.
    CONTAINS = 0
    LOADS_A_LIBRARY = 1
    LOADS_A_LIBRARY_GLOBALLY = 2
    IMPORTS_A_PACKAGE = 3
    #: RTLD_DEEPBIND also bypasses a preloaded allocator or sanitizer.
    BINDS_DEEPLY = 4
    REPAIRS = 5
    #: It is cheap, but any other import of the package still fails.
    GUARDS_ONE_IMPORTER = 6


@dataclass(frozen=True)
class Candidate:
    """Hooks for the guard, or else the repair of a distribution."""

    cost: Cost
    advice: str = field(compare=False)
    hooks: tuple[Hook, ...] = ()
    repaired: str = ""
    #: It takes RTLD_GLOBAL away, and with it every finding of the same cause.
    removes_cause: bool = field(default=False, compare=False)

    def for_guard(self, errors: Sequence[Finding], site: Site) -> GuardFix:
        """Return the guard's record of these hooks, which were seen to remove some errors."""
        names = {name for each in errors for name in each.distributions}
        tops = {hook.module.partition(".")[0] for hook in self.hooks}
        dists = (
            dist
            for dist in site.distributions.values()
            if (dist.name in names and dist.native_files) or not tops.isdisjoint(dist.top_names)
        )
        return GuardFix(
            self.advice,
            self.hooks,
            tuple(sorted({each.id for each in errors})),
            dict(sorted((dist.name, dist.version) for dist in dists)),
            is_for_any_victim=self.cost < Cost.IMPORTS_A_PACKAGE,
            causes=tuple(sorted({each.cause for each in errors if self.removes_cause})),
            is_indirect=self.cost is Cost.GUARDS_ONE_IMPORTER,
        )


def choices(
    error: Finding, errors: Sequence[Finding], modules: Sequence[str], site: Site
) -> list[tuple[Candidate, ...]]:
    """List the sets of candidates to try for one of some errors, whose run imports ``modules``.

    Where a run has several causes, a set may have a candidate for each.
    """
    offered = {each.id: list(_candidates(each, modules, site)) for each in errors}
    own = offered[error.id]
    siblings = [offered[e.id] for e in errors if e is not error and {*e.orders} & {*error.orders}]
    products = itertools.product(own, *filter(None, siblings))
    combined = (tuple(dict.fromkeys(each)) for each in itertools.islice(products, 1000))
    sets: list[tuple[Candidate, ...]] = [(each,) for each in own]
    sets += sorted((each for each in combined if each[1:]), key=_costs)[:_MOST_COMBINED]
    if len(repairs := tuple(each for each in own if each.repaired)) > 1:
        sets.append(repairs)

    def rank(chosen: tuple[Candidate, ...]) -> tuple[Cost, int, int]:
        reach = sum(chosen[0] in each for each in offered.values())
        return _costs(chosen)[0], len(chosen), -reach

    return sorted(dict.fromkeys(sets), key=rank)


def _costs(chosen: Sequence[Candidate]) -> list[Cost]:
    return sorted((each.cost for each in chosen), reverse=True)


def _candidates(error: Finding, modules: Sequence[str], site: Site) -> Iterator[Candidate]:
    for fix in error.fixes:
        if fix.apply and fix.status != "failed":
            if fix.apply.hooks:
                yield from _from_hooks(fix, fix.apply.hooks, error, site)
            elif fix.kind == "preload":
                libraries = fix.apply.env["LD_PRELOAD"].split(":")
                yield from _loading_first(libraries, _triggers(error, modules, site), site)
    if FACILITIES == "linux" and error.rule in (*BINDING_RULES, "executable-stack"):
        for name in dict.fromkeys(copy.distribution for copy in error.copies):
            if name and name in site.distributions:
                advice = f"repair {name}, so that its libraries have private names"
                if error.rule == "executable-stack":
                    advice = f"repair {name}, so that it asks for no executable stack"
                yield Candidate(Cost.REPAIRS, advice, repaired=name)


def _from_hooks(fix: Fix, hooks: Sequence[Hook], error: Finding, site: Site) -> Iterator[Candidate]:
    """A fix may name a target that only imports the package at fault. Prefer that package."""
    cost = {
        "preload": Cost.LOADS_A_LIBRARY,
        "reorder": Cost.IMPORTS_A_PACKAGE,
        "deepbind": Cost.BINDS_DEEPLY,
    }.get(fix.kind)
    advice = fix.advice.partition(" (")[0]
    parties = list(filter(None, map(site.distributions.get, error.distributions)))
    if fix.kind == "load-local" and not hooks[0].after:
        advice = f"open {hooks[0].module}'s libraries with RTLD_GLOBAL turned off"
        yield Candidate(Cost.CONTAINS, advice, tuple(hooks), removes_cause=True)
        return
    # The first party changes the process, and the last is bound deeply. Any may come second.
    native = [each for each in parties if each.native_files]
    owners = (native if cost else parties[:1])[:: -1 if fix.kind == "deepbind" else 1]
    known = sys.stdlib_module_names.union(*(each.top_names for each in owners))
    wrappers = {hook.module for hook in hooks if hook.module.partition(".")[0] not in known}
    if wrappers and owners and (modules := owners[0].modules):
        moved = (
            Hook(name, hook.before, hook.after)
            for hook in hooks
            for name in (modules if hook.module in wrappers else [hook.module])
        )
        direct = " ".join(modules[0] if word in wrappers else word for word in advice.split())
        yield Candidate(cost or Cost.CONTAINS, direct, tuple(moved))
    if wrappers:
        advice += f", only where {listing(sorted(wrappers))} is imported"
    cost = Cost.GUARDS_ONE_IMPORTER if wrappers else cost or Cost.CONTAINS
    yield Candidate(cost, advice, tuple(hooks))


def _triggers(error: Finding, modules: Sequence[str], site: Site) -> list[str]:
    """Name the parties' modules. Whichever of them comes first has to load the library."""
    dists = filter(None, map(site.distributions.get, error.distributions))
    own = [name for dist in dists for name in dist.modules]
    others = (name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names)
    return sorted(filter(is_module, {*own} or {*others}))


def _loading_first(
    libraries: Sequence[str], triggers: Sequence[str], site: Site
) -> Iterator[Candidate]:
    """Do what ``LD_PRELOAD`` does, but no sooner than needed. A local load is often enough."""
    names = listing([os.path.basename(each) for each in libraries], 4)
    for cost, mode, how in (
        (Cost.LOADS_A_LIBRARY, "RTLD_LOCAL", ""),
        (Cost.LOADS_A_LIBRARY_GLOBALLY, "RTLD_GLOBAL", " with RTLD_GLOBAL"),
    ):
        calls = (f"ctypes.CDLL({_portable(each, site)}, ctypes.{mode})" for each in libraries)
        source = "\n".join(["import ctypes", *calls])
        advice = f"load {names}{how} before {' or '.join(triggers)} is imported"
        if triggers:
            yield Candidate(cost, advice, tuple(Hook(each, source) for each in triggers))


def _portable(library: str, site: Site) -> str:
    """Return an expression for a library that holds wherever the environment is."""
    return f"installed_file({site.label(library)!a})" if site.owner(library) else ascii(library)
