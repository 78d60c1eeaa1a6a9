"""Pick the hazards that explain the failure of the user's own command.

There is one run and nothing to compare it with, so a hazard counts only if the failure leads to it.
"""

from __future__ import annotations

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from wheelguard.model import Location, Outcome
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.runner.steps import Result
from wheelguard.verdict.blame import MOST_SUSPECTS, ORDINARY

#: These also follow from a decoder that returned None, so a native library's own words may outweigh
#: them.
_MOSTLY_ORDINARY = ORDINARY | {"AttributeError", "KeyboardInterrupt", "UnicodeError"}
_NO_SHARED_MEMORY = re.compile(r"shared memory|/dev/shm|\bshm\b|No space left on device", re.I)
_NO_MEMORY = re.compile(r"MemoryError|bad_alloc|out of memory|Cannot allocate memory(?! in)", re.I)
#: Source lines in a traceback, and warnings, name libraries for no reason.
_IDLE = re.compile(r"(?mi)^(?:[ >].*|.*warning.*)$")


@dataclass(frozen=True, eq=False)
class Incident:
    """One failure in one process."""

    #: The program, or the worker, in words.
    who: str
    order: tuple[str, ...]
    result: Result
    signal: int | None = None
    #: The user's innermost line.
    location: Location | None = None
    #: The native code that it died or hung in, in words, and the distributions that it is from.
    library: str = ""
    native: frozenset[str] = frozenset()
    #: The distributions that the failing line calls, or takes values from.
    involved: frozenset[str] = frozenset()

    @property
    def outcome(self) -> Outcome:
        """An assertion is the user's own test of a result."""
        return "wrong-result" if "AssertionError" in self.result.error else self.result.outcome


def shortage(incidents: Sequence[Incident]) -> str | None:
    """What ran out, if the failures look like that."""
    for each in incidents:
        last_words = "\n".join([each.result.detail, *each.result.output.splitlines()[-3:]])
        if each.signal == signal.SIGBUS or _NO_SHARED_MEMORY.search(last_words):
            return (
                "That is how it ends when shared memory or a disk is full. See df -h /dev/shm; "
                "Docker gives 64 MB unless --shm-size says more."
            )
        if _NO_MEMORY.search(last_words):
            return "It ran out of memory."
    if killed := next((each for each in incidents if each.signal == signal.SIGKILL), None):
        return (
            f"SIGKILL ended {killed.who}. It comes from outside, usually from the kernel when "
            "memory runs out: see dmesg, and the container's limit."
        )
    return None


def suspects(
    incident: Incident, hazards: Sequence[Hazard], owners: Mapping[str, str]
) -> list[Hazard]:
    """The likeliest few. ``owners`` has the distribution of each target."""
    result = incident.result
    spoken = replace(result, output=_IDLE.sub("", result.output))
    scored = []
    for hazard in hazards:
        is_named = any(map(spoken.mentions, hazard.clues))
        is_hit = not incident.involved.isdisjoint(victims(hazard, owners))
        is_inside = not incident.native.isdisjoint(hazard.distributions)
        if _is_plausible(incident, hazard, is_named=is_named, is_hit=is_hit, is_inside=is_inside):
            score = hazard.is_admitted, is_named, is_hit, is_inside, not hazard.is_mild, hazard.risk
            scored.append((score, hazard))
    best = [hazard for score, hazard in scored if score == max(each for each, _ in scored)]
    first: dict[str | None, Hazard] = {}  # one library, seen by several rules
    best = [each for each in best if first.setdefault(each.library, each).rule == each.rule]
    return sorted(best, key=lambda each: (not each.formats, -len(each.symbols)))[:MOST_SUSPECTS]


def doubtful(
    incident: Incident, hazards: Sequence[Hazard], owners: Mapping[str, str]
) -> list[Hazard]:
    """Hazards to decoders that explain an exception only if a probe gets the very same one."""
    if not incident.result.error or not _MOSTLY_ORDINARY.isdisjoint(incident.result.error):
        return []
    at_risk = (each for each in hazards if each.formats and each.risk >= Risk.POSSIBLE)
    return [each for each in at_risk if not incident.involved.isdisjoint(victims(each, owners))]


def victims(hazard: Hazard, owners: Mapping[str, str]) -> set[str]:
    """The distributions whose code it puts at risk."""
    return {owners[name] for name in hazard.affects if name in owners} or set(hazard.distributions)


def _is_plausible(
    incident: Incident, hazard: Hazard, *, is_named: bool, is_hit: bool, is_inside: bool
) -> bool:
    result, is_import = incident.result, incident.result.step.kind == "import"
    if result.missing is not None or (hazard.outcomes and incident.outcome not in hazard.outcomes):
        return False
    if hazard.for_publisher or hazard.is_admitted or hazard.is_stated:
        # Where there is an exception, an earlier message that it survived is not its cause.
        own_words = replace(result, output="") if result.error and not is_import else result
        return any(map(own_words.mentions, hazard.clues))
    is_serious = hazard.risk >= Risk.POSSIBLE and not hazard.is_mild
    if result.outcome == "timeout":
        # A slow job is somewhere in its packages too, so it must be in this very library.
        is_in_library = replace(result, detail=incident.library, output="").mentions
        names = filter(None, [hazard.library, *hazard.clues])
        return is_serious and not hazard.formats and any(map(is_in_library, names))
    if result.outcome == "crash":
        is_nowhere = not (incident.native or incident.involved or incident.location)
        return (is_serious or is_named) and (is_hit or is_inside or is_nowhere or is_import)
    if not result.error:  # an exit status, and whatever was printed
        return is_named and is_serious
    if not (is_hit or is_import or (hazard.through_stdlib and is_named)):
        return False
    if not _MOSTLY_ORDINARY.isdisjoint(result.error) and not is_import:
        printed = replace(result, detail="", causes="", output=_IDLE.sub("", result.output))
        printed = replace(printed, output=printed.output.replace(result.detail, ""))
        return is_serious and any(map(printed.mentions, hazard.clues))
    if is_named:
        return is_serious or is_import
    is_ordinary = not ORDINARY.isdisjoint(result.error)
    return hazard.risk is Risk.LIKELY and not is_ordinary and (is_import or not hazard.formats)
