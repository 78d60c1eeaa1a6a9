"""The libraries need more static TLS than the loader has spare."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from wheelguard.actions.action import FixAction
from wheelguard.actions.process import PreloadOnceInstalled
from wheelguard.environment.distribution import Dist
from wheelguard.execution.records import Failure
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.process import SetVariable
from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.claims import NameClaim
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk
from wheelguard.rules.linux.tls_demand import TUNABLE, glibc_of, requests_of, reserve_of
from wheelguard.rules.linux.tls_reserve import DEFAULT_SHARE, Refusal, Request, Reserve
from wheelguard.rules.log_messages import PATTERNS
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing

#: Alignment can add a few bytes to the reserve, so only a clear excess is certain.
_SLACKS = (0, 64, 128)
#: From this release on, the most used systems have backported the limit for TLS descriptors.
_MOSTLY_BACKPORTED = (2, 28)
_LEAST_SHARE = 4096
_MOST_COPIES = 8
#: i386, 32-bit Arm and x86_64, where GCC calls the dialect without descriptors "gnu".
_GNU_DIALECT = (3, 40, 62)


def claims(process: ProcessView) -> Iterator[NameClaim]:
    """A first import takes the spare bytes from the start, and a second needs those at the end."""
    if not (requests := process.shared(requests_of)):
        return
    reserve = process.shared(reserve_of)
    taken, refusals = reserve.allocate(requests)
    if taken and not refusals:
        path, copy = max(taken, key=taken.__getitem__).file.path, repr([r.file.path for r in taken])
        size = needed = 0
        for request, each in taken.items():
            size += each
            needed = size if request.is_required else needed
        ranges = (True, 0, size), (False, reserve.size - needed, reserve.size)
        for is_imposed, start, end in ranges:
            yield NameClaim(
                is_imposed, path, copy, frozenset(str(at // 8) for at in range(start, end))
            )


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find a lack of static TLS: by the loader's error in a run, or else by the model."""
    failure = process.failure_saying(PATTERNS["static-tls"])
    if process.is_observed:
        is_short = failure is not None
    else:
        requests = process.shared(requests_of)
        is_short = bool(requests) and process.shared(reserve_of).refuses(requests)
    if is_short:
        yield _Shortage(process, failure).hazard()


class _Shortage:
    """Works out who took the static TLS of a process, and what would leave room."""

    def __init__(self, process: ProcessView, failure: Failure | None) -> None:
        self.process, self.failure = process, failure
        self.requests, self.reserve = process.shared(requests_of), process.shared(reserve_of)
        #: The files that require static TLS, the largest first.
        self.required = sorted(
            dict.fromkeys(each.file for each in self.requests if each.is_required),
            key=lambda file: -file.elf.tls_size,
        )
        #: The release of glibc is not known, as for the wheels of another machine.
        self.is_assumed = not (process.glibc_search.glibc or process.is_observed)

    def hazard(self) -> Hazard:
        """Describe the shortage."""
        process, crowded = self.process, self._crowded_out
        if crowded:
            culprits = self._culprits(crowded)
            victim = process.targets.get(self._importer(crowded.request) or "")
            if victim is None or victim in culprits:
                victim = process.loader_of(crowded.request.file.path)
            dists = [each for each in dict.fromkeys([*culprits, victim]) if each]
            others = [each for each in culprits if each is not victim]
            files = [each.file for each in crowded.taken if self._party(each) in culprits]
            files = sorted(files, key=lambda file: -file.elf.tls_size)[: _MOST_COPIES - 1]
            files.append(crowded.request.file)
            explanation, rebuilds = self._explain_descriptors(crowded), self._other_dialect(crowded)
        else:
            owners = [process.loader_of(file.path) for file in (*self._largest, *self._named)]
            dists = [d for d in dict.fromkeys(owners) if d] or process.suspects_of(self.failure)
            others, victim, files = [], None, self.required
            explanation, rebuilds = self._explain_sizes(), self._other_model()
        summary = f"static TLS runs out for {listing([d.name for d in dists]) or 'the process'}"
        if others and victim:
            verb = "use" if others[1:] else "uses"
            names = listing([each.name for each in others])
            summary = f"{names} {verb} up the static TLS that {victim.name} needs"
        if self._is_only_on_old_glibc:
            summary = f"before glibc 2.32, {summary}"
        undo, setting = self._setting()
        return Hazard(
            rule="static-tls",
            risk=self._risk(),
            summary=summary,
            explanation=explanation,
            distributions=tuple(dist.name for dist in dists),
            copies=tuple(Copy(f.owner_name, None, None, f.label) for f in files),
            fixes=(*setting, *rebuilds),
            reorder=self._order(crowded, others) if crowded else None,
            is_mild=self._is_only_on_old_glibc and glibc_of(process) >= _MOSTLY_BACKPORTED,
            undo=undo,
            signs=FailureSigns(
                clues=frozenset(PATTERNS["static-tls"].split("|")), is_decisive=True
            ),
        )

    @cached_property
    def _named(self) -> list[BinaryFile]:
        """The files that the loader's error names. Copies can share a name, so paths come first."""
        text, resolve = self.failure.text if self.failure else "", self.process.catalog.site.resolve
        said = set(map(resolve, re.findall(r"(/[^\s'\"]*): cannot", text)))
        by_path = [file for file in self.required if file.path in said]
        return by_path or [file for file in self.required if f"{file.name}: cannot" in text]

    @cached_property
    def _crowded_out(self) -> Refusal | None:
        """The refusal of a file that would have fitted, had TLS descriptors not taken the room."""
        required = [each for each in self.requests if each.is_required]
        # A real process may have had a few bytes fewer than the model counts.
        for slack in _SLACKS if self.failure else _SLACKS[:1]:
            for refusal in self.reserve.larger_by(-slack).allocate(self.requests)[1]:
                file = refusal.request.file
                if file in (self._named or [file]):
                    return None if self.reserve.larger_by(-slack).refuses(required) else refusal
        return None

    @cached_property
    def _largest(self) -> list[BinaryFile]:
        """The largest files, which exceed the limit even without the smaller ones."""
        sizes = [file.elf.tls_size for file in self.required]
        return [f for n, f in enumerate(self.required) if sum(sizes[:n]) <= self.reserve.size]

    @cached_property
    def _is_only_on_old_glibc(self) -> bool:
        is_old = self.is_assumed and self.reserve.share is None
        return is_old and not Reserve.tunable().refuses(self.requests)

    def _party(self, request: Request) -> Dist | None:
        return self.process.loader_of(request.user.path)

    def _importer(self, request: Request) -> str | None:
        """Name the outermost import that led to a request."""
        target = self.process.bindings.objects[request.user.path].cause.target
        return target and self.process.importers.get(target, target)

    def _bytes_by_party(self, refusal: Refusal) -> Counter[Dist | None]:
        sizes: Counter[Dist | None] = Counter()
        for request, size in refusal.taken.items():
            sizes[self._party(request)] += size
        return sizes

    def _culprits(self, refusal: Refusal) -> list[Dist]:
        """Return the largest takers: as few as leave no room even without the others."""
        before = self.requests[: self.requests.index(refusal.request)]
        chosen: list[Dist | None] = []
        for dist, _ in self._bytes_by_party(refusal).most_common():
            chosen.append(dist)
            own = [each for each in before if self._party(each) in chosen]
            if self.reserve.refuses([*own, refusal.request], refusal.request.file):
                break
        return [dist for dist in chosen if dist]

    def _order(self, refusal: Refusal, culprits: Sequence[Dist]) -> tuple[str, str] | None:
        """Advise importing the refused file's package first, if the model then finds room."""
        process, importer = self.process, self._importer
        first = importer(refusal.request)
        needing = {self._party(refusal.request), process.targets.get(first or "")}
        dependencies = {name for dist in needing if dist for name in dist.requires}

        def is_later(request: Request) -> bool:
            party = self._party(request)
            return importer(request) != first and not (party and party.name in dependencies)

        later = (r for r in refusal.taken if is_later(r) and self._party(r) in culprits)
        pair = process.reordering(first, next(map(importer, later), None))
        return None if self.reserve.refuses(sorted(self.requests, key=is_later)) else pair

    def _risk(self) -> Risk:
        is_certain = all(self.reserve.larger_by(each).refuses(self.requests) for each in _SLACKS)
        is_likely = self.failure or (is_certain and not self._is_only_on_old_glibc)
        return Risk.LIKELY if is_likely else Risk.POSSIBLE

    def _explain_sizes(self) -> str:
        needs = [f"{file.label} ({file.elf.tls_size:,})" for file in self.required]
        total, spare = sum(file.elf.tls_size for file in self.required), self.reserve.size
        listed = f": {listing(needs, 4)}" if needs else ""
        start = (
            "Libraries that access thread-local variables at fixed offsets share a block whose "
            f"size is set at start-up. About {spare:,} bytes are free"
        )
        if total > spare:
            return f"{start}, but {total:,} are needed{listed}."
        if self.reserve.larger_by(-_SLACKS[-1]).refuses(self.requests):
            return f"{start}. {total:,} are needed, and more for their alignment{listed}."
        return (
            f"{start}, and wheelguard counts only {total:,} that are needed{listed}. So the size "
            "does not explain the error. The loader also refuses a block that is aligned too "
            "strictly or already in use, and before glibc 2.22 it limits the number of blocks."
        )

    def _explain_descriptors(self, refusal: Refusal) -> str:
        file, counts = refusal.request.file, Counter(map(self._party, refusal.taken))
        takers = [
            f"{dist.name if dist else 'the interpreter and the system'} "
            f"({size:,} bytes in {counted(counts[dist], 'file')})"
            for dist, size in self._bytes_by_party(refusal).most_common()
        ]
        text = (
            f"{file.label} needs {file.elf.tls_size:,} bytes of static TLS, a block whose size is "
            f"set at start-up. About {self.reserve.size:,} bytes are spare, and "
            f"{sum(refusal.taken.values()):,} are already taken, by {listing(takers, 4)}. Files "
            "that use TLS descriptors do not need that room, but "
        )
        if self.reserve.share is not None:
            return f"{text}glibc gives them up to {self.reserve.share:,} bytes of it."
        text += "glibc before 2.32 gives it to them until none is left."
        if self.is_assumed:
            oldest = ".".join(map(str, glibc_of(self.process)))
            text += f" The wheels' tags allow glibc {oldest} and later."
        if not Reserve.tunable().refuses(self.requests):
            text += " There is room from 2.32 on, and with a backport of that change, as in RHEL 8."
        return text

    def _setting(self) -> tuple[Experiment | None, list[FixAction]]:
        """Return a variable that makes room, as an undo and as advice. Old glibc has no tunable."""
        if self.reserve.share is not None or (self.is_assumed and not self._is_only_on_old_glibc):
            total = sum(file.elf.tls_size for file in self.required)
            share = max(_LEAST_SHARE, 1 << (total + DEFAULT_SHARE).bit_length())
            while Reserve.tunable(share).larger_by(-_SLACKS[-1]).refuses(self.requests):
                share *= 2  # TLS descriptors get the new room too
            value = self.process.glibc_search.tunables_with(TUNABLE, share)
            advice = "enlarge the block (glibc 2.32+)"
            fix = fixes.export(self.process, advice, "GLIBC_TUNABLES", value)
            return SetVariable("GLIBC_TUNABLES", value), [fix]
        files = self._to_preload()
        if not files or any(re.search("[ :]", file.path) for file in files):  # these separate paths
            return None, []
        names, paths = listing([file.name for file in files]), ":".join(f.path for f in files)
        undo = SetVariable("LD_PRELOAD", paths).described_as(
            f"the loader counts {names} at start-up"
        )
        # Other programs inherit the variable, and cannot load an extension module.
        if any(file.is_extension for file in files):
            return undo, []
        advice = f"load {names} at start-up"
        if any(file.owner and file.owner.wheel for file in files):  # not installed, so no path
            return undo, [PreloadOnceInstalled(tuple(file.label for file in files))]
        return undo, [fixes.preload(self.process, advice, *(file.path for file in files))]

    def _to_preload(self) -> list[BinaryFile]:
        """Return the refused files. A preloaded one also serves those who need its soname."""
        files = self._named[:]
        while True:
            names = {name for file in files for name in file.names}
            left = (each for each in self.requests if names.isdisjoint(each.file.names))
            if not (refusals := self.reserve.allocate(left)[1]):
                return files
            files.append(refusals[0].request.file)

    def _other_model(self) -> list[FixAction]:
        return [
            fixes.rebuild(file.owner, f"build {file.name} with -ftls-model=global-dynamic")
            for file in self._largest
            if file.owner
        ]

    def _other_dialect(self, refusal: Refusal) -> list[FixAction]:
        """Advise the publishers whose descriptors took the room to build without descriptors."""
        culprits = self._culprits(refusal)
        users = {r.user.owner: r.user for r in refusal.taken if not r.is_required}
        return [
            fixes.rebuild(dist, f"build without TLS descriptors: GCC's -mtls-dialect={dialect}")
            for dist, user in users.items()
            if dist and dist in culprits
            for dialect in ["gnu" if user.elf.machine in _GNU_DIALECT else "trad"]
        ]
