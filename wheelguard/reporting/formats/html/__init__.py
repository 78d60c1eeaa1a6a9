"""The report as one HTML file that needs nothing else."""

from __future__ import annotations

import base64
import hashlib
from dataclasses import dataclass, field
from importlib import resources

import jinja2

from wheelguard import __version__
from wheelguard.environment.distribution import SYSTEM
from wheelguard.model import Finding, Fix, Report
from wheelguard.reporting.formats import bundled, system_libraries, words
from wheelguard.reporting.formats.causes import CauseGroup, by_cause, install_fixes
from wheelguard.reporting.formats.html import grid, picture
from wheelguard.reporting.pages import pages
from wheelguard.rules.names import readable
from wheelguard.text import licenses, prose
from wheelguard.text.escapes import printable


@dataclass
class _PageCauses:
    """The causes of a report, by their place on the page."""

    prominent: list[CauseGroup] = field(default_factory=list)
    warnings: list[CauseGroup] = field(default_factory=list)
    notes: list[CauseGroup] = field(default_factory=list)
    accepted: list[CauseGroup] = field(default_factory=list)

    @property
    def installs(self) -> list[Fix]:
        """The lines that install what the errors lack."""
        return install_fixes(self.prominent)


def render(report: Report) -> str:
    """Render the page in ASCII, so that it survives any stream's encoding."""
    template = _template_environment(report).get_template("report.html")
    page = template.render(
        report=report,
        causes=_page_causes(report),
        system_groups=system_libraries.by_state(report.system_libraries),
        version=__version__,
        style=_read_asset("style.css"),
        script=_read_asset("script.js"),
    )
    return printable(page).encode("ascii", "xmlcharrefreplace").decode()


def _template_environment(report: Report) -> jinja2.Environment:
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

    # Two findings of a saved report may be equal, and each still needs an anchor of its own.
    numbers = {id(finding): number for number, finding in enumerate(report.findings, start=1)}

    def finding_number(finding: Finding) -> int:
        return numbers[id(finding)]

    # The macros of an imported template see only globals.
    environment.globals.update(
        bundled=bundled,
        grid=grid,
        picture=picture,
        words=words,
        finding_number=finding_number,
        is_copyleft=licenses.is_copyleft,
        rule_summaries=_rule_summaries(),
        system_name=SYSTEM.name,
    )
    return environment


def _page_causes(report: Report) -> _PageCauses:
    causes = _PageCauses()
    for group in by_cause(finding for finding in report.findings if not finding.accepted):
        if words.is_prominent(group.lead, report):
            causes.prominent.append(group)
        elif group.lead.severity == "warning":
            causes.warnings.append(group)
        else:
            causes.notes.append(group)
    # Each accepted finding has a reason of its own, so these are not grouped.
    causes.accepted = [CauseGroup((finding,)) for finding in report.findings if finding.accepted]
    return causes


def _rule_summaries() -> dict[str, str]:
    summaries = {}
    for rule, page in pages().items():
        first_line, _, _ = page.partition("\n")
        summaries[rule] = first_line.replace("`", "")
    return summaries


def _read_asset(name: str) -> str:
    return resources.files(__name__).joinpath(name).read_text("ascii")


def _policy_hash(source: str) -> str:
    """Return the hash by which a Content-Security-Policy allows a style or a script."""
    digest = hashlib.sha256(source.encode()).digest()
    return f"sha256-{base64.b64encode(digest).decode()}"
