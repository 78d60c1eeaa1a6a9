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
#: The lines and labels with which uv draws the causes of an error as a tree.
_ERROR_DECORATION = re.compile(r"[│├╰─▶]|cause:")
_MAX_REASON_LENGTH = 300


class NotCheckableError(Exception):
    """A popular package cannot be checked. The message says why."""


@dataclass(frozen=True)
class PopularPackage:
    """A popular distribution, and the module to import."""

    name: str
    module: str
    #: Further requirements, for a package whose newest release is not the release to check.
    requirements: tuple[str, ...] = ()
    #: The targets' libraries of which the package is known to load a copy globally.
    global_libraries: tuple[str, ...] = ()


def neighbours() -> list[PopularPackage]:
    """Return the packages in ``popular_packages.toml``."""
    modules = toml.load(Path(__file__).with_suffix(".toml"))
    return [PopularPackage(name, module) for name, module in modules.items()]


def loading_globally(libraries: Collection[str]) -> list[PopularPackage]:
    """Return the known packages that put any of the libraries into the global scope."""
    packages = []
    for loader in global_loaders():
        shared = tuple(library for library in loader.libraries if library in libraries)
        if shared:
            package = PopularPackage(
                name=loader.name,
                module=loader.module,
                requirements=tuple(loader.requirements),
                global_libraries=shared,
            )
            packages.append(package)
    return packages


def install(neighbour: PopularPackage, folder: Path, held: Sequence[str]) -> None:
    """Install a package from wheels only. Other packages may change version, except ``held``.

    Raises :class:`NotCheckableError` if no set of wheels meets the requirements.
    """
    requirements = [neighbour.name, *neighbour.requirements]
    problem = _try_install(neighbour, folder, ["--", *requirements, *held])
    if not problem:
        return

    # A dry run without the held packages shows whether they are what stands in the way.
    problem_alone = _try_install(neighbour, folder, ["--dry-run", "--", *requirements])
    if not problem_alone:
        raise NotCheckableError(f"it cannot be installed beside the targets. {problem}")
    if f"{neighbour.name} was not found" in problem_alone:
        raise NotCheckableError("the index does not have it")
    raise NotCheckableError("it, or a package that it needs, has no wheel for this interpreter")


def _try_install(neighbour: PopularPackage, folder: Path, arguments: Sequence[str]) -> str | None:
    """Run an install, and return uv's reason if there is no solution. Other failures raise."""
    options = [f"--python={folder / layout.PYTHON}", "--only-binary=:all:"]
    failure = f"could not install {neighbour.name} for --with-popular"
    try:
        scratch.uv("pip", "install", *options, *arguments, failure=failure)
    except WheelguardError as error:
        words = _ERROR_DECORATION.sub(" ", str(error)).split()
        message = " ".join(words)
        if _UNSOLVABLE not in message or _INDEX_UNAVAILABLE.search(message):
            raise
        _, _, reason = message.partition(_UNSOLVABLE)
        return textwrap.shorten(reason.lstrip(": "), _MAX_REASON_LENGTH)
    return None
