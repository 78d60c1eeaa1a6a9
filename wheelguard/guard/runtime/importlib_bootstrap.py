"""Put the fixes around the loader of a module.

The name of this file makes `warnings` skip its frames, as it skips those of importlib. A warning
that a guarded module gives to its importer therefore still names the importer, and meets the same
filters.
"""

import sys

from .applying import AppliedFixes, warn_of_other_releases
from .verified_fixes import FIXES

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .applying import VerifiedFix

_runpy_wrappers: "list[object]" = []


def _fixes_for(module: str) -> "list[VerifiedFix]":
    return [fix for fix in FIXES if fix.applies_to(module)]


def guard_file_loader(loader: "Any") -> None:
    """Guard one of Python's own loaders. It keeps its class, which other import hooks test for."""
    _wrap_runpy()
    if not hasattr(loader, "exec_module"):
        return
    steps = GuardedSteps(loader, loader.name)
    loader.create_module = steps.create_module
    loader.exec_module = steps.exec_module


def guard_spec(spec: "Any") -> None:
    """Guard any other loader. It may serve many modules, so the spec gets a stand-in for it."""
    _wrap_runpy()
    loader = spec.loader
    if loader is None or isinstance(loader, LoaderStandIn):  # a namespace package has no loader
        return
    if not hasattr(loader, "exec_module"):
        spec.loader = OneStepLoader(spec)
    elif not isinstance(getattr(loader.exec_module, "__self__", None), GuardedSteps):
        spec.loader = TwoStepLoader(spec)


class GuardedSteps:
    """The two steps of an import, each with the fixes around it.

    An extension is opened by `create_module`, and Python source is run by `exec_module`.
    """

    def __init__(self, loader: "Any", name: str) -> None:
        self._loader = loader
        self._create_module = loader.create_module
        self._exec_module = loader.exec_module
        self._name = name
        self._is_imported = False

    def create_module(self, spec: "Any") -> "Any":
        earlier = sys.modules.get(spec.name)
        with AppliedFixes(_fixes_for(self._name)):
            # A fix may import another module first, and that module may import the guarded one.
            self._is_imported = sys.modules.get(spec.name) is not earlier
            if self._is_imported:
                return sys.modules[spec.name]
            return self._create_module(spec)

    def exec_module(self, module: "Any") -> None:
        fixes = _fixes_for(self._name)
        warn_of_other_releases(fixes)
        if not self._is_imported:
            with AppliedFixes(fixes):
                self._exec_module(module)
        # The guard leaves no trace in the module, whose loader a program may compare or pickle.
        for step in ("create_module", "exec_module"):
            if getattr(self._loader, step) == getattr(self, step):
                delattr(self._loader, step)


class LoaderStandIn:
    """Takes the place of the loader in a spec until the module runs."""

    def __init__(self, spec: "Any") -> None:
        self._spec = spec
        self._loader = spec.loader

    def __getattr__(self, name: str) -> "Any":
        # `self._loader` would recurse for ever in a copy whose attributes are not yet set.
        loader = object.__getattribute__(self, "_loader")
        return getattr(loader, name)

    def _step_aside(self) -> None:
        if self._spec.loader is self:
            self._spec.loader = self._loader


class TwoStepLoader(LoaderStandIn):
    """Stands in for a loader that has `create_module` and `exec_module`."""

    def __init__(self, spec: "Any") -> None:
        super().__init__(spec)
        self._steps = GuardedSteps(spec.loader, spec.name)

    def create_module(self, spec: "Any") -> "Any":
        return self._steps.create_module(spec)

    def exec_module(self, module: "Any") -> None:
        self._step_aside()
        if getattr(module, "__loader__", None) is self:
            module.__loader__ = self._loader
        self._steps.exec_module(module)


class OneStepLoader(LoaderStandIn):
    """Stands in for a loader that has only `load_module`, such as zipimport before Python 3.10."""

    def load_module(self, name: str) -> "Any":
        self._step_aside()
        fixes = _fixes_for(self._spec.name)
        warn_of_other_releases(fixes)
        earlier = sys.modules.get(name)
        with AppliedFixes(fixes):
            if sys.modules.get(name) is not earlier:  # a fix has caused the import
                return sys.modules[name]
            return self._loader.load_module(name)


def _wrap_runpy() -> None:
    """Guard `python -m` and `runpy.run_module`, which ask a loader only for the module's code."""
    runpy: Any = sys.modules.get("runpy")
    real_run_code: Any = getattr(runpy, "_run_code", None)
    if real_run_code is None or real_run_code in _runpy_wrappers:
        return

    def run_code(*arguments: "Any", **named: "Any") -> "Any":
        fixes = []
        for argument in arguments:
            if isinstance(argument, sys.modules["_frozen_importlib"].ModuleSpec):
                fixes = _fixes_for(argument.name)
        with AppliedFixes(fixes):
            return real_run_code(*arguments, **named)

    _runpy_wrappers.append(run_code)
    runpy._run_code = run_code
