"""Choose among a distribution's wheels as an installer would for an interpreter."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from packaging import tags
from packaging.utils import parse_wheel_filename

from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheels import Wheel
from wheelguard.errors import WheelguardError
from wheelguard.text.prose import listing

_LEGACY = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
#: A 32-bit interpreter can run on a kernel that reports a 64-bit machine.
_32_BIT_MACHINES = {"-i386-": "i686", "-arm-": "armv7l"}


def is_for_system_of(wheel: Wheel, interpreter: Interpreter) -> bool:
    """Say whether a wheel is for an interpreter's operating system, or for any."""
    return "any" in wheel.platforms or any(e.system == interpreter.system for e in wheel.systems)


def best_wheel(wheels: Sequence[Wheel], interpreter: Interpreter) -> Wheel:
    """Return the best wheel. Raises ``WheelguardError`` if none fits or the choice is ambiguous."""
    ranks = {tag: rank for rank, tag in enumerate(supported_tags(interpreter))}
    fitting = {
        wheel: min(own)
        for wheel in wheels
        if (own := [ranks[tag] for tag in parse_wheel_filename(wheel.path.name)[3] if tag in ranks])
    }
    if not fitting:
        raise WheelguardError(
            f"no wheel of {wheels[0].name} fits Python {interpreter.version} on "
            f"{interpreter.libc}, {interpreter.machine} ({interpreter.executable}). There is only "
            f"{listing([wheel.path.name for wheel in wheels], 4)}. --python names another "
            "interpreter, and scan reads any wheel."
        )
    best, *others = sorted(fitting, key=fitting.__getitem__)
    for other in others:
        is_ambiguous = other.version != best.version or fitting[other] == fitting[best]
        if is_ambiguous and not other.path.samefile(best.path):
            raise WheelguardError(
                f"{best.path} and {other.path} are both wheels of {best.name} for this "
                "interpreter, and only one can be installed. Name the wheel to check."
            )
    return best


def supported_tags(interpreter: Interpreter) -> list[tags.Tag]:
    """Return another interpreter's tags, the best first, as ``sys_tags`` does for this process."""
    major, minor = version = tuple(map(int, interpreter.version.split(".")[:2]))
    platforms = list(_platforms(interpreter))
    # As in .cpython-313t-x86_64-linux-gnu.so, .pypy310-pp73-darwin.so and .cp313t-win_amd64.pyd
    tag = re.sub(r"^cp(?=\d)", "cpython-", interpreter.suffixes[0].split(".")[1])
    kind, build, *rest = [*tag.split("-"), "", ""]
    if kind == "cpython":
        name = f"cp{major}{minor}"
        abis = dict.fromkeys([f"cp{build}", f"cp{build.replace('d', '')}"])  # d is a debug build
        own = tags.cpython_tags(version, list(abis), platforms)
    elif kind.startswith("pypy"):
        name = f"pp{major}"
        own = tags.generic_tags(f"{name}{minor}", [f"{kind}_{build}"], platforms)
    else:
        name = f"{kind.rstrip('0123456789')}{major}{minor}"
        own = tags.generic_tags(name, [f"{kind}_{build}_{rest[0]}"], platforms)
    return list(dict.fromkeys([*own, *tags.compatible_tags(version, name, platforms)]))


def _platforms(interpreter: Interpreter) -> Iterator[str]:
    if interpreter.system == "windows":
        yield interpreter.suffixes[0].removesuffix(".pyd").rpartition("-")[2]
        return
    if interpreter.system == "macos":
        major, minor, *_ = [*map(int, re.findall(r"\d+", interpreter.libc)), 0, 0]
        # A Python that was built with an old SDK is told 10.16 on every later release.
        release = (11, 0) if (major, minor) == (10, 16) else (major, minor)
        yield from tags.mac_platforms(release, interpreter.machine)
        return
    narrow = (name for mark, name in _32_BIT_MACHINES.items() if mark in interpreter.suffixes[0])
    machine = next(narrow, interpreter.machine)
    if interpreter.is_glibc:
        for minor in range(int(interpreter.libc.split(".")[1]), 4, -1):
            yield f"manylinux_2_{minor}_{machine}"
            if minor in _LEGACY:
                yield f"{_LEGACY[minor]}_{machine}"
    else:
        yield from (f"musllinux_1_{minor}_{machine}" for minor in (2, 1, 0))
    yield f"linux_{machine}"
