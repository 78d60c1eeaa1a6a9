"""The fixes that change the order of imports, or that put code around an import."""

from __future__ import annotations

import dataclasses
import sys
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from wheelguard.actions import snippets
from wheelguard.actions.action import Cost, ErrorContext, FixAction, Hook, OrderHook, WheelFix
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Order
from wheelguard.experiments.experiment import NO_CHANGE, Experiment
from wheelguard.experiments.process import RunFirst, Snippet
from wheelguard.model import Apply
from wheelguard.text.prose import listing


@dataclass(frozen=True)
class ImportAction(FixAction):
    """An action on named modules. A module may be a target that only imports the real party."""

    def renamed(self, modules: Mapping[str, str]) -> ImportAction:
        """Return the same action for other modules, as far as its advice names them."""
        return self

    def owners(self, context: ErrorContext) -> Sequence[Dist]:
        """Return the parties whose import the action has to act on, the likeliest first."""
        return context.parties[:1]

    def wheel_fixes(self, context: ErrorContext) -> list[WheelFix]:
        hooks = self.hooks()
        owners = self.owners(context)
        wrappers = _wrapper_modules(hooks, owners)
        if not wrappers:
            return super().wheel_fixes(context)

        # A hook on the package at fault works for every importer, so that comes first.
        options = []
        if owners and owners[0].modules:
            modules = owners[0].modules
            direct = self.renamed(dict.fromkeys(wrappers, modules[0]))
            moved = _moved(hooks, wrappers, modules)
            options.append(WheelFix(self.cost_in_a_guard(), direct.advice(), moved))
        advice = f"{self.advice()}, only where {listing(sorted(wrappers))} is imported"
        options.append(WheelFix(Cost.GUARDS_ONE_IMPORTER, advice, hooks))
        return options


def _wrapper_modules(hooks: Sequence[Hook], owners: Sequence[Dist]) -> set[str]:
    """Return the hooks' modules that belong neither to an owner nor to the standard library."""
    known = set(sys.stdlib_module_names)
    for owner in owners:
        known.update(owner.top_names)
    return {hook.module for hook in hooks if hook.module.partition(".")[0] not in known}


def _moved(hooks: Sequence[Hook], wrappers: set[str], modules: Sequence[str]) -> tuple[Hook, ...]:
    """Put each hook of a wrapper on all of some other modules."""
    moved = []
    for hook in hooks:
        if hook.module in wrappers:
            moved += [dataclasses.replace(hook, module=module) for module in modules]
        else:
            moved.append(hook)
    return tuple(moved)


def _native_parties(context: ErrorContext) -> list[Dist]:
    return [party for party in context.parties if party.native_files]


@dataclass(frozen=True)
class ImportFirst(ImportAction):
    """Import some modules in another order."""

    kind = "reorder"
    cost = Cost.MOVES_AN_IMPORT

    #: The modules whose order matters. ``order`` has them among all the imports of the run.
    modules: Order

    def pairs(self) -> list[tuple[str, str]]:
        """Return each module together with the one that has to come after it."""
        return list(pairwise(self.modules))

    def advice(self) -> str:
        separator = " before " if len(self.modules) == 2 else ", then "
        return f"import {separator.join(self.modules)}"

    def code(self) -> Sequence[str]:
        return snippets.imports(self.modules)

    def experiment(self) -> Experiment:
        return NO_CHANGE  # only the job's order differs

    def replay(self) -> Apply:
        return Apply(self.order)

    def hooks(self) -> tuple[Hook, ...]:
        return tuple(
            OrderHook(later, f"import_first({first!a})", first=first)
            for first, later in self.pairs()
        )

    def cost_in_a_guard(self) -> Cost:
        return Cost.IMPORTS_A_PACKAGE

    def renamed(self, modules: Mapping[str, str]) -> ImportAction:
        renamed = tuple(modules.get(module, module) for module in self.modules)
        return dataclasses.replace(self, modules=renamed)

    def owners(self, context: ErrorContext) -> Sequence[Dist]:
        return _native_parties(context)


@dataclass(frozen=True)
class AroundImport(ImportAction):
    """An action that runs some lines before and after the import of one module."""

    module: str
    #: The targets that have to be imported before those lines, as they were in the failing run.
    earlier: Order = field(default=(), kw_only=True, compare=False)

    @abstractmethod
    def snippet(self) -> Snippet:
        """Return the lines."""

    def code(self) -> Sequence[str]:
        snippet = self.snippet()
        return snippets.imports([self.module], snippet.before, snippet.after)

    def experiment(self) -> Experiment:
        return RunFirst(self._prelude())

    def replay(self) -> Apply:
        return Apply(self.order, prelude=self._prelude())

    def hooks(self) -> tuple[Hook, ...]:
        snippet = self.snippet()
        return (Hook(self.module, snippet.before, snippet.after),)

    def renamed(self, modules: Mapping[str, str]) -> ImportAction:
        return dataclasses.replace(self, module=modules.get(self.module, self.module))

    def _prelude(self) -> str:
        snippet = self.snippet()
        return _wrapped_import(self.earlier, self.module, snippet.before, snippet.after)


def _wrapped_import(earlier: Order, module: str, before: str, after: str) -> str:
    return f"{snippets.importing(earlier)}{before}\nimport {module}\n{after}\n"


@dataclass(frozen=True)
class LoadLocally(AroundImport):
    """Take RTLD_GLOBAL away from the libraries that an import opens."""

    kind = "load-local"
    cost = Cost.CONTAINS_A_PACKAGE

    #: How the libraries are opened: with ctypes, with cffi, or by an import.
    route: str
    #: The packages whose code makes the call, if a real process has shown that.
    callers: tuple[str, ...] = ()

    def advice(self) -> str:
        return f"import {self.module} with RTLD_GLOBAL turned off"

    def snippet(self) -> Snippet:
        return snippets.around(self.route, change=snippets.WITHOUT_GLOBAL)

    def wheel_fixes(self, context: ErrorContext) -> list[WheelFix]:
        if not self.callers:
            return super().wheel_fixes(context)
        # The guard can act on each call of these packages, even after their import has ended.
        arguments = ", ".join(ascii(word) for word in (self.route, *self.callers))
        hooks = tuple(Hook(package, f"load_locally({arguments})") for package in self.callers)
        advice = f"open {self.callers[0]}'s libraries with RTLD_GLOBAL turned off"
        return [WheelFix(self.cost, advice, hooks, removes_cause=True)]


@dataclass(frozen=True)
class BindDeeply(AroundImport):
    """Make an import's libraries search their own dependencies before the global scope."""

    kind = "deepbind"
    cost = Cost.BINDS_DEEPLY

    route: str

    def advice(self) -> str:
        return f"import {self.module} with RTLD_DEEPBIND"

    def snippet(self) -> Snippet:
        name = "set-flags" if self.route == "import" else self.route
        return snippets.around(name, change=snippets.WITH_DEEPBIND)

    def owners(self, context: ErrorContext) -> Sequence[Dist]:
        # The package that is harmed is bound deeply, and an error names that package last.
        return list(reversed(_native_parties(context)))


@dataclass(frozen=True)
class LoadLibraryFirst(AroundImport):
    """Load a library before an import can bring in another file with the same name."""

    kind = "preload"
    cost = Cost.LOADS_A_LIBRARY

    #: The library, in words.
    library: str
    loading: Snippet

    def advice(self) -> str:
        return f"load {self.library} before importing {self.module}"

    def snippet(self) -> Snippet:
        return self.loading

    def owners(self, context: ErrorContext) -> Sequence[Dist]:
        return _native_parties(context)


@dataclass(frozen=True)
class RestoreSetting(AroundImport):
    """Save a setting of the process before an import, and restore it afterwards."""

    kind = "environment"
    cost = Cost.CONTAINS_A_PACKAGE

    #: The setting, in words.
    setting: str
    restoring: Snippet

    def advice(self) -> str:
        return f"restore {self.setting} after importing {self.module}"

    def snippet(self) -> Snippet:
        return self.restoring


@dataclass(frozen=True)
class RestoreAllSettings(ImportAction):
    """Restore several settings, where each alone is enough to cause the failure."""

    kind = "environment"
    cost = Cost.CONTAINS_A_PACKAGE

    actions: tuple[RestoreSetting, ...]

    def advice(self) -> str:
        return "restore the settings of all the causes together"

    def code(self) -> Sequence[str]:
        lines: list[str] = []
        for action in self._merged():
            lines += action.code()
        return lines

    def experiment(self) -> Experiment:
        return RunFirst(self.replay().prelude)

    def replay(self) -> Apply:
        prelude = "".join(action.replay().prelude for action in self._merged())
        return Apply(self.order, prelude=prelude)

    def hooks(self) -> tuple[Hook, ...]:
        hooks: list[Hook] = []
        for action in self.actions:
            hooks += action.hooks()
        return tuple(hooks)

    def _merged(self) -> list[RestoreSetting]:
        """Return one action for each module, in import order. A module's import runs only once."""
        by_module = defaultdict(list)
        for action in self.actions:
            by_module[action.module].append(action)
        merged = []
        for actions in by_module.values():
            snippet = Snippet(
                setup="\n".join(action.restoring.before for action in actions),
                after="\n".join(action.restoring.after for action in actions),
            )
            merged.append(dataclasses.replace(actions[-1], restoring=snippet))
        return sorted(merged, key=lambda action: len(action.earlier))
