"""Let uv unpack wheels into an environment, while no package's code can run.

``--no-build`` is not enough: uv still builds editable requirements, and whatever a ``no-binary``
setting names. uv also starts the interpreter that it is given, which runs ``.pth`` files. So uv
gets an empty environment whose interpreter refuses to build, and unpacks into another environment.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from wheelguard.environment import layout
from wheelguard.environment.destination import Destination
from wheelguard.host.tools import run_tool
from wheelguard.install import scratch

#: What the guarded interpreter prints when uv starts a build on it.
REFUSAL = "scan runs no build"

# uv asks an interpreter about itself with -I, and runs a build backend without. The code is on one
# line, because a .pth file runs only lines that start with "import".
_GUARD_PTH = f"import os, sys; sys.flags.isolated or (os.write(2, b'{REFUSAL}'), os._exit(1))\n"

_NO_CODE_OPTIONS = ("--no-build", "--no-build-isolation")
#: uv rejects one of its options here if one of these variables contradicts it.
_CONTRADICTING_VARIABLES = ("UV_COMPILE_BYTECODE", "UV_NO_BUILD_ISOLATION", "UV_NO_VERIFY_HASHES")


class NoBuildInstaller:
    """Unpacks wheels into ``environment``, whose interpreter must only be started with ``-S``."""

    def __init__(self, folder: Path, python: str, destination: Destination) -> None:
        self._destination = destination
        self._guarded_environment = folder / "guarded"
        self.environment = folder / "env"

        make_environments = [python, "-IBS", "-m", "venv", "--without-pip"]
        run_tool(
            [*make_environments, self.environment, self._guarded_environment],
            f"could not make a scratch environment on {python}",
        )
        guard = layout.site_packages(self._guarded_environment) / "guard.pth"
        guard.write_text(_GUARD_PTH, "utf-8")
        # Otherwise uv writes this folder's path into each script. Two wheels with the same script
        # would then seem to overwrite each other if they were not unpacked together.
        with (self._guarded_environment / "pyvenv.cfg").open("a", encoding="utf-8") as settings:
            settings.write("relocatable = true\n")
        self.site_packages = layout.site_packages(self.environment)

    def install(
        self,
        *arguments: str | Path,
        failure: str,
        home: Path | None,
        settings: Mapping[str, object],
    ) -> None:
        """Run ``uv pip install``. The keyword arguments are as for :func:`scratch.uv`."""
        # The cache of wheels relies on uv's check of the hashes, so no setting may turn it off.
        options = [f"--prefix={self.environment}", "--no-compile-bytecode", "--verify-hashes"]
        self._run_uv("install", *options, *arguments, failure=failure, home=home, settings=settings)

    def resolve(
        self,
        *arguments: str,
        output: Path,
        failure: str,
        home: Path | None,
        settings: Mapping[str, object],
    ) -> None:
        """Write a ``pylock.toml`` with what :meth:`install` would take for the same arguments."""
        # Unlike an install, this command takes the files as plain arguments.
        words = [argument.removeprefix("--requirement=") for argument in arguments]
        words += ["--format=pylock.toml", f"--output-file={output}", "--no-universal"]
        self._run_uv("compile", *words, failure=failure, home=home, settings=settings)

    def _run_uv(
        self,
        command: str,
        *arguments: str | Path,
        failure: str,
        home: Path | None,
        settings: Mapping[str, object],
    ) -> None:
        env = dict(os.environ)
        for name in _CONTRADICTING_VARIABLES:
            env.pop(name, None)
        env.update(self._destination.uv_variables())

        options = [
            f"--python={self._guarded_environment / layout.PYTHON}",
            *self._destination.uv_options(),
            *_NO_CODE_OPTIONS,
        ]
        scratch.uv(
            *("pip", command, *options, *arguments),
            failure=failure,
            env=env,
            home=home,
            settings=settings,
        )
