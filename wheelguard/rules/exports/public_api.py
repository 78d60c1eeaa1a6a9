"""Recognise the exports that a project offers to other projects."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Set

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.rules.exports import export_groups
from wheelguard.rules.exports.evidence import ExportEvidence
from wheelguard.rules.exports.mangling import CXX_PREFIX, outermost
from wheelguard.rules.names import by_library, interface

#: A C++ function that is in no namespace or class.
_GLOBAL_CXX_FUNCTION = re.compile(r"_Z\d")
#: The functions that HDF5, SQLite, OpenSSL, Java and Lua look up in any file that they load.
_PLUGIN_ENTRY_POINT = re.compile(
    r"H5PLget_plugin_|sqlite3_\w+_init$|OSSL_provider_init$|JNI_On|Java_|luaopen_"
)


def plugin_entry_points(names: Iterable[str]) -> set[str]:
    """Return the names by which a program outside the wheel enters a plugin."""
    return {name for name in names if _PLUGIN_ENTRY_POINT.match(name)}


def named_in(names: Iterable[str], words: Container[str]) -> set[str]:
    """Return the names that are among some words. A C++ name counts by its outermost name."""
    found = set()
    for name in names:
        word = outermost(name) if name.startswith(CXX_PREFIX) else name
        if word in words:
            found.add(name)
    return found


def declares_bundled_library(file: BinaryFile, declared: Set[str]) -> bool:
    """Tell whether the headers declare most of a library that is linked statically into a file."""
    libraries = file.shared(export_groups.bundled_exports).values()
    return any(len(names & declared) > len(names) / 2 for names in libraries)


def known_library_api(file: BinaryFile) -> set[str]:
    """Return the exports that match the known library that a file is."""
    signatures = [copy.signature for copy in file.libraries if copy.whole]
    if not signatures:
        return set()
    candidates = file.elf.symbols.exports - file.shared(export_groups.leaked_exports)
    api: set[str] = set()
    for signature, names in by_library(candidates, signatures).items():
        if signature is not None:
            api |= names
    return api


def same_interfaces(names: Set[str], entry_points: Set[str]) -> set[str]:
    """Return the names that start with the same word as an entry point among them."""
    interfaces = {interface(name) for name in names & entry_points} - {None}
    return {name for name in names if interface(name) in interfaces}


def without_inline_code(file: BinaryFile, names: Set[str]) -> set[str]:
    """Return the names that are not weak C++ definitions, of which each user has a copy."""
    strong = file.native.strong_exports
    return {name for name in names if name in strong or not name.startswith(CXX_PREFIX)}


def without_internals(file: BinaryFile, names: Set[str], evidence: ExportEvidence) -> set[str]:
    """Return the names of a library that the wheel does not show to be internal."""
    c_names = {name for name in names if not name.startswith(CXX_PREFIX)}
    looked_up = {name for name in c_names if evidence.lookups.wants_symbol(name)}
    if not looked_up:
        # Nothing shows how the file is used.
        return without_inline_code(file, names)

    # A statically linked library is called by native code, and is not looked up from Python.
    called_interfaces = {interface(name) for name in c_names & evidence.references}
    internal_interfaces = called_interfaces - {interface(name) for name in looked_up}
    public = {name for name in c_names if interface(name) not in internal_interfaces}
    strong = names & file.native.strong_exports
    public.update(name for name in strong if _GLOBAL_CXX_FUNCTION.match(name))
    return public


def public_namespaces(file: BinaryFile, used: Set[str], evidence: ExportEvidence) -> set[str]:
    """Return the C++ namespaces and classes that have a used name, or that the project offers."""
    if evidence.is_only_imported(file):
        return set(export_groups.group_by_namespace(used))

    public = set()
    for namespace, members in file.shared(export_groups.exports_by_namespace).items():
        is_used = not used.isdisjoint(members)
        is_own = namespace in evidence.project
        if is_used or is_own or _is_declared(namespace, members, evidence.words.declared):
            public.add(namespace)
    return public


def _is_declared(namespace: str, members: Iterable[str], declared: Set[str]) -> bool:
    """Tell whether the headers use a namespace.

    If all its code is in one inner namespace, as in ``google::protobuf``, the headers must use the
    inner name too.
    """
    if namespace not in declared:
        return False
    mangled = f"{len(namespace)}{namespace}"
    inner_names = set()
    for member in members:
        after_namespace = member.partition(mangled)[2]
        inner_name = outermost(f"_ZN{after_namespace}")
        inner_names.add(inner_name)
        if not inner_name or len(inner_names) > 1:
            return True
    return inner_names <= declared
