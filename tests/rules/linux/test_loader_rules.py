"""Each mechanism really fails under `check`, is predicted by `scan`, and has a quiet twin."""

import pytest

from tests.support.lab import Package, module, needs_cxx
from tests.support.replay import replay
from tests.support.specimens import (
    LIBRARY,
    capture_pair,
    gauge,
    hashed_pair,
    soname_pair,
    split_pair,
    unique_pair,
)

HIDE = "-Wl,--exclude-libs,ALL"


def between_two(result):
    return {
        (finding["rule"], finding["severity"])
        for finding in result["findings"]
        if len(finding["distributions"]) > 1 and finding["severity"] != "note"
    }


def interposed_pair(lab):
    return gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")


@pytest.mark.parametrize(
    ("pair", "rule", "predicted"),
    [
        (split_pair, "split-library", "error"),
        (interposed_pair, "interposed-library", "warning"),
        (soname_pair, "soname-clash", "error"),
        (hashed_pair, "soname-clash", "warning"),
        (capture_pair, "system-library-capture", "warning"),
        pytest.param(unique_pair, "unique-symbol", "warning", marks=needs_cxx),
    ],
)
def test_check_observes_what_scan_predicts(lab, check, scan, pair, rule, predicted):
    packages = pair(lab)
    observed = check(*packages)
    foreseen = scan(*packages)

    assert set(observed.errors) == {rule}
    assert between_two(foreseen) == {(rule, predicted)}
    [proof] = observed.findings(rule=rule)
    [prediction] = foreseen.findings(rule=rule)
    assert (proof["evidence"], prediction["evidence"]) == ("proven", "predicted")
    assert (proof["id"], proof["library"]) == (prediction["id"], prediction["library"])
    assert set(proof["distributions"]) == {package.name for package in packages}
    assert {fix["audience"] for fix in proof["fixes"]} == {"user", "publisher"}
    assert "verified" not in {fix["status"] for fix in prediction["fixes"]}


@pytest.mark.parametrize(
    "twin",
    [
        lambda lab: soname_pair(lab, "libtally-0123abcd.so.1"),
        lambda lab: hashed_pair(lab, shared_name=False),
        lambda lab: capture_pair(lab, HIDE),
        lambda lab: split_pair(lab, static=True, flags=[HIDE]),
        pytest.param(lambda lab: unique_pair(lab, "-fno-gnu-unique"), marks=needs_cxx),
    ],
)
def test_harmless_twins(lab, check, scan, twin):
    packages = twin(lab)
    observed = check(*packages)

    assert observed.status == 0
    assert between_two(observed) == set()
    assert between_two(scan(*packages)) == set()


def test_one_identical_library_in_two_wheels_is_no_clash(lab, scan):
    library = lab.compile("libsame.so.1", "int same;")

    result = scan(lab.native("a", "int x;", library), lab.native("b", "int x;", library))

    assert not result["findings"]


def test_a_clash_names_the_missing_symbol(lab, scan):
    [finding] = scan(*soname_pair(lab)).findings("error")

    assert finding["symbols"] == ["tally_reset"]
    assert [copy["file"] for copy in finding["copies"]] == [
        "old.libs/libtally.so.1",
        "new.libs/libtally.so.1",
    ]


def test_a_missing_symbol_version_is_a_clash(lab, check):
    def package(name, version):
        script = lab.file("v", f"{version} {{ global: *; }};")
        library = lab.compile(
            "libv.so.1", "int v(void) { return 1; }", f"-Wl,--version-script={script}"
        )
        return lab.native(name, "int v(void); int f(void) { return v(); }", library)

    [finding] = check(package("a", "V_1"), package("b", "V_2")).findings("error")

    assert "lacks the symbol version V_2" in finding["message"]
    assert [fix["status"] for fix in finding["fixes"] if fix["kind"] == "reorder"] == ["failed"]


def test_a_host_library_on_the_search_path_shadows_a_wheels_own(lab, reported, monkeypatch):
    new = soname_pair(lab)[1]
    library = new.files["new.libs/libtally.so.1"]
    flags = [library, "-Wl,-rpath,$ORIGIN/../new.libs,--enable-new-dtags"]
    source = "void tally_reset(void *); void f(void) { tally_reset(0); }"
    new.files["new/libnew.so"] = lab.compile("libnew.so", source, *flags)
    python = lab.environment(new) / "bin/python"
    monkeypatch.setenv(
        "LD_LIBRARY_PATH", str(lab.compile("libtally.so.1", LIBRARY, "-DRELEASE=1").parent)
    )

    assert reported("scan", "new", "--python", python).errors == ["soname-clash"]
    [finding] = reported("check", "new", "--python", python).findings("error")
    assert (finding["rule"], finding["fixes"][0]["kind"]) == ("soname-clash", "environment")
    assert replay(python, finding["fixes"][0]["apply"]) == 0


def overlapping(lab):
    def variant(name, value):
        package = lab.native("shared", f"int level(void) {{ return {value}; }}")
        package.name = name
        return package

    first = variant("shared-full", 2)
    second = variant("shared-lite", 1)
    first.files["shared/extras.py"] = "import shared; assert shared.lib.level() == 2"
    return first, second


def test_overlapping_wheels_are_each_read_whole(lab, scan):
    result = scan(*overlapping(lab))

    [finding] = result.findings("error")
    assert finding["rule"] == "file-overlap"
    assert finding["distributions"] == ["shared-full", "shared-lite"]
    assert "shared/libshared.so" in finding["message"]


def test_an_overlap_explains_a_failure(lab, reported):
    environment = lab.environment(*overlapping(lab))

    assert reported("check", "shared.extras", "--python", environment).errors == ["file-overlap"]


def test_equal_files_and_stray_ones_are_no_overlap(lab, scan):
    def package(name):
        files = {"corp/__init__.py": "", f"corp/{name}/__init__.py": "", "README.md": name}
        return Package(name, files)

    result = scan(package("one"), package("two"), module("three", ""))

    assert (result.status, between_two(result)) == (0, set())
