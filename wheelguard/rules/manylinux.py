"""The libraries that a wheel may take from the system, by auditwheel's policies.

They are read from auditwheel's JSON files, because its Python API keeps changing.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import re
from pathlib import Path
from typing import TypedDict

from wheelguard.errors import WheelguardError

_LOADER = re.compile(r"(ld-linux|ld64\.so|ld\.so|ld-musl-|libc\.musl-)")
_LIBC_VERSION = re.compile(r"(?:many|musl)linux_(\d+)_(\d+)")


class _PlatformPolicy(TypedDict):
    """The fields of one of auditwheel's policies that are used here."""

    name: str
    aliases: list[str]
    #: Higher for older systems. It is 0 for the plain ``linux`` tag, which promises nothing.
    priority: int
    lib_whitelist: list[str]


def is_loader(name: str) -> bool:
    """Tell whether a soname is the dynamic loader or musl's C library, which no policy lists."""
    return _LOADER.match(name) is not None


def policy_name(platforms: frozenset[str]) -> str:
    """Return the name of the policy for these platform tags."""
    return _policy(platforms)["name"]


def allowed_libraries(platforms: frozenset[str]) -> frozenset[str]:
    """Return the sonames that every system with one of these platform tags has."""
    return frozenset(_policy(platforms)["lib_whitelist"])


@functools.cache
def _policy(platforms: frozenset[str]) -> _PlatformPolicy:
    """Return the newest policy that a tag's C library meets, or else the newest of all."""
    is_musl = any(tag.startswith("musllinux") for tag in platforms)
    policies = _read_policies("musllinux" if is_musl else "manylinux")
    met = [policy for policy in policies if any(_meets(tag, policy) for tag in platforms)]
    return min(met or policies, key=lambda policy: policy["priority"])


def _read_policies(family: str) -> list[_PlatformPolicy]:
    spec = importlib.util.find_spec("auditwheel")
    if spec is None or spec.origin is None:
        raise WheelguardError("auditwheel is not installed, and wheelguard needs its policies")
    file = Path(spec.origin).parent / "policy" / f"{family}-policy.json"
    policies: list[_PlatformPolicy] = json.loads(file.read_bytes())
    return [policy for policy in policies if policy["priority"]]


def _meets(tag: str, policy: _PlatformPolicy) -> bool:
    """Tell whether the systems of a platform tag are at least as new as a policy's."""
    # An old tag, such as manylinux2014_x86_64, has an alias in place of a version.
    if tag.partition("_")[0] in policy["aliases"]:
        return True
    return _libc_version(policy["name"]) <= _libc_version(tag)


def _libc_version(name: str) -> tuple[int, ...]:
    """Return the C library's version in a tag or a policy's name, or () if the name has none."""
    match = _LIBC_VERSION.match(name)
    if match is None:
        return ()
    return int(match[1]), int(match[2])
