"""The libraries that a wheel may take from the system, by auditwheel's policies.

They are read from auditwheel's JSON files, because its Python API keeps changing.
"""

from __future__ import annotations

import functools
import importlib.util
import json
import re
from pathlib import Path
from typing import Any

from wheelguard.errors import WheelguardError

_LOADER = re.compile(r"(ld-linux|ld64\.so|ld\.so|ld-musl-|libc\.musl-)")


def is_loader(name: str) -> bool:
    """Whether a soname is the dynamic loader (or musl's C library), which no policy lists."""
    return _LOADER.match(name) is not None


def title(platforms: frozenset[str]) -> str:
    """Return the name of the policy for these platform tags."""
    return str(_policy(platforms)["name"])


def allowed_libraries(platforms: frozenset[str]) -> frozenset[str]:
    """Return the sonames that every system with one of these platform tags has."""
    return frozenset(_policy(platforms)["lib_whitelist"])


def _release(name: str) -> tuple[int, ...]:
    """Return the C library's version in a tag or a policy's name, or () if it has none."""
    found = re.match(r"(?:many|musl)linux_(\d+)_(\d+)", name)
    return tuple(map(int, found.groups())) if found else ()


@functools.cache
def _policy(platforms: frozenset[str]) -> dict[str, Any]:
    """Return the newest policy that a tag's C library meets, or else the newest of all."""
    family = "musllinux" if any(tag.startswith("musllinux") for tag in platforms) else "manylinux"
    spec = importlib.util.find_spec("auditwheel")
    if spec is None or spec.origin is None:
        raise WheelguardError("auditwheel is not installed, and wheelguard needs its policies")
    file = Path(spec.origin).parent / "policy" / f"{family}-policy.json"
    policies = [policy for policy in json.loads(file.read_bytes()) if policy["priority"]]
    named = [
        policy
        for policy in policies
        for tag in platforms
        if tag.partition("_")[0] in policy["aliases"] or _release(policy["name"]) <= _release(tag)
    ]
    chosen: dict[str, Any] = min(named or policies, key=lambda policy: policy["priority"])
    return chosen
