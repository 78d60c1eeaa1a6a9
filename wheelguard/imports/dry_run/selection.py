"""Select the modules whose code a dry run walks. Parsing all the others would take too long."""

from __future__ import annotations

import re
from functools import cached_property
from posixpath import basename

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.imports.dry_run.module_parts import (
    ModuleParts,
    has_loading_word,
    mentioned_in,
    uses,
)
from wheelguard.imports.loading_words import LOADERS
from wheelguard.imports.modules import Module, Modules, is_public
from wheelguard.imports.statements import ImportStatement

#: The end of a string that names a library or ends such a name, or a name as cffi takes it.
_NAME_END = re.compile(rb"""so(?<=[."']so)(?:\.[\d{%"']|["'])""")
_BARE_NAME = re.compile(rb"""dlopen\(\s*["']""")
_NAME_START = re.compile(rb"[\w.+-]*$")
_MAX_NAME_LENGTH = 100
_MAX_HOPS = 3
_SMALL_MODULE_SIZE = 8000
_MODERATE_MODULE_SIZE = 20_000
#: A distribution with at most this many modules is examined more closely.
_SMALL_DISTRIBUTION = 150
#: In a distribution with more modules, only the first levels of an import are followed.
_HUGE_DISTRIBUTION = 600


class ModuleSelection:
    """Knows, from their text alone, which modules of a distribution take part in loading."""

    def __init__(self, dist: Dist, modules: Modules) -> None:
        self.dist = dist
        self.modules = modules
        self.is_small = len(modules.of(dist)) <= _SMALL_DISTRIBUTION
        self.is_huge = len(modules.of(dist)) > _HUGE_DISTRIBUTION
        #: Through how many modules a function that loads may be passed on.
        self._hops = 1 if self.is_huge else _MAX_HOPS

    @property
    def may_load(self) -> bool:
        """Whether any module has a word for loading a library."""
        return self._may_load()

    @cached_method
    def _may_load(self) -> bool:
        # The tests come last, since nothing else reads them.
        modules = sorted(self.modules.of(self.dist), key=lambda module: "/tests/" in module.file)
        return any(module.mentions(LOADERS) for module in modules)

    @cached_method
    def may_ask_system(self) -> bool:
        """Tell whether the code may ask for a library that is neither its own nor the C library."""
        if not self.may_load:
            return False
        own_names = {basename(file).partition(".so")[0] for file in self.dist.native_files}
        known = {f"{name}.".encode() for name in (*own_names, "libc")}
        modules = [module for module in self.modules.of(self.dist) if "/tests/" not in module.file]
        if any(_asks_by_bare_name(module) for module in modules):
            return True
        # A library is most likely named in a module that loads.
        modules.sort(key=lambda module: not module.mentions(LOADERS))
        for module in modules:
            source = module.source
            for end in _NAME_END.finditer(source):
                before = source[max(0, end.start() - _MAX_NAME_LENGTH) : end.start()]
                start = _NAME_START.search(before)
                if start and start[0] not in known:
                    return True
        return False

    @cached_property
    def public_modules(self) -> tuple[str, ...]:
        """The modules that users import. Of a large distribution, only the top-level ones."""
        names = list(self.dist.modules)
        if self.is_small:
            names += sorted(module.name for module in self.modules.of(self.dist))
        return tuple(name for name in dict.fromkeys(names) if is_public(name))

    def has_package_of(self, name: str) -> bool:
        """Tell whether a module is the distribution's, or would be if it existed."""
        module = self.modules.get(name)
        return module.dist is self.dist if module else self.dist in self.modules.providers(name)

    def own(self, name: str) -> Module | None:
        """Return the distribution's module of a name."""
        module = self.modules.get(name)
        return module if module and module.dist is self.dist else None

    @cached_method
    def imports_of(self, module: Module) -> list[tuple[ImportStatement, list[Module]]]:
        """List a module's import lines for its own distribution, with the modules of each."""
        found = []
        for statement in module.import_lines("linux"):
            origin = statement.module
            if origin.partition(".")[0] not in self.dist.top_names:
                continue
            names = [origin, *(f"{origin}.{name}" for name in statement.names)]
            if named := [own for own in map(self.own, names) if own]:
                found.append((statement, named))
        return found

    @cached_method
    def takes_part(self, module: Module) -> bool:
        """Tell whether importing a module may load more than its import lines show."""
        if not self.is_small and not self._may_have_loaders(module, self._hops):
            return False
        parts = module.shared(ModuleParts)
        top_level = parts.top_level
        if has_loading_word(top_level) or uses(top_level, self._loaders(module, self._hops)):
            return True
        if b"import_module(" in top_level or b"__import__(" in top_level:
            return True
        # The module may call a function of its own that imports one of several back ends.
        return parts.calls_importing_function()

    @cached_method
    def is_worth_walking(self, module: Module) -> bool:
        """Tell whether to walk a module for the sake of one of its variables."""
        limit = _MODERATE_MODULE_SIZE if self.is_small else _SMALL_MODULE_SIZE
        return module.size < limit or bool(self._loaders(module, self._hops))

    def _may_have_loaders(self, module: Module, hops: int) -> bool:
        return module.mentions(LOADERS) or bool(self._imported_loaders(module, hops))

    @cached_method
    def _loaders(self, module: Module, hops: int) -> frozenset[bytes]:
        """Return the names in a module that stand for functions or classes which may load."""
        if not self._may_have_loaders(module, hops):
            return frozenset()
        return module.shared(ModuleParts).loaders(self._imported_loaders(module, hops))

    @cached_method
    def _imported_loaders(self, module: Module, hops: int) -> frozenset[bytes]:
        if hops == 0:
            return frozenset()
        names: set[bytes] = set()
        for _statement, named in self.imports_of(module):
            for other in named:
                names |= self._loaders(other, hops - 1)
        if not names:
            return frozenset()
        return self._mentioned(module, frozenset(names))

    @cached_method
    def _mentioned(self, module: Module, names: frozenset[bytes]) -> frozenset[bytes]:
        # The names are often the same for each number of hops.
        return mentioned_in(module.source, names)


def _asks_by_bare_name(module: Module) -> bool:
    """Tell whether a module may ask for a library by a name such as ``z``, without a suffix."""
    if module.mentions([b"find_library"]):
        return True
    return module.mentions([b"dlopen("]) and _BARE_NAME.search(module.source) is not None
