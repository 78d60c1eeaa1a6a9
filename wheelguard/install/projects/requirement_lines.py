"""Copy requirements files for uv, so that they mean what they mean to pip.

uv parses the copies. Requirements keep their text and line number, so uv's messages stay valid.
"""

from __future__ import annotations

import json
import os
import re
from pathlib import Path
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from wheelguard.environment.interpreter import Interpreter
from wheelguard.errors import WheelguardError
from wheelguard.install.projects.markers import applies
from wheelguard.install.projects.source_trees import private_copy

_LOGICAL_LINE = re.compile(r"(?m)^(?:(?![ \t]*#).*\\\n)*.*")
_COMMENT = re.compile(r"(?m)(^|[ \t])#.*")
_OPTION = re.compile(r"(--[a-z-]+|-[a-z])[\s=]*(.*)")
_NAMED = re.compile(r"([\w.-]+)\s*(?:\[[^]]*\])?\s*@\s*(.+)")
_LOCATION = re.compile(r"[.~$]|[^\s<>=!~;@]*[/:]|[\w.+-]+\.(?:zip|tgz|tar(?:\.\w+)?)$")
_INCLUDES = ("-r", "--requirement", "-c", "--constraint")


class RequirementsFilter:
    """Writes the copies into a folder. Unless it ``builds``, source trees are left out."""

    def __init__(self, folder: Path, interpreter: Interpreter, *, builds: bool) -> None:
        #: The file that each copy was made from.
        self.originals: dict[Path, Path] = {}
        #: Where each source tree that was left out is, by its distribution's name.
        self.named: dict[str, str] = {}
        #: The source trees whose names only a build would tell.
        self.unnamed: list[str] = []
        self._folder, self._interpreter, self._builds = folder, interpreter, builds
        self._copies: dict[tuple[Path, bool], Path] = {}
        #: The options of all files, as lines of one further file, and as arguments of uv.
        self._options: dict[str, str] = {}
        self._arguments: list[str] = []
        self._index: list[str] = []

    def copy(self, file: Path, is_constraint: bool = False) -> Path:
        """Copy a file, and the files that it includes."""
        key = file.resolve(), is_constraint
        if key not in self._copies:
            copy = self._copies[key] = self._folder / f"copy-{len(self._copies)}.txt"
            self.originals[copy] = file

            def filter_line(line: re.Match[str]) -> str:
                words = _COMMENT.sub("", line[0]).replace("\\\n", " ").strip()
                changed = self._change(words, file.parent, is_constraint)
                return line[0] if changed is None else changed + "\n" * line[0].count("\n")

            copy.write_text(_LOGICAL_LINE.sub(filter_line, _read(file)), "utf-8")
        return self._copies[key]

    def arguments(self) -> list[str]:
        """Return uv's arguments for the options in the files that have been copied."""
        if self._options:
            (file := self._folder / "options.txt").write_text(
                "\n".join(self._options.values()), "utf-8"
            )
            return [f"--requirement={file}", *self._index, *dict.fromkeys(self._arguments)]
        return list(dict.fromkeys(self._arguments))

    def _change(self, line: str, home: Path, is_constraint: bool) -> str | None:
        """Return the replacement for a line, or None to keep the line."""
        if not (first := _OPTION.fullmatch(line)):
            return self._source(line, is_constraint)
        if first[1] in ("-e", "--editable"):
            changed = self._source(first[2].strip("\"'"), is_constraint, is_editable=True)
            return changed and f"-e {changed}"
        options = map(_OPTION.fullmatch, re.split(r"\s+(?=--?[a-z])", line))
        kept = [self._option(o[1], o[2].strip("\"'"), home, is_constraint) for o in options if o]
        return "\n".join(filter(None, kept))

    def _option(self, option: str, value: str, home: Path, is_constraint: bool) -> str | None:
        """Take an option over, or return it as a line for the copy."""
        line, expanded = f"{option} {value}".strip(), os.path.expandvars(value)
        beside = Path(unquote(value[7:])) if value.startswith("file://") else home / expanded
        if option in _INCLUDES and not re.match("https?://", expanded):
            return f"{option} {self.copy(beside, is_constraint or option in _INCLUDES[2:]).name}"
        if option in ("-i", "--index-url"):
            self._options["index"] = line  # the last one counts
            # Only an argument comes before uv's own settings, but others can read an argument.
            self._index = [f"--index-url={value}"] if re.fullmatch(r"\w+://[^@$]+", value) else []
        elif option == "--extra-index-url":  # pip takes the best version of all indexes
            self._options[line] = line
            self._arguments.append("--index-strategy=unsafe-best-match")
        elif option in ("-f", "--find-links"):
            is_local = os.path.exists(beside)
            self._options[line] = f"{option} {beside.resolve().as_uri()}" if is_local else line
        elif option == "--pre":
            self._arguments.append("--prerelease=allow")
        elif option == "--trusted-host":
            self._arguments.append(f"--allow-insecure-host={expanded}")
        elif self._builds or option not in ("--no-binary", "--only-binary"):
            return line
        return None

    def _source(self, line: str, is_constraint: bool, is_editable: bool = False) -> str | None:
        """Return the replacement for a line that names a source tree, or None for another line."""
        requirement, *marker = re.split(r"\s+;|;\s+", re.split(r"\s--[a-z]", line)[0], maxsplit=1)
        named = _NAMED.fullmatch(requirement)
        location = (named[2] if named else requirement).strip()
        is_wheel = re.search(r"\.whl(?:$|[#?\[;])", location)
        if is_wheel or not (named or is_editable or _LOCATION.match(location)):
            return None
        if is_constraint and not is_editable:  # a constraint alone installs nothing
            return None
        if not applies("".join(marker), self._interpreter):
            return ""
        if self._builds:
            place = re.split(r"[#\[]", location)[0]
            path = unquote(re.sub("^file:(//)?", "", place)) if place.startswith("file:") else place
            if not (tree := Path(os.path.expanduser(os.path.expandvars(path)))).is_dir():
                return None
            before, _, after = requirement.rpartition(place)
            return f"{before}{private_copy(tree, self._folder).as_uri()}{after}"
        location = re.sub(r"(?<=://)[^/]*@", "", location)  # a report must not hold a password
        if name := named or re.search(r"[#&]egg=([\w.-]+)", location):
            self.named[canonicalize_name(name[1])] = location
        else:
            self.unnamed.append(location)
        return ""


def _read(file: Path) -> str:
    try:
        return file.read_text(json.detect_encoding(file.read_bytes()))  # by the byte order mark
    except OSError as error:
        raise WheelguardError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError as error:
        raise WheelguardError(f"{file} must be saved as UTF-8: {error}") from None
