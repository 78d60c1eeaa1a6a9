"""Which hazard a failure is reported under, and when it stays unexplained."""

import pytest

from tests.support.lab import module
from tests.support.packages import two_splits
from tests.support.specimens import SELF_TEST, gauge, split_pair, tally


def test_a_package_that_fails_alone_is_reported_once(lab, check):
    result = check(tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2, then="1 / 0"))

    [finding] = result.findings("error")
    assert finding["rule"] == "unexplained-failure"
    assert finding["distributions"] == ["new"]
    assert finding["message"].startswith("import new fails on its own")


def test_a_missing_dependency_is_no_conflict(check):
    [finding] = check(module("needy", "import absent_module")).findings("error")

    assert "absent_module is not installed" in finding["message"]


def test_a_probe_that_always_fails_does_not_blame_a_hazard(lab, check):
    packages = tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2)

    assert check(*packages, probe="assert False").errors == ["unexplained-failure"]
    given = check(*packages, probe="1 / 0", options=["--orders=given"])
    assert given.errors == ["unexplained-failure"]
    assert "so it is no conflict" in given.findings("error")[0]["message"]


def test_an_order_that_fails_for_no_known_reason_still_gets_a_reorder(check):
    result = check(module("one", ""), module("two", "import sys; assert 'one' not in sys.modules"))

    [finding] = result.findings("error")
    assert finding["rule"] == "unexplained-failure"
    [fix] = finding["fixes"]
    assert fix["status"] == "verified"
    assert fix["apply"]["order"] == ["two", "one"]


def test_the_error_text_picks_between_hazards(lab, check):
    result = check(
        *two_splits(lab, "assert lib.new_score(2, 3) == 5, 'libscore is confused'"),
        options=["--no-diagnose"],
    )

    findings = result.findings(rule="split-library")
    severities = {finding["library"]: finding["severity"] for finding in findings}
    assert severities == {"libscore": "error", "libtally": "warning"}


def test_a_crash_without_a_message_leaves_both_suspects(lab, check):
    result = check(
        *two_splits(lab, "lib.new_score(2, 3) == 5 or os.abort()"), options=["--no-diagnose"]
    )

    assert {finding["library"] for finding in result.findings("error")} == {"libscore", "libtally"}
    assert "1 more hazard just as likely" in result.findings("error")[0]["message"]


def test_a_bystander_is_left_out(lab, check):
    result = check(gauge(lab, "third", 1), *split_pair(lab))

    # Each target alone, and every order of the three.
    assert len(result["runs"]) == 3 + 6
    [finding] = result.findings("error")
    assert finding["distributions"] == ["old", "new"]
    assert len(finding["orders"]) == 3


def test_many_targets_run_few_orders_and_the_suspect_pair(lab, check):
    fillers = [module(f"filler{number}", "") for number in range(3)]
    result = check(
        *fillers, tally(lab, "new", 2, then=SELF_TEST), tally(lab, "old", 1, "RTLD_GLOBAL")
    )

    assert len(result["runs"]) == 5 + 10 + 1 + 1  # the last goes on past the import that failed
    assert result.outcomes["old new"] == "error"
    assert result.errors == ["split-library"]
    assert "1 suspect pair" in result["coverage"]


def test_a_target_that_fails_alone_does_not_hide_the_others_conflict(lab, check):
    old = tally(lab, "old", 1, "RTLD_GLOBAL")
    new = tally(lab, "new", 2)
    result = check(module("torn", "1 / 0"), old, new, probe="import new; assert new.add(2, 3) == 5")

    assert sorted(result.errors) == ["split-library", "unexplained-failure"]
    assert "leave out torn" in result["coverage"]


def test_a_message_with_the_runs_own_folder_is_still_the_same_failure(lab, check):
    packages = tally(lab, "old", 1, "RTLD_GLOBAL"), tally(lab, "new", 2)
    probe = "import os; raise RuntimeError(f'no {os.getcwd()}/clip.mp4 in {os.getpid()}')"

    assert check(*packages, probe=probe).errors == ["unexplained-failure"]


def test_parallel_runs_that_share_a_lock_are_no_conflict(check, tmp_path):
    probe = f"""
        import fcntl, time
        lock = open({str(tmp_path / "lock")!r}, "w")
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(1)
    """

    assert check(module("a", ""), module("b", ""), probe=probe, options=["--jobs=2"]).status == 0


@pytest.mark.parametrize(
    ("probe", "rule"),
    [
        ("assert 'DATA' not in os.environ or os.abort()", "process-state"),
        ("os.abort()", "unexplained-failure"),
    ],
)
def test_a_script_that_crashes_in_every_order(lab, check, probe, rule):
    setter = module("setter", "import os; os.environ['DATA'] = __path__[0]")
    reader = module("reader", "import os; os.getenv('DATA')")

    assert check(setter, reader, probe=f"import os; {probe}").errors == [rule]
