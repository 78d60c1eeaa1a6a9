"""The HTML report as a document. tests/sessions/browse_report.py has what needs a browser."""

import dataclasses
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support.html_reports import HOSTILE, conflict, hostile
from tests.support.specimens import split_pair
from wheelguard.model import Copy, Report
from wheelguard.reporting import saved
from wheelguard.reporting.formats.html import picture, render
from wheelguard.text.escapes import printable


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements = []
        self._texts = []
        self.feed(source)
        self.text = " ".join("".join(self._texts).split())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        if self.lasttag not in ("style", "script"):
            self._texts.append(data)

    def values(self, attribute):
        return [attrs[attribute] for _, attrs in self.elements if attribute in attrs]


def test_a_real_conflict_renders_from_saved_json(lab, cli):
    cli("scan", *map(lab.wheel, split_pair(lab)), "--format=json", "--output=saved.json")
    result = cli("report", "saved.json", "--format=html", "--output=report.html")

    report = saved.load("saved.json")
    page = Page(Path("report.html").read_text("ascii"))
    assert result.status == 1
    for finding in report.findings:
        assert all(line in page.text for line in finding.message.split("\n"))
    row = picture.charts(report)[0].rows[0].row
    assert [(arrow.start, arrow.end) for arrow in row.arrows] == [("new", "old")]


@pytest.mark.parametrize("packages", [2, 30])
def test_every_part_of_a_report_is_on_the_page(packages):
    text = Page(render(conflict(packages))).text

    for phrase in (
        "conflicts: 1 error, 1 note, 1 accepted",
        "main.py:3 imports old installed as a dependency of app",
        "To reproduce the failure import old import new",
        "Accepted: We never decode.",
        "If you ship old untested hide zlib",
        "2 references redirected",
        "kit::size",
        "41 python main.py import new: killed in core.so",
        "Stackin main.py",
        "1 of 1 failed",
        "Undoing it",
        "zlib changed from 1.2.0 to 1.2.1",
        "torn.so it is cut short",
        "Nothing was traced.",
        "LD_PRELOAD=libx.so",
        "png present from its symbols",
    ):
        assert phrase in text


def test_an_empty_report_has_no_empty_sections():
    page = Page(render(Report("incomplete", conflict().host)))

    assert "incomplete: no findings" in page.text
    assert not {"section", "svg", "table"} & {tag for tag, _ in page.elements}


def test_links_lead_to_places_on_the_page():
    page = Page(render(conflict(30)))

    assert set(page.values("href")) <= {"data:,", *(f"#{name}" for name in page.values("id"))}
    assert len(set(page.values("id"))) == len(page.values("id"))
    assert not page.values("src")


def test_text_adds_no_element_and_no_attribute():
    def vocabulary(page):
        return {(tag, name) for tag, attrs in page.elements for name in ("", *attrs)}

    source = render(hostile(conflict()))
    page = Page(source)

    assert vocabulary(page) == vocabulary(Page(render(conflict())))
    assert [tag for tag, _ in page.elements].count("script") == 1
    assert printable(HOSTILE) in page.text
    assert source.isascii()
    assert source.replace("\n", "").isprintable()


def test_the_harmless_copies_of_many_packages_get_a_chart_of_their_own():
    shown, harmless = picture.charts(conflict(30))

    assert [row.library for row, *_ in shown.rows] == ["zlib"]
    assert {row.library for row, *_ in harmless.rows} == {"bzip2", *(f"lib{n}" for n in range(15))}


def test_the_worst_of_two_findings_draws_the_arrow():
    report = conflict()
    report = dataclasses.replace(report, findings=report.findings[::-1])
    row = picture.charts(report)[0].rows[0].row

    assert [(arrow.tone, arrow.finding_number) for arrow in row.arrows] == [("error", 3)]


def test_arrows_that_would_overlap_run_at_different_heights():
    report = conflict()
    back = dataclasses.replace(report.findings[0], copies=report.findings[0].copies[::-1])
    chart, _ = picture.charts(dataclasses.replace(report, findings=(report.findings[0], back)))

    assert len(set(chart.rows[0].rises.values())) == 2


def test_the_systems_copy_has_the_last_column():
    report = conflict()
    copies = report.findings[0].copies[0], Copy(None, "zlib", None, "/lib/libz.so.1")
    finding = dataclasses.replace(report.findings[0], copies=copies)
    chart, _ = picture.charts(dataclasses.replace(report, findings=(finding,)))

    assert list(chart.columns) == ["new", "old", "the system"]
