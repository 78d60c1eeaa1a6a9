"""Two distributions install the same files."""

from __future__ import annotations

import re
from collections.abc import Iterator

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import KeepOnlyOne, Reinstall
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.host.memo import depend_on
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing, versioned

#: Top-level names that wheels ship by accident, or that are no interface.
_STRAY = re.compile(r"_|(tests?|docs?|examples?|benchmarks?|setup|conftest)(\.|$)")


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find shared files whose contents differ. The risk is high if any is native code."""
    seen = set()
    for dist in process.distributions:
        for name, files in dist.overlaps.items():
            other = process.catalog.site.distribution(name)
            if other and (pair := frozenset([dist, other])) not in seen:
                seen.add(pair)
                yield _hazard(process, sorted(pair, key=lambda each: each.name), files)


def _hazard(process: ProcessView, pair: list[Dist], files: tuple[str, ...]) -> Hazard:
    native = [file for file in files if is_native(file, pair[0].system)]
    packages = {module.replace(".", "/") for dist in pair for module in dist.modules}
    paths = {file: pair[0].import_paths(file) for file in files}
    starts = tuple(f"{top}{end}" for top in packages for end in "/.")
    code = [
        file
        for file in files
        if file.endswith(".py") and any(path.startswith(starts) for path in paths[file])
        # Each part of an old-style namespace package has its own __init__.py.
        if not (file.endswith("/__init__.py") and len(files) == 1)
    ]
    shown = list(dict.fromkeys([*native, *code, *files]))
    summary = f"{listing([dist.name for dist in pair])} overwrite each other's files"
    both = listing([versioned(dist.name, dist.version) for dist in pair])
    harmed, advice = pair, []
    if _are_variants(process, pair[0], pair[1], files):
        advice = [_removal(process, pair[0], pair[1], files)]
    elif native or code:
        if victim := _overwritten(process, pair, [*native, *code]):
            pair, harmed = sorted(pair, key=lambda dist: dist is victim), [victim]
            summary = f"{pair[0].name} has overwritten files of {victim.name}"
        advice = list(_keeping_both(pair, victim))
    return Hazard(
        rule="file-overlap",
        risk=Risk.LIKELY if native else Risk.POSSIBLE if code else Risk.LOW,
        summary=summary,
        explanation=(
            f"{both} both install {counted(len(files), 'file')} with different contents "
            f"({listing(shown)}). The later install overwrites the shared files, so the package "
            "on disk is a mix of both. Uninstalling either distribution breaks the other."
        ),
        distributions=tuple(dist.name for dist in pair),
        fixes=(
            *advice,
            fixes.rebuild(
                pair[0], f"rename the shared package, or depend on {pair[1].name} for it"
            ),
        ),
        signs=FailureSigns(
            affects=(
                frozenset(m for m, dist in process.targets.items() if dist in harmed)
                or frozenset(process.targets)
            ),
            clues=frozenset(re.split("[/.]", paths[file][-1])[0] for file in (*native, *code)),
        ),
        scope=Scope.PROCESS,
    )


def _are_variants(process: ProcessView, one: Dist, other: Dist, shared: tuple[str, ...]) -> bool:
    """Say whether either could replace the other, because both provide the same imports."""
    # A file that both install belongs to only one of them, so each is judged beside the other.
    tops = one.top_modules({*one.files, *other.files})
    tops = {f: top for f, top in tops.items() if top in process.targets or not _STRAY.match(top)}
    ours, theirs = ({tops[f] for f in (*d.files, *shared) if f in tops} for d in (one, other))
    if ours != theirs:
        return False
    # If a submodule of one is imported, another process may import a submodule of the other.
    return not any(
        _is_imported(process, used, shared)
        and not tops.keys().isdisjoint({*rest.files} - {*shared})
        for used, rest in ((one, other), (other, one))
    )


def _is_imported(process: ProcessView, dist: Dist, shared: tuple[str, ...]) -> bool:
    """Say whether a target is a submodule that only this one of the two provides."""
    own = {path for file in set(dist.files).difference(shared) for path in dist.import_paths(file)}
    stems = [name.replace(".", "/") for name in process.targets if "." in name]
    starts = tuple(f"{stem}{end}" for stem in stems for end in (".", "/__init__."))
    return any(path.startswith(starts) for path in own)


def _overwritten(process: ProcessView, pair: list[Dist], files: list[str]) -> Dist | None:
    """Return the one whose files are gone. That is not known for wheels that are not installed."""
    site = process.catalog.site
    owners = {site.owner(site.path(dist, file)) for dist in pair for file in files}
    lost = [dist for dist in pair if dist not in owners]
    return lost[0] if len(lost) == 1 and not any(dist.wheel for dist in pair) else None


def _keeping_both(pair: list[Dist], victim: Dist | None) -> Iterator[FixAction]:
    """Advise on two distributions that each have imports of their own."""
    if victim:
        yield Reinstall(victim.name, victim.version, overwritten_by=pair[0].name)
    yield from fixes.pin(pair, "they share no files, or put each in an environment of its own")


def _removal(process: ProcessView, one: Dist, other: Dist, shared: tuple[str, ...]) -> FixAction:
    """Advise keeping one: the one that is imported, or that the other or a third requires."""
    depend_on("all:")
    installed = process.catalog.site.distributions.values()
    users = {
        dist: sorted(each.name for each in installed if dist.name in each.requires)
        for dist in (one, other)
    }
    unwanted, kept = sorted(
        users,
        key=lambda dist: (
            _is_imported(process, dist, shared),
            not {one.name, other.name}.isdisjoint(users[dist]),
            any(users[dist]),
        ),
    )
    return KeepOnlyOne(kept.name, unwanted.name, required_by=tuple(users[unwanted]))
