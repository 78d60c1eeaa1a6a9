"""The rule ``unlisted-license``: no licence file and no metadata names a bundled library."""

from __future__ import annotations

from collections.abc import Iterator

from wheelguard.model import Distribution, Fix, Library
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.licenses import is_exempt


def find(dist: Distribution) -> Iterator[Violation]:
    """Find the copies whose names the inventory has searched for and not found."""
    for library in dist.libraries:
        # None means that the licence files were not searched for this library.
        if library.is_listed is None or library.is_listed:
            continue
        if is_exempt(library.license, library.linkage):
            continue
        advice = f"add the name and the licence of {library.name} to the wheel's licence files"
        yield Violation(
            rule="unlisted-license",
            severity="note",
            library=library,
            summary=f"{dist.name} bundles {library.name}, but none of its licence files names it",
            explanation=_explanation(library),
            fixes=(Fix.of("rebuild", advice, publisher=dist.name),),
            has_one_cause=True,
        )


def _explanation(library: Library) -> str:
    sentences = [f"The wheel's METADATA does not name {library.name} either."]
    if library.license:
        sentences.append(f"{library.name} is under {library.license}.")
    sentences.append("Most licences ask that their text or a notice is shipped with each copy.")
    return " ".join(sentences)
