"""Read a ``pyproject.toml``: its standard tables, and those of Poetry, PDM, uv and setuptools."""

from __future__ import annotations

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.install.projects import file_kinds, poetry_syntax
from wheelguard.install.projects.markers import normalized
from wheelguard.text import toml

#: How PDM and Hatch write the URL of the project's folder.
_PROJECT_FOLDER_VARIABLE = re.compile(r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}")


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn a missing key, or a value of the wrong type, into an error that names the file."""
    try:
        yield
    except KeyError as error:
        raise WheelguardError(f"{file} is not valid: the key {error} is missing") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise WheelguardError(f"{file} has a value that is not valid: {error}") from None


class Pyproject:
    """The contents of a ``pyproject.toml``.

    The values are not validated, so use this class inside :func:`reading`. With ``only_tool``,
    the tables of the other installers are left out, as that tool would leave them out.
    """

    def __init__(self, file: Path, only_tool: str | None = None) -> None:
        self.file = file
        self.folder = file.absolute().parent

        data = toml.load(file)
        tools = data.get("tool", {})
        if only_tool:
            tools = {name: tools[name] for name in (only_tool, "setuptools") if name in tools}
        #: The whole file.
        self.data = data
        self.project: dict[str, Any] = data.get("project", {})
        self.poetry: dict[str, Any] = tools.get("poetry", {})
        self.pdm: dict[str, Any] = tools.get("pdm", {})
        self.uv: dict[str, Any] = tools.get("uv", {})
        self._setuptools: dict[str, Any] = tools.get("setuptools", {})

        self.name = canonicalize_name(self.project.get("name") or self.poetry.get("name", ""))
        #: The requirements of each extra in the standard table.
        self.extra_requirements = merge_by_name(self.project.get("optional-dependencies", {}))
        #: The entries of each group in the standard syntax: requirements, and includes of groups.
        self.group_entries = merge_by_name(
            data.get("dependency-groups", {}),
            self.pdm.get("dev-dependencies", {}),
            {"dev": self.uv.get("dev-dependencies", [])},
        )
        #: The table of each of Poetry's groups.
        self.poetry_groups: dict[str, dict[str, Any]] = {}
        for name, group in self.poetry.get("group", {}).items():
            self.poetry_groups[canonicalize_name(name)] = group

    @classmethod
    def in_folder(cls, folder: Path, only_tool: str | None = None) -> Pyproject | None:
        """Read the ``pyproject.toml`` in a folder, if there is one."""
        file = file_kinds.find_ignoring_case(folder, "pyproject.toml")
        if file is None:
            return None
        with reading(file):
            return cls(file, only_tool)

    @functools.cached_property
    def poetry_dependencies(self) -> dict[str, list[poetry_syntax.PoetryDependency]]:
        """The dependencies of each group, if Poetry's own tables have any. One group is "main"."""
        if not any(self.poetry.get(key) for key in ("dependencies", "dev-dependencies", "group")):
            return {}
        return poetry_syntax.dependency_groups(self.file, self.data)

    @functools.cached_property
    def workspace_root(self) -> Pyproject:
        """The root of the uv workspace that has the project as a member, or else the project."""
        folder = self.folder.resolve()
        if "workspace" in self.uv:
            return self
        for parent in folder.parents:
            file = parent / "pyproject.toml"
            # A file that mentions no workspace is not parsed, so its errors stop nothing.
            if not os.access(file, os.R_OK) or b"workspace" not in file.read_bytes():
                continue
            root = Pyproject(file)
            return root if folder in root.workspace_members() else self
        return self

    def workspace_members(self) -> list[Path]:
        """Return the folders that ``[tool.uv.workspace]`` names."""
        workspace = self.uv.get("workspace", {})
        members = self._matching_folders(workspace.get("members", ()))
        return sorted(members - self._matching_folders(workspace.get("exclude", ())))

    def _matching_folders(self, patterns: Iterable[str]) -> set[Path]:
        folders = set()
        for pattern in patterns:
            for match in glob.glob(pattern, root_dir=self.folder, recursive=True):
                if os.path.isdir(self.folder / match):
                    folders.add((self.folder / match).resolve())
        return folders

    @property
    def extras(self) -> set[str]:
        """The names of the project's extras."""
        return normalized([*self.extra_requirements, *self.poetry.get("extras", {})])

    @property
    def groups(self) -> set[str]:
        """The names of the dependency groups that are not empty."""
        names = {name for name, entries in self.group_entries.items() if entries}
        for name, group in self.poetry_groups.items():
            if group.get("dependencies") or group.get("include-groups"):
                names.add(name)
        # This is the older form of Poetry's group "dev".
        if self.poetry.get("dev-dependencies"):
            names.add("dev")
        return names

    @property
    def optional_groups(self) -> set[str]:
        """The groups that Poetry installs only on request."""
        return {name for name, group in self.poetry_groups.items() if group.get("optional")}

    @property
    def requires_python(self) -> str:
        """The versions of Python that the project accepts, in the standard syntax or Poetry's."""
        poetry_constraint = self.poetry.get("dependencies", {}).get("python", "")
        return str(self.project.get("requires-python") or poetry_constraint)

    @property
    def has_dependencies(self) -> bool:
        """Whether the project lists any dependency that is always installed."""
        if self.project.get("dependencies") or self.requirement_files:
            return True
        return any(name.lower() != "python" for name in self.poetry.get("dependencies", {}))

    @property
    def requirement_files(self) -> list[str]:
        """The files from which setuptools reads the project's dependencies."""
        table = self._setuptools.get("dynamic", {}).get("dependencies", {})
        files = table.get("file", [])
        return [files] if isinstance(files, str) else list(files)

    @property
    def is_dynamic(self) -> bool:
        """Whether only a build can tell the project's dependencies."""
        return "dependencies" in self.project.get("dynamic", ()) and not self.has_dependencies

    @property
    def is_only_for_tools(self) -> bool:
        """Whether the project is described in a ``setup.py`` or ``setup.cfg``, and not here."""
        if self.project or self.poetry:
            return False
        return any(os.path.isfile(self.folder / name) for name in ("setup.py", "setup.cfg"))

    def expand(self, text: str) -> str:
        """Fill in the variable by which PDM or Hatch refer to the project's folder."""
        return _PROJECT_FOLDER_VARIABLE.sub(lambda _: self.folder.as_uri(), text)

    def index_options(self) -> list[str]:
        """Return pip's options for the indexes that Poetry or PDM search for every package."""
        return self._poetry_index_options() + self._pdm_index_options()

    def _poetry_index_options(self) -> list[str]:
        urls = []
        for source in self.poetry.get("source", []):
            priority = source.get("priority", "primary")
            if priority == "explicit":
                # Poetry uses such a source only for the packages that name it.
                continue
            if priority != "primary":
                raise WheelguardError(
                    f"only Poetry can choose among the sources in {self.file}. Run this first:\n"
                    "  poetry lock"
                )
            urls.append(source.get("url"))

        if not urls:
            return []
        if not all(urls):
            # The source that has no URL is PyPI, so the other sources only add to it.
            return [f"--extra-index-url {url}" for url in urls if url]
        # Otherwise the primary sources take the place of PyPI.
        first_url, *other_urls = urls
        options = [f"--extra-index-url {url}" for url in other_urls]
        options.append(f"--index-url {first_url}")
        return options

    def _pdm_index_options(self) -> list[str]:
        options = []
        for source in self.pdm.get("source", []):
            replaces_pypi = source["name"] == "pypi"
            if source.get("type") == "find_links":
                option = "--find-links"
            elif replaces_pypi:
                option = "--index-url"
            else:
                option = "--extra-index-url"
            if "url" in source:
                options.append(f"{option} {self.expand(source['url'])}")
        return options


def merge_by_name(*tables: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """Merge tables of extras or groups. Lists whose names have one normal form are joined."""
    merged: dict[str, list[Any]] = {}
    for table in tables:
        for name, entries in table.items():
            merged.setdefault(canonicalize_name(name), []).extend(entries)
    return merged
