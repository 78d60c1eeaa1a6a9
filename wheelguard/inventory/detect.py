"""Read one native file, and find the copies of known libraries in it."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from wheelguard.binary.any_format import FileContents
from wheelguard.binary.native_file import Buffer, FormatError, NativeFile, SymbolMatches
from wheelguard.environment.distribution import Dist, is_native
from wheelguard.inventory import capabilities, rust_crates
from wheelguard.inventory.binary_file import BinaryFile, LibraryCopy
from wheelguard.inventory.search_index import SearchIndex, shared_index
from wheelguard.inventory.signature import Signature, signature_for_file, signatures, stem
from wheelguard.inventory.traits import read_traits
from wheelguard.inventory.versions import VersionClues, find_version


def read_binary(data: Buffer, path: str, label: str, owner: Dist | None = None) -> BinaryFile:
    """Parse a file and find its libraries. Raises ``FormatError`` if the file is malformed."""
    index = shared_index()
    if owner is None:
        contents = index.reader.read(data)
    else:
        contents = index.reader.read(data, owner.platform.system, owner.platform.architecture)
    native = contents.native
    if is_native(path, native.system) and not native.is_loadable:
        raise FormatError("the file is not a shared object, or has no loadable segment")

    # The code and the constants of a packed file are compressed, so they are not read.
    constants = () if native.packed else native.constants
    text_offsets = index.text_searcher.find(data, constants)
    clues = VersionClues(
        file_name=path.rpartition("/")[2],
        image=contents.image,
        constants=constants,
        text_offsets=text_offsets,
        definitions={} if native.packed else contents.symbols.defined,
        file_version=native.file_version,
    )
    libraries = _find_libraries(index, contents, path, clues)
    path_marks = [mark for mark in rust_crates.PATH_MARKS if mark in text_offsets]
    crates = rust_crates.read_crates(contents.image, constants, path_marks)
    libraries += _libraries_of_crates(crates, libraries, native)

    return BinaryFile(
        path=path,
        label=label,
        owner=owner,
        native=native,
        libraries=tuple(libraries),
        texts=_capability_texts(index, text_offsets.keys(), contents.symbols),
        traits=read_traits(native, contents.image),
        crates=crates,
    )


def _find_libraries(
    index: SearchIndex, contents: FileContents, path: str, clues: VersionClues
) -> list[LibraryCopy]:
    """Return the copies that the file's name, texts and symbols show."""
    native = contents.native
    symbols = contents.symbols
    texts = frozenset(clues.text_offsets)
    named = _library_by_name(native, path)
    candidates = index.candidates({*texts, *symbols.defined}, named)

    libraries = []
    for signature in _choose_copies(candidates, named, texts, symbols):
        # A fork keeps the file name and the symbols of its original, so the whole family counts.
        family = [other for other in candidates if other.family.name == signature.family.name]
        whole = any(
            member.name == named or _is_renamed(member, native.soname or path) for member in family
        )
        if whole:
            exported = native.has_exports
        else:
            exported = any(_is_exported(member, symbols) for member in family)
        library = LibraryCopy(
            signature=signature,
            version=find_version(signature, clues, whole=whole),
            whole=whole,
            exported=exported,
            stated_license=_stated_license(signature, texts),
        )
        libraries.append(library)
    return libraries


def _library_by_name(native: NativeFile, path: str) -> str | None:
    """Return the name of the library that a file is, to judge by its soname or its file name."""
    signature = signature_for_file(native.soname) if native.soname else None
    if signature is None:
        signature = signature_for_file(path)
    if signature is None or _is_namesake(signature, native, path):
        return None
    return signature.name


def _is_namesake(signature: Signature, native: NativeFile, path: str) -> bool:
    """Tell whether a file only has a library's name, as Qt's plugin ``libqpdf.so`` has."""
    # Without a pattern for the symbols, nothing can speak against the name.
    if native.packed or not (signature.symbols or signature.family.symbols):
        return False
    name = native.spelling(native.soname or path.rpartition("/")[2])
    base, _, suffix = name.rpartition(".")
    # Only a plain name is in doubt, without a version or a hash.
    if base != stem(name) or suffix not in ("so", "dylib", "dll"):
        return False

    if suffix == "dll":
        if f"lib{base}" not in {file.lower() for file in signature.files}:
            return False
        # The signatures do not know C++ names as Microsoft's compiler writes them.
        if native.any_symbol_contains("@@"):
            return False
    elif base not in signature.files:
        return False

    if not native.exports:  # nothing speaks against the name
        return False
    return not any(signature.owns(symbol) for symbol in native.exports)


def _is_renamed(signature: Signature, file: str) -> bool:
    """Tell whether a file has the library's name plus a suffix, as in ``libz-mine.so``."""
    without_suffix = stem(file).rpartition("-")[0]
    return stem(without_suffix) in signature.files


def _choose_copies(
    candidates: Sequence[Signature],
    named: str | None,
    texts: frozenset[str],
    symbols: SymbolMatches,
) -> list[Signature]:
    """Return the candidates that the file contains, at most one from each family of forks."""
    # An original comes before its forks, so a fork that is found replaces its original.
    by_family: dict[str, Signature] = {}
    for signature in candidates:
        family = signature.family.name
        is_copy = signature.name == named or _is_inside(signature, texts, symbols)
        if not is_copy and family in by_family:
            is_copy = _is_marked_fork(signature, by_family[family], texts)
        if is_copy:
            by_family[family] = signature
    return list(by_family.values())


def _is_inside(signature: Signature, texts: frozenset[str], symbols: SymbolMatches) -> bool:
    """Tell whether a file's texts and symbols show a copy of a library."""
    if not texts.isdisjoint(signature.unless):  # the file holds a similar library
        return False
    if _is_exported(signature, symbols):
        return True
    if any(name in symbols.defined for name in (*signature.defines, *signature.renamed)):
        return True
    return any(texts.issuperset(group) for group in signature.texts)


def _is_marked_fork(signature: Signature, found: Signature, texts: frozenset[str]) -> bool:
    """Tell whether a library that was found in a file is really this fork of it.

    Code that only calls a fork has the fork's marks too, so marks alone show no copy.
    """
    return signature.fork_of == found.name and not texts.isdisjoint(signature.marks)


def _is_exported(signature: Signature, symbols: SymbolMatches) -> bool:
    if not symbols.exported.isdisjoint(signature.defines):
        return True
    # A weak export of these may be an instance of a template, which callers have too.
    return not symbols.strong.isdisjoint(signature.exports)


def _stated_license(signature: Signature, texts: frozenset[str]) -> str | None:
    for text, expression in signature.license_texts.items():
        if text in texts:
            return expression
    return None


def _libraries_of_crates(
    crates: Sequence[rust_crates.Crate], found: Sequence[LibraryCopy], native: NativeFile
) -> list[LibraryCopy]:
    """Return the C libraries that ``-sys`` crates have compiled in, and that left no other sign."""
    wrapper_names = {crate.name for crate in crates if crate.name.endswith("-sys")}
    if not wrapper_names:
        return []
    already_found = {library.signature for library in found}
    # Such a crate may also link to a shared library, and then compiles no copy.
    linked = {signature_for_file(name) for name in native.needed}

    libraries = []
    for signature in signatures().values():
        if wrapper_names.isdisjoint(signature.crates):
            continue
        if signature not in already_found and signature not in linked:
            libraries.append(LibraryCopy(signature, version=None, whole=False, exported=False))
    return libraries


def _capability_texts(
    index: SearchIndex, texts: Collection[str], symbols: SymbolMatches
) -> frozenset[str]:
    """Return the file's texts and symbols that are evidence for or against a capability."""
    symbol_texts = [capabilities.symbol_text(name) for name in symbols.exported | symbols.imported]
    return index.capability_texts.intersection([*texts, *symbol_texts])
