"""Translate Poetry's own syntax for versions and dependencies into the standard syntax."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from wheelguard.install.projects.markers import join_markers

#: An optional operator and a version, as in ``^1.2`` or ``>= 3``.
_CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=|[<>=])?\s*v?([0-9*][\w.*+!-]*)")
#: Poetry separates the alternatives of a constraint with one bar or two.
_OR = re.compile(r"\|\|?")
#: The start of git's short form for SSH, as in ``git@example.org:owner/repository``.
_SHORT_SSH_HOST = re.compile(r"^(\w+@[\w.-]+):")
#: The keys by which Poetry, PDM and uv name a commit. The first key that an entry has counts.
_REVISION_KEYS = ("revision", "rev", "tag", "branch", "ref")


def specifiers(constraint: str) -> list[SpecifierSet]:
    """Return the alternatives of a constraint such as ``^1.2 || >=3,<4``."""
    alternatives = []
    for alternative in _OR.split(constraint):
        clauses = []
        for operator, version in _CLAUSE.findall(alternative):
            if version != "*":
                clauses.append(_standard_clause(operator, version))
        alternatives.append(SpecifierSet(",".join(clauses)))
    return alternatives


def allows(constraint: str, version: str) -> bool:
    """Say whether a version meets a constraint."""
    alternatives = specifiers(constraint)
    return any(alternative.contains(version, prereleases=True) for alternative in alternatives)


def _standard_clause(operator: str, version: str) -> str:
    """Translate one operator of Poetry, with its version."""
    if operator in ("", "=", "=="):
        return f"=={version}"
    if operator == "!=":
        return f"!={version}"

    # Poetry accepts ">=3.6.*", but the standard allows a wildcard only after == and !=.
    version = version.removesuffix(".*")
    if operator == "^":
        return f">={version},<{_caret_limit(Version(version).release)}"
    if operator == "~":
        # The major and the minor version stay as they are: ~1.2.3 ends at 1.3, and ~1 ends at 2.
        major_and_minor = Version(version).release[:2]
        return f">={version},<{_next_release(major_and_minor)}"
    return operator + version


def _caret_limit(release: Sequence[int]) -> str:
    """Return the first version that ``^`` excludes: 2 for ``^1.2.3``, and 0.3 for ``^0.2.3``."""
    fixed_numbers = []
    for number in release:
        fixed_numbers.append(number)
        if number != 0:
            break
    return _next_release(fixed_numbers)


def _next_release(release: Sequence[int]) -> str:
    """Return a version whose last number is higher by one."""
    *leading, last = release
    return ".".join(str(number) for number in [*leading, last + 1])


def dependencies(table: Mapping[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """Return the name and the table of each entry in a table of dependencies."""
    found = []
    for name, value in table.items():
        if name.lower() == "python":
            continue
        # A package may have several entries, each for other systems or versions of Python.
        entries = value if isinstance(value, list) else [value]
        for entry in entries:
            if isinstance(entry, str):
                found.append((name, {"version": entry}))
            else:
                found.append((name, entry))
    return found


def requirement(name: str, entry: Mapping[str, Any], home: Path) -> str:
    """Return an entry as a requirement. A path in the entry is relative to ``home``."""
    line = name
    if entry.get("extras"):
        line += f"[{','.join(entry['extras'])}]"

    url = location(entry, home)
    if url:
        line += f" @ {url}"
    else:
        # The standard syntax has no alternatives, so the highest range of versions is taken.
        alternatives = specifiers(entry.get("version", "*"))
        line += str(max(alternatives, key=_highest_bound))

    marker = _marker(entry)
    if marker:
        line += f" ; {marker}"
    return line


def _highest_bound(bounds: SpecifierSet) -> Version:
    versions = [Version(bound.version.removesuffix(".*")) for bound in bounds]
    return max(versions, default=Version("0"))


def _marker(entry: Mapping[str, Any]) -> str:
    """Return one marker for an entry's keys ``markers``, ``platform`` and ``python``."""
    markers = [entry.get("markers")]
    if "platform" in entry:
        markers.append(f"sys_platform == {entry['platform']!r}")
    markers.append(_python_marker(entry.get("python", "*")))
    return join_markers(markers)


def _python_marker(constraint: str) -> str:
    """Translate a constraint on Python's version into a marker, which may be empty."""
    markers = []
    for alternative in specifiers(constraint):
        if not alternative:
            # An alternative without bounds allows every version.
            return ""
        tests = []
        for bound in alternative:
            has_patch_number = bound.version.count(".") > 1
            variable = "python_full_version" if has_patch_number else "python_version"
            tests.append(f"{variable} {bound.operator} {bound.version!r}")
        markers.append(" and ".join(tests))
    return " or ".join(markers)


def location(entry: Mapping[str, Any], home: Path) -> str | None:
    """Return the URL of a repository, file or folder. uv and PDM have the same keys as Poetry."""
    if "git" in entry:
        url = _git_url(entry)
    elif "path" in entry:
        url = Path(home, entry["path"]).resolve().as_uri()
    elif "url" in entry:
        url = str(entry["url"])
    else:
        return None

    if entry.get("subdirectory"):
        url += f"#subdirectory={entry['subdirectory']}"
    return url


def _git_url(entry: Mapping[str, Any]) -> str:
    """Return pip's URL for a repository, with the revision if the entry names one."""
    repository = _SHORT_SSH_HOST.sub(r"ssh://\1/", entry["git"]).removeprefix("git+")
    for key in _REVISION_KEYS:
        if entry.get(key):
            return f"git+{repository}@{entry[key]}"
    return f"git+{repository}"
