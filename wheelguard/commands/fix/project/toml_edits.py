"""The edits of a ``pyproject.toml``. They keep its comments and its layout."""

from __future__ import annotations

import contextlib
import json
import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.items import InlineTable

from wheelguard.commands.fix.project.edit import Edit, Instruction
from wheelguard.text import toml

#: A source of uv, or a constraint of Poetry.
Entry = dict[str, Any]
#: The keys that lead to a table or an array.
Keys = tuple[str, ...]

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")
_TABLE_HEADER = re.compile(r"(?m)^(?P<comments>(?:[ \t]*(?:#.*)?\n)*)(?P<header>[ \t]*\[.*)")


@dataclass(frozen=True)
class TomlEdit(Edit):
    """An edit of one table or array."""

    keys: Keys

    @property
    def table_keys(self) -> Keys:
        """The keys of the table in which the edit is made. It is added if need be."""
        return self.keys[:-1]

    @abstractmethod
    def change(self, table: Any) -> None:
        """Make the edit in the table of ``table_keys``."""

    def applied_to(self, text: str) -> str:
        # tomlkit takes a comment above a header for the end of the table before, and would add
        # lines between the comment and its header. So such comments are taken out for the edit.
        comments: dict[str, list[str]] = {}

        def take_out(match: re.Match[str]) -> str:
            comments.setdefault(match["header"], []).append(match["comments"])
            return match["header"]

        def put_back(match: re.Match[str]) -> str:
            own = comments.get(match["header"])
            return own.pop(0) + match["header"] if own else match.group()

        edited = _TABLE_HEADER.sub(put_back, self._changed(_TABLE_HEADER.sub(take_out, text)))
        # The comment of a table that was removed stays, as all comments do.
        left = "".join("".join(blocks) for blocks in comments.values())
        return edited + left if left.strip() else edited

    def _changed(self, text: str) -> str:
        # Among dotted keys, the header of a new table would take in the keys that follow it.
        for is_inline in (False, True):
            document = tomlkit.parse(text)
            self.change(_table(document, self.table_keys, is_inline=is_inline))
            changed = tomlkit.dumps(document)
            with contextlib.suppress(ValueError):
                if _values(toml.loads(changed)) == _values(document.unwrap()):
                    return changed
        raise ValueError(f"there is no safe place for {_dotted(self.keys)} in its layout")


@dataclass(frozen=True)
class AddRequirements(TomlEdit):
    """Add requirements to an array, which the file may lack."""

    requirements: Sequence[str]
    #: The old requirement of the guard, whose place the first new requirement takes.
    old_guard: str = ""

    def instruction(self) -> Instruction:
        sentence = f"In {self.file}, add to {_describe_array(self.keys)}"
        if self.old_guard:
            sentence += f", in place of the old {self.old_guard}"
        return Instruction(sentence, [f"{_quoted(line)}," for line in self.requirements])

    def change(self, table: Any) -> None:
        if self.keys[-1] not in table:
            table[self.keys[-1]] = tomlkit.array()
        array = table[self.keys[-1]]
        new_lines = list(self.requirements)
        if self.old_guard:
            array[array.index(self.old_guard)] = new_lines.pop(0)
        for line in new_lines:
            if line not in array:
                _insert(array, len(array), line)


@dataclass(frozen=True)
class ReplaceRequirement(TomlEdit):
    """Put any number of requirements in the place of one."""

    old: str
    new: Sequence[str] = ()

    def instruction(self) -> Instruction:
        place = _describe_array(self.keys)
        if not self.new:
            return Instruction(f"In {self.file}, remove from {place}", [_quoted(self.old)])
        sentence = f"In {self.file}, in {place}, replace {_quoted(self.old)} by"
        return Instruction(sentence, [f"{_quoted(line)}," for line in self.new])

    def change(self, table: Any) -> None:
        array = table[self.keys[-1]]
        position = array.index(self.old)
        if not self.new:
            del array[position]
            return
        array[position] = _string_like(array[position], self.new[0])
        for offset, line in enumerate(self.new[1:], start=1):
            _insert(array, position + offset, line)


@dataclass(frozen=True)
class SetEntries(TomlEdit):
    """Give some packages their entries in a table, which the file may lack."""

    entries: Mapping[str, Sequence[Entry]]
    #: The names that the table has now. None if there is no such table.
    old_names: Sequence[str] | None

    def instruction(self) -> Instruction:
        table = _dotted(self.keys)
        lines = [f"{name} = {_one_or_list(values)}" for name, values in self.entries.items()]
        if self.old_names is None:
            return Instruction(f"In {self.file}, add this table", [f"[{table}]", *lines])
        if any(canonicalize_name(name) in self.entries for name in self.old_names):
            sentence = f"put these entries into [{table}], in place of the old ones"
        else:
            sentence = f"add to [{table}]"
        return Instruction(f"In {self.file}, {sentence}", lines)

    @property
    def table_keys(self) -> Keys:
        return self.keys

    def change(self, table: Any) -> None:
        for name, values in self.entries.items():
            key = _key_of(name, table)
            new = tomlkit.value(_one_or_list(values))
            if table.get(key) != new:  # an equal entry keeps its layout
                table[key] = new


@dataclass(frozen=True)
class RemoveEntry(TomlEdit):
    """Take a package's entry out of a table. A table with nothing left in it goes too."""

    name: str

    def instruction(self) -> Instruction:
        sentence = f"In {self.file}, remove from [{_dotted(self.keys)}] the entry"
        return Instruction(sentence, [self.name])

    def change(self, table: Any) -> None:
        entries = table[self.keys[-1]]
        del entries[_key_of(self.name, entries)]
        if not entries and "#" not in tomlkit.dumps(entries):
            del table[self.keys[-1]]


def _table(document: tomlkit.TOMLDocument, keys: Keys, *, is_inline: bool) -> Any:
    """Return a nested table. The tables that are missing are added."""
    table: Any = document
    for depth, key in enumerate(keys, start=1):
        if key not in table and (is_inline or isinstance(table, InlineTable)):
            table[key] = tomlkit.inline_table()
        elif key not in table:
            # A table that only leads to another gets no header of its own.
            table[key] = tomlkit.table(is_super_table=depth < len(keys))
        table = table[key]
    return table


def _values(table: Mapping[str, object]) -> dict[Keys, object]:
    """Return each value by its keys. An empty table has none, and need not be written."""
    values: dict[Keys, object] = {}
    for key, value in table.items():
        if isinstance(value, dict):
            values.update({(key, *keys): inner for keys, inner in _values(value).items()})
        else:
            values[(key,)] = value
    return values


def _insert(array: Any, position: int, line: str) -> None:
    """Add a line to an array, at a position or just before the last line."""
    trial = tomlkit.array(array.as_string())
    trial.insert(position, line)
    try:
        toml.loads(f"array = {trial.as_string()}")
    except ValueError:
        # tomlkit omits a comma if the last line has none, and a line with a comment follows.
        position -= 1
    array.insert(position, line)


def _key_of(name: str, table: Mapping[str, object]) -> str:
    """Return a package's name as a table spells it."""
    return next((key for key in table if canonicalize_name(key) == name), name)


def _string_like(old: Any, text: str) -> Any:
    """Return a string with the same kind of quotes as another, where that is possible."""
    return tomlkit.string(text, literal=old.as_string().startswith("'") and "'" not in text)


def _describe_array(keys: Keys) -> str:
    return f"the {keys[-1]} of [{_dotted(keys[:-1])}]"


def _dotted(keys: Keys) -> str:
    return ".".join(key if _BARE_KEY.fullmatch(key) else _quoted(key) for key in keys)


def _one_or_list(entries: Sequence[Entry]) -> str:
    if len(entries) > 1:
        lines = [f"  {_inline_table(entry)},\n" for entry in entries]
        return f"[\n{''.join(lines)}]"
    if list(entries[0]) == ["version"]:  # Poetry's short form
        return _quoted(entries[0]["version"])
    return _inline_table(entries[0])


def _inline_table(entry: Entry) -> str:
    pairs = ", ".join(f"{key} = {_quoted(value)}" for key, value in entry.items())
    return f"{{ {pairs} }}"


def _quoted(value: object) -> str:
    """Return a string, a boolean or a list in TOML, which writes them as JSON does."""
    return json.dumps(value, ensure_ascii=False, default=str)
