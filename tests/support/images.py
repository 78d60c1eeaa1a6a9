"""Write tar archives and saved images, as the container tools do."""

import gzip
import hashlib
import io
import json
import tarfile
from typing import NamedTuple

FOLDER = None


class Symlink(NamedTuple):
    target: str


class HardLink(NamedTuple):
    target: str


def tar_bytes(members, format=tarfile.PAX_FORMAT):
    """Pack a dictionary from names to bytes, FOLDER, a Symlink or a HardLink."""
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w", format=format) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
                continue
            if content is FOLDER:
                info.type = tarfile.DIRTYPE
            else:
                info.type = tarfile.SYMTYPE if isinstance(content, Symlink) else tarfile.LNKTYPE
                info.linkname = content.target
            archive.addfile(info)
    return stream.getvalue()


def folder_tar(folder):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        archive.add(folder, arcname=".")
    return stream.getvalue()


def digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def config_bytes(layers, env=(), platform="linux/amd64"):
    system, architecture = platform.split("/")
    config = {
        "os": system,
        "architecture": architecture,
        "config": {"Env": list(env)},
        "rootfs": {"type": "layers", "diff_ids": [digest(layer) for layer in layers]},
    }
    return json.dumps(config).encode()


def docker_files(layers, **config):
    """Return the files that docker save wrote before release 25."""
    files = {f"{number}/layer.tar": layer for number, layer in enumerate(layers)}
    entry = {"Config": "config.json", "RepoTags": ["app:1"], "Layers": list(files)}
    files["config.json"] = config_bytes(layers, **config)
    files["manifest.json"] = json.dumps([entry]).encode()
    return files


class OciLayout:
    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(self, data, kind):
        self.files[f"blobs/{digest(data).replace(':', '/')}"] = data
        media_type = f"application/vnd.oci.image.{kind}"
        return {"mediaType": media_type, "digest": digest(data), "size": len(data)}

    def image(self, layers, compress=gzip.compress, **config):
        manifest = {
            "config": self.blob(config_bytes(layers, **config), "config.v1+json"),
            "layers": [self.blob(compress(layer), "layer.v1.tar+gzip") for layer in layers],
        }
        return self.blob(json.dumps(manifest).encode(), "manifest.v1+json")

    def index(self, descriptors):
        return self.blob(json.dumps({"manifests": descriptors}).encode(), "index.v1+json")

    def finish(self, *descriptors):
        return {**self.files, "index.json": json.dumps({"manifests": descriptors}).encode()}


def oci_files(layers, **options):
    layout = OciLayout()
    return layout.finish(layout.image(layers, **options))
