"""Environment markers, with the extras and dependency groups that the user has chosen."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from wheelguard.environment.distribution import MARKERS
from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError

_EXTRA = re.compile(r"""\bextra\s*(==|!=)\s*["']([^"']*)["']""")
_MEMBER = re.compile(r"""["']([^"']*)["']\s+(not\s+)?in\s+(extras|dependency_groups)\b""")
_CONSTANT = {True: "os_name != 'none'", False: "os_name == 'none'"}


@dataclass(frozen=True)
class Parts:
    """The parts of a project to install besides the default ones."""

    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    #: The member of a uv workspace to install in place of the root project.
    member: str | None = None

    def require_known(self, file: object, extras: Iterable[str], groups: Iterable[str]) -> None:
        """Raise for an extra or a group that a file does not have."""
        for kind, chosen, names in (("extra", self.extras, extras), ("group", self.groups, groups)):
            known = sorted(normalized(names))
            if unknown := sorted(normalized(chosen).difference(known)):
                hint = f"It has: {', '.join(known)}." if known else f"It has no {kind}s."
                raise WheelguardError(f"{file} has no {kind} named {unknown[0]!r}. {hint}")


def normalized(names: Iterable[str]) -> set[str]:
    """Return the names of extras or groups in their normal form."""
    return set(map(canonicalize_name, names))


def decided(marker: str, extras: Collection[str], groups: Collection[str] = ()) -> str:
    """Replace each test for an extra or a group with a test that is always true or always false."""
    chosen = {"extras": normalized(extras), "dependency_groups": normalized(groups)}

    def constant(name: str, kind: str, is_negated: object) -> str:
        return _CONSTANT[(canonicalize_name(name) in chosen[kind]) != bool(is_negated)]

    marker = _EXTRA.sub(lambda found: constant(found[2], "extras", found[1] == "!="), marker)
    return _MEMBER.sub(lambda found: constant(found[1], found[3], found[2]), marker)


def applies(marker: str, interpreter: Interpreter, extras: Collection[str] = ()) -> bool:
    """Say whether a marker holds for an interpreter. An empty marker holds."""
    values = {
        **MARKERS[interpreter.system],
        "python_version": ".".join(interpreter.version.split(".")[:2]),
        "python_full_version": interpreter.version.rstrip("+"),
        "platform_machine": interpreter.machine,
    }
    try:
        return not marker.strip() or Marker(decided(marker, extras)).evaluate(values)
    except (ValueError, KeyError) as error:
        raise WheelguardError(f"the marker {marker.strip()} is not valid: {error}") from None
