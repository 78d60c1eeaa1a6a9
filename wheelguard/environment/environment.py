"""The environment under test: an interpreter, its variables and its packages."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from wheelguard.environment.distribution import (
    STANDARD_LIBRARY,
    SYSTEM,
    USER_CODE,
    Owner,
    is_native,
)
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.host import paths


@dataclass(frozen=True, eq=False)
class Environment:
    """Where processes run. Their variables come from here, and never from ``os.environ``."""

    interpreter: Interpreter
    site: Site

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment variables of its processes."""
        return self.interpreter.variables

    def with_variables(self, variables: Mapping[str, str]) -> Environment:
        """Return the same interpreter and packages, with these variables in place of its own."""
        return Environment(dataclasses.replace(self.interpreter, variables=variables), self.site)

    def owner(self, path: str) -> Owner:
        """Say whose a file is. The path must be resolved."""
        if dist := self.site.owner(path):
            return dist
        if path.startswith(self._stdlib) and "-packages/" not in path:
            return STANDARD_LIBRARY
        return SYSTEM if is_native(path) else USER_CODE

    @cached_property
    def _stdlib(self) -> tuple[str, ...]:
        folders = [
            each for each in self.interpreter.path if each.endswith(("/lib-dynload", "/DLLs"))
        ]
        real = (f"{paths.real(each)}/" for each in (self.interpreter.stdlib, *folders))
        return (*real, "<frozen")
