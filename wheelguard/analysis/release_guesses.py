"""Guess which releases are likeliest to end a failure, and sort them by what a trial costs."""

from __future__ import annotations

import datetime
import re
from collections.abc import Iterator, Sequence

from wheelguard.analysis.release_lines import ReleaseLine
from wheelguard.analysis.release_source import Freedom, ReleaseSource
from wheelguard.install.release_index import Release

#: How long a package takes to catch up with a new release of its dependency.
_TIME_TO_ADAPT = datetime.timedelta(days=120)
#: To download so much costs about as much as the rest of a trial.
_BYTES_PER_TRIAL = 50_000_000
#: The rough chance that each kind of guess is a cure. Only the proportions matter.
_CHANCE_OF_ITS_TIME = 0.6
_CHANCE_OF_NEWEST = 0.4
_CHANCE_OF_NEAREST = 0.25


def cost(release: Release) -> int:
    """Estimate the cost of a release's trial, in trials of a small wheel."""
    return 1 + (release.wheel.size or 0) // _BYTES_PER_TRIAL


def bounds_of(requirement: str) -> str:
    """Return the bounds of a requirement, without the local versions that only == may have."""
    bounds = re.sub(r"^[\w.-]+", "", requirement)
    return re.sub(r"\+[\w.]+", "", bounds)


def guesses(
    names: Sequence[str], suspects: Sequence[str], source: ReleaseSource, freedom: Freedom
) -> list[Release]:
    """List a few releases of some of the suspects, the best use of the time first."""
    worth: dict[Release, float] = {}
    for position, name in enumerate(names):
        for release, chance in _guesses_for(name, suspects, source, freedom):
            value = chance / cost(release) / (1 + position / 4)
            worth[release] = max(value, worth.get(release, 0))
    return sorted(worth, key=lambda release: -worth[release])


def as_built_for(
    line: ReleaseLine, suspects: Sequence[str], source: ReleaseSource
) -> Release | None:
    """Return the older release that was current when the suspects that use it were published."""
    users = [name for name in suspects if line.name in source.installed[name].may_require]
    dates = _dates(users or [name for name in suspects if name != line.name], source)
    version = source.current_at(line.name, min(dates)) if dates else None
    if version is None or version >= line.start:
        return None
    if version.release[:2] == line.start.release[:2]:
        return line.highest(f"<={version.public}")
    # A later patch keeps the interface, and is the smaller move.
    return line.highest(f"<{version.major}.{version.minor + 1}")


def _guesses_for(
    name: str, suspects: Sequence[str], source: ReleaseSource, freedom: Freedom
) -> Iterator[tuple[Release, float]]:
    newer = source.line(name, freedom, is_up=True)
    older = source.line(name, freedom, is_up=False)
    if nearest := newer.nearest():
        if adapted := _adapted(newer, suspects, source):
            yield adapted, _CHANCE_OF_ITS_TIME
        if newest := newer.furthest():
            yield newest, _CHANCE_OF_NEWEST
        yield nearest, _CHANCE_OF_NEAREST
    if nearest := older.nearest():
        if of_its_time := as_built_for(older, suspects, source):
            yield of_its_time, _CHANCE_OF_ITS_TIME
        yield nearest, _CHANCE_OF_NEAREST


def _adapted(line: ReleaseLine, suspects: Sequence[str], source: ReleaseSource) -> Release | None:
    """Return the newer release that was current a while after its suspected dependencies came."""
    used = [name for name in suspects if name in source.installed[line.name].requires]
    dates = _dates(used, source)
    version = source.current_at(line.name, max(dates) + _TIME_TO_ADAPT) if dates else None
    return line.highest(f"<={version.public}") if version else None


def _dates(names: Sequence[str], source: ReleaseSource) -> list[datetime.datetime]:
    dates = [source.published(name) for name in names]
    return [date for date in dates if date]
