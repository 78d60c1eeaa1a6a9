"""Build the environment of a case, and keep it in the cache."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from wheelguard.commands.matrix.host import interpreter_for
from wheelguard.commands.matrix.scenario import ScenarioCase
from wheelguard.host.cache import writable_folder
from wheelguard.host.disk import reporting_full_disk, scratch_folder
from wheelguard.host.tools import run_tool
from wheelguard.install import scratch


@contextlib.contextmanager
def environment(case: ScenarioCase) -> Iterator[Path]:
    """Yield a case's environment. With local wheels it is not cached, because they may change."""
    python = None if case.conda else interpreter_for(case.python, case.needs.unlinked)
    executable = python.executable if python else None
    lines = (*case.requirements, *case.then_install)
    is_local = case.build or any(line.endswith(".whl") for line in lines)
    if is_local or not (cache := writable_folder("environments")):
        with scratch_folder() as temporary:
            fill(temporary / "env", case, executable, build(case, temporary))
            yield temporary / "env"
        return

    import fcntl  # only Linux runs a case, and Windows has no such module

    recipe = (
        executable,
        python and python.version,
        case.python,
        case.conda,
        case.requirements,
        *case.then_install,
    )
    folder = cache / hashlib.sha256(ascii(recipe).encode()).hexdigest()[:16]
    with reporting_full_disk(cache), folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            try:
                fill(folder, case, executable, [])
            except BaseException:
                shutil.rmtree(folder, ignore_errors=True)
                raise
            (folder / ".complete").touch()
    yield folder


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
