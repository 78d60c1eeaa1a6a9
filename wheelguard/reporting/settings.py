"""The table ``[tool.wheelguard]`` of the project's ``pyproject.toml``."""

from __future__ import annotations

import glob
import os
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelguard.model import Finding
from wheelguard.reporting.pages import pages
from wheelguard.reporting.policy import denials
from wheelguard.reporting.policy.denials import Denial
from wheelguard.text import toml
from wheelguard.text.prose import suggestion

THRESHOLDS = ("error", "warning", "never")
ORDERS = ("auto", "all", "given")


@dataclass(frozen=True)
class Ignore:
    """An entry of ``ignore``. It accepts the findings that match all of its fields."""

    reason: str
    id: str | None = None
    rule: str | None = None
    distribution: str | None = None
    library: str | None = None

    def fits(self, finding: Finding) -> bool:
        """Whether this entry accepts a finding."""
        return (
            self.id in (None, finding.id)
            and self.rule in (None, finding.rule)
            and self.distribution in (None, *finding.distributions)
            and self.library in (None, (finding.library or "").lower())
        )


@dataclass(frozen=True)
class Settings:
    """The project's settings. Paths are absolute, or relative to the working folder."""

    targets: tuple[str, ...] = ()
    requirements: tuple[str, ...] = ()
    probes: tuple[str, ...] = ()
    require: tuple[str, ...] = ()
    fail_on: str = "error"
    ignores: tuple[Ignore, ...] = ()
    orders: str = "auto"
    deny: tuple[Denial, ...] = ()


def find(start: Path | None = None) -> Settings:
    """Return the settings of the nearest ``pyproject.toml``, in a folder or above it."""
    start = start or Path.cwd()
    files = (folder / "pyproject.toml" for folder in (start, *start.parents))
    file = next((each for each in files if os.path.isfile(each)), None)
    # A file that does not mention wheelguard is not parsed, so its errors stop nothing.
    if file is None or b"wheelguard" not in file.read_bytes().replace(b"\0", b""):
        return Settings()
    return read(Path(os.path.relpath(file)))


def read(file: Path) -> Settings:
    """Return the settings in a file. Raises ``WheelguardError`` if the table is invalid."""
    table = toml.read_table(file).table("tool").table("wheelguard")
    settings = Settings(
        targets=tuple(path for name in table.texts("targets") for path in _expand(file, name)),
        requirements=tuple(path for line in table.texts("with") for path in _expand(file, line)),
        probes=tuple(str(file.parent / name) for name in table.texts("probes")),
        require=table.texts("require"),
        fail_on=table.text("fail-on") or "error",
        ignores=tuple(map(_ignore, table.tables("ignore"))),
        orders=table.text("orders") or "auto",
        deny=tuple(_denial(table, entry) for entry in table.texts("deny")),
    )
    table.finish()
    for key, value, known in (
        ("fail-on", settings.fail_on, THRESHOLDS),
        ("orders", settings.orders, ORDERS),
    ):
        if value not in known:
            raise table.error(key, f"is {value!r}. {suggestion(value, known)}")
    return settings


def _expand(file: Path, name: str) -> list[str]:
    """Expand a path's wildcards relative to the file. Any other name is returned unchanged."""
    is_path = "/" in name or name.endswith(".whl") or any(Path(file.parent, name).glob("*.whl"))
    is_path |= "." in name and os.path.isfile(file.parent / name)  # such as a lock file
    if "://" in name or not is_path:
        return [name]
    found = sorted(glob.glob(name, root_dir=file.parent)) or [name]
    return [os.path.join(file.parent, each) for each in found]


def _denial(table: toml.Table, entry: str) -> Denial:
    try:
        return denials.parse(entry)
    except ValueError as error:
        raise table.error("deny", f"has {entry!r}: {error}") from None


def _ignore(table: toml.Table) -> Ignore:
    reason, identifier, rule = table.text("reason"), table.text("id"), table.text("rule")
    distribution, library = table.text("distribution"), table.text("library")
    table.finish()
    if not (reason or "").strip():
        raise table.error("reason", "is missing: each ignore must say why the finding is harmless")
    if not (identifier or rule):
        raise table.error("rule", "is missing: each ignore needs a rule or a finding's id")
    if rule and rule not in pages():
        raise table.error("rule", f"is {rule!r}. {suggestion(rule, list(pages()))}")
    return Ignore(
        " ".join(str(reason).split()),
        identifier,
        rule,
        distribution and canonicalize_name(distribution),
        library and library.lower(),
    )
