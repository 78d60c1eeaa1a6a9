"""Choose among a distribution's wheels as an installer would for an interpreter."""

from __future__ import annotations

import re
from collections.abc import Sequence

from packaging import tags
from packaging.utils import parse_wheel_filename

from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import LEGACY_MANYLINUX
from wheelguard.environment.wheels import Wheel
from wheelguard.errors import WheelguardError
from wheelguard.text.prose import listing

_MAX_LISTED_WHEELS = 4
#: No manylinux tag stands for a glibc before 2.5.
_OLDEST_GLIBC_MINOR = 5
_MUSL_MINORS = (2, 1, 0)
#: The machine of a 32-bit interpreter, by a part of its suffix for extension modules.
_32_BIT_MACHINES = {"-i386-": "i686", "-arm-": "armv7l"}


def is_for_system_of(wheel: Wheel, interpreter: Interpreter) -> bool:
    """Tell whether a wheel is for an interpreter's operating system, or for any."""
    if "any" in wheel.platforms:
        return True
    return any(platform.system == interpreter.system for platform in wheel.systems)


def best_wheel(wheels: Sequence[Wheel], interpreter: Interpreter) -> Wheel:
    """Return the best wheel. Raises ``WheelguardError`` if none fits or the choice is ambiguous."""
    ranks = _rank_wheels(wheels, interpreter)
    if not ranks:
        file_names = [wheel.path.name for wheel in wheels]
        raise WheelguardError(
            f"no wheel of {wheels[0].name} fits Python {interpreter.version} on "
            f"{interpreter.libc}, {interpreter.machine} ({interpreter.executable}). There is only "
            f"{listing(file_names, _MAX_LISTED_WHEELS)}. --python names another "
            "interpreter, and scan reads any wheel."
        )

    best, *others = sorted(ranks, key=lambda wheel: ranks[wheel])
    for other in others:
        is_ambiguous = other.version != best.version or ranks[other] == ranks[best]
        if is_ambiguous and not other.path.samefile(best.path):
            raise WheelguardError(
                f"{best.path} and {other.path} are both wheels of {best.name} for this "
                "interpreter, and only one can be installed. Name the wheel to check."
            )
    return best


def _rank_wheels(wheels: Sequence[Wheel], interpreter: Interpreter) -> dict[Wheel, int]:
    """Map each wheel that fits the interpreter to the rank of its best tag. The lowest is best."""
    tag_ranks = {tag: rank for rank, tag in enumerate(supported_tags(interpreter))}
    wheel_ranks = {}
    for wheel in wheels:
        _name, _version, _build, wheel_tags = parse_wheel_filename(wheel.path.name)
        ranks = [tag_ranks[tag] for tag in wheel_tags if tag in tag_ranks]
        if ranks:
            wheel_ranks[wheel] = min(ranks)
    return wheel_ranks


def supported_tags(interpreter: Interpreter) -> list[tags.Tag]:
    """Return another interpreter's tags, the best first, as ``sys_tags`` does for this process."""
    major, minor = (int(part) for part in interpreter.version.split(".")[:2])
    version = (major, minor)
    platforms = _platform_tags(interpreter)

    # The first suffix for extension modules names the implementation and its ABI, as in
    # .cpython-313t-x86_64-linux-gnu.so, .pypy310-pp73-darwin.so and .cp313t-win_amd64.pyd.
    suffix_tag = interpreter.suffixes[0].split(".")[1]
    suffix_tag = re.sub(r"^cp(?=\d)", "cpython-", suffix_tag)
    implementation, _, rest = suffix_tag.partition("-")
    build, _, rest = rest.partition("-")

    if implementation == "cpython":
        name = f"cp{major}{minor}"
        abis = [f"cp{build}"]
        if "d" in build:  # a debug build also loads the extensions of a normal build
            abis.append(f"cp{build.replace('d', '')}")
        specific = tags.cpython_tags(version, abis, platforms)
    elif implementation.startswith("pypy"):
        name = f"pp{major}"
        specific = tags.generic_tags(f"pp{major}{minor}", [f"{implementation}_{build}"], platforms)
    else:
        # The ABI of GraalPy has three parts, as in graalpy242_311_native.
        name = f"{implementation.rstrip('0123456789')}{major}{minor}"
        variant = rest.partition("-")[0]
        specific = tags.generic_tags(name, [f"{implementation}_{build}_{variant}"], platforms)

    compatible = tags.compatible_tags(version, name, platforms)
    return list(dict.fromkeys([*specific, *compatible]))


def _platform_tags(interpreter: Interpreter) -> list[str]:
    """Return the platform tags that an interpreter accepts, the best first."""
    if interpreter.system == "windows":
        # The tag is the last part of a suffix such as .cp313-win_amd64.pyd.
        suffix = interpreter.suffixes[0].removesuffix(".pyd")
        return [suffix.rpartition("-")[2]]
    if interpreter.system == "macos":
        return list(tags.mac_platforms(_macos_release(interpreter), interpreter.machine))
    return _linux_platform_tags(interpreter)


def _macos_release(interpreter: Interpreter) -> tuple[int, int]:
    match = re.search(r"(?P<major>\d+)(?:\.(?P<minor>\d+))?", interpreter.libc)
    if not match:
        return 0, 0
    release = int(match["major"]), int(match["minor"] or 0)
    # A Python that was built with an old SDK is told 10.16 on every later release.
    if release == (10, 16):
        return 11, 0
    return release


def _linux_platform_tags(interpreter: Interpreter) -> list[str]:
    if interpreter.is_glibc:
        policies = _manylinux_policies(glibc_minor=int(interpreter.libc.split(".")[1]))
    else:
        policies = [f"musllinux_1_{minor}" for minor in _MUSL_MINORS]
    policies.append("linux")
    machine = _linux_machine(interpreter)
    return [f"{policy}_{machine}" for policy in policies]


def _manylinux_policies(glibc_minor: int) -> list[str]:
    """Return the manylinux names that a release of glibc 2 satisfies, the newest first."""
    legacy_names = {release: name for name, release in LEGACY_MANYLINUX.items()}
    policies = []
    for minor in range(glibc_minor, _OLDEST_GLIBC_MINOR - 1, -1):
        policies.append(f"manylinux_2_{minor}")
        if (2, minor) in legacy_names:
            policies.append(legacy_names[2, minor])
    return policies


def _linux_machine(interpreter: Interpreter) -> str:
    # A 32-bit interpreter can run on a kernel that reports a 64-bit machine.
    for part, machine in _32_BIT_MACHINES.items():
        if part in interpreter.suffixes[0]:
            return machine
    return interpreter.machine
