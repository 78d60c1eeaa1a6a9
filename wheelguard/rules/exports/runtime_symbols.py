"""The symbols that a file must keep sharing with the C and C++ runtimes and with Python."""

from __future__ import annotations

import re

from wheelguard.inventory.binary_file import BinaryFile
from wheelguard.loader.search import LibrarySearch
from wheelguard.rules.exports.export_groups import data_exports, own_c_exports
from wheelguard.rules.exports.link_resolver import LinkResolver, versioned_imports
from wheelguard.rules.exports.mangling import ALLOCATORS, is_standard

#: The starts of the functions through which Python imports an extension module.
MODULE_HOOKS = ("PyInit", "PyModExport")
#: The names that the linker gives to every file.
LINKER_NAMES = frozenset({"_init", "_fini", "_end", "_edata", "__bss_start"})

_PYTHON_API = r"_?Py[A-Z_]"
_UNWINDER = r"_Unwind_|__(de)?register_frame"
_SECTION_MARKS = r"(_init|_fini|_+end_*|_edata|_etext|_+bss_(start|end)_*|__data_start)$"
_PROCESS_WIDE = re.compile(f"{_PYTHON_API}|{_UNWINDER}|{_SECTION_MARKS}")

#: C reserves these names for compilers and their libraries. They include the mangled names of C++
#: and Rust, and all of Cython's.
_RESERVED = r"_[_A-Z]"
#: What cffi, mypyc, SWIG, f2py and cgo put into every module that they generate.
_GENERATED = r"_cffi_|CPy|SWIG_|F2Py|f2py|(nd)?array_from_pyobj$|copy_ND_array$|[x_]*cgo|crosscall"
_OTHER_LINKER_NAMES = r"(data_start|_fbss|_fdata|_ftext|_gp)$"
#: `repair` gives these names, which no other wheel has.
_REPAIRED = r"wg[0-9a-f]{8}_"
_OF_TOOLCHAIN = re.compile(
    f"{_RESERVED}|{_PROCESS_WIDE.pattern}|{_GENERATED}|{_OTHER_LINKER_NAMES}|{_REPAIRED}"
)

_VIRTUAL_TABLES = ("_ZTV", "_ZTT", "_ZTC")
#: A function's static variable, and the guard of such a variable.
_FUNCTION_STATICS = ("_ZZ", "_ZGVZ")
_C_LIBRARIES = ("libc.so.6", "libm.so.6", "libpthread.so.0", "libdl.so.2", "librt.so.1")
#: These look like names of the C++ runtime, but the C library defines them.
_CXX_NAMES_IN_C_LIBRARY = frozenset(
    {"__cxa_atexit", "__cxa_finalize", "__cxa_thread_atexit_impl", "__cxa_at_quick_exit"}
)


def plain_exports(file: BinaryFile) -> set[str]:
    """Return the strong exports with C names that a programmer chose, and not the toolchain."""
    symbols = file.elf.symbols
    c_names = file.shared(own_c_exports)
    plain = {name for name in c_names if name.isidentifier() and not _OF_TOOLCHAIN.match(name)}
    # Most modules have none, and then the strong exports need not be worked out.
    return plain & symbols.strong_exports if plain else plain


def process_wide(file: BinaryFile) -> set[str]:
    """Return the exports that belong to the whole process."""
    exports = file.elf.symbols.exports
    # If a copy of a runtime such as OpenMP is global, the whole process should use that copy.
    if any(copy.whole and copy.signature.best_shared for copy in file.libraries):
        return set(exports)

    names = {name for name in exports if _PROCESS_WIDE.match(name)}
    # A name may be defined at one version and imported at another. patchelf would rename both.
    names.update(name for name, _library in versioned_imports(file) if name in exports)
    return names


def c_library_names(file: BinaryFile, search: LibrarySearch) -> set[str]:
    """Return the exports that the C library also has.

    The C library always wins the lookup of its names, so a bundled ``malloc`` is never called.
    A hidden or renamed ``malloc`` would be called, and the C library would then free its memory.
    """
    names: set[str] = set()
    for soname in _C_LIBRARIES:
        library = search.find(soname, [])
        if library is not None:
            names |= file.elf.symbols.exports & library.elf.symbols.exports
    return names


def unique_cxx_variables(file: BinaryFile, links: LinkResolver) -> set[str]:
    """Return the unique variables that a file shares with the C++ runtime.

    Examples are the empty string and the id of a facet.
    """
    # The runtime exports no static variable of a function.
    variables = {
        name
        for name in file.elf.symbols.unique_variables
        if not name.startswith(_FUNCTION_STATICS) and is_standard(name)
    }
    if variables and _uses_shared_cxx_runtime(file, links):
        return variables
    return set()


def cxx_data_and_allocators(file: BinaryFile, links: LinkResolver) -> set[str]:
    """Return all exports whose address may have to be the same as in the C++ runtime.

    These are the variables, the type information by which exceptions are caught, and the
    operators ``new`` and ``delete``. Other functions and virtual tables can be private, since a
    copy works as well.
    """
    if not _uses_shared_cxx_runtime(file, links):
        return set()
    data = {
        name
        for name in data_exports(file)
        if is_standard(name) and not name.startswith(_VIRTUAL_TABLES)
    }
    allocators = {name for name in file.elf.symbols.exports if name.startswith(ALLOCATORS)}
    return data | allocators


def _uses_shared_cxx_runtime(file: BinaryFile, links: LinkResolver) -> bool:
    """Tell whether a file uses the process's C++ runtime, and not its own or its wheel's."""
    symbols = file.elf.symbols
    # Only a whole runtime defines the routine that handles exceptions.
    if "__gxx_personality_v0" in symbols.exports:
        return False

    imports = {name for name in symbols.imports if is_standard(name)} - _CXX_NAMES_IN_C_LIBRARY
    providers = links.providers(file, imports).values()
    if not providers:
        return True
    return any(provider is None or provider.owner is not file.owner for provider in providers)
