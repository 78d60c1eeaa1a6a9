"""Read scenario files. The manual describes the format."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelguard.errors import WheelguardError
from wheelguard.reporting.pages import pages
from wheelguard.text.toml import Table, read_table

#: The folder of the scenarios, relative to the working folder, if the user names none.
_DEFAULT_FOLDER = "matrix"

#: One cell of a grid: each package with one of its versions.
GridCell = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class HostNeeds:
    """What the host must have."""

    machines: tuple[str, ...]
    programs: tuple[str, ...]
    #: Libraries that the interpreter must not load at start-up, where they would mask a conflict.
    unlinked: tuple[str, ...]
    #: Shared libraries that the system must have.
    libraries: tuple[str, ...]
    #: Shared libraries that the system must not have.
    lacks: tuple[str, ...]
    display: bool


@dataclass(frozen=True)
class Overlay:
    """Wheels whose files are copied into an environment, without removing anything first."""

    requirements: tuple[str, ...]
    #: The Python that the wheels are chosen for, if that is not the environment's.
    python: str | None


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
    #: Unpacked over the installed packages at the end, as another installer or a copy would do.
    overlay: Overlay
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
    cell: GridCell = ()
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
    for case, is_chosen in collect(paths or [_DEFAULT_FOLDER], with_slow):
        if is_chosen:
            cases.append(case)
        elif case.scenario not in left_out:
            left_out.append(case.scenario)
    return cases, left_out


def collect(paths: Sequence[str], with_slow: bool) -> list[tuple[ScenarioCase, bool]]:
    """Read all cases, each with whether to run it. A slow case runs if its own file is named."""
    cases = []
    for file, is_named in _scenario_files(paths).items():
        for case in read(file):
            is_chosen = with_slow or is_named or not case.slow
            cases.append((case, is_chosen))
    return cases


def read(file: Path) -> list[ScenarioCase]:
    """Return the cases of one file."""
    table = read_table(file)
    table.text("source")  # only for readers, but a key that is never read counts as unknown
    common = _read_common_fields(table, file)
    requirements = table.texts("requirements")
    cases = []
    for cell, expect in _read_grid(table):
        pins = [f"{package}=={version}" for package, version in cell]
        lines = _checked_requirements([*pins, *requirements], table, file)
        cases.append(dataclasses.replace(common, cell=cell, requirements=lines, expect=expect))
    # An unknown key is reported first, because it may be a misspelling of "modules".
    table.finish()
    if not common.modules:
        raise table.error("modules", "is missing; it lists what to import")
    return cases


def _scenario_files(paths: Sequence[str]) -> dict[Path, bool]:
    """Return the files, each with whether it was named itself and not only by its folder."""
    files: dict[Path, bool] = {}
    for name in paths:
        path = Path(name)
        in_default_folder = Path(_DEFAULT_FOLDER, f"{path}.toml")
        if path.is_dir():
            in_folder = sorted(path.glob("*.toml"))
            if not in_folder:
                raise WheelguardError(f"there are no scenario files (*.toml) in {path}")
            for file in in_folder:
                files.setdefault(file, False)
        elif not path.exists() and in_default_folder.exists():
            files[in_default_folder] = True
        else:
            files[path] = True
    return files


def _read_common_fields(table: Table, file: Path) -> ScenarioCase:
    """Return a case with the fields that all cells of a scenario share."""
    return ScenarioCase(
        file=file.absolute(),
        scenario=file.stem,
        needs=_read_host_needs(table.table("host")),
        python=_read_python_version(table),
        modules=table.texts("modules"),
        build=_read_build_script(table, file),
        probe=_read_probe(table),
        env=_read_variables(table.table("env")),
        description=(table.text("description") or "").strip(),
        conda=table.texts("conda"),
        then_install=_checked_requirements(table.texts("then_install"), table, file),
        overlay=_read_overlay(table.table("overlay"), file),
        timeout=table.number("timeout"),
        diagnose=table.flag("diagnose", default=True),
        slow=table.flag("slow"),
    )


def _read_host_needs(host: Table) -> HostNeeds:
    needs = HostNeeds(
        machines=host.texts("machines"),
        programs=host.texts("programs"),
        unlinked=host.texts("unlinked"),
        libraries=host.texts("libraries"),
        lacks=host.texts("lacks"),
        display=host.flag("display"),
    )
    host.finish()
    return needs


def _read_overlay(table: Table, file: Path) -> Overlay:
    overlay = Overlay(
        requirements=_checked_requirements(table.texts("requirements"), table, file),
        python=_read_python_version(table),
    )
    table.finish()
    return overlay


def _read_python_version(table: Table) -> str | None:
    version = table.text("python")
    if version is not None and not re.fullmatch(r"3\.\d+", version):
        raise table.error("python", f'must be a version such as "3.11", not {version!r}')
    return version


def _read_build_script(table: Table, file: Path) -> Path | None:
    name = table.text("build")
    if name is None:
        return None
    script = file.parent / name
    if not script.is_file():
        raise table.error("build", f"names {script}, which is not a file")
    return script.absolute()


def _read_probe(table: Table) -> str | None:
    source = table.text("probe")
    if source:
        try:
            compile(source, "probe", "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise table.error("probe", f"must be Python source: {error}") from None
    return source


def _read_variables(env: Table) -> tuple[tuple[str, str], ...]:
    for name in env.keys:
        if not re.fullmatch(r"[^=\0]+", name):
            raise env.error(name, "is no name of an environment variable")
    return tuple((name, env.text(name) or "") for name in env.keys)


def _checked_requirements(lines: Sequence[str], table: Table, file: Path) -> tuple[str, ...]:
    """Validate requirements, and make the paths of local wheels absolute."""
    checked = []
    for line in lines:
        if line.endswith(".whl") and "://" not in line:
            wheel = file.parent / line
            if not wheel.is_file():
                raise table.error("requirements", f"names {wheel}, which is not a file")
            checked.append(str(wheel.absolute()))
            continue
        try:
            Requirement(line)
        except InvalidRequirement:
            raise table.error("requirements", f"has {line!r}, which is not a requirement") from None
        checked.append(line)
    return tuple(checked)


def _read_expectation(table: Table, default: str) -> str:
    expect = table.text("expect") or default
    if expect != "clean" and expect not in pages():
        raise table.error(
            "expect", f"must be 'clean' or one of {', '.join(pages())}; not {expect!r}"
        )
    return expect


@dataclass(frozen=True)
class _CellExpectation:
    """An entry of ``cell``: what is expected of the cells that have some versions."""

    versions: frozenset[tuple[str, str]]
    expect: str


def _read_grid(table: Table) -> list[tuple[GridCell, str]]:
    """Return each cell of the grid with its expectation. With no grid, one cell is empty."""
    default = _read_expectation(table, default="clean")
    grid = table.table("grid")
    axes: dict[str, tuple[str, ...]] = {
        canonicalize_name(key): grid.texts(key) for key in grid.keys
    }
    for package, versions in axes.items():
        if not versions:
            raise grid.error(package, "lists no version")
    entries = [_read_cell_entry(entry, axes, default) for entry in table.tables("cell")]

    cells = []
    for versions in itertools.product(*axes.values()):
        cell = tuple(zip(axes, versions, strict=True))
        matching = [entry for entry in entries if entry.versions.issubset(cell)]
        cells.append((cell, matching[0].expect if matching else default))
    return cells


def _read_cell_entry(
    entry: Table, axes: Mapping[str, Sequence[str]], default: str
) -> _CellExpectation:
    expect = _read_expectation(entry, default)
    versions: set[tuple[str, str]] = set()
    for key in entry.keys:
        if key == "expect":
            continue
        package = canonicalize_name(key)
        version = entry.text(key)
        if version is None or version not in axes.get(package, ()):
            raise entry.error(package, f"is {version!r}, which is not in the grid")
        versions.add((package, version))
    return _CellExpectation(frozenset(versions), expect)
