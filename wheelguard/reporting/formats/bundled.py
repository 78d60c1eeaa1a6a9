"""The inventory for people: what each release bundles, and where its wheels differ."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from wheelguard.model import Distribution, Library
from wheelguard.reporting import wheel_labels
from wheelguard.text.licenses import is_copyleft, is_exempt
from wheelguard.text.prose import counted, file_size, listing, versioned


@dataclass
class Entry:
    """One version of a library, linked in one way, in any number of a release's wheels."""

    label: str
    form: str
    copies: list[Library] = field(default_factory=list)
    wheels: list[Distribution] = field(default_factory=list)
    #: For each wheel, the total size of the vendored files.
    sizes: list[int] = field(default_factory=list)

    @property
    def remarks(self) -> list[str]:
        """An ended release line, and a copyleft licence."""
        ended = (f"ended {each.end_of_life}" for each in self.copies if each.has_ended)
        bound = (each for each in self.copies if not is_exempt(each.license, each.linkage))
        licenses = (each.license or "" for each in bound if is_copyleft(each.license))
        return list(dict.fromkeys([*ended, *licenses]))

    @property
    def text(self) -> str:
        """The entry in full: ``x264 164 (vendored, 2.2 MB, GPL-2.0-or-later)``."""
        sizes = sorted(filter(None, self.sizes))
        size = " to ".join(dict.fromkeys(map(file_size, sizes[:1] + sizes[-1:])))
        return f"{self.label} ({', '.join(filter(None, [self.form, size, *self.remarks]))})"


@dataclass(frozen=True)
class Release:
    """One version of a distribution, with all its wheels."""

    name: str
    version: str
    wheels: list[Distribution]

    @property
    def platforms(self) -> tuple[str, ...]:
        """The platforms of the wheels."""
        return wheel_labels.labels(self.wheels, self.wheels)

    def label(self, wheel: Distribution) -> str:
        """Name one of the wheels."""
        return "".join(wheel_labels.labels([wheel], self.wheels))

    @property
    def common(self) -> list[Entry]:
        """The libraries that all wheels bundle."""
        return [each for each in self._libraries if len(each.wheels) == len(self.wheels)]

    @cached_property
    def differences(self) -> list[tuple[tuple[str, ...], list[Entry]]]:
        """The other libraries and decoders, after the platforms that have them."""
        found = defaultdict(list)
        for entry in (*self._libraries, *self._decoders):
            if len(entry.wheels) < len(self.wheels):
                found[wheel_labels.labels(entry.wheels, self.wheels)].append(entry)
        return sorted(found.items(), key=lambda each: each[0])

    @property
    def decodes(self) -> list[str]:
        """The formats that all wheels decode."""
        return [each.label for each in self._decoders if len(each.wheels) == len(self.wheels)]

    @cached_property
    def crates(self) -> list[Entry]:
        """The Rust crates of any of the wheels."""
        return [each for each in self._entries if each.copies[0].is_crate]

    @property
    def crate_count(self) -> str:
        """Count the crates, and name those with a copyleft licence."""
        count = counted(len({each.label for each in self.crates}), "Rust crate")
        notable = [f"{e.label} is {remark}" for e in self.crates for remark in e.remarks]
        return f"{count} ({listing(notable)})" if notable else count

    def file_sizes(self) -> Iterator[str]:
        """Yield the size of each file, for a single wheel's libraries that have several."""
        for entry in self._libraries if len(self.wheels) == 1 else ():
            for copy in entry.copies if len(entry.copies) > 1 else ():
                if copy.size:
                    yield f"{copy.file.rpartition('/')[2]}: {file_size(copy.size)}"

    @cached_property
    def _libraries(self) -> list[Entry]:
        return [each for each in self._entries if not each.copies[0].is_crate]

    @cached_property
    def _decoders(self) -> list[Entry]:
        entries: dict[str, Entry] = {}
        for dist in self.wheels:
            for name in (name for name, state in dist.capabilities.items() if state == "present"):
                entries.setdefault(name, Entry(name, "decoder")).wheels.append(dist)
        return list(entries.values())

    @cached_property
    def _entries(self) -> list[Entry]:
        """Those that have a version, and then the libraries that have none."""
        entries: dict[tuple[bool, str, str, str, bool], Entry] = {}
        for dist in self.wheels:
            known = {each.name for each in dist.libraries if each.version}
            for library in dist.bundled:
                name, version = library.name, library.version
                if not version and name in known:
                    continue
                is_hidden = not (library.exported or library.is_crate)
                form = library.linkage + ", hidden" * is_hidden
                key = not version, name, version or "", form, library.is_crate
                entry = entries.setdefault(key, Entry(versioned(name, version), form))
                if not entry.wheels or entry.wheels[-1] is not dist:
                    entry.wheels.append(dist)
                    entry.sizes.append(0)
                entry.copies.append(library)
                entry.sizes[-1] += library.size or 0
        return [entries[key] for key in sorted(entries)]


def releases(dists: Iterable[Distribution]) -> list[Release]:
    """Group distributions by their name and version."""
    found = defaultdict(list)
    for dist in dists:
        found[dist.name, dist.version].append(dist)
    return [Release(*key, wheels) for key, wheels in found.items()]
