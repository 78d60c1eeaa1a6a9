"""Find an interpreter of this host for a folder that ``pip install --target`` has filled."""

from __future__ import annotations

from pathlib import Path

from wheelguard.environment import layout
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.environment.package_folder import PackageFolder
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.pythons import installed_pythons


def python_for_folder(packages: PackageFolder, usual: Interpreter) -> Interpreter | None:
    """Return the ``usual`` interpreter if it fits the packages, else another one that does."""
    if packages.fits(usual):
        return usual
    if not packages.version or not packages.runs_on_machine_of(usual):
        return None
    for candidate in installed_pythons(packages.release or packages.version):
        try:
            interpreter = find_interpreter(candidate, inert=True)
        except WheelguardError:
            continue  # pyenv has a shim for every version, and most shims refuse to start
        if packages.fits(interpreter):
            return interpreter
    return None


def environment_for_folder(name: str, given: str | None, folder: Path) -> Interpreter:
    """Make an empty environment in ``folder`` that also imports from the folder ``name``."""
    packages = PackageFolder.at(name)
    usual = find_interpreter(given, inert=True)
    python = usual if given else python_for_folder(packages, usual)
    if python is None:
        raise WheelguardError(
            f"the packages in {name} are for {packages.describe()}, and no such Python was found "
            "on this host. Name one with --python, or use scan, which runs nothing."
        )
    scratch.create(folder, python.executable)
    # As on AWS Lambda, the folder is only put on the path, so its own .pth files are not run.
    line = f"import sys; sys.path.append({packages.path!a})\n"
    (layout.site_packages(folder) / "packages.pth").write_text(line, "ascii")
    return find_interpreter(str(folder), isolated=True)
