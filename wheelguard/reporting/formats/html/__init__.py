"""The report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
from collections import defaultdict
from importlib import resources

import jinja2

from wheelguard import __version__
from wheelguard.model import Report
from wheelguard.reporting.formats import bundled, words
from wheelguard.reporting.formats.causes import CauseGroup, by_cause
from wheelguard.reporting.formats.html import grid, picture
from wheelguard.reporting.pages import pages
from wheelguard.rules.names import readable
from wheelguard.text import prose
from wheelguard.text.escapes import printable


def render(report: Report) -> str:
    """Render the page in ASCII, so that it survives any stream's encoding."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        counted=prose.counted,
        file_size=prose.file_size,
        listing=prose.listing,
        versioned=prose.versioned,
        readable=readable,
        shortened=picture.shortened,
        policy_hash=_policy_hash,
    )
    numbers = {id(finding): number for number, finding in enumerate(report.findings, 1)}
    environment.globals.update(
        groups=_grouped(report),
        number=lambda finding: numbers[id(finding)],
        words=words,
        bundled=bundled,
        grid=grid,
        picture=picture,
        rules={rule: page.partition("\n")[0].replace("`", "") for rule, page in pages().items()},
    )
    page = environment.get_template("report.html").render(
        report=report, version=__version__, style=_asset("style.css"), script=_asset("script.js")
    )
    return printable(page).encode("ascii", "xmlcharrefreplace").decode()


def _grouped(report: Report) -> dict[str, list[CauseGroup]]:
    """Group the causes under ``prominent``, ``accepted`` or their severity."""
    groups: dict[str, list[CauseGroup]] = defaultdict(list)
    for cause in by_cause(each for each in report.findings if not each.accepted):
        is_prominent = words.is_prominent(cause.lead, report)
        groups["prominent" if is_prominent else cause.lead.severity].append(cause)
    groups["accepted"] = [CauseGroup((each,)) for each in report.findings if each.accepted]
    return groups


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("ascii")


def _policy_hash(source: str) -> str:
    """Return the hash by which a Content-Security-Policy allows a style or a script."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
