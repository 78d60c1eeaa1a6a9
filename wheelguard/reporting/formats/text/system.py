"""What the packages need from the system, as text."""

from __future__ import annotations

from rich.text import Text

from wheelguard.model import Report
from wheelguard.reporting.formats.system_libraries import LibraryGroup, by_state
from wheelguard.reporting.formats.terminal import plain
from wheelguard.text.prose import listing

_MOST_NAMES = 6
_MOST_USERS = 3


def system_rows(report: Report, *, verbose: bool) -> list[list[Text]]:
    """Return a row for each state that a library of the system is in."""
    rows = []
    for group in by_state(report.system_libraries):
        example = group.libraries[0]
        if example.required and not example.found:
            # This is what the reader has to install, so no name is left out.
            style = "red" if example.found is False else ""
            rows.append([plain(group.label, style), _with_users(group)])
        elif verbose:
            rows.append([plain(group.label), _with_users(group)])
        elif not report.runs:  # the runs of check show that the system has what the imports need
            names = [library.name for library in group.libraries]
            rows.append([plain(group.label, "dim"), plain(listing(names, _MOST_NAMES), "dim")])
    return rows


def _with_users(group: LibraryGroup) -> Text:
    lines = []
    for users, names in group.names_by_users().items():
        lines.append(f"{', '.join(names)} for {listing(users, _MOST_USERS)}")
    return plain("\n".join(lines))
