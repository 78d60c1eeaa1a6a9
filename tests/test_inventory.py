"""Recognising libraries, and telling them from their callers and their forks."""

import json
import subprocess
import sys

import pytest
from PIL import features

from wheelguard import elf
from wheelguard.inventory.detect import detect
from wheelguard.inventory.signature import stem

INFLATE = [
    "incorrect header check",
    "invalid distance too far back",
    "invalid stored block lengths",
    "too many length or distance symbols",
]
JPEG = ["Bogus message code %d", "Improper call to JPEG library in state %d", "6b  27-Mar-1998"]
TURBO = "Copyright (C) 1991-2025 The libjpeg-turbo Project and many others"


def library(lab, name, texts=(), exports=(), calls=()):
    source = f'const char *texts[] = {{"", {", ".join(map(json.dumps, texts))}}};\n'
    source += "".join(f"void {symbol}(void) {{}}\n" for symbol in exports)
    source += "".join(f"void {s}(void); void call_{s}(void) {{ {s}(); }}\n" for s in calls)
    return lab.compile(name, source, "-s")


def found(path):
    data = path.read_bytes()
    copies = detect(path.name, elf.read(data), data).libraries
    return [(each.signature.name, each.version, each.whole, each.exported) for each in copies]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([*INFLATE, " inflate 1.2.6 Copyright 1995-2012 Mark Adler "], ("zlib", "1.2.6")),
        (INFLATE, ("zlib", None)),
        ([*INFLATE, " inflate 1.2.6 Copyright", " deflate 1.3 Copyright"], ("zlib", None)),
        ([*INFLATE, " inflate 1.3.1 Copyright", "1.3.1.zlib-ng"], ("zlib-ng", None)),
        (["No IDATs written into file", "libpng version 1.6.35"], ("libpng", "1.6.35")),
        (JPEG, ("libjpeg", "6b")),
        ([*JPEG, TURBO], ("libjpeg-turbo", None)),
        ([*JPEG, TURBO, "libjpeg-turbo version 2.0.2 (build 1)"], ("libjpeg-turbo", "2.0.2")),
        ([*JPEG, TURBO, "mozjpeg version 4.1.5 (build 1)"], ("mozjpeg", "4.1.5")),
    ],
)
def test_hidden_and_stripped_copies(lab, texts, expected):
    assert found(library(lab, "ext.so", texts)) == [(*expected, False, False)]


def test_a_caller_is_no_copy(lab):
    calls = ["inflateEnd", "png_create_read_struct", "jpeg_CreateDecompress"]

    assert (
        found(library(lab, "ext.so", ["1.6.35", "1.3.1.zlib-ng", "libjpeg-turbo"], calls=calls))
        == []
    )


def test_linkage_in_the_report(lab, check):
    vendored = library(lab, "libpng16-0123abcd.so.16.44.0", exports=["png_create_read_struct"])
    system = library(lab, "libjpeg.so.62", exports=["jpeg_CreateCompress"])
    package = lab.native("mix", "void inflateEnd(void) {}", vendored, flags=[system])
    package.files["mix/__init__.py"] = ""

    assert [tuple(each.values()) for each in check(package).libraries("mix")] == [
        ("libjpeg", None, "system", False, "libjpeg.so.62"),
        ("libpng", "1.6.44", "vendored", True, "mix.libs/libpng16-0123abcd.so.16.44.0"),
        ("zlib", None, "static", True, "mix/libmix.so"),
    ]


def test_the_systems_real_static_zlib(lab):
    source = "int inflate(); void *used = inflate;"
    try:
        path = lab.compile("ext.so", source, "-l:libz.a", "-Wl,--exclude-libs,ALL", "-s")
    except subprocess.CalledProcessError:
        pytest.skip("needs a position-independent libz.a")

    [(name, _, whole, exported)] = found(path)
    assert (name.partition("-")[0], whole, exported) == ("zlib", False, False)


def test_real_pillow_agrees_with_its_own_version_function(reported):
    libraries = reported("check", "pillow", "--python", sys.executable).libraries("pillow")
    versions = {
        each["name"]: each["version"] for each in libraries if each["linkage"] == "vendored"
    }
    if not versions:
        pytest.skip("this Pillow is not a manylinux wheel")

    assert versions["libjpeg-turbo"] == features.version("libjpeg_turbo")


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("x.libs/libz-eb09ad1d.so.1.2.3", "libz"),
        ("libz.915b4635.so.1", "libz"),
        ("libgfortran-040039e1-0352e75f.so.5.0.0", "libgfortran"),
        ("libopenblas-r0-f650aae0.3.3.so", "libopenblas"),
        ("libstdc++.so.6", "libstdc++"),
        ("libxcb-shm-7ffb2544.so.0.0.0", "libxcb-shm"),
        ("libx264-ac4918f8.so.161", "libx264"),
    ],
)
def test_a_files_own_name(file, name):
    assert stem(file) == name
