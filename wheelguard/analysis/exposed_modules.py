"""List the modules that a change to some packages can break, though no check imports them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.site import Site
from wheelguard.execution.records import Order
from wheelguard.imports.module_walker import opens_libraries
from wheelguard.imports.modules import Module, Modules

#: A part of a dotted name that belongs to tests, or to a program that an import would start.
_NOT_FOR_IMPORT = re.compile(r"tests?|test_\w*|conftest|setup|__main__|examples?|benchmarks?")
#: A plain shared library, which only looks like an extension module.
_LIBRARY_FILE = re.compile(r"(^|/)lib\w*\.so$")


def exposed_modules(environment: Environment, changed: Iterable[str]) -> list[Order]:
    """Return the modules of some distributions and of all that require them, in groups.

    Each group is for one process. A module that users import has a process to itself, since an
    earlier import could load what the module lacks. The many others of a package share one.
    """
    site = environment.site
    modules = Modules(site, environment.interpreter.suffixes)
    dists = [site.distributions[name] for name in changed if name in site.distributions]

    groups: list[Order] = []
    for dist in with_dependents(site, dists):
        alone = [name for name in dist.modules if is_for_import(name)]
        together = []
        for module in modules.of(dist):
            if not is_for_import(module.name):
                continue
            if _is_extension(module):
                if dist in dists and _is_public(module.name):
                    alone.append(module.name)
                else:
                    together.append(module.name)
            elif dist in dists and _is_public(module.name) and _opens_a_library(module):
                alone.append(module.name)
        groups += [(name,) for name in alone]
        if together:
            groups.append(tuple(sorted(together)))
    return list(dict.fromkeys(groups))


def with_dependents(site: Site, dists: Sequence[Dist]) -> list[Dist]:
    """Return some distributions, and then those that require one, directly or not."""
    names = {dist.name for dist in dists}
    found = list(dists)
    for _, other in sorted(site.distributions.items()):
        # An installation does not record its extras, so a requirement of any extra may be in use.
        if other not in found and not names.isdisjoint(other.may_require):
            found.append(other)
    for dist in found:  # the list grows, so this reaches the indirect dependents too
        found += [other for other in site.dependents(dist) if other not in found]
    return found


def is_for_import(name: str) -> bool:
    """Say whether a dotted name belongs neither to tests nor to a program."""
    return not any(_NOT_FOR_IMPORT.fullmatch(part) for part in name.split("."))


def _is_public(name: str) -> bool:
    return not any(part.startswith("_") for part in name.split("."))


def _is_extension(module: Module) -> bool:
    return module.is_extension and not _LIBRARY_FILE.search(module.file)


def _opens_a_library(module: Module) -> bool:
    return bool(module.dist.native_files) and opens_libraries(module)
