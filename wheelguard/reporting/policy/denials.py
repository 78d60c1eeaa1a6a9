"""The entries of the setting ``deny``, and the libraries that each one matches."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.model import Library
from wheelguard.text import licenses
from wheelguard.text.prose import nearest

_LIBRARY = re.compile(r"([A-Za-z0-9_][\w.+-]*)\s*([<>=!~].*)?", re.ASCII | re.DOTALL)
#: Matches the release at the start of a version: 1.1.1w, but only 3.0 of 3.0rc1 and 3.0-2.el9.
_RELEASE = re.compile(r"[vn]?(\d{1,18}(?:\.\d{1,18})*)(z?[a-z](?![a-z0-9]))?", re.ASCII)
_CLAUSE = re.compile(r"([<>]=?|[=!~]=)\s*(\d{1,18}(?:\.\d{1,18})*)(z?[a-z]|\.\*)?", re.ASCII)
_EXAMPLES = 'Write an entry such as "x264", "openssl<3" or "license:GPL-3.0-or-later".'


@dataclass(frozen=True)
class DeniedLibrary:
    """A library's name, with a version specifier that may be empty."""

    entry: str
    name: str
    #: The operator, the numbers and the ending of each clause: ``("<", "1.1.1", "w")``.
    clauses: tuple[tuple[str, str, str], ...] = ()

    def names(self, library: Library) -> bool:
        """Tell whether the entry has a library's name, or the name of its vendored file."""
        if library.is_crate:  # the crate png is not libpng
            return self.name.replace("_", "-") == library.name.lower().replace("_", "-")
        file = re.sub(r"([-.][0-9a-f]{8})*\.so(\..*)?$", "", library.file.rpartition("/")[2])
        names = [library.name, *[file] * (library.linkage == "vendored")]
        return self.name.removeprefix("lib") in (n.lower().removeprefix("lib") for n in names)

    def matches(self, library: Library) -> bool | None:
        """Tell whether a library is denied. None if that depends on a version that is unknown."""
        if not self.names(library):
            return False
        if not (release := _RELEASE.match((library.version or "").lower())):
            return None if self.clauses else True
        return all(_satisfies(release[1], release[2] or "", *each) for each in self.clauses)


@dataclass(frozen=True)
class DeniedLicense:
    """An SPDX id, with the id of an exception or ""."""

    entry: str
    license: str
    exception: str = ""

    def fits(self, license: str, exception: str) -> bool:
        """Tell whether the entry denies one licence, with an exception or ""."""
        is_alike = exception.lower() == self.exception.lower()
        return is_alike and licenses.covers(self.license, license)


Denial = DeniedLibrary | DeniedLicense


def by_license(library: Library, deny: Sequence[Denial]) -> list[DeniedLicense] | None:
    """Return the entries that together leave a library no licence. None if its own is unknown."""
    entries = [each for each in deny if isinstance(each, DeniedLicense)]
    used: list[DeniedLicense] = []

    def is_denied(license: str, exception: str) -> bool:
        used.extend(fitting := [each for each in entries if each.fits(license, exception)])
        return bool(fitting)

    if not entries:
        return []
    verdict = licenses.requires(library.license, is_denied) if library.license else None
    return None if verdict is None else used if verdict else []


def parse(entry: str) -> Denial:
    """Read an entry. Raises ``ValueError`` with a sentence that says what is wrong."""
    entry = " ".join(entry.split())
    kind, colon, rest = entry.partition(":")
    kind = kind.strip().lower()
    if colon and kind in ("license", "licence"):
        return _license(entry, rest.split())
    if not (match := _LIBRARY.fullmatch(entry)):
        raise ValueError(f"that is neither a library nor a licence. {_EXAMPLES}")
    if re.fullmatch(r"(?i)([AL]?GPL|MPL|EPL|SSPL)(v?\d.*|-\d.*)?", match[1]):
        raise ValueError(f'a licence needs a prefix, as in "license:{match[1]}".')
    clauses = tuple(map(_clause, match[2].split(","))) if match[2] else ()
    return DeniedLibrary(entry, match[1].lower(), clauses)


def _clause(text: str) -> tuple[str, str, str]:
    match = _CLAUSE.fullmatch(text.strip().lower())
    operator, numbers, ending = match.groups("") if match else ("", "", "")
    is_bad_prefix = ending == ".*" and operator not in ("==", "!=")
    if not match or is_bad_prefix or (operator == "~=" and "." not in numbers):
        raise ValueError(
            f"{text.strip()!r} is not a version specifier. Write one such as <3, ==1.1.* or "
            ">=1.1.1a,<1.1.1w."
        )
    return operator, numbers, ending


def _satisfies(numbers: str, letters: str, operator: str, bound: str, ending: str) -> bool:
    """Apply a clause. A letter is a later release, and counts only if the clause has one too."""
    from packaging.specifiers import Specifier

    if not ending.isalpha():
        return Specifier(f"{operator}{bound}{ending}").contains(numbers)

    def with_letters(numbers: str, letters: str) -> str:
        return f"{numbers}.{sum(ord(letter) - ord('a') + 1 for letter in letters)}"

    specifier = Specifier(operator + with_letters(bound, ending))
    return specifier.contains(with_letters(numbers, letters))


def _license(entry: str, words: list[str]) -> DeniedLicense:
    if len(words) == 3 and words[1].upper() == "WITH":
        return DeniedLicense(entry, _spdx_id(words[0]), _spdx_id(words[2], is_exception=True))
    if len(words) != 1:
        raise ValueError(f"each entry takes one SPDX id. {_EXAMPLES}")
    return DeniedLicense(entry, _spdx_id(words[0]))


def _spdx_id(word: str, *, is_exception: bool = False) -> str:
    known, lower = licenses.known_ids(exceptions=is_exception), word.lower()
    if lower in known or lower.startswith("licenseref-"):
        return word
    # "GPL" and "GPLv3" are common mistakes, and the nearest spelling is no help for them.
    start = re.sub(r"-?v(?=\d)", "-", lower).rstrip("*+-")
    family = sorted(key for key in known if key.startswith(start) and key.endswith("-or-later"))
    hint = f"Did you mean {known[family[0]]}?" if family and start else ""
    if not hint and (near := nearest(lower, list(known))):
        hint = f"Did you mean {known[near]}?"
    raise ValueError(f"{word} is no SPDX id. {hint or 'See https://spdx.org/licenses/.'}")
