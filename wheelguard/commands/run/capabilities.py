"""Hold a command to the setting ``require``."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import CommandRecord
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules import missing_capability
from wheelguard.rules.hazard import Hazard


def find_lacking(required: Sequence[str], records: Sequence[CommandRecord]) -> Iterator[Hazard]:
    """Find the required capabilities that no package has which the command's processes import."""
    targets: dict[LibrarySearch, list[Dist]] = defaultdict(list)
    for record in records:
        if record.search:
            targets[record.search] += [dist for dist in record.targets.values() if dist]

    for name in missing_capability.validate(required):
        hazards: list[Hazard] = []
        for search, dists in targets.items():
            distinct = list(dict.fromkeys(dists))
            hazards += missing_capability.find_required([name], distinct, search.catalog)
        # A launcher may run in another environment than the program. One environment is enough.
        if hazards and len(hazards) == len(targets):
            yield min(hazards, key=lambda hazard: (hazard.risk, not hazard.distributions))
