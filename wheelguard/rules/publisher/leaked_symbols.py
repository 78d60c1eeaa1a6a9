"""A distribution exports a library that it linked statically, or names that nothing needs."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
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
from wheelguard.rules.exports.runtime_symbols import MODULE_HOOKS, plain_exports
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import counted, listing, versioned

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
    """Give one hazard for each exported static library, and one for all other unneeded names."""
    leaking = []
    modules = []
    for file in view.files:
        if not file.is_library:
            continue
        if _leaked_copies(file):
            # The script that hides the library hides the file's other names too.
            leaking.append(file)
        elif file.is_extension and file.shared(plain_exports):
            modules.append(file)
    if not leaking and not modules:
        return
    users = ExportUsers(view.dist, view.search)
    # A file that cannot be read counts in the headline, which must be the same in every format.
    users.evidence.notice_damage(leaking)
    if view.is_brief:
        # A leak is never an error, and who uses a file's exports decides only the fixes.
        yield from _headlines(view.dist, leaking)
    else:
        yield from _leaked_libraries(view.dist, leaking, users)
    yield from _unneeded_names(view.dist, modules, users)


def _unneeded_names(dist: Dist, modules: list[BinaryFile], users: ExportUsers) -> Iterator[Hazard]:
    """Find the plain names that extension modules export, and that a script can hide."""
    scripts = {}
    unneeded: set[str] = set()
    for file in modules:
        patterns = version_script.patterns(file, users.needs(file))
        # With no script, the analysis could not tell what is needed.
        if not patterns:
            continue
        names = version_script.hidden_by(patterns, file.shared(plain_exports))
        if names:
            scripts[file] = patterns
            unneeded |= names
    if not unneeded:
        return

    symbols = sorted(unneeded)
    explanation = (
        f"No use was found for {symbol_listing(symbols)}, exported by "
        f"{listing([file.label for file in scripts])}. If a library in the global scope defines "
        "the same name, the module uses that definition in place of its own."
    )
    if len(symbols) > _MOST_SYMBOLS:
        explanation += f" The report lists {_MOST_SYMBOLS} of the names."
    yield Hazard(
        rule="leaked-symbols",
        risk=Risk.LOW,
        summary=f"{dist.name} exports {counted(len(symbols), 'name')} that nothing seems to need",
        explanation=explanation,
        distributions=(dist.name,),
        symbols=tuple(symbols[:_MOST_SYMBOLS]),
        fixes=tuple(_script_fixes(dist, scripts, "export only what is needed")),
    )


def _leaked_libraries(dist: Dist, files: list[BinaryFile], users: ExportUsers) -> Iterator[Hazard]:
    by_library: dict[str, list[_Leak]] = defaultdict(list)
    for file in files:
        needed = users.needs(file)
        patterns = version_script.patterns(file, needed)
        for copy in _leaked_copies(file):
            by_library[copy.signature.name].append(_Leak(file, copy, needed, patterns))
    for library, leaks in by_library.items():
        yield _hazard(dist, library, leaks)


def _headlines(dist: Dist, files: list[BinaryFile]) -> Iterator[Hazard]:
    """Give the hazards of ``_leaked_libraries`` without their symbols, explanations and fixes."""
    by_library: dict[str, list[Copy]] = defaultdict(list)
    for file in files:
        for copy in _leaked_copies(file):
            library = copy.signature.name
            by_library[library].append(Copy(dist.name, library, copy.version, file.label))
    for library, copies in by_library.items():
        yield _headline(dist, library, copies)


def _headline(dist: Dist, library: str, copies: Sequence[Copy]) -> Hazard:
    release = versioned(library, copies[0].version)
    return Hazard(
        rule="leaked-symbols",
        risk=Risk.POSSIBLE,
        summary=f"{dist.name} exports its statically linked {release}",
        explanation="",
        distributions=(dist.name,),
        library=library,
        copies=tuple(copies),
    )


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

    copies = [Copy(dist.name, library, leak.copy.version, leak.file.label) for leak in leaks]
    # A script that has to keep some of the library's symbols would not end the leak.
    scripts = {
        leak.file: leak.patterns
        for leak in leaks
        if leak.patterns and leak.needed.names.isdisjoint(leak.symbols)
    }
    script_fixes = _script_fixes(dist, scripts, "or export only what is needed")
    return dataclasses.replace(
        _headline(dist, library, copies),
        explanation=explanation,
        symbols=tuple(symbols[:_MOST_SYMBOLS]),
        fixes=(_flag_fix(dist, leaks), *script_fixes),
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


def _script_fixes(
    dist: Dist, scripts: Mapping[BinaryFile, tuple[str, ...]], purpose: str
) -> Iterator[FixAction]:
    """Advise version scripts. Files that differ only by their module's name share a script."""
    by_script: dict[tuple[str, ...], list[BinaryFile]] = defaultdict(list)
    for file, patterns in scripts.items():
        by_script[_for_any_module(patterns)].append(file)

    for common_patterns, files in list(by_script.items())[:_MOST_SCRIPTS]:
        patterns = common_patterns if len(files) > 1 else scripts[files[0]]
        file_names = list(dict.fromkeys(file.name for file in files))
        advice = (
            f"{purpose}: save this as exports.map, and link "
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
