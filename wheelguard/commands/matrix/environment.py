"""Build the environment of a case, and keep it in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from wheelguard.commands.matrix.host import interpreter_for
from wheelguard.commands.matrix.scenario import Overlay, ScenarioCase
from wheelguard.environment import layout
from wheelguard.environment.interpreter import Interpreter
from wheelguard.host.cache import writable_folder
from wheelguard.host.disk import reporting_full_disk, scratch_folder
from wheelguard.host.tools import run_tool
from wheelguard.install import scratch

#: The length of a cached environment's name, which is the start of a hash.
_NAME_LENGTH = 16


@contextlib.contextmanager
def environment(case: ScenarioCase) -> Iterator[Path]:
    """Yield a case's environment. With local wheels it is not cached, because they may change."""
    # conda brings an interpreter of its own.
    python = None if case.conda else interpreter_for(case.python, case.needs.unlinked)
    executable = python.executable if python else None
    cache = None if _has_local_wheels(case) else writable_folder("environments")
    if cache:
        folder = cache / _name_in_cache(case, python)
        with reporting_full_disk(cache):
            _fill_once(folder, case, executable)
        yield folder
    else:
        with scratch_folder() as temporary:
            fill(temporary / "env", case, executable, wheels=build(case, temporary))
            yield temporary / "env"


def build(case: ScenarioCase, folder: Path) -> list[str]:
    """Build a case's own wheels in a folder, if it has any."""
    if case.build is None:
        return []
    folder.mkdir(exist_ok=True)
    run_tool([sys.executable, "-B", case.build, folder], f"{case.build} failed")
    return [str(wheel) for wheel in sorted(folder.glob("*.whl"))]


def fill(folder: Path, case: ScenarioCase, python: str | None, wheels: list[str]) -> None:
    """Make a case's environment: on an interpreter, or else with conda."""
    if python is None:
        packages = [f"python={case.python}" if case.python else "python", *case.conda]
        options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
        failure = f"could not install {', '.join(packages)} from conda-forge"
        run_tool(["micromamba", "create", *options, "--prefix", folder, *packages], failure)
    else:
        scratch.create(folder, python)
    scratch.install(folder, [*wheels, *case.requirements])
    scratch.install(folder, case.then_install)
    if case.overlay.requirements:
        _copy_over(folder, case.overlay)


def _copy_over(folder: Path, overlay: Overlay) -> None:
    options = ["--no-deps", "--only-binary=:all:", f"--python={folder / layout.PYTHON}"]
    if overlay.python:
        options.append(f"--python-version={overlay.python}")
    with scratch_folder() as unpacked:
        options.append(f"--target={unpacked}")
        failure = f"could not install {', '.join(overlay.requirements)}"
        scratch.uv("pip", "install", *options, "--", *overlay.requirements, failure=failure)
        site = layout.site_packages(folder)
        shutil.copytree(unpacked, site, copy_function=_replace_file, dirs_exist_ok=True)


def _replace_file(source: str, target: str) -> None:
    # An installed file is a hard link into uv's cache, so writing to it would change the cache.
    Path(target).unlink(missing_ok=True)
    shutil.copy2(source, target)


def _has_local_wheels(case: ScenarioCase) -> bool:
    if case.build:
        return True
    lines = (*case.requirements, *case.then_install, *case.overlay.requirements)
    return any(line.endswith(".whl") for line in lines)


def _name_in_cache(case: ScenarioCase, python: Interpreter | None) -> str:
    """Return a name that is the same for all cases that install the same packages."""
    recipe: tuple[object, ...] = (
        python.executable if python else None,
        python.version if python else None,
        case.python,
        case.conda,
        case.requirements,
        *case.then_install,
    )
    if case.overlay.requirements:
        recipe += (case.overlay,)
    return hashlib.sha256(ascii(recipe).encode()).hexdigest()[:_NAME_LENGTH]


def _fill_once(folder: Path, case: ScenarioCase, python: str | None) -> None:
    """Make an environment in the cache, unless an earlier or a parallel run has made it."""
    import fcntl  # only Linux runs a case, and Windows has no such module

    # A run that was killed leaves a folder without this file.
    marker = folder / ".complete"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if marker.exists():
            return
        shutil.rmtree(folder, ignore_errors=True)
        try:
            fill(folder, case, python, wheels=[])
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        marker.touch()
