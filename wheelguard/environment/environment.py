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
    """An interpreter with its packages.

    Processes get their variables from here, and never from ``os.environ``.
    """

    interpreter: Interpreter
    site: Site

    @property
    def variables(self) -> Mapping[str, str]:
        """The environment variables that processes are started with."""
        return self.interpreter.variables

    def with_variables(self, variables: Mapping[str, str]) -> Environment:
        """Return the same interpreter and packages, with other environment variables."""
        interpreter = dataclasses.replace(self.interpreter, variables=variables)
        return Environment(interpreter, self.site)

    def owner(self, path: str) -> Owner:
        """Return the owner of a file. The path must be resolved."""
        if dist := self.site.owner(path):
            return dist
        # site-packages can lie inside the standard library's folder.
        if path.startswith(self._stdlib_prefixes) and "-packages/" not in path:
            return STANDARD_LIBRARY
        if is_native(path):
            return SYSTEM
        return USER_CODE

    @cached_property
    def _stdlib_prefixes(self) -> tuple[str, ...]:
        """How the paths of the standard library's files start."""
        prefixes = [f"{paths.real(self.interpreter.stdlib)}/"]
        for folder in self.interpreter.path:
            if folder.endswith(("/lib-dynload", "/DLLs")):  # these hold the extension modules
                prefixes.append(f"{paths.real(folder)}/")
        prefixes.append("<frozen")  # as in the file name "<frozen os>"
        return tuple(prefixes)
