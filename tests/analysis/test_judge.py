"""What the judge says of fixes that do not simply pass, and the order in which fixes stand."""

import dataclasses
import shutil

import pytest

from tests.support.specimens import SELF_TEST, split_pair, tally
from wheelguard.analysis.diagnosis import Diagnosis
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Comparison
from wheelguard.analysis.statistics import RandomizedTest
from wheelguard.model import ProbeResult, Run

BOTH_LEVELS = "assert two.lib.two_level() == 2\nassert one.lib.one_level() == 1\n"


def rivals(lab):
    """Both ship libgauge.so.1, so whichever package comes second gets the wrong one."""

    def package(name, level):
        source = f"int gauge_level(void) {{ return {level}; }} int only_{name};"
        user = f"int gauge_level(void); int {name}_level(void) {{ return gauge_level(); }}"
        return lab.native(name, user, lab.compile("libgauge.so.1", source))

    return package("one", 1), package("two", 2)


def test_an_order_that_only_moves_the_failure_has_failed(lab, run, cli):
    result = run(f"import one, two\n{BOTH_LEVELS}", *rivals(lab), options=["--rerun"])

    [error] = result.findings("error")
    [order] = [fix for fix in error["fixes"] if fix["kind"] == "reorder"]
    assert error["evidence"] == "proven"
    assert order["status"] == "failed"
    assert "(with it, main.py fails in another way)" in order["text"]

    saved = lab.file("report.json", result.to_json())
    [what_to_do] = [line for line in cli("report", saved).out.splitlines() if "What to do" in line]
    assert "before" not in what_to_do


def test_what_to_do_is_the_fix_that_the_finding_lists_first(lab, check, cli):
    result = check(*split_pair(lab))

    [error] = result.findings("error")
    assert [fix["kind"] for fix in error["fixes"][:3]] == ["reorder", "load-local", "deepbind"]
    text = cli("report", lab.file("report.json", result.to_json())).out
    assert "What to do: import new before old (verified)" in text


def failing(order, step, *, probes=()):
    return Run(order, "error", step=step, detail="no", probes=probes)


PROBE_FAILS = (ProbeResult("probe.py", "error", "no"),)


@pytest.mark.parametrize(
    ("before", "after", "comparison"),
    [
        ([Run(("a",), "ok")], failing(("a",), "import a"), Comparison.BROKEN),
        ([], failing(("a",), "import a"), Comparison.UNKNOWN),
        ([failing(("a", "b"), "import b")], failing(("a", "b"), "import b"), Comparison.NOT_CURED),
        # The probe was never reached before, so it cannot have been broken.
        (
            [failing(("a", "b"), "import b")],
            failing(("a", "b"), "probe.py", probes=PROBE_FAILS),
            Comparison.NOT_CURED,
        ),
        ([failing(("a",), "import a")], failing(("a",), "import a"), Comparison.CANNOT_BE_CHECKED),
        ([failing(("b",), "import b")], failing(("b",), "import b"), Comparison.UNRELATED),
    ],
)
def test_a_check_with_a_changed_wheel(before, after, comparison):
    [step] = Judge.compare_checks(before, [after], changed=["a"])

    assert step.comparison is comparison


def test_a_failure_that_any_copy_has_does_not_fail_a_patch(lab, check):
    installed = "assert f' {os.path.dirname(__file__)}/libnew.so' in open('/proc/self/maps').read()"
    new = tally(lab, "new", 2, static=True, then=f"{installed}\n{SELF_TEST}")

    [error] = check(tally(lab, "old", 1, "RTLD_GLOBAL"), new).findings("error")

    [patch] = [fix for fix in error["fixes"] if fix["text"].startswith("hide libtally")]
    assert patch["status"] == "untested"
    assert "import new fails in any copy, with or without it" in patch["text"]


def test_pins_that_no_copy_can_test_are_not_said_to_have_failed(lab, check, monkeypatch):
    one, two = rivals(lab)
    (index := lab.folder / "index").mkdir()
    for version in ("1.1", "1.2"):
        shutil.move(lab.wheel(dataclasses.replace(two, version=version)), index)
    monkeypatch.setenv("UV_FIND_LINKS", str(index))
    only_here = f"import one, two, sys\nif 'wheelguard-' in sys.prefix: sys.exit()\n{BOTH_LEVELS}"

    [error] = check(one, two, probe=only_here, options=["--try-pins"]).findings("error")

    [pin] = [fix for fix in error["fixes"] if fix["text"].startswith("pin two==")]
    assert pin["status"] == "untested"
    assert "the failure does not come in a copy of the environment" in pin["text"]
    assert error["message"].endswith("No fix for users is verified.")


def test_fix_goes_on_when_a_trial_cannot_rule_chance_out(lab, cli, monkeypatch):
    monkeypatch.setattr(Diagnosis, "run", lambda *_: None)  # as when its budget has ended
    monkeypatch.setattr(RandomizedTest, "is_passed", lambda *_: False)

    result = cli("fix", "--python", lab.environment(*split_pair(lab)), "--wheel-dir=wheels")

    assert result.status == 1
    assert "it passed, but that may be chance" in " ".join(result.out.split())
