"""Find what a real process asked for in vain, and all that the system lacks for each request."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from posixpath import basename, dirname

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import LoadRequest, ObservedRecord
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import stem
from wheelguard.loader.linux.search import GlibcSearch
from wheelguard.model import Location
from wheelguard.rules import manylinux
from wheelguard.rules.accounting.alternatives import any_one_of, best_alternative
from wheelguard.rules.accounting.ledger import are_variants
from wheelguard.rules.accounting.linking import LinkCheck, is_shipped
from wheelguard.rules.accounting.obstacle import Fault, Obstacle
from wheelguard.rules.accounting.old_versions import lacking_versions, old_libraries
from wheelguard.rules.accounting.result_checks import ResultChecks
from wheelguard.rules.linux import changed_soname
from wheelguard.rules.names import readable
from wheelguard.rules.process_view import ProcessView
from wheelguard.system import package_names
from wheelguard.system.wanted_library import WantedLibrary

#: A name that the loader of Linux can search for. Packages also try the names of other systems.
_LIBRARY_NAME = re.compile(r"(?!.*\.(?:dll|dylib))[\w.+-]+\.so(\.[\w.]+)?")
_UNDEFINED = re.compile(r"undefined symbol: (?P<symbol>[\w.$]+)")


@dataclass(frozen=True)
class UnmetRequest:
    """A request that failed, or several failed requests of which any one would have been enough."""

    requests: tuple[LoadRequest, ...]
    #: The distribution whose file did not load, or whose code asked. None if that is not known.
    dist: Dist | None
    obstacle: Obstacle
    #: The file that did not load is a distribution's, and so was meant to load.
    is_shipped_file: bool
    location: Location | None = None
    #: The fault may be that the loader chose the wrong copy of a library, which other rules know.
    may_be_a_clash: bool = False


class UnmetRequests:
    """Works on the requests of one process."""

    def __init__(self, record: ObservedRecord, links: LinkCheck, checks: ResultChecks) -> None:
        self._record = record
        self._links = links
        self._checks = checks
        self._search: GlibcSearch = links.search
        self._catalog = links.search.catalog
        self._site = links.search.catalog.site

    def find(self) -> Iterator[UnmetRequest]:
        """Yield the unmet requests that the system is at fault for, the earliest first."""
        for group in self._alternatives():
            if not self._is_served(group) and (unmet := self._unmet(group)):
                yield unmet

    def _alternatives(self) -> list[list[LoadRequest]]:
        """Group the failed requests that serve one purpose."""
        groups: list[list[LoadRequest]] = []
        for request in self._record.requests:
            if not request.has_failed or not self._is_real(request):
                continue
            for group in groups:
                if any(self._are_alternatives(member, request) for member in group):
                    group.append(request)
                    break
            else:
                groups.append([request])
        return groups

    def _is_real(self, request: LoadRequest) -> bool:
        """Say whether a request is for a file that exists, or for a library that could exist."""
        if request.path:
            return True
        if not _LIBRARY_NAME.fullmatch(request.name):
            return False
        if request.attempt is None:
            return not request.name.startswith("liblib")  # find_library was given a file's name
        # The trace looks the same if the loader finds a file that it has under another name.
        caller = self._catalog.get(request.attempt.caller)
        return self._search.find(request.name, [caller] if caller else ()) is None

    def _are_alternatives(self, first: LoadRequest, second: LoadRequest) -> bool:
        if self._asker(first) is not self._asker(second):
            return False
        if dirname(first.name) == dirname(second.name) and stem(first.name) == stem(second.name):
            return True
        if first.stack and _lines(first) == _lines(second):
            return not self._checks.collects_all(first.stack)
        # Native code shows no lines, so only the names of its files can tell.
        return not first.stack and not second.stack and _are_variant_files(first, second)

    def _is_served(self, group: Sequence[LoadRequest]) -> bool:
        """Say whether another try, or another alternative, has succeeded."""
        first = group[0]
        is_later = False
        for request in self._record.requests:
            is_later = is_later or request is first
            if request.has_failed or not any(self._serves(request, member) for member in group):
                continue
            # After a variant that has loaded and then failed, a package goes on to the others.
            if is_later or (len(group) > 1 and _lines(request) == _lines(first) and request.path):
                return True
        return False

    def _serves(self, success: LoadRequest, failed: LoadRequest) -> bool:
        if success.is_lookup and not failed.is_lookup:
            return False  # it has only found a name, which may yet fail to load
        return self._are_alternatives(failed, success) or _are_variant_files(failed, success)

    def _unmet(self, group: Sequence[LoadRequest]) -> UnmetRequest | None:
        found: dict[Obstacle, LoadRequest] = {}
        for request in group:
            if obstacle := self._obstacle(request):
                found.setdefault(obstacle, request)
            elif request.attempt and request.path and not request.attempt.unfound:
                return None  # this variant has its libraries, and other rules know its fault
        if not found:
            return None

        nearest_first = sorted(found, key=lambda obstacle: len(obstacle.missing))
        if any(request.path for request in group):
            # Where a library is there and cannot load, its other names do not matter.
            nearest_first.sort(key=lambda obstacle: found[obstacle].path is None)
        best = best_alternative(nearest_first, self._search.release)
        if best.fault.is_of_symbol and not best.misfit and len(found) == 1:
            return None  # a symbol alone is no matter of the system
        request = found[best]
        owner = self._site.owner(request.path) if request.path else None
        obstacle = best
        if best.missing:
            obstacle = any_one_of(best, [member.name for member in group])
        return UnmetRequest(
            requests=tuple(group),
            dist=owner or self._asker(request),
            obstacle=obstacle,
            is_shipped_file=owner is not None,
            location=self._location(request),
            may_be_a_clash=self._may_be_a_clash(request, best),
        )

    def _may_be_a_clash(self, request: LoadRequest, obstacle: Obstacle) -> bool:
        if obstacle.missing or obstacle.fault is Fault.DEPENDENCY_LACKS_LIBRARY:
            return False
        return not self._is_system_too_old(request, obstacle)

    def _obstacle(self, request: LoadRequest) -> Obstacle | None:
        attempt = request.attempt
        if attempt is None or attempt.path is None:
            return self._unfound_library(request)
        root = self._catalog.get(attempt.path)
        if root is None:
            return None
        if obstacle := self._links.dependencies.obstacle(root):
            return obstacle
        if attempt.unfound:
            return self._missing_libraries(root, attempt.unfound)
        if undefined := _UNDEFINED.search(attempt.error):
            [symbol] = readable([undefined["symbol"]])
            reason = f"finds its libraries, but needs {symbol}, which none of them defines"
            return Obstacle(Fault.UNDEFINED_SYMBOL, root.label, reason)
        return self._old_library(root)

    def _unfound_library(self, request: LoadRequest) -> Obstacle | None:
        dist = self._asker(request)
        if dist and _has_file(dist, request.name):
            return None
        if location := self._location(request):
            file = location.file
        elif dist and request.attempt:
            file = self._site.label(request.attempt.caller)
        else:
            file = "The program"
        library = WantedLibrary(request.name, is_any_version=request.is_lookup)
        return Obstacle.lacking(file, [library], verb="looks for" if request.is_lookup else "opens")

    def _missing_libraries(self, root: BinaryFile, first: str) -> Obstacle | None:
        """List all that a file lacks. ``first`` is the library at which the loader has stopped."""
        users = {}
        _chains, unfound = self._links.closure(root)
        for name, chain in unfound:
            is_loaded = name != first and name in self._process.by_name
            if not is_loaded and self._is_for_the_system(name, chain):
                users[name] = chain[0]
        if first not in users:
            return None  # a wheel has that library, or should have it
        missing = [WantedLibrary(name) for name in users]
        if all(user.owner for user in users.values()) or len(set(users.values())) > 1:
            return Obstacle.lacking(root.label, missing)
        return Obstacle.lacking(users[first].label, missing)  # a library of the system lacks them

    def _is_for_the_system(self, name: str, chain: Sequence[BinaryFile]) -> bool:
        if manylinux.is_loader(name):
            return False
        if dist := chain[-1].owner:
            dependencies, _absent = self._site.dependencies(dist)
            if any(_has_file(owner, name) for owner in (dist, *dependencies)):
                return False
            if changed_soname.find_change(name, chain, self._search):
                return False
        # The copy in an unrelated wheel has not helped, but it may be the only one that exists.
        if is_shipped(name, self._catalog):
            return package_names.can_supply(WantedLibrary(name), self._search.release)
        return True

    def _old_library(self, root: BinaryFile) -> Obstacle | None:
        by_name = {}
        for name, path in self._process.by_name.items():
            if file := self._catalog.get(path):
                by_name[name] = file
        lacking = []
        for user in self._process.closure(root.path):
            lacking += list(lacking_versions(user, by_name))
        return old_libraries(lacking)

    def _is_system_too_old(self, request: LoadRequest, obstacle: Obstacle) -> bool:
        """Say whether a file got the system's own library, as it would in any process."""
        root = self._catalog.get(request.path or "")
        if obstacle.fault is not Fault.OLD_LIBRARY or root is None:
            return False
        loaded = self._process.by_name.get(obstacle.library, "")
        if self._search.is_runtime(loaded):
            return True  # a process has only one C library
        if is_shipped(obstacle.library, self._catalog):
            return False
        # conda's interpreter brings its own copy, through its search path.
        plain_search = dataclasses.replace(self._search, executable=None, library_path=())
        of_system = plain_search.find(obstacle.library, chain=())
        alone = self._search.find(obstacle.library, [root])
        if of_system is None or alone is None:
            return False
        return (
            len({self._site.identity(path) for path in (loaded, alone.path, of_system.path)}) == 1
        )

    def _asker(self, request: LoadRequest) -> Dist | None:
        """Return the distribution whose Python code, or else native code, has made a request."""
        for line in reversed(request.stack):
            if dist := self._site.owner(line.file):
                return dist
        if request.attempt is None or request.stack:
            return None
        return self._process.loader_of(request.attempt.caller)

    def _location(self, request: LoadRequest) -> Location | None:
        if not request.stack:
            return None
        line = request.stack[-1]
        owner = self._site.owner(request.path) if request.path else None
        # Another package's helper may have opened the file for its owner.
        for outer in request.stack:
            if owner and self._site.owner(outer.file) is owner:
                line = outer
        if self._site.owner(line.file) is None:
            return None
        return Location(self._site.label(line.file), line.number)

    @cached_property
    def _process(self) -> ProcessView:
        return self._record.shared(ProcessView.of)


def _lines(request: LoadRequest) -> list[tuple[str, int]]:
    return [(line.file, line.number) for line in request.stack]


def _are_variant_files(first: LoadRequest, second: LoadRequest) -> bool:
    if not first.path or not second.path or dirname(first.path) != dirname(second.path):
        return False
    return are_variants(first.path, second.path)


def _has_file(dist: Dist, name: str) -> bool:
    """Say whether a distribution has a file with a name, or should have by its RECORD."""
    return any(basename(file) == name for file in (*dist.native_files, *dist.missing_files))
