"""``scan``: say what wheels bundle and what will collide, from the files alone."""

from __future__ import annotations

import os

from wheelguard.commands.scan.report_cache import CachedReport
from wheelguard.commands.scan.request import ScanOptions, ScanRequest
from wheelguard.host import progress
from wheelguard.model import Host, Report
from wheelguard.system.folder_tree import FolderTree
from wheelguard.system.linux_system import path_in_root

__all__ = ["ScanOptions", "scan"]

#: Up to this many wheels, a thread starts to read at once. More wheels get worker processes
#: instead, and a thread would keep those from being forked.
_MOST_WHEELS_FOR_A_THREAD = 2


def scan(options: ScanOptions) -> Report:
    """Scan the targets, or return the cached report. The analysis is imported only if needed."""
    request = ScanRequest.of(options)
    if options.requirement_files:  # the index may change, so only the parts are cached
        from wheelguard.commands.scan.requirements import scan_requirements

        report, _ = scan_requirements(request)
        return report

    host = request.host()
    if not options.cache:
        return _scan_files(request, host, cache=None)
    cache = _cache_entry(request, host)
    return cache.load() or _scan_files(request, host, cache=cache)


def _cache_entry(request: ScanRequest, host: Host) -> CachedReport:
    options = request.options
    key = (
        request.wheels,
        request.misnamed,
        request.names,
        request.interpreter,
        options.require,
        options.hashes,
        options.is_brief,
        options.destination,
        options.check_arguments(),
        host,
        request.linux.state(),
        os.getcwd(),
    )
    return CachedReport(
        key,
        files=[str(wheel.path) for wheel in request.wheels],
        search_path=_folders_to_watch(request),
        stamp_of=request.linux.stamp,
    )


def _folders_to_watch(request: ScanRequest) -> list[str]:
    """Return the import path, as paths of this host. An archive has one stamp for all its files."""
    tree = request.linux.tree
    folders = []
    for folder in request.interpreter.path if request.interpreter else ():
        in_root = path_in_root(folder)
        if in_root is None:
            folders.append(folder)
        elif isinstance(tree, FolderTree) and (resolved := tree.resolve(in_root)):
            folders.append(tree.folder + resolved)
    return folders


def _scan_files(request: ScanRequest, host: Host, *, cache: CachedReport | None) -> Report:
    from wheelguard.commands.scan.inputs import gather

    progress.show("Listing the files")
    inputs = gather(request)
    if inputs.groups and len(request.wheels) <= _MOST_WHEELS_FOR_A_THREAD:
        inputs.groups[0].site.start_reading()

    # This import is slow, so it comes when the reading has begun.
    from wheelguard.commands.scan.groups import analyse

    steps_cache = None
    if cache and not request.wheels:
        key = (os.getcwd(), request.names, request.interpreter, host, request.linux.state())
        steps_cache = cache.for_steps(key)
    options = request.options
    result = analyse(
        inputs,
        host,
        require=options.require,
        has_targets=bool(options.targets),
        cache=steps_cache,
        hashes=options.hashes,
        is_brief=options.is_brief,
        check_arguments=options.check_arguments(),
    )
    if cache:
        seen: dict[str, str] = {}
        for group in inputs.groups:
            seen.update(group.site.seen)
        # A site has not seen the files that only a worker or an earlier scan has looked at.
        seen.update(result.outside_stamps)
        cache.store(result.report, seen)
    return result.report
