"""Match the names that were typed with the modules and distributions of an environment."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.sources.distribution import Dist
from wheelguard.sources.interpreter import Interpreter
from wheelguard.sources.site import Site


@dataclass(frozen=True)
class Target:
    """A module to import. One of the standard library has no distribution."""

    module: str
    dist: Dist | None
    #: The user asked for the distribution, so the choice of module is open.
    whole: bool = False


def resolve(
    names: Sequence[str], site: Site, interpreter: Interpreter, place: str | None = None
) -> list[Target]:
    """The targets in the order given; with no names, every distribution with native code.

    ``place`` describes the environment for an error, where its path would mean nothing.
    """
    if not names:
        dists = [dist for _, dist in sorted(site.distributions.items()) if dist.native_files]
        return [Target(module, dist, whole=True) for dist in dists for module in dist.modules]
    located = interpreter.locate(name.partition(".")[0] for name in names if _is_module(name))
    targets: dict[str, Target] = {}
    for name in names:
        for target in _resolve(name, site, located, place or interpreter.executable):
            targets.setdefault(target.module, target)
    return list(targets.values())


def _is_module(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _resolve(name: str, site: Site, located: dict[str, list[str]], place: str) -> list[Target]:
    dist = site.distributions.get(canonicalize_name(name))
    if _is_module(name) and name.partition(".")[0] in located:
        provider = _provider(name, located[name.partition(".")[0]], site)
        if provider or not dist or not dist.modules:
            whole = provider is not None and provider is dist
            return [Target(name, provider, whole)]
    if dist and dist.modules:
        return [Target(module, dist, whole=True) for module in dist.modules]
    if dist:
        raise WheelguardError(f"{name} is installed, but has no module to import")
    known = {n for each in site.distributions.values() for n in (each.name, *each.modules)}
    guesses = difflib.get_close_matches(name, sorted(known), n=1, cutoff=0.7)
    raise WheelguardError(
        f"no distribution or module is named {name!r} in {place}"
        + (f". Did you mean {guesses[0]!r}?" if guesses else "")
    )


def _provider(module: str, places: list[str], site: Site) -> Dist | None:
    """Who owns the module's file, or else that of the nearest package above it."""
    parts = module.split(".")[1:]
    for depth in range(len(parts), -1, -1):
        for place in places:
            stem = "/".join([place, *parts[:depth]])
            for path in (stem, f"{stem}/__init__.py", f"{stem}.py"):
                if owner := site.owner(site.resolve(path)):
                    return owner
            # An extension module, or a namespace package that only one distribution fills.
            prefixes = (f"{site.resolve(stem)}.", f"{site.resolve(stem)}/")
            owners = [
                dist
                for dist in site.distributions.values()
                if any(site.path(dist, file).startswith(prefixes) for file in dist.native_files)
            ]
            if len(owners) == 1:
                return owners[0]
    return None
