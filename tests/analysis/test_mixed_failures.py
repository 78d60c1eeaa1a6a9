"""A conflict beside another failure: neither may borrow the other's verdict."""

import pytest

from tests.support.lab import module
from tests.support.results import claims, statuses
from tests.support.specimens import LIBRARY, SELF_TEST, USER, gauge, split_pair, tally

pytestmark = pytest.mark.slow
RAISES_AT_EXIT = "import atexit; atexit.register(lambda: 1 / 0)"


def counting(path, condition):
    """Source that fails in the runs whose number meets a condition."""
    return (
        f"with open({str(path)!r}, 'a') as file:\n    number = file.tell(); file.write('.')\n"
        f"if {condition}: raise TimeoutError\n"
    )


def conflict(result):
    [finding] = result.findings("error", "split-library")
    return finding["evidence"], statuses(finding)["reorder"]


def test_a_failure_that_was_seen_is_never_erased(lab, cli, tmp_path):
    probe = lab.file("mine.py", counting(tmp_path / "count", "number == 3"))
    python = lab.environment(module("a", ""), module("b", ""))
    result = cli("check", "a", "b", "--python", python, "--probe", probe, "--repeat=3", "--jobs=2")

    assert result.out.startswith("no errors: 1 warning")
    assert "(in 1 of 3 runs)" in result.out


def test_a_target_that_fails_at_exit_excuses_no_other_failure_at_exit(lab, check):
    old = tally(lab, "old", 1, "RTLD_GLOBAL")
    old.files["old/__init__.py"] += (
        "\nimport atexit, sys\n'new' in sys.modules and atexit.register(os.abort)"
    )
    result = check(old, tally(lab, "new", 2, then=SELF_TEST), module("bad", RAISES_AT_EXIT))

    assert conflict(result) == ("proven", "failed")


def test_a_target_that_fails_at_exit_hides_no_conflict_at_exit(lab, check):
    new = tally(lab, "new", 2, then="import atexit; add(2, 3) == 5 or atexit.register(os.abort)")
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), new, module("bad", RAISES_AT_EXIT))

    assert conflict(result) == ("proven", "verified")


def test_an_exception_in_an_imports_thread_does_not_leave_the_target_out(lab, check):
    noise = "import threading\nt = threading.Thread(target=lambda: 1 / 0)\nt.start()\nt.join()\n"
    result = check(
        tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then=noise + SELF_TEST)
    )

    assert conflict(result) == ("proven", "verified")


def test_a_control_that_fails_once_does_not_leave_the_target_out(lab, check, tmp_path):
    new = tally(lab, "new", 2, then=counting(tmp_path / "count", "number == 1") + SELF_TEST)
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), new, options=["--repeat=3", "--jobs=1"])

    assert conflict(result) == ("proven", "verified")


def test_a_target_that_works_only_after_another_gets_that_order(check):
    [finding] = check(module("a", ""), module("b", "import sys; sys.modules['a']")).findings(
        "error"
    )

    assert [(fix["status"], fix["apply"]["order"]) for fix in finding["fixes"]] == [
        ("verified", ["a", "b"])
    ]


def test_two_conflicts_in_one_order_get_one_reorder_for_both(lab, check):
    pair = gauge(lab, "low", 1, "RTLD_GLOBAL"), gauge(lab, "high", 2, then="assert level() == 2")
    errors = check(*split_pair(lab), *pair, options=["--orders=given"]).findings("error")

    # The second conflict is found in a run without the import that failed first.
    assert [each["fixes"][0]["apply"]["order"] for each in errors] == [
        ["old", "high", "low"],
        ["new", "old", "high", "low"],
    ]
    assert [each["fixes"][0]["status"] for each in errors] == ["verified"] * 2
    assert "failed" not in {fix["status"] for each in errors for fix in each["fixes"]}


@pytest.mark.parametrize("bug", ["assert 1 == 2", "{}['key']"])
def test_a_later_bug_in_the_command_leaves_the_conflict_proven(run, quiet_pair, bug):
    result = run(
        f"import old, new\nassert new.add(2, 3) == 5\n{bug}", *quiet_pair, options=["--rerun"]
    )

    assert conflict(result) == ("proven", "untested")


def test_a_rerun_that_fails_of_its_own_leftovers_rules_nothing_out(run, quiet_pair):
    script = "import os\nos.mkdir('out')\nimport old, new\nassert new.add(2, 3) == 5"
    result = run(script, *quiet_pair, options=["--rerun"])

    assert conflict(result) == ("observed", "untested")
    assert claims(result) == []


def test_a_conflict_in_a_program_that_the_probe_starts_is_not_ruled_out(check, quiet_pair):
    code = "import old, new; assert new.add(2, 3) == 5"
    probe = f"import subprocess, sys\nassert not subprocess.call([sys.executable, '-c', {code!r}])"
    [finding] = check(*quiet_pair, probe=probe).findings("error")

    assert "no conflict" not in finding["message"]
    assert "starts another program" in finding["message"]


def test_another_failure_of_the_same_import_is_not_the_conflict(lab, run):
    new = tally(lab, "new", 2, then=f"import sys\nassert len(sys.argv) < 2, 'usage'\n{SELF_TEST}")
    result = run("import old, new", tally(lab, "old", 1, "RTLD_GLOBAL"), new, arguments=["x"])

    assert "proven" not in {each["evidence"] for each in result["findings"]}


def test_a_library_that_the_probe_opens_by_a_relative_path_is_a_party(lab, check):
    library = lab.compile("libtally-00000002.so", LIBRARY, "-DRELEASE=2")
    for file in (
        library,
        lab.compile("libmine.so", USER, "-DRELEASE=2", library, "-Wl,-rpath,$ORIGIN"),
    ):
        with open(file.name, "wb") as copy:
            copy.write(file.read_bytes())
    probe = "import ctypes\nassert ctypes.CDLL('./libmine.so').add(2, 3) == 5"
    [finding] = check(tally(lab, "old", 1, "RTLD_GLOBAL"), probe=probe).findings("error")

    assert (finding["evidence"], finding["distributions"]) == ("proven", ["old", "libmine"])


def test_an_exception_in_a_commands_exit_handler_is_a_warning(run):
    result = run(RAISES_AT_EXIT)
    assert (result.status, [each["severity"] for each in result["findings"]]) == (0, ["warning"])
