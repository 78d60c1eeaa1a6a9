"""Write guards, unpack them into real environments, and run programs there."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from tests.support.lab import site_packages
from wheelguard.actions.action import Hook
from wheelguard.guard.record import GuardFix
from wheelguard.guard.wheel import write_guard

LOAD_OLD_LOCALLY = Hook("old", "load_locally('ctypes', 'old')")


def unpack_guard(lab, fix, folder):
    with zipfile.ZipFile(write_guard([fix], lab.folder)) as archive:
        archive.extractall(folder)


def runner(environment):
    """Return a function that runs a program, which has to pass, and returns both its outputs."""

    def run(source, *flags):
        command = [environment / "bin/python", *flags, "-c", source]
        result = subprocess.run(command, capture_output=True, text=True, check=False, timeout=60)
        assert result.returncode == 0, f"{source}\n{result.stderr}"
        return result.stdout.strip(), result.stderr

    return run


def guarded(lab, packages, *hooks, releases=None, python=sys.executable, advice="a fix"):
    """Return a function that runs some source in an environment with the packages and a guard."""
    environment = lab.environment(*packages, python=python)
    unpack_guard(lab, GuardFix(advice, hooks, (), releases or {}), site_packages(environment))
    return runner(environment)


def pythons():
    """List this interpreter, and one of each minor version that pyenv has."""
    root = Path(os.environ.get("PYENV_ROOT", "~/.pyenv")).expanduser()
    found = [sys.executable]
    for minor in range(7, 20):
        releases = sorted(root.glob(f"versions/3.{minor}.*/bin/python"))
        if releases:
            found.append(str(releases[0]))
    return found


def python_id(path):
    return Path(path).parent.parent.name
