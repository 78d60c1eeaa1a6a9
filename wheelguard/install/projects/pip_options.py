"""The options in a requirements file, and the arguments that make uv treat them as pip does."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

#: The options that some release of pip accepts in a requirements file.
_FLAGS = ("--no-index", "--pre", "--prefer-binary", "--require-hashes", "--no-require-hashes")
_OPTIONS_WITH_VALUE = (
    "--all-releases",
    "--config-settings",
    "--constraint",
    "--editable",
    "--extra-index-url",
    "--find-links",
    "--global-option",
    "--hash",
    "--index-url",
    "--install-option",
    "--no-binary",
    "--only-binary",
    "--only-final",
    "--requirement",
    "--trusted-host",
    "--use-feature",
)
_ALIASES = {
    "-C": "--config-settings",
    "-c": "--constraint",
    "-e": "--editable",
    "-f": "--find-links",
    "-i": "--index-url",
    "-r": "--requirement",
    "--pypi-url": "--index-url",
}
#: A URL with no user, no password and no variable that might hold them.
_URL_WITHOUT_SECRETS = re.compile(r"\w+://[^@$]+")


@dataclass(frozen=True)
class PipOption:
    """An option in a requirements file. The value of a flag is empty."""

    #: The full, long name.
    name: str
    value: str

    def __str__(self) -> str:
        return f"{self.name} {self.value}".strip()

    @property
    def is_local_include(self) -> bool:
        """Whether the option includes another file on this machine."""
        if self.name not in ("--requirement", "--constraint"):
            return False
        return not self.value.startswith(("http://", "https://"))

    def path(self, home: Path) -> Path:
        """Return the value as a path. ``home`` is the folder of the file that has the option."""
        if self.value.startswith("file:"):
            return Path(url2pathname(urlsplit(self.value).path))
        return home / os.path.expanduser(self.value)


def parse_options(text: str) -> list[PipOption]:
    """Parse options, which may be abbreviated as in pip. Raises ``ValueError`` for other text."""
    words = _words_in(text)
    options = []
    while words:
        name, value = _split_word(words.pop(0))
        if name in _FLAGS:
            if value:
                raise ValueError(f"{name} takes no value")
        elif not value:
            if not words:
                raise ValueError(f"{name} needs a value")
            value = words.pop(0)
        # uv accepts a path with spaces that has no quotes around it.
        while value and words and not words[0].startswith("-"):
            value += f" {words.pop(0)}"
        options.append(PipOption(name, value))
    return options


def _words_in(text: str) -> list[str]:
    if '"' not in text and "'" not in text:
        # A file may have thousands of hashes, and shlex takes one character at a time.
        return re.findall(r"[^ \t\r\n]+", text)
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    # A backslash is part of a path on Windows.
    lexer.escape = ""
    return list(lexer)


def _split_word(word: str) -> tuple[str, str]:
    """Return the full name of the option in a word, and the value that is joined to it."""
    if not word.startswith("-"):
        raise ValueError("a requirement must come first on its line, before any option")
    if word.startswith("--"):
        name, _, value = word.partition("=")
    else:
        name = word[:2]
        value = word[2:].removeprefix("=")

    known = [*_FLAGS, *_OPTIONS_WITH_VALUE, *_ALIASES]
    if name not in known:
        matches = [candidate for candidate in known if candidate.startswith(name)]
        if len(matches) != 1:
            raise ValueError(f"{name} is not an option that pip accepts in a requirements file")
        name = matches[0]
    return _ALIASES.get(name, name), value


class GlobalPipOptions:
    """Collects the options that pip applies to the whole install, whichever file has them."""

    def __init__(self) -> None:
        #: Whether an older release that has a wheel comes before a newer one that has none.
        self.prefers_wheels = False
        #: The lines of one further requirements file. A line replaces an earlier one of its key.
        self._lines: dict[str, str] = {}
        self._index_argument: str | None = None
        self._other_arguments: list[str] = []
        #: Whether pre-releases are allowed, by the name of a package or ":all:".
        self._prereleases: dict[str, bool] = {}

    def _add_links(self, option: PipOption, home: Path) -> None:
        line = str(option)
        # pip looks beside the file, then in the working folder, and skips what is in neither.
        for path in (option.path(home), option.path(Path.cwd())):
            if os.path.exists(path):
                self._lines[line] = f"{option.name} {path.resolve().as_uri()}"
                return
        if urlsplit(option.value).scheme in ("http", "https"):
            self._lines[line] = line

    def add(self, option: PipOption, home: Path, *, may_be_secret: bool) -> None:
        """Take over an option. Those that do not change which packages are taken are ignored."""
        line = str(option)
        if option.name == "--index-url":
            # To pip, the last index counts.
            self._lines["index"] = line
            # Only an argument comes before uv's own settings, but other users can read arguments.
            if _URL_WITHOUT_SECRETS.fullmatch(option.value) and not may_be_secret:
                self._index_argument = f"--default-index={option.value}"
            else:
                self._index_argument = None
        elif option.name == "--extra-index-url":
            self._lines[line] = line
            # pip takes the best version of all indexes. uv would stop at the first index.
            self._other_arguments.append("--index-strategy=unsafe-best-match")
        elif option.name == "--find-links":
            self._add_links(option, home)
        elif option.name == "--no-index":
            self._lines[line] = line
        elif option.name == "--trusted-host":
            self._other_arguments.append(f"--allow-insecure-host={option.value}")
        elif option.name == "--prefer-binary":
            self.prefers_wheels = True
        elif option.name == "--pre":
            self._prereleases[":all:"] = True
        elif option.name in ("--all-releases", "--only-final"):
            self._choose_prereleases(option.value, allow=option.name == "--all-releases")

    def add_argument(self, argument: str) -> None:
        """Add an argument for uv."""
        self._other_arguments.append(argument)

    def _choose_prereleases(self, names: str, *, allow: bool) -> None:
        for name in names.split(","):
            if name == ":none:":
                kept = {key: value for key, value in self._prereleases.items() if value != allow}
                self._prereleases = kept
            elif name == ":all:":
                self._prereleases = {name: allow}
            else:
                self._prereleases[name] = allow

    def uv_arguments(self, file: Path) -> list[str]:
        """Return uv's arguments. The options that stay lines are written to ``file``."""
        arguments = []
        if self._lines:
            file.write_text("\n".join(self._lines.values()), "utf-8")
            arguments.append(f"--requirement={file}")
        if self._index_argument:
            arguments.append(self._index_argument)
        for name, is_allowed in self._prereleases.items():
            mode = "allow" if is_allowed else "disallow"
            if name == ":all:":
                arguments.append(f"--prerelease={mode}")
            else:
                arguments.append(f"--prerelease-package={name}={mode}")
        arguments.extend(dict.fromkeys(self._other_arguments))
        return arguments
