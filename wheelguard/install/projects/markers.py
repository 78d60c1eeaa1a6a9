"""Environment markers, with the extras and dependency groups that the user has chosen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import MARKERS
from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError

if TYPE_CHECKING:
    from packaging.markers import Marker

#: As in ``extra == "gpu"``.
_EXTRA_COMPARISON = re.compile(r"""\bextra\s*(?P<operator>==|!=)\s*["'](?P<name>[^"']*)["']""")
#: As in ``"gpu" in extras``, which a ``pylock.toml`` may have.
_MEMBERSHIP_TEST = re.compile(
    r"""["'](?P<name>[^"']*)["']\s+(?P<negation>not\s+)?in\s+"""
    r"(?P<variable>extras|dependency_groups)\b"
)
# The syntax of markers has no constants, but no system is named "none".
_ALWAYS_TRUE = "os_name != 'none'"
_ALWAYS_FALSE = "os_name == 'none'"


@dataclass(frozen=True)
class ProjectParts:
    """The parts of a project to install besides the default ones."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    #: The member of a uv workspace to install in place of the root project.
    member: str | None = None
    #: Whether the groups that the project's installer takes by default are installed.
    dev: bool = True

    def require_known(self, file: Path, extras: Iterable[str], groups: Iterable[str]) -> None:
        """Raise if a chosen extra or group is not among the ``extras`` and ``groups`` of a file."""
        _require_known(file, "extra", chosen=self.extras, known=extras)
        _require_known(file, "group", chosen=self.groups, known=groups)


def _require_known(
    file: Path, kind: Literal["extra", "group"], *, chosen: Iterable[str], known: Iterable[str]
) -> None:
    known_names = normalized(known)
    unknown_names = normalized(chosen) - known_names
    if not unknown_names:
        return
    hint = f"It has: {', '.join(sorted(known_names))}." if known_names else f"It has no {kind}s."
    raise WheelguardError(f"{file} has no {kind} named {min(unknown_names)!r}. {hint}")


def normalized(names: Iterable[str]) -> set[str]:
    """Return the names of packages, extras or groups in their normal form."""
    return {canonicalize_name(name) for name in names}


def join_markers(markers: Iterable[Marker | str | None]) -> str:
    """Return a marker that holds where all the markers do. Empty markers are left out."""
    return " and ".join(f"({marker})" for marker in markers if marker)


def decide_parts(marker: str, extras: Collection[str], groups: Collection[str] = ()) -> str:
    """Replace each test for an extra or a group with a test that is always true or always false."""
    chosen_extras = normalized(extras)
    chosen_groups = normalized(groups)

    def decide_comparison(test: re.Match[str]) -> str:
        return _decide(test["name"], chosen_extras, is_negated=test["operator"] == "!=")

    def decide_membership(test: re.Match[str]) -> str:
        chosen = chosen_extras if test["variable"] == "extras" else chosen_groups
        return _decide(test["name"], chosen, is_negated=test["negation"] is not None)

    marker = _EXTRA_COMPARISON.sub(decide_comparison, marker)
    return _MEMBERSHIP_TEST.sub(decide_membership, marker)


def _decide(name: str, chosen: Collection[str], *, is_negated: bool) -> str:
    """Return a constant marker that says whether a name is among the chosen names."""
    holds = canonicalize_name(name) in chosen
    if is_negated:
        holds = not holds
    return _ALWAYS_TRUE if holds else _ALWAYS_FALSE


def applies(marker: str, interpreter: Interpreter, extras: Collection[str] = ()) -> bool:
    """Say whether a marker holds for an interpreter. An empty marker holds."""
    if not marker.strip():
        return True
    major_and_minor = interpreter.version.split(".")[:2]
    variables = {
        **MARKERS[interpreter.system],
        "python_version": ".".join(major_and_minor),
        # A Python that was built between two releases has a version such as 3.13.0+.
        "python_full_version": interpreter.version.rstrip("+"),
        "platform_machine": interpreter.machine,
    }
    if any(".pypy" in suffix for suffix in interpreter.suffixes):
        variables["implementation_name"] = "pypy"
        variables["platform_python_implementation"] = "PyPy"
    from packaging.markers import Marker  # it is slow, and a cached scan needs none

    try:
        return Marker(decide_parts(marker, extras)).evaluate(variables)
    except (ValueError, KeyError) as error:
        raise WheelguardError(f"the marker {marker.strip()} is not valid: {error}") from None


def extras_in(marker: str) -> set[str]:
    """Return the extras that a marker tests for."""
    return {test["name"] for test in _EXTRA_COMPARISON.finditer(marker)}
