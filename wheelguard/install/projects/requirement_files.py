"""Copy requirements files for uv, so that they mean what they mean to pip.

uv parses the copies. Requirements keep their line number, so uv's messages stay valid.
"""

from __future__ import annotations

import io
import json
import os
import re
import tokenize
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelguard.environment import wheels
from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.pip_options import GlobalPipOptions, PipOption, parse_options
from wheelguard.install.projects.source_trees import private_copy

#: A line, with the lines that backslashes join to it. A backslash does not continue a comment.
LOGICAL_LINE = re.compile(r"(?m)^(?:(?![ \t]*#).*\\\n)*.*")
COMMENT = re.compile(r"(?m)(^|[ \t])#.*")

#: The only form of a variable that pip fills in.
_VARIABLE = re.compile(r"\$\{(?P<name>[A-Z0-9_]+)\}")
_UNFILLED_VARIABLE = re.compile(r"\$\{\w+\}|^\$\w+")
#: How PDM exports a path below the project's folder. uv takes the working folder for it.
_PROJECT_ROOT_URL = "file:///${PROJECT_ROOT}"
_REMOTE_URL = re.compile(r"(?:https?|ssh|git)://\S*")

#: Where a line's options start: after the requirement, if there is one.
_FIRST_OPTION = re.compile(r"(?:^|\s)(?=-)")
#: An editable requirement may have a marker, whose quotes must stay.
_EDITABLE = re.compile(r"(?:-e|--editable)[\s=]+(?=[^\s\"'])")
#: A semicolon without a space beside it may be part of a URL.
_MARKER_SEPARATOR = re.compile(r"\s+;|;\s+")
#: As in ``name[extra] @ location``.
_NAME_AT_LOCATION = re.compile(r"(?P<name>[\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(?P<location>.+)")
#: The start of a path or a URL, or the whole name of a source archive.
_BARE_LOCATION = re.compile(r"[.~]|[^\s<>=!~;@]*[/:]|[\w.+-]+\.(?:zip|tgz|tar(?:\.\w+)?)$")
_WHEEL_SUFFIX = re.compile(r"\.whl(?:$|[#?\[;])")
_EGG_NAME = re.compile(r"[#&]egg=(?P<name>[\w.-]+)")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


@dataclass(frozen=True)
class RequirementLine:
    """A requirement as it is written, and the values of its ``--hash`` options."""

    text: str
    hashes: frozenset[str]
    is_constraint: bool


class RequirementsCopier:
    """Writes copies of requirements files into a folder.

    With ``builds``, a copy names a private copy of each local source tree. Without ``builds``, all
    source code is left out.
    """

    def __init__(self, folder: Path, interpreter: Interpreter, *, builds: bool) -> None:
        #: The file that each copy was made from.
        self.originals: dict[Path, Path] = {}
        #: The location of the source code that was left out, by its distribution's name.
        self.named_sources: dict[str, str] = {}
        #: The locations of the source code whose name only a build would tell.
        self.unnamed_sources: list[str] = []
        #: The requirements that are in the copies.
        self.lines: list[RequirementLine] = []
        #: Whether a file includes one from a server. Only uv reads such a file.
        self.has_remote_file = False

        self._folder = folder
        self._interpreter = interpreter
        self._builds = builds
        #: The copy of each file, by the file's real path and by whether it holds constraints.
        self._copies: dict[tuple[Path, bool], Path] = {}
        self._global_options = GlobalPipOptions()
        #: The values of the variables that were filled in, by the text that stood for each.
        self._variables: dict[str, str] = {}

    def copy(self, file: Path, *, is_constraint: bool = False) -> Path:
        """Copy a file and the files that it includes, and return the copy."""
        key = (file.resolve(), is_constraint)
        if key in self._copies:
            return self._copies[key]

        # The copy is registered before it is written, because files may include each other.
        copy = self._folder / f"copy-{len(self._copies)}.txt"
        self._copies[key] = copy
        self.originals[copy] = file

        contents = read_requirements(file)

        def rewrite(logical_line: re.Match[str]) -> str:
            text = logical_line.group()
            line = COMMENT.sub("", text).replace("\\\n", "").strip()
            try:
                replacement = self._replace_line(line, file.parent, is_constraint=is_constraint)
            except ValueError as error:
                number = contents.count("\n", 0, logical_line.start()) + 1
                raise WheelguardError(f"{file}, line {number}: {error}") from None
            # Empty lines keep the numbers of the lines that follow.
            return replacement + "\n" * text.count("\n")

        copy.write_text(LOGICAL_LINE.sub(rewrite, contents), "utf-8")
        return copy

    @property
    def constraint_files(self) -> list[Path]:
        """The files that were included with ``--constraint``."""
        copies = [copy for (_, is_constraint), copy in self._copies.items() if is_constraint]
        return [self.originals[copy] for copy in copies]

    @property
    def prefers_wheels(self) -> bool:
        """Whether one of the files has ``--prefer-binary``."""
        return self._global_options.prefers_wheels

    def uv_arguments(self, folder: Path | None = None) -> list[str]:
        """Return uv's arguments for the copied files' options. A file may go into ``folder``."""
        return self._global_options.uv_arguments((folder or self._folder) / "options.txt")

    def _replace_line(self, written: str, home: Path, *, is_constraint: bool) -> str:
        """Return what uv is to read in place of a line. Raises ``ValueError`` for a bad line."""
        line = self._fill_in_variables(written)
        is_editable = False
        if editable := _EDITABLE.match(line):
            line = line[editable.end() :]
            is_editable = True
        requirement, *rest = _FIRST_OPTION.split(line, maxsplit=1)
        options = parse_options("".join(rest))

        for option in options:
            if option.name == "--editable" and not requirement:
                requirement = option.value
                is_editable = True
        if requirement:
            return self._replace_requirement(
                requirement.strip(), options, is_editable=is_editable, is_constraint=is_constraint
            )

        kept = []
        for option in options:
            if option.name in ("--requirement", "--constraint"):
                kept.append(self._replace_include(option, home, is_constraint=is_constraint))
            elif option.name not in ("--no-binary", "--only-binary"):
                self._global_options.add(option, home, may_be_secret=line != written)
            elif self._builds:
                # Without builds, every package must come from a wheel in any case.
                kept.append(str(option))
        return "\n".join(kept)

    def _fill_in_variables(self, line: str) -> str:
        """Fill in the variables that are set and not empty. pip leaves the others as they are."""
        if "PROJECT_ROOT" not in os.environ:
            line = line.replace(_PROJECT_ROOT_URL, Path.cwd().as_uri())
        for variable in _VARIABLE.finditer(line):
            value = os.environ.get(variable["name"])
            if value:
                self._variables[variable.group()] = value
                line = line.replace(variable.group(), value)
        return line.strip()

    def _replace_include(self, option: PipOption, home: Path, *, is_constraint: bool) -> str:
        has_constraints = option.name == "--constraint"
        included = option.value
        if option.is_local_include:
            included = str(self.copy(option.path(home), is_constraint=has_constraints))
        else:
            self.has_remote_file = True
        if is_constraint and not has_constraints:
            # pip installs these packages, but uv would take them for further constraints.
            self._global_options.add_argument(f"--requirement={included}")
            return ""
        if option.is_local_include:
            included = Path(included).name
        return f"{option.name} {included}"

    def _replace_requirement(
        self, text: str, options: list[PipOption], *, is_editable: bool, is_constraint: bool
    ) -> str:
        """Return a requirement with its hashes, or "" if the requirement is left out."""
        source = _parse_source(text, is_editable=is_editable)
        if source and not applies(source.marker, self._interpreter):
            return ""
        # A URL may lack its password, and still be good enough to be listed as skipped.
        unknown = _UNFILLED_VARIABLE.search(_REMOTE_URL.sub("", text))
        if unknown:
            raise ValueError(
                f"{unknown.group()} has no value. As in pip, a variable must be set, and be "
                "written as ${NAME} in capital letters."
            )

        line = f"-e {text}" if is_editable else text
        # A constraint alone installs nothing.
        if source and not is_constraint:
            if not self._builds:
                self._record_left_out(source)
                return ""
            line = self._with_private_copy(source) or line

        hashes = {option.value.lower() for option in options if option.name == "--hash"}
        self.lines.append(RequirementLine(text, frozenset(hashes), is_constraint=is_constraint))

        # pip ignores all other options on the line of a requirement.
        for option in options:
            if option.name == "--hash":
                line += f" --hash={option.value}"
            elif option.name == "--config-settings" and self._builds:
                self._add_build_setting(text, option.value)
            elif option.name in ("--global-option", "--install-option") and self._builds:
                raise ValueError(f"only an old pip can build with {option.name}")
        return line

    def _add_build_setting(self, requirement: str, setting: str) -> None:
        name = None if _BARE_LOCATION.match(requirement) else wheels.requirement_name(requirement)
        if name:
            self._global_options.add_argument(f"--config-settings-package={name}:{setting}")
        else:
            # Only the build tells the name, so every build gets the setting.
            self._global_options.add_argument(f"--config-setting={setting}")

    def _with_private_copy(self, source: _SourceRequirement) -> str | None:
        """Return a line that names a copy of a local folder, or None for any other source."""
        # A fragment or a list of extras may follow the path.
        path_as_written = re.split(r"[#\[]", source.location)[0]
        path = path_as_written
        if path.startswith("file:"):
            path = unquote(path.removeprefix("file:").removeprefix("//"))
        tree = Path(os.path.expanduser(path))
        if not tree.is_dir():
            return None

        before, _, after = source.text.rpartition(path_as_written)
        line = f"{before}{private_copy(tree, self._folder).as_uri()}{after}"
        return f"-e {line}" if source.is_editable else line

    def _record_left_out(self, source: _SourceRequirement) -> None:
        # The location appears in the report, which must not hold a password.
        location = _CREDENTIALS.sub("", source.location)
        if _REMOTE_URL.search(location):
            for variable, value in self._variables.items():
                location = location.replace(_CREDENTIALS.sub("", value), variable)
        if source.name:
            self.named_sources[canonicalize_name(source.name)] = location
        elif egg := _EGG_NAME.search(location):
            self.named_sources[canonicalize_name(egg["name"])] = location
        else:
            self.unnamed_sources.append(location)


@dataclass(frozen=True)
class _SourceRequirement:
    """A requirement that names source code by a path or a URL."""

    #: The requirement as it is written, without its marker and its options.
    text: str
    #: The name before an ``@``, if there is one.
    name: str | None
    location: str
    marker: str
    is_editable: bool


def _parse_source(text: str, *, is_editable: bool) -> _SourceRequirement | None:
    """Parse a requirement. Returns None for a wheel, or for a release on an index."""
    marker = ""
    if _MARKER_SEPARATOR.search(text):
        text, marker = _MARKER_SEPARATOR.split(text, maxsplit=1)

    named = _NAME_AT_LOCATION.fullmatch(text)
    if named:
        name = named["name"]
        location = named["location"].strip()
    else:
        name = None
        location = text.strip()
        if not is_editable and not _BARE_LOCATION.match(location):
            return None

    if _WHEEL_SUFFIX.search(location):
        return None
    return _SourceRequirement(
        text=text, name=name, location=location, marker=marker, is_editable=is_editable
    )


def read_requirements(file: Path) -> str:
    """Read a file in the encoding of its byte order mark or ``# coding:`` line, or in UTF-8."""
    try:
        data = file.read_bytes()
        encoding: str = json.detect_encoding(data)
        if encoding == "utf-8":
            encoding, _ = tokenize.detect_encoding(io.BytesIO(data).readline)
        return "\n".join(data.decode(encoding).splitlines())
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None
    except (UnicodeError, SyntaxError) as error:
        raise WheelguardError(f"{file} must be saved as UTF-8: {error}") from None
