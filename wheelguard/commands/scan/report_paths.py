"""Replace the paths in a report that mean nothing to its reader."""

from __future__ import annotations

import json
from collections.abc import Mapping

from wheelguard.model import Report, as_document, from_document


def with_paths_replaced(report: Report, replacements: Mapping[str, str]) -> Report:
    """Return a report in which each old text has become the new one."""
    original = json.dumps(as_document(report))
    document = original
    for old, new in replacements.items():
        document = document.replace(_as_spelled_in_json(old), _as_spelled_in_json(new))
    if document == original:
        return report
    return from_document(json.loads(document))


def _as_spelled_in_json(text: str) -> str:
    return json.dumps(text).removeprefix('"').removesuffix('"')
