"""The report as SARIF 2.1.0, within what GitHub's code scanning reads."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from wheelguard import __version__
from wheelguard.model import Finding, Location, Report
from wheelguard.reporting.formats import alerts, markdown
from wheelguard.reporting.formats.places import AlertLocator
from wheelguard.reporting.formats.words import INCOMPLETE, change_lines, is_incomplete
from wheelguard.reporting.pages import pages
from wheelguard.text.escapes import clipped, json_without_commands, one_line
from wheelguard.text.prose import counted

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
#: GitHub shows 5,000 results, and takes 10 MB after gzip. The bytes here are counted before it.
_MOST_RESULTS, _MOST_BYTES = 5000, 8_000_000
_MOST_NOTIFICATIONS, _LONGEST_DESCRIPTION, _LONGEST_MARKDOWN = 100, 1024, 16_000


def render(report: Report) -> str:
    """Render the log without accepted findings, since GitHub alerts even on suppressed results."""
    known, findings = pages(), alerts.alerting(report)
    results = list(_results(findings, report))
    # A saved report may name a rule of a later release.
    rules = dict.fromkeys([*known, *(result["ruleId"] for result in results)])
    is_complete = not is_incomplete(report)
    notices = [("error", INCOMPLETE)] * (not is_complete)
    if left := len(findings) - len(results):
        notices.append(("warning", f"Left out for GitHub's limits: {counted(left, 'finding')}."))
    notices += (("warning", f"Skipped {each.file}: {each.reason}") for each in report.skipped)
    notices += (("note", note) for note in report.notes)
    notices += (
        ("note", f"Since the baseline, {name} {line}.")
        for name, line in change_lines(report.changes)
    )
    notifications = [
        {"level": level, "message": {"text": _literal(clipped(one_line(text), alerts.LONGEST))}}
        for level, text in notices[:_MOST_NOTIFICATIONS]
    ]
    run = {
        "tool": {
            "driver": {
                "name": "wheelguard",
                "version": __version__,
                "rules": [_rule(name, known.get(name, _literal(name))) for name in rules],
            }
        },
        "invocations": [
            {"executionSuccessful": is_complete, "toolExecutionNotifications": notifications}
        ],
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"verdict": report.verdict},
    }
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json_without_commands(json.dumps(log, indent=2)) + "\n"


def _rule(name: str, page: str) -> dict[str, Any]:
    paragraphs = [" ".join(each.replace("`", "").split()) for each in page.split("\n\n")]
    return {
        "id": name,
        "name": name.title().replace("-", "")[:255],
        "shortDescription": {"text": clipped(paragraphs[0], _LONGEST_DESCRIPTION)},
        "fullDescription": {"text": clipped(" ".join(paragraphs[:2]), _LONGEST_DESCRIPTION)},
        "help": {"text": page, "markdown": page},
    }


def _results(findings: list[Finding], report: Report) -> Iterator[dict[str, Any]]:
    seen: Counter[str] = Counter()
    locator, size = AlertLocator(report), 0
    for finding in findings[:_MOST_RESULTS]:
        seen[finding.id] += 1
        formatted = markdown.finding_section(finding, _LONGEST_MARKDOWN)
        result = {
            "ruleId": one_line(finding.rule),
            "level": finding.severity,
            "message": {
                # Escapes would spoil code for a viewer that shows them, so only Markdown has it.
                "text": _literal(alerts.alert_text(finding, report, with_code=False)),
                "markdown": _without_placeholders(formatted),
            },
            "locations": [_location(locator.of(finding))],
            # The only key that GitHub reads.
            "partialFingerprints": {"primaryLocationLineHash": f"{finding.id}:{seen[finding.id]}"},
            "properties": {
                "id": finding.id,
                "evidence": finding.evidence,
                "distributions": list(map(one_line, finding.distributions)),
                "wheels": list(map(one_line, finding.wheels)),
            },
        }
        size += len(json.dumps(result))
        if size > _MOST_BYTES:
            return
        yield result


def _location(place: Location) -> dict[str, Any]:
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": quote(os.fsencode(place.file)), "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": place.line, "startColumn": 1, "endLine": place.line},
        }
    }


def _literal(text: str) -> str:
    """Escape brackets, which make a link even in SARIF's plain text."""
    return _without_placeholders(re.sub(r"[\\\[\]]", r"\\\g<0>", text))


def _without_placeholders(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
