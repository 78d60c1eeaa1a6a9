"""Code for fixes that still works after a formatter runs or a package is installed.

Names come from wheels. If a name could be read as code, the functions here return no lines.
"""

from __future__ import annotations

import keyword
import re
from collections.abc import Sequence
from pathlib import Path

from wheelguard.binary.native_file import System
from wheelguard.experiments.process import Snippet
from wheelguard.text import shells, toml

#: Changes to the flags of dlopen. Windows has neither flag, and only glibc has the second.
WITHOUT_GLOBAL = "& ~getattr(os, 'RTLD_GLOBAL', 0)"
WITH_DEEPBIND = "| getattr(os, 'RTLD_DEEPBIND', 0)"

_SNIPPETS = toml.load(Path(__file__).with_suffix(".toml"))
_CONSTRAINTS = "constraints.txt"
_NAME = r"[A-Za-z0-9](?:[A-Za-z0-9._-]*[A-Za-z0-9])?"
_BOUND = r"(?:[<>]=?|[=~!]=)[0-9][A-Za-z0-9.!+_-]*(?:(?<=\.)\*)?"
_REQUIREMENT = re.compile(rf"({_NAME}){_BOUND}(?:,{_BOUND})*")


def is_module(name: str) -> bool:
    """Whether the name is valid in an ``import`` statement."""
    return all(part.isidentifier() and not keyword.iskeyword(part) for part in name.split("."))


def importing(modules: Sequence[str]) -> str:
    """Return Python source that imports the modules, even if a name is no identifier."""
    source = ""
    for name in modules:
        if is_module(name):
            source += f"import {name}\n"
        else:
            source += f"__import__({name!a})\n"
    return source


def imports(modules: Sequence[str], before: str = "", after: str = "") -> list[str]:
    """Return imports that isort and ruff do not move or remove, with any code around them."""
    if not all(map(is_module, modules)):
        return []
    statements = [f"import {name}  # noqa: F401" for name in modules]
    return ["# isort: off", *before.splitlines(), *statements, *after.splitlines(), "# isort: on"]


def constraint(*requirements: str, system: System = "linux") -> list[str]:
    """Return shell lines that install releases and keep them, for names with plain bounds."""
    names = []
    appending = []
    for requirement in requirements:
        match = _REQUIREMENT.fullmatch(requirement)
        if match is None:
            return []
        names.append(match[1])
        appending.append(shells.append_line(requirement, _CONSTRAINTS, system))
    install = shells.command(["pip", "install", "-c", _CONSTRAINTS, *names], system)
    if not _has_comments(system):
        return [*appending, install]
    listed = ", ".join(f'"{requirement}"' for requirement in requirements)
    return appending + lines("constraint", install=install, listed=listed)


def override(*requirements: str, system: System = "linux") -> list[str]:
    """Return shell lines that install releases which another package's requirement rules out."""
    if not all(_REQUIREMENT.fullmatch(requirement) for requirement in requirements):
        return []
    install = shells.command(["pip", "install", *requirements], system)
    if not _has_comments(system):
        return [install]
    listed = ", ".join(f'"{requirement}"' for requirement in requirements)
    return lines("override", install=install, listed=listed)


def reinstall(name: str, version: str, system: System = "linux") -> list[str]:
    """Return shell lines that write the files of an installed release again."""
    requirement = f"{name}=={version}"
    if not _REQUIREMENT.fullmatch(requirement):
        return []
    return reinstall_from(requirement, system)


def reinstall_from(source: str, system: System) -> list[str]:
    """Return shell lines that install a requirement, a file or a folder again."""
    install = shells.command(["pip", "install", "--force-reinstall", "--no-deps", source], system)
    if not _has_comments(system):
        return [install]
    return lines("reinstall", install=install)


def removal(unwanted: str, kept: str, system: System = "linux") -> list[str]:
    """Return shell lines that remove one of two distributions and keep it uninstalled."""
    if not all(re.fullmatch(_NAME, name) for name in (unwanted, kept)):
        return []
    if _has_comments(system):
        return lines("removal", unwanted=unwanted, kept=kept)
    return [
        shells.command(["pip", "uninstall", "--yes", unwanted, kept], system),
        shells.command(["pip", "install", kept], system),
        shells.append_line(f"{unwanted}<0", _CONSTRAINTS, system),
    ]


def _has_comments(system: System) -> bool:
    """Whether ``#`` starts a comment. It does not in cmd.exe, or at the prompt of macOS's zsh."""
    return system == "linux"


def lines(snippet: str, **values: str) -> list[str]:
    """Return the lines of a snippet in ``snippets.toml``, with the values filled in."""
    return str(_SNIPPETS["lines"][snippet]).format(**values).splitlines()


def around(snippet: str, **values: str) -> Snippet:
    """Return the source to run before and after an import, with the values filled in."""
    parts = _SNIPPETS["around"][snippet]
    # Two snippets can stand around one import, so each saves its setting in a variable of its own.
    values["word"] = "_" + re.sub(r"[^A-Za-z0-9]", "_", values.get("name", ""))
    return Snippet(
        imports=tuple(parts["imports"]),
        setup=parts.get("before", "").format(**values),
        after=parts.get("after", "").format(**values),
    )
