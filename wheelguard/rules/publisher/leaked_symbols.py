"""A distribution exports the symbols of a library that it linked statically."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wheelguard.actions import snippets
from wheelguard.actions.action import FixAction
from wheelguard.environment.distribution import Dist
from wheelguard.install.global_loaders import GlobalLoader, global_loaders
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.signature import Signature
from wheelguard.model import Copy
from wheelguard.rules import fixes
from wheelguard.rules.exports import version_script
from wheelguard.rules.exports.needed_exports import (
    MODULE_HOOKS,
    ExportUsers,
    NeededExports,
    bundled_exports,
)
from wheelguard.rules.hazard import Hazard, Risk
from wheelguard.rules.names import symbol_listing
from wheelguard.rules.publisher.distribution_view import DistributionView
from wheelguard.text.prose import listing, versioned

_MOST_SYMBOLS = 200
_MOST_SCRIPTS = 3
#: With link-time optimisation the crates are no longer archives, and the flag misses them.
_RUST_FLAG = 'RUSTFLAGS="-C link-arg=-Wl,--exclude-libs,ALL"  # Cargo: works only with lto = false'


def find(view: DistributionView) -> Iterator[Hazard]:
    """Find the static libraries whose symbols are exported, with one hazard for each."""
    leaks: dict[str, list[tuple[BinaryFile, LibraryCopy]]] = defaultdict(list)
    for file in view.files:
        for found in file.libraries:
            if found.exported and not found.whole and file.is_library:
                leaks[found.signature.name].append((file, found))
    if not leaks:
        return
    name, users = view.dist.name, ExportUsers(view.dist, view.search)
    needs = {file: users.needs(file) for file in {f for each in leaks.values() for f, _ in each}}
    exported = {file: version_script.patterns(file, needed) for file, needed in needs.items()}
    for library, copies in leaks.items():
        (file, found), files = copies[0], [each for each, _ in copies]
        symbols = sorted(file.shared(bundled_exports)[library])
        cut = f", of which the report lists {_MOST_SYMBOLS}" if symbols[_MOST_SYMBOLS:] else ""
        hidden = (f for f in files if needs[f].names.isdisjoint(f.shared(bundled_exports)[library]))
        yield Hazard(
            rule="leaked-symbols",
            risk=Risk.POSSIBLE,
            summary=f"{name} exports its statically linked {versioned(library, found.version)}",
            explanation=(
                f"The library's symbols are exported by {listing([each.label for each in files])} "
                f"({len(symbols)} in {file.name}{cut}). Another copy in the global scope can "
                "replace "
                "these symbols, and they can replace parts of the system's copy."
                + _known_loaders(view.dist, found.signature)
            ),
            distributions=(name,),
            library=library,
            symbols=tuple(symbols[:_MOST_SYMBOLS]),
            copies=tuple(Copy(name, library, f.version, each.label) for each, f in copies),
            fixes=(
                _flag_fix(view.dist, {each: needs[each] for each in files}),
                *_script_fixes(view.dist, {f: exported[f] for f in hidden if exported[f]}),
            ),
        )


def _known_loaders(dist: Dist, signature: Signature) -> str:
    """Return a sentence on the packages that are known to make a copy of the library global."""
    library = signature.family.name

    def describe(loader: GlobalLoader) -> str:
        version = loader.libraries[library]
        return f"{loader.name} {loader.version}" + f" ({library} {version})" * bool(version)

    others = (each for each in global_loaders() if each.name != dist.name)
    known = [describe(each) for each in others if library in each.libraries]
    if not known:
        return ""
    return f" Known to put {library} into the global scope: {listing(known, len(known))}."


def _flag_fix(dist: Dist, needs: Mapping[BinaryFile, NeededExports]) -> FixAction:
    """Advise the linker flag, and say what it would break."""
    flags = snippets.lines("exclude-libs")
    if any(file.crates for file in needs):
        flags = [_RUST_FLAG, *flags]
    advice = "hide all static libraries with one linker flag"
    for file, needed in needs.items():
        if needed.dependent:
            symbols = symbol_listing(sorted(set[str]().union(*needed.dependent.values())))
            advice += (
                f" (but {listing(list(needed.dependent))} may take {symbols} from {file.name}: "
                "first link those users with the library, or give them a shared copy)"
            )
            break
    return fixes.rebuild(dist, advice, flags)


def _script_fixes(
    dist: Dist, exported: Mapping[BinaryFile, tuple[str, ...]]
) -> Iterator[FixAction]:
    """Advise version scripts. Files that differ only by their module's name share one."""
    alike: dict[tuple[str, ...], list[BinaryFile]] = defaultdict(list)
    for file, patterns in exported.items():
        alike[_for_any_module(patterns)].append(file)
    for patterns, files in list(alike.items())[:_MOST_SCRIPTS]:
        yield fixes.rebuild(
            dist,
            "or export only what is needed: save this as exports.map, and link "
            f"{listing(list(dict.fromkeys(file.name for file in files)))} "
            "with -Wl,--version-script=exports.map",
            version_script.lines(patterns if files[1:] else exported[files[0]]),
        )


def _for_any_module(patterns: Sequence[str]) -> tuple[str, ...]:
    general = (f"{p.partition('_')[0]}_*" if p.startswith(MODULE_HOOKS) else p for p in patterns)
    return tuple(dict.fromkeys(general))
