"""Read scenario files. ``docs/scenarios.md`` describes the format."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.reporting.pages import pages
from wheelguard.text.toml import Table, read_table


@dataclass(frozen=True)
class HostNeeds:
    """What the host must have."""

    machines: tuple[str, ...]
    programs: tuple[str, ...]
    #: Libraries that the interpreter must not load at start-up, where they would mask a conflict.
    unlinked: tuple[str, ...]
    #: Shared libraries that the system must have.
    libraries: tuple[str, ...]
    display: bool


@dataclass(frozen=True)
class ScenarioCase:
    """One environment to check: a whole scenario, or one cell of its grid."""

    file: Path
    scenario: str
    description: str
    python: str | None
    conda: tuple[str, ...]
    #: Installed after the requirements, and over their files.
    then_install: tuple[str, ...]
    build: Path | None
    modules: tuple[str, ...]
    probe: str | None
    timeout: float | None
    slow: bool
    diagnose: bool
    needs: HostNeeds
    #: Environment variables for the runs.
    env: tuple[tuple[str, str], ...] = ()
    #: The version of each package of the grid.
    cell: tuple[tuple[str, str], ...] = ()
    requirements: tuple[str, ...] = ()
    expect: str = "clean"

    @property
    def name(self) -> str:
        """The scenario's name, with the cell's versions."""
        versions = ", ".join(f"{package} {version}" for package, version in self.cell)
        return f"{self.scenario} ({versions})" if versions else self.scenario


def choose(paths: Sequence[str], *, with_slow: bool) -> tuple[list[ScenarioCase], list[str]]:
    """Return the cases to run, and the names of the scenarios that are left out as slow."""
    cases = []
    left_out = []
    for case, is_chosen in collect(paths or ["matrix"], with_slow):
        if is_chosen:
            cases.append(case)
        elif case.scenario not in left_out:
            left_out.append(case.scenario)
    return cases, left_out


def collect(paths: Sequence[str], with_slow: bool) -> list[tuple[ScenarioCase, bool]]:
    """Read all cases, each with whether to run it. A slow case runs if its own file is named."""
    named: dict[Path, bool] = {}
    for path in map(Path, paths):
        if path.is_dir():
            if not (files := sorted(path.glob("*.toml"))):
                raise WheelguardError(f"there are no scenario files (*.toml) in {path}")
            named |= {file: False for file in files if file not in named}
        elif not path.exists() and (by_name := Path("matrix", f"{path}.toml")).exists():
            named[by_name] = True
        else:
            named[path] = True
    cases = ((case, is_named) for file, is_named in named.items() for case in read(file))
    return [(case, with_slow or is_named or not case.slow) for case, is_named in cases]


def read(file: Path) -> list[ScenarioCase]:
    """Return the cases of one file."""
    table = read_table(file)
    table.text("source")
    host = table.table("host")
    needs = HostNeeds(
        host.texts("machines"),
        host.texts("programs"),
        host.texts("unlinked"),
        host.texts("libraries"),
        host.flag("display"),
    )
    host.finish()
    python = table.text("python")
    if python is not None and not re.fullmatch(r"3\.\d+", python):
        raise table.error("python", f'must be a version such as "3.11", not {python!r}')
    modules = table.texts("modules")
    build = table.text("build")
    if build is not None and not (file.parent / build).is_file():
        raise table.error("build", f"names {file.parent / build}, which is not a file")
    probe = table.text("probe")
    try:
        compile(probe or "", "probe", "exec", dont_inherit=True)
    except (SyntaxError, ValueError) as error:
        raise table.error("probe", f"must be Python source: {error}") from None

    requirements, env = table.texts("requirements"), table.table("env")
    for name in (name for name in env.keys if not re.fullmatch(r"[^=\0]+", name)):
        raise env.error(name, "is no name of an environment variable")
    common = ScenarioCase(
        file=file.absolute(),
        scenario=file.stem,
        description=(table.text("description") or "").strip(),
        python=python,
        conda=table.texts("conda"),
        build=(file.parent / build).absolute() if build else None,
        then_install=tuple(_requirement(line, table, file) for line in table.texts("then_install")),
        modules=modules,
        probe=probe,
        timeout=table.number("timeout"),
        diagnose=table.flag("diagnose", default=True),
        slow=table.flag("slow"),
        needs=needs,
        env=tuple((name, env.text(name) or "") for name in env.keys),
    )
    cases = []
    for cell, expect in _cells(table):
        pins = [f"{package}=={version}" for package, version in cell]
        lines = tuple(_requirement(line, table, file) for line in (*pins, *requirements))
        cases.append(dataclasses.replace(common, cell=cell, requirements=lines, expect=expect))
    table.finish()
    if not modules:
        raise table.error("modules", "is missing; it lists what to import")
    return cases


def _requirement(line: str, table: Table, file: Path) -> str:
    if line.endswith(".whl") and "://" not in line:
        if not (file.parent / line).is_file():
            raise table.error("requirements", f"names {file.parent / line}, which is not a file")
        return str((file.parent / line).absolute())
    try:
        Requirement(line)
    except InvalidRequirement:
        raise table.error("requirements", f"has {line!r}, which is not a requirement") from None
    return line


def _expectation(table: Table, default: str) -> str:
    expect = table.text("expect") or default
    if expect != "clean" and expect not in pages():
        raise table.error(
            "expect", f"must be 'clean' or one of {', '.join(pages())}; not {expect!r}"
        )
    return expect


def _cells(table: Table) -> Iterator[tuple[tuple[tuple[str, str], ...], str]]:
    """Yield each cell of the grid with its expectation. With no grid, one cell is empty."""
    default = _expectation(table, "clean")
    grid = table.table("grid")
    axes = {canonicalize_name(package): grid.texts(package) for package in grid.keys}
    if empty := [package for package, versions in axes.items() if not versions]:
        raise grid.error(empty[0], "lists no version")
    exceptions = []
    for entry in table.tables("cell"):
        expect = _expectation(entry, default)
        where = {(canonicalize_name(key), entry.text(key)) for key in entry.keys if key != "expect"}
        for package, version in where:
            if version not in axes.get(package, ()):
                raise entry.error(package, f"is {version!r}, which is not in the grid")
        exceptions.append((where, expect))
    for versions in itertools.product(*axes.values()):
        cell = tuple(zip(axes, versions, strict=True))
        yield cell, next((expect for where, expect in exceptions if where <= set(cell)), default)
