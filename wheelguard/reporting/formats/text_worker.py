"""Render the text of ``str(report)`` in a process of its own, because rich loads native code."""

from __future__ import annotations

import json
import sys

from wheelguard.model import SCHEMA_VERSION, from_document
from wheelguard.reporting.formats import terminal, text


def main() -> int:
    """Read a report as JSON from standard input, and print a JSON document with its text."""
    report = from_document(json.load(sys.stdin))
    shown = terminal.to_string(text.render(report)).rstrip()
    print(json.dumps({"schema_version": SCHEMA_VERSION, "text": shown}, indent=2))
    return 0
