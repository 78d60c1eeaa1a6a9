"""Download and unpack Debian packages with apt, without changing anything on the host."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelguard.errors import WheelguardError
from wheelguard.host import progress
from wheelguard.host.tools import run_tool
from wheelguard.text.prose import listing

_SECONDS = 300
#: In a simulation, an upgrade has the installed version in brackets after the name.
_NEW_PACKAGE = re.compile(r"^Inst ([^\s:]+)\S* \(", re.MULTILINE)
#: apt reads this after the host's own configuration. The hooks of that configuration may change
#: the host: the one in Docker's images empties /var/cache/apt.
_CONFIGURATION = """\
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
#clear APT::Update::Post-Invoke-Stats;
#clear APT::Install::Pre-Invoke;
#clear APT::Install::Post-Invoke-Success;
#clear AptCli::Hooks;
#clear Acquire::IndexTargets::deb::Contents-deb;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear Acquire::IndexTargets::deb::CNF;
Acquire::Languages "none";
Debug::NoLocking "true";
APT::Update::Error-Mode "any";
"""


class PrivateApt:
    """apt with the host's sources and installed packages, and with its own lists and cache."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._is_updated = False
        self._update_error = ""
        self._results: dict[tuple[str, ...], list[Path] | WheelguardError] = {}

    def unpacked(self, packages: Sequence[str]) -> list[Path]:
        """Return a folder for each of some packages, and for each dependency that the host lacks.

        Raises ``WheelguardError`` with a reason of one line. What has failed is not tried again.
        """
        key = tuple(packages)
        if key not in self._results:
            try:
                self._results[key] = self._download_and_unpack(packages)
            except WheelguardError as error:
                self._results[key] = WheelguardError(self._update_error or _reason(error))
        result = self._results[key]
        if isinstance(result, WheelguardError):
            raise result
        return result

    def _download_and_unpack(self, packages: Sequence[str]) -> list[Path]:
        for program in ("apt-get", "dpkg-deb"):
            if shutil.which(program) is None:
                raise WheelguardError(f"{program} is not installed")
        progress.show(f"Downloading {listing(packages)} with apt")
        self._update()

        simulation = ["install", "--simulate", "--no-install-recommends", "--no-remove", *packages]
        failure = f"apt could not get {listing(packages)}"
        # What apt would only upgrade stays as it is: a second glibc would crash any program.
        new = _NEW_PACKAGE.findall(self._apt(simulation, failure))
        self._update_error = ""  # the lists were good enough
        if not new:
            raise WheelguardError(f"apt says that this host already has {listing(packages)}")
        absent = [package for package in new if self._archive(package) is None]
        if absent:
            self._apt(["download", *absent], failure)
        return [self._unpack(package) for package in new]

    def _update(self) -> None:
        """Get the lists of packages, once. A slim image has none, and other hosts have old ones."""
        if self._is_updated:
            return
        self._is_updated = True
        for name in ("lists/partial", "cache/archives/partial", "log", "unpacked"):
            (self._folder / name).mkdir(parents=True, exist_ok=True)
        (self._folder / "apt.conf").write_text(_CONFIGURATION, "ascii")
        try:
            self._apt(["update"], "apt-get update failed")
        except WheelguardError as error:
            # The source that has failed may be one that is not needed.
            self._update_error = _reason(error)

    def _archive(self, package: str) -> Path | None:
        return next(self._folder.glob(f"{package}_*.deb"), None)

    def _unpack(self, package: str) -> Path:
        target = self._folder / "unpacked" / package
        if target.exists():
            return target
        archive = self._archive(package)
        if archive is None:
            raise WheelguardError(f"apt has not downloaded {package}")
        unfinished = target.with_name(f"{package}_unfinished")
        command: list[str | Path] = ["dpkg-deb", "--extract", archive, unfinished]
        run_tool(command, f"{package} could not be unpacked", seconds=_SECONDS)
        return unfinished.rename(target)

    def _apt(self, arguments: Sequence[str], failure: str) -> str:
        places = {
            "Dir::State::Lists": "lists",
            "Dir::State::extended_states": "extended_states",
            "Dir::Cache": "cache",
            "Dir::Cache::archives": "cache/archives",
            "Dir::Cache::pkgcache": "cache/pkgcache.bin",
            "Dir::Cache::srcpkgcache": "cache/srcpkgcache.bin",
            "Dir::Log": "log",
        }
        command: list[str | Path] = ["apt-get", "--config-file", self._folder / "apt.conf"]
        for option, name in places.items():
            command += ["--option", f"{option}={self._folder / name}"]
        variables = {**os.environ, "LC_ALL": "C"}
        return run_tool([*command, *arguments], failure, variables, _SECONDS, cwd=self._folder)


def _reason(error: WheelguardError) -> str:
    """Shorten a tool's failure to what was tried, and the first of the tool's errors."""
    what, *output = str(error).splitlines()
    errors = [line.removeprefix("E: ") for line in output if line.startswith("E: ")]
    return " ".join([what, *(errors[:1] or output[-1:])])
