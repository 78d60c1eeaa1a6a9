"""Two distributions install the same files."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator
from dataclasses import dataclass

from wheelguard.actions.action import FixAction
from wheelguard.actions.packages import KeepOnlyOne
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.host.memo import depend_on
from wheelguard.rules import fixes
from wheelguard.rules.hazard import FailureSigns, Hazard, Risk, Scope
from wheelguard.rules.process_view import ProcessView
from wheelguard.text.prose import counted, listing, versioned

#: Top-level names that wheels ship by accident, or that are no interface.
_STRAY = re.compile(r"_|(tests?|docs?|examples?|benchmarks?|setup|conftest)(\.|$)")


@dataclass(frozen=True)
class _FileOverlap:
    """The files that two distributions both install, with different contents."""

    #: Sorted by name.
    dists: tuple[Dist, Dist]
    files: tuple[str, ...]
    native_files: list[str]
    #: The Python files that are part of either distribution's modules.
    python_files: list[str]

    @property
    def code_files(self) -> list[str]:
        """The files that an import can run."""
        return [*self.native_files, *self.python_files]

    @property
    def risk(self) -> Risk:
        """How likely a mix of the files is to do harm."""
        if self.native_files:
            return Risk.LIKELY
        if self.python_files:
            return Risk.POSSIBLE
        return Risk.LOW


def find(process: ProcessView) -> Iterator[Hazard]:
    """Find shared files whose contents differ. The risk is high if any is native code."""
    seen = set()
    for dist in process.distributions:
        for name, files in dist.overlaps.items():
            other = process.catalog.site.distribution(name)
            if other is None:
                continue
            pair = frozenset([dist, other])
            if pair not in seen:
                seen.add(pair)
                yield _hazard(process, _classify(pair, files))


def _classify(pair: frozenset[Dist], files: tuple[str, ...]) -> _FileOverlap:
    """Pick out the native files and the Python modules among the shared files."""
    one, other = sorted(pair, key=lambda dist: dist.name)
    return _FileOverlap(
        dists=(one, other),
        files=files,
        native_files=[file for file in files if is_native(file, one.system)],
        python_files=_python_files(one, other, files),
    )


def _python_files(one: Dist, other: Dist, files: tuple[str, ...]) -> list[str]:
    if len(files) == 1 and files[0].endswith("/__init__.py"):
        # Each part of an old-style namespace package has its own __init__.py.
        return []
    prefixes: tuple[str, ...] = ()
    for module in {*one.modules, *other.modules}:
        path = module.replace(".", "/")
        prefixes += (f"{path}/", f"{path}.")
    return [file for file in files if file.endswith(".py") and _is_under(one, file, prefixes)]


def _is_under(dist: Dist, file: str, prefixes: tuple[str, ...]) -> bool:
    """Say whether a file's path from any import folder starts with one of some prefixes."""
    return any(path.startswith(prefixes) for path in dist.import_paths(file))


def _hazard(process: ProcessView, overlap: _FileOverlap) -> Hazard:
    first, second = overlap.dists
    summary = f"{listing([first.name, second.name])} overwrite each other's files"
    harmed = [first, second]
    actions: list[FixAction] = []

    if _are_variants(process, overlap):
        actions.append(_keep_only_one(process, overlap))
    elif overlap.code_files:
        # Each distribution has imports of its own, so neither may be removed.
        victim = _overwritten(process, overlap)
        if victim:
            if victim is first:  # a finding names the distribution at fault first
                first, second = second, first
            summary = f"{first.name} has overwritten files of {victim.name}"
            harmed = [victim]
            actions.append(dataclasses.replace(fixes.reinstall(victim), overwritten_by=first.name))
        goal = "they share no files, or put each in an environment of its own"
        actions += fixes.pin([first, second], goal)
    change = f"rename the shared package, or depend on {second.name} for it"
    actions.append(fixes.rebuild(first, change))

    return Hazard(
        rule="file-overlap",
        risk=overlap.risk,
        summary=summary,
        explanation=_explanation(overlap),
        distributions=(first.name, second.name),
        fixes=tuple(actions),
        signs=_signs(process, overlap, harmed),
        scope=Scope.PROCESS,
    )


def _explanation(overlap: _FileOverlap) -> str:
    both = listing([versioned(dist.name, dist.version) for dist in overlap.dists])
    code_first = list(dict.fromkeys([*overlap.code_files, *overlap.files]))
    return (
        f"{both} both install {counted(len(overlap.files), 'file')} with different contents "
        f"({listing(code_first)}). The later install overwrites the shared files, so the package "
        "on disk is a mix of both. Uninstalling either distribution breaks the other."
    )


def _signs(process: ProcessView, overlap: _FileOverlap, harmed: list[Dist]) -> FailureSigns:
    affected = [target for target, dist in process.targets.items() if dist in harmed]
    if not affected:
        # The harmed distribution is a dependency, which any target may use.
        affected = list(process.targets)
    top_modules = set()
    for file in overlap.code_files:
        import_path = overlap.dists[0].import_paths(file)[-1]
        top_modules.add(re.split("[/.]", import_path)[0])
    return FailureSigns(affects=frozenset(affected), clues=frozenset(top_modules))


def _are_variants(process: ProcessView, overlap: _FileOverlap) -> bool:
    """Say whether either distribution could replace the other: both provide the same imports."""
    one, other = overlap.dists
    # A file that both install belongs to only one of them, so each is judged beside the other.
    top_module_of = {
        file: module
        for file, module in one.top_modules({*one.files, *other.files}).items()
        if module in process.targets or not _STRAY.match(module)
    }

    def provided_modules(dist: Dist) -> set[str]:
        files = (*dist.files, *overlap.files)
        return {top_module_of[file] for file in files if file in top_module_of}

    if provided_modules(one) != provided_modules(other):
        return False
    for imported, rival in ((one, other), (other, one)):
        if not _has_imported_submodule(process, imported, overlap):
            continue
        # Another process may import a submodule that only the rival has.
        if any(file in top_module_of for file in _own_files(rival, overlap)):
            return False
    return True


def _own_files(dist: Dist, overlap: _FileOverlap) -> set[str]:
    return set(dist.files).difference(overlap.files)


def _has_imported_submodule(process: ProcessView, dist: Dist, overlap: _FileOverlap) -> bool:
    """Say whether a target is a submodule that only this distribution of the two provides."""
    prefixes: tuple[str, ...] = ()
    for target in process.targets:
        if "." in target:
            path = target.replace(".", "/")
            prefixes += (f"{path}.", f"{path}/__init__.")
    return any(_is_under(dist, file, prefixes) for file in _own_files(dist, overlap))


def _overwritten(process: ProcessView, overlap: _FileOverlap) -> Dist | None:
    """Return the distribution whose copies of the shared code are all gone from the disk."""
    site = process.catalog.site
    owners: set[Dist | None] = set()
    for dist in overlap.dists:
        owners.update(site.owner(site.path(dist, file)) for file in overlap.code_files)
    if any(dist.wheel for dist in overlap.dists):
        # A wheel that is not installed has no place in the order of installation.
        return None
    overwritten = [dist for dist in overlap.dists if dist not in owners]
    return overwritten[0] if len(overwritten) == 1 else None


def _keep_only_one(process: ProcessView, overlap: _FileOverlap) -> FixAction:
    """Advise keeping the variant that is imported, or that the other or a third one requires."""
    depend_on("all:")  # any installed distribution can change the advice
    installed = process.catalog.site.distributions.values()
    required_by = {}
    for dist in overlap.dists:
        required_by[dist] = sorted(user.name for user in installed if dist.name in user.requires)

    def importance(dist: Dist) -> tuple[bool, bool, bool]:
        is_imported = _has_imported_submodule(process, dist, overlap)
        is_required_by_variant = any(variant.name in required_by[dist] for variant in overlap.dists)
        is_required = bool(required_by[dist])
        return is_imported, is_required_by_variant, is_required

    unwanted, kept = sorted(overlap.dists, key=importance)
    return KeepOnlyOne(kept.name, unwanted.name, required_by=tuple(required_by[unwanted]))
