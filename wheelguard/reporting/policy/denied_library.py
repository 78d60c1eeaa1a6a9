"""A bundled library matches an entry of the setting ``deny``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelguard.model import Distribution, Fix, Library, Note
from wheelguard.reporting.policy.denials import Denial, DeniedLibrary, by_license
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import counted, listing, nearest, versioned

#: How alike two names must be for one to count as a typo.
_TYPO_LIKENESS = 0.8


def find(dist: Distribution, deny: Sequence[Denial]) -> Iterator[Violation]:
    """Find the denied copies, and those that are denied or not by their unknown version."""
    by_name = [each for each in deny if isinstance(each, DeniedLibrary)]
    for library in dist.bundled:
        label = "the crate " * library.is_crate + versioned(library.name, library.version)
        licenses = by_license(library, deny) or []
        matching: list[Denial] = [*(each for each in by_name if each.matches(library)), *licenses]
        if matching:
            terms = f" under {library.license}" * bool(licenses)
            other = f"use a release or a build of {dist.name} that does not bundle {label}"
            yield Violation(
                "denied-library",
                library,
                f"{dist.name} bundles {label}{terms}, which is denied",
                f"It matches {_entries(matching)}.",
                (
                    Fix.of("pin", other),
                    Fix.of("rebuild", f"replace {label}, or build without it", publisher=dist.name),
                ),
            )
        elif undecided := [each for each in by_name if each.matches(library) is None]:
            yield Violation(
                "denied-library",
                library,
                f"{dist.name} bundles {label} of an unknown version, which may be denied",
                f"The version could not be read, so {_entries(undecided)} was not applied.",
                (),
                is_certain=False,
            )


def limits(dists: Sequence[Distribution], deny: Sequence[Denial]) -> Iterator[Note]:
    """Say which entries may be typos, and which libraries have no known licence to compare."""
    copies = [library for dist in dists for library in dist.bundled]
    for denial in deny:
        if isinstance(denial, DeniedLibrary) and not any(map(denial.names, copies)):
            yield from _unknown_name(denial, copies)
    yield from _unmatched_forks(deny, copies)
    unknown = [each for each in copies if by_license(each, deny) is None]
    names = sorted({each.name for each in unknown if not each.is_crate})
    if crates := {each.name for each in unknown if each.is_crate}:
        names.insert(0, counted(len(crates), "Rust crate"))
    if names:
        text = f"The licence of {listing(names, 8)} is not known, so deny was not applied to it."
        yield Note(one_line(text), "untested")


def _unmatched_forks(deny: Sequence[Denial], copies: Sequence[Library]) -> Iterator[Note]:
    """Name the bundled forks of a denied library. They have their own names and versions."""
    from wheelguard.inventory.signature import signatures

    entries, known = [each for each in deny if isinstance(each, DeniedLibrary)], signatures()
    for denial in entries:
        forks = set()
        for library in copies:
            signature = None if library.is_crate else known.get(library.name)
            while signature and signature.fork_of:
                signature = known[signature.fork_of]
                is_meant = signature.name.removeprefix("lib") == denial.name.removeprefix("lib")
                if is_meant and not any(each.names(library) for each in entries):
                    forks.add(library.name)
        for fork in sorted(forks):
            yield Note(
                f'deny has "{denial.entry}", which does not match its bundled fork {fork}. '
                f'To deny the fork, add "{fork}".'
            )


def _entries(deny: Sequence[Denial]) -> str:
    entries = listing(list(dict.fromkeys(f'"{each.entry}"' for each in deny)), 6)
    return f"{entries} in the setting deny of [tool.wheelguard]"


def _unknown_name(denial: DeniedLibrary, copies: Sequence[Library]) -> Iterator[Note]:
    """Doubt a name without a signature. It is no error, since any vendored file has a name."""
    from wheelguard.inventory.signature import for_file, signatures

    name, known = denial.name, signatures()
    if {name, f"lib{name}", name.removeprefix("lib")} & known.keys():
        return
    text = f'deny has "{denial.entry}", but wheelguard has no signature for {name}'
    others = sorted({*known, *(each.name.lower() for each in copies)})
    owner = for_file(name) or for_file(f"lib{name}")
    if meant := owner.name if owner else nearest(name, others, _TYPO_LIKENESS):
        yield Note(one_line(f"{text}. Did you mean {meant}?"), "untested")
    else:
        yield Note(f"{text}, so only a vendored file or a crate of that name can match.")
