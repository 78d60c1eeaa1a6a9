"""Predict from the source which modules to import, so that each target's native code loads."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.environment.environment import Environment
from wheelguard.environment.targets import Target
from wheelguard.execution import probe_registry
from wheelguard.imports.modules import Module, Modules, is_public
from wheelguard.imports.predictor import ImportPredictor
from wheelguard.imports.wrappers import wrapper_module

#: How many other modules are tried in place of one target. Each costs a process.
MOST_CANDIDATES = 4

#: A plain shared library, which only looks like an extension module.
_LIBRARY_FILE = re.compile(r"(^|/)lib\w*\.so$")
#: The name of a module that is meant to be run, and not imported.
_PROGRAM_NAME = re.compile(r"\.(__main__|test|conftest|setup)")
_OPENING_CALL = re.compile(rb"CDLL|LoadLibrary|dlopen")


class EntryPoints:
    """Finds the modules whose import loads native code. It reads the source, and runs nothing."""

    def __init__(self, environment: Environment) -> None:
        self.modules = Modules(environment.site, environment.interpreter.suffixes)
        self._predictor = ImportPredictor(self.modules)

    def predicted(self, targets: Sequence[Target]) -> dict[str, Dist | None]:
        """Return the modules to import for the targets, each with its distribution."""
        modules: dict[str, Dist | None] = {}
        for target in targets:
            for name in target.imports:
                modules.setdefault(self._best_module(name, target), target.dist)
        return modules

    def wrappers(self) -> dict[str, Dist]:
        """Return the modules of pure-Python distributions whose import opens a library itself."""
        wrappers = {}
        for _, dist in sorted(self.modules.site.distributions.items()):
            if dist.native_files:
                continue
            if name := wrapper_module(dist, self._predictor):
                wrappers[name] = dist
        return wrappers

    def seems_lazy(self, module: str, dist: Dist) -> bool:
        """Say whether the source shows an import to load none of its distribution's native code."""
        if not dist.native_files:
            return False
        for call in self._predictor.opens(module, [module]):
            if call.file and self.modules.site.owner(call.file) == dist:
                return False
        return True

    def candidates(self, package: str, dist: Dist) -> list[str]:
        """List modules that may load a package's native code, the public and most used first."""
        modules = [
            module for module in self.modules.of(dist) if not _LIBRARY_FILE.search(module.file)
        ]
        inside = [module for module in modules if module.name.startswith(f"{package}.")]
        public = [module for module in inside if is_public(module.name)]

        ranked = _most_mentioned_first(self._outermost_loading_modules(public, dist), dist)
        # The load may be computed at run time: then take the package that holds the files.
        holders = {file.rpartition("/")[0].replace("/", ".") for file in dist.native_files}
        ranked += [module for module in public if module.name in holders]
        ranked += [module for module in modules if module.is_extension and "." not in module.name]
        ranked += [module for module in inside if module.is_extension]
        ranked += [module for module in inside if _may_open_libraries(module)]

        names = dict.fromkeys(module.name for module in ranked if module.name != package)
        return list(names)[:MOST_CANDIDATES]

    def _best_module(self, name: str, target: Target) -> str:
        """Return the module to import in place of ``name``, which is mostly that same module."""
        dist = target.dist
        if dist is None:
            return name

        # The module that a built-in probe needs replaces even a name that the user has typed.
        probed_name = probe_registry.decoding_module(name)
        probed = self.modules.get(probed_name) if probed_name else None
        if probed_name and probed:
            return probed_name if probed.dist is dist else name

        if not target.is_typed and self.seems_lazy(name, dist):
            for candidate in self.candidates(name, dist):
                if is_public(candidate):
                    return candidate
        return name

    def _outermost_loading_modules(self, modules: Sequence[Module], dist: Dist) -> list[Module]:
        """List the modules that load the native code, at the least depth at which any does."""
        by_depth = defaultdict(list)
        for module in modules:
            by_depth[module.name.count(".")].append(module)
        for depth in sorted(by_depth):
            level = by_depth[depth]
            loading = [module for module in level if not self.seems_lazy(module.name, dist)]
            if loading:
                return loading
        return []


def _may_open_libraries(module: Module) -> bool:
    if _PROGRAM_NAME.search(module.name):
        return False
    return _OPENING_CALL.search(module.source) is not None


def _most_mentioned_first(modules: list[Module], dist: Dist) -> list[Module]:
    """Sort modules by how often their distribution's own source uses them."""
    if len(modules) < 2:
        return modules  # reading all the source would be wasted
    site = modules[0].site
    files = [file for file in dist.files if file.endswith((".py", ".pyi"))]
    source = b"".join(site.read_text(site.path(dist, file)) for file in files)

    def mention_count(module: Module) -> int:
        short_name = module.name.rpartition(".")[2]
        return source.count(f"{short_name}.".encode())

    return sorted(modules, key=mention_count, reverse=True)
