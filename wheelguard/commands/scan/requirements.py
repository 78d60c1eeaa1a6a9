"""``scan -r``: scan the wheels that requirements files and lock files ask for."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Sequence

from wheelguard.commands.scan.groups import analyse
from wheelguard.commands.scan.inputs import arrange
from wheelguard.commands.selection import Selection
from wheelguard.environment import targets
from wheelguard.environment.installed import installed
from wheelguard.environment.interpreter import Interpreter
from wheelguard.environment.platforms import Platform
from wheelguard.environment.site import Site
from wheelguard.environment.wheels import Wheel
from wheelguard.host import progress
from wheelguard.host.disk import scratch_folder
from wheelguard.install.projects.fetch import fetch
from wheelguard.model import Report, Skipped, as_document, from_document
from wheelguard.rules import missing_capability
from wheelguard.text.prose import listing


def scan_requirements(
    selection: Selection,
    wheels: Sequence[Wheel],
    names: Sequence[str],
    interpreter: Interpreter,
    misnamed: list[Skipped],
    require: Sequence[str],
    *,
    hashes: bool = False,
) -> Report:
    """Scan the ``wheels`` with the ``names``, or with every listed package that is native."""
    missing_capability.validate(require)  # before the downloads
    with scratch_folder() as scratch:
        progress.show("Fetching the wheels")
        folder, given = scratch.resolve(), {wheel.name for wheel in wheels}
        files, destination = selection.requirement_files, selection.destination
        fetched = fetch(files, selection.parts, interpreter, folder, given, destination)
        site = _for_platform(installed(fetched.interpreter), destination.platform)
        place = f"the wheels of {listing(files)}"
        if fetched.skipped:
            place += f" (there is none for {listing([each.file for each in fetched.skipped], 6)})"
        chosen = targets.resolve(names, site, fetched.interpreter, place)
        if not (chosen or wheels or fetched.skipped):  # pure Python throughout, which is clean
            chosen = [targets.whole(dist) for dist in site.distributions.values()]
        # The interpreter that has unpacked another machine's wheels says nothing about them.
        modelled = None if destination else fetched.interpreter
        inputs = arrange(wheels, chosen, site, modelled, misnamed, destination)
        inputs.skipped += fetched.skipped
        if not names:
            inputs.unnamed = frozenset(site.distributions.keys() - given)
        host, has_targets = destination.host(interpreter.host()), bool(names or wheels)
        report = analyse(inputs, host, require, has_targets, hashes=hashes)
    places = {
        f"{fetched.site_packages}/": "",
        str(fetched.site_packages): "site-packages",
        fetched.interpreter.executable: interpreter.executable,
        str(folder): "<scratch>",
    }
    return _with_stable_paths(report, places)


def _for_platform(site: Site, platform: Platform | None) -> Site:
    """Mark every distribution, pure Python too, as one for a platform."""
    if platform is None:
        return site
    dists = (dataclasses.replace(d, scanned_for=platform) for d in site.distributions.values())
    return Site(dists, site.skipped)


def _with_stable_paths(report: Report, places: dict[str, str]) -> Report:
    """Replace temporary paths in a report, because they differ from run to run."""
    document = json.dumps(as_document(report))
    for old, new in places.items():
        document = document.replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1])
    return from_document(json.loads(document))
