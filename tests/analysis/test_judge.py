"""What the judge says of fixes that do not simply pass, and the order in which fixes stand."""

import pytest

from tests.support.specimens import split_pair
from wheelguard.analysis.judge import Judge
from wheelguard.analysis.rulings import Comparison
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
