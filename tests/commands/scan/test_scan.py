"""`scan`: its inputs, its verdicts and its cache."""

import io
import os
import shutil
import textwrap
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

import wheelguard
from tests.support.foreign import MACHINES, shared_object
from tests.support.lab import Package, module, opens, site_packages
from tests.support.specimens import split_pair, tally
from wheelguard.commands.scan import groups

ZLIB = ["inflate", "inflateEnd", "inflateInit2_"]


def foreign_pair(machine):
    def package(name, exports, version, mode):
        soname = f"libz-{len(exports):08x}.so.1"
        banner = f" inflate {version} Copyright 1995 Mark Adler "
        files = {
            f"{name}/__init__.py": opens("libown.so", mode),
            f"{name}/libown.so": shared_object(machine, f"lib{name}.so", (), exports, [soname]),
            f"{name}/{soname}": shared_object(machine, soname, exports, text=banner),
        }
        return Package(name, files)

    return (
        package("old", ZLIB, "1.2.3", "RTLD_GLOBAL"),
        package("new", [*ZLIB, "inflateReset2"], "1.2.6", "RTLD_LOCAL"),
    )


@pytest.mark.parametrize("machine", MACHINES)
def test_every_architecture(lab, reported, machine):
    old, new = foreign_pair(machine)
    tag = f"py3-none-manylinux_2_28_{machine}"
    result = reported("scan", lab.wheel(old, tag), lab.wheel(new, tag))

    assert sorted(result.errors) == ["global-load", "split-library"]
    assert result.findings(rule="split-library")[0]["symbols"] == ZLIB
    assert [(library["name"], library["version"]) for library in result.libraries("new")] == [
        ("libown", None),
        ("zlib", "1.2.6"),
    ]
    second = ELFFile(io.BytesIO(new.files["new/libown.so"]))
    assert second.elfclass == MACHINES[machine][1]
    assert second.little_endian == (MACHINES[machine][2] == "<")
    dynamic = next(second.iter_segments("PT_DYNAMIC"))
    assert next(dynamic.iter_tags()).needed == "libz-00000004.so.1"


def test_musl_gets_the_publishers_rules_only(lab, reported):
    tag = "py3-none-musllinux_1_2_aarch64"
    wheels = [lab.wheel(package, tag) for package in foreign_pair("aarch64")]
    result = reported("scan", *wheels)

    assert result.errors == ["global-load"]
    assert "does not cover musl" in result["notes"][0]


def test_wheels_that_never_meet_are_no_neighbours(lab, reported):
    folder = Path("dist")
    folder.mkdir()
    for package, tag in (
        (foreign_pair("s390x")[0], "py3-none-manylinux_2_28_s390x"),
        (foreign_pair("i686")[1], "cp311-none-manylinux_2_28_i686"),
        (foreign_pair("i686")[1], "cp312-none-manylinux_2_28_i686"),
    ):
        shutil.move(lab.wheel(package, tag), folder)
    result = reported("scan", folder)

    assert [finding["rule"] for finding in result["findings"]] == [
        "global-load",
        "unlisted-license",
        "unlisted-license",
    ]
    assert [dist["wheel"] for dist in result["distributions"]] == sorted(os.listdir(folder))


def test_every_two_wheels_that_could_meet_do(lab, reported):
    old, new = foreign_pair("i686")
    later = [Package(package.name, {}, "9.0") for package in (old, new)]

    def has_split(*packages, pythons=("py3-none",) * 4):
        tags = (f"{python}-manylinux_2_28_i686" for python in pythons)
        return "split-library" in reported("scan", *map(lab.wheel, packages, tags)).errors

    assert has_split(old, *later, new)
    assert has_split(old, new, pythons=["cp311-cp311", "cp39-abi3"])
    assert not has_split(old, new, pythons=["cp311-cp311", "cp312-cp312"])


def test_a_misnamed_file_in_a_folder_is_skipped(lab, reported):
    folder = lab.wheel(tally(lab, "good", 1)).parent
    (folder / "junk.whl").touch()
    result = reported("scan", folder)

    assert result["verdict"] == "incomplete"
    assert len(result["skipped"]) == 1
    assert len(result["distributions"]) == 1


def test_nothing_is_executed(lab, reported, tmp_path):
    mark = tmp_path / "ran"
    source = (
        f'#include <stdio.h>\n__attribute__((constructor)) void f(void) {{ fopen("{mark}", "w"); }}'
    )
    package = lab.native("eager", source, then=f"open({str(mark)!r}, 'w')")
    package.files["eager/sub.py"] = ""
    package.files["eager.pth"] = "import eager\n"
    environment = lab.environment(package)

    assert reported("scan", lab.wheel(package)).status == 0
    assert reported("scan", "eager.sub", "--python", environment).status == 0
    assert not mark.exists()


def test_a_hazard_that_no_import_reaches_is_a_warning(lab, reported):
    old, new = split_pair(lab)
    new.files["new/plugin.py"] = new.files["new/__init__.py"]
    new.files["new/__init__.py"] = ""
    environment = lab.environment(old, new)

    def severity(*targets):
        result = reported("scan", *targets, "--python", environment)
        return result.findings(rule="split-library")[0]["severity"]

    assert severity("old", "new") == "warning"
    assert severity("old", "new.plugin") == "error"
    assert severity() == "warning"


def test_a_global_load_that_no_import_runs_is_a_warning(lab, scan):
    old = foreign_pair("x86_64")[0]
    body = textwrap.indent(old.files["old/__init__.py"], "    ")
    old.files["old/__init__.py"] = f"def later():\n{body}"

    assert [(f["rule"], f["severity"]) for f in scan(old)["findings"]] == [
        ("global-load", "warning"),
        ("unlisted-license", "note"),
    ]


def test_with_no_target_the_publishers_rules_are_notes(lab, reported):
    result = reported("scan", "--python", lab.environment(*split_pair(lab)))

    assert result.errors == ["split-library"]
    assert result.findings(rule="global-load")[0]["severity"] == "note"


def test_a_wheel_beside_an_environment(lab, reported):
    old, new = split_pair(lab)

    assert reported("scan", lab.wheel(old), "new", "--python", lab.environment(new)).errors == [
        "split-library"
    ]


def test_a_vendored_file_without_a_signature_and_a_program(lab, scan):
    package = tally(lab, "some", 1)
    package.files["some/tool"] = shared_object("x86_64", "x", ZLIB, text=" " * 9000)
    result = scan(package)

    assert [
        (library["name"], library["linkage"], library["version"])
        for library in result.libraries("some")
    ] == [
        ("libtally", "vendored", "1"),
        ("zlib", "static", None),
    ]
    assert [(f["rule"], f["library"]) for f in result["findings"]] == [("unlisted-license", "zlib")]


def test_a_pure_wheel_is_clean_and_one_for_an_unknown_system_is_skipped(lab, reported):
    pure = lab.wheel(module("pure", ""), "py3-none-any")
    phone = lab.wheel(module("phone", ""), "py3-none-ios_13_0_arm64_iphoneos")

    assert reported("scan", pure)["verdict"] == "clean"
    assert reported("scan", phone)["verdict"] == "incomplete"
    both = reported("scan", pure, phone)
    assert (both.status, [skipped["file"] for skipped in both["skipped"]]) == (0, [str(phone)])


def flip_a_byte(wheel):
    data = bytearray(wheel.read_bytes())
    data[data.index(b"bad/libbad.so") + 400] ^= 0xFF
    wheel.write_bytes(data)


def add(name, data=b""):
    def spoil(wheel):
        with zipfile.ZipFile(wheel, "a") as archive:
            archive.writestr(name, data)

    return spoil


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda wheel: wheel.write_bytes(wheel.read_bytes()[:900]), "not a readable zip archive"),
        (lambda wheel: zipfile.ZipFile(wheel, "w").close(), "no .dist-info/METADATA"),
        (flip_a_byte, "corrupt"),
        (add("bad/other.so", b"\x7fELF\2\1"), "cut short"),
        (add("bad/other.so", b"nonsense"), "not an ELF file"),
        (add("../../escape.so"), "outside the environment"),
        (add("/etc/escape"), "outside the environment"),
    ],
)
def test_a_bad_wheel_is_incomplete_and_the_rest_is_reported(lab, reported, spoil, reason):
    bad = lab.wheel(lab.native("bad", "int x;"))
    spoil(bad)
    result = reported("scan", bad, lab.wheel(tally(lab, "good", 1)))

    assert (result.status, result["verdict"]) == (2, "incomplete")
    assert reason in result["skipped"][0]["reason"]
    assert result.libraries("good")[0]["name"] == "libtally"


def test_a_damaged_source_makes_the_scan_incomplete(lab, reported):
    wheel = lab.wheel(lab.native("bad", "int x;"))
    data = bytearray(wheel.read_bytes())
    name = b"bad/__init__.py"
    data[data.index(name) + len(name) + 10] ^= 0xFF
    wheel.write_bytes(data)
    result = reported("scan", wheel)

    assert result["verdict"] == "incomplete"
    assert [skipped["file"] for skipped in result["skipped"]] == [f"{wheel.name}: bad/__init__.py"]


def torchlike(lab, machine, **contents):
    files = {
        "vision/__init__.py": "",
        "vision/image.so": shared_object(machine, "image.so", **contents),
    }
    return lab.wheel(
        Package("vision", files, requires=["tensors"]), f"py3-none-manylinux2014_{machine}"
    )


@pytest.mark.parametrize("machine", ["aarch64", "x86_64"])
def test_require_fails_a_build_without_the_decoder(lab, reported, machine):
    wheel = torchlike(lab, machine, text="decode: not compiled with nvJPEG support")
    result = reported("scan", wheel, "--require", "nvJPEG")

    [finding] = result.findings("error")
    assert result.status == 1
    assert (finding["rule"], finding["library"]) == ("missing-capability", "nvjpeg")
    assert ("JetPack 5.1.2" in finding["message"]) == (machine == "aarch64")
    assert "CPU" in next(fix["text"] for fix in finding["fixes"] if fix["audience"] == "user")
    assert reported("scan", wheel).status == 0


def test_require_holds_when_any_target_has_it(lab, reported):
    wheel = torchlike(lab, "x86_64", references=["nvjpegCreateSimple"], needed=["libnvjpeg.so.11"])
    result = reported(
        "scan", wheel, lab.wheel(module("pure", ""), "py3-none-any"), "--require=nvjpeg"
    )

    assert (result.status, result["distributions"][0]["capabilities"]["nvjpeg"]) == (0, "present")
    assert "libnvjpeg.so.11" in result["distributions"][0]["capability_evidence"]["nvjpeg"]


def test_an_unknown_capability(lab, cli):
    result = cli("scan", lab.wheel(module("pure", "")), "--require=nvjpg")

    assert result.status == 2
    assert "Did you mean nvjpeg?" in result.err


def test_the_api(lab):
    report = wheelguard.scan(map(lab.wheel, split_pair(lab)), cache=False)

    assert (report.ok, report.findings[0].rule, report.runs) == (False, "split-library", ())


@pytest.fixture
def analyses(monkeypatch, tmp_path):
    """Has an entry for each scan that did not come from the cache."""
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", str(tmp_path / "cache"))
    calls = []
    real_analyse = groups.analyse

    def counted_analyse(*arguments, **keywords):
        calls.append(1)
        return real_analyse(*arguments, **keywords)

    monkeypatch.setattr(groups, "analyse", counted_analyse)
    return calls


def test_the_cache_is_used_unless_it_is_turned_off(lab, reported, analyses, tmp_path):
    wheels = list(map(lab.wheel, split_pair(lab)))
    fresh = reported("scan", *wheels, "--no-cache")
    assert not (tmp_path / "cache").exists()

    assert reported("scan", *wheels) == reported("scan", *wheels) == fresh
    assert len(analyses) == 2
    assert reported("scan", *wheels, "--require=png").errors[-1] == "missing-capability"


def test_a_change_that_keeps_size_and_date_is_seen(lab, reported, analyses):
    environment = lab.environment(*split_pair(lab))
    source = site_packages(environment) / "old/__init__.py"
    assert reported("scan", "--python", environment).status == 1

    before = source.stat()
    source.write_text(source.read_text().replace("RTLD_GLOBAL", "RTLD_LOCAL "))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reported("scan", "--python", environment).status == 0


def test_a_change_in_a_system_library_is_seen(lab, reported, analyses):
    system = lab.compile("libhost.so.1", "int x;")
    wheel = lab.wheel(lab.native("user", "int y;", flags=[system, f"-Wl,-rpath,{system.parent}"]))
    assert "This system has the library" in str(reported("scan", wheel).report)

    system.unlink()
    assert "This system has the library" not in str(reported("scan", wheel).report)


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9], lambda data: b"", lambda data: data.replace(b'"error"', b'"note"')],
)
def test_a_damaged_entry_changes_nothing(lab, reported, analyses, tmp_path, damage):
    wheels = list(map(lab.wheel, split_pair(lab)))
    first = reported("scan", *wheels)
    [entry] = (tmp_path / "cache/scans").iterdir()
    entry.write_bytes(damage(entry.read_bytes()))

    assert reported("scan", *wheels) == first
    assert len(analyses) == 2


def test_a_cache_that_cannot_be_written(lab, scan, monkeypatch):
    monkeypatch.setenv("WHEELGUARD_CACHE_DIR", "/dev/null/cache")

    assert scan(*split_pair(lab)).errors == ["split-library"]
