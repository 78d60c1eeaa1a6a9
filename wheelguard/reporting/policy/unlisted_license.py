"""A bundled library is named in none of the wheel's licence files, nor in its metadata."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import Distribution, Fix
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.licenses import is_exempt


def find(dist: Distribution) -> Iterator[Violation]:
    """Find the copies that the inventory has looked for in vain."""
    for library in dist.libraries:
        if library.is_listed is not False or is_exempt(library.license, library.linkage):
            continue
        terms = f" {library.name} is under {library.license}." * bool(library.license)
        advice = f"add the name and the licence of {library.name} to the wheel's licence files"
        yield Violation(
            "unlisted-license",
            library,
            f"{dist.name} bundles {library.name}, but none of its licence files names it",
            f"The wheel's METADATA does not name {library.name} either.{terms} Most licences ask "
            "that their text or a notice is shipped with each copy.",
            (Fix.of("rebuild", advice, publisher=dist.name),),
            has_one_cause=True,
        )
