"""Let uv unpack wheels into an environment, while no package's code can run.

``--no-build`` is not enough: uv still builds editable requirements, and whatever a ``no-binary``
setting names. uv also starts the interpreter that it is given, which runs ``.pth`` files. So uv
gets an empty environment whose interpreter refuses to build, and unpacks into another environment.
"""

from __future__ import annotations

import os
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.environment.destination import Destination
from wheelguard.host.tools import run_tool
from wheelguard.install import scratch

REFUSAL = "scan runs no build"

# uv asks an interpreter about itself with -I, and runs a build backend without.
_GUARD = f"import os, sys; sys.flags.isolated or (os.write(2, b'{REFUSAL}'), os._exit(1))\n"
# uv rejects an option that a variable contradicts.
_OVERRULED = ("UV_COMPILE_BYTECODE", "UV_NO_BUILD_ISOLATION")


class NoBuildInstaller:
    """Unpacks wheels into ``environment``, whose interpreter must only be started with ``-S``."""

    def __init__(self, folder: Path, python: str, destination: Destination) -> None:
        self._destination = destination
        self.environment = folder / "env"
        self._guarded = folder / "guarded"
        run_tool(
            [python, "-IBS", "-m", "venv", "--without-pip", self.environment, self._guarded],
            f"could not make a scratch environment on {python}",
        )
        (layout.site_packages(self._guarded) / "guard.pth").write_text(_GUARD, "utf-8")
        self.site_packages = layout.site_packages(self.environment)

    def install(self, *arguments: str | Path, failure: str, home: Path | None) -> None:
        """Run ``uv pip install``."""
        places = ["--python", str(self._guarded / layout.PYTHON), "--prefix", str(self.environment)]
        inert = ["--no-build", "--no-build-isolation", "--no-compile-bytecode"]
        env = {name: value for name, value in os.environ.items() if name not in _OVERRULED}
        env.update(self._destination.uv_variables())
        places += self._destination.uv_options()
        scratch.uv(
            "pip", "install", *places, *inert, *arguments, failure=failure, env=env, home=home
        )
