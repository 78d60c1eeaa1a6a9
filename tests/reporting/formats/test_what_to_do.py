"""The line "What to do" names the fix that its finding lists first, in every format."""

import dataclasses
import html
import re

import pytest

from tests.support.html_reports import conflict
from wheelguard.model import Distribution, Finding, Fix, Report
from wheelguard.reporting.formats import document, terminal, text
from wheelguard.reporting.formats.causes import by_cause

REORDER = Fix("reorder", "user", "import new before old", "import new, old", "verified")
LOAD_LOCALLY = Fix("load-local", "user", "load old locally", "locally('old')", "verified")
PRELOAD = Fix("preload", "user", "preload zlib", "export LD_PRELOAD=libz.so.1", "failed")
REBUILD = Fix("rebuild", "publisher", "hide zlib", "LDFLAGS=-hidden", distribution="old")


def finding(*fixes, severity="error", victim="new"):
    message = f"{victim} breaks"
    parties = ("old", victim)
    return Finding(
        victim, "split-library", severity, "proven", message, parties, fixes=fixes, cause="old"
    )


def report_of(*findings, targets=2):
    dists = tuple(Distribution(f"package-{number}", "1") for number in range(targets))
    return Report("conflicts", conflict().host, dists, findings)


def rendered(report, name):
    if name == "text":
        return terminal.to_string(text.render(report))
    return html.unescape(document(report, name))


def what_to_do(*findings):
    [group] = by_cause(findings)
    return group.what_to_do


@pytest.mark.parametrize("targets", [2, 9], ids=["full", "short"])
@pytest.mark.parametrize("name", ["text", "html", "markdown", "github", "sarif"])
def test_the_first_fix_leads_even_if_another_removes_more_warnings(name, targets):
    """As for decord and cv2: only loading locally also removes the warnings of that cause."""
    warning = finding(LOAD_LOCALLY, severity="warning", victim="other")
    report = report_of(finding(REORDER, LOAD_LOCALLY, REBUILD), warning, targets=targets)
    output = rendered(report, name)

    named = re.findall(f"{REORDER.advice}|{LOAD_LOCALLY.advice}", output)
    assert named[0] == REORDER.advice
    assert REORDER.code in output
    if name in ("text", "html"):
        assert "What to do: import new before old (verified)" in output
        assert named[1] == REORDER.advice


def test_a_failed_fix_is_passed_over():
    assert what_to_do(finding(PRELOAD, REBUILD)) == "in old, hide zlib (untested)"
    assert what_to_do(finding(PRELOAD)) == ""


def test_another_error_gives_the_fix_only_if_the_first_has_none():
    other = finding(LOAD_LOCALLY, victim="other")

    assert what_to_do(finding(REBUILD), other) == "in old, hide zlib (untested for 1 of 2 errors)"
    assert what_to_do(finding(PRELOAD), other) == "load old locally (verified for 1 of 2 errors)"
    assert what_to_do(finding(PRELOAD), dataclasses.replace(other, severity="warning")) == ""


def test_the_count_has_the_errors_for_which_the_fix_did_as_well():
    untested = dataclasses.replace(LOAD_LOCALLY, status="untested")
    errors = [finding(LOAD_LOCALLY), finding(REORDER, LOAD_LOCALLY), finding(untested)]

    assert what_to_do(*errors) == "load old locally (verified for 2 of 3 errors)"
    assert what_to_do(*reversed(errors)) == "load old locally (untested for 3 of 3 errors)"


def test_the_page_opens_with_the_code_even_if_its_finding_is_folded():
    report = report_of(finding(PRELOAD), finding(LOAD_LOCALLY, victim="other"))
    header, _, _ = rendered(report, "html").partition("</header>")

    assert "What to do: load old locally" in header
    assert f"<code>{LOAD_LOCALLY.code}</code>" in header


def test_the_page_lists_each_fix_with_its_code():
    fixes = [REORDER, LOAD_LOCALLY, PRELOAD, REBUILD]
    page = rendered(report_of(finding(*fixes)), "html")
    items = re.findall(r'<li class="fix">.*?</li>', page, re.DOTALL)

    for fix, item in zip(fixes, items, strict=True):
        assert fix.advice in item
        assert f"<code>{fix.code}</code>" in item


def test_the_text_points_to_code_that_it_has_shown():
    report = report_of(finding(LOAD_LOCALLY), finding(LOAD_LOCALLY, victim="other"))
    output = rendered(report, "text")

    assert output.count(LOAD_LOCALLY.code) == 1
    assert output.index(LOAD_LOCALLY.code) < output.index("load old locally, as above")
