"""Translate Poetry's own syntax for versions and dependencies into the standard syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=])?\s*v?([0-9*][\w.*+!-]*)")


def specifiers(constraint: str) -> list[SpecifierSet]:
    """Return the alternatives of a constraint such as ``^1.2 || >=3,<4``."""
    alternatives = (_CLAUSE.findall(each) for each in re.split(r"\|\|?", constraint))
    return [
        SpecifierSet(",".join(_clause(*c) for c in each if c[1] != "*")) for each in alternatives
    ]


def allows(constraint: str, version: str) -> bool:
    """Say whether a version meets a constraint."""
    return any(each.contains(version, prereleases=True) for each in specifiers(constraint))


def _clause(operator: str, version: str) -> str:
    if operator in ("", "=", "==", "!="):
        return f"{'!=' if operator == '!=' else '=='}{version}"
    version = version.removesuffix(".*")
    if operator not in ("^", "~"):
        return operator + version
    release = Version(version).release
    at = min(1, len(release) - 1)
    if operator == "^":
        at = next((at for at, part in enumerate(release) if part), len(release) - 1)
    return f">={version},<{'.'.join(map(str, [*release[:at], release[at] + 1]))}"


def dependencies(table: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the name and the table of each entry in a table of dependencies."""
    for name, value in table.items():
        for each in value if isinstance(value, list) else [value]:
            if name.lower() != "python":
                yield name, {"version": each} if isinstance(each, str) else each


def requirement(name: str, entry: Mapping[str, Any], home: Path) -> str:
    """Return an entry as a requirement. Of several ranges of versions, the highest is taken."""
    extras = f"[{','.join(entry['extras'])}]" if entry.get("extras") else ""
    place = location(entry, home)
    version = f" @ {place}" if place else max(specifiers(entry.get("version", "*")), key=_height)
    markers = [
        entry.get("markers"),
        "platform" in entry and f"sys_platform == {entry['platform']!r}",
    ]
    pythons = specifiers(entry.get("python", "*"))
    if all(pythons):
        tests = (
            " and ".join(
                f"python_{'full_' * (each.version.count('.') > 1)}version "
                f"{each.operator} {each.version!r}"
                for each in alternative
            )
            for alternative in pythons
        )
        markers.append(" or ".join(tests))
    marker = " and ".join(f"({each})" for each in markers if each)
    return f"{name}{extras}{version}" + f" ; {marker}" * bool(marker)


def _height(bounds: SpecifierSet) -> Version:
    return max((Version(each.version.removesuffix(".*")) for each in bounds), default=Version("0"))


def location(entry: Mapping[str, Any], home: Path) -> str | None:
    """Return the URL of a repository, file or folder. uv and PDM have the same keys as Poetry."""
    inside = f"#subdirectory={entry['subdirectory']}" if entry.get("subdirectory") else ""
    if "git" in entry:
        url = re.sub(r"^(\w+@[\w.-]+):", r"ssh://\1/", entry["git"]).removeprefix("git+")
        revisions = (entry.get(key) for key in ("revision", "rev", "tag", "branch", "ref"))
        return f"git+{url}{next((f'@{each}' for each in revisions if each), '')}{inside}"
    if "path" in entry:
        return Path(home, entry["path"]).resolve().as_uri() + inside
    return f"{entry['url']}{inside}" if "url" in entry else None
