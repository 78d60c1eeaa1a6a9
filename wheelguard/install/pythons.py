"""Find the interpreters that are installed on this host."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.install.scratch import uv


def installed_pythons(version: str) -> Iterator[str]:
    """Yield the paths that may be a Python of a version such as ``3.12``.

    The caller must try each path: a shim of pyenv, for example, may refuse to start.
    """
    on_path = shutil.which(f"python{version}")
    if on_path:
        yield on_path

    pyenv_root = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    for python in sorted(pyenv_root.glob(f"versions/{version}.*/bin/python")):
        yield str(python)

    # uv is asked last, because only this step starts a process.
    try:
        found_by_uv = uv("python", "find", "--system", "--no-project", version, failure="")
    except WheelguardError:
        return
    yield found_by_uv
