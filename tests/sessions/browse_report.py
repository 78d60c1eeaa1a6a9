"""The HTML report in headless Chromium: ``nox -s browser``.

pytest collects this file only when it is named.
"""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.html_reports import CODE, HOSTILE, conflict, hostile
from wheelguard.reporting.formats.html import render
from wheelguard.text.escapes import printable

OPEN_ALL = "document.querySelectorAll('details').forEach(details => details.open = true)"
REPORTS = {"two": conflict(), "thirty": conflict(30), "hostile": hostile(conflict(9))}


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if path is None:
        pytest.fail("these tests need chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Open a report from a file. Any further request, and any word on the console, fails."""
    file = tmp_path / "report.html"
    contexts = []
    requests = []
    complaints = []

    def open_page(report, **options):
        file.write_text(render(report))
        contexts.append(browser.new_context(offline=True, **options))
        page = contexts[-1].new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", complaints.append)
        page.goto(file.as_uri())
        return page

    open_page.complaints = complaints
    yield open_page
    for context in contexts:
        context.close()
    assert set(requests) == {file.as_uri()}
    assert complaints == []


def test_the_verdict_and_the_error_come_first_and_the_harmless_is_folded(show):
    page = show(REPORTS["thirty"])

    expect(page.locator("h1")).to_be_in_viewport()
    expect(page.get_by_text("Its zlib is split.")).to_be_in_viewport()
    for text in ("Why.", "We never decode.", "export LD_PRELOAD"):
        expect(page.get_by_text(text)).to_be_hidden()


def test_the_code_of_what_to_do_is_on_the_first_screen(show):
    page = show(REPORTS["thirty"], permissions=["clipboard-read", "clipboard-write"])

    expect(page.locator("header code")).to_be_in_viewport()
    page.get_by_role("button", name="Copy: what to do").click()
    assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_search_narrows_the_inventory_to_rows_with_every_word(show):
    page = show(REPORTS["thirty"])
    packages, rows = page.locator(".package:visible"), page.locator(".package tbody tr:visible")

    page.keyboard.press("/")
    page.keyboard.type("ZLIB 1.2.17")
    expect(packages).to_have_count(1)
    expect(rows).to_have_text(["zlib 1.2.17 static package-15/core.so"])
    expect(page.locator("#matches")).to_have_text("1 of 30 packages")

    search = page.get_by_role("searchbox")
    search.fill("png")  # the others only lack it
    expect(rows).to_have_text(["png present from its symbols"])
    search.fill("")
    expect(packages).to_have_count(30)
    page.keyboard.type("old/(")
    expect(search).to_have_value("old/(")
    expect(page.locator("#matches")).to_have_text("Nothing matches")


def test_the_keyboard_reaches_a_copy_button_which_copies_just_the_code(show):
    page = show(REPORTS["two"], permissions=["clipboard-read", "clipboard-write"])
    button = page.get_by_role("button", name="Copy: import new first")

    page.get_by_role("button", name="Copy: the reproduction").focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")

    expect(button).to_have_text("Copied")
    assert page.evaluate("navigator.clipboard.readText()") == CODE


def test_without_a_clipboard_the_button_selects_the_code(show):
    page = show(REPORTS["two"])
    page.evaluate("delete Navigator.prototype.clipboard")
    button = page.get_by_role("button", name="Copy: import new first")
    button.click()

    expect(button).to_have_text("Selected")
    assert page.evaluate("getSelection().toString()") == CODE


def test_an_arrow_opens_its_folded_finding(show):
    page = show(REPORTS["two"])
    page.locator(".chart a.note").press("Enter")

    expect(page.get_by_text("Why.")).to_be_in_viewport()


def test_it_reads_without_javascript(show):
    page = show(REPORTS["two"], java_script_enabled=False)
    page.locator(".package summary").first.press("Enter")

    expect(page.locator("#inventory").get_by_text("new/core.so")).to_be_visible()
    expect(page.locator(".fix code").first).to_be_visible()
    expect(page.locator("button:visible, input:visible")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 700])
@pytest.mark.parametrize("name", REPORTS)
def test_the_page_never_scrolls_sideways(show, name, width):
    page = show(REPORTS[name], viewport={"width": width, "height": 700})
    page.evaluate(OPEN_ALL)

    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.parametrize("name", REPORTS)
def test_no_label_leaves_its_picture(show, name):
    page = show(REPORTS[name])
    page.evaluate(OPEN_ALL)
    outside = """labels => labels.filter(label => {
        const own = label.getBoundingClientRect();
        const frame = label.ownerSVGElement.getBoundingClientRect();
        return own.left < frame.left - 1 || own.right > frame.right + 1 || own.top < frame.top - 1;
    }).map(label => label.textContent)"""

    assert page.locator("svg text").count() > 10
    assert page.locator("svg text").evaluate_all(outside) == []


def test_it_follows_the_colour_scheme(show):
    def brightness(scheme):
        page = show(REPORTS["two"], color_scheme=scheme)
        return page.evaluate("+getComputedStyle(document.body).backgroundColor.match(/\\d+/)")

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_hostile_names_stay_text(show):
    page = show(REPORTS["hostile"])
    page.get_by_role("searchbox").fill("<img src=hacked.png")

    expect(page.locator(".package:visible")).to_have_count(9)
    expect(page.locator(".package strong").first).to_have_text(printable(f"new{HOSTILE}"))
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]


def test_the_policy_would_stop_a_script_that_got_in(show):
    page = show(REPORTS["two"])
    with page.expect_console_message():
        page.evaluate("""() => {
            const script = document.createElement("script");
            script.textContent = "window.hacked = 1";
            document.body.append(script);
        }""")

    assert page.evaluate("window.hacked") is None
    assert "Content Security Policy" in show.complaints.pop()
