"""Say where a project's own installer would take other packages than a file gives."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.install.projects.declared import Declared, reading
from wheelguard.install.projects.file_kinds import kind_of
from wheelguard.text import toml
from wheelguard.text.prose import listing

_UV_SETTINGS = ("override-dependencies", "constraint-dependencies", "exclude-dependencies")


def caveats(file: Path) -> Iterator[str]:
    """Yield a sentence for a lock that is out of date, or for settings that only a lock applies."""
    kind = kind_of(str(file))
    if kind in ("requirements", "pylock") or not (declared := Declared.beside(file)):
        return
    with reading(declared.file):
        uv, pdm = (declared.tools.get(name, {}) for name in ("uv", "pdm"))
        settings = {key: "uv" for key in (*_UV_SETTINGS, "exclude-newer") if uv.get(key)}
        settings.update({"resolution": "pdm"} if pdm.get("resolution") else {})
        if kind == "pyproject":
            for key, tool in settings.items():
                yield f"tool.{tool}.{key} was NOT applied. To check its result, run: {tool} lock"
        elif missing := [] if settings else list(_unlocked(file, declared)):
            yield f"{file} is out of date, so {listing(missing)} was NOT checked. Run: {kind} lock"


def _unlocked(file: Path, declared: Declared) -> Iterator[str]:
    """Yield the dependencies that hold on every system, and that no locked release meets."""
    locked = toml.load(file).get("package", ())
    for wanted in map(Requirement, declared.direct_dependencies):
        name = canonicalize_name(wanted.name)
        versions = (p.get("version") for p in locked if canonicalize_name(p["name"]) == name)
        fits = (not v or wanted.specifier.contains(v, prereleases=True) for v in versions)
        if not (wanted.marker or name == declared.name or any(fits)):
            yield f"{wanted.name}{wanted.specifier}"
