"""The rule ``denied-library``: a bundled library matches an entry of the setting ``deny``."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wheelguard.inventory.signature import signature_for_file, signatures
from wheelguard.model import Distribution, Fix, Library, Note
from wheelguard.reporting.policy.denials import Denial, DeniedLibrary, by_license
from wheelguard.reporting.policy.violation import Violation
from wheelguard.text.escapes import one_line
from wheelguard.text.prose import counted, listing, nearest, versioned

#: How alike two names must be for one to count as a typo.
_TYPO_LIKENESS = 0.8
_MOST_ENTRIES = 6
_MOST_LIBRARIES = 8


def find(dist: Distribution, deny: Sequence[Denial]) -> Iterator[Violation]:
    """Find the denied copies, and the copies whose unknown version may be denied."""
    library_entries = _library_entries(deny)
    for library in dist.bundled:
        by_name = [entry for entry in library_entries if entry.matches(library)]
        by_terms = by_license(library, deny) or []
        undecided = [entry for entry in library_entries if entry.matches(library) is None]
        if by_name or by_terms:
            yield _denied(dist, library, [*by_name, *by_terms], names_license=bool(by_terms))
        elif undecided:
            yield _possibly_denied(dist, library, undecided)


def _library_entries(deny: Sequence[Denial]) -> list[DeniedLibrary]:
    return [denial for denial in deny if isinstance(denial, DeniedLibrary)]


def _denied(
    dist: Distribution, library: Library, entries: Sequence[Denial], *, names_license: bool
) -> Violation:
    label = _label(library)
    terms = f" under {library.license}" if names_license else ""
    return Violation(
        rule="denied-library",
        severity="error",
        library=library,
        summary=f"{dist.name} bundles {label}{terms}, which is denied",
        explanation=f"It matches {_quoted(entries)}.",
        fixes=(
            Fix.of("pin", f"use a release or a build of {dist.name} that does not bundle {label}"),
            Fix.of("rebuild", f"replace {label}, or build without it", publisher=dist.name),
        ),
    )


def _possibly_denied(dist: Distribution, library: Library, entries: Sequence[Denial]) -> Violation:
    label = f"{_label(library)} of an unknown version"
    reason = "The version could not be read"
    if library.is_version_from_name:
        label = _label(library)
        reason = "The file's name shows only the start of the version"
    return Violation(
        rule="denied-library",
        severity="warning",
        library=library,
        summary=f"{dist.name} bundles {label}, which may be denied",
        explanation=f"{reason}, so {_quoted(entries)} was not applied.",
        is_certain=False,
    )


def _label(library: Library) -> str:
    label = versioned(library.name, library.version)
    return f"the crate {label}" if library.is_crate else label


def _quoted(entries: Sequence[Denial]) -> str:
    quoted = list(dict.fromkeys(f'"{denial.entry}"' for denial in entries))
    return f"{listing(quoted, _MOST_ENTRIES)} in the setting deny of [tool.wheelguard]"


def limits(dists: Sequence[Distribution], deny: Sequence[Denial]) -> Iterator[Note]:
    """Yield notes on what ``deny`` may have missed: by a typo, a fork or an unknown licence."""
    copies = []
    for dist in dists:
        copies.extend(dist.bundled)

    entries = _library_entries(deny)
    for entry in entries:
        if note := _unknown_name_note(entry, copies):
            yield note
    yield from _name_version_notes(entries, copies)
    yield from _fork_notes(entries, copies)
    if note := _unknown_license_note(deny, copies):
        yield note


def _unknown_name_note(entry: DeniedLibrary, copies: Sequence[Library]) -> Note | None:
    """Point out a name that no copy and no signature has.

    Such a name is no error in the settings, since a vendored file can have any name.
    """
    if any(entry.matches_name(library) for library in copies):
        return None
    name = entry.name
    known = {known_name.lower() for known_name in signatures()}
    if any(spelling in known for spelling in (name, f"lib{name}", name.removeprefix("lib"))):
        return None

    meant: str | None
    if signature := signature_for_file(name) or signature_for_file(f"lib{name}"):
        meant = signature.name
    else:
        bundled_names = {library.name.lower() for library in copies}
        # An entry may leave out the "lib", which would count as three more mistakes.
        unknown_names = [library.name.lower() for library in copies if library.is_unknown]
        if not name.startswith("lib"):
            bundled_names.update(other.removeprefix("lib") for other in unknown_names)
        meant = nearest(name, sorted(bundled_names.union(known)), _TYPO_LIKENESS)

    problem = f'deny has "{entry.entry}", but wheelguard has no signature for {name}'
    if meant:
        return Note(one_line(f"{problem}. Did you mean {meant}?"), "untested")
    return Note(f"{problem}, so only a vendored file or a crate of that name can match.")


def _name_version_notes(
    entries: Sequence[DeniedLibrary], copies: Sequence[Library]
) -> Iterator[Note]:
    """Say where a library was allowed only by the number in its name, which may be no release."""
    for entry in entries:
        versions = set()
        for library in copies:
            if not library.is_version_from_name or not entry.matches_name(library):
                continue
            if entry.matches(library) is False:
                versions.add(_label(library))
        if versions:
            text = (
                f'deny has "{entry.entry}", which allows {listing(sorted(versions))}. That version '
                "is from the file's name. If releases have other numbers, write a signature."
            )
            yield Note(one_line(text))


def _fork_notes(entries: Sequence[DeniedLibrary], copies: Sequence[Library]) -> Iterator[Note]:
    """Name the bundled forks of denied libraries. A fork has its own name and versions."""
    for entry in entries:
        forks = set()
        for library in copies:
            if not _is_fork_of(library, entry.name):
                continue
            if not any(other.matches_name(library) for other in entries):
                forks.add(library.name)
        for fork in sorted(forks):
            yield Note(
                f'deny has "{entry.entry}", which does not match its bundled fork {fork}. '
                f'To deny the fork, add "{fork}".'
            )


def _is_fork_of(library: Library, name: str) -> bool:
    """Tell whether a library descends from the named library, directly or through other forks."""
    if library.is_crate:
        return False
    known = signatures()
    signature = known.get(library.name)
    while signature is not None and signature.fork_of:
        signature = known[signature.fork_of]
        if signature.name.removeprefix("lib") == name.removeprefix("lib"):
            return True
    return False


def _unknown_license_note(deny: Sequence[Denial], copies: Sequence[Library]) -> Note | None:
    unknown = [library for library in copies if by_license(library, deny) is None]
    if not unknown:
        return None

    names = sorted({library.name for library in unknown if not library.is_crate})
    crates = {library.name for library in unknown if library.is_crate}
    if crates:
        names.insert(0, counted(len(crates), "Rust crate"))
    libraries = listing(names, _MOST_LIBRARIES)
    text = f"The licence of {libraries} is not known, so deny was not applied to it."
    return Note(one_line(text), "untested")
