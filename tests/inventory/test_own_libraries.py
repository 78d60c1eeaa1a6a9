"""Libraries that no built-in signature knows, and the signatures of a project."""

import dataclasses
import json
from pathlib import Path

import pytest

import wheelguard
from tests.support.foreign_lab import MACOS, WINDOWS, ForeignLab, needs_clang, needs_mingw
from tests.support.lab import Package
from tests.support.specimens import extension
from wheelguard.inventory import signature, signature_files, slow_patterns
from wheelguard.plugin import worker
from wheelguard.plugin.options import PluginOptions

CODEC = """
const char *acme_version(void) { return "acmecodec version 7.1.0"; }
int acme_encode(int x) { return x + 1; }
"""
SIGNATURE = """[acmecodec]
files = ['libacmecodec']
defines = ['acme_encode']
symbols = 'acme_'
versions = [{ after = ['acmecodec version '] }]
"""


def configure(text="", signatures=None, **options):
    if signatures is not None:
        Path("acme.toml").write_text(signatures, **options)
        text += '\nsignatures = ["acme.toml"]'
    Path("pyproject.toml").write_text(f"[tool.wheelguard]\n{text}")


def acme(lab, name="libacmecodec.so.2", source=CODEC, module_source=""):
    """A package whose extension needs a library that has the project's name."""
    codec = lab.compile(name, source)
    package = extension(lab, "acme", module_source, "", codec, "-Wl,-rpath,$ORIGIN")
    return dataclasses.replace(package, files={**package.files, f"acme/{name}": codec})


def bundled(result):
    libraries = result["distributions"][0]["libraries"]
    return {copy["name"]: copy["version"] for copy in libraries if copy["linkage"] != "system"}


def changes(result):
    return [(c["kind"], c["name"], c["before"], c["after"]) for c in result["changes"]]


@pytest.mark.parametrize(
    ("file", "name", "version"),
    [
        ("x.libs/libacme-0123abcd.so.2.3.0", "libacme", "2.3.0"),
        ("libacme-01234567.so", "libacme", None),
        ("libacme.so.20240101", "libacme", "20240101"),
        ("libelf-0-3d9de92a.176.so", "libelf", "0.176"),
        ("libdbus-1-5d678da9.so.3.14.14", "libdbus", "3.14.14"),
        ("libacme-1.2.3.so.0", "libacme", "1.2.3"),
        ("libmp3x264.so", "libmp3x264", None),
        ("libacme.1.2.dylib", "libacme", "1.2"),
        ("libacme.A.dylib", "libacme", None),
        ("libass-9-eec2614a525d8dd3c69c893cec95e434.dll", "libass", "9"),
        ("Acme-1_1-x64.DLL", "acme", "1.1"),
        ("acme-x86_64.dll", "acme", None),
        ("acme_x86.dll", "acme", None),
        ("cublas64_12.dll", "cublas", "12"),
    ],
)
def test_a_name_gives_only_the_version_that_it_shows(file, name, version):
    assert (signature.stem(file), signature.version_in_name(file)) == (name, version)


def test_an_unknown_library_is_in_every_inventory(lab, cli, reported):
    package = acme(lab)
    package.files["acme/libopened.so"] = lab.compile("libopened.so", "int opened;")
    package.files["acme/ops.so"] = lab.compile("ops.so", "")
    wheel = lab.wheel(package)

    result = reported("scan", wheel)
    assert bundled(result) == {"libacmecodec": "2", "libopened": None}
    assert "unlisted-license" not in [finding["rule"] for finding in result["findings"]]
    assert "libacmecodec.so.2" in cli("scan", wheel).out
    assert "libacmecodec" in cli("scan", wheel, "--format=html").out
    sbom = json.loads(cli("scan", wheel, "--format=cyclonedx").out)
    [component] = [entry for entry in sbom["components"] if entry["name"] == "libacmecodec"]
    assert component["version"] == "2"
    assert {"name": "wheelguard:soname", "value": "libacmecodec.so.2"} in component["properties"]
    assert not {"cpe", "licenses"} & component.keys()


@needs_clang
@needs_mingw
def test_unknown_and_own_libraries_on_windows_and_macos(tmp_path, reported):
    lab = ForeignLab(tmp_path / "foreign")
    dll = lab.dll(f"libacmecodec-2-{'0a' * 16}.dll", CODEC)
    dylib = lab.dylib("libacmecodec.2.dylib", CODEC)
    wheels = [
        lab.wheel(Package("acme", {f"acme.libs/{dll.name}": dll}), WINDOWS),
        lab.wheel(Package("acme", {f"acme/{dylib.name}": dylib}), MACOS),
    ]
    for wheel in wheels:
        assert bundled(reported("scan", wheel)) == {"libacmecodec": "2"}
    configure(signatures=SIGNATURE)
    for wheel in wheels:
        assert bundled(reported("scan", wheel)) == {"acmecodec": "7.1.0"}


def test_deny_takes_the_name_and_the_version_of_the_file(lab, reported):
    wheel = lab.wheel(acme(lab))
    expected = {
        "acmecodec": ["error"],
        "libacmecodec.so.2": ["error"],
        "acmecodec<3": ["error"],
        "acmecodec<2.4": ["warning"],
        "acmecodec<2.0": [],
        "acmecodek": [],
    }
    for entry, severities in expected.items():
        configure(f'deny = ["{entry}"]')
        result = reported("scan", wheel)
        denied = [found for found in result["findings"] if found["rule"] == "denied-library"]
        assert [found["severity"] for found in denied] == severities, entry
    assert "Did you mean acmecodec?" in result["untested"][0]


def test_the_comparison_has_versions_exports_and_glibc(lab, cli, reported):
    old = lab.wheel(acme(lab, module_source='#include <stdio.h>\nvoid say(void) { puts(""); }\n'))
    # The extension of the new release needs a function that glibc 2.25 has added.
    newer = "#include <sys/random.h>\nlong seed(void *to) { return getrandom(to, 1, 0); }\n"
    new = lab.wheel(acme(lab, "libacmecodec.so.3", CODEC + "int acme_decode;", newer))
    cli("scan", old, "--format=json", "--output=known.json")

    for baseline in (old, "known.json"):
        found = {
            c["name"]: c
            for c in reported("scan", new, "--baseline", baseline)["changes"]
            if c["kind"] != "library"
        }
        assert found["glibc"]["after"] == "GLIBC_2.25"
        assert found["acme/core"]["symbols"] == ["seed"]
        assert found["libacmecodec"]["symbols"] == ["acme_decode"]
    text = cli("scan", new, "--baseline", old).out
    assert "libacmecodec changed from 2 (vendored) to 3 (vendored)" in text
    assert "acme/core exports 1 new name: seed" in text
    assert "needs a newer glibc: GLIBC_2.25" in text
    assert "newer glibc" not in cli("scan", old, "--baseline", new).out


def test_check_compares_exports_too(lab, reported):
    old, new = (lab.wheel(acme(lab, module_source=code)) for code in ("", "int added;\n"))
    result = reported("check", new, "--baseline", old)
    assert [change["symbols"] for change in result["changes"]] == [["added"]]


def test_beyond_the_limit_exports_are_only_counted(lab, reported):
    many = "".join(f"char n{number};" for number in range(5001))
    old, new = (lab.wheel(acme(lab, source=many + more)) for more in ("", "char more;"))
    result = reported("scan", new, "--baseline", old)
    assert changes(result) == [("exports", "libacmecodec", "5001 names", "5002 names")]
    assert "n5000" not in json.dumps(result["distributions"])


def test_a_known_library_with_no_version_is_compared_by_its_files(lab, reported):
    old, new = (lab.wheel(acme(lab, f"libgfortran-{n * 8}.so.{n}")) for n in "35")
    assert changes(reported("scan", new, "--baseline", old)) == [
        ("file", "libgfortran", "libgfortran.so.3", "libgfortran.so.5")
    ]


def test_a_new_file_of_a_library_is_listed_beside_its_new_version(lab, reported):
    source = "int WebPGetDecoderVersion(void) { return %s; }"
    old = acme(lab, "libwebp.so.7.1.3", source % "0x010202", "")
    new = acme(lab, "libwebp.so.7.1.8", source % "0x010302", "")
    new.files["acme/libsharpyuv.so.0"] = lab.compile("libsharpyuv.so.0", "")
    found = changes(reported("scan", lab.wheel(new), "--baseline", lab.wheel(old)))
    assert found[0][:2] == ("library", "libwebp")
    assert found[1] == ("file", "libwebp", None, "libsharpyuv.so.0")


def test_what_wheelguard_has_learned_since_the_baseline_is_no_change(lab, reported):
    wheel = lab.wheel(acme(lab))
    report = reported("scan", wheel).report
    Path("unknown.json").write_text(json.dumps(report))
    [dist] = report["distributions"]
    del dist["symbol_versions"], dist["exports"]
    dist["libraries"] = []  # as release 0.1.0 wrote it
    Path("released.json").write_text(json.dumps(report))

    assert changes(reported("scan", wheel, "--baseline=released.json")) == []
    configure(signatures=SIGNATURE)
    assert changes(reported("scan", wheel, "--baseline=unknown.json")) == []


def test_both_caches_notice_a_changed_signature(lab, reported):
    environment = lab.environment(acme(lab))
    for name in ("acmecodec", "acmecoded"):
        configure(signatures=SIGNATURE.replace("[acmecodec]", f"[{name}]"))
        assert bundled(reported("scan", "--python", environment)) == {name: "7.1.0"}
    configure()
    assert bundled(reported("scan", "--python", environment)) == {"libacmecodec": "2"}


def test_every_command_uses_the_signatures(lab, cli, reported, monkeypatch):
    environment = lab.environment(acme(lab))
    python = environment / "bin/python"
    configure('deny = ["acmecodec==7.1"]', SIGNATURE, encoding="utf-8-sig", newline="\r\n")
    Path("docs").mkdir()
    monkeypatch.chdir("docs")

    assert reported("check", "acme", "--python", python).errors == ["denied-library"]
    assert reported("run", after=["--", python, "-c", "import acme"]).errors == ["denied-library"]
    assert not wheelguard.scan("acme", python=python).ok
    assert "acmecodec 7.1.0" in cli("fix", "acme", "--python", python, "--wheel-dir=out").out

    # In a real session, the plugin's worker is a process of its own.
    monkeypatch.setattr("wheelguard.inventory.signature._own_in_use", signature.NO_OWN_SIGNATURES)
    options = PluginOptions(targets=["acme"], python=str(python), root=str(Path.cwd()), timeout=60)
    assert "acmecodec 7.1.0" in worker.order(options, ["acme"], is_full=True).text


def test_a_signature_needs_only_the_name_of_the_file(lab, reported):
    configure(signatures="[Acme]\nfiles = ['libacmecodec']")
    assert bundled(reported("scan", lab.wheel(acme(lab, "libacmecodec.so")))) == {"Acme": None}


FILES = "[a]\nfiles = ['liba']\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", " has no signature"),
        ("[a", " is not valid TOML"),
        ("files = ['liba']", ": files must be in a table"),
        ("[a]", ": a can match no file"),
        ("[ZLIB]\nfiles = ['liba']", ": ZLIB has the name of the built-in signature zlib"),
        ("[a]\nfile = ['liba']", ": a.file is not a known key. Did you mean files?"),
        ("[a]\nfiles = 'liba'", ": a.files must be a list"),
        ("[a]\nfiles = ['liba.so.2']", ": a.files has 'liba.so.2'. Write 'liba'"),
        ("[a]\nfiles = ['libz']", ": a.files has 'libz', which matches a file of zlib"),
        ("[a]\ntexts = ['a long text']", ": a.texts must be a list of lists"),
        ("[a]\ntexts = [['short']]", ": a.texts has 'short', but a text needs at least 7"),
        ("[a]\ntexts = [['a text \\u20ac', \"a text \\u20ac\"]]", ": a.texts has 'a text "),
        (FILES + "symbols = 'a('", ": a.symbols is not a valid regular expression"),
        (FILES + "symbols = '(?i)a'", ": a.symbols cannot start with flags"),
        (FILES + "symbols = 'a|'", ": a.symbols is 'a|', which matches every symbol"),
        (FILES + "symbols = 'acme_(\\w+)+x'", ": a.symbols is too slow"),
        (FILES + "versions = [{ pattern = 'v(\\d+\\.?)+' }]", ": a.versions.pattern is too slow"),
        (FILES + "versions = [{ afer = ['version'] }]", ": a.versions.afer is not a known key"),
        (FILES + "versions = [{ file = 'a' }]", ": a.versions.file needs parentheses"),
        (FILES + "fork_of = 'a'", ": a.fork_of is 'a', which is neither"),
        (FILES + "license = 'our own'", ": a.license is 'our own', which is no SPDX"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_cause(cli, monkeypatch, text, message):
    monkeypatch.setattr(slow_patterns, "_TIME_LIMIT", 1)
    configure(signatures=text)
    result = cli("report", "saved.json")
    assert result.status == 2
    assert f"acme.toml{message}" in " ".join(result.err.split())


def test_the_built_in_signatures_have_the_same_format(monkeypatch):
    monkeypatch.setattr(signature_files, "built_in", dict)
    files = sorted(Path(signature.__file__).with_name("signatures").glob("*.toml"))
    assert signature_files.read_own(files).signatures == tuple(signature.built_in().values())


def test_portaudio_and_cudnn_are_known(lab, reported):
    audio = """
    const char *texts[] = {"PortAudio V19.6.0-devel, revision unknown",
        "Illegal combination of I/O devices", "Can't read from a callback stream"};
    """
    cudnn = "const int cudnn_graph_version = 0x090100;"
    package = acme(lab, "libcudnn_graph.so.9", cudnn, audio)
    assert bundled(reported("scan", lab.wheel(package))) == {
        "cudnn": "9.1.0",
        "portaudio": "19.6.0",
    }
