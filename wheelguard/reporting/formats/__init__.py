"""Write a report for people or for programs."""

from __future__ import annotations

import typing
from typing import Literal

from wheelguard.model import Report
from wheelguard.text.escapes import json_without_commands

ReportFormat = Literal["text", "json", "sarif", "github", "markdown", "html", "cyclonedx"]
FORMATS: tuple[ReportFormat, ...] = typing.get_args(ReportFormat)


def document(report: Report, name: str) -> str:
    """Return the report in any format except text, whose layout depends on the terminal."""
    # Every command imports this module. A format is imported only when it is asked for, because
    # libraries such as Jinja and cyclonedx are slow to load.
    match name:
        case "json":
            return json_without_commands(report.to_json())
        case "sarif":
            from wheelguard.reporting.formats import sarif

            return sarif.render(report)
        case "github":
            from wheelguard.reporting.formats import github

            return github.render(report)
        case "markdown":
            from wheelguard.reporting.formats import markdown

            return markdown.render(report)
        case "html":
            from wheelguard.reporting.formats import html

            return html.render(report)
        case "cyclonedx":
            from wheelguard.reporting.formats import cyclonedx

            return cyclonedx.render(report)
    raise ValueError(f"{name} is no format of a document")
