"""The global scope's rules, judged by the real loader."""

import subprocess

import pytest

from tests.support.lab import EXTENSION, Package, module, needs_cxx
from tests.support.specimens import SELF_TEST, gauge, split_pair, tally


def test_split_library_names_copies_symbols_and_line(lab, check):
    result = check(*split_pair(lab))

    assert (result.status, result["verdict"]) == (1, "conflicts")
    assert result.outcomes == {"old": "ok", "new": "ok", "old new": "error", "new old": "ok"}
    [finding] = result.findings("error")
    assert (finding["rule"], finding["library"]) == ("split-library", "libtally")
    assert (finding["evidence"], finding["distributions"]) == ("proven", ["old", "new"])
    assert finding["symbols"] == ["tally_add", "tally_free", "tally_new", "tally_total"]
    assert [(copy["file"], copy["symbols"][0]) for copy in finding["copies"]] == [
        ("old.libs/libtally-6f6c6400.so.1", "tally_add"),
        ("new.libs/libtally-6e657700.so.2", "tally_reset"),
    ]
    assert finding["location"] == {"file": "old/__init__.py", "line": 2}
    assert finding["orders"] == [["old", "new"]]
    assert finding["message"].startswith("import new fails when old is imported first\n")


def test_without_diagnosis_no_fix_is_verified(lab, check):
    result = check(*split_pair(lab, static=True), options=["--no-diagnose"])

    [finding] = result.findings("error")
    fixes = [
        (fix["kind"], fix["audience"], fix["distribution"], fix["status"])
        for fix in finding["fixes"]
    ]
    assert fixes == [
        ("reorder", "user", None, "untested"),
        ("load-local", "user", None, "untested"),
        ("deepbind", "user", None, "untested"),
        ("load-local", "publisher", "old", "untested"),
        ("rebuild", "publisher", "new", "untested"),
        ("rebuild", "publisher", "old", "untested"),
    ]
    assert finding["fixes"][0]["apply"]["order"] == ["new", "old"]
    assert "libnew.so with -Wl,--exclude-libs,ALL" in finding["fixes"][4]["text"]
    assert (finding["evidence"], result["experiments"]) == ("observed", [])


def test_a_reorder_that_did_not_run_is_untested(lab, check):
    result = check(*split_pair(lab), options=["--orders=given", "--no-diagnose"])

    assert list(result.outcomes) == ["old", "new", "old new"]
    fix = result.findings("error")[0]["fixes"][0]
    assert (fix["status"], fix["apply"]["order"]) == ("untested", ["new", "old"])


def test_a_reorder_that_breaks_something_else_has_failed(lab, check):
    picky = "import sys; assert 'new' not in sys.modules"
    old = tally(lab, "old", 1, "RTLD_GLOBAL", then=picky)
    result = check(old, tally(lab, "new", 2, then=SELF_TEST))

    fixes = result.findings("error", "split-library")[0]["fixes"]
    assert [fix["status"] for fix in fixes if fix["kind"] == "reorder"] == ["failed"]


def opened_by_flags(lab):
    old = tally(lab, "old", 1)
    library = old.files["old.libs/libtally-6f6c6400.so.1"]
    extension = lab.compile(
        "core.so", EXTENSION.replace("NAME", "core"), library, "-Wl,-rpath,$ORIGIN/../old.libs"
    )
    source = """\
        import os, sys
        flags = sys.getdlopenflags()
        sys.setdlopenflags(flags | os.RTLD_GLOBAL)
        from . import core
        sys.setdlopenflags(flags)
    """
    old.files.update({"old/core.so": extension, "old/__init__.py": source})
    return old


@pytest.mark.parametrize(("route", "line"), [("ctypes", 2), ("flags", 3)])
def test_each_users_fix_works_in_a_plain_interpreter(lab, reported, route, line):
    old, new = split_pair(lab)
    if route == "flags":
        old = opened_by_flags(lab)
    python = lab.environment(old, new) / "bin/python"
    [finding] = reported("check", "old", "new", "--python", python).findings("error")

    def status(source):
        return subprocess.run([python, "-c", source], capture_output=True, check=False).returncode

    assert finding["location"]["line"] == line
    assert status("import old, new") == 1
    applies = [fix["apply"] for fix in finding["fixes"] if fix["audience"] == "user"]
    assert len(applies) == 3
    for apply in applies:
        assert status(f"{apply['prelude']}\nimport {', '.join(apply['order'])}") == 0


def test_the_line_may_be_in_a_third_package(lab, reported):
    helper = module(
        "helper", "import ctypes\ndef load(path):\n    return ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
    )
    old, new = split_pair(lab)
    old.files["old/__init__.py"] = "import helper; helper.load(__path__[0] + '/libold.so')"
    result = reported("check", "old", "new", "--python", lab.environment(helper, old, new))

    [finding] = result.findings("error")
    assert finding["location"] == {"file": "helper/__init__.py", "line": 3}
    assert finding["distributions"] == ["helper", "old", "new"]
    assert not result.findings(rule="global-load")  # helper is no target


def test_a_global_load_by_native_code_has_no_line(lab, check):
    old, new = split_pair(lab)
    source = """
        #include <dlfcn.h>
        __attribute__((constructor)) static void start(void) {
            dlopen("libtally-6f6c6400.so.1", RTLD_NOW | RTLD_GLOBAL);
        }
    """
    opener = lab.native("old", source, flags=["-ldl"])
    result = check(Package("old", {**old.files, **opener.files}), new)

    [finding] = result.findings("error")
    assert (finding["rule"], finding["location"]) == ("split-library", None)


def test_one_target_can_bring_in_both_parties(lab, reported):
    environment = lab.environment(module("app", "import old, new"), *split_pair(lab))
    result = reported("check", "app", "--python", environment)

    [finding] = result.findings("error")
    assert (finding["rule"], finding["distributions"]) == ("split-library", ["old", "new"])
    assert finding["fixes"][0]["apply"]["order"] == ["new", "app"]
    assert [(dist["name"], dist["target"]) for dist in result["distributions"]] == [
        ("app", True),
        ("new", False),
        ("old", False),
    ]


def test_interposition_that_fails_is_an_error(lab, check):
    result = check(
        gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")
    )

    [finding] = result.findings("error")
    assert (finding["rule"], finding["library"]) == ("interposed-library", "libgauge")
    assert finding["symbols"] == ["gauge_level"]


def test_interposition_that_works_is_a_warning(lab, check):
    result = check(gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2))

    assert (result.status, result["verdict"]) == (0, "clean")
    rules = [finding["rule"] for finding in result.findings("warning")]
    assert rules == ["interposed-library", "global-load"]


def test_a_split_that_no_run_confirms_is_a_warning(lab, check):
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2))

    assert result.status == 0
    assert result.findings(rule="split-library")[0]["severity"] == "warning"


def test_local_copies_coexist(lab, check):
    result = check(tally(lab, "old", 1, then=SELF_TEST), tally(lab, "new", 2, then=SELF_TEST))

    assert (result.status, result["findings"]) == (0, [])


@pytest.mark.parametrize("flag", ["-Wl,--exclude-libs,ALL", "-Wl,-Bsymbolic"])
def test_a_copy_that_binds_to_itself_is_safe(lab, check, flag):
    result = check(*split_pair(lab, static=True, flags=[flag]))

    assert [finding["rule"] for finding in result["findings"]] == ["global-load"]


def test_sharing_on_purpose_is_no_crossing(lab, check):
    base = lab.native("base", "int base_value(void) { return 7; }", mode="RTLD_GLOBAL")
    source = "int base_value(void); int value(void) { return base_value(); }"
    plugin = lab.native("plugin", source, then="assert lib.value() == 7")
    plugin.files["plugin/__init__.py"] = "import base\n" + plugin.files["plugin/__init__.py"]

    assert [finding["rule"] for finding in check(base, plugin)["findings"]] == ["global-load"]


@needs_cxx
def test_merged_templates_are_no_crossing(lab, check):
    source = """
        #include <vector>
        extern "C" int NAME_size() { std::vector<long> v; v.push_back(1); return v.size(); }
    """
    packages = [
        lab.native(name, source.replace("NAME", name), mode="RTLD_GLOBAL", compiler="c++")
        for name in ("first", "second")
    ]

    assert {finding["rule"] for finding in check(*packages)["findings"]} == {"global-load"}


@needs_cxx
def test_a_class_divided_between_two_static_copies(lab, check):
    def package(name, methods, mode, then=""):
        declared = "namespace kit { struct Dice { int seed; void init(); int roll(); }; }\n"
        use = f'extern "C" int {name}_use() {{ kit::Dice d; d.init(); return d.USE; }}'
        use = use.replace("USE", "roll()" if "roll" in methods else "seed")
        return lab.native(name, declared + methods + use, mode=mode, then=then, compiler="c++")

    old = package("old", "void kit::Dice::init() { seed = 1; }", "RTLD_GLOBAL")
    methods = "void kit::Dice::init() { seed = 2; } int kit::Dice::roll() { return seed; }"
    result = check(old, package("new", methods, "RTLD_LOCAL", "assert lib.new_use() == 2"))

    [finding] = result.findings("error")
    assert (finding["rule"], finding["symbols"]) == ("split-library", ["_ZN3kit4Dice4initEv"])
    assert "kit::Dice::roll" in finding["message"]


@needs_cxx
def test_a_class_divided_between_two_copies_of_inline_code(lab, reported):
    def package(name, methods, mode):
        source = f"namespace kit {{ struct Dice {{ int seed; {methods} }}; }}\n"
        source += f"auto {name}_init = &kit::Dice::init;\n"
        if "roll" in methods:
            source += f"auto {name}_roll = &kit::Dice::roll;\n"
        return lab.wheel(lab.native(name, source, mode=mode, compiler="c++"))

    old = package("old", "void init() { seed = 1; }", "RTLD_GLOBAL")
    new = package("new", "void init() { seed = 2; } int roll() { return seed; }", "RTLD_LOCAL")
    findings = reported("scan", old, new)["findings"]

    [finding] = [finding for finding in findings if finding["rule"] == "split-library"]
    assert finding["symbols"] == ["_ZN3kit4Dice4initEv"]
    assert "kit::Dice::roll" in finding["message"]


def test_a_finding_keeps_its_id_across_versions(lab, check):
    old, new = split_pair(lab)
    before = check(old, new).findings("error")[0]["id"]
    new = tally(lab, "new", 3, then=SELF_TEST)
    new.version = "2.0"

    assert check(old, new).findings("error")[0]["id"] == before
