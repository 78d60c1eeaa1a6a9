"""Recognise the pure-Python packages whose import opens a native library."""

from __future__ import annotations

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.imports.dry_run.process import Loadable, SystemAnswers, is_part_of_libc
from wheelguard.imports.dry_run.remedies import ImportTrials
from wheelguard.imports.dry_run.selection import ModuleSelection
from wheelguard.imports.module_walker import opens_libraries
from wheelguard.imports.modules import Modules, is_public
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.system.wanted_library import WantedLibrary


class _CompleteSystem(SystemAnswers):
    """A system that has every library which is asked for by its name."""

    machine = ""
    python = ()
    variables = ()

    def has(self, loadable: Loadable) -> bool:
        return isinstance(loadable, WantedLibrary)

    def loads(self, loadable: Loadable) -> bool:
        return self.has(loadable)

    def program_defines(self, symbol: str) -> bool:
        return True


def has_wrapper(site: Site) -> bool:
    """Tell whether the Python code of any distribution opens a library."""
    predictor = ImportPredictor(Modules(site))
    return any(wrapper_module(dist, predictor) for dist in site.distributions.values())


def wrapper_module(dist: Dist, predictor: ImportPredictor) -> str | None:
    """Find a public top-level module that opens a library, itself or in a public module inside."""
    selection = ModuleSelection(dist, predictor.modules)
    if not selection.may_load:
        return None
    modules = predictor.modules.of(dist)
    files = {module.file for module in modules if opens_libraries(module)}
    for name in dist.modules:
        if not is_public(name):
            continue
        for call in predictor.opens(name, [name]):
            location = call.cause.location
            if location and location.file in files:
                return name

    # The library may be opened through helper functions, or only by a module inside the package.
    for name in filter(is_public, dist.modules):
        inside = [other for other in selection.public_modules if f"{other}.".startswith(f"{name}.")]
        asked = ImportTrials(selection, _CompleteSystem(), inside).run().process.asked
        if any(isinstance(item, WantedLibrary) and not is_part_of_libc(item) for item in asked):
            return name
    return None
