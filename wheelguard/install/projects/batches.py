"""Turn the files that list a project's packages into runs of ``uv pip install``."""

from __future__ import annotations

import contextlib
import re
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install import scratch
from wheelguard.install.projects import tool_locks
from wheelguard.install.projects.declared import RequirementList, declared_requirements
from wheelguard.install.projects.earlier_file import EarlierFile
from wheelguard.install.projects.file_kinds import INSTALL_INTO_NEW_ENVIRONMENT, FileKind, kind_of
from wheelguard.install.projects.markers import ProjectParts
from wheelguard.install.projects.pylock import Pylock, from_uv_lock
from wheelguard.install.projects.pyproject import Pyproject, reading
from wheelguard.install.projects.requirement_files import RequirementsCopier
from wheelguard.install.projects.resolver_settings import resolver_settings
from wheelguard.install.uv_settings import absolute_location
from wheelguard.text import toml


class InstallBatch:
    """Packages that uv installs at once: those of one lock file, or those of all other files.

    uv reads only copies of the user's files. The copies go into a new folder in ``parent``.
    """

    def __init__(self, parent: Path, interpreter: Interpreter, *, builds: bool) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=parent))
        self._interpreter = interpreter
        self._lock_copy = self._folder / "pylock.toml"
        self._options: list[str] = []
        self._pinned: dict[str, str] = {}

        #: The user's files, as they were named.
        self.files: list[str] = []
        self.copier = RequirementsCopier(self._folder, interpreter, builds=builds)
        #: The folder whose settings for uv apply, if that is not the working folder.
        self.home: Path | None = None
        #: The contents of the batch's ``pylock.toml`` or ``uv.lock``.
        self.lock: Pylock | None = None
        #: The keys of a ``uv.toml`` that choose releases, such as a project's overrides.
        self.settings: dict[str, Any] = {}

    def add(
        self, file: Path, kind: FileKind, parts: ProjectParts, home: Path | None = None
    ) -> None:
        """Add the packages of a file. ``home`` is a lock's project, if the lock is not in there."""
        self.files.append(str(file))
        if kind != "requirements":
            self.home = home or file.absolute().parent

        match kind:
            case "requirements":
                self._options.append(f"--requirement={self.copier.copy(file)}")
            case "pyproject":
                self._add_pyproject(Pyproject(file), parts)
            case "poetry":
                self._add_pins(file, tool_locks.from_poetry(file, parts, self._interpreter, home))
            case "pdm":
                self._add_pins(file, tool_locks.from_pdm(file, parts, self._interpreter, home))
            case "uv":
                self._add_lock(file, from_uv_lock(file, parts, self._folder, home))
            case "pylock":
                self._add_lock(file, Pylock(file, toml.load(file), parts, home))

    def _add_pyproject(self, pyproject: Pyproject, parts: ProjectParts) -> None:
        requirements = _pyproject_requirements(pyproject, parts)
        self._add_requirements(pyproject.file, requirements)
        for key, value in resolver_settings(pyproject, requirements).items():
            if self.settings.setdefault(key, value) != value:
                raise WheelguardError(
                    f"tool.uv.{key} in {pyproject.file} differs from that of another project. "
                    "Check each project by itself."
                )

    def _add_requirements(self, original: Path, requirements: RequirementList) -> None:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        file = folder / "requirements.txt"
        file.write_text("\n".join(requirements.lines), "utf-8")
        copy = self.copier.copy(file)
        self.copier.originals[copy] = original
        self._options.append(f"--requirement={copy}")

        if requirements.indexes:
            # Only a pyproject.toml can tie a package to one index.
            pyproject = folder / "pyproject.toml"
            home = self.home or original.absolute().parent
            pyproject.write_text(_pyproject_for_indexes(requirements, home), "utf-8")
            self._options.append(f"--requirement={pyproject}")

    def _add_pins(self, original: Path, pins: RequirementList) -> None:
        self._add_requirements(original, pins)
        self._pinned = pins.versions
        # A lock file lists the dependencies too, so uv has nothing to resolve.
        self._options.append("--no-deps")

    def _add_lock(self, original: Path, lock: Pylock) -> None:
        self.lock = lock
        self.copier.originals[self._lock_copy] = original
        self._options.append(f"--requirement={self._lock_copy}")

    @property
    def lists_dependencies(self) -> bool:
        """Whether uv takes the listed packages as they are, and adds none of their dependencies."""
        return self.lock is not None or "--no-deps" in self._options

    def locked_versions(self) -> dict[str, str | None]:
        """Return the packages of the batch's lock file, with the versions that it states."""
        if self.lock:
            return self.lock.versions(self._interpreter)
        return dict(self._pinned)

    def versions(self) -> dict[str, str | None]:
        """Return the packages that an install would give. This makes no environment."""
        if self.lock or self._pinned or not self.files:
            return self.locked_versions()
        # Unlike an install, this command takes the files as plain arguments.
        arguments = [word.removeprefix("--requirement=") for word in self.prepare_everything()]
        arguments += ["--format=pylock.toml", f"--python={self._interpreter.executable}"]
        output = self._folder / "pylock.resolved.toml"
        with self.naming_originals():
            scratch.uv(
                *("pip", "compile", *arguments, f"--output-file={output}"),
                failure=f"could not resolve {', '.join(self.files)}",
                home=self.home,
                settings=self.settings,
            )
        return Pylock(output, toml.load(output), ProjectParts()).versions(self._interpreter)

    def prepare_everything(self) -> list[str]:
        """Write the files for an install of all packages, and return uv's arguments."""
        if self.lock:
            with reading(Path(self.files[0])):
                self.lock.write_all(self._lock_copy)
        return [*self._options, *self.copier.uv_arguments()]

    def prepare_wheels_only(
        self, folder: Path, without: Collection[str], pins: Sequence[str] | None = None
    ) -> list[str]:
        """Write the files for an install of no source code, and return uv's arguments.

        The files go into the empty ``folder``. The packages in ``without`` are left out too.
        With ``pins``, those requirements take the place of all dependencies. A lock needs none.
        """
        if self.lock:
            copy = folder / "pylock.toml"
            self.copier.originals[copy] = Path(self.files[0])
            self.lock.write_wheels(copy, without)
            return [f"--requirement={copy}"]

        excludes = folder / "excludes.txt"
        excludes.write_text("\n".join([*self.copier.named_sources, *without]), "utf-8")
        arguments = [*self._options, *self.copier.uv_arguments(folder)]
        arguments.append(f"--excludes={excludes.as_uri()}")
        if pins is not None:
            (folder / "pins.txt").write_text("\n".join(pins), "utf-8")
            arguments.append(f"--requirement={folder / 'pins.txt'}")
            if not self.lists_dependencies:
                arguments.append("--no-deps")
        return arguments

    @contextlib.contextmanager
    def naming_originals(self) -> Iterator[None]:
        """Make an error of uv speak of the user's files, in place of their copies."""
        try:
            yield
        except WheelguardError as error:
            message = str(error)
            for copy, original in self.copier.originals.items():
                # uv may print the path in full or relative to the working folder.
                end_of_path = re.escape(f"{copy.parent.name}/{copy.name}")
                other_text = re.split(rf"[^\s`]*{end_of_path}", message)
                message = str(original).join(other_text)
            raise WheelguardError(message) from None


def batches(
    files: Sequence[str],
    parts: ProjectParts,
    interpreter: Interpreter,
    folder: Path,
    *,
    builds: bool,
    earlier: EarlierFile | None = None,
) -> list[InstallBatch]:
    """Return a batch for each lock file, and last the batch of the other files, even if empty."""
    lock_batches = []
    last_batch = InstallBatch(folder, interpreter, builds=builds)
    for file in dict.fromkeys(files):
        if earlier and file == earlier.path:
            kind, home = earlier.kind, earlier.home
        else:
            kind, home = kind_of(file), None
        if kind in ("requirements", "pyproject"):
            batch = last_batch
        else:
            batch = InstallBatch(folder, interpreter, builds=builds)
            lock_batches.append(batch)
        with reading(Path(file)):
            batch.add(Path(file), kind, parts, home)
    return [*lock_batches, last_batch]


def _pyproject_requirements(pyproject: Pyproject, parts: ProjectParts) -> RequirementList:
    """Return the dependencies in a ``pyproject.toml``, with the options for its indexes."""
    if pyproject.is_dynamic or pyproject.is_only_for_tools:
        install = "".join(f"  {line}\n" for line in INSTALL_INTO_NEW_ENVIRONMENT)
        raise WheelguardError(
            f"only a build can tell the dependencies in {pyproject.file}. Run this instead:\n"
            f"{install}  wheelguard check --python ./env"
        )
    requirements = declared_requirements(pyproject, parts)
    requirements.lines += pyproject.index_options()
    return requirements


def _pyproject_for_indexes(requirements: RequirementList, home: Path) -> str:
    """Return a ``pyproject.toml`` that makes uv take each tied requirement from its own index."""
    sources: dict[str, list[dict[str, str]]] = {}
    indexes = {}
    for line, index in requirements.indexes.items():
        # Poetry allows characters in the name of an index that uv refuses.
        index_name = re.sub(r"[^\w.-]", "-", index["name"])
        url = absolute_location(index["url"], home)
        indexes[index_name] = {**index, "name": index_name, "url": url, "explicit": True}

        requirement = Requirement(line)
        source = {"index": index_name}
        if requirement.marker:
            source["marker"] = str(requirement.marker)
        sources.setdefault(requirement.name, []).append(source)

    project = {
        "name": "wheelguard-listing",
        "version": "0",
        "dependencies": list(requirements.indexes),
    }
    uv_table = {"sources": sources, "index": list(indexes.values())}
    return toml.dumps({"project": project, "tool": {"uv": uv_table}})
