"""The report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
from importlib import resources

import jinja2

from wheelguard import __version__, prose
from wheelguard.formats import words
from wheelguard.formats.html import grid, parts, picture
from wheelguard.formats.terminal import printable
from wheelguard.model import Report
from wheelguard.pages import pages
from wheelguard.rules.names import readable


def render(report: Report) -> str:
    """The page is ASCII, so that no stream's encoding can spoil it."""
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
        listing=prose.listing,
        readable=readable,
        shortened=picture.shortened,
        policy_hash=_policy_hash,
    )
    environment.globals.update(
        words=words,
        parts=parts,
        grid=grid,
        picture=picture,
        rules={rule: page.partition("\n")[0].replace("`", "") for rule, page in pages().items()},
    )
    page = environment.get_template("report.html").render(
        report=report, version=__version__, style=_asset("style.css"), script=_asset("script.js")
    )
    return printable(page).encode("ascii", "xmlcharrefreplace").decode()


def _asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("ascii")


def _policy_hash(source: str) -> str:
    """How a Content-Security-Policy names the one style or script that it allows."""
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
