"""The dependencies that a ``pyproject.toml`` declares, in the standard tables or in a tool's."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.install.projects import file_kinds, poetry_syntax
from wheelguard.install.projects.markers import Parts, normalized
from wheelguard.text import toml


@dataclass
class Listing:
    """Requirements in pip's syntax, with the places that they come from."""

    lines: list[str] = field(default_factory=list)
    #: For a requirement that must come from one index, that index's name and URL.
    indexes: dict[str, dict[str, str]] = field(default_factory=dict)


@contextlib.contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turn a missing key, or a value of the wrong type, into an error that names the file."""
    try:
        yield
    except KeyError as error:
        raise WheelguardError(f"{file} is not valid: the key {error} is missing") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise WheelguardError(f"{file} has a value that is not valid: {error}") from None


class Declared:
    """What a project declares. Use it inside :func:`reading`."""

    def __init__(self, file: Path) -> None:
        self.file, self._home = file, file.absolute().parent
        data = toml.load(file)
        self._project, self.tools = data.get("project", {}), data.get("tool", {})
        self._poetry = self.tools.get("poetry", {})
        self.name = canonicalize_name(self._project.get("name") or self._poetry.get("name", ""))
        self._extras = _merged(self._project.get("optional-dependencies", {}))
        self._groups = _merged(
            data.get("dependency-groups", {}),
            self.tools.get("pdm", {}).get("dev-dependencies", {}),
            {"dev": self.tools.get("uv", {}).get("dev-dependencies", [])},
        )
        self._poetry_groups: dict[str, Any] = {
            "dev": {"dependencies": self._poetry.get("dev-dependencies", {})},
            **{canonicalize_name(k): v for k, v in self._poetry.get("group", {}).items()},
        }

    @classmethod
    def beside(cls, file: Path) -> Declared | None:
        """Read the ``pyproject.toml`` in a file's folder, if there is one."""
        if not (found := file_kinds.named(file.parent, "pyproject.toml")):
            return None
        with reading(found):
            return cls(found)

    @property
    def extras(self) -> set[str]:
        """The names of its extras."""
        return normalized([*self._extras, *self._poetry.get("extras", {})])

    @property
    def groups(self) -> set[str]:
        """The names of its dependency groups."""
        own = (name for name, group in self._poetry_groups.items() if group.get("dependencies"))
        return {*filter(self._groups.get, self._groups), *own}

    @property
    def optional_groups(self) -> set[str]:
        """The groups that Poetry installs only on request."""
        return {name for name, group in self._poetry_groups.items() if group.get("optional")}

    @property
    def requires_python(self) -> str:
        """The versions of Python that it accepts, in the standard syntax or in Poetry's."""
        own = self._poetry.get("dependencies", {}).get("python", "")
        return str(self._project.get("requires-python") or own)

    @property
    def has_dependencies(self) -> bool:
        """Whether it lists any dependency that is always installed."""
        own = poetry_syntax.dependencies(self._poetry.get("dependencies", {}))
        return bool(self._project.get("dependencies") or self._dynamic_files() or [*own])

    @property
    def direct_dependencies(self) -> list[str]:
        """The requirements in its standard table."""
        return [self.expand(line) for line in self._project.get("dependencies", [])]

    @property
    def is_dynamic(self) -> bool:
        """Whether only a build can tell its dependencies."""
        return "dependencies" in self._project.get("dynamic", ()) and not self.has_dependencies

    def index_options(self) -> list[str]:
        """Return pip's options for the indexes that Poetry or PDM search for every package."""
        sources = self._poetry.get("source", [])
        searched = [each for each in sources if each.get("priority") != "explicit"]
        if any(each.get("priority", "primary") != "primary" for each in searched):
            raise WheelguardError(
                f"only Poetry can choose among the sources in {self.file}. Run this first:\n"
                "  poetry lock"
            )
        # Primary sources take the place of PyPI, unless one of them has no URL and so is PyPI.
        urls = [each.get("url") for each in searched]
        options = [f"--extra-index-url {url}" for url in urls[all(urls) :] if url]
        options += [f"--index-url {url}" for url in urls[:1] if all(urls)]
        for each in self.tools.get("pdm", {}).get("source", []):
            option = "index-url" if each["name"] == "pypi" else "extra-index-url"
            option = "find-links" if each.get("type") == "find_links" else option
            options += [f"--{option} {self.expand(each['url'])}"] if "url" in each else []
        return options

    def expand(self, text: str) -> str:
        """Fill in the variable by which PDM or Hatch refer to the project's folder."""
        pattern = r"file:///\$\{PROJECT_ROOT\}|\{root:uri\}"
        return re.sub(pattern, lambda _: self._home.as_uri(), text)

    def listing(self, parts: Parts) -> Listing:
        """List the dependencies, with those of some extras and groups."""
        parts.require_known(self.file, self.extras, self.groups)
        listing = Listing()
        lines = [*self._project.get("dependencies", []), *self._from_groups(parts.groups)]
        lines.append(f"{self.name}[{','.join(parts.extras)}]" * bool(parts.extras))
        for each in self._without_itself(lines):
            self._add_with_uv_sources(each, listing)
        self._add_poetry(parts, listing)
        listing.lines += [f"-r {(self._home / file).as_uri()}" for file in self._dynamic_files()]
        return listing

    def _dynamic_files(self) -> list[str]:
        table = self.tools.get("setuptools", {}).get("dynamic", {}).get("dependencies", {})
        files = table.get("file", [])
        return [files] if isinstance(files, str) else list(files)

    def _from_groups(self, chosen: Iterable[str]) -> Iterator[str]:
        names = sorted(normalized(chosen))
        for name in names:
            for each in self._groups.get(name, ()):
                if isinstance(each, str):
                    yield each
                elif (other := canonicalize_name(each["include-group"])) not in names:
                    names.append(other)

    def _without_itself(self, lines: list[str]) -> Iterator[Requirement]:
        """Parse requirements. One that names the project stands for those of its extras."""
        seen: set[str] = set()
        for line in filter(None, lines):
            editable = re.fullmatch(r"-e (\S+?)[#&]egg=(\S+)", line)  # as PDM writes it
            parsed = Requirement(
                self.expand(f"{editable[2]} @ {editable[1]}" if editable else line)
            )
            if canonicalize_name(parsed.name) != self.name:
                yield parsed
                continue
            extras = normalized(parsed.extras) - seen
            seen |= extras
            own = (line for name in sorted(extras) for line in self._extras.get(name, ()))
            lines += (_with_marker(line, parsed.marker) for line in own)

    def _add_with_uv_sources(self, requirement: Requirement, listing: Listing) -> None:
        uv, name = self.tools.get("uv", {}), canonicalize_name(requirement.name)
        sources = {canonicalize_name(key): value for key, value in uv.get("sources", {}).items()}
        own = sources.get(name, [])
        listing.lines.append(str(requirement))  # beside a URL, it only repeats the name
        for source in own if isinstance(own, list) else [own]:
            if source.keys() & {"workspace", "extra", "group"}:
                raise WheelguardError(
                    f"only uv can tell where {name} in {self.file} comes from. Run this first:\n"
                    "  uv lock"
                )
            line = _with_marker(str(requirement), source.get("marker"))
            if "index" in source:
                known = {each.get("name"): each for each in uv.get("index", [])}
                listing.indexes[line] = known[source["index"]]
            else:
                entry = {
                    **source,
                    "extras": requirement.extras,
                    "markers": Requirement(line).marker,
                }
                listing.lines.append(poetry_syntax.requirement(name, entry, self._home))

    def _add_poetry(self, parts: Parts, listing: Listing) -> None:
        extras = _merged(self._poetry.get("extras", {}))
        wanted = normalized(n for extra in normalized(parts.extras) for n in extras.get(extra, ()))
        groups = (self._poetry_groups.get(name, {}) for name in sorted(normalized(parts.groups)))
        urls = {each["name"]: each.get("url") for each in self._poetry.get("source", [])}
        # Beside the standard table, Poetry's own only adds details to the names that are there.
        standard = normalized(
            Requirement(e).name for e in listing.lines if self.direct_dependencies
        )
        for table in (self._poetry, *groups):
            for name, entry in poetry_syntax.dependencies(table.get("dependencies", {})):
                is_wanted = not entry.get("optional") or canonicalize_name(name) in wanted
                if standard and table is self._poetry:
                    is_wanted = canonicalize_name(name) in standard
                if is_wanted:
                    listing.lines.append(line := poetry_syntax.requirement(name, entry, self._home))
                    if url := urls.get(entry.get("source")):
                        listing.indexes[line] = {"name": entry["source"], "url": url}


def _merged(*tables: dict[str, list[Any]]) -> dict[str, list[Any]]:
    merged: dict[str, list[Any]] = defaultdict(list)
    for name, items in (each for table in tables for each in table.items()):
        merged[canonicalize_name(name)] += items
    return dict(merged)


def _with_marker(line: str, marker: object) -> str:
    """Return a requirement that holds only where a further marker does."""
    requirement = Requirement(line)
    markers = [f"({each})" for each in (requirement.marker, marker) if each]
    requirement.marker = None
    return f"{requirement} ; {' and '.join(markers)}" if markers else line
