"""The table ``[tool.wheelguard]`` of the project's ``pyproject.toml``."""

from __future__ import annotations

import glob
import os
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from packaging.utils import canonicalize_name

from wheelguard.inventory.signature import NO_OWN_SIGNATURES, OwnSignatures
from wheelguard.model import Finding
from wheelguard.reporting.pages import pages
from wheelguard.reporting.policy import denials
from wheelguard.reporting.policy.denials import Denial
from wheelguard.text import toml
from wheelguard.text.prose import suggestion

Threshold = Literal["error", "warning", "never"]
OrdersSetting = Literal["auto", "all", "given"]
THRESHOLDS: tuple[Threshold, ...] = typing.get_args(Threshold)
ORDERS: tuple[OrdersSetting, ...] = typing.get_args(OrdersSetting)

_Choice = TypeVar("_Choice", bound=str)


@dataclass(frozen=True)
class Ignore:
    """An entry of ``ignore``. It accepts the findings that match all of its fields."""

    reason: str
    id: str | None = None
    rule: str | None = None
    distribution: str | None = None
    library: str | None = None

    def fits(self, finding: Finding) -> bool:
        """Tell whether a finding has every value that the entry gives."""
        if self.id is not None and self.id != finding.id:
            return False
        if self.rule is not None and self.rule != finding.rule:
            return False
        if self.distribution is not None and self.distribution not in finding.distributions:
            return False
        if self.library is not None:
            return self.library == (finding.library or "").lower()
        return True


@dataclass(frozen=True)
class Settings:
    """The project's settings. Paths are absolute, or relative to the working folder."""

    targets: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    fail_on: Threshold = "error"
    ignores: tuple[Ignore, ...] = ()
    orders: OrdersSetting = "auto"
    deny: tuple[Denial, ...] = ()
    signatures: OwnSignatures = NO_OWN_SIGNATURES
    #: The folder of the project that the user has named, unless the working folder is in it.
    home: Path | None = None


def find(start: Path | None = None) -> Settings:
    """Return the settings of the nearest ``pyproject.toml``, in a folder or above it."""
    file = nearest_pyproject(start or Path.cwd())
    if file is None:
        return Settings()
    # A file that does not mention wheelguard is not parsed, so its errors stop nothing.
    # Without its zero bytes, a file in UTF-16 shows the name too.
    if b"wheelguard" not in file.read_bytes().replace(b"\0", b""):
        return Settings()
    return read(as_shown(file))


def as_shown(path: Path) -> Path:
    """Return a path as seen from the working folder, if a relative path leads there."""
    try:
        return Path(os.path.relpath(path))
    except ValueError:  # on Windows, the path is on another drive
        return path


def nearest_pyproject(start: Path) -> Path | None:
    """Return the ``pyproject.toml`` in a folder, or the first one above it."""
    for folder in (start, *start.parents):
        file = folder / "pyproject.toml"
        if os.path.isfile(file):
            return file
    return None


def read(file: Path) -> Settings:
    """Return the settings in a file. Raises ``WheelguardError`` if the table is invalid."""
    table = toml.read_table(file).table("tool").table("wheelguard")
    project = file.parent
    settings = Settings(
        targets=_expand_paths(table.texts("targets"), project),
        requirements=_expand_paths(table.texts("with"), project),
        probes=tuple(str(project / name) for name in table.texts("probes")),
        require=table.texts("require"),
        fail_on=_read_choice(table, "fail-on", THRESHOLDS, default="error"),
        ignores=tuple(_read_ignore(entry) for entry in table.tables("ignore")),
        orders=_read_choice(table, "orders", ORDERS, default="auto"),
        deny=_read_denials(table),
        signatures=_read_signatures(table, project),
    )
    table.finish()
    return settings


def _expand_paths(entries: Sequence[str], project: Path) -> tuple[str, ...]:
    """Resolve the paths among some entries, and their wildcards, from the project's folder."""
    expanded = []
    for entry in entries:
        if not _is_path(entry, project):
            expanded.append(entry)
            continue
        matches = sorted(glob.glob(entry, root_dir=project))
        # A path that matches nothing stays, so that the command can report it as missing.
        for path in matches or [entry]:
            expanded.append(os.path.join(project, path))
    return tuple(expanded)


def _is_path(entry: str, project: Path) -> bool:
    """Tell whether an entry is a path, and no name, requirement or URL."""
    if "://" in entry:
        return False
    if "/" in entry or entry.endswith(".whl"):
        return True
    # A bare name is a folder only if the folder has wheels. A package may have that name too.
    if any((project / entry).glob("*.whl")):
        return True
    if entry in (".", "..") or os.path.isfile(project / entry / "pyvenv.cfg"):
        return True
    # What remains is a file beside pyproject.toml, such as uv.lock.
    return "." in entry and os.path.isfile(project / entry)


def _read_choice(
    table: toml.Table, key: str, choices: Sequence[_Choice], *, default: _Choice
) -> _Choice:
    value = table.text(key)
    if not value:
        return default
    for choice in choices:
        if choice == value:
            return choice
    raise table.error(key, f"is {value!r}. {suggestion(value, choices)}")


def _read_denials(table: toml.Table) -> tuple[Denial, ...]:
    parsed = []
    for entry in table.texts("deny"):
        try:
            parsed.append(denials.parse(entry))
        except ValueError as error:
            raise table.error("deny", f"has {entry!r}: {error}") from None
    return tuple(parsed)


def _read_signatures(table: toml.Table, project: Path) -> OwnSignatures:
    names = table.texts("signatures")
    if not names:
        return NO_OWN_SIGNATURES
    # Imported here because few projects have such files.
    from wheelguard.inventory.signature_files import read_own

    for name in names:
        if not os.path.isfile(project / name):
            raise table.error("signatures", f"has {name!r}, but there is no file {project / name}")
    return read_own([project / name for name in names])


def _read_ignore(table: toml.Table) -> Ignore:
    reason = table.text("reason")
    finding_id = table.text("id")
    rule = table.text("rule")
    distribution = table.text("distribution")
    library = table.text("library")
    # A misspelled key is reported first, since it explains why the right key is missing.
    table.finish()

    if reason is None or not reason.strip():
        raise table.error("reason", "is missing: each ignore must say why the finding is harmless")
    if not finding_id and not rule:
        raise table.error("rule", "is missing: each ignore needs a rule or a finding's id")
    if rule and rule not in pages():
        raise table.error("rule", f"is {rule!r}. {suggestion(rule, list(pages()))}")

    return Ignore(
        reason=" ".join(reason.split()),
        id=finding_id,
        rule=rule,
        distribution=None if distribution is None else canonicalize_name(distribution),
        library=None if library is None else library.lower(),
    )
