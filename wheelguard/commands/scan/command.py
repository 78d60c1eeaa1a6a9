"""``scan``: say what wheels bundle and what will collide, from the files alone."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

from wheelguard.commands.scan.report_cache import CachedReport
from wheelguard.commands.selection import Selection
from wheelguard.environment import wheels
from wheelguard.environment.interpreter import find_interpreter, own_host
from wheelguard.host import progress
from wheelguard.model import Report, Skipped


@dataclass(frozen=True)
class ScanOptions(Selection):
    """The options of ``wheelguard scan``."""

    require: Sequence[str] = ()
    cache: bool = True
    #: Whether the inventory has the hashes of the files.
    hashes: bool = False


def scan(options: ScanOptions) -> Report:
    """Scan the targets, or return the cached report. The analysis is imported only if needed."""
    paths = [name for name in options.targets if wheels.is_path(name)]
    names = [name for name in options.targets if name not in paths]
    misnamed: list[Skipped] = []
    found = (wheel for path in paths for wheel in wheels.wheels_at(path, misnamed))
    files = list({os.path.abspath(wheel.path): wheel for wheel in found}.values())
    needs_python = names or options.python or options.requirement_files or not paths
    interpreter = find_interpreter(options.python, inert=True) if needs_python else None
    if interpreter and options.requirement_files:  # not cached: the index may change
        from wheelguard.commands.scan.requirements import scan_requirements

        require, hashes = options.require, options.hashes
        return scan_requirements(
            options, files, names, interpreter, misnamed, require, hashes=hashes
        )

    host = interpreter.host() if interpreter else own_host()
    host = options.destination.host(host)
    entry = None
    if options.cache:
        asked = options.require, options.hashes, options.destination
        key = (files, misnamed, os.getcwd(), names, asked, interpreter, host)
        search_path = interpreter.path if interpreter else ()
        entry = CachedReport(key, [str(wheel.path) for wheel in files], search_path)
        if report := entry.load():
            return report

    from wheelguard.commands.scan.inputs import gather

    progress.show("Listing the files")
    inputs = gather(files, names, interpreter, misnamed, options.destination)
    for group in inputs.groups[:1] if len(files) < 3 else ():  # more wheels get workers instead
        group.site.start_reading()

    from wheelguard.commands.scan.groups import analyse

    steps = (
        entry.for_steps((os.getcwd(), names, interpreter, host)) if entry and not files else None
    )
    require, has_targets = options.require, bool(options.targets)
    report = analyse(inputs, host, require, has_targets, steps, options.hashes)
    if entry:
        entry.store(report, {k: v for group in inputs.groups for k, v in group.site.seen.items()})
    return report
