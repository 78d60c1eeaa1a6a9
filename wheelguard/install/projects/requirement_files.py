"""Copy requirements files for uv, so that they mean what they mean to pip.

uv parses the copies. Requirements keep their text and line number, so uv's messages stay valid.
"""

from __future__ import annotations

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.pip_options import GlobalPipOptions, parse_option, parse_options
from wheelguard.install.projects.source_trees import private_copy

#: A line, with the lines that backslashes join to it. A backslash does not continue a comment.
_LOGICAL_LINE = re.compile(r"(?m)^(?:(?![ \t]*#).*\\\n)*.*")
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")

#: The start of an option that follows a requirement, such as ``--hash``.
_TRAILING_OPTION = re.compile(r"\s--[a-z]")
#: A semicolon without a space beside it may be part of a URL.
_MARKER_SEPARATOR = re.compile(r"\s+;|;\s+")
#: As in ``name[extra] @ location``.
_NAME_AT_LOCATION = re.compile(r"(?P<name>[\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(?P<location>.+)")
#: The start of a path or a URL, or the whole name of a source archive.
_BARE_LOCATION = re.compile(r"[.~$]|[^\s<>=!~;@]*[/:]|[\w.+-]+\.(?:zip|tgz|tar(?:\.\w+)?)$")
_WHEEL_SUFFIX = re.compile(r"\.whl(?:$|[#?\[;])")
_EGG_NAME = re.compile(r"[#&]egg=(?P<name>[\w.-]+)")
_CREDENTIALS = re.compile(r"(?<=://)[^/]*@")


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

        self._folder = folder
        self._interpreter = interpreter
        self._builds = builds
        #: The copy of each file, by the file's real path and by whether it holds constraints.
        self._copies: dict[tuple[Path, bool], Path] = {}
        self._global_options = GlobalPipOptions()

    def copy(self, file: Path, *, is_constraint: bool = False) -> Path:
        """Copy a file and the files that it includes, and return the copy."""
        key = (file.resolve(), is_constraint)
        if key in self._copies:
            return self._copies[key]

        # The copy is registered before it is written, because files may include each other.
        copy = self._folder / f"copy-{len(self._copies)}.txt"
        self._copies[key] = copy
        self.originals[copy] = file

        def rewrite(logical_line: re.Match[str]) -> str:
            text = logical_line.group()
            line = _COMMENT.sub("", text).replace("\\\n", " ").strip()
            replacement = self._replace_line(line, file.parent, is_constraint=is_constraint)
            if replacement is None:
                return text
            # Empty lines keep the numbers of the lines that follow.
            return replacement + "\n" * text.count("\n")

        copy.write_text(_LOGICAL_LINE.sub(rewrite, _read(file)), "utf-8")
        return copy

    def uv_arguments(self) -> list[str]:
        """Return uv's arguments for the options in the files that have been copied."""
        return self._global_options.uv_arguments(self._folder / "options.txt")

    def _replace_line(self, line: str, home: Path, *, is_constraint: bool) -> str | None:
        """Return the replacement for a line, or None to keep the line."""
        first_option = parse_option(line)
        if first_option is None:
            source = _parse_source(line, is_editable=False)
            # A constraint alone installs nothing.
            if source is None or is_constraint:
                return None
            return self._replace_source(source)

        if first_option.name in ("-e", "--editable"):
            source = _parse_source(first_option.value, is_editable=True)
            if source is None:
                return None
            return self._replace_source(source)

        return self._replace_options(line, home, is_constraint=is_constraint)

    def _replace_options(self, line: str, home: Path, *, is_constraint: bool) -> str:
        """Return the options of a line that stay in the copy, each on a line of its own."""
        kept = []
        for option in parse_options(line):
            if option.is_local_include:
                has_constraints = is_constraint or option.includes_constraints
                included = self.copy(option.path(home), is_constraint=has_constraints)
                kept.append(f"{option.name} {included.name}")
            elif option.name in GlobalPipOptions.NAMES:
                self._global_options.add(option, home)
            elif option.name in ("--no-binary", "--only-binary") and not self._builds:
                # Without builds, every package must come from a wheel.
                continue
            else:
                kept.append(str(option))
        return "\n".join(kept)

    def _replace_source(self, source: _SourceRequirement) -> str | None:
        """Return the replacement for a line that names source code, or None to keep the line."""
        if not applies(source.marker, self._interpreter):
            return ""
        if self._builds:
            return self._with_private_copy(source)
        self._record_left_out(source)
        return ""

    def _with_private_copy(self, source: _SourceRequirement) -> str | None:
        """Return a line that names a copy of a local folder, or None for any other source."""
        # A fragment or a list of extras may follow the path.
        path_as_written = re.split(r"[#\[]", source.location)[0]
        path = path_as_written
        if path.startswith("file:"):
            path = unquote(path.removeprefix("file:").removeprefix("//"))
        tree = Path(os.path.expanduser(os.path.expandvars(path)))
        if not tree.is_dir():
            return None

        before, _, after = source.text.rpartition(path_as_written)
        line = f"{before}{private_copy(tree, self._folder).as_uri()}{after}"
        return f"-e {line}" if source.is_editable else line

    def _record_left_out(self, source: _SourceRequirement) -> None:
        # The location appears in the report, which must not hold a password.
        location = _CREDENTIALS.sub("", source.location)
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


def _parse_source(line: str, *, is_editable: bool) -> _SourceRequirement | None:
    """Parse a requirement. Returns None for a wheel, or for a release on an index."""
    text = _TRAILING_OPTION.split(line)[0]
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


def _read(file: Path) -> str:
    """Read a requirements file in the encoding that its byte order mark gives, or in UTF-8."""
    try:
        encoding = json.detect_encoding(file.read_bytes())
        return file.read_text(encoding)
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError as error:
        raise WheelguardError(f"{file} must be saved as UTF-8: {error}") from None
