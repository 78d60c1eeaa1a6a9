"""A bundled library's release line is no longer maintained."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import Distribution, Fix
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.prose import versioned

_LINUX_PACKAGES = ("pkg:rpm/", "pkg:deb/", "pkg:apk/", "pkg:alpm/")


def find(dist: Distribution) -> Iterator[Violation]:
    """Find the copies whose end-of-life date has passed."""
    for library in dist.bundled:
        if not library.has_ended:
            continue
        label = versioned(library.name, library.version)
        source = f" (source: {library.end_of_life_source})" * bool(library.end_of_life_source)
        explanation = (
            f"The release line of {label} reached its end of life on {library.end_of_life}"
            f"{source}. Its project no longer publishes security fixes for that line."
        )
        if (library.purl or "").startswith(_LINUX_PACKAGES):
            explanation += (
                f" This copy is a Linux distribution's build ({library.purl}), which may carry "
                "backported fixes."
            )
        newer = f"look for a release of {dist.name} that bundles a newer {library.name}"
        rebuild = f"build with a maintained release of {library.name}"
        yield Violation(
            "outdated-library",
            library,
            f"{dist.name} bundles {label}, whose maintenance ended on {library.end_of_life}",
            explanation,
            (Fix.of("pin", newer), Fix.of("rebuild", rebuild, publisher=dist.name)),
        )
