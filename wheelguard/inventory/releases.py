"""What the signatures record about one release of a library: its licence, CPE name and age."""

from __future__ import annotations

import re
from datetime import date

from wheelguard.inventory.signature import Signature, signatures

#: A release, as in ``1.1.1w``. A snapshot such as FFmpeg's ``N-1234-gabcdef`` is no release.
_RELEASE = re.compile(r"(\d{1,9}(?:\.\d{1,9})*)[a-z]{0,2}", re.ASCII)


def license_of(signature: Signature, version: str | None) -> str | None:
    """Return a release's SPDX expression, or None if that depends on a version that is unknown."""
    if not signature.license_before:
        return signature.license
    release = _numbers(version)
    if not release:
        return None
    # The oldest change after the release tells which licence the release had.
    for first_without in sorted(signature.license_before, key=_numbers):
        if release < _numbers(first_without):
            return signature.license_before[first_without] or None
    return signature.license


def cpe_of(signature: Signature, version: str | None) -> str | None:
    """Return a release's CPE 2.3 name, or None if the name or the release is unknown."""
    if not signature.cpe:
        return None
    if not _numbers(version):  # a name without a version would match every vulnerability
        return None
    return f"cpe:2.3:a:{signature.cpe}:{version}:*:*:*:*:*:*:*"


def end_of_life(signature: Signature, version: str | None) -> date | None:
    """Return the last day of a release's line, if the library's project has announced that day."""
    release = _numbers(version)
    for line, last_day in signature.end_of_life.items():
        prefix = _numbers(line)
        if release[: len(prefix)] == prefix:
            return last_day
    return None


def is_old(library: str, version: str | None) -> bool:
    """Tell whether a release's line has ended, or is clearly behind the library's current line."""
    signature = signatures().get(library)
    release = _numbers(version)
    if signature is None or not release:
        return False
    last_day = end_of_life(signature, version)
    if last_day is not None:
        return last_day < date.today()
    return release < _numbers(signature.old_before)


def _numbers(version: str | None) -> tuple[int, ...]:
    """Return the numbers of a release, or an empty tuple if the version names no release."""
    match = _RELEASE.fullmatch(version or "")
    if match is None:
        return ()
    return tuple(int(number) for number in match[1].split("."))
