"""A distribution exports the symbols of a library that it linked statically."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from wheelguard.actions import snippets
from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.install.global_loaders import global_loaders
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.signature import Signature
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.exports import version_script
from wheelguard.rules.exports.export_groups import bundled_exports
from wheelguard.rules.exports.needed_exports import ExportUsers
from wheelguard.rules.exports.reasons import NeededExports
from wheelguard.rules.exports.runtime_symbols import MODULE_HOOKS
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing, versioned

_MOST_SYMBOLS = 200
_MOST_SCRIPTS = 3
#: With link-time optimisation the crates are no longer archives, and the flag misses them.
_RUST_FLAG = 'RUSTFLAGS="-C link-arg=-Wl,--exclude-libs,ALL"  # Cargo: works only with lto = false'


@dataclass(frozen=True)
class _Leak:
    """A static library that one file exports."""

    file: BinaryFile
    copy: LibraryCopy
    #: The exports that the file has to keep.
    needed: NeededExports
    #: The patterns of a version script for the file. Empty if no script can be advised.
    patterns: tuple[str, ...]

    @property
    def symbols(self) -> Set[str]:
        """The library's symbols that the file exports."""
        return self.file.shared(bundled_exports)[self.copy.signature.name]


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the static libraries whose symbols are exported, with one hazard for each."""
    files = [file for file in view.files if _leaked_copies(file) and file.is_library]
    if not files:
        return
    users = ExportUsers(view.dist, view.search)
    by_library: dict[str, list[_Leak]] = defaultdict(list)
    for file in files:
        needed = users.needs(file)
        patterns = version_script.patterns(file, needed)
        for copy in _leaked_copies(file):
            by_library[copy.signature.name].append(_Leak(file, copy, needed, patterns))
    for library, leaks in by_library.items():
        yield _hazard(view.dist, library, leaks)


def _leaked_copies(file: BinaryFile) -> list[LibraryCopy]:
    return [copy for copy in file.libraries if copy.exported and not copy.whole]


def _hazard(dist: Dist, library: str, leaks: list[_Leak]) -> Hazard:
    example = leaks[0]
    symbols = sorted(example.symbols)
    count = f"{len(symbols)} in {example.file.name}"
    if len(symbols) > _MOST_SYMBOLS:
        count += f", of which the report lists {_MOST_SYMBOLS}"
    explanation = (
        f"The library's symbols are exported by {listing([leak.file.label for leak in leaks])} "
        f"({count}). Another copy in the global scope can replace these symbols, and they can "
        "replace parts of the system's copy."
    )
    explanation += _known_loaders(dist, example.copy.signature)

    release = versioned(library, example.copy.version)
    copies = [Copy(dist.name, library, leak.copy.version, leak.file.label) for leak in leaks]
    return Hazard(
        rule="leaked-symbols",
        risk=Risk.POSSIBLE,
        summary=f"{dist.name} exports its statically linked {release}",
        explanation=explanation,
        distributions=(dist.name,),
        library=library,
        symbols=tuple(symbols[:_MOST_SYMBOLS]),
        copies=tuple(copies),
        fixes=(_flag_fix(dist, leaks), *_script_fixes(dist, leaks)),
    )


def _known_loaders(dist: Dist, signature: Signature) -> str:
    """Return a sentence on the packages that are known to make a copy of the library global."""
    library = signature.family.name
    known = []
    for loader in global_loaders():
        if loader.name == dist.name or library not in loader.libraries:
            continue
        description = f"{loader.name} {loader.version}"
        library_version = loader.libraries[library]
        if library_version:
            description += f" ({library} {library_version})"
        known.append(description)
    if not known:
        return ""
    return f" Known to put {library} into the global scope: {listing(known, most=len(known))}."


def _flag_fix(dist: Dist, leaks: list[_Leak]) -> FixAction:
    """Advise the linker flag, and say what the flag would break."""
    flags = snippets.lines("exclude-libs")
    if any(leak.file.crates for leak in leaks):
        flags = [_RUST_FLAG, *flags]
    advice = "hide all static libraries with one linker flag"
    with_dependents = [leak for leak in leaks if leak.needed.dependent]
    if with_dependents:
        advice += f" ({_dependents_caveat(with_dependents[0])})"
    return fixes.rebuild(dist, advice, flags)


def _dependents_caveat(leak: _Leak) -> str:
    """Say which users take a static library's symbols from a file, and would lose them."""
    symbols: set[str] = set()
    for taken in leak.needed.dependent.values():
        symbols.update(taken)
    users = listing(list(leak.needed.dependent))
    return (
        f"but {users} may take {symbol_listing(sorted(symbols))} from {leak.file.name}: "
        "first link those users with the library, or give them a shared copy"
    )


def _script_fixes(dist: Dist, leaks: list[_Leak]) -> Iterator[FixAction]:
    """Advise version scripts. Files that differ only by their module's name share a script."""
    by_script: dict[tuple[str, ...], list[_Leak]] = defaultdict(list)
    for leak in leaks:
        # A script that has to keep some of the library's symbols would not end the leak.
        if leak.patterns and leak.needed.names.isdisjoint(leak.symbols):
            by_script[_for_any_module(leak.patterns)].append(leak)

    for common_patterns, group in list(by_script.items())[:_MOST_SCRIPTS]:
        patterns = common_patterns if len(group) > 1 else group[0].patterns
        file_names = list(dict.fromkeys(leak.file.name for leak in group))
        advice = (
            "or export only what is needed: save this as exports.map, and link "
            f"{listing(file_names)} with -Wl,--version-script=exports.map"
        )
        yield fixes.rebuild(dist, advice, version_script.lines(patterns))


def _for_any_module(patterns: Sequence[str]) -> tuple[str, ...]:
    """Replace the module's name in each entry point, as in ``PyInit_*``."""
    general = []
    for pattern in patterns:
        if pattern.startswith(MODULE_HOOKS):
            hook = pattern.partition("_")[0]
            general.append(f"{hook}_*")
        else:
            general.append(pattern)
    return tuple(dict.fromkeys(general))
