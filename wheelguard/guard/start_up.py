"""Predict whether an interpreter starts a guard in time. The ``.pth`` files are read, never run."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.site import Site
from wheelguard.guard import NAME, PACKAGE
from wheelguard.guard.record import GuardFix, guarded_modules, with_packages


@dataclass(frozen=True)
class _StartUpStep:
    """A ``.pth`` file that Python opens, or the modules that one of its statements imports."""

    file: str
    imports: Sequence[str] = ()


def obstacle_to_start(
    site: Site, interpreter: Interpreter | None, fixes: Sequence[GuardFix]
) -> str:
    """Say why a site's guard will not act on its modules. Empty if it will."""
    dist = site.distributions[NAME]
    if dist.wheel or interpreter is None:  # an installer puts a wheel into a site folder
        return ""

    own_file = f"{site.access.real(dist.root)}/{PACKAGE}.pth"
    modules = set(guarded_modules(fixes))
    visited: set[str] = set()
    for folder in interpreter.site_folders:
        for step in _steps_of_folder(site, folder, visited):
            if step.file == own_file:
                return ""
            if early := modules.intersection(with_packages(step.imports)):
                return f"{os.path.basename(step.file)} imports {min(early)} before the guard starts"
    return (
        f"it is in {dist.root}, where Python reads no .pth file. "
        "Install it into the environment's site-packages"
    )


def _steps_of_folder(site: Site, folder: str, visited: set[str]) -> Iterator[_StartUpStep]:
    """Yield what ``site.addsitedir`` does with a folder, in Python's order."""
    folder = site.access.real(folder)
    if folder in visited:
        return
    visited.add(folder)
    for name in site.access.names_in(folder):
        if not name.endswith(".pth") or name.startswith("."):
            continue
        file = f"{folder}/{name}"
        yield _StartUpStep(file)
        for node in _code_in(site, file):
            if isinstance(node, ast.Import):
                yield _StartUpStep(file, [alias.name for alias in node.names])
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield _StartUpStep(file, [node.module])
            elif added := _added_site_folder(node):
                yield from _steps_of_folder(site, added, visited)


def _code_in(site: Site, file: str) -> Iterator[ast.AST]:
    """Yield the nodes of the lines of code in a ``.pth`` file."""
    try:
        lines = site.read_text(file).decode("utf-8-sig", "replace").splitlines()
    except OSError:
        return
    for line in lines:
        if not line.startswith(("import ", "import\t")):
            continue
        try:
            yield from ast.walk(ast.parse(line))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return  # Python also leaves the rest of such a file out


def _added_site_folder(node: ast.AST) -> str:
    """Return the folder in a call such as ``site.addsitedir("/folder")``, as uv writes them."""
    match node:
        case ast.Call(ast.Attribute(attr="addsitedir"), [ast.Constant(str(folder)), *_]):
            return folder if os.path.isabs(folder) and "\0" not in folder else ""
    return ""
