"""The widely used packages of ``--with-popular``, and their installation."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.global_loaders import global_loaders
from wheelguard.text import toml

_UNSOLVABLE = "No solution found when resolving dependencies"
#: uv also finds no solution when it may not ask the index, or the index denies access.
_INDEX_UNAVAILABLE = re.compile(
    r"network was disabled|could not be queried|40[13] (Unauthorized|Forbidden)"
)
_MAX_REASON_LENGTH = 300


class NotCheckableError(Exception):
    """A popular package cannot be checked. The message says why."""


@dataclass(frozen=True)
class PopularPackage:
    """A popular distribution, and the module to import."""

    name: str
    module: str
    #: What to install with it, if its newest release is not the one to check.
    requirements: tuple[str, ...] = ()
    #: The targets' libraries of which it is known to make a copy global.
    global_libraries: tuple[str, ...] = ()


def neighbours() -> list[PopularPackage]:
    """Return all popular packages."""
    return [
        PopularPackage(*each) for each in toml.load(Path(__file__).with_suffix(".toml")).items()
    ]


def loading_globally(libraries: Collection[str]) -> list[PopularPackage]:
    """Return the known packages that put one of some libraries into the global scope."""
    return [
        PopularPackage(each.name, each.module, tuple(each.requirements), shared)
        for each in global_loaders()
        if (shared := tuple(name for name in each.libraries if name in libraries))
    ]


def install(neighbour: PopularPackage, folder: Path, held: Sequence[str]) -> None:
    """Install a package from wheels only. Other packages may change version, except ``held``."""
    wanted = neighbour.name, *neighbour.requirements
    if not (reason := _attempt(neighbour, folder, "--", *wanted, *held)):
        return
    if not (own := _attempt(neighbour, folder, "--dry-run", "--", *wanted)):
        raise NotCheckableError(f"it cannot be installed beside the targets. {reason}")
    if f"{neighbour.name} was not found" in own:
        raise NotCheckableError("the index does not have it")
    raise NotCheckableError("it, or a package that it needs, has no wheel for this interpreter")


def _attempt(neighbour: PopularPackage, folder: Path, *arguments: str) -> str | None:
    """Run an install, and return uv's reason if there is no solution. Other failures raise."""
    options = [f"--python={folder / layout.PYTHON}", "--only-binary=:all:"]
    failure = f"could not install {neighbour.name} for --with-popular"
    try:
        scratch.uv("pip", "install", *options, *arguments, failure=failure)
    except WheelguardError as error:
        message = " ".join(re.sub(r"[│├╰─▶]|cause:", " ", str(error)).split())
        if _UNSOLVABLE not in message or _INDEX_UNAVAILABLE.search(message):
            raise
        return textwrap.shorten(message.partition(_UNSOLVABLE)[2].lstrip(": "), _MAX_REASON_LENGTH)
    return None
