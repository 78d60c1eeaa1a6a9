"""Ask the indexes of some requirements files for hashes, and test what the files install."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelguard.commands.fix.project.change import Change
from wheelguard.commands.fix.project.locks import is_same_version
from wheelguard.environment import layout, wheels
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter, find_interpreter
from wheelguard.errors import WheelguardError
from wheelguard.host.disk import scratch_folder
from wheelguard.install import scratch
from wheelguard.install.projects.batches import InstallBatch
from wheelguard.install.projects.markers import ProjectParts
from wheelguard.text.prose import listing

_HASH = re.compile(r"--hash=\S+")


class PipResolver:
    """Runs uv on copies of the files. pip has no lock, so an install takes the place of one."""

    def __init__(self, files: Sequence[Path], folder: Path, interpreter: Interpreter) -> None:
        """``folder`` is where the user runs pip."""
        self._files = files
        self._folder = folder
        self._interpreter = interpreter

    def hash_options(self, name: str, version: str) -> list[str]:
        """Return a ``--hash`` option for each file of a release, for all platforms."""
        failure = f"could not get the hashes of {name} {version}"
        with scratch_folder() as folder:
            batch = self._batch(folder, builds=False)
            wanted = folder / "wanted.in"
            wanted.write_text(f"{name}=={version}", "utf-8")
            # This command takes its files without the option.
            options = [word.removeprefix("--requirement=") for word in batch.copier.uv_arguments()]
            options += ["--generate-hashes", f"--python={self._interpreter.executable}"]
            # A folder of wheels lists no hashes. uv computes them when it reads the requirements.
            for mode in ("--no-deps", "--only-binary=:all:"):
                found = folder / "found.txt"
                found.unlink(missing_ok=True)
                arguments = ["pip", "compile", mode, *options, f"--output-file={found}"]
                scratch.uv(*arguments, wanted, failure=failure, home=self._folder)
                for line in found.read_text("utf-8").replace("\\\n", " ").splitlines():
                    if line.startswith(f"{name}==") and _HASH.search(line):
                        return _HASH.findall(line)
        raise WheelguardError(f"{failure}: its index gives none")

    def confirm(self, change: Change, verified: Mapping[str, str]) -> None:
        """Raise unless the files can install the verified releases, with the wheels of a change."""
        names = listing([str(file) for file in self._files])
        with scratch_folder() as folder:
            environment = folder / "env"
            scratch.create(environment, self._interpreter.executable)
            # Where the files leave a version open, the index may have a newer one by now.
            held = [name for name in verified if name not in change.pins]
            constraints = folder / "verified.txt"
            constraints.write_text("".join(f"{name}=={verified[name]}\n" for name in held), "utf-8")
            batch = self._batch(folder, builds=True)
            options = [
                f"--python={environment / layout.PYTHON}",
                f"--directory={self._folder}",
                f"--constraint={constraints.as_uri()}",
                *batch.prepare_everything(),
            ]
            with batch.naming_originals():
                failure = f"the changed {names} cannot be installed"
                scratch.uv("pip", "install", *options, failure=failure, home=self._folder)
            dists = installed(find_interpreter(str(environment), isolated=True)).distributions

        problems = []
        for name, version in change.pins.items():
            if name not in dists or not is_same_version(dists[name].version, version):
                problems.append(f"lack {name} {version}")
        for path in change.wheels:
            dist = dists.get(wheels.parse_wheel_path(path).name)
            if dist is None or Path(dist.origin).name != path.name:
                problems.append(f"lack {path.name}")
        for name, dist in dists.items():
            if name not in verified and not dist.origin:
                problems.append(f"have {name} {dist.version}, which was not verified")
        if problems:
            raise WheelguardError(f"an install of the changed {names} would {listing(problems)}.")

    def _batch(self, folder: Path, *, builds: bool) -> InstallBatch:
        batch = InstallBatch(folder, self._interpreter, builds=builds)
        for file in self._files:
            batch.add(file, "requirements", ProjectParts())
        return batch
