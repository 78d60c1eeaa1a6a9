"""The options in a requirements file, and the arguments that make uv treat them as pip does."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

_OPTION = re.compile(r"(?P<name>--[a-z-]+|-[a-z])[\s=]*(?P<value>.*)")
_SPACE_BEFORE_OPTION = re.compile(r"\s+(?=--?[a-z])")
#: A URL with no user, no password and no variable that might hold them.
_URL_WITHOUT_SECRETS = re.compile(r"\w+://[^@$]+")


@dataclass(frozen=True)
class PipOption:
    """An option in a requirements file. The value of a flag is empty."""

    name: str
    value: str

    def __str__(self) -> str:
        return f"{self.name} {self.value}".strip()

    @property
    def expanded_value(self) -> str:
        """The value, with its environment variables filled in."""
        return os.path.expandvars(self.value)

    @property
    def includes_constraints(self) -> bool:
        """Whether the option includes a file of constraints."""
        return self.name in ("-c", "--constraint")

    @property
    def is_local_include(self) -> bool:
        """Whether the option includes another file on this machine."""
        if self.name not in ("-r", "--requirement") and not self.includes_constraints:
            return False
        return not self.expanded_value.startswith(("http://", "https://"))

    def path(self, home: Path) -> Path:
        """Return the value as a path. ``home`` is the folder of the file that has the option."""
        if self.value.startswith("file://"):
            return Path(unquote(self.value.removeprefix("file://")))
        return home / self.expanded_value


def parse_option(text: str) -> PipOption | None:
    """Parse a text as one option. Returns None if the text does not start with an option."""
    match = _OPTION.fullmatch(text)
    if match is None:
        return None
    return PipOption(match["name"], match["value"].strip("\"'"))


def parse_options(line: str) -> list[PipOption]:
    """Return all the options on a line."""
    options = []
    for text in _SPACE_BEFORE_OPTION.split(line):
        option = parse_option(text)
        if option is not None:
            options.append(option)
    return options


class GlobalPipOptions:
    """Collects the options that pip applies to the whole install, whichever file has them."""

    NAMES = (
        "-i",
        "--index-url",
        "--extra-index-url",
        "-f",
        "--find-links",
        "--pre",
        "--trusted-host",
    )

    def __init__(self) -> None:
        #: The lines of one further requirements file. A line replaces an earlier one of its key.
        self._lines: dict[str, str] = {}
        self._index_argument: str | None = None
        self._other_arguments: list[str] = []

    def add(self, option: PipOption, home: Path) -> None:
        """Take over an option whose name is among ``NAMES``."""
        line = str(option)
        if option.name in ("-i", "--index-url"):
            # To pip, the last index counts.
            self._lines["index"] = line
            # Only an argument comes before uv's own settings, but other users can read arguments.
            if _URL_WITHOUT_SECRETS.fullmatch(option.value):
                self._index_argument = f"--index-url={option.value}"
            else:
                self._index_argument = None
        elif option.name == "--extra-index-url":
            self._lines[line] = line
            # pip takes the best version of all indexes. uv would stop at the first index.
            self._other_arguments.append("--index-strategy=unsafe-best-match")
        elif option.name in ("-f", "--find-links"):
            path = option.path(home)
            if os.path.exists(path):
                self._lines[line] = f"{option.name} {path.resolve().as_uri()}"
            else:
                self._lines[line] = line
        elif option.name == "--pre":
            self._other_arguments.append("--prerelease=allow")
        elif option.name == "--trusted-host":
            self._other_arguments.append(f"--allow-insecure-host={option.expanded_value}")

    def uv_arguments(self, file: Path) -> list[str]:
        """Return uv's arguments. The options that stay lines are written to ``file``."""
        arguments = []
        if self._lines:
            file.write_text("\n".join(self._lines.values()), "utf-8")
            arguments.append(f"--requirement={file}")
        if self._index_argument:
            arguments.append(self._index_argument)
        arguments.extend(dict.fromkeys(self._other_arguments))
        return arguments
