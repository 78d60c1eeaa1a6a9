"""Match the names that were typed with the modules and distributions of an environment."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import Dist
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.errors import WheelguardError

#: How alike, from 0 to 1, a known name must be to a mistyped name in order to be suggested.
_MIN_SIMILARITY = 0.7


@dataclass(frozen=True)
class Target:
    """A module to import. A module of the standard library has no distribution."""

    module: str
    dist: Dist | None
    #: The user asked for the distribution, so the choice of modules is open.
    whole: bool = False
    #: The user typed this very module.
    is_typed: bool = False

    @property
    def imports(self) -> tuple[str, ...]:
        """The modules that the target stands for."""
        if self.dist and self.whole:
            return self.dist.modules
        return (self.module,)


def for_distribution(dist: Dist) -> Target:
    """Return a distribution as one target. Without any module, it goes by its own name."""
    module = dist.modules[0] if dist.modules else dist.name
    return Target(module, dist, whole=True)


def resolve(
    names: Sequence[str], site: Site, interpreter: Interpreter, place: str | None = None
) -> list[Target]:
    """Return the targets in the order given, or with no names, all that have native code.

    ``place`` describes the environment for an error, where its path would mean nothing.
    """
    if not names:
        return [
            for_distribution(dist)
            for _, dist in sorted(site.distributions.items())
            if dist.native_files or _has_lost_native_code(dist)
        ]

    located = interpreter.locate(_top_level(name) for name in names if _is_module_name(name))
    targets = {}
    for name in names:
        target = _find_target(name, site, located)
        if target is None:
            raise WheelguardError(_not_found_message(name, site, place or interpreter.executable))
        # A distribution's name and its module's name can lead to the same target.
        targets[target.module, target.dist] = target
    return list(targets.values())


def among_installed(names: Sequence[str], site: Site, interpreter: Interpreter) -> list[str]:
    """Leave out the names that stand for no module and no distribution."""
    if not names:
        return []
    located = interpreter.locate(_top_level(name) for name in names if _is_module_name(name))
    return [name for name in names if _find_target(name, site, located)]


def _has_lost_native_code(dist: Dist) -> bool:
    """Say whether native files of a distribution's own packages are listed, but are gone."""
    if not dist.missing_native_files:
        return False
    # A RECORD can also list whole packages that were never in the wheel.
    return not dist.package_of or not dist.top_names.isdisjoint(dist.missing_top_names)


def _is_module_name(name: str) -> bool:
    return all(part.isidentifier() for part in name.split("."))


def _top_level(module: str) -> str:
    return module.partition(".")[0]


def _find_target(name: str, site: Site, located: Mapping[str, Sequence[str]]) -> Target | None:
    """Return the target for a name, which is tried as a module first and then as a distribution."""
    top = _top_level(name)
    editable = _editable_with_hook_for(top, site)
    if editable:
        return Target(name, editable, is_typed=True)

    dist = _distribution_named(name, site)
    if _is_module_name(name) and top in located:
        provider = _provider(name, located[top], site)
        if provider:
            return Target(name, provider, is_typed=True)
        if dist is None or not dist.modules:
            # The module is in the standard library or in the user's own code.
            return Target(name, dist=None, is_typed=True)
        if top in dist.missing_top_names and top not in dist.top_names:
            return for_distribution(dist)  # only an empty folder is left of the package
        if name in dist.modules:
            raise WheelguardError(
                f"import {name} finds {located[top][0]}, and not the installed "
                f"{dist.name}. Is that on PYTHONPATH?"
            )

    if dist is None:
        # The module may be gone from the disk, while its distribution is still installed.
        for other in site.distributions.values():
            if other.missing_files and name in other.modules:
                return Target(name, other, is_typed=True)
        return None
    if not dist.files and not dist.missing_files and not dist.requirements:
        raise WheelguardError(
            f"the metadata of {dist.name} does not say which files it has. Name its module instead."
        )
    return for_distribution(dist)


def _editable_with_hook_for(top: str, site: Site) -> Dist | None:
    """Return the editable install whose import hook provides a top-level module.

    The interpreter cannot tell, because it may have been asked without running the hook.
    """
    for dist in site.distributions.values():
        if dist.places and top in dist.package_of.values():
            return dist
    return None


def _distribution_named(name: str, site: Site) -> Dist | None:
    dist = site.distributions.get(canonicalize_name(name))
    if dist and dist.alias_of:
        return site.distributions.get(dist.alias_of)
    return dist


def _not_found_message(name: str, site: Site, place: str) -> str:
    known_names = set()
    for dist in site.distributions.values():
        known_names.add(dist.name)
        known_names.update(dist.modules)
    guesses = difflib.get_close_matches(name, sorted(known_names), n=1, cutoff=_MIN_SIMILARITY)

    message = f"no distribution or module is named {name!r} in {place}"
    if guesses:
        message += f". Did you mean {guesses[0]!r}?"
    return message


def _provider(module: str, top_paths: Sequence[str], site: Site) -> Dist | None:
    """Return the owner of a module's file, or else the owner of the nearest package above it."""
    _top, *submodules = module.split(".")
    for depth in range(len(submodules), -1, -1):
        for top_path in top_paths:
            owner = _owner_of_module("/".join([top_path, *submodules[:depth]]), site)
            if owner:
                return owner
    return None


def _owner_of_module(stem: str, site: Site) -> Dist | None:
    """Return the owner of the module at a path, which may lack its suffix."""
    for path in (stem, f"{stem}/__init__.py", f"{stem}.py"):
        owner = site.owner(site.resolve(path))
        if owner:
            return owner

    # What remains is an extension module, or a namespace package that one distribution fills.
    resolved = site.resolve(stem)
    prefixes = (f"{resolved}.", f"{resolved}/")
    owners = []
    for dist in site.distributions.values():
        if any(site.path(dist, file).startswith(prefixes) for file in dist.native_files):
            owners.append(dist)
    return owners[0] if len(owners) == 1 else None
