"""Turn the files that list a project's packages into runs of ``uv pip install``."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import Requirement

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects import tool_locks
from wheelguard.install.projects.declared import Declared, Listing, reading
from wheelguard.install.projects.file_kinds import Kind, kind_of
from wheelguard.install.projects.markers import Parts
from wheelguard.install.projects.pylock import Lock, from_uv_lock
from wheelguard.install.projects.requirement_lines import RequirementsFilter
from wheelguard.text import toml


@dataclass
class Batch:
    """Packages that uv installs at once: those of one lock file, or those of all other files."""

    folder: Path
    lines: RequirementsFilter
    files: list[str] = field(default_factory=list)
    #: The folder whose settings for uv apply, if that is not the working folder.
    home: Path | None = None
    lock: Lock | None = None
    options: list[str] = field(default_factory=list)

    def with_sources(self) -> list[str]:
        """Return uv's arguments to install everything."""
        if self.lock:
            with reading(Path(self.files[0])):
                self.lock.write_all(self.folder / "pylock.toml")
        return [*self.options, *self.lines.arguments()]

    def wheels_only(self, without: Collection[str]) -> list[str]:
        """Return uv's arguments to install no source code, and none of some packages."""
        if self.lock:
            self.lock.write_wheels(self.folder / "pylock.toml", without)
            return self.options
        excludes = self.folder / "excludes.txt"
        excludes.write_text("\n".join([*self.lines.named, *without]), "utf-8")
        return [*self.options, *self.lines.arguments(), f"--excludes={excludes.as_uri()}"]

    @contextlib.contextmanager
    def naming_originals(self) -> Iterator[None]:
        """Make an error of uv speak of the user's files, in place of their copies."""
        try:
            yield
        except WheelguardError as error:
            message = str(error)
            for copy, file in self.lines.originals.items():
                spelling = rf"[^\s`]*{re.escape(f'{copy.parent.name}/{copy.name}')}"
                message = str(file).join(re.split(spelling, message))
            raise WheelguardError(message) from None

    def add(self, file: Path, kind: Kind, parts: Parts, interpreter: Interpreter) -> None:
        """Add the packages of a file."""
        self.files.append(str(file))
        if kind == "requirements":
            self.options.append(f"--requirement={self.lines.copy(file)}")
            return
        self.home = file.absolute().parent
        if kind == "pyproject":
            self._add_listing(file, _declared(file, parts))
        elif kind in ("poetry", "pdm"):
            read = tool_locks.from_poetry if kind == "poetry" else tool_locks.from_pdm
            self._add_listing(file, read(file, parts, interpreter))
            self.options.append("--no-deps")
        else:
            is_uv = kind == "uv"
            self.lock = (
                from_uv_lock(file, parts, self.folder)
                if is_uv
                else Lock(file, toml.load(file), parts)
            )
            self.lines.originals[copy := self.folder / "pylock.toml"] = file
            self.options.append(f"--requirement={copy}")

    def _add_listing(self, file: Path, listing: Listing) -> None:
        folder = Path(tempfile.mkdtemp(dir=self.folder))
        (lines := folder / "requirements.txt").write_text("\n".join(listing.lines), "utf-8")
        self.options.append(f"--requirement={(copy := self.lines.copy(lines))}")
        self.lines.originals[copy] = file
        if listing.indexes:  # only a pyproject.toml can tie a package to one index
            (project := folder / "pyproject.toml").write_text(_tied(listing, file), "utf-8")
            self.options.append(f"--requirement={project}")


def batches(
    files: Sequence[str], parts: Parts, interpreter: Interpreter, folder: Path, *, builds: bool
) -> list[Batch]:
    """Return a batch for each lock file, and last the batch of the other files, even if empty."""

    def new() -> Batch:
        own = Path(tempfile.mkdtemp(dir=folder))
        return Batch(own, RequirementsFilter(own, interpreter, builds=builds))

    locked, others = [], new()
    for file in dict.fromkeys(files):
        if (kind := kind_of(file)) not in ("requirements", "pyproject"):
            locked.append(batch := new())
        else:
            batch = others
        with reading(Path(file)):
            batch.add(Path(file), kind, parts, interpreter)
    return [*locked, others]


def _declared(file: Path, parts: Parts) -> Listing:
    declared = Declared(file)
    if declared.is_dynamic:
        raise WheelguardError(
            f"only a build can tell the dependencies in {file}. Run this instead:\n"
            "  python3 -m venv env && env/bin/pip install .\n  wheelguard check --python ./env"
        )
    listing = declared.listing(parts)
    listing.lines += declared.index_options()
    return listing


def _tied(listing: Listing, file: Path) -> str:
    """Return a ``pyproject.toml`` that takes each of some requirements from its own index."""
    sources: dict[str, list[dict[str, str]]] = {}
    indexes = {}
    for line, index in listing.indexes.items():
        requirement, name = Requirement(line), re.sub(r"[^\w.-]", "-", index["name"])
        marker = {"marker": str(requirement.marker)} if requirement.marker else {}
        sources.setdefault(requirement.name, []).append({"index": name, **marker})
        url = index["url"] if "://" in index["url"] else str(file.absolute().parent / index["url"])
        indexes[name] = {**index, "name": name, "url": url, "explicit": True}
    project = {"name": "wheelguard-listing", "version": "0", "dependencies": [*listing.indexes]}
    tables = {"sources": sources, "index": [*indexes.values()]}
    return toml.dumps({"project": project, "tool": {"uv": tables}})
