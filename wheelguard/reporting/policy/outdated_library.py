"""The rule ``outdated-library``: a bundled library's release line is no longer maintained."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import Distribution, Fix, Library
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.prose import versioned

#: How the package URL starts for a library that was copied from a Linux distribution.
_LINUX_PACKAGES = ("pkg:rpm/", "pkg:deb/", "pkg:apk/", "pkg:alpm/")


def find(dist: Distribution) -> Iterator[Violation]:
    """Find the copies whose end-of-life date has passed."""
    for library in dist.bundled:
        if not library.has_ended:
            continue
        label = versioned(library.name, library.version)
        upgrade = f"look for a release of {dist.name} that bundles a newer {library.name}"
        rebuild = f"build with a maintained release of {library.name}"
        yield Violation(
            rule="outdated-library",
            severity="note",
            library=library,
            summary=(
                f"{dist.name} bundles {label}, whose maintenance ended on {library.end_of_life}"
            ),
            explanation=_explanation(library, label),
            fixes=(Fix.of("pin", upgrade), Fix.of("rebuild", rebuild, publisher=dist.name)),
        )


def _explanation(library: Library, label: str) -> str:
    text = f"The release line of {label} reached its end of life on {library.end_of_life}"
    if library.end_of_life_source:
        text += f" (source: {library.end_of_life_source})"
    text += ". Its project no longer publishes security fixes for that line."
    if library.purl and library.purl.startswith(_LINUX_PACKAGES):
        text += (
            f" This copy is a Linux distribution's build ({library.purl}), which may carry "
            "backported fixes."
        )
    return text
