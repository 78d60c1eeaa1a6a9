"""The inventory for people: what each release bundles, and where its wheels differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from wheelguard.inventory.signature import plain_name
from wheelguard.model import Distribution, Library
from wheelguard.reporting import wheel_labels
from wheelguard.text.licenses import is_copyleft, is_exempt
from wheelguard.text.prose import counted, file_size, listing, versioned


@dataclass
class InventoryEntry:
    """A decoder, or one version of a library that is linked in one way, in a release's wheels."""

    label: str
    #: Such as ``vendored``, ``static, hidden`` or ``decoder``.
    form: str
    copies: list[Library] = field(default_factory=list)
    wheels: list[Distribution] = field(default_factory=list)
    #: For each wheel, the total size of the vendored files.
    sizes: list[int] = field(default_factory=list)

    def add(self, library: Library, wheel: Distribution) -> None:
        """Record a copy. The copies of one wheel must be added one after the other."""
        if not self.wheels or self.wheels[-1] is not wheel:
            self.wheels.append(wheel)
            self.sizes.append(0)
        self.copies.append(library)
        self.sizes[-1] += library.size or 0

    @property
    def remarks(self) -> list[str]:
        """What needs attention: a release line that has ended, and a copyleft licence."""
        remarks = [f"ended {copy.end_of_life}" for copy in self.copies if copy.has_ended]
        for copy in self.copies:
            if not copy.license or is_exempt(copy.license, copy.linkage):
                continue
            if is_copyleft(copy.license):
                remarks.append(copy.license)
        return list(dict.fromkeys(remarks))

    @property
    def text(self) -> str:
        """The entry in full: ``x264 164 (vendored, 2.2 MB, GPL-2.0-or-later)``."""
        details = [self.form]
        sizes = [size for size in self.sizes if size]
        if sizes:
            details.append(_size_range(min(sizes), max(sizes)))
        details.extend(self._unknown_names())
        details.extend(self.remarks)
        return f"{self.label} ({', '.join(details)})"

    def _unknown_names(self) -> list[str]:
        """Return the sonames of a library with no signature, which are all that is known of it."""
        unknown = [copy for copy in self.copies if copy.is_unknown]
        return sorted({plain_name(copy.soname or copy.file) for copy in unknown})


def _size_range(smallest: int, largest: int) -> str:
    if file_size(smallest) == file_size(largest):
        return file_size(smallest)
    return f"{file_size(smallest)} to {file_size(largest)}"


class _EntryKey(NamedTuple):
    """What the copies of one entry share. Sorted keys put the unknown versions last."""

    lacks_version: bool
    name: str
    version: str
    form: str
    is_crate: bool

    @classmethod
    def of(cls, library: Library) -> _EntryKey:
        form: str = library.linkage
        # No crate exports symbols, so the remark would tell nothing.
        if not library.exported and not library.is_crate:
            form += ", hidden"
        return cls(
            lacks_version=not library.version,
            name=library.name,
            version=library.version or "",
            form=form,
            is_crate=library.is_crate,
        )


@dataclass(frozen=True)
class ReleaseInventory:
    """What all the wheels of one version of a distribution bundle."""

    name: str
    version: str
    wheels: list[Distribution]

    @property
    def platforms(self) -> tuple[str, ...]:
        """The platforms of the wheels."""
        return wheel_labels.labels(self.wheels, self.wheels)

    def wheel_label(self, wheel: Distribution) -> str:
        """Return the name that tells one wheel from the release's other wheels."""
        labels = wheel_labels.labels([wheel], self.wheels)
        return labels[0] if labels else ""

    @property
    def common_libraries(self) -> list[InventoryEntry]:
        """The libraries that all wheels bundle."""
        return [entry for entry in self._libraries if self._is_in_all_wheels(entry)]

    @property
    def common_decoders(self) -> list[str]:
        """The formats that all wheels decode."""
        return [entry.label for entry in self._decoders if self._is_in_all_wheels(entry)]

    @cached_property
    def differences(self) -> dict[tuple[str, ...], list[InventoryEntry]]:
        """The libraries and decoders that only some wheels have, by those wheels' platforms."""
        by_platforms = defaultdict(list)
        for entry in self._libraries + self._decoders:
            if not self._is_in_all_wheels(entry):
                by_platforms[wheel_labels.labels(entry.wheels, self.wheels)].append(entry)
        return {platforms: by_platforms[platforms] for platforms in sorted(by_platforms)}

    @cached_property
    def crates(self) -> list[InventoryEntry]:
        """The Rust crates of any of the wheels."""
        return [entry for key, entry in self._entries.items() if key.is_crate]

    @property
    def crate_summary(self) -> str:
        """The number of crates, with the names of the crates that need attention."""
        count = counted(len({crate.label for crate in self.crates}), "Rust crate")
        notable = []
        for crate in self.crates:
            for remark in crate.remarks:
                notable.append(f"{crate.label} is {remark}")
        return f"{count} ({listing(notable)})" if notable else count

    def file_sizes(self) -> list[str]:
        """List the files of the libraries that have several, if the release has only one wheel."""
        if len(self.wheels) != 1:
            return []
        lines = []
        for entry in self._libraries:
            # The entry's own text has the size of a single file.
            if len(entry.copies) == 1:
                continue
            for copy in entry.copies:
                if copy.size:
                    _, _, file_name = copy.file.rpartition("/")
                    lines.append(f"{file_name}: {file_size(copy.size)}")
        return lines

    def _is_in_all_wheels(self, entry: InventoryEntry) -> bool:
        return len(entry.wheels) == len(self.wheels)

    @cached_property
    def _libraries(self) -> list[InventoryEntry]:
        return [entry for key, entry in self._entries.items() if not key.is_crate]

    @cached_property
    def _decoders(self) -> list[InventoryEntry]:
        entries: dict[str, InventoryEntry] = {}
        for wheel in self.wheels:
            for name, presence in wheel.capabilities.items():
                if presence == "present":
                    entry = entries.setdefault(name, InventoryEntry(name, "decoder"))
                    entry.wheels.append(wheel)
        return list(entries.values())

    @cached_property
    def _entries(self) -> dict[_EntryKey, InventoryEntry]:
        entries: dict[_EntryKey, InventoryEntry] = {}
        for wheel in self.wheels:
            with_version = {library.name for library in wheel.libraries if library.version}
            for library in wheel.bundled:
                # A library is not listed a second time for a file that shows no version.
                if not library.version and library.name in with_version:
                    continue
                key = _EntryKey.of(library)
                if key not in entries:
                    entries[key] = InventoryEntry(versioned(key.name, key.version), key.form)
                entries[key].add(library, wheel)
        return {key: entries[key] for key in sorted(entries)}


def releases(dists: Iterable[Distribution]) -> list[ReleaseInventory]:
    """Group distributions by their name and version."""
    groups = defaultdict(list)
    for dist in dists:
        groups[dist.name, dist.version].append(dist)
    return [ReleaseInventory(name, version, wheels) for (name, version), wheels in groups.items()]
