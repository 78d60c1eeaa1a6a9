"""The report as SARIF 2.1.0, within what GitHub's code scanning reads."""

from __future__ import annotations

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from wheelguard import __version__
from wheelguard.model import Finding, Location, Report, Severity
from wheelguard.reporting.formats import alerts, markdown, words
from wheelguard.reporting.formats.places import AlertLocator
from wheelguard.reporting.pages import pages
from wheelguard.text.escapes import clipped, json_without_commands, one_line
from wheelguard.text.prose import counted

_SCHEMA = "https://json.schemastore.org/sarif-2.1.0.json"
#: GitHub shows this many results.
_MOST_RESULTS = 5000
#: GitHub takes 10 MB after gzip. These bytes are counted before it.
_MOST_BYTES = 8_000_000
_MOST_NOTIFICATIONS = 100
_LONGEST_RULE_NAME = 255
_LONGEST_DESCRIPTION = 1024

_JsonObject = dict[str, Any]


def render(report: Report) -> str:
    """Render the log without accepted findings, since GitHub alerts even on suppressed results."""
    findings = alerts.open_findings(report)
    results = _results(findings, report)
    invocation = {
        "executionSuccessful": not words.is_incomplete(report),
        "toolExecutionNotifications": _notifications(report, left_out=len(findings) - len(results)),
    }
    driver = {"name": "wheelguard", "version": __version__, "rules": _rules(results)}
    run = {
        "tool": {"driver": driver},
        "invocations": [invocation],
        "columnKind": "unicodeCodePoints",
        "results": results,
        "properties": {"verdict": report.verdict},
    }
    log = {"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}
    return json_without_commands(json.dumps(log, indent=2)) + "\n"


def _notifications(report: Report, *, left_out: int) -> list[_JsonObject]:
    """Return the messages that belong to no finding, the most important first."""
    notifications = []
    if words.is_incomplete(report):
        notifications.append(_notification("error", words.INCOMPLETE))
    if left_out:
        text = f"Left out for GitHub's limits: {counted(left_out, 'finding')}."
        notifications.append(_notification("warning", text))
    for skipped in report.skipped:
        notifications.append(_notification("warning", f"Skipped {skipped.file}: {skipped.reason}"))
    for note in report.notes:
        notifications.append(_notification("note", note))
    for name, change in words.change_lines(report.changes):
        notifications.append(_notification("note", f"Since the baseline, {name} {change}."))
    return notifications[:_MOST_NOTIFICATIONS]


def _notification(level: Severity, text: str) -> _JsonObject:
    line = clipped(one_line(text), alerts.LONGEST_ANNOTATION)
    return {"level": level, "message": {"text": _escape_plain_text(line)}}


def _rules(results: Sequence[_JsonObject]) -> list[_JsonObject]:
    pages_by_rule = dict(pages())
    # A saved report may name a rule of a later release, which has no page here.
    for result in results:
        name = result["ruleId"]
        pages_by_rule.setdefault(name, _escape_plain_text(name))
    return [_rule(name, page) for name, page in pages_by_rule.items()]


def _rule(name: str, page: str) -> _JsonObject:
    without_markup = page.replace("`", "")
    paragraphs = [" ".join(paragraph.split()) for paragraph in without_markup.split("\n\n")]
    summary = paragraphs[0]
    summary_and_explanation = " ".join(paragraphs[:2])
    return {
        "id": name,
        "name": name.title().replace("-", "")[:_LONGEST_RULE_NAME],
        "shortDescription": {"text": clipped(summary, _LONGEST_DESCRIPTION)},
        "fullDescription": {"text": clipped(summary_and_explanation, _LONGEST_DESCRIPTION)},
        "help": {"text": page, "markdown": page},
    }


def _results(findings: Sequence[Finding], report: Report) -> list[_JsonObject]:
    """Return a result for each finding, until one of GitHub's limits is reached."""
    locator = AlertLocator(report)
    occurrences: Counter[str] = Counter()
    results = []
    total_bytes = 0
    for finding in findings[:_MOST_RESULTS]:
        occurrences[finding.id] += 1
        fingerprint = f"{finding.id}:{occurrences[finding.id]}"
        result = _result(finding, report, location=locator.locate(finding), fingerprint=fingerprint)
        total_bytes += len(json.dumps(result))
        if total_bytes > _MOST_BYTES:
            break
        results.append(result)
    return results


def _result(
    finding: Finding, report: Report, *, location: Location, fingerprint: str
) -> _JsonObject:
    # Escapes would spoil code for a viewer that shows them, so only the Markdown has the code.
    plain_text = alerts.alert_text(finding, report, with_code=False)
    return {
        "ruleId": one_line(finding.rule),
        "level": finding.severity,
        "message": {
            "text": _escape_plain_text(plain_text),
            "markdown": _escape_placeholders(markdown.finding_section(finding)),
        },
        "locations": [_location(location)],
        # GitHub's upload action computes `primaryLocationLineHash` from the source line, and warns
        # of each result that has another value under that key.
        "partialFingerprints": {"wheelguardFindingId/v1": fingerprint},
        "properties": {
            "id": finding.id,
            "evidence": finding.evidence,
            "distributions": [one_line(name) for name in finding.distributions],
            "wheels": [one_line(wheel) for wheel in finding.wheels],
        },
    }


def _location(location: Location) -> _JsonObject:
    uri = quote(os.fsencode(location.file))
    return {
        "physicalLocation": {
            "artifactLocation": {"uri": uri, "uriBaseId": "%SRCROOT%"},
            "region": {"startLine": location.line, "startColumn": 1, "endLine": location.line},
        }
    }


def _escape_plain_text(text: str) -> str:
    """Escape placeholders, and the brackets that make a link even in SARIF's plain text."""
    return _escape_placeholders(re.sub(r"[\\\[\]]", r"\\\g<0>", text))


def _escape_placeholders(text: str) -> str:
    """Double the braces, because SARIF replaces ``{0}`` with a message's argument."""
    return text.replace("{", "{{").replace("}", "}}")
