"""Write a report for people or for programs."""

from __future__ import annotations

import importlib

from wheelguard.model import Report
from wheelguard.text.escapes import json_without_commands

#: All but the first two are modules here, each with a function ``render(report)``.
FORMATS = ("text", "json", "sarif", "github", "markdown", "html", "cyclonedx")


def document(report: Report, name: str) -> str:
    """Return the report in any format except text, whose layout depends on the terminal."""
    if name == "json":
        return json_without_commands(report.to_json())
    rendered: str = importlib.import_module(f"{__name__}.{name}").render(report)
    return rendered
