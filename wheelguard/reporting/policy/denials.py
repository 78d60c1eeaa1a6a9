"""The entries of the setting ``deny``, and the libraries that each one matches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.inventory.signature import plain_name, stem
from wheelguard.model import Library
from wheelguard.text import licenses
from wheelguard.text.prose import nearest

_LIBRARY_ENTRY = re.compile(
    r"(?P<name>[A-Za-z0-9_][\w.+-]*)\s*(?P<specifier>[<>=!~].*)?", re.ASCII | re.DOTALL
)
_LICENSE_ENTRY = re.compile(r"licen[sc]e ?:(?P<license>.*)", re.IGNORECASE)
#: Matches the names of licences that a user may write without the prefix.
_LICENSE_NAME = re.compile(r"([AL]?GPL|MPL|EPL|SSPL)(v?\d.*|-\d.*)?", re.IGNORECASE)
_NUMBERS = r"(?P<numbers>\d{1,18}(?:\.\d{1,18})*)"
#: Matches the release at the start of a version: 1.1.1w, but only 3.0 of 3.0rc1 and 3.0-2.el9.
_RELEASE = re.compile(rf"[vn]?{_NUMBERS}(?P<letters>z?[a-z](?![a-z0-9]))?", re.ASCII)
_CLAUSE = re.compile(
    rf"(?P<operator>[<>]=?|[=!~]=)\s*{_NUMBERS}(?P<suffix>z?[a-z]|\.\*)?", re.ASCII
)
#: Matches what follows the name in ``libssl-0123abcd.so.1.1``.
_HASHES_AND_EXTENSION = re.compile(r"([-.][0-9a-f]{8})*\.so(\..*)?$")
_EXAMPLES = 'Write an entry such as "x264", "openssl<3" or "license:GPL-3.0-or-later".'


@dataclass(frozen=True)
class VersionClause:
    """One comparison of a version specifier, such as ``<1.1.1w`` or ``==1.1.*``."""

    operator: str
    numbers: str
    #: The letters of a release, ``.*``, or nothing.
    suffix: str

    def matches(self, numbers: str, letters: str) -> bool:
        """Compare a release. Its letters count only if the clause has letters too."""
        # Imported here because every command reads the settings, and few have such an entry.
        from packaging.specifiers import Specifier

        if not self.suffix.isalpha():
            return Specifier(self.operator + self.numbers + self.suffix).contains(numbers)
        bound = _letters_as_number(self.numbers, self.suffix)
        return Specifier(self.operator + bound).contains(_letters_as_number(numbers, letters))

    def is_finer_than(self, numbers: str) -> bool:
        """Tell whether the start of a version is too short to decide, as 2 is for ``<2.4``."""
        return re.sub(r"(\.0+)+$", "", self.numbers).startswith(f"{numbers}.")


def _letters_as_number(numbers: str, letters: str) -> str:
    """Write 1.1.1c as 1.1.1.3.

    OpenSSL's letters count the releases after 1.1.1, and "za" follows "z". Python's versions
    would read such a letter as a release before 1.1.1, or refuse it.
    """
    position = sum(ord(letter) - ord("a") + 1 for letter in letters)
    return f"{numbers}.{position}"


@dataclass(frozen=True)
class DeniedLibrary:
    """A library's name, with a version specifier that may be empty."""

    entry: str
    name: str
    clauses: tuple[VersionClause, ...] = ()

    def matches_name(self, library: Library) -> bool:
        """Tell whether the entry has a library's name, or the name of its vendored file."""
        # The prefix matters for a crate: the crate png is not libpng.
        if library.is_crate:
            return self.name.replace("_", "-") == library.name.lower().replace("_", "-")

        names = [library.name]
        if library.linkage == "vendored":
            names += _file_spellings(library)
        wanted = self.name.removeprefix("lib")
        return any(name.lower().removeprefix("lib") == wanted for name in names)

    def matches(self, library: Library) -> bool | None:
        """Tell whether a library is denied. None if that depends on a version that is unknown."""
        if not self.matches_name(library):
            return False
        if not self.clauses:
            return True
        release = _RELEASE.match((library.version or "").lower())
        if release is None:
            return None
        letters = release["letters"] or ""
        numbers = release["numbers"]
        is_open = False
        for clause in self.clauses:
            if library.is_version_from_name and clause.is_finer_than(numbers):
                is_open = True
            elif not clause.matches(numbers, letters):
                return False
        return None if is_open else True


def _file_spellings(library: Library) -> list[str]:
    """Return the names of a vendored file: with and without its version, and its soname."""
    file_name = library.file.rpartition("/")[2]
    names = [_HASHES_AND_EXTENSION.sub("", file_name), stem(file_name), plain_name(file_name)]
    if library.soname:
        names.append(plain_name(library.soname))
    return names


@dataclass(frozen=True)
class DeniedLicense:
    """An SPDX id, with the id of an exception or an empty string."""

    entry: str
    license: str
    exception: str = ""

    def matches(self, license: str, exception: str) -> bool:
        """Tell whether the entry denies one licence, with an exception that may be empty."""
        if exception.lower() != self.exception.lower():
            return False
        return licenses.covers(self.license, license)


Denial = DeniedLibrary | DeniedLicense


def by_license(library: Library, deny: Sequence[Denial]) -> list[DeniedLicense] | None:
    """Return the entries that together deny every licence under which a library is offered.

    The list is empty if the library is allowed. The result is None if its licence is unknown.
    """
    entries = [denial for denial in deny if isinstance(denial, DeniedLicense)]
    if not entries:
        return []
    if not library.license:
        return None

    matched: list[DeniedLicense] = []

    def is_denied(license: str, exception: str) -> bool:
        matching = [entry for entry in entries if entry.matches(license, exception)]
        matched.extend(matching)
        return bool(matching)

    leaves_no_choice = licenses.every_choice_fits(library.license, is_denied)
    if leaves_no_choice is None:
        return None
    return matched if leaves_no_choice else []


def parse(entry: str) -> Denial:
    """Read an entry. Raises ``ValueError`` with a sentence that says what is wrong."""
    entry = " ".join(entry.split())
    if match := _LICENSE_ENTRY.fullmatch(entry):
        return _parse_license(entry, match["license"])
    return _parse_library(entry)


def _parse_library(entry: str) -> DeniedLibrary:
    match = _LIBRARY_ENTRY.fullmatch(entry)
    if match is None:
        raise ValueError(f"that is neither a library nor a licence. {_EXAMPLES}")
    name = match["name"]
    if _LICENSE_NAME.fullmatch(name):
        raise ValueError(f'a licence needs a prefix, as in "license:{name}".')
    if not match["specifier"]:
        return DeniedLibrary(entry, name.lower())
    clauses = tuple(_parse_clause(text.strip()) for text in match["specifier"].split(","))
    return DeniedLibrary(entry, name.lower(), clauses)


def _parse_clause(text: str) -> VersionClause:
    if match := _CLAUSE.fullmatch(text.lower()):
        clause = VersionClause(match["operator"], match["numbers"], match["suffix"] or "")
        if _follows_pep_440(clause):
            return clause
    raise ValueError(
        f"{text!r} is not a version specifier. Write one such as <3, ==1.1.* or >=1.1.1a,<1.1.1w."
    )


def _follows_pep_440(clause: VersionClause) -> bool:
    if clause.suffix == ".*":
        return clause.operator in ("==", "!=")
    if clause.operator == "~=":
        return "." in clause.numbers
    return True


def _parse_license(entry: str, text: str) -> DeniedLicense:
    match text.split():
        case [license]:
            _check_spdx_id(license)
            return DeniedLicense(entry, license)
        case [license, keyword, exception] if keyword.upper() == "WITH":
            _check_spdx_id(license)
            _check_spdx_id(exception, is_exception=True)
            return DeniedLicense(entry, license, exception)
        case _:
            raise ValueError(f"each entry takes one SPDX id. {_EXAMPLES}")


def _check_spdx_id(word: str, *, is_exception: bool = False) -> None:
    known = licenses.known_ids(exceptions=is_exception)
    lowered = word.lower()
    if lowered in known or lowered.startswith("licenseref-"):
        return
    meant = _intended_id(lowered, list(known))
    if meant is None:
        raise ValueError(f"{word} is no SPDX id. See https://spdx.org/licenses/.")
    raise ValueError(f"{word} is no SPDX id. Did you mean {known[meant]}?")


def _intended_id(word: str, known: Sequence[str]) -> str | None:
    """Guess which of the known ids a word stands for. All are in lower case."""
    # "GPL" and "GPLv3" are common mistakes, and the nearest spelling is no help for them.
    prefix = re.sub(r"-?v(?=\d)", "-", word).rstrip("*+-")
    family = [name for name in known if name.startswith(prefix) and name.endswith("-or-later")]
    if prefix and family:
        return min(family)
    return nearest(word, known)
