"""Read the import hooks of editable installs whose files lie in several places. None is run.

scikit-build-core and meson-python keep the sources in the project, and the extensions elsewhere.
"""

from __future__ import annotations

import ast
import contextlib
import json
import os
import re
from collections.abc import Iterator
from pathlib import Path

from wheelguard.environment.ownership import InstalledMetadata, walk
from wheelguard.host import paths
from wheelguard.text.python_source import parse_source

_MESON_PLAN = "meson-info/intro-install_plan.json"
_MESON_DESTINATION = re.compile(r"\{py_(?:plat|pure)lib\}/(.+)")


def scattered_files(root: str, claim: InstalledMetadata) -> dict[str, str]:
    """Map the name that each file would have in a wheel to where the file is."""
    found: dict[str, str] = {}
    for hook in (top for top in claim.tops if "editable" in top and top.endswith(".py")):
        with contextlib.suppress(OSError, ValueError, TypeError, AttributeError):
            tree = parse_source(Path(root, hook).read_bytes())
            for call in ast.walk(tree) if tree else ():
                if isinstance(call, ast.Call):
                    found.update(_named_in(call, root))
    return {name: path for name, path in found.items() if os.path.isfile(path)}


def _named_in(call: ast.Call, root: str) -> Iterator[tuple[str, str]]:
    """Yield the files that the arguments name: as a table of modules, or as a build folder."""
    for argument in (*call.args, *(each.value for each in call.keywords)):
        if isinstance(argument, ast.Dict) and getattr(call.func, "id", "") == "install":
            for module, places in ast.literal_eval(argument).items():
                for place in [places] if isinstance(places, str) else places:
                    yield from _of_module(module, os.path.join(root, place))
        elif isinstance(argument, ast.Constant) and os.path.isabs(str(argument.value)):
            yield from _of_meson_build(Path(str(argument.value), _MESON_PLAN))


def _of_module(module: str, path: str) -> Iterator[tuple[str, str]]:
    folder, name = module.replace(".", "/"), os.path.basename(path)
    if not (os.path.isdir(path) or name.startswith("__init__.")):
        folder = os.path.dirname(folder)
    yield from _at(folder if os.path.isdir(path) else os.path.join(folder, name), path)


def _of_meson_build(plan: Path) -> Iterator[tuple[str, str]]:
    for section in json.loads(plan.read_bytes()).values() if plan.is_file() else ():
        for path, entry in section.items():
            if found := _MESON_DESTINATION.fullmatch(entry.get("destination", "")):
                yield from _at(os.path.normpath(found[1]), path)


def _at(name: str, path: str) -> Iterator[tuple[str, str]]:
    """Yield a file, or every file in a folder."""
    name, path = paths.slashed(name), paths.slashed(path)
    above, last = os.path.split(path.rstrip("/"))
    yield from ((name + file[len(last) :], f"{above}/{file}") for file in walk(above, last))
