"""Work out who took the static TLS of a process, and what would leave room."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.linux.tls_demand import requests_of, reserve_of
from wheelguard.rules.linux.tls_reserve import DEFAULT_SHARE, TlsRefusal, TlsRequest, TlsReserve
from wheelguard.rules.process_view import ProcessView

#: Alignment can change the real reserve by a few bytes. These are the differences that are tried.
_SLACKS = (0, 64, 128)
_MOST_SLACK = max(_SLACKS)
#: The smallest value that is advised for the tunable.
_LEAST_SHARE = 4096
_REFUSED_PATH = re.compile(r"(/[^\s'\"]*): cannot")


class TlsShortage:
    """A process whose files need more static TLS than the loader has spare."""

    def __init__(self, process: ProcessView, failure: Failure | None) -> None:
        self.process = process
        #: The loader's error. None if the shortage is only predicted.
        self.failure = failure
        self.requests = process.shared(requests_of)
        self.reserve = process.shared(reserve_of)

        files = dict.fromkeys(request.file for request in self.requests if request.is_required)
        #: The files that require static TLS, the largest first.
        self.required_files = sorted(files, key=lambda file: file.elf.tls_size, reverse=True)
        self.required_bytes = sum(file.elf.tls_size for file in self.required_files)
        #: The release of glibc is not known, as for the wheels of another machine.
        self.is_glibc_assumed = not process.glibc_search.glibc and not process.is_observed

    @cached_property
    def named_files(self) -> list[BinaryFile]:
        """The files that the loader's error names."""
        if self.failure is None:
            return []
        text = self.failure.text
        # Copies can share a name, so a whole path is the better evidence.
        paths = {self.process.catalog.site.resolve(path) for path in _REFUSED_PATH.findall(text)}
        by_path = [file for file in self.required_files if file.path in paths]
        if by_path:
            return by_path
        return [file for file in self.required_files if f"{file.name}: cannot" in text]

    @cached_property
    def largest_files(self) -> list[BinaryFile]:
        """The largest files, which exceed the limit even without the smaller files."""
        files = []
        total = 0
        for file in self.required_files:
            if total > self.reserve.size:
                break
            files.append(file)
            total += file.elf.tls_size
        return files

    @cached_property
    def refusal_by_descriptors(self) -> TlsRefusal | None:
        """The refusal of a file that would have fitted, had TLS descriptors not taken the room."""
        required = [request for request in self.requests if request.is_required]
        # A real process may have had a few bytes fewer than the model counts.
        slacks = _SLACKS if self.failure else (0,)
        for slack in slacks:
            reserve = self.reserve.larger_by(-slack)
            _taken, refusals = reserve.allocate(self.requests)
            for refusal in refusals:
                if self.named_files and refusal.request.file not in self.named_files:
                    continue
                return None if reserve.refuses(required) else refusal
        return None

    @cached_property
    def is_only_on_old_glibc(self) -> bool:
        """Whether the oldest glibc that the wheels allow runs out, but a current glibc does not."""
        if not self.is_glibc_assumed or self.reserve.share is not None:
            return False
        return not TlsReserve.tunable().refuses(self.requests)

    @property
    def is_certain(self) -> bool:
        """Whether the model finds no room, whatever bytes the alignment adds to the reserve."""
        return all(self.reserve.larger_by(slack).refuses(self.requests) for slack in _SLACKS)

    @property
    def is_explained_by_size(self) -> bool:
        """Whether the model finds no room, if the alignment takes bytes from the reserve."""
        return self.reserve.larger_by(-_MOST_SLACK).refuses(self.requests)

    def party_of(self, request: TlsRequest) -> Dist | None:
        """Return the distribution on whose behalf a request is made."""
        return self.process.loader_of(request.user.path)

    def importer_of(self, request: TlsRequest) -> str | None:
        """Name the outermost import that led to a request."""
        target = self.process.bindings.objects[request.user.path].cause.target
        if not target:
            return None
        return self.process.importers.get(target, target)

    def bytes_by_party(self, refusal: TlsRefusal) -> Counter[Dist | None]:
        """Count the bytes that each party took before a refusal."""
        sizes: Counter[Dist | None] = Counter()
        for request, size in refusal.taken.items():
            sizes[self.party_of(request)] += size
        return sizes

    def culprits(self, refusal: TlsRefusal) -> list[Dist]:
        """Return the largest takers: as few as leave no room even without the others."""
        earlier = self.requests[: self.requests.index(refusal.request)]
        chosen: list[Dist | None] = []
        for party, _size in self.bytes_by_party(refusal).most_common():
            chosen.append(party)
            requests = [request for request in earlier if self.party_of(request) in chosen]
            if self.reserve.refuses([*requests, refusal.request], refusal.request.file):
                break
        return [party for party in chosen if party]

    def victim(self, refusal: TlsRefusal, culprits: Sequence[Dist]) -> Dist | None:
        """Return the target whose import is refused, or else the party of the refused file."""
        target = self.process.targets.get(self.importer_of(refusal.request) or "")
        if target is not None and target not in culprits:
            return target
        return self.process.loader_of(refusal.request.file.path)

    def better_order(self, refusal: TlsRefusal, culprits: Sequence[Dist]) -> tuple[str, str] | None:
        """Advise importing the refused file's package first, if the model then finds room."""
        first = self.importer_of(refusal.request)
        dependencies: set[str] = set()
        for dist in (self.party_of(refusal.request), self.process.targets.get(first or "")):
            if dist is not None:
                dependencies.update(dist.requires)

        def can_come_later(request: TlsRequest) -> bool:
            if self.importer_of(request) == first:
                return False
            # A package imports its dependencies itself, so no order puts them after it.
            party = self.party_of(request)
            return party is None or party.name not in dependencies

        # The sort is stable, so it only moves those requests to the end.
        if self.reserve.refuses(sorted(self.requests, key=can_come_later)):
            return None
        for request in refusal.taken:
            if can_come_later(request) and self.party_of(request) in culprits:
                return self.process.reordering(first, self.importer_of(request))
        return None

    def sufficient_share(self) -> int:
        """Return a value of the tunable, a power of two, with which every file has room."""
        share = max(_LEAST_SHARE, 1 << (self.required_bytes + DEFAULT_SHARE).bit_length())
        # TLS descriptors get the new room too, so the required bytes may not be enough.
        while TlsReserve.tunable(share).larger_by(-_MOST_SLACK).refuses(self.requests):
            share *= 2
        return share

    def files_to_preload(self) -> list[BinaryFile]:
        """Return the files that have to be loaded at start-up, so that all others have room."""
        files = list(self.named_files)
        while True:
            # A preloaded file also serves those who need another file with its soname.
            preloaded_names: set[str] = set()
            for file in files:
                preloaded_names.update(file.names)
            remaining = [
                request
                for request in self.requests
                if preloaded_names.isdisjoint(request.file.names)
            ]
            _taken, refusals = self.reserve.allocate(remaining)
            if not refusals:
                return files
            files.append(refusals[0].request.file)
