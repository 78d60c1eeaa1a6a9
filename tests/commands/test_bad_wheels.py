"""Each bad wheel gets a message and status 2 from every command, and leaves nothing behind."""

import os
import stat
import struct
import tempfile
import warnings
import zipfile

import pytest

from tests.support.foreign import shared_object
from tests.support.lab import Package, module, opens
from tests.support.sampling import sampled
from wheelguard.environment.archive import Archive, find_problems
from wheelguard.environment.wheels import wheels_at
from wheelguard.host import limits
from wheelguard.host.limits import GB, MB

LIBRARY = shared_object("x86_64", "libbad.so", ["f"])
METADATA = "bad-1.0.dist-info/METADATA"
METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]


def sound(lab):
    files = {"bad/__init__.py": "", "bad/libbad.so": LIBRARY}
    return lab.wheel(Package("bad", files))


def adding(*names, data=b"text", method=zipfile.ZIP_DEFLATED, **claims):
    """``claims`` go into the archive's directory, in place of the truth."""

    def spoil(wheel):
        with zipfile.ZipFile(wheel, "a", method) as archive, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of a name that is repeated
            for name in names:
                archive.writestr(name, data)
                for key, value in claims.items():
                    setattr(archive.filelist[-1], key, value)

    return spoil


def claiming(name, **claims):
    def spoil(wheel):
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.comment = b"this makes it write its directory again"
            for key, value in claims.items():
                setattr(archive.getinfo(name), key, value)

    return spoil


def requiring(lines):
    def spoil(wheel):
        with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(METADATA, "".join(f"Requires-Dist: {line}\n" for line in lines))

    return spoil


def rewriting(change):
    return lambda wheel: wheel.write_bytes(change(wheel.read_bytes()))


def piping(wheel):
    wheel.unlink()
    os.mkfifo(wheel)


def hiding_a_tail(method):
    """The size and the checksum are those of the start of a far larger member."""
    claims = {"file_size": len(LIBRARY), "CRC": zipfile.crc32(LIBRARY)}
    return adding("bad/x.so", data=LIBRARY + bytes(50_000), method=method, **claims)


ARCHIVES = {
    "empty": (rewriting(lambda data: b""), "not a readable zip archive"),
    "cut end": (rewriting(lambda data: data[:-30]), "not a readable zip archive"),
    "cut start": (rewriting(lambda data: data[100:]), "a member lies outside the archive"),
    "pipe": (piping, "not a regular file"),
    "no metadata": (claiming(METADATA, filename="other"), "no .dist-info/METADATA"),
    "two projects": (adding("other-1.dist-info/METADATA"), "more than one .dist-info"),
    "checksum": (claiming("bad/libbad.so", CRC=1), "checksum does not match"),
    "damaged source": (claiming("bad/__init__.py", CRC=1), "checksum does not match"),
    "two names": (claiming("bad/libbad.so", filename="bad/x.so"), "header does not match"),
    "encrypted": (claiming("bad/libbad.so", flag_bits=1), "it is encrypted"),
    "method": (claiming("bad/libbad.so", compress_type=77), "method 77 is not supported"),
    "parent": (adding("../../../../../escaped"), "outside the environment"),
    "absolute": (adding("/escaped"), "outside the environment"),
    "backslashes": (adding("..\\..\\escaped"), "outside the environment"),
    "data parent": (adding("bad-1.0.data/data/../../../escaped"), "outside the environment"),
    "link": (adding("bad/x", data="/", external_attr=stat.S_IFLNK << 16), "a symbolic link"),
    "nul": (adding("bad/x", filename="bad/x\0.so"), "no file can have this name"),
    "long name": (adding("a/" * 3000 + "x.py"), "no file can have this name"),
    "twice": (adding("bad/libbad.so"), "two members of this name"),
    "twice by spelling": (adding("bad/.//libbad.so"), "two members of this name"),
    "twice by data": (adding("bad-1.0.data/platlib//bad/libbad.so"), "two members of this name"),
    "huge member": (adding("bad/x.so", file_size=5 * GB), "more than 4 GB"),
    "huge wheel": (adding(*"abcdefghi", file_size=4 * GB), "more than 32 GB"),
    "expansion": (adding(*"abcd", file_size=GB), "more than 100 times the packed size"),
    "overlap": (adding("bad/x.so", header_offset=0), "its members overlap"),
    "beyond the end": (adding("bad/x.so", compress_size=GB), "a member lies outside the archive"),
    "smaller than said": (claiming("bad/libbad.so", file_size=MB), "size or checksum"),
    **{
        f"larger than said {m}": (hiding_a_tail(m), "larger than the archive says") for m in METHODS
    },
    "huge metadata": (claiming(METADATA, file_size=17 * MB), "METADATA is larger than 16 MB"),
    "many requirements": (requiring(["a"] * 10_001), "more than 10,000 requirements"),
    "nested marker": (requiring(["a; " + "(" * 2000]), "more than 100 parentheses"),
    "huge source": (adding("bad/x.py", file_size=65 * MB), "source of more than 64 MB"),
    "many sources": (adding("a.py", "b.py", file_size=60 * MB), "its Python sources would unpack"),
}


def patched(offset, layout, *values, data=LIBRARY):
    data = bytearray(data)
    struct.pack_into("<" + layout, data, offset, *values)
    return bytes(data)


def tagged(tag, value):
    """The library with another value for one of its dynamic tags."""
    [start] = struct.unpack_from("<Q", LIBRARY, 64 + 56 + 8)
    tags = [each for each, _ in struct.iter_unpack("<QQ", LIBRARY[start:])]
    return patched(start + 16 * tags.index(tag) + 8, "Q", value)


def with_overlapping_names():
    names = ["x" * 20_000, *(f"f{number}" for number in range(200))]
    data = bytearray(shared_object("x86_64", "libbad.so", names))
    [longest] = struct.unpack_from("<I", data, 256 + 24)
    for number in range(1, len(names) + 1):
        struct.pack_into("<I", data, 256 + 24 * number, longest + number)
    return bytes(data)


LIBRARIES = {
    "cut": (LIBRARY[:300], "the file is cut short"),
    "text": (b"nonsense", "not an ELF file"),
    "object file": (patched(16, "H", 1), "is not a shared object"),
    "no segment": (patched(56, "H", 0), "has no loadable segment"),
    "header size": (patched(54, "H", 0), "program headers have the wrong size"),
    "segments": (patched(56, "H", 0xFFFF), "more than 256 segments"),
    "strings": (tagged(10, 1 << 62), "the string table runs past its end"),
    "relocations": (tagged(8, 1 << 62), "a relocation table runs past its end"),
    "symbols": (patched(256 + 48 + 4, "I", 1 << 31), "more than 4,000,000 symbols"),
    "tags": (shared_object("x86_64", "a", needed=["b"] * 3000), "more than 2,048 dynamic tags"),
    "name": (shared_object("x86_64", "a", needed=["b" * 5000]), "more than 4,096 bytes in one"),
    "shared names": (with_overlapping_names(), "names overlap too much"),
}


@pytest.fixture
def refused(cli, tmp_path, monkeypatch):
    """Run a command that must end with status 2 and write nothing, and give what it said."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))

    def run(*arguments):
        before = set(tmp_path.rglob("*"))
        result = cli(*arguments)
        assert result.status == 2, result
        assert set(tmp_path.rglob("*")) == before
        return " ".join((result.out + result.err).split())

    return run


@pytest.fixture(params=ARCHIVES)
def spoilt(request, lab):
    spoil, message = ARCHIVES[request.param]
    spoil(wheel := sound(lab))
    return wheel, message


def test_scan_refuses_a_bad_archive(spoilt, refused):
    wheel, message = spoilt

    assert message in refused("scan", "--no-cache", wheel)


@pytest.mark.slow
def test_every_other_command_refuses_it(spoilt, refused, lab):
    wheel, message = spoilt
    other = lab.wheel(module("other", ""))

    assert message in refused("check", wheel)
    assert message in refused("check", other, "--with", wheel)
    assert message in refused("repair", wheel, "--wheel-dir", "out")
    assert message in refused("repair", other, "--wheel-dir", "out", "--with", wheel)
    assert message in refused("scan", "--no-cache", sound(lab), "--baseline", wheel)


def test_check_installs_nothing_beside_a_bad_wheel(lab, reported, tmp_path):
    adding("bad/data.txt", CRC=1)(wheel := sound(lab))
    result = reported("check", wheel, lab.wheel(module("eager", f"open('{tmp_path}/ran', 'w')")))

    assert (result.status, result["verdict"], result["runs"]) == (2, "incomplete", [])
    assert result["skipped"][0]["file"] == f"{wheel.name}: bad/data.txt"
    assert not (tmp_path / "ran").exists()


def test_a_large_member_that_is_no_library_is_not_unpacked(lab, refused):
    adding("bad/x.so", data=bytes(10_000), file_size=2 * GB)(wheel := sound(lab))

    assert "not an ELF file" in refused("scan", "--no-cache", wheel)


def test_too_many_members(lab, refused, monkeypatch):
    monkeypatch.setattr(limits, "MAX_MEMBERS", 4)

    assert "more than 4 members" in refused("scan", "--no-cache", sound(lab))


@pytest.mark.parametrize("kind", LIBRARIES)
def test_scan_refuses_a_bad_library(lab, refused, kind):
    data, message = LIBRARIES[kind]
    wheel = lab.wheel(Package("bad", {"bad/__init__.py": "", "bad/libbad.so": data}))

    assert message in refused("scan", "--no-cache", wheel)


@pytest.mark.slow
@pytest.mark.parametrize("kind", sampled(LIBRARIES, 3))
def test_every_other_command_refuses_the_library(lab, refused, kind):
    data, message = LIBRARIES[kind]
    wheel = lab.wheel(Package("bad", {"bad/__init__.py": "", "bad/libbad.so": data}))

    assert message in refused("repair", wheel, "--wheel-dir", "out")
    assert message in refused("scan", "--no-cache", sound(lab), "--baseline", wheel)
    if kind in ("cut", "symbols"):
        assert message in refused("check", wheel)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_of_compression_is_read(lab, method):
    data = os.urandom(40_000) + bytes(200_000) + b"end"
    adding("bad/é", data=data, method=method)(path := sound(lab))
    [wheel] = wheels_at(str(path))

    assert (Archive(wheel).read("bad/é"), Archive(wheel).read("bad/é", 4)) == (data, data[:4])
    assert find_problems(wheel) == []


@pytest.mark.slow
def test_a_library_padded_with_zeros_is_no_bomb(lab, scan):
    result = scan(Package("padded", {"padded/libbad.so": LIBRARY + bytes(300 * MB)}))

    assert (result.status, result["skipped"]) == (0, [])


def test_cycles_of_needs_requirements_and_imports_end(scan):
    def package(name, other):
        files = {
            f"{name}/__init__.py": opens("liba.so") + f"import {other}, {name}\nx = y\ny = x\n",
            f"{name}/liba.so": shared_object("x86_64", "liba.so", "a", "b", ["libb.so", "liba.so"]),
            f"{name}/libb.so": shared_object("x86_64", "libb.so", "b", "a", ["liba.so"]),
        }
        return Package(name, files, requires=[other, name])

    result = scan(package("one", "two"), package("two", "one"))

    assert (result.status, result["findings"], result["skipped"]) == (0, [], [])


def test_a_requirement_that_cannot_be_evaluated_is_left_out(scan):
    result = scan(Package("odd", {}, requires=["a; 'x' in extras", "b; 'x' == 'y'", "?"]))

    assert (result.status, result["skipped"]) == (0, [])


FANS = "".join(f"def f{n}():\n" + f"    f{n + 1}()\n" * 40 for n in range(7))
SOURCES = {
    "calls that fan out": FANS + "f0()\n",
    "names that fan out": "".join(f"a{n + 1} = [{f'a{n},' * 60}]\n" for n in range(6)) + "if a6: 0",
    "deep attributes": "a" + ".b" * 1500 + "()\n",
    "deep branches": "if a: 0\n" + "elif a: 0\n" * 1200,
    "too large to parse": "#" * (limits.MAX_PARSED_SIZE + 1),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_a_source_that_cannot_be_followed_still_shows_its_global_load(scan, kind):
    source = opens("libbad.so", "RTLD_GLOBAL") + SOURCES[kind]
    result = scan(Package("bad", {"bad/__init__.py": source.encode(), "bad/libbad.so": LIBRARY}))

    assert (result.status, [each["rule"] for each in result["findings"]]) == (0, ["global-load"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "piece"),
    [
        ("try:\n", " import a\n"),
        ("", "import a;"),
        ("# ", "import "),
        ("import ", "a."),
        ("import from", "     "),
    ],
)
def test_imports_behind_a_flood_are_found(scan, head, piece):
    """Work that grew with the square of these sources would take hours."""
    files = {
        "bad/__init__.py": f"{head}{piece * 100_000}\nimport bad.inner\n".encode(),
        "bad/inner.py": opens("libbad.so", "RTLD_GLOBAL"),
        "bad/libbad.so": shared_object("x86_64", "libbad.so", ["inflate", "inflateEnd"]),
    }

    assert scan(Package("bad", files)).errors == ["global-load"]
