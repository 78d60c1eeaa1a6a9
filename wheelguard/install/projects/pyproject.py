"""Read a ``pyproject.toml``: its standard tables, and those of Poetry, PDM, uv and setuptools."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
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

    The values are not validated, so use this class inside :func:`reading`.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self.folder = file.absolute().parent

        data = toml.load(file)
        tools = data.get("tool", {})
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
        #: The table of each of Poetry's groups. ``dev-dependencies`` is the older form of "dev".
        self.poetry_groups: dict[str, dict[str, Any]] = {
            "dev": {"dependencies": self.poetry.get("dev-dependencies", {})}
        }
        for name, group in self.poetry.get("group", {}).items():
            self.poetry_groups[canonicalize_name(name)] = group

    @classmethod
    def in_folder(cls, folder: Path) -> Pyproject | None:
        """Read the ``pyproject.toml`` in a folder, if there is one."""
        file = file_kinds.find_ignoring_case(folder, "pyproject.toml")
        if file is None:
            return None
        with reading(file):
            return cls(file)

    @property
    def extras(self) -> set[str]:
        """The names of the project's extras."""
        return normalized([*self.extra_requirements, *self.poetry.get("extras", {})])

    @property
    def groups(self) -> set[str]:
        """The names of the dependency groups that are not empty."""
        names = {name for name, entries in self.group_entries.items() if entries}
        for name, group in self.poetry_groups.items():
            if group.get("dependencies"):
                names.add(name)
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
        return bool(poetry_syntax.dependencies(self.poetry.get("dependencies", {})))

    @property
    def direct_dependencies(self) -> list[str]:
        """The requirements in ``project.dependencies``."""
        return [self.expand(line) for line in self.project.get("dependencies", [])]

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
