"""Compare the wheels that ``check`` has installed with their tags, as ``scan`` does."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from wheelguard.commands.check.workspace import Workspace
from wheelguard.environment.site import Site
from wheelguard.inventory.catalog import Catalog
from wheelguard.loader.hosts import search_of
from wheelguard.rules.accounting import hazards
from wheelguard.rules.accounting.ledger import Ledger
from wheelguard.rules.hazard import Hazard


def contradicted_tags(workspace: Workspace) -> Iterator[Hazard]:
    """Yield a hazard for each given wheel whose files do not fit its tags.

    No run shows that, since the wheel may work here and fail on another system that it is for.
    """
    installed = workspace.environment.site.distributions
    for target in workspace.targets:
        dist = target.dist
        if dist is None or dist.name not in workspace.published or not dist.native_files:
            continue
        # The installed files stand in for the members, so that nothing is unpacked again.
        wheel = workspace.published[dist.name]
        as_wheel = dataclasses.replace(dist, wheel=wheel.path.name, platforms=wheel.platforms)
        others = [other for other in installed.values() if other is not dist]
        search = search_of(workspace.environment.interpreter, Catalog(Site([as_wheel, *others])))
        entries = Ledger(search, interpreter=None).unloadable(as_wheel, target.imports)
        yield from hazards.find(as_wheel, entries, search)
