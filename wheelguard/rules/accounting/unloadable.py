"""An entry of the ledger."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard.imports.needs import Need
from wheelguard.model import Location
from wheelguard.rules.accounting.obstacle import Obstacle


@dataclass(frozen=True)
class Unloadable:
    """A module or a library that cannot be loaded."""

    obstacle: Obstacle
    #: The path of the file, or the name of a library that Python code asks the system for.
    path: str
    module: str | None = None
    #: How the imports of the targets depend on the file.
    need: Need = Need.NONE
    #: The public modules that need the file, if the targets do not.
    public_modules: tuple[str, ...] = ()
    #: The line of Python that opens the file.
    location: Location | None = None
    #: The code tries other files or libraries too, and any one of them is enough.
    has_alternatives: bool = False
    #: A dependency is at fault, and none of the distribution's native code can be loaded.
    leaves_nothing: bool = False
