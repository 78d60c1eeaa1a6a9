"""`check --with-popular`, with tiny stand-ins under the neighbours' names."""

import dataclasses
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.lab import EXTENSION, Package, module, opens, site_packages
from tests.support.manual import ROOT
from tests.support.specimens import LIBRARY, SELF_TEST, USER, tally
from wheelguard.install import popular_packages
from wheelguard.install.global_loaders import GlobalLoader, global_loaders
from wheelguard.inventory.signature import signatures

pytestmark = pytest.mark.slow

EVERYONE = popular_packages.neighbours()


@pytest.fixture
def serve(lab, monkeypatch):
    """Put packages into the only index. The list shrinks to those, and the ``absent``."""
    folder = lab.folder / "index"
    folder.mkdir()
    settings = lab.file("uv.toml", f"no-index = true\nfind-links = ['{folder}']")
    monkeypatch.setenv("UV_CONFIG_FILE", str(settings))
    monkeypatch.delenv("UV_OFFLINE")

    def run(*packages, absent=()):
        names = {*absent, *(package.name for package in packages)}
        served = [neighbour for neighbour in EVERYONE if neighbour.name in names]
        monkeypatch.setattr(popular_packages, "neighbours", lambda: served)
        for package in packages:
            shutil.move(lab.wheel(package), folder)
        return folder

    return run


def reasons(result):
    return {skipped["file"]: skipped["reason"] for skipped in result["skipped"]}


def fix_statuses(finding):
    return {(fix["distribution"], fix["status"]) for fix in finding["fixes"]}


def test_the_page_lists_the_neighbours():
    page = " ".join((ROOT / "docs/publishers-reference.md").read_text().split())
    *names, last = (neighbour.name for neighbour in EVERYONE)

    assert f"{', '.join(names)} and {last}." in page
    for loader in global_loaders():
        assert f"| {loader.name} {loader.version}" in page
        assert all(signatures()[name].family.name == name for name in loader.libraries)


@pytest.fixture
def beside_loader(lab, serve, reported, monkeypatch):
    """`loud` makes an LZ4 global that has one of the two functions, and another layout."""
    known = GlobalLoader("loud", "1.0", "loud", {"lz4": "1.0"})
    gone = GlobalLoader("gone", "1.0", "gone", {"lz4": ""})
    unrelated = GlobalLoader("far", "1.0", "far", {"qt": ""})
    monkeypatch.setattr(popular_packages, "global_loaders", lambda: (known, gone, unrelated))
    old = lab.compile("liblz4-0123abcd.so.1", "int LZ4_createStream(void) { return 1; }")
    source = "int LZ4_createStream(void) { return 2; } int LZ4_decompress_safe(void) { return 2; }"
    user = """int LZ4_createStream(void), LZ4_decompress_safe(void);
        int works(void) { return LZ4_createStream() == LZ4_decompress_safe(); }"""

    def run(file, *options, is_dependency=False):
        package = lab.native("mine", user, lab.compile(file, source))
        served = [lab.native("loud", "int x;", old, mode="RTLD_GLOBAL")]
        if is_dependency:
            served.append(package)
            package = lab.native("outer", "int x;", then="import mine")
            package.files["outer/liblz4-89abcdef.so.1"] = lab.compile(
                "liblz4-89abcdef.so.1", source
            )
            package.requires = ["mine"]
        serve(*served)
        return reported("check", lab.wheel(package), "--with-popular", *options)

    return run


@pytest.mark.parametrize(
    ("file", "diagnosis", "is_dependency", "severity"),
    [
        ("liblz4.a", [], False, "error"),
        ("liblz4.a", ["--no-diagnose"], False, "error"),
        ("liblz4-89abcdef.so.1", ["--no-diagnose"], False, "warning"),
        ("liblz4.a", ["--no-diagnose"], True, "warning"),
    ],
)
def test_who_can_fix_it_decides_the_severity(
    lab, beside_loader, file, diagnosis, is_dependency, severity
):
    probe = lab.file("use.py", "import mine; assert mine.lib.works()")
    result = beside_loader(file, "--probe", probe, *diagnosis, is_dependency=is_dependency)

    [finding] = result.findings(rule="split-library")
    assert finding["severity"] == severity
    assert result.status == (1 if severity == "error" else 0)
    assert finding["distributions"] == ["loud", "mine"]
    assert ("loud has to fix it" in finding["message"]) == (severity == "warning")
    assert reasons(result) == {"gone": "the index does not have it"}
    assert not any("No --probe" in note for note in result["notes"])
    if not diagnosis:
        assert ("mine", "verified") in fix_statuses(finding)


def test_a_static_copy_whose_hiding_does_not_help_is_a_warning(lab, serve, reported, monkeypatch):
    """A second file of the wheel has the same split, in a vendored copy that cannot be hidden."""
    known = GlobalLoader("loud", "1.0", "loud", {"lz4": ""})
    monkeypatch.setattr(popular_packages, "global_loaders", lambda: (known,))
    old = lab.compile("liblz4-0123abcd.so.1", "int LZ4_createStream(void) { return 1; }")
    serve(lab.native("loud", "int x;", old, mode="RTLD_GLOBAL"))
    source = "int LZ4_createStream(void) { return 2; } int LZ4_decompress_safe(void) { return 2; }"
    user = """int LZ4_createStream(void), LZ4_decompress_safe(void);
        int works(void) { return LZ4_createStream() == LZ4_decompress_safe(); }"""
    then = "assert ctypes.CDLL(os.path.dirname(__file__) + '/libother.so').works()"
    mine = lab.native("mine", user, lab.compile("liblz4.a", source), then=then)
    vendored = lab.compile("liblz4-89abcdef.so.1", source)
    other = lab.native("mine", user, vendored)
    mine.files["mine/libother.so"] = other.files["mine/libmine.so"]
    mine.files[f"mine.libs/{vendored.name}"] = vendored
    result = reported("check", lab.wheel(mine), "--with-popular")

    [finding] = result.findings(rule="split-library")
    assert (result.status, finding["severity"], finding["evidence"]) == (0, "warning", "proven")
    assert ("mine", "failed") in fix_statuses(finding)


def test_a_harmless_binding_to_the_neighbour_is_a_note(lab, serve, reported, monkeypatch):
    known = GlobalLoader("loud", "1.0", "loud", {"lz4": ""})
    monkeypatch.setattr(popular_packages, "global_loaders", lambda: (known,))
    source = "int LZ4_decompress_safe(void) { return 1; }"
    user = "int LZ4_decompress_safe(void); void *unpack = LZ4_decompress_safe;"
    serve(lab.native("loud", user, lab.compile("liblz4-0123abcd.so", source), mode="RTLD_GLOBAL"))
    mine = lab.native("mine", user, lab.compile("liblz4-89abcdef.so", source))
    result = reported("check", lab.wheel(mine), "--with-popular", "--fail-on=warning")

    assert result.status == 0
    [finding] = result.findings(rule="interposed-library")
    assert finding["severity"] == "note"


def test_without_a_probe_a_pass_covers_only_the_import(beside_loader):
    result = beside_loader("liblz4.a", "--no-diagnose")

    assert result.status == 0
    assert (
        "Chosen for making a library global that the targets also use: loud (lz4)."
        in result["notes"]
    )
    assert any("a pass covers only the import of mine" in note for note in result["notes"])


def test_a_publishers_day(lab, serve, reported, monkeypatch):
    """The extension is opened globally with a libtally, and has a static LZ4 that it exports."""
    monkeypatch.setenv("PATH", f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}")
    serve(tally(lab, "duckdb", 2, then=SELF_TEST))
    outside = lab.compile("libtally.so.1", LIBRARY, "-DRELEASE=1")
    lz4 = lab.compile("liblz4.a", "int LZ4_decompress_safe(void) { return 7; }")
    source = EXTENSION.replace("NAME", "core") + USER
    source += "int LZ4_decompress_safe(void), (*unpack)(void) = LZ4_decompress_safe;"
    lines = opens("core.so", "RTLD_GLOBAL", "from . import core").splitlines()

    def release(folder, *flags):
        core = lab.compile("core.so", source, outside, lz4, "-DRELEASE=1", *flags)
        built = lab.wheel(
            Package("mine", {"mine/__init__.py": "\n".join(lines), "mine/core.so": core})
        )
        repair = [sys.executable, "-m", "auditwheel", "repair", "-w", folder, built]
        env = {**os.environ, "LD_LIBRARY_PATH": str(outside.parent)}
        subprocess.run(repair, env=env, check=True, capture_output=True)
        scanned = reported("scan", folder, "--fail-on=warning")
        return scanned, reported("check", folder, "--with-popular")

    scanned, checked = release("first")
    assert (scanned.status, checked.status) == (1, 1)
    [conflict] = checked.findings("error")
    assert (conflict["rule"], conflict["evidence"]) == ("split-library", "proven")
    assert conflict["orders"] == [["mine", "duckdb"]]
    assert any(copy["file"].startswith("mine.libs/libtally-") for copy in conflict["copies"])

    fix = next(fix for fix in conflict["fixes"] if fix["distribution"] == "mine")
    lines[conflict["location"]["line"] - 1] = fix["text"].splitlines()[1]
    [leak] = scanned.findings(rule="leaked-symbols")
    [flags] = shlex.split(leak["fixes"][0]["text"].splitlines()[1])
    scanned, checked = release("second", flags.removeprefix("LDFLAGS="))
    assert (scanned.status, checked.status) == (0, 0)
    # The flag hides LZ4, and not the extension's own two names.
    [own_names] = checked.findings(rule="leaked-symbols")
    assert (own_names["severity"], own_names["symbols"]) == ("note", ["add", "unpack"])
    assert {each["rule"] for each in checked["findings"]} <= {"unlisted-license", "leaked-symbols"}
    assert checked.outcomes == {"mine": "ok", "mine duckdb": "ok", "duckdb mine": "ok"}
    assert "before and after 1 popular package: duckdb 1.0." in checked["coverage"]


def test_neighbours_that_cannot_be_checked_are_skipped(lab, serve, reported):
    mine = Package("pandas", {"psycopg2/__init__.py": "", "shared.py": "1"}, requires=["helper<2"])
    folder = serve(
        module("helper", ""),
        dataclasses.replace(module("helper", ""), version="2.0"),
        module("numpy", ""),
        Package("pyarrow", {"pyarrow/__init__.py": ""}),
        module("av", "raise ImportError('no luck')"),
        Package("duckdb", {"duckdb/__init__.py": ""}, requires=["helper>=2"]),
        Package("grpcio", {"grpc/__init__.py": "", "shared.py": "2"}),
        absent=["pandas", "psycopg2-binary", "h5py", "lxml", "scipy"],
    )
    shutil.move(lab.wheel(module("h5py", ""), "cp27-cp27m-manylinux1_i686"), folder)
    (folder / "scipy-1.0.tar.gz").write_text("never opened")
    environment = lab.environment()
    result = reported("check", lab.wheel(mine), "--with-popular", "--python", environment)

    assert (result.status, result["findings"]) == (0, [])
    expected = {
        "pandas": "it is a target",
        "psycopg2-binary": "it would overwrite psycopg2, which pandas provides",
        "grpcio": "grpcio would overwrite pandas's shared.py",
        "av": "it fails alone, in import av: ImportError: no luck",
        "pyarrow": "there is no module named 'pyarrow.parquet'",
        "duckdb": "cannot be installed beside the targets",
        "h5py": "has no wheel for this interpreter",
        "scipy": "has no wheel for this interpreter",
        "lxml": "the index does not have it",
    }
    assert reasons(result).keys() == expected.keys()
    for name, words in expected.items():
        assert words in reasons(result)[name]
    assert not list(site_packages(environment).glob("*.dist-info"))


def test_what_neighbours_do_to_each_other_does_not_fail(lab, serve, reported):
    serve(tally(lab, "h5py", 1, "RTLD_GLOBAL"), tally(lab, "duckdb", 2, then=SELF_TEST))
    mine = Package("mine", {"mine/__init__.py": "import h5py"}, requires=["h5py"])
    options = ["--with-popular", "--fail-on=warning", "--no-diagnose"]
    result = reported("check", lab.wheel(mine), *options)

    assert (result.status, result.outcomes["mine duckdb"]) == (0, "error")
    [finding] = result["findings"]
    assert (finding["rule"], finding["severity"]) == ("split-library", "note")
    assert "h5py and duckdb conflict with each other" in result["notes"][0]


def test_a_neighbour_that_changes_a_dependency(lab, serve, reported):
    old = dataclasses.replace(module("helper", ""), version="0.9")
    serve(old, module("helper", "new = 1"), Package("h5py", {"h5py.py": ""}, requires=["helper<1"]))
    mine = Package("mine", {"mine.py": "from helper import new"}, requires=["helper"])
    result = reported("check", lab.wheel(mine), "--with-popular", "--no-diagnose")

    [finding] = result.findings("error")
    assert "It fails once h5py is installed" in finding["message"]
    assert result.outcomes["mine"] == "error"


def test_a_probe_that_fails_without_neighbours_counts_once(lab, serve, reported):
    serve(module("mine", ""), module("av", ""))
    probes = ["--probe", lab.file("bad.py", "1 / 0"), "--probe", lab.file("good.py", "")]
    result = reported("check", "mine", "--with=mine", "--with-popular", "--no-diagnose", *probes)

    assert [finding["orders"] for finding in result.findings("error")] == [[["mine"]]]
    names = [probe["name"] for probe in result.run("av", "mine")["probes"]]
    assert "good.py" in names
    assert "bad.py" not in names
    # The stand-in cannot decode, which is not the publisher's fault either.
    assert "av fails av.open:png" in result["notes"][0]


def test_no_neighbour_at_all_is_incomplete(lab, serve, reported):
    serve(absent=["av"])
    result = reported("check", lab.wheel(module("mine", "")), "--with-popular")

    assert (result.status, result["verdict"]) == (2, "incomplete")


@pytest.mark.parametrize("status", [None, 401, 503])
def test_an_index_that_does_not_answer_is_an_error(lab, cli, monkeypatch, status):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(status)

    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://127.0.0.1:{server.server_port}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setenv("UV_OFFLINE", "0" if status else "1")
        try:
            result = cli("check", lab.wheel(module("mine", "")), "--with-popular")
        finally:
            server.shutdown()

    assert (result.status, result.out) == (2, "")
    assert "could not install numpy for --with-popular" in result.err


def test_an_installed_target_is_refused(lab, cli):
    result = cli("check", "mine", "--with-popular", "--python", lab.environment(module("mine", "")))

    assert result.status == 2
    assert "Give a wheel as the target" in result.err
