"""Tar archives and saved images, read as the root of a system."""

import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.images import (
    FOLDER,
    HardLink,
    OciLayout,
    Symlink,
    docker_files,
    oci_files,
    tar_bytes,
)
from wheelguard.errors import WheelguardError
from wheelguard.host import limits
from wheelguard.system.archives import sources
from wheelguard.system.trees import open_tree

BASE = {
    "./": FOLDER,
    "./etc/os-release": b"ID=debian\n",
    "./usr/lib/liba.so.1.2": b"a" * 700,
    "./usr/lib/liba.so.1": Symlink("/lib/liba.so.1.2"),
    "./lib": Symlink("usr/lib"),
}
BASE_TAR = tar_bytes(BASE)


def zstd_compress(data):
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    return pytest.importorskip(name).compress(data)


def in_two_streams(compress):
    return lambda data: compress(data[:1000]) + compress(data[1000:])


COMPRESSORS = {
    "plain": bytes,
    "gzip": in_two_streams(gzip.compress),
    "xz": in_two_streams(lzma.compress),
    "bzip2": in_two_streams(bz2.compress),
    "zstd": in_two_streams(zstd_compress),
}


@pytest.fixture
def opened(tmp_path):
    def open_bytes(data):
        path = tmp_path / "image.tar"
        path.write_bytes(data)
        return open_tree(path)

    return open_bytes


def files_of(tree, folder=""):
    """Return the contents of all files that are no links, apart from os-release."""
    files = {}
    for name in tree.names_in(folder or "/"):
        path = f"{folder}/{name}"
        if tree.resolve(path) != path or path == "/etc":
            continue
        if tree.is_folder(path):
            files.update(files_of(tree, path))
        else:
            files[path] = tree.read(path)
    return files


@pytest.mark.parametrize("compression", COMPRESSORS)
def test_a_tar_of_a_root_is_read_and_a_truncated_one_is_refused(opened, compression):
    data = COMPRESSORS[compression](tar_bytes({**BASE, "a.pyc": b"unlikely to be read"}))
    tree = opened(data)
    assert tree.resolve("/lib/liba.so.1") == "/usr/lib/liba.so.1.2"
    assert tree.read("/a.pyc") == b"unlikely to be read"
    assert tree.read("/lib/liba.so.1") == b"a" * 700
    assert tree.names_in("/") == ["a.pyc", "etc", "lib", "usr"]
    with pytest.raises(WheelguardError, match="truncated"):
        opened(data[:2700] if compression == "plain" else data[:-3])


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_long_names_are_read(opened, format):
    name = "é" * 40 + "/" + "n" * 90
    members = {**BASE, name: b"long"}
    if format != tarfile.USTAR_FORMAT:
        members["link"] = Symlink(name)
    tree = opened(tar_bytes(members, format))
    assert tree.read(f"/{name}") == b"long"
    assert tree.is_file("/link") == ("link" in members)


@pytest.mark.parametrize("format", ["gnu", "posix"])
def test_gnu_tar_with_a_top_folder_and_a_sparse_file(tmp_path, format):
    (tmp_path / "root/etc").mkdir(parents=True)
    (tmp_path / "root/etc/os-release").write_text("ID=debian\n")
    with open(tmp_path / "root/a-sparse", "wb") as file:
        for number in range(30):
            file.seek(number * 65536)
            file.write(b"x")
    options = ["--sparse", "--sort=name", f"--format={format}"]
    subprocess.run(["tar", *options, "-cf", "root.tar", "root"], cwd=tmp_path, check=True)
    tree = open_tree(tmp_path / "root.tar")
    assert tree.names_in("/") == ["a-sparse", "etc"]
    assert tree.read("/etc/os-release") == b"ID=debian\n"


@pytest.mark.parametrize("form", ["docker", "docker.gz", "oci", "oci.xz", "oci folder"])
def test_every_form_of_a_saved_image_gives_its_files_and_settings(opened, tmp_path, form):
    layers = [BASE_TAR, tar_bytes({"usr/lib/.wh.liba.so.1.2": b"", "lib/libb.so": b"b"})]
    settings = {"env": ["LD_LIBRARY_PATH=/opt/a=b"], "platform": "linux/arm64"}
    files = (docker_files if "docker" in form else oci_files)(layers, **settings)
    if form == "oci folder":
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        tree = open_tree(tmp_path)
    else:
        compress = {"gz": gzip.compress, "xz": lzma.compress}.get(form[-2:], bytes)
        tree = opened(compress(tar_bytes(files)))
    assert files_of(tree) == {"/usr/lib/libb.so": b"b"}
    assert tree.variables == {"LD_LIBRARY_PATH": "/opt/a=b"}
    assert tree.machine == "aarch64"


LOWER = {"a/b/old": b"old", "a/c": b"c"}
CHANGES = {
    "whiteout of a folder": ([LOWER, {"a/.wh.b": b""}], {"/a/c": b"c"}),
    "whiteout of nothing": ([{"x": b"x"}, {"y/.wh.x": b"", ".wh.": b""}], {"/x": b"x"}),
    "opaque first": ([LOWER, {"a/.wh..wh..opq": b"", "a/b/new": b"n"}], {"/a/b/new": b"n"}),
    "opaque last": ([LOWER, {"a/b/new": b"n", "a/.wh..wh..opq": b""}], {"/a/b/new": b"n"}),
    "whiteout spares its layer": ([LOWER, {"a/c": b"n", ".wh.a": b""}], {"/a/c": b"n"}),
    "added again": ([LOWER, {".wh.a": b""}, {"a/b/new": b"n"}], {"/a/b/new": b"n"}),
    "whiteout of a link": ([{"d/x": b"x", "l": Symlink("d")}, {".wh.l": b""}], {"/d/x": b"x"}),
    "folders merge": ([{"a/x": b"x"}, {"a": FOLDER}], {"/a/x": b"x"}),
    "file over folder": ([LOWER, {"a": b"file"}], {"/a": b"file"}),
    "link over folder": ([LOWER, {"d": FOLDER, "a": Symlink("d"), "a/x": b"x"}], {"/d/x": b"x"}),
    "folder over link": (
        [{"d/x": b"x", "l": Symlink("d")}, {"l": FOLDER, "l/.wh..wh..opq": b"", "l/y": b"y"}],
        {"/d/x": b"x", "/l/y": b"y"},
    ),
    "file over link": ([{"x": b"x", "l": Symlink("x")}, {"l": b"l"}], {"/x": b"x", "/l": b"l"}),
    "hard link outlives": ([{"x": b"1", "h": HardLink("./x")}, {".wh.x": b""}], {"/h": b"1"}),
    "hard link keeps": ([{"x": b"1"}, {"h": HardLink("x")}, {"x": b"2"}], {"/h": b"1", "/x": b"2"}),
    "nothing leads out": ([{"../../x": b"x", "/y": b"y"}], {"/x": b"x", "/y": b"y"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_layers_are_applied_in_order(opened, change):
    layers, expected = CHANGES[change]
    tars = [tar_bytes(layer) for layer in [{"etc/os-release": b"ID=x"}, *layers]]
    assert files_of(opened(tar_bytes(oci_files(tars)))) == expected


def test_a_layer_with_a_matching_digest_needs_no_end_mark(opened):
    unpadded = tar_bytes({"x": b"x"})[:513]
    assert opened(tar_bytes(oci_files([BASE_TAR, unpadded, b""]))).read("/x") == b"x"


def test_the_only_linux_image_is_chosen(opened):
    layout = OciLayout()
    image = layout.image([BASE_TAR])
    attestation = layout.image([b"{}"], platform="unknown/unknown")
    windows = layout.image([b""], platform="windows/amd64")
    not_pulled = OciLayout().image([BASE_TAR], platform="linux/s390x")
    index = layout.index([not_pulled, attestation, windows, image])
    assert opened(tar_bytes(layout.finish(index, image))).machine == "x86_64"

    other = layout.image([BASE_TAR], platform="linux/arm64")
    other["annotations"] = {"org.opencontainers.image.ref.name": "app:2"}
    with pytest.raises(WheelguardError, match=r"2 images: app:2 for linux/arm64 and .*linux/amd64"):
        opened(tar_bytes(layout.finish(index, other)))
    with pytest.raises(WheelguardError, match="no image for Linux, only an image for windows"):
        opened(tar_bytes(layout.finish(windows)))


def changed(data, offset):
    return data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :]


def with_layer(files, change):
    """Return the archive of a saved image whose only layer is changed, or left out."""
    files = dict(files)
    for name, data in list(files.items()):
        if data == BASE_TAR:
            del files[name]
            if change:
                files[name] = change(data)
    return tar_bytes(files)


def header(size, kind=tarfile.REGTYPE):
    info = tarfile.TarInfo("big")
    info.size, info.type = size, kind
    return info.tobuf(tarfile.GNU_FORMAT)


OCI = oci_files([BASE_TAR], compress=bytes)
DOCKER = docker_files([BASE_TAR])
BAD_ARCHIVES = {
    "empty": (b"", "neither a folder nor a tar"),
    "gzip of text": (gzip.compress(b"text"), "neither a folder nor a tar"),
    "no root": (tar_bytes({"a.py": b""}), "not the root of a Linux system"),
    "cut between members": (BASE_TAR[:1536], "truncated"),
    "cut, then compressed": (gzip.compress(BASE_TAR[:1536]), "truncated"),
    "bad header": (changed(BASE_TAR, 1540), "header at byte 1536 is damaged"),
    "zeroed header": (BASE_TAR[:1536] + bytes(512) + BASE_TAR[2048:], "damaged"),
    "bad checksum": (changed(gzip.compress(BASE_TAR), -6), "gzip data is damaged"),
    "bomb": (gzip.compress(header(100 * limits.GB)), "too large"),
    "huge header": (header(limits.GB, tarfile.XHDTYPE), "too large"),
    "lost hard link": (tar_bytes({**BASE, "h": HardLink("gone")}), "hard link to gone"),
    "loop": (tar_bytes({**BASE, "l": Symlink("l"), "l/x": b""}), "loop of links"),
    "oci layer missing": (with_layer(OCI, None), "not complete: blobs/sha256/.* is missing"),
    "oci layer cut": (with_layer(OCI, lambda data: data[:1536]), "layer blobs.* truncated"),
    "oci layer changed": (with_layer(OCI, lambda data: changed(data, 2100)), "its digest"),
    "docker layer missing": (with_layer(DOCKER, None), "0/layer.tar is missing"),
    "docker layer changed": (with_layer(DOCKER, lambda data: changed(data, 2100)), "its digest"),
    "index is no JSON": (tar_bytes({**OCI, "index.json": b"{"}), "manifest is damaged"),
    "index is a list": (tar_bytes({**OCI, "index.json": b"[1]"}), "manifest is damaged"),
}


@pytest.mark.parametrize("name", BAD_ARCHIVES)
def test_a_bad_archive_is_refused(opened, name):
    data, message = BAD_ARCHIVES[name]
    with pytest.raises(WheelguardError, match=message):
        opened(data)


def test_a_pipe_and_too_many_files_are_refused(opened, tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(WheelguardError, match="it is a pipe"):
        open_tree(tmp_path / "pipe")
    monkeypatch.setattr(limits, "MAX_IMAGE_MEMBERS", 20)
    with pytest.raises(WheelguardError, match="more than 20 files"):
        opened(tar_bytes({**BASE, "a/" * 20: FOLDER}))


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_files_that_do_not_fit_in_memory_are_read_in_any_order(opened, monkeypatch, compression):
    monkeypatch.setattr(limits, "MAX_KEPT_SIZE", 0)
    monkeypatch.setattr(sources, "_BOOKMARK_DISTANCE", 200_000)
    generator = random.Random(0)
    files = {f"lib{number}.so": generator.randbytes(1000) * 150 for number in range(40)}
    files["random.so"] = generator.randbytes(1_500_000)
    tree = opened(COMPRESSORS[compression](tar_bytes({**files, **BASE})))
    names = generator.sample(sorted(files), len(files))
    with ThreadPoolExecutor(4) as pool:
        contents = list(pool.map(lambda name: tree.read(f"/{name}"), names))
    assert contents == [files[name] for name in names]
