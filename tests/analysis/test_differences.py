"""The differential diagnosis: causes that are found by comparing two processes."""

import functools

import pytest

from tests.support import unforeseen
from tests.support.lab import EXTENSION, Package, module, needs_cxx
from tests.support.sampling import sampled
from tests.support.specimens import (
    capture_pair,
    gauge,
    hashed_pair,
    soname_pair,
    split_pair,
    unique_pair,
)
from wheelguard.rules import registry


def verified(finding):
    fixes = (fix for fix in finding["fixes"] if fix["audience"] == "user")
    return {fix["kind"] for fix in fixes if fix["status"] == "verified"}


def summary(result):
    return [
        (f["rule"], sorted(f["distributions"]), f["evidence"]) for f in result.findings("error")
    ]


@pytest.fixture
def no_rules(monkeypatch):
    monkeypatch.setattr(registry, "find_hazards", lambda process: ())


def case(build, rule, fix, *, cxx=False, **options):
    name = "-".join([build.__name__, *map(str, options)])
    built = functools.partial(build, **options)
    return pytest.param(built, rule, fix, id=name, marks=[needs_cxx] * cxx)


@pytest.mark.slow
@pytest.mark.parametrize("diagnose", sampled(["check", "run"], 2), indirect=True)
@pytest.mark.parametrize(
    ("build", "rule", "fix"),
    sampled(
        [
            case(unforeseen.weak_function, "interposed-library", "load-local"),
            case(unforeseen.vtable, "split-library", "load-local", cxx=True),
            case(unforeseen.template_pair, "split-library", "load-local", cxx=True),
            case(unforeseen.template_pair, "split-library", "reorder", cxx=True, native=True),
            case(unforeseen.plugin, "interposed-library", "load-local"),
            case(unforeseen.plugin, "interposed-library", "load-local", flag="RTLD_LAZY"),
            case(unforeseen.lazy, "interposed-library", "load-local"),
            case(unforeseen.optional_hook, "global-load", "load-local"),
            case(unforeseen.optional_hook, "global-load", "load-local", by_name=True),
            case(unforeseen.two_copies, "interposed-library", "load-local", cxx=True),
            case(unforeseen.static_and_vendored, "interposed-library", "preload"),
            case(unforeseen.unique_in_one_wheel, "unique-symbol", None, cxx=True),
        ],
        2,
    ),
)
def test_a_binding_is_proven_and_fixed(lab, diagnose, build, rule, fix):
    packages, probe = build(lab)
    result = diagnose(packages, probe)
    assert summary(result) == [(rule, sorted(each.name for each in packages), "proven")]
    assert fix is None or fix in verified(result.findings("error")[0])


def test_a_file_that_is_opened_by_name_is_a_soname_clash(lab, check):
    packages, _ = unforeseen.opened_by_name(lab)
    assert summary(check(*packages)) == [("soname-clash", ["camera", "scanner"], "proven")]


def test_a_load_is_the_cause_when_nothing_finer_is(lab, check):
    packages, _ = unforeseen.hidden_state(lab)
    result = check(*packages)
    assert summary(result) == [("process-state", ["checker", "rude"], "proven")]
    [finding] = result.findings("error")
    assert "loads librude.so" in finding["message"]
    assert verified(finding) == {"reorder"}


def test_a_fault_in_python_code_that_a_load_switches_on_is_no_conflict(lab, check):
    """Without its extension the package takes another path, which hides the fault."""
    source = """
        import sys
        try:
            from . import speed
            sys.answer = 41
        except ImportError:
            pass
    """
    files = {"keen/speed.so": lab.compile("speed.so", EXTENSION.replace("NAME", "speed"))}
    keen = Package("keen", {"keen/__init__.py": source, **files})
    checker = module("checker", "import sys\nassert getattr(sys, 'answer', 42) == 42")
    assert check(keen, checker).errors == ["unexplained-failure"]


def test_a_probe_that_imports_the_targets_itself_has_not_run_without_them(check):
    setter = module("setter", "import sys\nsys.answer = 41")
    getter = module("getter", "import sys\ndef answer():\n    return getattr(sys, 'answer', 42)")
    result = check(setter, getter, probe="import setter, getter\nassert getter.answer() == 42")
    [finding] = result.findings("error")
    assert "no conflict" not in finding["message"]
    assert "not known" in finding["message"]


def test_a_load_is_proven_for_a_command_too(lab, run):
    packages, _ = unforeseen.hidden_state(lab)
    result = run("import rude, checker", *packages, options=["--rerun"])
    assert [(rule, evidence) for rule, _, evidence in summary(result)] == [
        ("process-state", "proven")
    ]


@pytest.mark.parametrize("extra", ["", "int core_extra;"], ids=["only the code differs", "names"])
def test_two_files_of_one_wheel_with_one_soname_clash(lab, check, scan, extra):
    packages, probe = unforeseen.one_soname_twice(lab, extra)
    result = check(*packages, probe=probe)
    assert summary(result) == [("soname-clash", ["pair"], "proven")]
    assert "two copies of libcore.so.1" in result.findings("error")[0]["message"]
    assert bool(scan(*packages).findings(rule="soname-clash")) == bool(extra)


def interposed_pair(lab):
    return gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")


@pytest.mark.usefixtures("no_rules")
@pytest.mark.parametrize(
    ("build", "rule"),
    [
        (split_pair, "split-library"),
        (interposed_pair, "interposed-library"),
        (hashed_pair, "soname-clash"),
        pytest.param(unique_pair, "unique-symbol", marks=needs_cxx),
        (capture_pair, "system-library-capture"),
    ],
)
def test_without_the_rules_each_route_gets_its_rule(lab, check, build, rule):
    packages = build(lab)
    result = check(*packages)
    assert summary(result) == [(rule, sorted(each.name for each in packages), "proven")]
    has_passing_order = "ok" in [run["outcome"] for run in result["runs"] if run["order"][1:]]
    assert ("reorder" in verified(result.findings("error")[0])) == has_passing_order


@pytest.mark.usefixtures("no_rules")
def test_a_cause_that_hides_another_is_found_with_it(lab, check):
    (inch, foot), _ = unforeseen.weak_function(lab)
    foot.files["foot/__init__.py"] += "assert lib.foot_unit() == 305\n"
    low, high = interposed_pair(lab)
    high.files["high/__init__.py"] = high.files["high/__init__.py"].replace("assert", "#")
    probe = "import high\nassert high.level() == 2"
    result = check(inch, low, foot, high, probe=probe, options=["--orders=given"])
    assert sorted(summary(result)) == [
        ("interposed-library", ["foot", "inch"], "proven"),
        ("interposed-library", ["high", "low"], "proven"),
    ]


def test_a_difference_whose_undoing_does_harm_is_set_aside(lab, check):
    (inch, foot), probe = unforeseen.weak_function(lab)
    inch.files["inch/__init__.py"] += "os.environ['INCH_HOME'] = os.environ['INCH_DATA'] = '/'\n"
    foot.files["foot/__init__.py"] += (
        "import sys\nif 'inch' in sys.modules:\n    os.environ['INCH_HOME']\n"
    )
    result = check(inch, foot, probe=probe)
    assert summary(result) == [("interposed-library", ["foot", "inch"], "proven")]


def test_a_fault_of_the_probe_has_no_cause_among_the_differences(lab, diagnose):
    (inch, foot), _ = unforeseen.weak_function(lab)
    inch.files["inch/__init__.py"] += "os.umask(0o027)\n"
    result = diagnose((inch, foot), "import foot\nassert foot.lib.foot_unit() == 0")
    assert [(rule, evidence) for rule, _, evidence in summary(result)] == [
        ("unexplained-failure", "observed")
    ]
    assert not result.findings(rule="process-state")


def test_a_side_effect_of_an_undo_proves_nothing(check):
    limiter = module("limiter", "import signal, sys\nsignal.signal(10, print)")
    result = check(limiter, probe="import sys\nassert 'ctypes' in sys.modules")
    assert result.errors == ["unexplained-failure"]
    assert "ok" in [e["outcome"] for e in result["experiments"] if "nothing" in e["title"]]


def test_each_failing_order_shares_the_one_search(lab, check):
    packages, probe = unforeseen.weak_function(lab)
    result = check(*packages, module("plain", ""), probe=probe)
    [finding] = result.findings("error")
    assert len(finding["orders"]) == 3
    assert [each["title"] for each in result["experiments"]].count("Recording the state") == 1


def test_the_search_stops_at_the_budget(lab, check):
    packages, probe = unforeseen.weak_function(lab)
    result = check(
        *packages, probe=f"import time\ntime.sleep(0.4)\n{probe}", options=["--budget=1"]
    )
    assert result.errors == ["unexplained-failure"]
    assert any("budget" in note for note in result["notes"])


@needs_cxx
@pytest.mark.parametrize(
    ("build", "rule"),
    [(unforeseen.template_pair, "split-library"), (unforeseen.two_copies, "interposed-library")],
)
def test_the_files_and_a_plain_run_show_the_new_kinds(lab, scan, run, build, rule):
    packages, probe = build(lab)
    assert [each["severity"] for each in scan(*packages).findings(rule=rule)] == ["warning"]
    imports = "".join(f"import {each.name}\n" for each in packages)
    assert run(imports + (probe or ""), *packages).errors == [rule]


@needs_cxx
@pytest.mark.slow
@pytest.mark.parametrize(("abi", "expected"), [(0, ["split-library"]), (1, [])])
def test_regular_expressions_split_only_between_string_abis(lab, check, scan, abi, expected):
    packages, probe = unforeseen.regex_pair(lab, abi)
    result = check(*packages, probe=probe, options=["--timeout=5"])
    assert result.errors == expected
    assert [each["rule"] for each in scan(*packages).findings(rule="split-library")] == expected


def test_a_clash_is_proven_when_one_wheel_ships_the_library_for_another(lab, reported):
    old, new = soname_pair(lab)
    shipped = Package(
        "old-libs", {"old.libs/libtally.so.1": old.files.pop("old.libs/libtally.so.1")}
    )
    environment = lab.environment(old, new, shipped)
    [finding] = reported("check", environment, "old", "new").findings("error")
    assert (finding["rule"], finding["evidence"]) == ("soname-clash", "proven")
