"""Take the packages of a scan from the root itself, where the user names or means those."""

from __future__ import annotations

import dataclasses
import os
import sys
from pathlib import Path

from wheelguard.commands.scan.request import ScanOptions
from wheelguard.environment import wheels
from wheelguard.environment.image_pythons import ImagePythons
from wheelguard.environment.interpreter import Interpreter, find_interpreter, is_environment
from wheelguard.environment.layout import is_package_folder
from wheelguard.environment.package_folder import PackageFolder
from wheelguard.errors import WheelguardError
from wheelguard.host import paths
from wheelguard.install.projects.file_kinds import is_well_known
from wheelguard.system.folder_tree import FolderTree
from wheelguard.system.linux_system import LinuxSystem
from wheelguard.text.prose import listing
from wheelguard.text.shells import host_command

_MOST_PLACES_LISTED = 6


def select_in_image(given: ScanOptions, root: LinuxSystem) -> tuple[ScanOptions, str]:
    """Replace the paths that lead into the root, so that no Python of the root is ever started.

    The second result says which of the root's packages were taken, or that it has none.
    """
    if isinstance(root.tree, FolderTree) and not root.tree.folder:
        return given, ""  # the root is this host
    pythons = ImagePythons(root)
    python = _place_in_root(given.python, root, pythons) if given.python else None
    places = []
    targets = []
    for target in given.targets:
        place = _place_in_root(target, root, pythons)
        # A project's environment cannot answer the options that choose among its requirements.
        if place and not (given.has_parts and os.path.isfile(f"{target}/pyproject.toml")):
            places.append(place)
        else:
            targets.append(target)
    chosen = dataclasses.replace(given, targets=targets, python=None if python else given.python)

    if python and not places and pythons.is_python(python) and _has_other_source(chosen):
        # The wheels of a lock file are chosen for the image's Python, and a folder has to fit it.
        version = given.python_version or pythons.describe(python).version
        return dataclasses.replace(chosen, python_version=version), ""
    if not python and not places:
        if given.python or _has_other_source(given) or any(map(wheels.is_path, targets)):
            return given, ""
        places = _only_place(pythons, root)
        if not places:
            return given, f"No Python packages were found in {root.tree.name}."

    place = places[0] if places else python
    assert place is not None
    has_two_pythons = bool(places and given.python) and (not python or pythons.is_python(place))
    if len(places) > 1 or has_two_pythons or _has_other_source(chosen):
        raise WheelguardError(
            f"{place} in {root.tree.name} holds installed packages, so name it as the only source "
            "of packages, and with no option that chooses wheels"
        )
    interpreter = _interpreter_for(place, python, pythons, root)
    source = f"The packages are those of {place} in {root.tree.name}."
    if pythons.is_python(place) and not interpreter.access.is_file(interpreter.executable):
        source += " The Python that this environment links to is not in the root."
    return dataclasses.replace(chosen, image_python=interpreter), source


def _has_other_source(options: ScanOptions) -> bool:
    """Tell whether the packages come from a file or a folder of this host that is no wheel."""
    if options.requirement_files or options.has_parts or options.destination:
        return True
    for target in options.targets:
        if wheels.is_wheels(target):
            continue
        if wheels.is_path(target) or os.path.isfile(target) or is_well_known(target):
            return True
        # A bare word may be a folder of this host, but a package's sources have its name too.
        is_project = os.path.isfile(f"{target}/pyproject.toml")
        if is_project or is_environment(Path(target)) or is_package_folder(target):
            return True
    return False


def _only_place(pythons: ImagePythons, root: LinuxSystem) -> list[str]:
    """Return where the image has its packages, or nothing. Raise if there are several places."""
    places = pythons.places_with_packages()
    if len(places) > 1:
        raise WheelguardError(
            f"{root.tree.name} has packages in several places: "
            f"{listing(places, _MOST_PLACES_LISTED)}. Name the one that the application uses:\n"
            f"  {host_command(['wheelguard', 'scan', '--root', root.tree.name, places[-1]])}"
        )
    return places


def _place_in_root(word: str, root: LinuxSystem, pythons: ImagePythons) -> str | None:
    """Return the Python or the folder of packages in the root that a word names, if it does."""
    place = None
    if isinstance(root.tree, FolderTree) and (wheels.is_path(word) or os.path.isdir(word)):
        place = root.tree.path_inside(os.path.expanduser(word))
    if place is None and word.startswith("/"):
        place = paths.normal(word)  # a path that exists in both is taken for the root's
    if place is None or wheels.is_wheels(word):
        return None
    if pythons.is_python(place) or pythons.is_package_folder(place):
        return place
    project_environment = (Path(place) / ".venv").as_posix()
    return project_environment if pythons.is_python(project_environment) else None


def _interpreter_for(
    place: str, python: str | None, pythons: ImagePythons, root: LinuxSystem
) -> Interpreter:
    if pythons.is_python(place):
        return pythons.describe(place)
    packages = PackageFolder.at(root.place(place), pythons.access)
    # The folder is in the image, so the image's Python will import from it, fitting or not.
    if python is None or not pythons.is_python(python):
        python = pythons.default_python()
    if python:
        return packages.seen_by(pythons.describe(python))
    return packages.imagined_interpreter(find_interpreter(sys.executable, inert=True))
