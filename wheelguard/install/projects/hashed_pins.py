"""Requirements that all have a version and hashes, as pip-tools, Poetry and PDM lock them.

Such a file fixes its wheels as a ``pylock.toml`` does, so the index need not be asked about a wheel
that is in the cache. But unlike a lock, it may lack a dependency, which uv would add.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from wheelguard.environment.distribution import ONLY_FOR_AN_EXTRA
from wheelguard.environment.fetched_files import WheelContents
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.wheels import requirement_name
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.requirement_files import RequirementLine

_EXACT_VERSION = re.compile(r"==(?P<version>[^*=,]+)")
#: The metadata of the wheel itself, and not that of a package which the wheel vendors.
_METADATA = re.compile(r".*/site-packages/(?P<name>[^/]+)-(?P<version>[^/-]+)\.dist-info/METADATA")
_REQUIRES_DIST = re.compile(r"^Requires-Dist:(.*(?:\n[ \t].*)*)", re.MULTILINE | re.IGNORECASE)


@dataclass(frozen=True)
class HashedPin:
    """A requirement for one release, or for one URL, with the hashes that its file may have."""

    requirement: Requirement
    #: Empty for a URL.
    version: str
    hashes: frozenset[str]


def hashed_pins(
    lines: Sequence[RequirementLine], interpreter: Interpreter
) -> dict[str, HashedPin] | None:
    """Return the pins that apply, by name. None if some line leaves its wheel open."""
    pins: dict[str, HashedPin] = {}
    for line in lines:
        try:
            requirement = Requirement(line.text)
            if requirement.marker and not applies(str(requirement.marker), interpreter):
                continue
        except (InvalidRequirement, WheelguardError):
            return None  # a path, or a mistake that uv will name

        name = canonicalize_name(requirement.name)
        exact = _EXACT_VERSION.fullmatch(str(requirement.specifier))
        is_remote = bool(requirement.url and requirement.url.startswith(("https:", "http:")))
        if line.is_constraint or not line.hashes or not (exact or is_remote) or name in pins:
            return None
        pins[name] = HashedPin(requirement, exact["version"] if exact else "", line.hashes)
    return pins


def allowed_hashes(
    lines: Sequence[RequirementLine], interpreter: Interpreter
) -> dict[str, frozenset[str]]:
    """Return, by name, the values of ``--hash`` that all lines with hashes agree on."""
    allowed: dict[str, frozenset[str]] = {}
    for line in lines:
        name = requirement_name(line.text) if line.hashes else None
        if name and _may_apply(line, interpreter):
            allowed[name] = allowed.get(name, line.hashes) & line.hashes
    return allowed


def _may_apply(line: RequirementLine, interpreter: Interpreter) -> bool:
    try:
        marker = Requirement(line.text).marker
        return marker is None or applies(str(marker), interpreter)
    except (InvalidRequirement, WheelguardError):
        return True


def have_all_dependencies(
    wheels: Iterable[WheelContents],
    pins: Mapping[str, HashedPin],
    interpreter: Interpreter,
    left_out: Collection[str],
) -> bool:
    """Tell whether wheels meet each other's requirements, so that uv would add or refuse none."""
    versions = {}
    requirements = {}
    for wheel in wheels:
        versions[wheel.name], requirements[wheel.name] = _read_metadata(wheel)

    pending = [(name, "") for name in versions]
    for name in versions.keys() & pins.keys():
        pending += [(name, extra) for extra in pins[name].requirement.extras]
    seen = set(pending)
    while pending:
        name, extra = pending.pop()
        try:
            for requirement in _applying(requirements[name], extra, interpreter):
                needed = canonicalize_name(requirement.name)
                if needed in left_out:
                    continue
                if requirement.url or needed not in versions:
                    return False
                if not requirement.specifier.contains(versions[needed], prereleases=True):
                    return False
                new = {(needed, extra) for extra in requirement.extras} - seen
                seen.update(new)
                pending.extend(new)
        except (InvalidRequirement, InvalidVersion, WheelguardError, RecursionError):
            return False  # uv is more lenient, so let it decide
    return True


def _read_metadata(wheel: WheelContents) -> tuple[str, list[str]]:
    """Return a wheel's version and its ``Requires-Dist`` lines."""
    for file in wheel.sizes:
        match = _METADATA.fullmatch(file) if file.endswith("/METADATA") else None
        if match and canonicalize_name(match["name"]) == wheel.name:
            text = wheel.read(file).decode(errors="replace").replace("\r\n", "\n")
            headers, _, _description = text.partition("\n\n")
            return match["version"], _REQUIRES_DIST.findall(headers)
    return "", []


def _applying(lines: Iterable[str], extra: str, interpreter: Interpreter) -> list[Requirement]:
    """Return the requirements that hold with an extra, or with none if it is empty."""
    requirements = []
    for line in lines:
        if not extra and ONLY_FOR_AN_EXTRA.search(line):  # most lines are, and parsing is slow
            continue
        requirement = Requirement(" ".join(line.split()))
        if not requirement.marker or applies(str(requirement.marker), interpreter, [extra]):
            requirements.append(requirement)
    return requirements
