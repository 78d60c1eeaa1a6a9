"""Proving causes, and running fixes."""

import hashlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest

from tests.support.lab import module
from tests.support.packages import two_splits, with_tls
from tests.support.replay import replay
from tests.support.specimens import (
    LIBRARY,
    SELF_TEST,
    USER,
    capture_pair,
    gauge,
    soname_pair,
    split_pair,
    tally,
)
from wheelguard.install import scratch


def splits(result):
    return {
        f["library"]: (f["severity"], f["evidence"]) for f in result.findings(rule="split-library")
    }


def statuses(finding, audience="user"):
    return [(fix["kind"], fix["status"]) for fix in finding["fixes"] if fix["audience"] == audience]


def test_an_innocent_suspect_becomes_a_warning(lab, check):
    result = check(*two_splits(lab, "lib.new_score(2, 3) == 5 or os.abort()"))

    assert splits(result) == {"libscore": ("error", "proven"), "libtally": ("warning", "observed")}


def test_a_cause_that_another_hides_is_found(lab, check):
    then = "assert lib.new_score(2, 3) == 5, 'libscore'\nassert lib.new_tally(2, 3) == 5"
    result = check(*two_splits(lab, then))

    assert splits(result) == dict.fromkeys(["libscore", "libtally"], ("error", "proven"))


def test_a_suspect_is_cleared_if_the_run_fails_without_it_too(lab, check):
    then = "import sys; assert 'old' not in sys.modules"
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=then))

    assert (result.errors, splits(result)) == (
        ["unexplained-failure"],
        {"libtally": ("warning", "observed")},
    )


def test_a_conflict_behind_a_failed_import_is_found(lab, check):
    pair = gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")
    result = check(*split_pair(lab), *pair, options=["--orders=given"])

    found = {(finding["rule"], finding["evidence"]) for finding in result.findings("error")}
    assert found == {("split-library", "proven"), ("interposed-library", "proven")}


def test_a_failure_that_comes_and_goes_does_not_pass_for_a_cause(lab, check, tmp_path):
    count = str(tmp_path / "count")
    probe = f"open({count!r}, 'a').write('.'); assert len(open({count!r}).read()) > 3"
    packages = tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2)
    result = check(*packages, probe=f"import new; {probe}", options=["--orders=given"])

    assert result.errors == ["unexplained-failure"]
    assert "proven" not in {finding["evidence"] for finding in result["findings"]}


def test_a_broken_bystander_does_not_fail_a_reorder(lab, check):
    result = check(*split_pair(lab), module("torn", "1 / 0"))

    assert statuses(result.findings("error", "split-library")[0])[0] == ("reorder", "verified")


def test_a_failure_that_does_not_repeat_proves_nothing(lab, check, tmp_path):
    mark = str(tmp_path / "mark")
    then = f"add(2, 3) == 5 or os.path.exists({mark!r}) or os.mkdir({mark!r}) or os.abort()"
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=then))

    [finding] = result.findings("error")
    assert (finding["rule"], finding["fixes"]) == ("unexplained-failure", [])
    assert "flaky" in finding["message"]


def test_fixes_are_ranked_and_a_rebuild_is_tried_on_a_copy(lab, check):
    [finding] = check(*split_pair(lab, static=True)).findings("error")

    assert statuses(finding) == [
        (kind, "verified") for kind in ("reorder", "load-local", "deepbind")
    ]
    assert statuses(finding, "publisher") == [
        ("load-local", "verified"),
        ("rebuild", "verified"),
        ("rebuild", "untested"),
    ]


def test_a_fix_that_breaks_the_users_probe_has_failed(lab, check):
    probe = "import ctypes; ctypes.CDLL(None).old_add"
    [finding] = check(*split_pair(lab), probe=probe).findings("error")

    assert dict(statuses(finding)) == {
        "reorder": "verified",
        "deepbind": "verified",
        "load-local": "failed",
    }


@pytest.mark.parametrize(
    ("build", "kinds"),
    [
        (split_pair, {"reorder", "load-local", "deepbind"}),
        (lambda lab: [with_tls(lab, "big", 9000)], {"environment"}),
        (capture_pair, {"reorder", "preload"}),
    ],
)
@pytest.mark.slow
def test_each_kind_of_fix_works_without_wheelguard(lab, reported, build, kinds):
    packages = build(lab)
    python = lab.environment(*packages) / "bin/python"
    [finding] = reported("check", "--python", python).findings("error")

    assert replay(python, {"order": finding["orders"][0], "env": {}, "prelude": ""}) != 0
    verified = [fix for fix in finding["fixes"] if fix["status"] == "verified" and fix["apply"]]
    assert {fix["kind"]: replay(python, fix["apply"]) for fix in verified} == dict.fromkeys(
        kinds, 0
    )


@pytest.mark.slow
def test_the_nearest_pin_that_passes(lab, reported, monkeypatch, tmp_path):
    index = tmp_path / "index"
    index.mkdir()
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    for version, source in (("1.0", ""), ("2.0", ""), ("3.0", ""), ("5.0", "1 / 0")):
        release = module("big", source)
        release.version, release.requires = version, ["old>=2"] * (version == "3.0")
        shutil.move(lab.wheel(release), index)
    broken = tally(lab, "big", 2, then=SELF_TEST)
    broken.files["big/__init__.py"], broken.version = (
        "import old\n" + broken.files["big/__init__.py"],
        "4.0",
    )
    environment = lab.environment(tally(lab, "old", 1, "RTLD_GLOBAL"), broken)

    def pins(*options):
        [finding] = reported("check", "big", "--python", environment, *options).findings("error")
        return [fix for fix in finding["fixes"] if fix["kind"] == "pin"]

    assert pins() == []
    [pin] = pins("--try-pins")
    assert (pin["status"], pin["apply"]["requirements"]) == ("verified", ["big==2.0"])
    assert pin["text"].startswith("pin big==2.0:\necho big==2.0 >> constraints.txt\n")
    scratch.install(environment, pin["apply"]["requirements"])
    assert replay(environment / "bin/python", pin["apply"]) == 0


def test_pins_are_suggested_where_nothing_else_passes(lab, check):
    old, new = soname_pair(lab)
    old.files["old/__init__.py"] += "import sys; assert 'new' not in sys.modules"

    assert "--try-pins" in check(old, new).findings("error", "soname-clash")[0]["message"]


def test_the_budget_ends_a_running_experiment(lab, check, tmp_path):
    slow = "import time; add(2, 3) == 5 or os.path.exists(MARK) and time.sleep(99)\n"
    slow += "add(2, 3) == 5 or os.mkdir(MARK) or os.abort()"
    new = tally(lab, "new", 2, then=slow.replace("MARK", repr(str(tmp_path / "mark"))))
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), new, options=["--budget=0.5"])

    assert splits(result) == {"libtally": ("error", "observed")}
    assert "budget of 0.5 seconds" in result["notes"][-1]


@pytest.mark.parametrize("interrupted", [False, True])
@pytest.mark.slow
def test_the_environment_and_uvs_cache_stay_as_they_were(lab, tmp_path, monkeypatch, interrupted):
    cache, mark, scratch_folder = tmp_path / "uv", tmp_path / "in-mirror", tmp_path / "scratch"
    scratch_folder.mkdir()
    monkeypatch.setenv("UV_CACHE_DIR", str(cache))
    old, new = soname_pair(lab)
    new.files["new/__init__.py"] += (
        f"if {str(scratch_folder)!r} in open('/proc/self/maps').read():\n"
        f" open({str(mark)!r}, 'w'); import time; time.sleep({99 * interrupted})"
    )
    environment = lab.environment()
    scratch.install(environment, [str(lab.wheel(old)), str(lab.wheel(new))])

    def snapshot():
        files = (p for root in (environment, cache) for p in root.rglob("*") if p.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}

    before = snapshot()
    command = [sys.executable, "-m", "wheelguard", "check", "--python", environment]
    env = {**os.environ, "TMPDIR": str(scratch_folder)}
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, env=env
    ) as process:
        while interrupted and not mark.exists() and process.poll() is None:
            time.sleep(0.02)
        if interrupted:
            process.send_signal(signal.SIGTERM)
        errors = process.stderr.read()

    assert errors == b"wheelguard: interrupted\n" * interrupted
    assert (process.returncode, mark.exists()) == (130 if interrupted else 1, True)
    assert (snapshot(), os.listdir(scratch_folder)) == (before, [])


def test_a_clash_over_two_sonames_of_one_library_is_proven(lab, check):
    def package(name, function):
        files = [lab.compile(f"libpair.so.{n}", f"void {function}{n}(void) {{}}") for n in (1, 2)]
        source = "void F1(void), F2(void); void *used[] = {F1, F2};".replace("F", function)
        return lab.native(name, source, *files)

    [finding] = check(package("one", "first"), package("two", "second")).findings("error")

    assert (finding["rule"], finding["evidence"]) == ("soname-clash", "proven")
    assert "repair" in [fix["kind"] for fix in finding["fixes"]]


def test_each_error_gets_the_same_joint_preload(lab, check):
    user, linked, system = "", [], []
    for word in ("tally", "score"):
        source = LIBRARY.replace("tally", word)
        linked.append(lab.compile(f"lib{word}-00000001.so", source, "-DRELEASE=1"))
        system.append(lab.compile(f"lib{word}.so.2", source, "-DRELEASE=2"))
        user += USER.replace("tally", word).replace("long add(", f"long {word}(")
    old = lab.native("old", user, *linked, mode="RTLD_GLOBAL", flags=["-DRELEASE=1"])
    host = ["-DRELEASE=2", *system, *(f"-Wl,-rpath,{each.parent}" for each in system)]
    new = lab.native("new", user, flags=host, then="assert lib.tally(2, 3) == lib.score(2, 3) == 5")

    errors = check(old, new).findings("error")

    fixes = (fix for each in errors for fix in each["fixes"] if "together" in fix["text"])
    preloads = [sorted(fix["apply"]["env"]["LD_PRELOAD"].split(":")) for fix in fixes]
    assert preloads == [["libscore.so.2", "libtally.so.2"]] * 2
