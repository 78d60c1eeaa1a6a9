"""Select the modules whose code a dry run walks. Parsing all the others would take too long."""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import cached_property
from posixpath import basename

from wheelguard.environment.distribution import Dist
from wheelguard.host.memo import cached_method
from wheelguard.imports.modules import Module, Modules, is_public
from wheelguard.imports.statements import ImportStatement, module_level_imports

_LOADING_WORDS = (b"find_library", b"CDLL", b"PyDLL", b"dlopen(", b"LoadLibrary", b"load_library(")
_RENAMED_LOADER = re.compile(rb"(?:find_library|CDLL|PyDLL) +as +(\w+)")
#: The start of a top-level statement or comment. It captures the name of a function or a class.
_TOP_LEVEL = re.compile(rb"\n(?:(?:def|class) +(\w+)|[A-Za-z_@])")
_CALLED_NAME = re.compile(rb"(?:[\w, ]+= *|try:\s+(?:[\w, ]+= *)?)?(\w+)\(")
_DOCSTRING_OR_COMMENT = re.compile(rb'""".*?"""|\n[ \t]*#[^\n]*', re.DOTALL)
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


def may_load(source: bytes) -> bool:
    """Tell whether a module has a word with which code looks for a library or opens one."""
    return any(word in source for word in _LOADING_WORDS)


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
        return any(may_load(module.source) for module in self.modules.of(self.dist))

    @cached_method
    def may_ask_system(self) -> bool:
        """Tell whether the code may ask for a library that is neither its own nor the C library."""
        if not self.may_load:
            return False
        own_names = {basename(file).partition(".so")[0] for file in self.dist.native_files}
        known = {f"{name}.".encode() for name in (*own_names, "libc")}
        for module in self.modules.of(self.dist):
            if "/tests/" in module.file:
                continue
            source = module.source
            if b"find_library" in source or _BARE_NAME.search(source):
                return True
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
        for statement in module_level_imports(module.source):
            origin = module.absolute(statement.module, statement.level)
            if origin.partition(".")[0] not in self.dist.top_names:
                continue
            names = [origin, *(f"{origin}.{name}" for name in statement.names)]
            if named := [own for own in map(self.own, names) if own]:
                found.append((statement, named))
        return found

    @cached_method
    def takes_part(self, module: Module) -> bool:
        """Tell whether importing a module may load more than its import lines show."""
        source = module.source
        names = self._imported_loaders(module, self._hops)
        if not self.is_small and not (may_load(source) or names):
            return False
        definitions, top_level = module.shared(_split)
        names = {*names, *self._loaders(module, self._hops)}
        if may_load(top_level) or _uses(top_level, names):
            return True
        # The module may call a function of its own that imports one of several back ends.
        for line in re.finditer(rb"(?m)^(?=\w)", top_level):
            call = _CALLED_NAME.match(top_level, line.start())
            if call and b" import " in definitions.get(call[1], b""):
                return True
        return b"import_module(" in top_level or b"__import__(" in top_level

    @cached_method
    def is_worth_walking(self, module: Module) -> bool:
        """Tell whether to walk a module for the sake of one of its variables."""
        source = module.source
        limit = _MODERATE_MODULE_SIZE if self.is_small else _SMALL_MODULE_SIZE
        return len(source) < limit or bool(self._loaders(module, self._hops))

    @cached_method
    def _loaders(self, module: Module, hops: int) -> set[bytes]:
        """Return the names in a module that stand for functions or classes which may load."""
        source = module.source
        names = set(self._imported_loaders(module, hops))
        if not names and not may_load(source):
            return names
        names.update(_RENAMED_LOADER.findall(source))
        definitions, top_level = module.shared(_split)
        for _ in range(_MAX_HOPS):
            for name, text in definitions.items():
                if name not in names and (may_load(text) or _uses(text, names)):
                    names.add(name)
        # An object of such a class, or another name for such a function, loads too.
        for assignment in re.finditer(rb"(?m)^(\w+) *= *([\w.]+)", top_level):
            if assignment[2].rpartition(b".")[2] in names or may_load(assignment[2]):
                names.add(assignment[1])
        return names

    @cached_method
    def _imported_loaders(self, module: Module, hops: int) -> set[bytes]:
        names: set[bytes] = set()
        if hops == 0:
            return names
        for _statement, named in self.imports_of(module):
            for other in named:
                names |= self._loaders(other, hops - 1)
        if not names:
            return names
        source = module.source
        names = {name for name in names if name in source and re.search(rb"%s\b" % name, source)}
        for name in list(names):
            names.update(re.findall(rb"%s +as +(\w+)" % name, source))
        return names


def _split(module: Module) -> tuple[dict[bytes, bytes], bytes]:
    """Return the text of each top-level function and class, and the text that an import runs."""
    definitions: dict[bytes, bytes] = {}
    top_level = []
    source = _DOCSTRING_OR_COMMENT.sub(b"", b"\n" + module.source)
    starts = list(_TOP_LEVEL.finditer(source))
    ends = [start.start() for start in starts[1:]] + [len(source)]
    for start, end in zip(starts, ends, strict=False):
        text = source[start.start() : end]
        if start[1]:
            definitions[start[1]] = definitions.get(start[1], b"") + text
            if text.startswith(b"\nclass"):
                top_level.append(text.partition(b":")[2].partition(b" def ")[0])
        elif not text.startswith((b"\nfrom ", b"\nimport ", b"\n__all__")):
            top_level.append(text)
    return definitions, b"".join(top_level)


def _uses(text: bytes, names: Collection[bytes]) -> bool:
    """Tell whether a text calls one of some names, passes it on, or reads an attribute of it."""
    for name in names:
        use = rb"\b%s[(.]|[(@]%s\b" % (name, name)
        if name in text and re.search(use, text):
            return True
    return False
