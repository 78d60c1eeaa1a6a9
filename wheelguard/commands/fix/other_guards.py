"""Tell the user about earlier guards in the folder into which ``fix`` has written a guard.

An environment holds only one guard, so installing the new one would lose an earlier one's fixes.
They are not merged, since the earlier guard may be for another environment.
"""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from wheelguard import guard
from wheelguard.guard.record import GuardFix, from_json
from wheelguard.text.prose import listing

_WHEEL_NAMES = f"{guard.PACKAGE}-*.whl"
#: What is raised for a file that is no wheel, has no record, or has a damaged one.
_READ_ERRORS = (OSError, EOFError, zipfile.BadZipFile, zlib.error, KeyError, ValueError)


def describe_other_guards(written: Sequence[Path]) -> list[str]:
    """Return a remark for each other guard that lies beside a guard among the written wheels."""
    remarks = []
    for new_guard in written:
        if not new_guard.match(_WHEEL_NAMES):
            continue
        for other in sorted(new_guard.parent.glob(_WHEEL_NAMES)):
            if other.name != new_guard.name:
                advice = _advice(other, new_guard)
                remarks.append(f"Another guard is in this folder: {other}. {advice}")
    return remarks


def _advice(other: Path, new_guard: Path) -> str:
    try:
        other_fixes = _fixes_in(other)
    except _READ_ERRORS:
        return "Its fixes cannot be read. An environment can have only one guard."

    new_advice = {fix.advice for fix in _fixes_in(new_guard)}
    lost = [f'"{fix.advice}"' for fix in other_fixes if fix.advice not in new_advice]
    if not lost:
        return "The new guard has all of its fixes, so you can delete it."
    return (
        f"An environment can have only one guard, and the new one lacks {listing(lost)}. "
        "If you still need that, install the earlier guard and run fix again."
    )


def _fixes_in(wheel: Path) -> Sequence[GuardFix]:
    with zipfile.ZipFile(wheel) as archive:
        return from_json(archive.read(guard.RECORD)).fixes
