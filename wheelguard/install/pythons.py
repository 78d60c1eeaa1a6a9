"""Find the interpreters that are installed on this host."""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.install.scratch import uv


def installed_pythons(version: str) -> Iterator[str]:
    """Yield what may be a Python of a version such as ``3.12``. Not every one need work."""
    if found := shutil.which(f"python{version}"):
        yield found
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    yield from map(str, sorted(pyenv.glob(f"versions/{version}.*/bin/python")))
    with contextlib.suppress(WheelguardError):
        yield uv("python", "find", "--system", "--no-project", version, failure="")
