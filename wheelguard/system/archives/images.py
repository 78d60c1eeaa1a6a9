"""Build the tree of a tar archive, or of the image that an archive or a folder holds."""

from __future__ import annotations

import mmap
import os

from wheelguard.host.cache import stamp
from wheelguard.system.archives.layered_tree import LayeredTree
from wheelguard.system.archives.manifests import Blob, Layout
from wheelguard.system.archives.members import MemberReader, NotTarError, TarMember
from wheelguard.system.archives.sources import BadArchiveError, Part
from wheelguard.system.file_tree import FileTree


class ImageReader:
    """Reads what one path holds. All methods raise ``BadArchiveError`` or ``OSError``."""

    def __init__(self) -> None:
        self._members = MemberReader()

    def files_of_archive(self, path: str) -> LayeredTree:
        """Return the files in a tar archive on disk."""
        tree = LayeredTree(path, stamp(path))
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            if size == 0:  # an empty file cannot be mapped
                raise NotTarError("it is empty")
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._members.count_stored(size)
        tree.apply(self._members.read(Part.of(data)))
        return tree

    def files_of_image(self, saved: FileTree) -> LayeredTree:
        """Return the files of the image whose manifest and layers are in a tree."""
        layout = Layout(saved, lambda path: self._data(saved, path))
        image = layout.only_image()

        # If the whole layout is compressed, its layers are best read in the order of the archive.
        stored = {blob: layout.data(blob) for blob in image.layers}
        members = {}
        for blob in sorted(stored, key=lambda blob: stored[blob].start):
            members[blob] = self._read_layer(blob, stored[blob])

        stamps = dict.fromkeys(saved.stamp(f"/{blob.path}") for blob in image.layers)
        tree = LayeredTree(saved.name, " ".join(stamps))
        tree.variables = image.variables
        tree.machine = image.machine
        for blob in image.layers:
            tree.apply(members[blob])
        return tree

    def _data(self, saved: FileTree, path: str) -> Part:
        if isinstance(saved, LayeredTree):
            return saved.data(path)
        self._members.count_stored(saved.size(path))
        return Part.of(saved.read(path))

    def _read_layer(self, blob: Blob, data: Part) -> list[TarMember]:
        try:
            return self._members.read(data, is_whole=blob.is_intact(data))
        except BadArchiveError as error:
            raise BadArchiveError(f"the layer {blob.path}: {error}") from None
