"""Find the image in an OCI layout, or in what ``docker save`` writes."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from wheelguard.host import limits
from wheelguard.system.archives.sources import BadArchiveError, Part
from wheelguard.system.file_tree import FileTree
from wheelguard.text.prose import listing

_OCI_INDEX = "index.json"
_DOCKER_MANIFEST = "manifest.json"
_BLOB_PATH = re.compile(r"blobs/(sha256|sha512)/([0-9a-f]+)")
_CONFIG_TYPES = (
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
)
_NAME_ANNOTATIONS = ("io.containerd.image.name", "org.opencontainers.image.ref.name")
_MOST_IMAGES_LISTED = 8
#: Linux's name for each machine that images call differently.
_MACHINES = {
    "amd64": "x86_64",
    "arm64": "aarch64",
    "386": "i686",
    "arm": "armv7l",
    "loong64": "loongarch64",
}


@dataclass(frozen=True)
class Blob:
    """A file of the layout, with what the manifest says about it."""

    path: str
    size: int | None = None
    #: Such as ``sha256:1a2b...``.
    digest: str | None = None

    def is_intact(self, data: Part) -> bool:
        """Tell whether the file is known to be complete. Raise if it differs from the manifest."""
        if self.size is not None and self.size != data.size:
            raise BadArchiveError(
                f"it is truncated or damaged: it has {data.size} bytes, and should have {self.size}"
            )
        # To hash a large layer would take longer than all else. If it is compressed, it has a
        # checksum of its own.
        if self.digest is None or data.size > limits.MAX_HASHED_LAYER:
            return self.size is not None
        algorithm, _, expected = self.digest.partition(":")
        if hashlib.new(algorithm, data.read()).hexdigest() != expected:
            raise BadArchiveError("it is damaged: its contents do not match its digest")
        return True


@dataclass(frozen=True)
class Image:
    """One image for one platform."""

    #: The image's tag, which may be empty.
    name: str
    system: str
    architecture: str
    variables: Mapping[str, str]
    #: The lowest layer comes first.
    layers: tuple[Blob, ...]

    @property
    def machine(self) -> str:
        """Linux's name for the architecture."""
        return _MACHINES.get(self.architecture, self.architecture)

    def describe(self) -> str:
        """Return words such as ``app:1 for linux/amd64``."""
        return f"{self.name or 'an image'} for {self.system}/{self.architecture or 'unknown'}"


def is_layout(tree: FileTree) -> bool:
    """Tell whether some files look like a saved image, and not like the files in an image."""
    if tree.is_file(f"/{_OCI_INDEX}") and (tree.is_file("/oci-layout") or tree.is_folder("/blobs")):
        return True
    path = f"/{_DOCKER_MANIFEST}"
    return tree.is_file(path) and b'"Layers"' in tree.read_start(path, limits.MAX_MANIFEST_SIZE)


class Layout:
    """The files of one or more saved images."""

    def __init__(self, tree: FileTree, data: Callable[[str], Part]) -> None:
        """``data`` returns the contents of a file in the tree, without reading them."""
        self._tree = tree
        self._data = data
        self._document_count = 0

    def data(self, blob: Blob) -> Part:
        """Return the contents of one of the layout's files."""
        if not self._has(blob.path):
            raise BadArchiveError(f"it is not complete: {blob.path} is missing")
        return self._data(f"/{blob.path}")

    def only_image(self) -> Image:
        """Return the image for Linux. Raise unless there is exactly one."""
        try:
            images = self._images()
        except (AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
            problem = f"{error} is missing" if isinstance(error, KeyError) else str(error)
            raise BadArchiveError(f"its manifest is damaged ({problem})") from None

        for_linux = [image for image in images if image.system == "linux"]
        if len(for_linux) == 1:
            return for_linux[0]
        if not images:
            raise BadArchiveError("it holds no image")
        names = listing([image.describe() for image in for_linux or images], _MOST_IMAGES_LISTED)
        if not for_linux:
            raise BadArchiveError(f"it holds no image for Linux, only {names}")
        raise BadArchiveError(
            f"it holds {len(for_linux)} images: {names}. Save only one, as with "
            "docker save --platform PLATFORM IMAGE"
        )

    def _images(self) -> list[Image]:
        has_docker_manifest = self._has(_DOCKER_MANIFEST)
        images = []
        if self._has(_OCI_INDEX):
            images = self._oci_images(has_other_list=has_docker_manifest)
        # Docker 25 and later writes both lists. Only the index has every platform, but only
        # Docker's own list has the images that were saved by their id.
        if has_docker_manifest:
            from_docker = self._docker_images()
            if len(from_docker) > len(images):
                return from_docker
        return images

    def _oci_images(self, *, has_other_list: bool) -> list[Image]:
        images: dict[str, Image] = {}
        absent = []
        index = self._document(Blob(_OCI_INDEX))
        pending = [(entry, "") for entry in index["manifests"] or ()]
        while pending:
            descriptor, name = pending.pop(0)
            annotations = descriptor.get("annotations") or {}
            if annotations.get("vnd.docker.reference.type") == "attestation-manifest":
                continue
            for key in _NAME_ANNOTATIONS:
                name = name or str(annotations.get(key, ""))
            blob = _described_blob(descriptor)
            # An index lists all platforms, though usually only one of them has been pulled.
            if not self._has(blob.path):
                absent.append(blob)
                continue
            document = self._document(blob)
            if "manifests" in document:
                pending.extend((entry, name) for entry in document["manifests"] or ())
            elif _is_image_manifest(document):
                config = _described_blob(document["config"])
                layers = [_described_blob(layer) for layer in document["layers"] or ()]
                # One image may have several tags.
                images.setdefault(config.path, _image(name, self._document(config), layers))

        runnable = [image for image in images.values() if image.system != "unknown"]
        if absent and not runnable and not has_other_list:
            self.data(absent[0])  # raises the error for a missing file
        return runnable

    def _docker_images(self) -> list[Image]:
        images: dict[str, Image] = {}
        for entry in self._document(Blob(_DOCKER_MANIFEST)):
            config = self._document(_named_blob(entry["Config"]))
            paths = entry["Layers"] or []
            digests = (config.get("rootfs") or {}).get("diff_ids") or []
            if len(digests) != len(paths):
                digests = [None] * len(paths)
            layers = [self._docker_layer(*pair) for pair in zip(paths, digests, strict=True)]
            name = ", ".join(entry.get("RepoTags") or ())
            images.setdefault(entry["Config"], _image(name, config, layers))
        return list(images.values())

    def _docker_layer(self, path: str, digest_of_tar: str | None) -> Blob:
        blob = _named_blob(path)
        if blob.digest or not re.fullmatch("sha256:[0-9a-f]{64}", digest_of_tar or ""):
            return blob
        # The configuration has the digest of the tar data, which some tools store compressed.
        if self._has(path) and self._tree.read_start(f"/{path}", 262).endswith(b"ustar"):
            return Blob(path, digest=digest_of_tar)
        return blob

    def _has(self, path: str) -> bool:
        return self._tree.is_file(f"/{path}")

    def _document(self, blob: Blob) -> Any:
        self._document_count += 1
        if self._document_count > limits.MAX_MANIFESTS:
            raise BadArchiveError(f"it has more than {limits.MAX_MANIFESTS} manifests")
        data = self.data(blob)
        if data.size > limits.MAX_MANIFEST_SIZE:
            raise BadArchiveError(f"{blob.path} is too large for a manifest")
        try:
            blob.is_intact(data)
        except BadArchiveError as error:
            raise BadArchiveError(f"{blob.path}: {error}") from None
        return json.loads(data.read())


def _is_image_manifest(document: Mapping[str, Any]) -> bool:
    """Tell an image from an artifact, such as a signature or a list of its contents."""
    if document.get("artifactType") or document.get("subject"):
        return False
    return document["config"].get("mediaType", _CONFIG_TYPES[0]) in _CONFIG_TYPES


def _described_blob(descriptor: Mapping[str, Any]) -> Blob:
    digest = descriptor["digest"]
    path = f"blobs/{digest.replace(':', '/')}"
    if not _BLOB_PATH.fullmatch(path):
        raise ValueError(f"{digest} is no digest")
    return Blob(path, size=descriptor.get("size"), digest=digest)


def _named_blob(path: str) -> Blob:
    match = _BLOB_PATH.fullmatch(path)
    return Blob(path, digest=":".join(match.groups()) if match else None)


def _image(name: str, config: Mapping[str, Any], layers: list[Blob]) -> Image:
    if len(layers) > limits.MAX_LAYERS:
        raise BadArchiveError(f"it has more than {limits.MAX_LAYERS} layers")
    variables = {}
    for assignment in (config.get("config") or {}).get("Env") or ():
        key, _, value = assignment.partition("=")
        variables[key] = value
    return Image(
        name=name,
        system=str(config.get("os") or "linux"),
        architecture=str(config.get("architecture") or ""),
        variables=variables,
        layers=tuple(layers),
    )
