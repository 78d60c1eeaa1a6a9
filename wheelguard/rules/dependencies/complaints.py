"""Read the binding tools' complaints about the module that an extension was compiled against."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelguard.environment.distribution import Dist
from wheelguard.environment.site import Site
from wheelguard.execution.records import Complaint
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.text import toml

_KINDS = toml.load(Path(__file__).with_suffix(".toml"))["complaints"]


@dataclass(frozen=True)
class ToolComplaint:
    """A complaint of one distribution's extension about another distribution."""

    complaint: Complaint
    tool: str
    dist: Dist
    dependency: Dist
    #: False if an import that is missing, or another compiler, would give the same message.
    is_certain: bool


def find(complaints: Iterable[Complaint], site: Site) -> Iterator[ToolComplaint]:
    """Yield the complaints that are about another distribution."""
    for complaint in complaints:
        dist = site.owner(complaint.file)
        # NumPy's errors have a rule of their own, and NumPy itself filters these warnings.
        if dist is None or re.search(PATTERNS["numpy-abi"], complaint.text):
            continue
        for kind in _KINDS:
            matches = (re.search(pattern, complaint.text) for pattern in kind["patterns"])
            match = next(filter(None, matches), None)
            if match is None:
                continue
            dependency = _provider(kind.get("module") or match["module"], dist, site)
            if dependency and dependency is not dist:
                is_certain = kind.get("is_certain", True)
                yield ToolComplaint(complaint, kind["tool"], dist, dependency, is_certain)


def _provider(name: str, user: Dist, site: Site) -> Dist | None:
    """Return the distribution with the innermost module of a dotted name."""
    parts = name.split(".")
    owners = [dist for dist in site.distributions.values() if parts[0] in dist.top_names]
    # Several distributions can share a package, as a toolkit and its binding tool do.
    for depth in range(len(parts), 0, -1):
        path = "/".join(parts[:depth])
        for dist in owners:
            if any(file.startswith((f"{path}.", f"{path}/")) for file in dist.files):
                return dist
    if owners:
        return owners[0]

    # A private copy of a module says its name without the package.
    dependencies, _absent = site.dependencies(user)
    for dist, file in site.native_files_like(name):
        if dist in dependencies and file.rpartition("/")[2].startswith(f"{name}."):
            return dist
    return None
