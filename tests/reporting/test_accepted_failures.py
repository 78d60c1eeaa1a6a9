"""A baseline or an ignore accepts the failure that it recorded, and no step that never ran."""

import json
import linecache
from pathlib import Path

import pytest

from tests.support.lab import module
from tests.support.manual import ROOT
from tests.support.sampling import sampled
from tests.support.specimens import split_pair
from wheelguard.rules.finding_ids import identifier

NO_GPU = "raise ImportError('no GPU 0 at /dev/one/card')"
SUM = "import new\nassert new.add(2, 3) == 5"


def ignore(**fields):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {**fields, "reason": "Known"}.items()]
    Path("pyproject.toml").write_text("\n".join(["[[tool.wheelguard.ignore]]", *lines]))


@pytest.fixture
def check_p(lab, reported):
    """Check a module `p`, whose source changes from one call to the next."""
    python = lab.environment(module("p", ""))
    [file] = [*python.glob("**/site-packages/p.py"), *python.glob("**/p/__init__.py")]

    def run(source, *options):
        file.write_text(source)
        linecache.clearcache()  # each real command is a process of its own
        return reported("check", "p", "--python", python, "--no-diagnose", *options)

    return run


@pytest.mark.parametrize(
    "case",
    sampled(
        [
            (NO_GPU, "raise ImportError('undefined symbol: gone')", 1),
            ("assert 1 == len('')", "assert 1 == len([])", 1),
            (
                "raise OSError('Failed.\\nNo GPU') from None",
                "raise OSError('Failed.\\nNo such symbol') from None",
                1,
            ),
            (NO_GPU, "\n\nraise ImportError('no GPU 1 at /dev/two/card')", 0),
            ("import os; os.abort()", "import ctypes; ctypes.string_at(0)", 1),
            ("import os; os.abort()", "import os\nos.abort()", 0),
        ],
        every=3,
    ),
)
def test_only_the_recorded_failure_is_accepted(check_p, case):
    before, after, status = case
    known = check_p(before)
    Path("known.json").write_text(known.to_json())
    assert check_p(after, "--baseline=known.json").status == status

    ignore(id=known.findings("error")[0]["id"])
    assert check_p(after).status == status


def test_the_ids_of_the_first_release_still_accept_their_failure(check_p):
    old_id = identifier("unexplained-failure", "import p error", ["p"])
    old = json.loads(check_p(NO_GPU).to_json())
    old["findings"][0].update(id=old_id, cause=old_id)
    Path("known.json").write_text(json.dumps(old))

    assert check_p(NO_GPU, "--baseline=known.json").status == 0
    assert check_p("1 / 0", "--baseline=known.json").status == 1
    ignore(id=old_id)
    assert check_p(NO_GPU).status == 0


@pytest.mark.parametrize("name", sampled(["check.json", "run.json"], every=2))
def test_a_released_report_accepts_its_conflict(lab, check, name):
    baseline = ROOT / "tests/released/0.1.0" / name
    assert check(*split_pair(lab), options=["--no-diagnose", "--baseline", baseline]).status == 0


def test_a_known_conflict_does_not_excuse_a_further_probe(lab, reported, quiet_pair):
    command = ["check", "old", "new", "--python", lab.environment(*quiet_pair), "--no-diagnose"]
    command += ["--probe", lab.file("first.py", SUM)]
    Path("known.json").write_text(reported(*command).to_json())
    command.append("--baseline=known.json")

    assert reported(*command).status == 0
    assert reported(*command, "--probe", lab.file("second.py", SUM)).status == 1


def test_the_given_order_also_runs_without_a_target_that_fails_alone(check, quiet_pair):
    ignore(rule="unexplained-failure", distribution="gpu")
    options = ["--orders=given", "--no-diagnose"]
    result = check(module("gpu", NO_GPU), *quiet_pair, probe=SUM, options=options)

    assert (result.status, result.run("old", "new")["step"]) == (1, "mine.py")


def test_a_probe_behind_an_accepted_failure_makes_the_job_incomplete(lab, check):
    ignore(rule="split-library")
    result = check(*split_pair(lab), probe=SUM, options=["--orders=given", "--no-diagnose"])

    assert (result.status, result["verdict"], result["unreached"]) == (2, "incomplete", ["mine.py"])
    assert "mine.py did NOT run" in result["untested"][0]


def test_a_probe_runs_after_an_accepted_probe_has_left_the_process(lab, check):
    first = lab.file("first.py", "import os; os._exit(0)")
    second = lab.file("second.py", "1 / 0")
    result = check(module("a", ""), options=["--probe", first, "--probe", second, "--no-diagnose"])

    outcomes = {probe["name"]: probe["outcome"] for probe in result.run("a")["probes"]}
    assert (outcomes["first.py"], outcomes["second.py"]) == ("error", "error")
