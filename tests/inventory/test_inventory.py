"""Recognising libraries, and telling them from their callers and their forks."""

import json
import mmap
import platform
import random
import re
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import PIL
import pytest
from PIL import features

from wheelguard.binary.elf.image import Image
from wheelguard.inventory import machine_code, releases
from wheelguard.inventory.detect import read_binary
from wheelguard.inventory.signature import signature_for_file, signatures, stem
from wheelguard.inventory.text_search import TextSearcher

INFLATE = [
    "incorrect header check",
    "invalid distance too far back",
    "invalid stored block lengths",
    "too many length or distance symbols",
]
JPEG = ["Bogus message code %d", "Improper call to JPEG library in state %d", "6b  27-Mar-1998"]
TURBO = "Copyright (C) 1991-2025 The libjpeg-turbo Project and many others"
OPENSSL = ['OPENSSLDIR: "/etc/ssl"', 'ENGINESDIR: "/usr/lib"', "OpenSSL 1.1.1w  11 Sep 2023"]
BORINGSSL = ["OPENSSL_internal", "error:%08x:%s", "OpenSSL 1.1.1 (compatible; BoringSSL)"]
OPENJPEG = ["Stream reached its end !", "Error reading SPCod SPCoc element", "Stream error!"]
FREETYPE = """
struct library { void *memory; int major, minor, patch; char rest[372]; int references; };
struct library *allocate(void);
struct library *FT_New_Library(void *memory) {
    struct library *new = allocate();
    new->memory = memory; new->major = 2; new->minor = 13; new->patch = 3; new->references = 1;
    return new;
}
void *keep[] = {FT_New_Library, "postscript-font-name", "tt-glyf", "truetype-engine"};
"""

decodes_code = pytest.mark.skipif(
    platform.machine() not in ("x86_64", "aarch64"), reason="only these machines are decoded"
)


def library(lab, name, texts=(), exports=(), calls=()):
    source = f'const char *texts[] = {{"", {", ".join(map(json.dumps, texts))}}};\n'
    source += "".join(f"void {symbol}(void) {{}}\n" for symbol in exports)
    source += "".join(f"void {s}(void); void call_{s}(void) {{ {s}(); }}\n" for s in calls)
    return lab.compile(name, source, "-s")


def found(path, data=None):
    data = path.read_bytes() if data is None else data
    copies = read_binary(data, path.name, path.name).libraries
    return [(copy.signature.name, copy.version, copy.whole, copy.exported) for copy in copies]


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        ([*INFLATE, " inflate 1.2.6 Copyright 1995-2012 Mark Adler "], ("zlib", "1.2.6")),
        (INFLATE, ("zlib", None)),
        ([*INFLATE, " inflate 1.2.6 Copyright", " deflate 1.3 Copyright"], ("zlib", None)),
        ([*INFLATE, " inflate 1.3.1 Copyright", "1.3.1.zlib-ng"], ("zlib-ng", None)),
        (
            [*INFLATE, " inflate 1.3.1 Copyright", "2.3.3", "ZLIBNG_VERSION", "1.2.12"],
            ("zlib-ng", "2.3.3"),
        ),
        ([*INFLATE, "registry/zlib-rs-0.6.7/src/inflate.rs"], ("zlib-rs", "0.6.7")),
        (["No IDATs written into file", "libpng version 1.6.35"], ("libpng", "1.6.35")),
        (JPEG, ("libjpeg", "6b")),
        ([*JPEG, TURBO], ("libjpeg-turbo", None)),
        ([*JPEG, TURBO, "libjpeg-turbo version 2.0.2 (build 1)"], ("libjpeg-turbo", "2.0.2")),
        ([*JPEG, TURBO, "mozjpeg version 4.1.5 (build 1)"], ("mozjpeg", "4.1.5")),
        (OPENSSL, ("openssl", "1.1.1w")),
        ([*OPENSSL, "AWS-LC"], ("openssl", "1.1.1w")),
        ([*OPENSSL, "LibreSSL 3.9.2"], ("libressl", "3.9.2")),
        (BORINGSSL, ("boringssl", None)),
        ([*BORINGSSL, "AWS-LC"], ("aws-lc", None)),
        ([*OPENJPEG, "2.5.4"], ("openjpeg", "2.5.4")),
        ([*OPENJPEG, "another library's text", "and one more text", "2.3.0"], ("openjpeg", None)),
        ([*OPENJPEG, "12.5.4"], ("openjpeg", None)),
        (
            ["Entity: line %d: ", "Start tag expected, '<' not found", "21406"],
            ("libxml2", "2.14.6"),
        ),
    ],
)
def test_hidden_and_stripped_copies(lab, texts, expected):
    assert found(library(lab, "ext.so", texts)) == [(*expected, False, False)]


def test_a_caller_or_a_binding_is_no_copy(lab):
    calls = ["inflateEnd", "png_create_read_struct", "jpeg_CreateDecompress", "sqlite3_open_v2"]
    texts = ["1.6.35", "1.3.1.zlib-ng", TURBO, OPENSSL[2], "SQLite format 3", INFLATE[0], *calls]

    assert found(library(lab, "ext.so", texts, calls=calls)) == []


def test_a_translation_into_rust_is_no_copy(lab):
    [messages] = signatures()["libyaml"].texts

    assert found(library(lab, "ext.so", messages)) == [("libyaml", None, False, False)]
    assert found(library(lab, "ext.so", [*messages, "/unsafe-libyaml-0.2.11/src/lib.rs"])) == []


def test_a_stub_that_forwards_is_no_copy(lab):
    stubs = ["SSL_CTX_new", "EVP_DigestInit_ex", "nvjpegCreateSimple"]

    assert found(library(lab, "libstub.so", exports=stubs)) == []


def test_names_must_match_in_full(lab):
    names = ["my_inflateEnd", "inflateEnded", "ZSTD_decompressStream_simpleArgs"]

    assert found(library(lab, "ext.so", exports=names)) == []


def test_a_name_that_is_the_tail_of_another(lab):
    path = library(lab, "ext.so", exports=["my_inflateEnd", "inflateEnd"])

    assert found(path) == [("zlib", None, False, True)]


def test_renamed_symbols_show_a_copy_but_do_not_export_the_original(lab):
    path = library(lab, "ext.so", exports=["zng_inflateEnd"])

    assert found(path) == [("zlib-ng", None, False, False)]


@pytest.mark.parametrize(("binding", "names"), [("", ["libstdc++"]), ("weak", [])])
def test_a_template_instance_is_no_copy_of_libstdcxx(lab, binding, names):
    symbol = "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_createERmm"
    path = lab.compile("ext.so", f"__attribute__(({binding})) void {symbol}(void) {{}}")

    assert [name for name, *_ in found(path)] == names


@decodes_code
@pytest.mark.parametrize("flags", [["-O0"], ["-O2"], ["-O2", "-fvisibility=hidden"]], ids=" ".join)
def test_version_functions(lab, flags):
    source = """
    void ZSTD_decompress(void) {}
    unsigned ZSTD_versionNumber(void) { return 10507; }
    void WebPDecode(void) {}
    int WebPGetDecoderVersion(void) { return 0x010302; }
    void hb_blob_create(void) {}
    const char *hb_version_string(void) { return "8.5.0"; }
    void sqlite3_open_v2(void) {}
    const char sqlite3_version[] = "3.7.17";
    void zmq_ctx_new(void) {}
    void zmq_version(int *major, int *minor, int *patch) { *major = 4; *minor = 3; *patch = 0; }
    void PQconnectPoll(void) {}
    int PQlibVersion(void) { return 90605; }
    void lzma_code(void) {}
    const char *lzma_version_string(int new) { return new ? "5.8.1" : "5.2.2"; }
    """
    copies = found(lab.compile("ext.so", source + FREETYPE, *flags))

    assert {name: version for name, version, *_ in copies} == {
        "zstd": "1.5.7",
        "libwebp": "1.3.2",
        "harfbuzz": "8.5.0",
        "sqlite": "3.7.17",
        "libzmq": "4.3.0",
        "freetype": "2.13.3",
        "libpq": "9.6.5",
        "xz": None,
    }
    assert {exported for *_, exported in copies} == {"-fvisibility=hidden" not in flags}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the pattern is x86-64 code")
def test_a_version_in_a_function_without_a_name(lab):
    path = lab.compile("ext.so", FREETYPE, "-O2", "-fvisibility=hidden", "-s")

    assert found(path) == [("freetype", "2.13.3", False, False)]


def aarch64(*instructions):
    """An image with this code at the address 0x1000."""
    text = struct.pack(f"<{len(instructions)}I", *instructions)
    header = struct.pack("<HHIQQQIHHHHHH", 3, 183, 1, 0, 64, 0, 0, 64, 56, 1, 0, 0, 0)
    segment = struct.pack("<IIQQQQQQ", 1, 5, 120, 0x1000, 0x1000, len(text), len(text), 4)
    return Image(b"\x7fELF\2\1\1".ljust(16, b"\0") + header + segment + text)


BTI, RET = 0xD503245F, 0xD65F03C0


@pytest.mark.parametrize(
    ("instructions", "value"),
    [
        ([BTI, 0x52852160, RET], 10507),  # mov w0, #10507
        ([0x52808000, 0x72A00020, RET], 0x010400),  # mov w0, #0x400; movk w0, #1, lsl #16
        ([0xB0000000, 0x91004000, RET], 0x2010),  # adrp x0, the next page; add x0, x0, #16
        ([0x52852160, 0x94000010, RET], None),  # a call, which replaces w0
        ([0x52852160], None),
    ],
)
def test_what_aarch64_code_returns(instructions, value):
    assert machine_code.return_value(aarch64(*instructions), 0x1000) == value


def test_what_aarch64_code_stores():
    # mov x1, #2; movk x1, #13, lsl #32; str x1, [x0, #8]; str wzr, [x0, #16]
    image = aarch64(0xD2800041, 0xF2C001A1, 0xF9000401, 0xB900101F, RET)

    assert machine_code.stored_fields(image, 0x1000, 20, (8, 12, 16)) == [2, 13, 0]
    assert machine_code.stored_fields(image, 0x1000, 20, (8, 20)) is None


@pytest.mark.parametrize(
    ("file", "exports", "expected"),
    [
        ("libzstd-0123abcd.so.1.5.6", [], [("zstd", "1.5.6", True, True)]),
        ("libfreetype-0123abcd.so.6.20.1", [], [("freetype", None, True, True)]),
        ("libprotobuf.so.33.1.0", [], [("protobuf", "33.1", True, True)]),
        ("libprotobuf.so.30.0.0", [], [("protobuf", None, True, True)]),
        ("libQt6Network.so.6", [], [("qt", None, True, True)]),
        ("libz-mine-0123abcd.so.1", ["inflateEnd"], [("zlib", None, True, True)]),
        ("libz-mine-0123abcd.so.1", [], []),
        ("libopenblas_helper.cpython-311-x86_64-linux-gnu.so", [], []),
    ],
)
def test_what_a_file_name_says(lab, file, exports, expected):
    assert found(library(lab, file, exports=exports)) == expected


def test_a_version_in_a_numeric_variable(lab):
    path = lab.compile("libunistring.so.5", "const int _libunistring_version = 0x010401;")

    assert found(path) == [("libunistring", "1.4.1", True, True)]


@pytest.mark.parametrize(
    ("stated", "expected"),
    [
        ("LGPL version 2.1 or later", "LGPL-2.1-or-later"),
        ("LGPL version 3 or later", "LGPL-3.0-or-later"),
        ("GPL version 3 or later", "GPL-3.0-or-later"),
        ("something new", None),
    ],
)
def test_the_licence_that_a_build_states(lab, stated, expected):
    path = library(lab, "libavcodec.so.61", [f"libavcodec license: {stated}"])

    [copy] = read_binary(path.read_bytes(), path.name, path.name).libraries
    assert (copy.stated_license, copy.signature.license) == (expected, None)


@pytest.mark.parametrize(
    ("version", "license", "last_day"),
    [
        ("1.1.1w", "OpenSSL", date(2023, 9, 11)),
        ("1.1.0", "OpenSSL", date(2019, 9, 11)),
        ("3.1.8", "Apache-2.0", date(2025, 3, 14)),
        ("3.10.0", "Apache-2.0", None),
        (None, None, None),
    ],
)
def test_what_depends_on_the_release(version, license, last_day):
    openssl = signatures()["openssl"]

    assert releases.license_of(openssl, version) == license
    assert releases.end_of_life(openssl, version) == last_day
    cpe = f"cpe:2.3:a:openssl:openssl:{version}:*:*:*:*:*:*:*" if version else None
    assert releases.cpe_of(openssl, version) == cpe


@pytest.mark.parametrize(
    ("name", "version", "expected"),
    [
        ("zlib", "1.2.13", True),
        ("zlib", "1.3", False),
        ("zlib", None, False),
        ("openssl", "3.1.8", True),
        ("openssl", "99.0.0", False),
        ("ffmpeg", "N-1234-gabcdef", False),
        ("libogg", "0.1", False),
        ("no such library", "0.1", False),
    ],
)
def test_which_copies_are_old(name, version, expected):
    assert releases.is_old(name, version) is expected


def test_the_signatures_records_are_well_formed():
    spdx = pytest.importorskip("packaging.licenses")
    for name, signature in signatures().items():
        expressions = [
            signature.license,
            *signature.license_before.values(),
            *signature.license_texts.values(),
        ]
        for expression in filter(None, expressions):
            assert spdx.canonicalize_license_expression(expression) == expression
        assert re.fullmatch(r"[a-z0-9._-]+:[a-z0-9._-]+", signature.cpe or "a:b"), name
        assert bool(signature.end_of_life) == (signature.end_of_life_source or "").startswith(
            "https://"
        )
        assert all(type(day) is date for day in signature.end_of_life.values()), name
        for line in [
            *signature.end_of_life,
            *signature.license_before,
            signature.old_before or "1",
        ]:
            assert re.fullmatch(r"\d+(\.\d+)*", line), name


def test_a_packed_file_shows_only_its_exports(lab):
    path = library(lab, "ext.so", [*JPEG, " inflate 1.2.6 Copyright"], exports=["inflateEnd"])

    assert found(path, path.read_bytes() + b"UPX!" + bytes(32)) == [("zlib", None, False, True)]


def test_damaged_section_headers_and_symbol_tables_are_only_hints(lab):
    path = lab.compile("ext.so", "void inflateEnd(void) {}" + FREETYPE)
    original = path.read_bytes()
    chance = random.Random(1)
    [table] = [section for section in Image(original).sections if section.name == b".symtab"]

    for _ in range(100):
        data = bytearray(original)
        for _ in range(40):
            data[chance.randrange(table.offset, len(data))] = chance.choice([0, 0x7F, 0xFF])
        assert ("zlib", None, False, True) in found(path, data)


def test_threads_and_mapped_files(lab):
    path = lab.compile("ext.so", FREETYPE)

    def read(_):
        # Closing the map would fail if a view of it were still alive.
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            return found(path, data)

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(8))) == [found(path)] * 8


def test_texts_are_found_at_every_alignment_and_across_chunks():
    texts = ["seven b", "\x89PNG\r\n\x1a\n", "a much longer text, with seven bytes of its own"]
    searcher = TextSearcher(texts)
    edge = 1 << 18

    for text in texts:
        raw = text.encode("latin-1")
        for at in [*range(5), *range(edge - len(raw) - 1, edge + 4)]:
            data = bytes(at) + raw
            assert searcher.find(data, [(0, len(data))])[text] == [at]
        assert text not in searcher.find(data, [(0, len(data) - 1)])
        assert text not in searcher.find(data, [(at + 1, len(data))])


def test_a_text_too_short_to_search_for_is_refused():
    with pytest.raises(ValueError, match="shorter than 7"):
        TextSearcher(["GIF89a"])


def test_the_signatures_are_consistent():
    earlier = set()
    files = []
    for name, signature in signatures().items():
        assert name == name.lower()
        assert signature.fork_of is None or signature.fork_of in earlier
        assert set(signature.uses) <= signatures().keys()
        assert signature.family.symbols
        assert not any(map(signature.owns, ["PyInit_x", "malloc", "_ZN5mxnet7NDArrayD1Ev"])), name
        assert not signature.defines or any(map(signature.owns, signature.defines)), name
        signature.keeps_state("x")
        for source in signature.versions:
            for pattern in (source.pattern, source.file, source.code):
                re.compile(pattern)
        earlier.add(name)
        files += signature.files
    assert len(files) == len(set(files))


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("libz.so.1", "zlib"),
        ("libjpeg.so.62", "libjpeg"),
        ("libnvjpeg.9b083ad7.so.11", "nvjpeg"),
        ("libswscale-0123abcd.so.5.8.100", "ffmpeg"),
        ("libscipy_openblas64_-0123abcd.so", "openblas"),
        ("libpcre2-8-0123abcd.so.0.7.1", "pcre2"),
        ("libSDL2-2-0123abcd.0.so.0.2800.4", "sdl"),
    ],
)
def test_the_library_of_a_file_name(file, name):
    assert signature_for_file(file).name == name


def test_linkage_in_the_report(lab, check):
    vendored = library(lab, "libpng16-0123abcd.so.16.44.0", exports=["png_create_read_struct"])
    system = library(lab, "libjpeg.so.62", exports=["jpeg_CreateCompress"])
    package = lab.native("mix", "void inflateEnd(void) {}", vendored, flags=[system])
    package.files["mix/__init__.py"] = ""
    libraries = check(package).libraries("mix")

    assert [(entry["license"], entry["cpe"], entry["size"]) for entry in libraries] == [
        (None, None, None),
        ("libpng-2.0", "cpe:2.3:a:libpng:libpng:1.6.44:*:*:*:*:*:*:*", vendored.stat().st_size),
        ("Zlib", None, None),
    ]
    assert [tuple(entry.values())[:5] for entry in libraries] == [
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


@decodes_code
def test_real_pillow_agrees_with_its_own_version_functions():
    folder = Path(PIL.__file__).parent.parent
    files = list(folder.glob("[pP]illow.libs/*"))
    if not files:
        pytest.skip("this Pillow is not a manylinux wheel")
    versions = set()
    for file in files:
        versions.update((name, version) for name, version, *_ in found(file))

    assert versions >= {
        ("libjpeg-turbo", features.version("libjpeg_turbo")),
        ("libtiff", features.version("libtiff")),
        ("openjpeg", features.version("jpg_2000")),
        ("libwebp", features.version("webp")),
        ("freetype", features.version("freetype2")),
    }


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
