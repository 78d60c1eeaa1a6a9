"""The machine and the Python that ``--platform`` and ``--python-version`` describe."""

from __future__ import annotations

import dataclasses
import re
from dataclasses import dataclass

from wheelguard.environment.interpreter import OLDEST_PYTHON, Interpreter
from wheelguard.environment.platforms import LEGACY_MANYLINUX, Platform, platforms_of
from wheelguard.environment.wheels import PythonTag, Wheel
from wheelguard.errors import WheelguardError
from wheelguard.model import Host

_EXAMPLE_TAGS = (
    "win_amd64, win_arm64, win32, macosx_14_0_arm64, macosx_14_0_x86_64, manylinux_2_28_x86_64, "
    "manylinux_2_28_aarch64 or musllinux_1_2_x86_64"
)
#: The releases of glibc 2 for which uv has a name.
_UV_GLIBC_MINORS = (17, 28, *range(31, 41))
#: The architectures that uv knows on every system.
_UV_ARCHITECTURES = ("x86_64", "aarch64")
#: What ``platform.machine()`` returns, where that is not the usual name of the architecture.
_MACHINES = {
    Platform("windows", "x86_64"): "AMD64",
    Platform("windows", "aarch64"): "ARM64",
    Platform("windows", "i686"): "x86",
    Platform("macos", "aarch64"): "arm64",
}


@dataclass(frozen=True)
class Destination:
    """Where the packages are to be installed. What is not given is as for the chosen Python."""

    #: A wheel's platform tag, such as ``win_amd64``.
    tag: str | None = None
    #: A version of Python, such as ``3.12`` or ``3.12.4``.
    python: str | None = None

    def __post_init__(self) -> None:
        if self.tag is not None and self._uv_platform() is None:
            raise WheelguardError(
                f"--platform {self.tag} is not a tag that scan can choose wheels for. Use a tag "
                f"such as {_EXAMPLE_TAGS}."
            )
        if self.python is not None and not _is_supported_python(self.python):
            raise WheelguardError(
                f"--python-version {self.python} is not a version of 3.7 or later, such as 3.12"
            )

    def __bool__(self) -> bool:
        """Whether a platform or a version of Python was given."""
        return bool(self.tag or self.python)

    @property
    def platform(self) -> Platform | None:
        """The platform of the tag. A universal tag names no single machine."""
        if not self.tag:
            return None
        platforms = platforms_of([self.tag])
        return platforms[0] if len(platforms) == 1 else None

    def describe(self, version: str | None = None) -> str:
        """Return words such as ``Python 3.12 on win_amd64``. ``version`` is the default."""
        version = self.python or version
        parts = []
        if version:
            parts.append(f"Python {version}")
        if self.tag:
            parts.append(self.tag)
        return " on ".join(parts)

    def takes(self, wheel: Wheel) -> bool:
        """Tell whether a wheel can be installed at the destination."""
        return self._fits_python(wheel) and self._fits_platform(wheel)

    def as_interpreter(self, real: Interpreter) -> Interpreter:
        """Return an interpreter that answers environment markers as the destination would."""
        if not self.python:
            version = real.version
        elif self.python.count(".") == 1:
            version = f"{self.python}.0"
        else:
            version = self.python
        host = self.host(real.host())
        return dataclasses.replace(real, version=version, libc=host.libc, machine=host.machine)

    def host(self, real: Host) -> Host:
        """Return the facts about the destination that a report states."""
        python = self.python or real.python
        if self.platform is None:
            return dataclasses.replace(real, python=python)
        system, machine = system_and_machine(self.platform)
        libc = f"{system} {self._release_text()}".strip()
        return Host(interpreter=real.interpreter, python=python, libc=libc, machine=machine)

    def uv_options(self) -> list[str]:
        """Return the options with which uv chooses the wheels."""
        options = []
        if self.tag:
            options.append(f"--python-platform={self._uv_platform()}")
        if self.python:
            options.append(f"--python-version={self.python}")
        return options

    def uv_variables(self) -> dict[str, str]:
        """Return the environment variables that uv needs with :meth:`uv_options`."""
        # uv's names for macOS do not include the release.
        if self.platform and self.platform.system == "macos":
            return {"MACOSX_DEPLOYMENT_TARGET": self._release_text()}
        return {}

    def _fits_python(self, wheel: Wheel) -> bool:
        if not self.python:
            return True
        major, minor, *_ = self.python.split(".")
        name = f"cp{major}{minor}"
        return wheel.fits(PythonTag(interpreter=name, abi=name))

    def _fits_platform(self, wheel: Wheel) -> bool:
        if not self.tag or not wheel.systems:
            return True
        for tag in wheel.platforms:
            if self.platform in platforms_of([tag]) and _oldest_release(tag) <= self._release():
                return True
        return False

    def _release(self) -> tuple[int, ...]:
        """Return the release of the destination's system or C library, if the tag names one."""
        return _oldest_release(self.tag) if self.tag else ()

    def _release_text(self) -> str:
        return ".".join(str(number) for number in self._release())

    def _uv_platform(self) -> str | None:
        """Return uv's name for the platform, or else for the nearest one with an older glibc."""
        platform = self.platform
        if platform is None:
            return None
        machine = platform.architecture
        if machine not in _UV_ARCHITECTURES and self.tag != "win32":
            return None

        if platform.system == "windows":
            return f"{machine}-pc-windows-msvc"
        if platform.system == "macos":
            return f"{machine}-apple-darwin"
        if platform.is_musl:
            return f"{machine}-unknown-linux-musl"
        minors = [minor for minor in _UV_GLIBC_MINORS if (2, minor) <= self._release()]
        if not minors:
            return None
        return f"{machine}-manylinux_2_{max(minors)}"


def system_and_machine(platform: Platform) -> tuple[str, str]:
    """Return the system, or on Linux its C library, and the machine, as a report names them."""
    if platform.system == "windows":
        system = "Windows"
    elif platform.system == "macos":
        system = "macOS"
    elif platform.is_musl:
        system = "musl"
    else:
        system = "glibc"
    machine = _MACHINES.get(platform, platform.architecture or "")
    return system, machine


def _is_supported_python(version: str) -> bool:
    match = re.fullmatch(r"3\.(?P<minor>\d{1,2})(\.\d{1,3})?", version, re.ASCII)
    if not match:
        return False
    return (3, int(match["minor"])) >= OLDEST_PYTHON


def _oldest_release(tag: str) -> tuple[int, ...]:
    """Return the oldest release of the system or its C library that a platform tag allows."""
    match = re.match(r"[a-z]+_(?P<major>\d{1,4})_(?P<minor>\d{1,4})_", tag, re.ASCII)
    if match:
        return int(match["major"]), int(match["minor"])
    policy = tag.partition("_")[0]
    return LEGACY_MANYLINUX.get(policy, ())
