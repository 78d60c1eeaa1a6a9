"""Read the signature files of a project. Each mistake gets the file, the key and the cause."""

from __future__ import annotations

import re
import typing
import warnings
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

from wheelguard.errors import WheelguardError
from wheelguard.inventory.data_files import read_tables
from wheelguard.inventory.signature import (
    OwnSignatures,
    Signature,
    VersionSource,
    built_in,
    from_table,
    stem,
)
from wheelguard.inventory.slow_patterns import first_slow
from wheelguard.text import licenses
from wheelguard.text.prose import suggestion

#: The text search needs a key of this many bytes.
_SHORTEST_TEXT = 7
_MOST_VERSION_PARTS = 4
#: A name that an entry of ``deny`` can have.
_NAME = re.compile(r"\w[\w.+-]*", re.ASCII)
_CPE = re.compile(r"[^:\s]+:[^:\s]+")
_RELEASE_LINE = re.compile(r"\d{1,9}(\.\d{1,9})*", re.ASCII)
_GROUP_REFERENCE = re.compile(r"(?<!\\)\\[1-9]|\(\?\(")
_GLOBAL_FLAGS = re.compile(r"\(\?[a-zA-Z]+\)")

_SYMBOL_PATTERNS = ("symbols", "stateless", "unstable", "needs_state", "may_need_state")
_EVIDENCE = ("files", "dlls", "frameworks", "defines", "exports", "renamed", "texts", "marks")
_PLACES = ("after", "near", "data", "function", "variable", "code", "file", "resource")

#: How each type of the records is written in a file.
_FORMS: dict[object, str] = {
    str: "text in quotes",
    str | None: "text in quotes",
    bool: "true or false",
    int: "a whole number that is not negative",
    tuple[str, ...]: "a list of texts in quotes, as in ['a', 'b']",
    tuple[int, ...]: "a list of whole numbers that are not negative",
    tuple[tuple[str, ...], ...]: "a list of lists of texts, as in [['one text', 'and another']]",
    tuple[VersionSource, ...]: "a list of tables, as in [{ after = ['acme version '] }]",
    Mapping[str, str]: "a table of texts, with its keys in quotes",
    Mapping[str, date]: "a table of days, as in { '1.2' = 2030-01-31 }",
}


def read_own(files: Sequence[Path]) -> OwnSignatures:
    """Return the signatures in some files. Raises ``WheelguardError`` for any mistake."""
    reader = _SignatureReader()
    for file in dict.fromkeys(files):
        reader.read(file)
    reader.check_whole()
    return OwnSignatures(tuple(reader.own))


class _SignatureReader:
    """Checks each table. ``where`` is the start of a message: the file, and the keys so far."""

    def __init__(self) -> None:
        self.own: list[Signature] = []
        self._known = dict(built_in())
        self._files: dict[str, Path] = {}
        #: Each regular expression in the form in which it is used, with its place.
        self._patterns: dict[str, str] = {}

    def read(self, file: Path) -> None:
        tables = read_tables(file)
        if not tables:
            raise WheelguardError(f"{file} has no signature. Start one with a line such as [acme].")
        for name, table in tables.items():
            where = f"{file}: {name}"
            if not isinstance(table, dict):
                raise WheelguardError(
                    f"{where} must be in a table with the library's name. "
                    "Put a line such as [acme] above it."
                )
            self._check_name(name, where)
            _check_types(table, Signature, where)
            for source in table.get("versions", ()):
                _check_types(source, VersionSource, f"{where}.versions")
            signature = from_table(name, table)
            self._check_signature(signature, where)
            self.own.append(signature)
            self._known[name] = signature
            self._files[name] = file

    def check_whole(self) -> None:
        """Check what needs all the files."""
        for signature in self.own:
            for used in signature.uses:
                if used not in self._known:
                    where = f"{self._files[signature.name]}: {signature.name}.uses"
                    raise WheelguardError(f"{where} has {used!r}, which has no signature")
        slow = first_slow(list(self._patterns))
        if slow is not None:
            raise WheelguardError(
                f"{self._patterns[slow]} is too slow on a long text that nearly matches. "
                "Avoid repetitions that can match the same characters, as in (a+)+."
            )

    def _check_name(self, name: str, where: str) -> None:
        if not _NAME.fullmatch(name):
            raise WheelguardError(f"{where} is no valid name. Use letters, digits and . _ + -")
        for other in self._known:
            # To deny, these spellings are one name.
            if other.lower().removeprefix("lib") != name.lower().removeprefix("lib"):
                continue
            if other in self._files:
                raise WheelguardError(f"{where} is already defined in {self._files[other]}")
            raise WheelguardError(
                f"{where} has the name of the built-in signature {other}. "
                "Remove the table, or choose another name if this is another library."
            )

    def _check_signature(self, signature: Signature, where: str) -> None:
        if not any(getattr(signature, key) for key in _EVIDENCE):
            raise WheelguardError(f"{where} can match no file. Give it files, defines or texts.")
        if signature.fork_of is not None and signature.fork_of not in self._known:
            raise WheelguardError(
                f"{where}.fork_of is {signature.fork_of!r}, which is neither a built-in "
                "signature nor an earlier table"
            )
        self._check_file_names(signature, where)
        for group in signature.texts:
            if not group:
                raise WheelguardError(f"{where}.texts has an empty list, which every file matches")
            _check_texts(group, f"{where}.texts")
        for key in ("unless", "marks", "license_texts"):
            _check_texts(getattr(signature, key), f"{where}.{key}")
        for key in _SYMBOL_PATTERNS:
            pattern = getattr(signature, key)
            if pattern is None:
                continue
            if _compile(pattern, f"{where}.{key}").match(""):
                raise WheelguardError(f"{where}.{key} is '{pattern}', which matches every symbol")
            self._patterns[pattern] = f"{where}.{key}"
        for source in signature.versions:
            self._check_source(source, f"{where}.versions")
        _check_facts(signature, where)

    def _check_file_names(self, signature: Signature, where: str) -> None:
        for key in ("files", "dlls", "frameworks"):
            for name in getattr(signature, key):
                base = name.removesuffix("*")
                if not base or "*" in base:
                    raise WheelguardError(
                        f"{where}.{key} has {name!r}, but a * can only follow the start of a name"
                    )
                wanted = stem(base).lower() if key == "dlls" else stem(base)
                if wanted != base:
                    raise WheelguardError(
                        f"{where}.{key} has {name!r}. Write {wanted!r}: names are compared "
                        "without folder, hash, version and suffix, and DLLs in lower case."
                    )
                for other in self._known.values():
                    if any(_overlap(name, taken) for taken in getattr(other, key)):
                        raise WheelguardError(
                            f"{where}.{key} has {name!r}, which matches a file of {other.name}"
                        )

    def _check_source(self, source: VersionSource, where: str) -> None:
        places = [key for key in _PLACES if getattr(source, key)]
        if len(places) > 1:
            raise WheelguardError(
                f"{where} has {places[0]} and {places[1]} in one table. Give each its own table."
            )
        _check_texts(source.after, f"{where}.after")
        _check_texts(source.near, f"{where}.near")
        if 0 in source.units:
            raise WheelguardError(f"{where}.units has 0, by which no number can be divided")
        if source.outputs > _MOST_VERSION_PARTS:
            raise WheelguardError(f"{where}.outputs can be at most {_MOST_VERSION_PARTS}")

        _compile(source.pattern, f"{where}.pattern")
        if source.pattern != VersionSource().pattern:
            # A whole string of a file has to match, up to its NUL.
            self._patterns[f"(?:{source.pattern})\0"] = f"{where}.pattern"
        if source.code:
            _compile(source.code, f"{where}.code")
            self._patterns[source.code] = f"{where}.code"
        if source.file:
            if not _compile(source.file, f"{where}.file").groups:
                raise WheelguardError(f"{where}.file needs parentheses around the version")
            self._patterns[source.file] = f"{where}.file"


def _overlap(name: str, taken: str) -> bool:
    """Tell whether a name takes files from an earlier signature, or can never win against it."""
    if name.endswith("*") and taken.endswith("*"):
        return name.startswith(taken.removesuffix("*"))
    return name == taken


def _check_types(table: Mapping[str, Any], record: type, where: str) -> None:
    """Check a table's keys and values against the fields of a record."""
    fields = typing.get_type_hints(record)
    fields.pop("name", None)  # a signature's name is that of its table
    for key, value in table.items():
        if key not in fields:
            raise WheelguardError(
                f"{where}.{key} is not a known key. {suggestion(key, list(fields))}"
            )
        if not _has_type(value, fields[key]):
            raise WheelguardError(f"{where}.{key} must be {_FORMS[fields[key]]}")
        if value == "" or (isinstance(value, tuple) and "" in value):
            raise WheelguardError(f"{where}.{key} has an empty text")


def _has_type(value: object, wanted: Any) -> bool:
    arguments = typing.get_args(wanted)
    if typing.get_origin(wanted) is tuple:
        return isinstance(value, tuple) and all(_has_type(item, arguments[0]) for item in value)
    if typing.get_origin(wanted) is Mapping:
        if not isinstance(value, dict):
            return False
        return all(_has_type(item, arguments[1]) for item in value.values())
    if wanted is VersionSource:
        return isinstance(value, dict)
    if wanted is int:
        return type(value) is int and value >= 0
    # isinstance would take a date with a time for a date.
    return type(value) in (wanted, *arguments)


def _check_texts(texts: Sequence[str], where: str) -> None:
    for text in texts:
        if len(text) < _SHORTEST_TEXT:
            raise WheelguardError(
                f"{where} has {text!r}, but a text needs at least {_SHORTEST_TEXT} characters"
            )
        if max(text) > "\xff":
            raise WheelguardError(
                f"{where} has {text!r}, but each character must stand for one byte. "
                "Use a part of the text that is ASCII."
            )


def _compile(pattern: str, where: str) -> re.Pattern[str]:
    """Compile a pattern. It is also used on bytes, and as a part of a larger pattern."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # such as for [[:digit:]], which Python does not have
            compiled = re.compile(pattern)
            re.compile(pattern.encode())
    except (re.error, Warning, OverflowError, RecursionError) as error:
        raise WheelguardError(f"{where} is not a valid regular expression: {error}") from None
    if compiled.groupindex or _GROUP_REFERENCE.search(pattern):
        raise WheelguardError(f"{where} cannot have named groups, or references to groups")
    if _GLOBAL_FLAGS.match(pattern):
        raise WheelguardError(f"{where} cannot start with flags. Write (?i:abc) for (?i)abc.")
    return compiled


def _check_facts(signature: Signature, where: str) -> None:
    """Check what goes into an SBOM, or decides about the policy."""
    if signature.license and not licenses.is_valid(signature.license):
        raise WheelguardError(
            f"{where}.license is {signature.license!r}, which is no SPDX expression. "
            "Write an id such as MIT, or LicenseRef-Acme for terms of your own."
        )
    if signature.cpe and not _CPE.fullmatch(signature.cpe):
        raise WheelguardError(f"{where}.cpe must be vendor:product, not {signature.cpe!r}")
    for key in ("license_before", "end_of_life"):
        for line in getattr(signature, key):
            if not _RELEASE_LINE.fullmatch(line):
                raise WheelguardError(f"{where}.{key} has {line!r}, which is no version")
