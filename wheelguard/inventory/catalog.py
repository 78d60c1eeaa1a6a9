"""Every native file that an analysis touches, read once."""

from __future__ import annotations

from dataclasses import dataclass

from wheelguard import elf
from wheelguard.inventory.detect import Found, detect
from wheelguard.inventory.signature import for_file
from wheelguard.model import Distribution, Library, Skipped
from wheelguard.sources.distribution import Dist
from wheelguard.sources.site import Site


@dataclass(frozen=True, eq=False)
class Native:
    """A native file. One of the system or of the interpreter has no owner."""

    path: str
    label: str
    owner: Dist | None
    elf: elf.Elf
    libraries: tuple[Found, ...]
    texts: frozenset[str]

    @property
    def name(self) -> str:
        """The file's name without its folder."""
        return self.path.rpartition("/")[2]


class Catalog:
    """Reads files on demand, and remembers those that it could not read."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.unreadable: dict[str, Skipped] = {}
        self._files: dict[str, Native | None] = {}

    def get(self, path: str) -> Native | None:
        """The file at a resolved path, or None if it cannot be read."""
        if path not in self._files:
            self._files[path] = self._read(path)
        return self._files[path]

    def files(self, dist: Dist) -> list[Native]:
        """A distribution's readable native files."""
        return [n for file in dist.native_files if (n := self.get(self.site.path(dist, file)))]

    def describe(self, dist: Dist, *, target: bool) -> Distribution:
        """What a distribution bundles, and which known libraries it takes from the system."""
        files = self.files(dist)
        libraries = [
            Library(
                found.signature.name,
                found.version,
                "vendored" if found.whole else "static",
                found.exported,
                file.label,
            )
            for file in files
            for found in file.libraries
        ]
        shipped = {name for file in files for name in (file.name, file.elf.soname)}
        for needed in {name for file in files for name in file.elf.needed} - shipped:
            if signature := for_file(needed):
                libraries.append(Library(signature.name, None, "system", False, needed))
        libraries.sort(key=lambda library: (library.name, library.linkage, library.file))
        return Distribution(dist.name, dist.version, target, tuple(libraries))

    def _read(self, path: str) -> Native | None:
        label = self.site.label(path)
        try:
            data = self.site.read(path)
            if _is_linker_script(data):
                return None
            parsed = elf.read(data)
            contents = detect(path, parsed, data)
            owner = self.site.owner(path)
            return Native(path, label, owner, parsed, contents.libraries, contents.texts)
        except OSError as error:
            self.unreadable[path] = Skipped(label, error.strerror or str(error))
        except elf.ElfError as error:
            self.unreadable[path] = Skipped(label, f"corrupt: {error}")
        return None


def _is_linker_script(data: elf.Buffer) -> bool:
    """A ``libfoo.so`` can be a line of text for the linker, which the loader never opens."""
    return len(data) < 1024 and any(word in data[:] for word in (b"INPUT", b"GROUP"))
