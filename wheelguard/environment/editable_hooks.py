"""Read the import hooks of editable installs whose files lie in several places. None is run.

scikit-build-core and meson-python keep the sources in the project, and the extensions elsewhere.
The functions here yield pairs: the name that a file would have in a wheel, and the file's path.
"""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheelguard.environment.file_access import HOST_FILES
from wheelguard.environment.metadata import InstalledMetadata
from wheelguard.host import paths
from wheelguard.text.python_source import parse_source

_MESON_PLAN = "meson-info/intro-install_plan.json"
_MESON_DESTINATION = re.compile(r"\{py_(?:plat|pure)lib\}/(?P<name>.+)")


def scattered_files(root: str, claim: InstalledMetadata) -> dict[str, str]:
    """Map the name that each file would have in a wheel to where the file is."""
    hooks = [top for top in claim.tops if "editable" in top and top.endswith(".py")]
    files: dict[str, str] = {}
    for hook in hooks:
        try:
            files.update(_files_of_hook(root, hook))
        except (OSError, ValueError, TypeError, AttributeError):
            continue  # the hook is unreadable, or has a form that is not known here
    return {name: path for name, path in files.items() if os.path.isfile(path)}


def _files_of_hook(root: str, hook: str) -> Iterator[tuple[str, str]]:
    tree = parse_source(Path(root, hook).read_bytes())
    if tree is None:
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            yield from _files_of_call(root, node)


def _files_of_call(root: str, call: ast.Call) -> Iterator[tuple[str, str]]:
    """Yield the files that the arguments of a call in a hook point to."""
    calls_install = isinstance(call.func, ast.Name) and call.func.id == "install"
    arguments = call.args + [keyword.value for keyword in call.keywords]
    for argument in arguments:
        if calls_install and isinstance(argument, ast.Dict):
            # scikit-build-core passes tables of modules to a function named install.
            yield from _files_of_table(root, ast.literal_eval(argument))
        elif isinstance(argument, ast.Constant) and os.path.isabs(str(argument.value)):
            # meson-python passes its build folder to its finder.
            yield from _files_of_meson_build(Path(str(argument.value)))


def _files_of_table(root: str, table: dict[str, str | list[str]]) -> Iterator[tuple[str, str]]:
    """Yield the files in a table that maps each module to a path or to a list of paths."""
    for module, value in table.items():
        places = [value] if isinstance(value, str) else value
        for place in places:
            path = os.path.join(root, place)
            yield from _files_at(_name_in_wheel(module, path), path)


def _name_in_wheel(module: str, path: str) -> str:
    """Return the name that a module's file or folder would have in a wheel."""
    module_path = module.replace(".", "/")
    if os.path.isdir(path):
        return module_path
    file_name = os.path.basename(path)
    if file_name.startswith("__init__."):
        return os.path.join(module_path, file_name)
    return os.path.join(os.path.dirname(module_path), file_name)


def _files_of_meson_build(build_folder: Path) -> Iterator[tuple[str, str]]:
    """Yield the files that Meson would install into site-packages."""
    plan = build_folder / _MESON_PLAN
    if not plan.is_file():
        return
    for section in json.loads(plan.read_bytes()).values():
        for path, entry in section.items():
            destination = _MESON_DESTINATION.fullmatch(entry.get("destination", ""))
            if destination:
                yield from _files_at(os.path.normpath(destination["name"]), path)


def _files_at(name: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield the file at a path, or every file in the folder at that path."""
    name = paths.slashed(name)
    parent, top = os.path.split(paths.slashed(path).rstrip("/"))
    for file in HOST_FILES.walk(parent, top):
        yield name + file.removeprefix(top), f"{parent}/{file}"
