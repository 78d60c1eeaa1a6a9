"""A model of dyld 4, which predicts the bindings among the images of packages.

An ordinary import is bound to the library that the linker recorded for it. Flat lookups and weak
definitions are looked up in all images in load order, except in those that were themselves opened
with ``RTLD_LOCAL``. Python's imports and cffi do not pass that flag, and ctypes does.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from posixpath import basename

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.bindings import Bindings, LoadedObject, LoadReason, OpenCall, add_symbols
from wheelguard.loader.macos.search import RPATH, DyldSearch

_PYTHON_API = ("Py", "_Py")


def flat_lookups(file: BinaryFile) -> frozenset[str]:
    """Return a file's flat lookups, without the names of Python's C API."""
    return frozenset(name for name in file.macho.flat_lookups if not name.startswith(_PYTHON_API))


@dataclass(frozen=True)
class DyldModel:
    """Predicts the bindings of CPython's processes on macOS."""

    search: DyldSearch

    def predict(self, opens: Iterable[OpenCall]) -> Bindings:
        """Return the bindings of a new process that makes these ``dlopen`` calls."""
        process = _DyldProcess(self.search)
        for call in opens:
            process.open(call)
        return Bindings(
            executable="python",
            objects=process.objects,
            global_loads=(),
            bound=process.bound,
            links=process.links,
        )


class _DyldProcess:
    """The state of dyld in one simulated process."""

    def __init__(self, search: DyldSearch) -> None:
        self._search = search
        self.objects: dict[str, LoadedObject] = {}
        self.links: dict[str, dict[str, str]] = {}
        self.bound: dict[str, dict[str, frozenset[str]]] = {}
        self._clock = itertools.count(1)
        self._by_install_name: dict[str, BinaryFile] = {}
        #: The loaded images, in load order. The dictionary serves as an ordered set.
        self._images: dict[BinaryFile, None] = {}
        #: The images that take no part in the flat and weak lookups of other images.
        self._hidden: set[BinaryFile] = set()

    def open(self, call: OpenCall) -> None:
        """Simulate one call of ``dlopen``."""
        if not call.file:
            return
        root = self._find_opened(call.file)
        if root is None:
            return
        is_local = call.cause.route == "ctypes" and not call.is_global
        if root in self._images:
            # Opening an image again can make it visible, but never hides it.
            if not is_local:
                self._hidden.discard(root)
            return
        if is_local:
            self._hidden.add(root)
        for image in self._load(root, call.cause):
            self._bind_flat_lookups(image)
            self._bind_weak_lookups(image)

    def _load(self, root: BinaryFile, cause: LoadReason) -> list[BinaryFile]:
        """Load a file and its dependencies, and return the new images.

        dyld loads all dylibs of an image, and then the dylibs of each of those in turn.
        """
        self._map(root, name=root.path, cause=cause)
        new = [root]
        pending: list[tuple[BinaryFile, ...]] = [(root,)]
        while pending:
            chain = pending.pop()
            added = self._link_dylibs(chain, cause)
            new.extend(added)
            pending.extend((image, *chain) for image in reversed(added))
        return new

    def _link_dylibs(self, chain: tuple[BinaryFile, ...], cause: LoadReason) -> list[BinaryFile]:
        """Load the dylibs of ``chain[0]``, bind its ordinary imports, and return the new images."""
        user = chain[0]
        added = []
        for dylib in user.macho.dylibs:
            file = self._search.find_among(dylib.path, chain, self._by_install_name)
            if file is None:
                continue
            if file not in self._images:
                added.append(file)
                self._map(file, name=dylib.path, cause=cause, needed_by=chain)
            self.links[user.path][basename(dylib.path)] = file.path
            imports = user.macho.imports_by_dylib.get(dylib.path, frozenset())
            add_symbols(self.bound[user.path], file.path, imports)
        return added

    def _find_opened(self, path: str) -> BinaryFile | None:
        # For dlopen, a bare file name also stands for the @rpath name of a loaded image.
        if "/" not in path and RPATH + path in self._by_install_name:
            return self._by_install_name[RPATH + path]
        return self._search.find_among(path, (), self._by_install_name)

    def _map(
        self,
        file: BinaryFile,
        *,
        name: str,
        cause: LoadReason,
        needed_by: tuple[BinaryFile, ...] = (),
    ) -> None:
        """Add an image to the process."""
        self.objects[file.path] = LoadedObject(
            path=file.path,
            name=name,
            root=needed_by[-1].path if needed_by else file.path,
            parent=needed_by[0].path if needed_by else None,
            time=next(self._clock),
            cause=cause,
        )
        self.links[file.path] = {}
        self.bound[file.path] = {}
        self._images[file] = None
        if file.macho.install_name:
            self._by_install_name.setdefault(file.macho.install_name, file)

    def _bind_flat_lookups(self, user: BinaryFile) -> None:
        wanted = user.shared(flat_lookups)
        if not wanted:
            return
        # A hidden image still finds its own exports.
        images = [image for image in self._images if image is user or image not in self._hidden]
        self._bind_to_first(user, wanted, [(image, image.native.exports) for image in images])

    def _bind_weak_lookups(self, user: BinaryFile) -> None:
        wanted = user.macho.weak_lookups
        if not wanted:
            return
        visible = [image for image in self._images if image not in self._hidden]
        # Only the images that have weak definitions take part.
        images = [image for image in visible if image.macho.weak_definitions]
        # A definition that is not weak wins over an earlier weak one.
        definitions = [(image, image.native.strong_exports) for image in images]
        definitions.extend((image, image.macho.weak_definitions) for image in images)
        definitions.append((user, user.native.exports))
        self._bind_to_first(user, wanted, definitions)

    def _bind_to_first(
        self,
        user: BinaryFile,
        wanted: frozenset[str],
        definitions: Iterable[tuple[BinaryFile, frozenset[str]]],
    ) -> None:
        """Bind each wanted symbol to the first image that defines it."""
        for provider, defined in definitions:
            if found := wanted & defined:
                add_symbols(self.bound[user.path], provider.path, found)
                wanted = wanted - found
