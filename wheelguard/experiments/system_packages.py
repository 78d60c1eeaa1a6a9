"""The experiment that offers the libraries of Debian packages to a run, and installs nothing."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from wheelguard.binary import elf
from wheelguard.errors import WheelguardError
from wheelguard.execution.executor import CannotRunError
from wheelguard.experiments.experiment import Experiment
from wheelguard.experiments.run_setup import RunSetup
from wheelguard.system.apt import PrivateApt
from wheelguard.text.prose import listing

#: ``find_library`` asks ldconfig, which does not know the folder, and then a linker, which a slim
#: image lacks. This gives the answer that ldconfig would give after a real installation.
_EXTEND_FIND_LIBRARY = """\
import sys
util = sys.modules["ctypes.util"]
def find_library(name, original=util.find_library):
    offered = [soname for soname in {sonames!a} if soname.startswith("lib%s." % name)]
    return original(name) or (offered[0] if offered else None)
util.find_library = find_library
"""
_MOST_LINKS = 8


@dataclass(frozen=True)
class OfferPackages(Experiment):
    """Lets the loader find the libraries of some packages, and of what those depend on.

    The packages' programs, data files and plugins are not put where the libraries look for them.
    """

    packages: tuple[str, ...]
    #: The sonames for which the packages were chosen.
    wanted: tuple[str, ...] = ()

    def apply(self, run: RunSetup) -> None:
        offer = _Offer({}, [])
        if self.packages:
            try:
                roots = _private_apt(run.shared_folder("apt")).unpacked(self.packages)
            except WheelguardError as error:
                raise CannotRunError(str(error)) from None
            offer = _offer_of(tuple(roots), self.wanted)

        folder = run.new_folder()
        for name, file in offer.files.items():
            (folder / name).symlink_to(file)
        run.add_library_folder(folder)
        run.run_around_import("ctypes.util", "", _EXTEND_FIND_LIBRARY.format(sonames=offer.sonames))

    def placebo(self) -> Experiment:
        return OfferPackages(())

    def effect(self) -> str:
        return f"the libraries of {listing(self.packages)} can be loaded"


@dataclass(frozen=True)
class _Offer:
    """The files that the loader would find after an installation, and their sonames."""

    files: dict[str, Path]
    sonames: list[str]


@functools.lru_cache(maxsize=4)
def _private_apt(folder: Path) -> PrivateApt:
    return PrivateApt(folder)


@functools.lru_cache(maxsize=16)
def _offer_of(roots: Sequence[Path], wanted: Sequence[str]) -> _Offer:
    """Choose the files to offer from some unpacked packages."""
    searched: dict[str, Path] = {}
    elsewhere: dict[str, Path] = {}
    for root in roots:
        for path in _library_files(root):
            files = searched if _is_searched(path.parent.relative_to(root)) else elsewhere
            files.setdefault(path.name, path)
    everything = {**elsewhere, **searched}

    # A library in another folder is found through a link of update-alternatives, or through an
    # absolute RUNPATH. Neither leads here, so such a library is offered when it is asked for.
    offer = _Offer({}, [])
    pending = [*searched, *wanted]
    while pending:
        name = pending.pop()
        if name in offer.files or name not in everything:
            continue
        file = _behind_links(everything[name], everything)
        if file is None:
            continue
        offer.files[name] = file
        try:
            library = elf.read(file.read_bytes())
        except elf.ElfError:  # a linker script
            continue
        pending += library.needed
        if name == (library.soname or name):
            offer.sonames.append(name)
    offer.sonames.sort(reverse=True)
    return offer


def _library_files(root: Path) -> Iterator[Path]:
    for top in ("lib", "usr/lib"):
        for folder, subfolders, names in os.walk(root / top):
            subfolders.sort()
            for name in sorted(names):
                if name.endswith(".so") or ".so." in name:
                    yield Path(folder, name)


def _is_searched(folder: Path) -> bool:
    """Tell whether the loader searches a folder, such as ``usr/lib/x86_64-linux-gnu``."""
    if "-linux-" in folder.name:
        folder = folder.parent
    return folder.as_posix() in ("lib", "usr/lib")


def _behind_links(path: Path, by_name: dict[str, Path]) -> Path | None:
    """Return the file that a link leads to, which may belong to another package or to the host."""
    for _ in range(_MOST_LINKS):
        if path.is_file():
            return path
        if not path.is_symlink():
            return None
        name = path.readlink().name
        # A -dev package links to a library in the same folder, which the host may have already.
        on_host = Path("/usr/lib", path.parent.name, name)
        path = by_name.get(name, on_host)
    return None
