"""Find the project that a check was about, and the tool that manages it."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path

from wheelguard.commands.fix.project.pip import PipProject
from wheelguard.commands.fix.project.pyproject_tables import table_at
from wheelguard.commands.fix.project.tool import ManagedProject
from wheelguard.commands.fix.project.uv import UvProject
from wheelguard.commands.selection import Selection, project_folder
from wheelguard.environment.interpreter import Interpreter, find_interpreter, is_environment
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.file_kinds import find_ignoring_case, kind_of
from wheelguard.install.projects.pyproject import Pyproject, reading


def find_project(chosen: Selection, interpreter: Interpreter) -> ManagedProject:
    """Return the project. With no file that can be edited, it is one for pip that has no files."""
    folder = _home(chosen)
    files = [file for file in chosen.requirement_files if kind_of(file) == "requirements"]
    # What was checked is what is changed, even if the folder also has a lock.
    has_only_lists = bool(files) and len(files) == len(chosen.requirement_files)
    if not has_only_lists and (project := _with_pyproject(folder, chosen, interpreter)):
        return project

    if not files:
        own = find_ignoring_case(folder, "requirements.txt")
        files = [str(own)] if own else []
    return PipProject(files, _folder_of_pip(files), chosen, interpreter)


def has_editable_project(chosen: Selection) -> bool:
    """Say whether the packages are those of a project whose files can be edited."""
    try:
        project = find_project(chosen, find_interpreter(chosen.python, inert=True))
        if not project.source_files():
            return False
    except WheelguardError:
        return False
    if project.lock_file is None and other_tools_file(chosen):
        return False
    if chosen.requirement_files or not chosen.python:
        return True
    # An environment from elsewhere need not have anything to do with the working folder.
    return Path(os.path.abspath(chosen.python)).is_relative_to(os.path.abspath(project.folder))


def _home(chosen: Selection) -> Path:
    """Return the project's folder. One with just a requirements file may lie inside another."""
    if chosen.requirement_files:
        return project_folder(chosen)
    start = chosen.home or Path()
    if chosen.python:
        environment = Path(os.path.abspath(chosen.python))
        if environment.is_file() and is_environment(environment.parent.parent):
            environment = environment.parent.parent
        if not environment.is_file() and has_project_files(environment.parent):
            return Path(os.path.relpath(environment.parent))
    if has_project_files(start):
        return Path(os.path.relpath(start))
    # The folders above an environment need not have anything to do with it.
    return project_folder(dataclasses.replace(chosen, python=None))


def has_project_files(folder: Path) -> bool:
    """Say whether a folder has a file that lists a project's dependencies."""
    return any(find_ignoring_case(folder, name) for name in ("pyproject.toml", "requirements.txt"))


def _with_pyproject(
    folder: Path, chosen: Selection, interpreter: Interpreter
) -> ManagedProject | None:
    try:
        pyproject = Pyproject.in_folder(folder)
        if pyproject is None:
            return None
        with reading(pyproject.file):
            root = pyproject.workspace_root
    except WheelguardError:
        return None  # a file that the check did not need must not hide the wheels
    if root is not pyproject:
        root = Pyproject(Path(os.path.relpath(root.file)))

    # A lock file shows which tool is in use. The settings of a tool are only a hint.
    named = [kind_of(file) for file in chosen.requirement_files]
    tools = table_at(root, ("tool",))
    if "poetry" not in named and find_ignoring_case(root.file.parent, "uv.lock"):
        return UvProject(root, chosen, interpreter)
    if find_ignoring_case(folder, "poetry.lock") or ("poetry" in tools and "uv" not in tools):
        from wheelguard.commands.fix.project.poetry import PoetryProject  # slow to import

        return PoetryProject(pyproject, chosen, interpreter)
    if other_tools_file(chosen):
        return None
    if "uv" in tools or "pyproject" in named:
        return UvProject(root, chosen, interpreter)
    if find_ignoring_case(folder, "requirements.txt") or not pyproject.project.get("dependencies"):
        return None
    return UvProject(root, chosen, interpreter)


def other_tools_file(chosen: Selection) -> Path | None:
    """Return the lock of a tool whose projects cannot be edited, if the project has one."""
    for file in chosen.requirement_files:
        if kind_of(file) in ("pdm", "pylock"):
            return Path(file)
    if chosen.requirement_files:
        return None
    for name in ("pdm.lock", "pylock.toml", "pipfile.lock", "pixi.lock"):
        if found := find_ignoring_case(_home(chosen), name):
            return found
    return None


def _folder_of_pip(files: list[str]) -> Path:
    """Guess where the user runs pip, which takes even a requirements file's paths from there."""
    if not files or Path(os.path.abspath(files[0])).is_relative_to(Path.cwd()):
        return Path()
    return Path(files[0]).parent
