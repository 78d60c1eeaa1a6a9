"""Spell a command for the shells of a system.

Windows has two shells, and nobody knows which one the reader uses. So each line for Windows means
the same in cmd.exe and in PowerShell.
"""

from __future__ import annotations

import re
import string
import sys
from collections.abc import Sequence

from wheelguard.text.escapes import shell_word

#: PowerShell splits a bare word such as ``-a.b``, and may rewrite one that looks like a number.
_BARE_WORD = re.compile(r"[A-Za-z_.][\w./\\:=+-]*|--?[A-Za-z][\w=-]*", re.ASCII)
#: Between double quotes, one of the shells still acts on these. PowerShell also ends a string at a
#: typographic quote.
_ACTIVE_IN_QUOTES = frozenset('"%!$`\u201c\u201d\u201e')
#: What stays as it is in a Python string that stands between double quotes.
_PLAIN_IN_PYTHON = frozenset(string.ascii_letters + string.digits + " ()*+,-./:;<=>@[]_~")


def command(words: Sequence[str], system: str) -> str:
    """Return one line that starts a program with exactly these words."""
    if system != "windows":
        return " ".join(shell_word(word) for word in words)
    # PowerShell takes a quoted first word for a string, and not for a program.
    if _BARE_WORD.fullmatch(words[0]) and all(map(_can_be_quoted, words)):
        return " ".join(_windows_word(word) for word in words)
    listed = ", ".join(_python_string(word) for word in words)
    return f'python -c "import subprocess, sys; sys.exit(subprocess.call([{listed}]))"'


def host_command(words: Sequence[str]) -> str:
    """Return a command for the machine that wheelguard runs on."""
    return command(words, host_system())


def host_system() -> str:
    """Name a system whose shells quote as those of this machine do."""
    return "windows" if sys.platform == "win32" else "linux"


def append_line(line: str, file: str, system: str) -> str:
    """Return a command that adds a line to a text file."""
    if system != "windows":
        return f"echo {shell_word(line)} >> {shell_word(file)}"
    # With echo, cmd.exe would write the quotes too, and Windows PowerShell would write UTF-16.
    opened = f"open({_python_string(file)}, 'a')"
    return f'python -c "print({_python_string(line)}, file={opened})"'


def remove_file(path: str, system: str) -> str:
    """Return a command that deletes one file."""
    if system != "windows":
        return f"rm {shell_word(path)}"
    # For del, a slash starts an option in cmd.exe, and brackets are a pattern in PowerShell.
    return f'python -c "import os; os.remove({_python_string(path)})"'


def enter_folder(path: str, system: str) -> str:
    """Return a command that changes the shell's working folder to one of the user's own."""
    if system != "windows":
        return f"cd {shell_word(path)}"
    # The cd of cmd.exe does not change the drive.
    return f"pushd {_windows_word(path)}"


def _can_be_quoted(word: str) -> bool:
    # Windows PowerShell drops an empty word, and a last backslash would escape the closing quote.
    if not word or word.endswith("\\"):
        return False
    # The second would be a command of a CI log.
    if not word.isprintable() or "##[" in word:
        return False
    return _ACTIVE_IN_QUOTES.isdisjoint(word)


def _windows_word(word: str) -> str:
    if _BARE_WORD.fullmatch(word):
        return word
    return f'"{word}"'


def _python_string(text: str) -> str:
    """Return a Python literal in which no shell finds anything to act on."""
    literal = ""
    for character in text:
        if character in _PLAIN_IN_PYTHON:
            literal += character
        elif character in "\\'":
            literal += f"\\{character}"
        elif character.isascii():
            literal += f"\\x{ord(character):02x}"
        else:
            literal += ascii(character).strip("'")
    return f"'{literal}'"
