"""Group the references between two files by library, and tell which belong together."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.inventory.signature import Signature, signatures, stem
from wheelguard.rules.library_copies import whole_library
from wheelguard.rules.names import RUNTIME, TEMPLATES, by_library, interface, last_word, namespace
from wheelguard.rules.process_view import ProcessView

_TYPE_INFORMATION = ("_ZTI", "_ZTS")
#: Tables and type information, guard variables, and the static variables of functions.
_CXX_DATA = ("_ZT", "_ZG", "_ZZ")


@dataclass(frozen=True, eq=False)
class Interposition:
    """One object's references that are bound to ``provider`` instead of ``intended``."""

    user: BinaryFile
    intended: BinaryFile
    provider: BinaryFile
    crossed: frozenset[str]
    #: The object's references to the same library that are bound to ``intended``.
    stayed: frozenset[str]
    #: The interfaces that keep state and have symbols in both sets.
    split_interfaces: frozenset[str]

    @property
    def shares_objects(self) -> bool:
        """Whether the object builds and destroys C++ variables that are now the provider's."""
        symbols = self.user.elf.symbols
        # An object registers the destructors of its variables with this function.
        if "__cxa_atexit" not in symbols.imports:
            return False
        return any(name.startswith("_Z") for name in self.crossed & symbols.variables)


def find_interpositions(
    process: ProcessView, user_path: str, provider_path: str, *, is_exhaustive: bool
) -> Iterator[tuple[str | None, Interposition]]:
    """Yield, by library, the references of a user that the provider takes from the intended file.

    The intended file is the first among the user's own dependencies that defines the symbol.
    """
    user = process.catalog.get(user_path)
    provider = process.catalog.get(provider_path)
    if user is None or provider is None:
        return
    bound = process.bindings.bound[user_path]
    # The trace also shows dlsym calls as bindings; only a relocation makes a reference.
    remaining = user.elf.symbols.references & bound[provider_path]
    for intended in process.closure(user_path):
        if not remaining:
            break
        offered = intended.native.exports & remaining
        remaining -= offered
        if not offered or intended is provider:
            continue
        if process.is_runtime(intended.path) and process.is_runtime(provider_path):
            continue
        yield from _split_by_library(
            user,
            intended,
            provider,
            taken=offered,
            kept=bound.get(intended.path, frozenset()),
            is_exhaustive=is_exhaustive,
        )


@functools.lru_cache(maxsize=256)
def _split_by_library(
    user: BinaryFile,
    intended: BinaryFile,
    provider: BinaryFile,
    *,
    taken: frozenset[str],
    kept: frozenset[str],
    is_exhaustive: bool,
) -> list[tuple[str | None, Interposition]]:
    """Group references by library. Cached, because every order with both files repeats this."""
    crossed_by_library = _group_by_library(taken, intended, provider, is_exhaustive=is_exhaustive)
    _assign_template_code(crossed_by_library, is_exhaustive=is_exhaustive)
    if not is_exhaustive and not any(map(is_unstable, crossed_by_library.get(TEMPLATES, ()))):
        # Only unstable template code is reported, whatever has stayed.
        crossed_by_library.pop(TEMPLATES, None)
    if not crossed_by_library:
        return []
    if not is_exhaustive and TEMPLATES not in crossed_by_library:
        # Weak symbols would count only as template code, and a C++ library has very many of them.
        kept &= intended.elf.symbols.strong_exports
    stayed_by_library = _group_by_library(
        kept & user.elf.symbols.references, intended, provider, is_exhaustive=is_exhaustive
    )

    interpositions = []
    for library, all_crossed in crossed_by_library.items():
        all_stayed = stayed_by_library.get(library, set())
        if library == TEMPLATES and not is_exhaustive:
            abis_differ = intended.shared(_has_new_strings) != provider.shared(_has_new_strings)
            crossed = _split_template_code(all_crossed, all_stayed, abis_differ=abis_differ)
            stayed = _split_template_code(all_stayed, all_crossed, abis_differ=abis_differ)
        else:
            crossed = all_crossed
            stayed = _of_same_library(library, intended, all_crossed, all_stayed)
        if not crossed:
            continue
        interposition = Interposition(
            user=user,
            intended=intended,
            provider=provider,
            crossed=frozenset(crossed),
            stayed=frozenset(stayed),
            split_interfaces=_split_interfaces(library, all_crossed, all_stayed),
        )
        interpositions.append((library, interposition))
    return interpositions


def _assign_template_code(groups: dict[str | None, set[str]], *, is_exhaustive: bool) -> None:
    """Treat the template code as a part of the largest library in the groups, if there is any.

    Only an exhaustive search keeps a library's weak symbols.
    """
    libraries = [library for library in groups if library not in (TEMPLATES, RUNTIME)]
    if not libraries:
        return
    template_code = groups.pop(TEMPLATES, set())
    if is_exhaustive:
        largest = max(libraries, key=lambda library: len(groups[library]))
        groups[largest] |= template_code


def is_unstable(symbol: str) -> bool:
    """Tell whether template code may lay its data out differently. Most of ``std`` is fixed."""
    runtime = signatures()[RUNTIME]
    if runtime.owns(symbol):
        return runtime.is_unstable(symbol)
    return symbol.startswith("_Z") and not symbol.startswith(_CXX_DATA)


def _split_template_code(names: set[str], others: set[str], *, abis_differ: bool) -> set[str]:
    """Return the unstable names whose namespace also has unstable names among the others.

    The names of ``std`` count only if the two files have different ABIs for strings.
    """
    runtime = signatures()[RUNTIME]
    other_namespaces = {
        namespace(name) for name in others if is_unstable(name) and not runtime.owns(name)
    }
    split = set()
    for name in names:
        if not is_unstable(name):
            continue
        if runtime.owns(name):
            if abis_differ:
                split.add(name)
        elif namespace(name) in other_namespaces:
            split.add(name)
    return split


def _has_new_strings(file: BinaryFile) -> bool:
    """Tell whether a file has template code for the ``std::string`` of the C++11 ABI."""
    runtime = signatures()[RUNTIME]
    return any("__cxx11" in name and runtime.is_unstable(name) for name in file.native.exports)


def _of_same_library(
    library: str | None, intended: BinaryFile, crossed: set[str], stayed: set[str]
) -> set[str]:
    """Return the symbols among those that stayed that belong to the library that crossed."""
    if not stayed or library in signatures() or library == stem(intended.name):
        return stayed

    # Only the names tell an unknown library from the rest of the file: by their start or their end.
    interfaces = _interfaces(crossed)
    related = {name for name in stayed if interface(name) in interfaces}
    endings = {last_word(name) for name in crossed}
    if len(crossed) > 1 and len(endings) == 1 and None not in endings:
        related.update(name for name in stayed if last_word(name) in endings)
    return related


def _split_interfaces(library: str | None, crossed: set[str], stayed: set[str]) -> frozenset[str]:
    """Return the interfaces that have functions with state on both sides."""
    if not stayed:
        return frozenset()
    crossed_interfaces = _interfaces(_with_state(library, crossed))
    related = [name for name in stayed if interface(name) in crossed_interfaces]
    return frozenset(_interfaces(_with_state(library, related)))


def _with_state(library: str | None, symbols: Iterable[str]) -> Iterable[str]:
    """Return the symbols that keep state. In an unknown library, any symbol may do so."""
    if library is None or library not in signatures():
        return symbols
    signature = signatures()[library]
    return [symbol for symbol in symbols if signature.keeps_state(symbol)]


def _interfaces(symbols: Iterable[str]) -> set[str]:
    names = {interface(symbol) for symbol in symbols}
    return {name for name in names if name}


def _group_by_library(
    symbols: frozenset[str], intended: BinaryFile, provider: BinaryFile, *, is_exhaustive: bool
) -> dict[str | None, set[str]]:
    """Group symbols by library. Weak symbols that belong to no library's copy are template code.

    Type information and a library's own weak symbols should merge, so only an exhaustive search
    has them. Unique symbols have a rule of their own.
    """
    names = symbols - intended.elf.symbols.unique
    if not is_exhaustive:
        names = frozenset(name for name in names if not name.startswith(_TYPE_INFORMATION))
    known = [copy.signature for copy in (*intended.libraries, *provider.libraries)]
    known.append(signatures()[RUNTIME])
    default = _default_library(intended, provider)
    is_real_runtime = default is not None and default.name == RUNTIME

    groups: dict[str | None, set[str]] = defaultdict(set)
    for signature, group in by_library(names, known).items():
        strong = group & intended.elf.symbols.strong_exports
        is_standard = signature is not None and signature.name == RUNTIME
        may_be_inline = is_standard or not strong
        template_code = set()
        if may_be_inline and not is_real_runtime:
            template_code = {name for name in group - strong if name.startswith("_Z")}
            groups[TEMPLATES] |= template_code

        counted = group - template_code if is_exhaustive else strong
        if not counted:
            continue
        owner = signature or default
        library = owner.family.name if owner else _name_of_unknown_library(intended, provider)
        groups[library] |= counted
    return {library: group for library, group in groups.items() if group}


def _default_library(intended: BinaryFile, provider: BinaryFile) -> Signature | None:
    """Return the library that owns the common symbols which match no pattern of names."""
    library = _library_of(intended)
    if library is None:
        return None
    if any(copy.signature.family is library.family for copy in provider.libraries):
        return library
    # The provider has no copy of the intended library, so the intended file may have a static copy
    # of the provider's library.
    return _library_of(provider) or library


def _library_of(file: BinaryFile) -> Signature | None:
    """Return the known library that a file is, if the file is one."""
    copy = whole_library(file)
    return copy.signature if copy else None


@functools.lru_cache(maxsize=256)
def _name_of_unknown_library(intended: BinaryFile, provider: BinaryFile) -> str | None:
    """Name an unknown library after a file, if the two files share their name or most code."""
    if stem(intended.name) == stem(provider.name):
        return _library_name(intended)

    smaller, larger = sorted((intended, provider), key=lambda file: len(file.native.strong_exports))
    common = smaller.native.strong_exports & larger.native.strong_exports
    if len(common) <= len(smaller.native.strong_exports) / 2:
        return None
    # A file of the system has the library's real name.
    for file in (intended, provider):
        if file.owner is None:
            return _library_name(file)
    return _library_name(smaller)


def _library_name(file: BinaryFile) -> str | None:
    return stem(file.name) if file.name.startswith("lib") else None
